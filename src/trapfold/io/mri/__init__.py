"""Reading MRI data and writing its images, in any supported format."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.optional_dependencies import import_optional
from trapfold.core.validation import check_pixel_count
from trapfold.io import images, tables
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.masks import find_nonzero_pixels, read_mask_image
from trapfold.io.mri import arrays, bart, hdf5
from trapfold.io.mri.acquisition import Acquisition
from trapfold.io.paths import convert_read_errors, get_suffix, open_atomic, prefix_errors_with_path
from trapfold.signal.fourier import compute_centred_ifft
from trapfold.signal.kspace import check_convention

SUFFIXES = (*arrays.SUFFIXES, *hdf5.SUFFIXES, ".cfl")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
OUTPUTS = (*NIFTI_SUFFIXES, ".npy", ".cfl", ".png")
CLEAN_SUFFIXES = (*images.SUFFIXES, *SUFFIXES[1:], ".nii", ".gz")
MIN_REFERENCE_SAMPLED_FRACTION = 0.98  # Of the central half of each axis.


def read_acquisition(path: Path, trajectory: NDArray[Any] | None = None) -> Acquisition:
    """Read the k-space file `path`. `trajectory` replaces one that the file holds."""
    with convert_read_errors(path):
        for module in (arrays, hdf5, bart):
            if path.suffix.lower() in module.SUFFIXES:
                return module.read_acquisition(path, trajectory)
        raise FileFormatError(f"the suffix must be one of {', '.join(SUFFIXES)}")


def read_mask(path: Path, acquisition: Acquisition) -> NDArray[Any]:
    """Read a sampling mask for `acquisition`, from an array, an image or a table."""
    if path.suffix.lower() not in (*SUFFIXES, *bart.SUFFIXES):
        return find_nonzero_pixels(read_mask_image(path))[:, None, :, :, 0]
    with convert_read_errors(path):
        if path.suffix.lower() in bart.SUFFIXES:
            return bart.read_mask(path, acquisition.bart_shape)
        return arrays.arrange_mask(arrays.read_array(path, "mask"))


def read_coil_maps(path: Path) -> NDArray[Any]:
    """Read (sets, slices, coils, height, width) coil maps."""
    with convert_read_errors(path):
        if path.suffix.lower() in bart.SUFFIXES:
            return bart.read_maps(path)
        return arrays.arrange_maps(arrays.read_array(path, "maps"))


def read_trajectory(path: Path) -> NDArray[Any]:
    """Read a (..., 2) trajectory."""
    with convert_read_errors(path):
        if path.suffix.lower() in bart.SUFFIXES:
            return bart.read_trajectory(path)
        if path.suffix.lower() in tables.SUFFIXES:
            return arrays.arrange_trajectory(tables.read_table(path))
        return arrays.arrange_trajectory(arrays.read_array(path, "trajectory"))


def read_reference_slices(path: Path) -> list[NDArray[Any]]:
    """Read (height, width, 1) ground truth, from images, NIfTI or fully sampled k-space."""
    suffix = path.suffix.lower()
    with convert_read_errors(path):
        if path.name.lower().endswith(NIFTI_SUFFIXES):
            volume = import_optional("nibabel", "mri").load(path)
            check_pixel_count(int(np.prod(volume.shape)))
            slices = np.abs(np.asarray(volume.dataobj)).reshape(*volume.shape[:2], -1)
            return [page[..., None] for page in np.moveaxis(np.nan_to_num(slices), 2, 0)]
        is_complex_npy = suffix == ".npy" and np.iscomplexobj(np.lib.format.open_memmap(path, "r"))
    if is_complex_npy or suffix in SUFFIXES[1:]:
        acquisition = read_acquisition(path)
        with prefix_errors_with_path(path):
            return list(_compute_reference_images(acquisition)[..., None])
    pages = images.read_reference_pages(path)
    return [page.mean(2, keepdims=True) if page.shape[2] > 1 else page for page in pages]


def _compute_reference_images(acquisition: Acquisition) -> NDArray[Any]:
    """Return the root sum of squares over the coils, or the magnitudes if the file holds images."""
    array = acquisition.kspace
    if acquisition.trajectory is not None:
        raise FileFormatError("a reference must be Cartesian, got a trajectory")
    if not 0 < (peak := np.abs(array).max()) < np.inf:
        raise FileFormatError(f"a reference must be finite and not zero, got a peak of {peak}")
    stored, transformed = (
        np.linalg.norm(part / peak, axis=1) for part in (array, compute_centred_ifft(array))
    )
    if stored.max() < transformed.max() or not np.iscomplexobj(array):  # K-space has a high peak.
        return np.abs(array).reshape(-1, *stored.shape[1:])
    rows, columns = (slice(size // 4, size - size // 4) for size in stored.shape[1:])
    if (fraction := stored.any(0)[rows, columns].mean()) < MIN_REFERENCE_SAMPLED_FRACTION:
        raise FileFormatError(
            f"a reference must be fully sampled, got {fraction:.0%} of its centre"
        )
    check_convention(array / peak)
    return np.abs(acquisition.convert_to_output_grid(peak * transformed))


def write_images(path: Path, slices: NDArray[Any], acquisition: Acquisition) -> None:
    """Write (slices, height, width) atomically. NIfTI and PNG get the magnitude."""
    suffix = get_suffix(path, OUTPUTS, "output")
    real_slices = np.abs(slices) if np.iscomplexobj(slices) else slices
    if suffix == ".cfl":
        bart.write_images(path, slices, acquisition.bart_shape)
    elif suffix == ".png":
        from skimage.util import montage

        tiled = montage(real_slices.clip(min=0), fill=0)
        pixels = np.rint(255 * (tiled / (tiled.max() or 1))).astype(np.uint8)
        images.write_image(path, ImageFile(pixels[None, ..., None]))
    elif suffix == ".npy":
        with open_atomic(path) as file:
            np.save(file, slices if len(slices) > 1 else slices[0])
    else:
        affine, code = acquisition.affine, int(acquisition.is_oriented)  # 0: unknown directions.
        volume = import_optional("nibabel", "mri").Nifti1Image(
            np.moveaxis(real_slices, 0, 2), affine
        )
        if affine is not None:
            volume.header.set_xyzt_units("mm")
            volume.set_sform(affine, code=code)
            volume.set_qform(affine, code=code)
        content = volume.to_bytes()
        with open_atomic(path) as file:
            file.write(gzip.compress(content, 1) if suffix == ".nii.gz" else content)
