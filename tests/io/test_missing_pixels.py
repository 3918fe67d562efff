"""No-data values, non-finite values and transparent pixels."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile

from trapfold.core.errors import FileFormatError
from trapfold.io.images import read_image, read_reference_pages
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.missing_pixels import find_missing_pixels, preserve_missing_pixels

FLOAT32_MIN = np.finfo(np.float32).min


def make_row_image(values, dtype, **fields):
    return ImageFile(np.array(values, dtype).reshape(1, 1, len(values), -1), **fields)


@pytest.mark.parametrize(
    ("dtype", "value", "tag_text"),
    [
        ("uint8", 0, "0"),
        ("int16", -9999, "-9999.0"),
        ("float32", -99.9, "-99.9"),
        ("float32", np.nan, "nan"),
        ("float32", np.inf, "-9999"),
        ("float32", FLOAT32_MIN, "-3.4028234663852886e+38"),
        ("float32", FLOAT32_MIN, "-3.40282e+38"),
        ("float32", FLOAT32_MIN, "-3.4028235e+38"),
        ("float32", -3.40282e38, "-3.40282e+38"),
    ],
)
def test_geotiff_nodata_is_missing(tmp_path, dtype, value, tag_text):
    pixels = np.array([[1, value, 3]] * 2, dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, tag_text)])
    assert find_missing_pixels(read_image(path))[0, 0, :, 0].tolist() == [False, True, False]
    with pytest.raises(FileFormatError, match="got 2 NaN, infinite or no-data values"):
        read_reference_pages(path)


@pytest.mark.parametrize(("nodata", "adjacent_value"), [(0, 1), (255, 254)])
def test_valid_pixel_never_becomes_nodata(nodata, adjacent_value):
    source = make_row_image([nodata, 5, 6], "uint8", nodata=nodata)
    result = make_row_image([9, nodata, 7], "uint8", nodata=nodata)
    actual = preserve_missing_pixels(source, result)
    assert actual.pages.ravel().tolist() == [nodata, adjacent_value, 7]


def test_inpainted_pixels_keep_their_new_values():
    source = make_row_image([0, 0, 6], "float32", nodata=0.0)
    filled = np.reshape([True, False, False], (1, 1, 3, 1))
    actual = preserve_missing_pixels(source, replace(source, pages=source.pages + 2), filled)
    assert actual.pages.ravel().tolist() == [2, 0, 8]


def test_upscaled_result_repeats_the_missing_values():
    source = make_row_image([np.nan, 1, -np.inf], "float32")
    actual = preserve_missing_pixels(source, ImageFile(np.full((1, 2, 6, 1), 2, "float32")))
    np.testing.assert_array_equal(actual.array, [[np.nan, np.nan, 2, 2, -np.inf, -np.inf]] * 2)


def test_colour_is_restored_only_where_it_stays_transparent():
    source = make_row_image([[1, 0], [2, 0], [3, 255]], "uint8", alpha=True)
    result = make_row_image([[9, 0], [9, 40], [9, 255]], "uint8", alpha=True)
    assert preserve_missing_pixels(source, result).colours.ravel().tolist() == [1, 9, 9]


@pytest.mark.parametrize("suffix", [".png", ".npy"])
def test_nodata_is_not_written_as_data(cli, photo, suffix):
    pixels = photo[:32, :32, 1].astype(np.uint16)
    pixels[5, 5] = 65535
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, "65535", True)])
    status, output = cli("denoise", "in.tif", "-o", f"out{suffix}")
    assert status == 1
    assert "cannot mark 65535 as no-data" in output
    assert cli("inpaint", "in.tif", "-o", f"out{suffix}")[0] == 0


def test_inpaint_leaves_a_blank_page_and_fills_the_others(cli, photo):
    pages = np.stack([photo[:32, :32, 1]] * 2).astype(np.float32)
    pages[0], pages[1, 5, 5] = np.nan, np.nan
    tifffile.imwrite("in.tif", pages)
    assert cli("inpaint", "in.tif", "-o", "out.tif")[0] == 0
    assert np.isnan(tifffile.imread("out.tif")).sum((1, 2)).tolist() == [32 * 32, 0]
