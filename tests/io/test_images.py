import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

import trapfold
from tests.helpers.files import convert_file, make_random_pixels
from trapfold.io.images import read_image, write_image
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.masks import read_mask
from trapfold.io.paths import write_atomically


@pytest.mark.parametrize(
    ("suffix", "dtype", "channel_count"),
    [
        *(
            (".PNG", dtype, channel_count)
            for dtype in ("uint8", "uint16")
            for channel_count in (1, 2, 3, 4)
        ),
        *(
            (".tif", dtype, channel_count)
            for dtype in ("uint16", "float32")
            for channel_count in (1, 2, 3, 4, 5)
        ),
        (".bmp", "uint8", 1),
        (".bmp", "uint8", 3),
        (".webp", "uint8", 4),
        (".npy", ">f8", 3),
    ],
)
@pytest.mark.parametrize("size", [(5, 7), (3, 1)])
def test_round_trip_preserves_pixels(tmp_path, suffix, dtype, channel_count, size):
    image_file = ImageFile(
        make_random_pixels((1, *size, channel_count), dtype), alpha=channel_count in (2, 4)
    )
    write_image(tmp_path / f"é 1{suffix}", image_file)
    actual = read_image(tmp_path / f"é 1{suffix}")
    np.testing.assert_array_equal(actual.pages, image_file.pages, strict=True)
    assert actual.alpha == image_file.alpha


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
@pytest.mark.parametrize("mode", ["P", "1"])
def test_palette_and_bilevel_files_are_expanded(tmp_path, photo, mode, suffix):
    image = Image.fromarray(photo).convert(mode)
    image.save(tmp_path / f"a{suffix}")
    pixels = read_image(tmp_path / f"a{suffix}").array
    assert np.array_equal(pixels, image.convert("RGB" if mode == "P" else "L"))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_orientation_is_applied_once(tmp_path, photo, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(photo).save(source := tmp_path / f"a{suffix}", exif=exif)
    with (
        Image.open(source) as source_file,
        Image.open(convert_file(source, "b.png")) as output_file,
    ):
        assert np.array_equal(
            ImageOps.exif_transpose(source_file), ImageOps.exif_transpose(output_file)
        )


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.tif"])
def test_round_trip_preserves_colour_profile_and_resolution(tmp_path, photo, name):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(photo).save(tmp_path / "a.jpg", icc_profile=profile, dpi=(300, 300))
    with Image.open(convert_file(tmp_path / "a.jpg", name)) as image:
        assert image.info["icc_profile"] == profile
        assert float(image.info["dpi"][0]) == pytest.approx(300, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "ZYX", "spacing": 2.5, "unit": "um"}},
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.25}},
        {"metadata": {"axes": "ZYX", "exposure": 7}},
    ],
)
def test_three_page_stack_preserves_its_metadata(tmp_path, options):
    stack, source = make_random_pixels((3, 5, 7), "uint16"), tmp_path / "a.tif"
    tifffile.imwrite(source, stack, photometric="minisblack", resolution=(4, 4), **options)
    assert read_image(source).pages.shape == (3, 5, 7, 1)
    with (
        tifffile.TiffFile(source) as source_file,
        tifffile.TiffFile(convert_file(source, "b.tif")) as output_file,
    ):
        assert np.array_equal(output_file.asarray(), stack)
        assert (output_file.series[0].axes, output_file.pages[0].resolution) == ("ZYX", (4, 4))
        for flavour in ("imagej_metadata", "ome_metadata", "shaped_metadata"):
            assert getattr(output_file, flavour) == getattr(source_file, flavour)


def test_appended_pages_are_read_as_a_stack(tmp_path):
    stack = make_random_pixels((3, 5, 7))
    for page in stack:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    assert np.array_equal(tifffile.imread(convert_file(tmp_path / "a.tif", "b.tif")), stack)


