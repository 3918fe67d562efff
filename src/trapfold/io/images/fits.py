"""FITS files, through astropy. Rows keep their stored order, in which the first is the bottom."""

import gzip
import io
import logging
import math
import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.optional_dependencies import import_optional
from trapfold.core.validation import check_pixel_count
from trapfold.io.images.image_file import FitsLayout, ImageFile
from trapfold.io.images.missing_pixels import find_nodata_pixels

logger = logging.getLogger(__name__)

SUFFIXES = tuple(
    suffix + compression
    for suffix in (".fits", ".fit", ".fts")
    for compression in ("", ".gz", ".fz")
)
MAX_OTHER_HDU_BYTES = 2**32
_BLOCK_BYTE_COUNT = 2880
# The BZERO with which each stored dtype represents the integers of the opposite signedness.
_SIGN_OFFSETS = {"uint8": -(2**7), "int16": 2**15, "int32": 2**31, "int64": 2**63}


def read_image(path: Path) -> ImageFile:
    """Read the first HDU that has an image. The axes before the last two become pages."""
    fits = import_optional("astropy.io.fits", "fits")
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # Non-standard cards.
        warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning),
        open_file(path, "rb") as file,
        fits.open(file, memmap=False, do_not_scale_image_data=True, uint=False) as hdus,
    ):
        hdu = next((hdu for hdu in hdus if hdu.is_image and len(hdu.shape) > 1 and hdu.size), None)
        if hdu is None:
            raise FileFormatError("the file has no image with at least 2 axes")
        check_pixel_count(math.prod(hdu.shape))
        header = hdu.header.copy()
        position = hdu.fileinfo()
        data_end = position["datLoc"] + position["datSpan"]
        file.seek(data_end - _BLOCK_BYTE_COUNT)
        if not file.read(1):
            raise FileFormatError(f"the file is truncated: expected {data_end:,} bytes")
        pixels, nodata = _decode_values(hdu.data, header)
        file.seek(0)
        preceding_bytes = _read_other_hdus(file, position["hdrLoc"])
        file.seek(data_end)
        following_bytes = _read_other_hdus(file)
        is_compressed = isinstance(hdu, fits.CompImageHDU)
        layout = FitsLayout(header.tostring(), preceding_bytes, following_bytes, is_compressed)
    pages = pixels.reshape(-1, *pixels.shape[-2:], 1)
    return ImageFile(pages, nodata=nodata, stack=pixels.shape[:-2], fits_layout=layout)


def _read_other_hdus(file: io.BufferedIOBase, byte_count: float = math.inf) -> bytes:
    """Read up to `byte_count` bytes in chunks, since a gzip stream does not state its size."""
    buffer = io.BytesIO()
    while chunk := file.read(int(min(2**24, byte_count - buffer.tell()))):
        buffer.write(chunk)
        if buffer.tell() > MAX_OTHER_HDU_BYTES:
            raise FileFormatError(f"the other HDUs must be at most {MAX_OTHER_HDU_BYTES:,} bytes")
    return buffer.getvalue()


def _decode_values(stored: NDArray[Any], header: Any) -> tuple[NDArray[Any], int | None]:
    """Return the physical values and their no-data value, and remove the scaling from `header`.

    Scaled integers become floats, with NaN for BLANK. Other integers stay integers.
    """
    scale, offset = header.pop("BSCALE", 1), header.pop("BZERO", 0)
    blank = header.pop("BLANK", None)
    blank = blank if stored.dtype.kind != "f" and isinstance(blank, int) else None
    stored = stored.astype(stored.dtype.name)  # Native byte order.
    if (scale, offset) == (1, 0):
        return stored, blank
    if (scale, offset) == (1, _SIGN_OFFSETS.get(stored.dtype.name)):
        dtype = np.dtype(f"u{stored.itemsize}" if offset > 0 else "i1")
        nodata = None if blank is None else blank + int(offset)
        return stored.view(dtype) + dtype.type(int(offset)), nodata
    pixels = (stored * np.float64(scale) + offset).astype(np.result_type(stored, np.float32))
    if blank is not None:
        pixels[stored == blank] = np.nan
    return pixels, None


def write_image(file: BinaryIO, suffix: str, image_file: ImageFile) -> None:
    """Write the image between the source's other HDUs. Any compression is lossless."""
    fits = import_optional("astropy.io.fits", "fits")
    layout = image_file.fits_layout or FitsLayout()
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
        header = fits.Header.fromstring(layout.header)
        has_checksum = "CHECKSUM" in header or "DATASUM" in header
        has_extensions = bool(layout.following_bytes or header.get("EXTEND"))
        pixels = _encode_values(image_file, header)
        if layout.is_tile_compressed or suffix.endswith(".fz"):
            hdu = fits.CompImageHDU(pixels, header, compression_type="GZIP_2", quantize_level=0)
        elif layout.preceding_bytes:
            hdu = fits.ImageHDU(pixels, header)
        else:
            hdu = fits.PrimaryHDU(pixels, header)
            if has_extensions:
                hdu.header.set("EXTEND", True, after=f"NAXIS{pixels.ndim}")
        hdus = [hdu] if isinstance(hdu, fits.PrimaryHDU) else [fits.PrimaryHDU(), hdu]
        fits.HDUList(hdus).writeto(buffer, "silentfix+ignore", checksum=has_checksum)
    start = _BLOCK_BYTE_COUNT if layout.preceding_bytes else 0  # Skip the empty primary HDU.
    content = b"".join([layout.preceding_bytes, buffer.getbuffer()[start:], layout.following_bytes])
    file.write(gzip.compress(content, 1) if suffix.endswith(".gz") else content)


