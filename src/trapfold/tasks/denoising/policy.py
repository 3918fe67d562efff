"""The decisions that the blind denoiser does not make, and all of their thresholds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.noise.kinds import NoiseKind
from trapfold.tasks.denoising.blind import KNEE
from trapfold.tasks.denoising.estimation import NoiseMeasurement
from trapfold.tasks.denoising.frames import Frame
from trapfold.tasks.denoising.impulse import ImpulsePlane

# The least rate of salt or of pepper, and the greatest of both. In a bilevel image, lower rates
# are the specks of a scan, and higher ones are dithering.
IMPULSE_RATE_RANGE, BILEVEL_IMPULSE_RATE_RANGE = (0.002, 0.97), (0.0035, 0.45)
MIN_IMPULSE_COUNT = 5
MAX_PHOTON_LEVEL_COUNT = 16
MIN_IMPULSE_AMPLITUDE = 0.1  # Of the range. A smaller repair may be of clipped noise.
MIN_SIGMA_WITH_IMPULSES = 0.025  # Of the range: above the grain of clean photographs.
MIN_FULL_THRESHOLD_RATE = 0.02

# On simulated noise, white Gaussian noise scores above 0.65 and shot noise below 0.05.
MIN_GAUSSIAN_PROBABILITY = 0.6
MAX_LOG_SIGMA_STD = 0.1
MIN_REMOVED_FRACTION = 0.2  # Of the measured sigma. Less is reported as no noise.

MIN_HOT_PIXEL_FRAME_COUNT = 3
MAX_ROUNDING_BIAS = 0.005  # Of the mean above the minimum: half of a 1% flux tolerance.
MAX_FEW_LEVEL_COUNT = 8  # Of the mean above the minimum. Rounding then rivals the remaining noise.


def has_impulses(plane: ImpulsePlane, known_values: NDArray[Any]) -> bool:
    if plane.rates.max() <= max(IMPULSE_RATE_RANGE[0], MIN_IMPULSE_COUNT / known_values.size):
        return False
    levels, counts = np.unique_counts(known_values)
    order = levels.argsort()
    low, high = BILEVEL_IMPULSE_RATE_RANGE if len(levels) == 2 else IMPULSE_RATE_RANGE
    is_in_range = plane.rates.max() > low and plane.rates.sum() < high
    return bool(is_in_range) and not is_photon_histogram(levels[order], counts[order])


def is_photon_histogram(levels: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Return whether the few `levels` start evenly spaced, with `counts` falling from the first."""
    steps = np.diff(levels[:3].astype(float))
    return (
        len(levels) <= MAX_PHOTON_LEVEL_COUNT
        and np.allclose(steps, steps[:1], rtol=1e-3, atol=0)
        and bool((np.diff(counts[:3]) < 0).all())
    )


def has_few_levels(values: NDArray[Any]) -> bool:
    """Return whether `values` are integers of up to 16 bits that mostly span only a few levels."""
    is_narrow_integer = values.dtype.kind in "iu" and np.can_cast(values.dtype, np.float32)
    return is_narrow_integer and bool(values.mean() - values.min() < MAX_FEW_LEVEL_COUNT)


def classify_noise(measurement: NoiseMeasurement, frame: Frame) -> NoiseKind:
    """Return the most probable kind other than none. `GAUSSIAN` selects the informed model."""
    probabilities = measurement.kind_probabilities
    if (
        probabilities[NoiseKind.GAUSSIAN] > MIN_GAUSSIAN_PROBABILITY
        and measurement.log_sigma_std < MAX_LOG_SIGMA_STD
        and frame.high.max() < KNEE  # Bright sources have shot noise that the patches miss.
    ):
        return NoiseKind.GAUSSIAN
    white_probability = sum(probabilities[NoiseKind.GAUSSIAN : NoiseKind.CORRELATED])
    is_correlated = probabilities[NoiseKind.CORRELATED] > white_probability
    return NoiseKind.CORRELATED if is_correlated else NoiseKind.SIGNAL_DEPENDENT


def is_clean(measurement: NoiseMeasurement) -> bool:
    return measurement.kind_probabilities[NoiseKind.NONE] > 0.5


def has_noise_besides_impulses(measurement: NoiseMeasurement, frame: Frame, rate: float) -> bool:
    """Return whether the noise is above the grain that a clean image with impulses may have.

    The threshold rises above a `rate` of one half, where texture is measured as noise. Below
    `MIN_FULL_THRESHOLD_RATE` it falls, since a few impulses are no evidence for a clean image.
    """
    odds = rate / max(1 - rate, 0.01)
    weight = max(min(1, rate / MIN_FULL_THRESHOLD_RATE), odds)
    value_range = float(frame.high.max() - frame.low.min())
    threshold = MIN_SIGMA_WITH_IMPULSES * value_range * weight
    return not is_clean(measurement) and measurement.sigma > threshold
