"""The noise of a sinogram: independent between rays, and constant for each detector."""

import numpy as np
from scipy import ndimage
from torch import Tensor

from trapfold.operators.base import Operator
from trapfold.optim.inverse_problem import InverseProblem
from trapfold.tasks.ct.sinogram import Sinogram

MIN_OFFSET_SAMPLE_COUNT = 8
MIN_OFFSET_SIGNIFICANCE = 1.5
MAX_OFFSET_TO_NOISE = 5.0


def estimate_inconsistency(operator: Operator, b: Tensor) -> float:
    """Return the level of white noise that explains the part of `b` that no image fits."""
    problem = InverseProblem.normalise(operator, b)
    return problem.b_scale * problem.estimate_noise() if problem.contrast else 0.0


def estimate_offset_ratio(sinogram: Sinogram, center: float, noise: float) -> float:
    """Return the standard deviation of the detectors' offsets, relative to `noise`.

    Unequal gains give each detector an offset that is common to both halves of the scan. Edges
    that are concentric with the axis do too, but are symmetric about `center`.
    """
    values = sinogram.interpolate_missing()[:, np.argsort(sinogram.angles)]
    detectors = np.arange(len(values) - 2)
    opposite = 2 * (center - 1) - detectors
    is_paired = (opposite >= 0) & (opposite < detectors - 1)
    if min(is_paired.sum(), values.shape[1]) < MIN_OFFSET_SAMPLE_COUNT:
        return 0.0
    halves = np.array_split(np.diff(values, 2, axis=0), 2, axis=1)
    first, second = (
        (profile - ndimage.map_coordinates(profile, [opposite], mode="mirror"))[is_paired]
        for profile in (np.median(half, axis=1) for half in halves)
    )
    common, different = np.median(abs(first + second)), np.median(abs(first - second))
    # The median absolute second difference of white noise is 1.65 standard deviations.
    variance = (common**2 - (MIN_OFFSET_SIGNIFICANCE * different) ** 2) / 8 / 1.65**2
    offset = float(max(variance, 0)) ** 0.5
    return offset / max(noise, offset / MAX_OFFSET_TO_NOISE) if offset else 0.0
