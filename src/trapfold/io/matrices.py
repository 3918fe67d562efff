"""Read matrices, lists and kernels from .npy, .mat and text files, and write matrices."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io import images, tables
from trapfold.io.images.missing_pixels import find_missing_pixels
from trapfold.io.paths import convert_read_errors, convert_write_errors, get_suffix, open_atomic

SUFFIXES = (".npy", *tables.SUFFIXES)


def read_matrix(path: Path) -> NDArray[Any]:
    """Read the one numeric array of `path`. The caller checks its shape."""
    suffix = get_suffix(path, SUFFIXES, "matrix")
    with convert_read_errors(path):
        if suffix == ".npy":
            return np.array(np.lib.format.open_memmap(path, "r"))
        return tables.read_table(path)


def read_vector(path: Path) -> NDArray[Any]:
    """Read a list of numbers that is stored as one row or one column."""
    array = read_matrix(path)
    if array.squeeze().ndim > 1:
        raise FileFormatError(
            f"{path}: the list must be one row or one column, got shape {array.shape}"
        )
    return array.ravel()


def read_kernel(path: Path) -> NDArray[Any]:
    """Read a matrix, or an image of a point source. A stack gives (planes, height, width)."""
    if get_suffix(path, dict.fromkeys([*SUFFIXES, *images.SUFFIXES]), "kernel") in SUFFIXES:
        return read_matrix(path)
    image_file = images.read_image(path)
    if sum(size > 1 for size in image_file.stack) > 1:
        raise FileFormatError(
            f"{path}: a kernel stack must have one axis of planes, got {image_file.stack}"
        )
    planes = np.where(find_missing_pixels(image_file), 0, image_file.colours).mean(3)
    border = np.concatenate([planes[:, 0], planes[:, -1], planes[..., 0], planes[..., -1]], 1)
    if np.median(border) > planes.mean():
        raise FileFormatError(f"{path}: the kernel is dark on bright, and must be bright on black")
    kernel: NDArray[Any] = planes if len(planes) > 1 else planes[0]
    return kernel


def write_matrix(path: Path, matrix: NDArray[Any]) -> None:
    """Write `matrix` atomically, with full precision."""
    from scipy.io import savemat

    suffix = get_suffix(path, SUFFIXES, "matrix")
    with convert_write_errors(path), open_atomic(path) as file:
        if suffix == ".npy":
            np.save(file, matrix)
        elif suffix == ".mat":
            savemat(file, {"phi": matrix})
        else:
            np.savetxt(file, matrix, "%.16e", delimiter="," if suffix == ".csv" else "\t")
