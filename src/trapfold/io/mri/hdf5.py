"""Raw data in HDF5: fastMRI's layout, and the dispatch to ISMRMRD's."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.optional_dependencies import import_optional
from trapfold.io.mri import ismrmrd
from trapfold.io.mri.acquisition import Acquisition
from trapfold.io.mri.arrays import NAMES_BY_ROLE, arrange_samples, arrange_trajectory
from trapfold.io.mri.header import Header
from trapfold.signal.kspace import check_sample_count

SUFFIXES = (".h5", ".hdf5", ".mrd")
FASTMRI_KEYS = {"ismrmrd_header", "acquisition", "reconstruction_esc"}


def read_acquisition(path: Path, trajectory: NDArray[Any] | None) -> Acquisition:
    """Read a fastMRI or an ISMRMRD file. `trajectory` replaces a stored one."""
    h5py = import_optional("h5py", "mri")
    with h5py.File(path, "r") as file:
        if "kspace" in file:
            return _read_fastmri(file, trajectory)
        groups = [
            group
            for group in file.values()
            if isinstance(group, h5py.Group) and {"xml", "data"} <= set(group)
        ]
        if len(groups) != 1:
            raise FileFormatError(
                f"the file must hold fastMRI's `kspace` or one ISMRMRD dataset, got {list(file)}"
            )
        return ismrmrd.read_acquisition(groups[0], trajectory)


def _read_fastmri(file: Any, trajectory: NDArray[Any] | None) -> Acquisition:
    check_sample_count(file["kspace"].shape)
    kspace = file["kspace"][()]
    names = [name for name in file if name.lower() in NAMES_BY_ROLE["trajectory"]]
    if trajectory is None and names:
        trajectory = arrange_trajectory(file[names[0]][()])
    if trajectory is not None:
        has_known_axes = kspace.ndim != trajectory.ndim
        return Acquisition(
            arrange_samples(kspace, trajectory),
            trajectory=trajectory,
            has_known_axes=has_known_axes,
        )
    if not 2 <= kspace.ndim <= 4:
        raise FileFormatError(
            f"kspace must be (slices, coils, height, width), got shape={kspace.shape}"
        )
    # In fastMRI's own files, three axes are the slices of one coil.
    has_slices = kspace.ndim == 4 or (
        kspace.ndim == 3 and not FASTMRI_KEYS.isdisjoint({*file, *file.attrs})
    )
    acquisition = Acquisition(
        kspace.reshape(len(kspace) if has_slices else 1, -1, *kspace.shape[-2:]),
        file["mask"][()] if "mask" in file else None,
        has_known_axes=has_slices,
    )
    if "ismrmrd_header" not in file:
        return acquisition
    header = Header(file["ismrmrd_header"][()])
    if header.trajectory_name != "cartesian":
        raise FileFormatError(f"the trajectory is {header.trajectory_name}: pass --trajectory")
    return header.add_geometry(acquisition)
