"""A stack of sinograms: validation of users' arrays, and reconstruction slice by slice."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import ConvergenceError, InputError
from trapfold.operators.radon import validate_angles
from trapfold.optim.data_consistency import MAX_RELATIVE_RESIDUAL
from trapfold.optim.plug_and_play import Denoise, restore_image
from trapfold.tasks.ct.angle_range import estimate_angles
from trapfold.tasks.ct.layout import TRANSPOSE_REMEDY, is_transposed, may_be_intensity
from trapfold.tasks.ct.noise import estimate_inconsistency, estimate_offset_ratio
from trapfold.tasks.ct.outliers import (
    exclude_dead_detectors,
    exclude_faulty_detectors,
    exclude_zingers,
)
from trapfold.tasks.ct.sinogram import Sinogram, build_disc_mask, get_image_size

MIN_DETECTOR_COUNT = 4
MAX_DETECTOR_COUNT = 2560
MAX_INCONSISTENCY_TO_NOISE = 2.0  # White noise gives at most 1.


@dataclass(frozen=True, eq=False)
class Scan:
    """Measured values as (slices, detectors, angles), and frames as (slices, detectors)."""

    values: NDArray[Any]
    angles: NDArray[np.float64]
    flat: NDArray[np.float64] | None
    dark: NDArray[np.float64]

    @classmethod
    def from_arrays(
        cls, sinogram: Any, angles: ArrayLike | None, flat: ArrayLike | None, dark: ArrayLike | None
    ) -> Self:
        """Validate the arguments of `reconstruct_ct`, and estimate `angles` if it is None."""
        values = _validate_real_array("sinogram", sinogram)
        if values.ndim not in (2, 3) or not (
            MIN_DETECTOR_COUNT <= values.shape[-2] <= MAX_DETECTOR_COUNT
        ):
            raise InputError(
                "sinogram must be (detectors, angles) or (slices, detectors, angles), with "
                f"{MIN_DETECTOR_COUNT} to {MAX_DETECTOR_COUNT} detectors; got shape={values.shape}"
            )
        has_flat = flat is not None and flat is not False
        if dark is not None and not has_flat:
            raise InputError(f"dark needs the intensities without the object too, got {flat=}")
        scan = cls(
            values.reshape(-1, *values.shape[-2:]),
            _resolve_angles(angles, values.shape),
            _average_frames("flat", flat, values.shape) if has_flat else None,
            _average_frames("dark", 0 if dark is None else dark, values.shape),
        )
        reference = scan.reference_slice.interpolate_missing()
        if is_transposed(reference):
            raise InputError(
                "sinogram must have a row per detector and a column per angle, got "
                f"shape={values.shape} with values that suggest the transpose; {TRANSPOSE_REMEDY}"
            )
        if flat is None and may_be_intensity(reference):
            raise InputError(
                "sinogram may hold intensities, or line integrals of an object wider than the "
                f"detector: its edges are at {np.median(reference[0]):.3g} and "
                f"{np.median(reference[-1]):.3g}, not 0; pass the intensity without the object as "
                "flat (--flat), or flat=False (--flat none) for line integrals"
            )
        if angles is None:
            return replace(scan, angles=estimate_angles(scan.reference_slice))
        return scan

    def extract_slice(self, index: int) -> Sinogram:
        """Return the line integrals of slice `index`, without its dead detectors."""
        values = self.values[index].astype(np.float64)
        if self.flat is None:
            return exclude_dead_detectors(Sinogram.from_line_integrals(values, self.angles))
        flat, dark = self.flat[index], self.dark[index]
        return exclude_dead_detectors(Sinogram.from_intensities(values, self.angles, flat, dark))

    def estimate_center(self, circle: bool) -> float:
        """Return the detector index of the rotation axis, which all slices share."""
        return self.reference_slice.estimate_center(circle)

    @cached_property
    def reference_slice(self) -> Sinogram:
        """The slice whose line integrals vary most, without zingers."""
        slices = map(self.extract_slice, range(len(self.values)))
        measured = (sinogram for sinogram in slices if sinogram.weights.any())
        reference = max(measured, key=lambda sinogram: sinogram.values.std(), default=None)
        if reference is None:
            raise InputError("sinogram has no finite value at a detector with flat > dark")
        return exclude_zingers(reference)

    @torch.no_grad()
    def reconstruct(
        self, center: float, circle: bool, sigma: float | None, denoise: Denoise
    ) -> Tensor:
        """Return the (slices, size, size) float32 images. A slice without data is NaN."""
        size = get_image_size(self.values.shape[1], circle)
        images = torch.full((len(self.values), size, size), torch.nan)
        for index in range(len(images)):
            if not (sinogram := self.extract_slice(index)).weights.any():
                continue
            sinogram = exclude_zingers(exclude_faulty_detectors(sinogram, center))
            noise = self._estimate_noise(sinogram, center, circle) if sigma is None else sigma
            operator, b = sinogram.build_fit(
                center, circle, estimate_offset_ratio(sinogram, center, noise)
            )
            image = restore_image(operator, b, noise, denoise)[0, 0]
            margin = (len(image) - size) // 2
            images[index] = image[margin : margin + size, margin : margin + size]
        return images.masked_fill_(~build_disc_mask(size), 0) if circle else images

    def _estimate_noise(self, sinogram: Sinogram, center: float, circle: bool) -> float:
        """Measure the inconsistency between the views, and raise if it is far above the noise.

        It includes model errors such as scatter, which the image must not fit either.
        """
        max_noise, signal = sinogram.estimate_max_noise(), self.reference_slice.values.std()
        offset_to_noise = estimate_offset_ratio(sinogram, center, max_noise)
        inconsistency = estimate_inconsistency(*sinogram.build_fit(center, circle, offset_to_noise))
        if inconsistency > MAX_INCONSISTENCY_TO_NOISE * max_noise + MAX_RELATIVE_RESIDUAL * signal:
            raise ConvergenceError(
                f"no image fits the projections: their residual is {inconsistency:.3g}, and their "
                f"noise is at most {max_noise:.3g}; check angles, center and flat, or pass sigma"
            )
        return inconsistency


def _validate_real_array(name: str, array: Any) -> NDArray[Any]:
    """Return `array` as a non-empty NumPy array, with NaN for its masked values."""
    values = to_numpy(array)
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"{name} must hold real numbers, got dtype={values.dtype}, shape={values.shape}"
        )
    return np.where(array.mask, np.nan, values) if np.ma.is_masked(array) else values


def _resolve_angles(angles: ArrayLike | None, shape: tuple[int, ...]) -> NDArray[np.float64]:
    if angles is None:
        return np.linspace(0, 180, shape[-1], endpoint=False)
    degrees = validate_angles(angles)
    if len(degrees) != shape[-1]:
        raise InputError(
            f"angles must match the last axis of sinogram, got {len(degrees)} angles "
            f"and shape={shape}" + _suggest_transpose(len(degrees) == shape[-2])
        )
    if 0 < np.ptp(degrees) < 2.01 * np.pi:
        raise InputError(
            f"angles must be in degrees, got a range from {degrees.min():.3g} to "
            f"{degrees.max():.3g}, which suggests radians"
        )
    return degrees


def _average_frames(name: str, frames: Any, scan_shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the mean frame as (slices, detectors), for a sinogram of `scan_shape`."""
    values, shape = _validate_real_array(name, frames), scan_shape[:-1]
    frame = values.mean(0, dtype=np.float64) if values.shape[1:] == shape else values
    if frame.shape not in ((), shape[-1:], shape):
        raise InputError(
            f"{name} must have the shape of one projection, {shape}, or a first axis of frames "
            f"besides; got shape={values.shape}"
            + _suggest_transpose(values.shape[-1] == scan_shape[-1])
        )
    return np.broadcast_to(frame.astype(np.float64), shape).reshape(-1, shape[-1])


def _suggest_transpose(is_plausible: bool) -> str:
    return f"; if sinogram has a row per angle, {TRANSPOSE_REMEDY}" if is_plausible else ""
