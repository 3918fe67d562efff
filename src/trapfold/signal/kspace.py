"""The size limit of k-space, and the check of its convention: centred and orthonormal."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import InputError
from trapfold.signal.fourier import compute_centred_ifft

MAX_SAMPLE_COUNT = 2**29
# On training slices and photographs, the central step is at most 1.15 times the largest other one.
MIN_STEP_RATIO = 1.4
MIN_STEP_COUNT = 32  # Among fewer steps, one can dominate by chance.
CONVENTION = "The convention is fftshift(fft2(ifftshift(image), norm='ortho'))"


def check_sample_count(shape: tuple[int, ...]) -> None:
    """Reject an empty or oversized scan by its `shape`, before memory is allocated."""
    if not 0 < (count := math.prod(map(int, shape))) <= MAX_SAMPLE_COUNT:
        raise InputError(f"the sample count must be from 1 to {MAX_SAMPLE_COUNT:,}, got {count:,}")


def check_convention(kspace: NDArray[Any]) -> None:
    """Reject (slices, coils, height, width) values, of at most 1, that would give a wrong image."""
    power = sum(np.square(np.abs(coils)).sum(0) for coils in kspace)
    bands = list(_compute_edge_and_centre_means(power, 8))
    is_localised = any(edge < 0.1 * centre for edge, centre in bands)
    if any(edge > max(0.5, (0.6 if is_localised else 1.5) * centre) for edge, centre in bands):
        raise InputError(
            "k-space has too much power at its edge: either its zero frequency is not at the "
            f"centre, or it is not Cartesian and needs a trajectory. {CONVENTION}"
        )
    strongest_slice = max(kspace, key=np.linalg.norm)
    if _is_shifted(np.square(np.abs(compute_centred_ifft(strongest_slice))).sum(0)):
        raise InputError(
            "the object lies across the image's border, around an empty or discontinuous centre, "
            f"so k-space lacks a shift. {CONVENTION}"
        )


def _is_shifted(power: NDArray[Any]) -> bool:
    """Return whether the image with this `power` is rolled by half its size along an axis.

    The true border is empty or, if the object reaches it, the strongest discontinuity.
    """
    magnitude = np.sqrt(power)
    for axis, (edge, centre) in enumerate(_compute_edge_and_centre_means(power, 32)):
        steps = np.abs(magnitude - np.roll(magnitude, 1, axis)).mean(1 - axis)
        if edge > 0.8 and centre < 0.3 and not _has_dominant_step(steps, 0):
            return True
        if edge > 0.3 and _has_dominant_step(steps, len(steps) // 2):
            return True
    return False


def _has_dominant_step(steps: NDArray[Any], index: int) -> bool:
    """Return whether `steps` at `index` ± 1 exceeds every value beyond its ringing."""
    steps = np.roll(steps, 2 - index)
    return len(steps) >= MIN_STEP_COUNT and steps[1:4].max() > MIN_STEP_RATIO * steps[5:].max()


def _compute_edge_and_centre_means(power: Any, divisor: int) -> Iterator[tuple[float, float]]:
    """Yield each axis's relative mean within size / `divisor` of its ends and of its centre."""
    for profile in (power.sum(1) + 1e-20, power.sum(0) + 1e-20):
        radius = len(profile) // divisor
        offsets = np.arange(-radius, radius + 1)
        edge, centre = (profile[offsets + index].mean() for index in (0, len(profile) // 2))
        yield edge / profile.mean(), centre / profile.mean()