def _encode_values(image_file: ImageFile, header: Any) -> NDArray[Any]:
    """Return the array to store, and update the cards of `header` that describe its values."""
    if image_file.alpha:
        raise FileFormatError("FITS cannot store transparency; write .tif")
    pixels, nodata = image_file.array, image_file.nodata
    if pixels.dtype.name in ("bool", "float16"):
        pixels = pixels.astype(np.uint8 if pixels.dtype == bool else np.float32)
    if nodata is not None and pixels.dtype.kind == "f":
        pixels = np.where(pixels == nodata, np.nan, pixels)
    elif nodata is not None:
        stored_dtype = "uint8" if pixels.itemsize == 1 else f"int{8 * pixels.itemsize}"
        offset = 0 if pixels.dtype.name == stored_dtype else _SIGN_OFFSETS[stored_dtype]
        header["BLANK"] = int(nodata) - offset
    for keyword, reduce in (("DATAMIN", np.min), ("DATAMAX", np.max)):
        if keyword in header and (is_valid := ~find_nodata_pixels(image_file)).any():
            header[keyword] = reduce(image_file.pages[is_valid]).item()
    has_channels = image_file.pages.shape[3] > 1
    return np.array(np.moveaxis(pixels, -1, -3) if has_channels else pixels, order="C")


def scale_header(layout: FitsLayout, factor: int) -> FitsLayout:
    """Correct the world coordinate systems (WCS) for `factor` times the pixels on axes 1 and 2."""
    fits = import_optional("astropy.io.fits", "fits")
    with warnings.catch_warnings(action="ignore", category=fits.verify.VerifyWarning):
        header = fits.Header.fromstring(layout.header)
        _add_default_wcs_cards(header)
        for keyword in set(header):
            if re.fullmatch(r"(CPDIS|CQDIS|D2IMDIS)\d[A-Z]?", keyword):
                raise FileFormatError(
                    f"the WCS has a distortion table ({keyword}) that cannot be rescaled; "
                    "resample the image to an undistorted grid first"
                )
            if exponent := _get_scaling_exponent(keyword):
                if isinstance(header[keyword], int | float):
                    header[keyword] *= factor**exponent
            elif re.fullmatch(r"CRPIX[12][A-Z]?|LTV[12]", keyword):
                # Pixel 1 spans the coordinates from 0.5 to 1.5.
                header[keyword] = factor * (float(header[keyword]) - 0.5) + 0.5
        if layout.following_bytes:
            logger.warning("only the first image is upscaled; later HDUs keep their size")
        header.add_history(f"trapfold: upscaled {factor} times; pixel values keep their scale")
        return layout._replace(header=header.tostring())


def _add_default_wcs_cards(header: Any) -> None:
    """State the standard's defaults for CRPIX and CDELT, so that they are scaled too."""
    matches = (re.fullmatch(r"(?:CTYPE|CRVAL|CRPIX)[12]([A-Z]?)", keyword) for keyword in header)
    for version in {match[1] for match in matches if match}:
        has_cd_matrix = any(re.fullmatch(rf"CD\d_\d{version}", keyword) for keyword in header)
        for axis in (1, 2):
            header.setdefault(f"CRPIX{axis}{version}", 0.0)
            if not has_cd_matrix:
                header.setdefault(f"CDELT{axis}{version}", 1.0)


def _get_scaling_exponent(keyword: str) -> int:
    """Return the power of the upscaling factor that multiplies the value of `keyword`."""
    if re.fullmatch(r"(CDELT|CD\d_)[12][A-Z]?|PIXSCAL[E12]?|SECPIX[12]?|[XY]PIX(EL)?SZ", keyword):
        return -1
    if re.fullmatch(r"[AB]_DMAX|LTM[12]_[12]|CNPIX[12]", keyword):
        return 1
    if match := re.fullmatch(r"PC(\d)_(\d)[A-Z]?", keyword):  # CDELT scales rows 1 and 2.
        return (int(match[1]) <= 2) - (int(match[2]) <= 2)
    if match := re.fullmatch(r"[AB]P?_(\d+)_(\d+)", keyword):  # A SIP distortion coefficient.
        return 1 - int(match[1]) - int(match[2])
    return 0
