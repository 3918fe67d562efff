"""Transfer an image file's metadata to a measurement file, to a new size or to a new dtype."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from trapfold.io.images.exif import scale_exif
from trapfold.io.images.fits import scale_header
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.tiff import convert_options_to_float, scale_options

_DISPLAY_FIELDS = ("profile", "colour_chunks", "dpi", "bit_depth")


def extract_display_metadata(image_file: ImageFile) -> dict[str, Any]:
    """Return the metadata that affects display, and none that describes the image's content."""
    options = image_file.tiff
    unit = options["metadata"].get("unit") if options.get("imagej") else None
    return {name: getattr(image_file, name) for name in _DISPLAY_FIELDS} | {
        "alpha": image_file.alpha,
        "white_is_zero": options.get("photometric") == PHOTOMETRIC.MINISWHITE or None,
        "unit": unit,
        "resolution": options["resolution"] if unit else None,
    }


def build_image_file(pixels: NDArray[Any], metadata: Mapping[str, Any]) -> ImageFile:
    """Combine `pixels` with the result of `extract_display_metadata`."""
    options: dict[str, Any] = {}
    if metadata.get("white_is_zero"):
        options["photometric"] = PHOTOMETRIC.MINISWHITE
    if unit := metadata.get("unit"):
        options |= {"imagej": True, "metadata": {"unit": unit}, "resolutionunit": None}
        options["resolution"] = metadata.get("resolution")
    fields: dict[str, Any] = {name: metadata.get(name) for name in _DISPLAY_FIELDS}
    pages = np.atleast_3d(pixels)[None]
    return ImageFile(pages, alpha=bool(metadata.get("alpha")), tiff=options, **fields)


def convert_to_float32(image_file: ImageFile) -> ImageFile:
    """Return a float32 copy with the same colour values. Opacity is rescaled to 0..1."""
    pages = image_file.pages.astype(np.float32)
    if image_file.alpha:
        pages[..., -1] /= image_file.full_scale
    options = convert_options_to_float(image_file.tiff)
    return replace(image_file, pages=pages, bit_depth=None, tiff=options)


def scale_metadata(image_file: ImageFile, factor: int) -> ImageFile:
    """Return the file for `factor` times the pixels along each axis, over the same scene.

    Its pages are read-only zeros of the new shape that use no memory, for `check_writable`.
    """
    page_count, height, width, channel_count = image_file.pages.shape
    shape = (page_count, factor * height, factor * width, channel_count)
    dpi = image_file.dpi
    return replace(
        image_file,
        pages=np.broadcast_to(np.zeros((), image_file.pages.dtype), shape),
        dpi=dpi and (factor * dpi[0], factor * dpi[1]),
        exif=image_file.exif and scale_exif(image_file.exif, factor),
        tiff=scale_options(image_file.tiff, factor),
        fits_layout=image_file.fits_layout and scale_header(image_file.fits_layout, factor),
    )
