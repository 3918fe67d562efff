"""K-space, masks, coil maps and trajectories saved as plain arrays: .npy, .npz and .mat."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io.matlab import read_variables
from trapfold.io.mri.acquisition import Acquisition
from trapfold.signal.kspace import check_sample_count

SUFFIXES = (".npy", ".npz", ".mat")
NAMES_BY_ROLE = {
    "kspace": ("kspace", "ksp", "kdata", "data", "samples"),
    "mask": ("mask",),
    "maps": ("maps", "mps", "sens", "csm"),
    "trajectory": ("trajectory", "traj", "ktraj", "coord", "coords", "coordinates"),
}


def read_acquisition(path: Path, trajectory: NDArray[Any] | None) -> Acquisition:
    """Read k-space, and the mask, maps and trajectory that the file may hold."""
    arrays = _read_arrays(path)
    mask, maps, stored_trajectory = (
        _select_array(arrays, role)
        if any(np.size(arrays.get(name, ())) for name in NAMES_BY_ROLE[role])
        else None
        for role in ("mask", "maps", "trajectory")
    )
    if trajectory is None and stored_trajectory is not None:
        trajectory = arrange_trajectory(stored_trajectory)
    kspace = _select_array(arrays, "kspace")
    sample_ndim = 2 if trajectory is None else trajectory.ndim - 1
    return Acquisition(
        arrange_stack(kspace) if trajectory is None else arrange_samples(kspace, trajectory),
        None if mask is None else arrange_mask(mask),
        None if maps is None else arrange_maps(maps),
        trajectory,
        has_known_axes=kspace.ndim != sample_ndim + 1,
    )


def read_array(path: Path, role: str) -> NDArray[Any]:
    """Return the array for `role`, a key of `NAMES_BY_ROLE`, with its axes as they are stored."""
    if path.suffix.lower() not in SUFFIXES:
        raise FileFormatError(
            f"the suffix for {role} must be {', '.join(SUFFIXES)} or .cfl, got {path.suffix!r}"
        )
    return _select_array(_read_arrays(path), role)


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the file's arrays, except scalars, by their names in lower case."""
    if path.suffix.lower() == ".npy":
        array = np.lib.format.open_memmap(path, "r")
        check_sample_count(array.shape)
        return {"": np.array(array)}
    if path.suffix.lower() == ".npz":
        with ZipFile(path) as archive, np.load(path) as file:
            check_sample_count((1 + sum(member.file_size for member in archive.infolist()) // 16,))
            arrays = dict(file)
    else:
        arrays = read_variables(path)
    return {name.lower(): array for name, array in arrays.items() if np.size(array) != 1}


def _select_array(arrays: dict[str, NDArray[Any]], role: str) -> NDArray[Any]:
    """Return the array that is named for `role`, or else the only one that can have that role."""
    reserved_names = {name for names in NAMES_BY_ROLE.values() for name in names}
    is_complex = role in ("kspace", "maps")
    names = [name for name in NAMES_BY_ROLE[role] if name in arrays][:1] or [
        name
        for name, array in arrays.items()
        if name not in reserved_names
        and (len(arrays) == 1 or (array.size and np.iscomplexobj(array) == is_complex))
    ]
    if len(names) != 1:
        raise FileFormatError(
            f"the file must have an array named {role!r}, got {', '.join(arrays) or 'no arrays'}"
        )
    if not arrays[names[0]].size:
        raise FileFormatError(f"the variable {names[0]!r} is empty")
    return arrays[names[0]]


def arrange_stack(array: NDArray[Any]) -> NDArray[Any]:
    """Return (slices, coils, height, width). One slice may have its coils last, as in MATLAB."""
    if array.ndim == 4 and min(array.shape[2:]) >= array.shape[1]:
        return array
    squeezed = array.squeeze()
    if squeezed.ndim not in (2, 3):
        raise FileFormatError(
            f"the axes must be (slices, coils, height, width), got shape={array.shape}"
        )
    if squeezed.ndim == 3 and squeezed.shape[0] > squeezed.shape[2] != squeezed.shape[1]:
        squeezed = np.moveaxis(squeezed, 2, 0)
    return squeezed.reshape(1, -1, *squeezed.shape[-2:])


def arrange_maps(array: NDArray[Any]) -> NDArray[Any]:
    """Return (sets, slices, coils, height, width)."""
    return array if array.ndim == 5 else arrange_stack(array)[None]


def arrange_mask(array: NDArray[Any]) -> NDArray[Any]:
    """Arrange a mask as k-space is arranged. A third axis may be the coils or the slices."""
    if array.ndim < 3 or array.squeeze().ndim < 2:
        return array
    stack = arrange_stack(array)
    return stack[0] if array.ndim == 3 else stack


def arrange_trajectory(array: NDArray[Any]) -> NDArray[Any]:
    """Return (..., 2), from coordinates on the first or last axis or as complex numbers."""
    array = array.squeeze()
    if np.iscomplexobj(array) and array.imag.any():
        return np.stack([array.real, array.imag], -1)
    if array.shape[-1] not in (2, 3):
        array = np.moveaxis(array, 0, -1)
    if array.ndim < 2 or array.shape[-1] not in (2, 3) or array[..., 2:].any():
        raise FileFormatError(
            "the trajectory must be (..., 2), or have a third coordinate of zero, "
            f"got shape={array.shape}"
        )
    return array[..., :2].real


def arrange_samples(array: NDArray[Any], trajectory: NDArray[Any]) -> NDArray[Any]:
    """Return (slices, coils, *trajectory.shape[:-1]). One slice may have its coils last."""
    sample_shape = trajectory.shape[:-1]
    if array.shape[2:] == sample_shape:
        return array
    squeezed = array.squeeze()
    if squeezed.shape[:-1] == sample_shape and squeezed.shape[1:] != sample_shape:
        squeezed = np.moveaxis(squeezed, -1, 0)
    if sample_shape not in (squeezed.shape, squeezed.shape[1:]):
        raise FileFormatError(
            f"the samples must have the trajectory's axes {sample_shape}, got shape={array.shape}"
        )
    return squeezed.reshape(1, -1, *sample_shape)
