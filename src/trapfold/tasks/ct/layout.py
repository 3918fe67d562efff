"""Recognition of data that are not line integrals with a row per detector."""

import numpy as np
from numpy.typing import NDArray

from trapfold.tasks.ct.sinogram import MAX_RADIUS_FACTOR, TRUNCATION_RATIO

TRANSPOSED_RATIO = 5.0
TRANSPOSE_REMEDY = "transpose it (sinogram.swapaxes(-1, -2)), or pass --projections for a 2-D file"
NEGATIVE_TOLERANCE = 0.05  # Subtracting the dark level leaves noise about zero.
MAX_TRANSMISSION = 1.1


def is_transposed(values: NDArray[np.float64]) -> bool:
    """Every projection has the same sum, and the sums of the detectors differ."""
    return bool(values.mean(0).std() > TRANSPOSED_RATIO * values.mean(1).std())


def may_be_intensity(values: NDArray[np.float64]) -> bool:
    """Return whether `values` can be transmitted intensities.

    Those are positive, and most objects make them lowest in the middle of the detector. The wall of
    a tube that is wider than the detector reverses that, so without air (zeros) at an edge, any
    values on the scale of transmissions or of counts are ambiguous too.
    """
    mean, edges = values.mean(), np.median(values[[0, -1]], axis=1)
    if mean <= 0 or np.quantile(values, 0.05) < -NEGATIVE_TOLERANCE * mean:
        return False
    is_transmission = np.quantile(values, 0.95) < MAX_TRANSMISSION
    # Interpolated counts are fractional. Physical objects attenuate by less than 1 per pixel.
    is_count = np.mean(values % 1 == 0) > 0.9 or mean > MAX_RADIUS_FACTOR * len(values)
    has_air = edges.min() < TRUNCATION_RATIO * mean
    return bool(edges.mean() > mean or (not has_air and (is_transmission or is_count)))
