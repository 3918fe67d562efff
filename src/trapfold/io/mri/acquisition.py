"""A scan's k-space and geometry."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Acquisition:
    kspace: NDArray[Any]
    """As (slices, coils, height, width), or (slices, coils, *trajectory.shape[:-1])."""
    mask: NDArray[Any] | None = None
    maps: NDArray[Any] | None = None
    trajectory: NDArray[Any] | None = None
    shape: tuple[int, int] | None = None
    """The image's shape for `trajectory`, if the file states it."""
    has_known_axes: bool = True
    """False if the file does not state whether the coil axis holds coils or slices."""
    interpolated_shape: tuple[int, int] | None = None
    """The shape of the whole image, at the pixel size of the header's reconstruction space."""
    cropped_shape: tuple[int, int] | None = None
    """The shape of the central part of that image which is not oversampling."""
    affine: NDArray[Any] | None = None
    """From (row, column, slice) of that part to millimetres: right, anterior and superior."""
    is_oriented: bool = False
    """Whether `affine` has the scanner's directions, and not only voxel sizes."""
    whitening: NDArray[Any] | None = None
    """The matrix that was applied to the coil axis of `kspace`."""
    bart_shape: tuple[int, ...] | None = None
    """The dimensions of the Cartesian BART file that held `kspace`."""

    def apply_coil_whitening(self, array: NDArray[Any], axis: int) -> NDArray[Any]:
        """Return `array`, whose `axis` is the physical coils, mixed as `kspace` is."""
        if self.whitening is None or array.shape[axis] != len(self.whitening):
            return array
        return np.moveaxis(np.tensordot(self.whitening, array, (1, axis)), 0, axis)

    def convert_to_output_grid(self, images: NDArray[Any]) -> NDArray[Any]:
        """Interpolate (slices, height, width) about the centre, and crop the oversampling."""
        for axis, size in enumerate(self.interpolated_shape or (), start=1):
            if size != images.shape[axis]:
                from scipy.signal import resample

                resampled = resample(np.fft.ifftshift(images, axis), size, axis=axis)
                images = np.fft.fftshift(resampled, axis)
        height, width = self.cropped_shape or images.shape[1:]
        top, left = images.shape[1] // 2 - height // 2, images.shape[2] // 2 - width // 2
        return images[:, top : top + height, left : left + width]
