"""BART's files: complex64 in column-major order in .cfl, and the dimensions in .hdr.

Dimensions 0 to 2 are spatial. Two of them form the image; a volume is sliced along dimension 0.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io.mri.acquisition import Acquisition
from trapfold.io.mri.arrays import arrange_samples, arrange_trajectory
from trapfold.io.paths import open_atomic, write_atomically
from trapfold.signal.fourier import compute_centred_ifft
from trapfold.signal.kspace import check_sample_count

SUFFIXES = (".cfl", ".hdr")
DIM_COUNT = 16
COIL_DIM, MAPS_DIM, SLICE_DIM = 3, 4, 13


def _read_array(path: Path) -> NDArray[np.complex64]:
    """Return the file's array, with all of BART's dimensions."""
    lines = [line.strip() for line in path.with_suffix(".hdr").read_text().splitlines()]
    shape = tuple(map(int, lines[lines.index("# Dimensions") + 1].split()))
    shape += (1,) * (DIM_COUNT - len(shape))
    check_sample_count(shape)
    return np.fromfile(path.with_suffix(".cfl"), "<c8").reshape(shape, order="F")


def read_acquisition(path: Path, trajectory: NDArray[Any] | None) -> Acquisition:
    """Read Cartesian k-space or, with a `trajectory`, (1, readout, spokes, coils) samples."""
    array = _read_array(path)
    kspace = _select_dims(array, (SLICE_DIM, COIL_DIM, 0, 1, 2))
    if trajectory is not None:
        slices = [arrange_samples(coils.squeeze(), trajectory) for coils in kspace]
        return Acquisition(np.concatenate(slices), trajectory=trajectory)
    # The header records the command that wrote the file.
    if "traj" in path.with_suffix(".hdr").read_text().split() and len(array) == 1:
        raise FileFormatError("the k-space is not Cartesian: pass --trajectory")
    if 1 not in array.shape[:3]:
        kspace = compute_centred_ifft(kspace, axes=(2,))
    return Acquisition(_arrange_slices(kspace, array.shape), bart_shape=array.shape)


def read_mask(path: Path, kspace_shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Return a mask that broadcasts to the k-space from a file of dimensions `kspace_shape`."""
    array = _read_array(path)
    mask = _select_dims(array, (SLICE_DIM, COIL_DIM, 0, 1, 2))
    if kspace_shape is None:
        return _arrange_slices(mask, array.shape)
    if 1 not in kspace_shape[:3] and (mask != mask[:, :, :1]).any():
        raise FileFormatError(
            "the mask of a volume must be constant along dimension 0, the readout"
        )
    shape = kspace_shape[SLICE_DIM], mask.shape[1], *kspace_shape[:3]
    if all(size in (1, expected) for size, expected in zip(mask.shape, shape, strict=True)):
        return _arrange_slices(np.broadcast_to(mask, shape), kspace_shape)
    return _arrange_slices(mask, array.shape)


def read_maps(path: Path) -> NDArray[Any]:
    """Return (sets, slices, coils, height, width)."""
    array = _read_array(path)
    sets = _select_dims(array, (MAPS_DIM, SLICE_DIM, COIL_DIM, 0, 1, 2))
    return np.stack([_arrange_slices(maps, array.shape) for maps in sets])


def read_trajectory(path: Path) -> NDArray[Any]:
    """Return (readout, spokes, 2), from (3, readout, spokes)."""
    return arrange_trajectory(np.moveaxis(_select_dims(_read_array(path), (0, 1, 2)).real, 0, -1))


def write_images(path: Path, images: NDArray[Any], kspace_shape: tuple[int, ...] | None) -> None:
    """Write (slices, height, width) in the dimensions of `kspace_shape`, by default 13, 0 and 1."""
    spatial_shape = (*images.shape[1:], 1) if kspace_shape is None else kspace_shape[:3]
    volumes = images.reshape(-1, *spatial_shape)
    shape = [*spatial_shape, *[1] * (DIM_COUNT - 3)]
    shape[SLICE_DIM] = len(volumes)
    with write_atomically(path.with_suffix(".hdr")) as header_path, open_atomic(path) as data_file:
        data_file.write(np.moveaxis(volumes, 0, 3).astype("<c8").tobytes("F"))
        header_path.write_text(f"# Dimensions\n{' '.join(map(str, shape))}\n")


def _select_dims(array: NDArray[Any], dims: tuple[int, ...]) -> NDArray[Any]:
    """Return `array` with only `dims`, in that order. All others must have size 1."""
    for dim, size in enumerate(array.shape):
        if size > 1 and dim not in dims:
            raise FileFormatError(
                f"BART's dimension {dim} must have size 1, got {size}: use `bart slice {dim}`"
            )
    return np.moveaxis(array, dims, range(len(dims))).reshape([array.shape[dim] for dim in dims])


def _arrange_slices(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Convert (slices, coils, x, y, z) to (slices, coils, height, width), as `shape` implies."""
    sliced_dim = max((dim for dim in range(3) if shape[dim] == 1), default=0)
    slices = np.moveaxis(array, 2 + sliced_dim, 1)
    return slices.reshape(-1, *slices.shape[2:])
