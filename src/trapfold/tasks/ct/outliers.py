"""Detection of dead and faulty detectors, and of isolated outliers (zingers)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from trapfold.tasks.ct.sinogram import Sinogram

DEAD_WINDOW_SIZE = 7  # Finds up to 3 adjacent detectors.
MIN_STUCK_FRACTION = 1 / 3  # Clipping makes half of the values equal if there is only dark noise.
MIN_ANGLE_COUNT = 8
SPIKE_WINDOW_SIZE = 5
MIN_SPIKE_TO_SIGNAL = 0.1
MIN_SPIKE_TO_NOISE = 6.0
MIN_SPIKE_TO_ADJACENT = 3.0
MIN_FAULT_ANGLE_RANGE = 150  # In degrees. Over less, a wire can stay at one detector.
MIN_FAULT_TO_NEARBY = 2.0
MIN_FAULT_TO_SIGNAL = 0.02
SUM_WINDOW_SIZE = 15
MIN_SPIKE_TO_SUM_VARIATION = 4.0


def exclude_dead_detectors(sinogram: Sinogram) -> Sinogram:
    """Exclude detectors that repeat one value, far from that of their responsive neighbours."""
    values = sinogram.interpolate_missing()
    levels = np.quantile(values, [0.5, 1], axis=1, keepdims=True)
    repeat_counts = (values == levels).sum(2).max(0)
    is_stuck = repeat_counts >= max(MIN_STUCK_FRACTION * values.shape[1], MIN_ANGLE_COUNT)
    is_dead = is_stuck & ~ndimage.median_filter(is_stuck, DEAD_WINDOW_SIZE, mode="mirror")
    if not is_dead.any():
        return sinogram
    repaired = sinogram.exclude_rays(is_dead[:, None])
    deviations = abs(values - repaired.values).mean(1)
    is_dead &= deviations > MIN_SPIKE_TO_SIGNAL * abs(values).mean()
    return sinogram.exclude_rays(is_dead[:, None])


def exclude_faulty_detectors(sinogram: Sinogram, center: float) -> Sinogram:
    """Exclude detectors that differ from their neighbours in most views.

    A feature of the object that does so also passes nearby detectors, or the one that is opposite
    about `center`.
    """
    values = sinogram.interpolate_missing()
    if values.shape[1] < MIN_ANGLE_COUNT or np.ptp(sinogram.angles) < MIN_FAULT_ANGLE_RANGE:
        return sinogram
    medians = ndimage.median_filter(values, (SPIKE_WINDOW_SIZE, 1), mode="mirror")
    heights, peaks = np.quantile(abs(values - medians), [0.5, 0.9], axis=1)
    nearby = ndimage.maximum_filter(peaks, footprint=[1, 1, 0, 0, 0, 1, 1], mode="nearest")
    opposite = np.interp(
        2 * center - np.arange(len(values)),
        np.arange(len(values)),
        ndimage.maximum_filter1d(peaks, SPIKE_WINDOW_SIZE),
    )
    is_faulty = (heights > MIN_FAULT_TO_SIGNAL * abs(medians).mean()) & (
        heights > MIN_FAULT_TO_NEARBY * np.maximum(nearby, opposite)
    )
    return sinogram.exclude_rays(is_faulty[:, None])


def _find_spikes(sinogram: Sinogram) -> NDArray[np.bool_]:
    """Return the rays that differ from adjacent detectors, with no such ray in an adjacent view.

    A small dense feature leaves a continuous trace through the views, so it has no spikes.
    """
    values = sinogram.interpolate_missing()
    if values.shape[1] < MIN_ANGLE_COUNT:
        return np.zeros(values.shape, bool)
    medians = ndimage.median_filter(values, (SPIKE_WINDOW_SIZE, 1), mode="mirror")
    heights = abs(values - medians)
    # The median absolute second difference of white noise is 1.65 standard deviations.
    noise = np.median(abs(sinogram.weights[1:-1] * np.diff(values, 2, axis=0))) / 1.65
    order = np.argsort(sinogram.angles)
    max_step = np.deg2rad(np.median(np.diff(sinogram.angles[order])))
    max_shift = math.ceil(max_step * len(values) / 2) + 1
    nearby = ndimage.maximum_filter1d(heights[:, order], 2 * max_shift + 1, axis=0)
    nearby = np.pad(nearby, ((0, 0), (1, 1)), mode="reflect")
    adjacent = np.minimum(nearby[:, :-2], nearby[:, 2:])[:, np.argsort(order)]
    return np.asarray(
        (heights > MIN_SPIKE_TO_SIGNAL * abs(medians).mean())
        & (heights * sinogram.weights > MIN_SPIKE_TO_NOISE * noise)
        & (heights > MIN_SPIKE_TO_ADJACENT * adjacent)
    )


def exclude_zingers(sinogram: Sinogram) -> Sinogram:
    """Exclude the spikes that change the sum of their view, which an edge-on plate does not."""
    if not (is_spike := _find_spikes(sinogram)).any():
        return sinogram
    repaired = sinogram.exclude_rays(is_spike).values
    sums, heights = repaired.sum(0), sinogram.values - repaired
    expected_sums = ndimage.median_filter(sums, SUM_WINDOW_SIZE, mode="mirror")
    excess = sinogram.values.sum(0) - expected_sums
    is_significant = abs(heights) > MIN_SPIKE_TO_SUM_VARIATION * np.median(abs(np.diff(sums)))
    is_contradicted = abs(excess - heights) < abs(excess)
    return sinogram.exclude_rays(is_spike & is_significant & is_contradicted)
