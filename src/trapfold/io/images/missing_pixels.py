"""Find the pixels that an image file marks as missing, and preserve them in a result."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from trapfold.io.images.image_file import ImageFile


def find_nodata_pixels(image_file: ImageFile) -> NDArray[np.bool_]:
    """Return a mask, with the shape of the colours, of non-finite and no-data values."""
    missing: NDArray[np.bool_] = ~np.isfinite(image_file.colours)
    if image_file.nodata is not None:
        missing |= image_file.colours == image_file.nodata
    return missing


def find_missing_pixels(image_file: ImageFile) -> NDArray[np.bool_]:
    """Return `find_nodata_pixels`, with the fully transparent pixels added."""
    missing = find_nodata_pixels(image_file)
    if image_file.alpha:
        missing |= image_file.pages[..., -1:] == 0
    return missing


def preserve_missing_pixels(
    source: ImageFile, result: ImageFile, filled: NDArray[np.bool_] | bool = False
) -> ImageFile:
    """Return `result` with the missing values of `source`, and with no new no-data value.

    `result` may be larger by an integer factor. `filled` marks the colours that were inpainted,
    which keep their new values.
    """
    if source.nodata is None and not find_missing_pixels(source).any():
        return result
    factor = result.pages.shape[1] // source.pages.shape[1]
    if factor > 1:
        source = replace(source, pages=source.pages.repeat(factor, 1).repeat(factor, 2))
    result = replace(result, pages=result.pages.copy())
    colours = result.colours
    missing = find_nodata_pixels(source)
    if source.alpha:
        missing |= (source.pages[..., -1:] == 0) & (result.pages[..., -1:] == 0)
    if (nodata := result.nodata) is not None:
        # A valid pixel that equals the no-data value moves to the adjacent representable value.
        if colours.dtype.kind == "f":
            adjacent_value = np.nextafter(colours.dtype.type(nodata), 0 if nodata else 1)
        else:
            adjacent_value = nodata - 1 if nodata > 0 else nodata + 1
        colours[colours == nodata] = adjacent_value
    np.copyto(colours, source.colours, where=missing & ~np.asarray(filled))
    return result