def test_planar_rgb_is_read_as_colour(tmp_path, photo):
    planes = np.moveaxis(photo, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert np.array_equal(read_image(tmp_path / "a.tif").array, photo)


MASK_WRITERS = {
    "bool.npy": np.save,
    "bool.tif": tifffile.imwrite,
    "ones.png": lambda path, mask: Image.fromarray(mask.astype(np.uint8)).save(path),
    "bilevel.png": lambda path, mask: Image.fromarray(mask).save(path),
    "fax.tif": lambda path, mask: tifffile.imwrite(
        path, ~mask, photometric="miniswhite", metadata=None
    ),
    "red.bmp": lambda path, mask: Image.fromarray(mask[..., None] * np.uint8([255, 0, 0])).save(
        path
    ),
    "opaque.png": lambda path, mask: Image.fromarray(mask).convert("RGBA").save(path),
    "layer.png": lambda path, mask: imagecodecs.imwrite(
        path, np.dstack([mask | True, mask]) * np.uint8(255)
    ),
    "lossy.jpg": lambda path, mask: Image.fromarray(mask).convert("RGB").save(path, quality=75),
}


@pytest.mark.parametrize("name", MASK_WRITERS)
def test_read_mask_accepts_common_encodings(tmp_path, missing, name):
    MASK_WRITERS[name](tmp_path / name, missing)
    assert np.array_equal(read_mask(tmp_path / name)[0, ..., 0], missing)


def test_read_mask_rejects_black_on_transparent(tmp_path, missing):
    Image.fromarray(missing[..., None] * np.uint8([0, 0, 0, 255])).save(tmp_path / "mask.png")
    with pytest.raises(ValueError, match="either could mean missing"):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize(
    ("name", "image_file", "cause"),
    [
        ("a.jpg", ImageFile(make_random_pixels((1, 4, 4, 3), "uint16")), "uint16"),
        ("a.png", ImageFile(make_random_pixels((1, 4, 4, 1), "float32")), "float32"),
        ("a.jpg", ImageFile(make_random_pixels((1, 4, 4, 4)), alpha=True), "transparency"),
        ("a.png", ImageFile(make_random_pixels((3, 4, 4, 1)), stack=(3,)), "3 pages"),
        ("a.gif", ImageFile(make_random_pixels((1, 4, 4, 1))), "unknown image type"),
    ],
)
def test_write_rejects_a_format_that_would_lose_data(tmp_path, name, image_file, cause):
    with pytest.raises(ValueError, match=cause):
        write_image(tmp_path / name, image_file)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".npy", ".webp", ".bmp"])
def test_truncated_file_error_names_the_path(tmp_path, photo, suffix):
    write_image(path := tmp_path / f"cut{suffix}", ImageFile(photo[None]))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"cut{suffix}: cannot be read"):
        read_image(path)


def test_oversized_image_is_rejected_from_its_header(tmp_path):
    png = bytearray(imagecodecs.png_encode(make_random_pixels((2, 2))))
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(ValueError, match="limit"):
        read_image(tmp_path / "a.png")


def test_interrupted_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")

    def write_half():
        with write_atomically(path) as temporary:
            temporary.write_text("ne")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 5, 7), {"photometric": "rgb", "planarconfig": "separate"}),
        (
            (3, 5, 7),
            {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "CYX"}},
        ),
        ((2, 5, 7, 3), {"photometric": "rgb", "compression": "lzw", "byteorder": ">"}),
        ((5, 7, 1), {"metadata": {"axes": "YXQ"}}),
        ((1, 5, 7), {}),
        ((2, 2, 5, 7), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        ((5, 7), {"imagej": True, "colormap": make_random_pixels((3, 256), "uint16")}),
        ((5, 7), {"photometric": "miniswhite"}),
        ((5, 7), {"description": "slide 4", "metadata": None}),
        ((5, 7), {"extratags": [(33550, "d", 3, (2.0, 2.0, 0.0)), (42113, "s", 0, "-9999")]}),
    ],
)
def test_tiff_preserves_layout_and_tags(tmp_path, shape, options):
    tifffile.imwrite(source := tmp_path / "a.tif", make_random_pixels(shape), **options)
    assert read_image(source).pages.shape[1:3] == (5, 7)
    with (
        tifffile.TiffFile(source) as source_file,
        tifffile.TiffFile(convert_file(source, "b.tif")) as output_file,
    ):
        np.testing.assert_array_equal(output_file.asarray(), source_file.asarray(), strict=True)
        assert output_file.series[0].axes == source_file.series[0].axes
        for tag in ["PhotometricInterpretation", "ColorMap", 33550, 42113]:
            expected = source_file.pages[0].tags.valueof(tag)
            assert np.array_equal(output_file.pages[0].tags.valueof(tag), expected)
        assert ("slide 4" in output_file.pages[0].description) == ("description" in options)


def test_ome_planes_stored_out_of_order_keep_their_indices(tmp_path):
    entries = "".join(
        f'<TiffData IFD="{2 * channel + z_index}" FirstZ="{z_index}" '
        f'FirstC="{channel}" PlaneCount="1"></TiffData>'
        for z_index in range(2)
        for channel in range(2)
    )
    xml = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
        f'SizeX="7" SizeY="5" SizeC="2" SizeZ="2" SizeT="1">{entries}</Pixels></Image></OME>'
    )
    planes, source = make_random_pixels((4, 5, 7)), tmp_path / "a.ome.tif"
    tifffile.imwrite(source, planes, photometric="minisblack", description=xml, metadata=None)
    expected = planes.reshape(2, 2, 5, 7).swapaxes(0, 1)
    assert np.array_equal(tifffile.imread(convert_file(source, "b.ome.tif")), expected)


