"""Read masks from images and from tables."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io import images, tables
from trapfold.io.images.image_file import ImageFile
from trapfold.io.paths import convert_read_errors, get_suffix


def read_mask(path: Path) -> NDArray[np.bool_]:
    """Return a (pages, height, width, 1) array, True where the mask is non-zero over black."""
    image_file = read_mask_image(path)
    if np.isnan(image_file.colours).any():
        raise FileFormatError(f"{path}: mask values must be numbers, got NaN")
    is_visible = image_file.pages[..., -1:] != 0 if image_file.alpha else np.True_
    brightness = _compute_brightness(image_file)
    if _is_photograph(brightness[np.broadcast_to(is_visible, brightness.shape)]):
        raise FileFormatError(
            f"{path}: the mask looks like a photograph; make missing pixels white and others black"
        )
    mask = find_nonzero_pixels(image_file)
    if is_visible.any() and not is_visible.all() and not mask.any():
        raise FileFormatError(
            f"{path}: the mask is black and transparent, and either could mean missing; "
            "make the missing pixels white"
        )
    if mask.all():
        raise FileFormatError(
            f"{path}: the mask has no zero, so every pixel is missing; make the known pixels black"
        )
    return mask


def read_mask_image(path: Path) -> ImageFile:
    """Read an image, or a table as a grey image."""
    if get_suffix(path, (*images.SUFFIXES, *tables.SUFFIXES), "mask") in images.SUFFIXES:
        return images.read_image(path)
    with convert_read_errors(path):
        table = tables.read_table(path)
    if table.ndim != 2:
        raise FileFormatError(f"{path}: the mask must have 2 axes, got shape {table.shape}")
    return ImageFile(table[None, ..., None])


def find_nonzero_pixels(image_file: ImageFile) -> NDArray[np.bool_]:
    """Return where the image, composited over black, is not black."""
    brightness = _compute_brightness(image_file)
    # Lossy compression causes ringing around edges.
    is_nonzero = brightness > (brightness.max() / 2 if image_file.is_lossy else 0)
    return is_nonzero & (image_file.pages[..., -1:] != 0) if image_file.alpha else is_nonzero


def _compute_brightness(image_file: ImageFile) -> NDArray[np.floating]:
    return np.abs(image_file.colours.astype(np.float32)).mean(3, keepdims=True)


def _is_photograph(brightness: NDArray[np.floating]) -> bool:
    """A mask has midtones only at antialiased edges, or in a few uniform colours."""
    peak = brightness.max(initial=0)
    midtones = brightness[(brightness > 0.1 * peak) & (brightness < 0.9 * peak)]
    return midtones.size > 0.4 * brightness.size and np.unique(midtones).size > 32
