"""Write a blur kernel as a matrix or as an image."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trapfold.io import images, matrices
from trapfold.io.images.image_file import ImageFile
from trapfold.io.paths import get_suffix

IMAGE_SUFFIXES = (".png", ".tif", ".tiff")


def check_kernel_path(path: Path) -> None:
    """Reject a `path` whose format cannot hold a kernel with enough precision."""
    get_suffix(path, [*matrices.SUFFIXES, *IMAGE_SUFFIXES], "kernel")


def write_kernel(path: Path, kernel: NDArray[np.float64]) -> None:
    """Write the non-negative `kernel` with a zero border. An image has 16 bits at full scale."""
    kernel = np.pad(kernel, 1)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        pixels = np.rint(kernel / kernel.max() * np.iinfo(np.uint16).max).astype(np.uint16)
        images.write_image(path, ImageFile(pixels[None, ..., None]))
    else:
        matrices.write_matrix(path, kernel)