def test_thumbnail_is_not_read_as_a_page(tmp_path, photo):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(photo, metadata=None)
        file.write(photo[::5, ::5], subfiletype=1, metadata=None)
    assert np.array_equal(read_image(tmp_path / "a.tif").array, photo)


def test_cmyk_is_rejected(tmp_path, photo):
    Image.fromarray(photo).convert("CMYK").save(tmp_path / "a.jpg")
    tifffile.imwrite(tmp_path / "a.tif", make_random_pixels((5, 7, 4)), photometric="separated")
    for name in ("a.jpg", "a.tif"):
        with pytest.raises(ValueError, match="convert it to RGB"):
            read_image(tmp_path / name)


def test_read_mask_accepts_soft_alpha_edges(tmp_path):
    opacity = np.clip(np.add.outer(np.arange(99), np.arange(99)) * 3 - 300, 0, 255)
    imagecodecs.imwrite(tmp_path / "a.png", np.dstack([opacity * 0 + 255, opacity]).astype("u1"))
    assert np.array_equal(read_mask(tmp_path / "a.png")[0, ..., 0], opacity > 0)


@pytest.mark.parametrize("shape", [(9, 12, 1), (2, 9, 12, 1), (1, 9, 12), (1, 9, 12, 1, 1)])
def test_upscale_preserves_singleton_axes(cli, photo, shape):
    grey = photo[:9, :12, 0]
    tifffile.imwrite("in.tif", np.resize(grey, shape), photometric="minisblack")
    assert cli("upscale", "in.tif", "--factor", 2, "-o", "out.tif")[0] == 0
    actual = tifffile.imread("out.tif")
    assert actual.shape == tuple(2 * side if side > 2 else side for side in shape)
    np.testing.assert_array_equal(actual.reshape(-1, 18, 24)[0], trapfold.upscale(grey, 2))


def test_white_is_zero_is_not_converted_to_png(cli, photo):
    tifffile.imwrite("in.tif", photo[..., 0], photometric="miniswhite")
    assert "zero is white; write .tif" in cli("denoise", "in.tif", "-o", "out.png")[1]


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 1), (5, 6, 2)])
def test_npy_preserves_its_shape(tmp_path, shape):
    np.save(tmp_path / "in.npy", np.zeros(shape))
    write_image(tmp_path / "out.npy", read_image(tmp_path / "in.npy"))
    assert np.load(tmp_path / "out.npy").shape == shape


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_orientation_transposes_the_resolution(tmp_path, photo, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(photo).save(tmp_path / name, exif=exif, dpi=(100, 200))
    write_image(tmp_path / "out.tif", read_image(tmp_path / name))
    assert read_image(tmp_path / "out.tif").dpi == (200, 100)


@pytest.mark.parametrize("flavour", ["imagej", "ome"])
def test_transposed_stack_preserves_its_metadata(tmp_path, flavour):
    stack = np.arange(72, dtype=np.uint8).reshape(3, 4, 6)
    metadata = {"axes": "ZYX", "unit": "um", "PhysicalSizeX": 2.0, "PhysicalSizeY": 5.0}
    options = {flavour: True, "metadata": metadata, "extratags": [(274, "H", 1, 6, False)]}
    tifffile.imwrite(tmp_path / "in.tif", stack, photometric="minisblack", **options)
    write_image(tmp_path / "out.tif", read_image(tmp_path / "in.tif"))
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        np.testing.assert_array_equal(file.asarray(), np.rot90(stack, -1, (1, 2)))
        assert file.series[0].axes == "ZYX"
        expected_text = "unit=um" if flavour == "imagej" else 'PhysicalSizeY="2.0"'
        assert expected_text in file.pages[0].description


@pytest.mark.parametrize(
    ("tag_type", "count", "value"), [(2, 3, b"72\0\0"), (5, 1, struct.pack("<I", 38))]
)
def test_invalid_exif_resolution_does_not_stop_upscaling(cli, photo, tag_type, count, value):
    """The X resolution is text, or the rational 0/0."""
    entries = struct.pack("<HHI4sHHI4s", 271, 2, 4, b"Cam\0", 282, tag_type, count, value)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(12)
    Image.fromarray(photo[:16, :16]).save("in.jpg", exif=exif)
    assert cli("upscale", "in.jpg", "--factor", 2, "-o", "out.jpg")[0] == 0
    with Image.open("out.jpg") as result:
        assert result.getexif()[ExifTags.Base.Make] == "Cam"
