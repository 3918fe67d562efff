"""FITS round trips, checked by astropy's own decoding and WCS."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS

from tests.helpers.files import convert_file
from trapfold.core.errors import FileFormatError
from trapfold.io.images import read_image
from trapfold.io.images.missing_pixels import find_missing_pixels
from trapfold.io.matrices import read_kernel

PIXELS = np.arange(2 * 20 * 30).reshape(2, 20, 30) % 101
CELESTIAL_CARDS = {
    **{"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 266.4, "CRVAL2": -28.9},
    **{"CRPIX1": 11, "CRPIX2": -3.5},
}
CDELT_CARDS = CELESTIAL_CARDS | {"CDELT1": -0.01, "CDELT2": 0.02}
CD_CARDS = CELESTIAL_CARDS | {"CD1_1": -0.01, "CD1_2": 0.002, "CD2_1": 0.003, "CD2_2": 0.02}
WCS_CARDS = {
    "crota": CDELT_CARDS | {"CROTA2": 30.0},
    "cd": CD_CARDS,
    "pc": CDELT_CARDS | {"PC1_2": 0.2, "PC2_1": -0.1},
    "defaults": {"CTYPE1": "X", "CTYPE2": "Y", "CRVAL1": 5.0, "PC1_1": 0.5},
    "alternate": {f"{keyword}A": value for keyword, value in CD_CARDS.items()},
    "coupled_cube": CDELT_CARDS | {"CDELT3": 2.0, "PC3_1": 0.5, "PC1_3": 0.25},
    "sip": CD_CARDS
    | {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 3, "B_ORDER": 3}
    | {"A_2_0": 1e-3, "A_1_2": 1e-4, "B_1_1": -2e-3},
}


def write_stored_values(path, stored, **cards):
    """Write `stored` as it is, whatever scaling `cards` declare."""
    hdu = fits.PrimaryHDU(stored)
    hdu.header.update(cards)
    hdu.writeto(path)
    return path


@pytest.mark.parametrize("name", ["b.fits", "b.FIT", "b.fits.gz", "b.fits.fz"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32", "float32", "f8"])
def test_round_trip_preserves_values_dtype_and_header(tmp_path, dtype, name):
    expected = (PIXELS * 1.1).astype(dtype)
    fits.writeto(source := tmp_path / "a.fits", expected, fits.Header({"OBJECT": "M31"}))
    output = convert_file(source, name)
    actual, header = fits.getdata(output, header=True)
    np.testing.assert_array_equal(actual, expected)
    assert header["OBJECT"] == "M31"
    np.testing.assert_array_equal(read_image(output).array, expected, strict=True)


def test_scaled_integers_become_floats_with_nan_for_blank(tmp_path):
    stored = np.int16([[0, 10], [-32768, -4]])
    source = write_stored_values(tmp_path / "a.fits", stored, BSCALE=0.5, BZERO=100, BLANK=-32768)
    actual = fits.getdata(convert_file(source, "b.fits"))
    np.testing.assert_array_equal(actual, [[100, 105], [np.nan, 98]])


@pytest.mark.parametrize("offset", [0, 32768])
@pytest.mark.parametrize("name", ["b.fits", "b.fits.fz", "b.tif"])
def test_blank_integers_stay_missing(tmp_path, offset, name):
    stored = np.int16([[0, 10], [-7, -4]])
    source = write_stored_values(tmp_path / "a.fits", stored, BZERO=offset, BLANK=-7)
    image_file = read_image(convert_file(source, name))
    np.testing.assert_array_equal(image_file.array, stored.astype(int) + offset)
    np.testing.assert_array_equal(find_missing_pixels(image_file)[0, ..., 0], stored == -7)


def test_geotiff_nodata_becomes_nan(tmp_path):
    tags = [(42113, "s", 0, "-9999")]
    tifffile.imwrite(source := tmp_path / "a.tif", np.float32([[1, -9999]] * 2), extratags=tags)
    np.testing.assert_array_equal(fits.getdata(convert_file(source, "b.fits")), [[1, np.nan]] * 2)


@pytest.mark.parametrize("source_name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize("hdu_class", [fits.ImageHDU, fits.CompImageHDU])
def test_first_image_extension_is_read_and_other_hdus_are_kept(tmp_path, hdu_class, source_name):
    hdus = [
        fits.PrimaryHDU(header=fits.Header({"TELESCOP": "HST"})),
        fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5])]),
        hdu_class(PIXELS[0].astype("int16"), name="SCI"),
        fits.ImageHDU(PIXELS[1].astype("uint16"), name="DQ"),
    ]
    fits.HDUList(hdus).writeto(source := tmp_path / source_name, checksum=True)
    np.testing.assert_array_equal(read_image(source).array, PIXELS[0])
    with fits.open(convert_file(source, "b.fits", factor=2), checksum=True) as actual:
        assert [type(hdu) for hdu in actual] == [type(hdu) for hdu in hdus]
        assert actual[0].header["TELESCOP"] == "HST"
        assert actual[1].data["flux"].tolist() == [1.5]
        np.testing.assert_array_equal(actual["SCI"].data[::2, ::2], PIXELS[0])
        np.testing.assert_array_equal(actual["DQ"].data, PIXELS[1])


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("name", WCS_CARDS)
def test_upscaling_preserves_world_coordinates(tmp_path, name):
    pixels = PIXELS if name == "coupled_cube" else PIXELS[0]
    source = write_stored_values(tmp_path / "a.fits", pixels.astype("f4"), **WCS_CARDS[name])
    old_wcs, new_wcs = (
        WCS(fits.getheader(path), key="A" if name == "alternate" else " ")
        for path in (source, convert_file(source, "b.fits", factor=3))
    )
    old_points = np.array([[0, 0, 0], [29, 3, 1], [7, 19, 1]])[:, : pixels.ndim]
    new_points = old_points.copy()
    new_points[:, :2] = 3 * old_points[:, :2] + 1  # The centre of each 3x3 block.
    expected = old_wcs.all_pix2world(old_points, 0)
    np.testing.assert_allclose(new_wcs.all_pix2world(new_points, 0), expected, atol=1e-9)


def test_upscaling_rejects_a_distortion_table(tmp_path):
    source = write_stored_values(tmp_path / "a.fits", PIXELS, CPDIS1="Lookup")
    with pytest.raises(FileFormatError, match="distortion table"):
        convert_file(source, "b.fits", factor=2)


def test_non_standard_cards_do_not_prevent_a_round_trip(tmp_path):
    source = write_stored_values(tmp_path / "a.fits", PIXELS, FILTER="XXXXXXXX", GAIN=1.5)
    content = source.read_bytes().replace(b"'XXXXXXXX'", b"H-alpha   ").replace(b"GAIN", b"gain")
    source.write_bytes(content)
    assert fits.getval(convert_file(source, "b.fits", factor=2), "FILTER") == "H-alpha"


@pytest.mark.parametrize("removed_byte_count", [2000, 5000])
def test_truncated_file_is_rejected(tmp_path, removed_byte_count):
    source = write_stored_values(tmp_path / "a.fits", PIXELS)
    source.write_bytes(source.read_bytes()[:-removed_byte_count])
    with pytest.raises(FileFormatError, match="truncated"):
        read_image(source)


def test_read_kernel_accepts_fits(tmp_path):
    expected = np.pad(np.float32([[1, 2, 3]]), 2)
    np.testing.assert_array_equal(
        read_kernel(write_stored_values(tmp_path / "a.fits", expected)), expected
    )
