"""Blur kernels from a description or from an array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError
from trapfold.core.validation import parse_description
from trapfold.operators.blur import MAX_KERNEL_SIZE, Blur
from trapfold.tasks.sharpening.psf import calibrate_psf

KERNEL_FORMS = ("gaussian:SIGMA", "disk:RADIUS", "motion:LENGTH[:DEGREES]")
KERNEL_NAMES = tuple(form.partition(":")[0] for form in KERNEL_FORMS)


def convert_to_blur(kernel: Any) -> Blur:
    """Return the operator of a description or of an image of a point, with taps that sum to 1."""
    if isinstance(kernel, str):
        taps = build_named_kernel(kernel)
        return Blur(taps / taps.sum())
    taps = to_numpy(kernel)
    if taps.ndim != 2:
        raise InputError(f"kernel must be a matrix, got shape={taps.shape}")
    return Blur(trim_zero_margin(calibrate_psf(taps)))


def trim_zero_margin(taps: NDArray[Any]) -> NDArray[Any]:
    """Remove the same number of zero rows, and of zero columns, from opposite sides of `taps`."""
    top, left = (
        min(indices.min(), side - 1 - indices.max())
        for indices, side in zip(taps.nonzero(), taps.shape, strict=True)
    )
    return taps[top : taps.shape[0] - top, left : taps.shape[1] - left]


def build_named_kernel(description: str) -> NDArray[np.float64]:
    """Return the unnormalised taps for a `description` in one of `KERNEL_FORMS`, in pixels."""
    name, (size, *degrees) = parse_description("kernel", description, KERNEL_FORMS)
    angle = np.radians(degrees[0] if degrees else 0)
    radius = int(np.ceil({"gaussian": 4 * size, "disk": size, "motion": size / 2}[name]))
    if radius > MAX_KERNEL_SIZE // 2:
        raise InputError(
            f"kernel is wider than the limit of {MAX_KERNEL_SIZE} pixels, "
            f"got kernel={description!r}"
        )
    offsets = np.arange(-radius, radius + 1)
    position = (offsets - 1j * offsets[:, None]) * np.exp(-1j * angle)  # Anticlockwise angles.
    if name == "gaussian":
        return np.exp(-0.5 * (abs(position) / size) ** 2)
    if name == "disk":
        return np.clip(size + 0.5 - abs(position), 0, 1)
    longitudinal = np.clip(size / 2 + 0.5 - abs(position.real), 0, 1)
    return longitudinal * np.clip(1 - abs(position.imag), 0, 1)
