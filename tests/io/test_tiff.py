"""TIFF truncation, bit depths, alpha conventions, OME-XML and GeoTIFF coordinates."""

import struct
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.helpers.files import convert_file, make_random_pixels
from trapfold.core.errors import FileFormatError
from trapfold.io.images import read_image, write_image
from trapfold.io.images.metadata import convert_to_float32
from trapfold.io.images.missing_pixels import find_missing_pixels

STACK = make_random_pixels((6, 20, 24), "uint16")
OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"truncate": True},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"ome": True, "metadata": {"axes": "ZYX"}},
        {"compression": "lzw", "metadata": None},
        {"compression": "zlib", "tile": (16, 16), "bigtiff": True},
    ],
    ids=str,
)
def test_truncated_stack_never_loses_pixels(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", STACK, **options)
    np.testing.assert_array_equal(tifffile.imread(convert_file(path, "b.tif")), STACK)
    content = path.read_bytes()
    for percentage in range(3, 100, 5):
        path.write_bytes(content[: len(content) * percentage // 100])
        with suppress(FileFormatError):  # A file that lacks only redundant directories is readable.
            np.testing.assert_array_equal(read_image(path).array, STACK, strict=True)


def test_plane_with_the_description_of_its_stack_is_accepted(tmp_path):
    description = "ImageJ=1.54f\nimages=6\nslices=6\n"
    Image.fromarray(STACK[0]).save(path := tmp_path / "a.tif", description=description)
    np.testing.assert_array_equal(tifffile.imread(convert_file(path, "b.tif")), STACK[0])


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
def test_packed_samples_keep_their_values_and_brightness(tmp_path, bit_depth):
    white = 2**bit_depth - 1
    expected = np.uint16([[0, white // 3, white]] * 2)
    tifffile.imwrite(source := tmp_path / "a.tif", expected, bitspersample=bit_depth)
    with tifffile.TiffFile(convert_file(source, "b.tif")) as file:
        assert file.pages.first.bitspersample == bit_depth
        np.testing.assert_array_equal(file.asarray(), expected)
    with Image.open(convert_file(source, "b.png")) as image:
        assert np.asarray(image)[0].tolist() == [0, 65535 // 3, 65535]


def test_premultiplied_alpha_is_converted_and_restored(tmp_path):
    straight = Image.fromarray(make_random_pixels((20, 24, 4)))
    stored = np.asarray(straight.convert("RGBa"))
    source = tmp_path / "a.tif"
    tifffile.imwrite(source, stored, photometric="rgb", extrasamples=["assocalpha"])
    with Image.open(source) as expected, Image.open(convert_file(source, "b.png")) as actual:
        np.testing.assert_allclose(np.int16(actual), np.int16(expected), atol=1)
    with tifffile.TiffFile(convert_file(source, "b.tif")) as file:
        assert file.pages.first.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)
        np.testing.assert_array_equal(file.asarray(), stored)


def write_grey_with_alpha(path, photometric):
    stored = make_random_pixels((5, 7, 2))
    options = {"planarconfig": "contig", "extrasamples": ["unassalpha"], "metadata": None}
    tifffile.imwrite(path, stored, photometric=photometric, **options)
    return stored


def test_white_is_zero_does_not_invert_alpha(tmp_path):
    stored = write_grey_with_alpha(source := tmp_path / "a.tif", "miniswhite")
    with Image.open(convert_file(source, "b.png")) as image:
        np.testing.assert_array_equal(image, np.dstack([255 - stored[..., 0], stored[..., 1]]))


def test_corel_extra_sample_is_alpha(tmp_path):
    stored = write_grey_with_alpha(source := tmp_path / "a.tif", "minisblack")
    old_entry, new_entry = (struct.pack("<HHIH", 338, 3, 1, value) for value in (2, 999))
    assert old_entry in source.read_bytes()
    source.write_bytes(source.read_bytes().replace(old_entry, new_entry))
    with Image.open(convert_file(source, "b.tif")) as image:
        assert image.mode == "LA"
        np.testing.assert_array_equal(image, stored)


def test_renamed_ome_file_with_interleaved_positions_and_an_imagej_description(tmp_path):
    """Micro-Manager writes this layout."""
    images = "".join(
        f"<o:Image ID='Image:{position}'><o:Pixels ID='Pixels:{position}' Type='uint16' "
        "DimensionOrder='XYCZT' SizeX='24' SizeY='20' SizeC='1' SizeZ='1' SizeT='3' "
        "PhysicalSizeX = '0.5' PhysicalSizeXUnit='µm'>"
        + "".join(
            f"<o:TiffData IFD='{2 * time + position}' FirstT='{time}' PlaneCount='1'>"
            "<o:UUID FileName='old_name.ome.tif'>urn:uuid:1</o:UUID></o:TiffData>"
            for time in range(3)
        )
        + "</o:Pixels></o:Image>"
        for position in range(2)
    )
    xml = f"<?xml version='1.0'?><o:OME xmlns:o='{OME_NAMESPACE}'>{images}</o:OME>"
    source = tmp_path / "a.ome.tif"
    with tifffile.TiffWriter(source, ome=False, shaped=False) as writer:
        tags = [(271, "s", 0, "ImageJ=1.49h\nframes=3\nhyperstack=true\n", True)]
        writer.write(STACK, description=xml.encode(), extratags=tags)
    make_entry, description_entry = (struct.pack("<HH", code, 2) for code in (271, 270))
    source.write_bytes(source.read_bytes().replace(make_entry, description_entry, 1))
    with tifffile.TiffFile(convert_file(source, "b.ome.tif", factor=2)) as file:
        actual = np.stack([series.asarray() for series in file.series])[..., ::2, ::2]
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
    np.testing.assert_array_equal(actual, STACK.reshape(3, 2, 20, 24).swapaxes(0, 1))
    assert pixels.get("PhysicalSizeX") == "0.25"
    assert pixels.get("PhysicalSizeXUnit") == "µm"


def test_upscaling_scales_the_imagej_origin_and_reports_dropped_regions(tmp_path, caplog):
    metadata = {"unit": "um", "xorigin": 16.0, "ROI": b"Iout" + bytes(60)}
    tifffile.imwrite(source := tmp_path / "a.tif", STACK, imagej=True, metadata=metadata)
    with tifffile.TiffFile(convert_file(source, "b.tif", factor=2)) as file:
        assert file.imagej_metadata["xorigin"] == 32
        assert "ROI" not in file.imagej_metadata
    assert "regions of interest" in caplog.text


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (STACK >> 4, {"bitspersample": 12}),
        (STACK, {"ome": True, "metadata": {"axes": "ZYX", "SignificantBits": 16}}),
        (np.uint8(STACK >> 8), {"imagej": True, "colormap": make_random_pixels((3, 256), "u2")}),
        (make_random_pixels((2, 5, 7, 3)), {"imagej": True}),
    ],
)
def test_float32_conversion_stores_values_above_the_integer_range(tmp_path, pixels, options):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, **options)
    image_file = convert_to_float32(read_image(path))
    image_file.pages[...] += 70_000
    write_image(path, image_file)
    expected = pixels.astype("float32") + 70_000
    np.testing.assert_array_equal(tifffile.imread(path), expected, strict=True)
    assert b'Type="uint16"' not in path.read_bytes()


def compute_map_coordinates(path, column, row):
    """Apply the GeoTIFF specification's raster-to-model transformation."""
    with tifffile.TiffFile(path) as file:
        tags = {tag.code: np.array(tag.value) for tag in file.pages.first.tags}
    if 34264 in tags:
        return (tags[34264].reshape(4, 4) @ [column, row, 0, 1])[:2]
    return tags[33922][3:5] + ([column, row] - tags[33922][:2]) * tags[33550][:2] * [1, -1]


@pytest.mark.parametrize(("raster_type", "pixel_centre"), [(1, 0.5), (2, 0)])
@pytest.mark.parametrize(
    "tags",
    [
        [(33550, "d", 3, (30, 20, 0)), (33922, "d", 6, (2, 1, 0, 5e5, 4e6, 0))],
        [(34264, "d", 16, (30, 2, 0, 5e5, 3, -20, 0, 4e6, 0, 0, 0, 0, 0, 0, 0, 1))],
    ],
)
def test_upscaling_preserves_map_coordinates(tmp_path, tags, raster_type, pixel_centre):
    key_directory = (34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, raster_type))
    tifffile.imwrite(source := tmp_path / "a.tif", STACK[0], extratags=[*tags, key_directory])
    output = convert_file(source, "b.tif", factor=3)
    expected = compute_map_coordinates(source, 7 + pixel_centre, 4 + pixel_centre)
    actual = compute_map_coordinates(output, 22 + pixel_centre, 13 + pixel_centre)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_internal_mask_marks_missing_pixels(tmp_path):
    is_valid = STACK[1] > 2e4
    with tifffile.TiffWriter(source := tmp_path / "a.tif", shaped=False) as writer:
        writer.write(STACK[0])
        writer.write(is_valid, photometric="mask", subfiletype=4)
    image_file = read_image(convert_file(source, "b.tif"))
    np.testing.assert_array_equal(image_file.colours[0, ..., 0], STACK[0])
    np.testing.assert_array_equal(find_missing_pixels(image_file)[0, ..., 0], ~is_valid)


def test_palette_nodata_index_becomes_transparent(tmp_path):
    colormap = make_random_pixels((3, 256), "uint16")
    indices = np.uint8([[0, 7, 9]] * 2)
    options = {"colormap": colormap, "extratags": [(42113, "s", 0, "7")]}
    tifffile.imwrite(source := tmp_path / "a.tif", indices, **options)
    expected = np.dstack([colormap.T[indices] >> 8, 255 * (indices != 7)])
    np.testing.assert_array_equal(tifffile.imread(convert_file(source, "b.tif")), expected)
