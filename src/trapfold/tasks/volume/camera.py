"""The gain, offset and read noise of a camera, estimated from one volume."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.optimize import nnls

MAX_WINDOW_COUNT = 2**18
MIN_FILTERED_SIZE = 5  # A shorter axis would leave too few windows.
BIN_COUNT = 24
MIN_BIN_SIZE = 64
MAX_SQUARED_RESIDUAL_RATIO = 16.0  # Residuals are clipped at 4 standard deviations.
HOT_WINDOW_CONTRAST = 4.0  # A pixel that is hot in every plane gives up to 8.
HOT_NOISE_RATIO = 8.0  # How many standard deviations a hot pixel exceeds its neighbours by.
MAX_SIGNAL_TO_NOISE_RATIO = 300.0  # No kernel is known more accurately.
MIN_SHOT_TO_DARK_VARIANCE = 0.05  # Keeps the gain positive if the noise is purely Gaussian.


@dataclass(frozen=True)
class CameraModel:
    """A voxel's value is `offset + gain * count`, with var(count) = count + `read_variance`."""

    offset: float
    gain: float
    read_variance: float
    saturation_level: float
    signal_count: float
    """The photon count of typical structures, above the darkest region."""
    signal_variance: float
    """The variance of `signal_count`."""


def estimate_camera_model(volume: NDArray[Any], sigma: float | None) -> CameraModel | None:
    """Fit the noise variance of `volume` against its local mean, or take it as `sigma` squared.

    Missing voxels are ignored. Return None if the others are all equal.
    """
    min_value, max_value = _find_value_range(volume)
    if not min_value < max_value:
        return None
    means, squared_residuals = _sample_windows(volume, max_value)
    dark_level = float(means.min()) if means.size else min_value
    means -= dark_level
    # Weighting the mean by itself makes it independent of the amount of empty background.
    signal = float(np.average(means, weights=means)) if means.any() else max_value - min_value
    dark_variance, gain = (
        _fit_variance(means, squared_residuals) if sigma is None else (sigma**2, 0.0)
    )
    dark_variance = max(dark_variance, (signal / MAX_SIGNAL_TO_NOISE_RATIO) ** 2)
    gain = max(gain, MIN_SHOT_TO_DARK_VARIANCE * dark_variance / signal)
    # Out-of-focus light raises the darkest region above the offset. It is limited by the variance
    # there, and by the amount of light elsewhere.
    haze = min(dark_variance / gain, 3 * float(np.median(means)) if means.size else 0.0)
    return CameraModel(
        offset=dark_level - haze,
        gain=gain,
        read_variance=max(dark_variance / gain - haze, 0.0) / gain,
        saturation_level=max_value,
        signal_count=signal / gain,
        signal_variance=(signal + dark_variance / gain) / gain,
    )


def fill_missing_with_nan(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return a float64 copy of `values` in which masked and infinite values are NaN."""
    filled = np.array(values, np.float64, order="C")
    filled[np.ma.getmask(values) | np.isinf(filled)] = np.nan
    return filled


def _find_value_range(volume: NDArray[Any]) -> tuple[float, float]:
    min_value, max_value = math.inf, -math.inf
    for plane in map(fill_missing_with_nan, volume):
        min_value = float(np.fmin.reduce(plane, axis=None, initial=min_value))
        max_value = float(np.fmax.reduce(plane, axis=None, initial=max_value))
    return min_value, max_value


def _sample_windows(
    volume: NDArray[Any], saturation_level: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the means and the squared high-pass residuals of complete 3x3x3 windows.

    The filter is a second difference along every axis, of which a blur leaves only the noise.
    Windows with a hot pixel are omitted, and the residual of a saturated window is 0.
    """
    window_shape = tuple(3 if size >= MIN_FILTERED_SIZE else 1 for size in volume.shape)
    values = sliding_window_view(volume, window_shape)
    masks = sliding_window_view(np.broadcast_to(np.ma.getmask(volume), volume.shape), window_shape)
    total_count = math.prod(values.shape[:3])
    rng = np.random.default_rng(0)
    sample = np.sort(rng.choice(total_count, min(total_count, MAX_WINDOW_COUNT), replace=False))
    indices = np.unravel_index(sample, values.shape[:3])
    windows = fill_missing_with_nan(np.ma.MaskedArray(values[indices], masks[indices]))
    windows = windows[~np.isnan(windows).any(axis=(1, 2, 3))]
    if not windows.size:
        return np.zeros(0), np.zeros(0)
    residuals = windows - windows.mean()
    for axis, size in enumerate(window_shape, start=1):
        if size == 3:
            residuals = np.diff(residuals, n=2, axis=axis) / math.sqrt(6)
    means = windows.mean(axis=(1, 2, 3))
    squared_residuals = np.square(residuals.ravel())
    peaks = windows.max(axis=(1, 2, 3))
    is_hot = peaks - means > np.maximum(
        HOT_WINDOW_CONTRAST * (means - means.min()),
        HOT_NOISE_RATIO * math.sqrt(_compute_clipped_mean(squared_residuals)),
    )
    squared_residuals[peaks == saturation_level] = 0
    return means[~is_hot], squared_residuals[~is_hot]


def _fit_variance(
    means: NDArray[np.float64], squared_residuals: NDArray[np.float64]
) -> tuple[float, float]:
    """Return the non-negative intercept and slope of the variance against `means`."""
    indices = np.flatnonzero(squared_residuals)  # Saturated and zero-filled regions have no noise.
    if not indices.size:
        return 0.0, 0.0
    indices = indices[np.argsort(means[indices])]
    # Bins shrink towards the bright end, which holds few voxels in a sparse volume.
    tail_sizes = np.geomspace(indices.size, min(indices.size, MIN_BIN_SIZE), BIN_COUNT)
    edges = np.unique(indices.size - np.rint(tail_sizes).astype(int))
    bins = np.split(indices, edges[1:])
    levels = np.array([means[members].mean() for members in bins])
    variances = np.array([_compute_clipped_mean(squared_residuals[members]) for members in bins])
    weights = np.array([members.size for members in bins]) ** 0.25 / variances
    design = np.column_stack([np.ones_like(levels), levels])
    (intercept, slope), _ = nnls(design * weights[:, None], variances * weights)
    return float(intercept), float(slope)


def _compute_clipped_mean(values: NDArray[np.float64]) -> float:
    mean = values.mean()
    for _ in range(4):
        mean = np.minimum(values, MAX_SQUARED_RESIDUAL_RATIO * mean).mean()
    return float(mean)
