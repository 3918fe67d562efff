"""Colour metadata, EXIF sizes and audio rounding."""

import struct

import numpy as np
import pytest
import soundfile
from PIL import Image, PngImagePlugin
from PIL.ExifTags import IFD, Base

from tests.helpers.files import convert_file, make_random_pixels
from trapfold.core.errors import FileFormatError
from trapfold.io.audio import AudioHeader, write_audio
from trapfold.io.images import check_writable, read_image
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.metadata import build_image_file, extract_display_metadata, scale_metadata
from trapfold.io.measurement_file import read_measurement_file, write_measurement_file

PIXELS = make_random_pixels((24, 32, 3))
COLOUR_CHUNKS = {
    b"gAMA": struct.pack(">I", 100_000),
    b"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
    b"cICP": bytes([9, 16, 0, 1]),
    b"sRGB": bytes([0]),
}


def write_png(path, chunks):
    info = PngImagePlugin.PngInfo()
    for chunk_type, data in chunks.items():
        info.add(chunk_type, data)
    Image.fromarray(PIXELS).save(path, pnginfo=info)
    return path


@pytest.mark.parametrize("chunk_type", COLOUR_CHUNKS)
def test_png_colour_chunk_is_preserved_before_the_pixel_data(tmp_path, chunk_type):
    output = convert_file(write_png(tmp_path / "a.png", COLOUR_CHUNKS), "b.png")
    assert chunk_type + COLOUR_CHUNKS[chunk_type] in output.read_bytes().partition(b"IDAT")[0]
    with Image.open(output) as image:
        np.testing.assert_array_equal(image, PIXELS)


@pytest.mark.parametrize("chunk_type", [b"gAMA", b"cHRM", b"cICP"])
def test_colour_space_is_not_lost_in_another_format(tmp_path, chunk_type):
    source = write_png(tmp_path / "a.png", {chunk_type: COLOUR_CHUNKS[chunk_type]})
    with pytest.raises(FileFormatError, match=f"colour space .{chunk_type.decode()}"):
        convert_file(source, "b.jpg")


def test_srgb_gamma_converts_to_another_format(tmp_path):
    source = write_png(tmp_path / "a.png", {b"gAMA": struct.pack(">I", 45455)})
    np.testing.assert_array_equal(read_image(convert_file(source, "b.tif")).array, PIXELS)


def test_measurement_file_preserves_colour_chunks_and_bit_depth(tmp_path):
    pixels = PIXELS.astype("uint16")
    chunks = read_image(write_png(tmp_path / "a.png", COLOUR_CHUNKS)).colour_chunks
    metadata = extract_display_metadata(ImageFile(pixels[None], bit_depth=12, colour_chunks=chunks))
    write_measurement_file(tmp_path / "a.npz", {"values": pixels, "shape": (24, 32)}, metadata)
    actual = build_image_file(pixels, read_measurement_file(tmp_path / "a.npz")[1])
    assert actual.colour_chunks == chunks
    assert actual.bit_depth == 12


def test_png_with_large_xmp_is_accepted(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "x" * 1_200_000, zip=True)
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=info)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").array, PIXELS)


def test_animated_png_is_rejected(tmp_path):
    frames = [Image.fromarray(PIXELS), Image.fromarray(~PIXELS)]
    frames[0].save(tmp_path / "a.png", save_all=True, append_images=frames[1:])
    with pytest.raises(FileFormatError, match="animation"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("name", ["b.jpg", "b.png", "b.webp"])
@pytest.mark.parametrize(("orientation", "x_resolution"), [(1, 600), (6, 400)])
def test_exif_agrees_with_the_upscaled_image(tmp_path, name, orientation, x_resolution):
    exif = Image.Exif()
    exif.update({Base.XResolution: 300.0, Base.YResolution: 200.0, Base.Orientation: orientation})
    exif.get_ifd(IFD.Exif).update({Base.ExifImageWidth: 32, Base.ExifImageHeight: 24})
    Image.fromarray(PIXELS).save(source := tmp_path / "a.jpg", exif=exif, dpi=(300, 200))
    with Image.open(convert_file(source, name, factor=2)) as image:
        sizes = image.getexif().get_ifd(IFD.Exif)
        assert (sizes[Base.ExifImageWidth], sizes[Base.ExifImageHeight]) == image.size
        assert image.getexif()[Base.XResolution] == x_resolution


@pytest.mark.parametrize(
    ("name", "image_file", "message"),
    [
        ("a.webp", scale_metadata(ImageFile(np.zeros((1, 2, 9000, 3), "uint8")), 2), "18000x4"),
        ("a.webp", ImageFile(PIXELS[None, ..., :1], profile=bytes(16) + b"GRAY"), "greyscale"),
        ("a.jpg", ImageFile(PIXELS[None], exif=bytes(70_000)), "EXIF"),
        ("a.tif", ImageFile(PIXELS[None].astype("float64"), tiff={"imagej": True}), "ImageJ"),
        ("a.fits", ImageFile(PIXELS[None, ..., :2], alpha=True), "transparency"),
    ],
)
def test_check_writable_predicts_encoder_failures(tmp_path, name, image_file, message):
    with pytest.raises(FileFormatError, match=message):
        check_writable(tmp_path / name, image_file)


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
@pytest.mark.parametrize("bit_depth", [16, 24])
def test_audio_is_rounded_and_clipped(tmp_path, suffix, bit_depth):
    full_scale = 2 ** (bit_depth - 1)
    levels = np.array([0.4, 0.6, -0.4, -0.6, 1000.7, full_scale - 0.2, -2 * full_scale])
    header = AudioHeader(len(levels), 1, 8000, f"PCM_{bit_depth}")
    write_audio(path := tmp_path / f"a{suffix}", header, [levels[:, None] / full_scale])
    actual = soundfile.read(path)[0] * full_scale
    assert actual.tolist() == [0, 1, 0, -1, 1001, full_scale - 1, -full_scale]
