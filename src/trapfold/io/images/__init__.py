"""Read and write images in any supported format."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.validation import check_pixel_count
from trapfold.io.images import fits, pillow, png, tiff
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.missing_pixels import find_nodata_pixels
from trapfold.io.paths import convert_read_errors, convert_write_errors, get_suffix, open_atomic

SUFFIXES = (*pillow.FORMATS, *tiff.SUFFIXES, *fits.SUFFIXES, ".npy")
_TRIAL_CROP_SIZE = 16


def read_image(path: Path) -> ImageFile:
    """Read `path` in the format of its suffix."""
    suffix = get_suffix(path, SUFFIXES, "image")
    with convert_read_errors(path):
        if suffix in pillow.FORMATS:
            return pillow.read_image(path)
        if suffix in tiff.SUFFIXES:
            return tiff.read_image(path)
        if suffix in fits.SUFFIXES:
            return fits.read_image(path)
        return _read_npy_image(path)


def _read_npy_image(path: Path) -> ImageFile:
    from trapfold.core.arrays import validate_image  # It imports PyTorch, which is slow.

    array = np.lib.format.open_memmap(path, "r")
    image = validate_image(array)
    check_pixel_count(image.shape[0] * image.shape[1])
    return ImageFile(np.array(image)[None], has_channel_axis=array.shape[2:] == (1,))


def read_reference_pages(path: Path) -> list[NDArray[Any]]:
    """Read ground truth as a list of grey or RGB pages."""
    image_file = read_image(path)
    if missing_count := np.count_nonzero(find_nodata_pixels(image_file)):
        raise FileFormatError(
            f"{path}: a reference image must be complete, "
            f"got {missing_count:,} NaN, infinite or no-data values"
        )
    pages = image_file.colours
    if pages.shape[3] != 3:
        pages = np.moveaxis(pages, 3, 1).reshape(-1, *pages.shape[1:3], 1)
    return list(pages.astype(np.uint8) * 255 if pages.dtype == bool else pages)


def check_writable(path: Path, image_file: ImageFile) -> None:
    """Raise if the format of `path` cannot store `image_file`, by encoding a crop in memory."""
    suffix = get_suffix(path, SUFFIXES, "image")
    crop = image_file.pages[:, :_TRIAL_CROP_SIZE, :_TRIAL_CROP_SIZE]
    layout = image_file.fits_layout
    layout = layout and layout._replace(preceding_bytes=b"", following_bytes=b"")
    with convert_write_errors(path):
        _check_format(suffix, image_file)
        _encode_image(io.BytesIO(), suffix, replace(image_file, pages=crop, fits_layout=layout))


def write_image(path: Path, image_file: ImageFile) -> None:
    """Write `image_file` atomically, in the format of the suffix of `path`."""
    suffix = get_suffix(path, SUFFIXES, "image")
    with convert_write_errors(path):
        _check_format(suffix, image_file)
        with open_atomic(path) as file:
            _encode_image(file, suffix, image_file)


def _check_format(suffix: str, image_file: ImageFile) -> None:
    if suffix in pillow.FORMATS:
        pillow.check_format(suffix, image_file)
    if suffix in (*pillow.FORMATS, *tiff.SUFFIXES) and suffix != ".png":
        png.check_colour_chunks_are_redundant(image_file)
    has_nodata_field = suffix in (*tiff.SUFFIXES, *fits.SUFFIXES)
    nodata = image_file.nodata
    if not has_nodata_field and nodata is not None and (image_file.colours == nodata).any():
        raise FileFormatError(f"{suffix} cannot mark {nodata} as no-data; write .tif")


def _encode_image(file: BinaryIO, suffix: str, image_file: ImageFile) -> None:
    if suffix in pillow.FORMATS:
        pillow.write_image(file, suffix, image_file)
    elif suffix in tiff.SUFFIXES:
        tiff.write_image(file, image_file)
    elif suffix in fits.SUFFIXES:
        fits.write_image(file, suffix, image_file)
    else:
        np.save(file, image_file.pages[0] if image_file.has_channel_axis else image_file.array)
