"""Calibration of a measured point spread function (PSF)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from trapfold.core.errors import InputError

type Taps = NDArray[np.float64]

MIN_SIDE = 9  # A smaller array has no margin in which to measure a background.
MIN_PEAK_TO_NOISE_RATIO = 8.0
MAX_NOISE_CORRELATION = 0.5  # Of adjacent border taps. The tails of a PSF are smooth.
SMOOTHING_SCALES = 0.0, 1.0, 2.0, 4.0
DETECTION_THRESHOLD = 3.0  # In standard deviations of the smoothed noise.


def calibrate_psf(kernel: NDArray[Any]) -> Taps:
    """Remove a camera's offset and noise from an image of a point, and normalise its sum to 1.

    Only a border that is a flat background counts as offset. If that background is noisy, the
    point is also centred, because a bead's position in its image is arbitrary.
    """
    if kernel.dtype.kind not in "biuf" or not kernel.size or not np.isfinite(kernel).all():
        raise InputError(
            f"kernel must hold finite real numbers, got dtype={kernel.dtype}, shape={kernel.shape}"
        )
    taps = kernel.astype(np.float64)
    if min(taps.shape) >= MIN_SIDE:
        taps = _remove_background(taps)
    if not taps.sum() > 0.01 * np.abs(taps).sum():
        raise InputError(f"kernel must have a positive sum, got sum={taps.sum():g}")
    return taps / taps.sum()


def _remove_background(taps: Taps) -> Taps:
    faces = [taps.take(index, axis) for axis in range(taps.ndim) for index in (0, -1)]
    border = np.concatenate(faces, axis=None)
    border = border.clip(*np.quantile(border, [0.02, 0.98]))
    offset, noise = np.median(border), float(border.std())
    is_white = np.diff(border).var() > 2 * (1 - MAX_NOISE_CORRELATION) * noise**2
    is_noisy = is_white and np.mean(border != offset) > 0.2
    if not is_noisy or taps.max() - offset < MIN_PEAK_TO_NOISE_RATIO * noise:
        return taps - offset if 0.9 * np.median(taps) < offset < taps.max() / 2 else taps
    signal = _extract_signal(taps - border.mean(), noise)
    background = ~ndimage.binary_dilation(signal != 0)
    if background.sum() > border.size:  # More samples give a more accurate offset.
        signal = _extract_signal(taps - taps[background].mean(), noise)
    return _centre_point(signal) if signal.max() > 0 else signal


def _extract_signal(taps: Taps, noise: float) -> Taps:
    """Keep what is significant and connected to the peak, with more smoothing where it is faint."""
    signal = np.zeros_like(taps)
    support = np.zeros(taps.shape, bool)
    support.flat[ndimage.gaussian_filter(taps, 1.0).argmax()] = True
    connectivity = np.ones((3,) * taps.ndim)
    for scale in SMOOTHING_SCALES:
        residual = ndimage.gaussian_filter(taps - signal, scale, mode="constant")
        noise_gain = (2 * math.sqrt(math.pi) * scale or 1) ** (-taps.ndim / 2)
        significant = residual > DETECTION_THRESHOLD * noise * noise_gain
        support = ndimage.binary_propagation(support, connectivity, support | significant)
        signal += residual * support
    return signal


def _centre_point(taps: Taps) -> Taps:
    """Shift the centroid of the squared taps, which is insensitive to noise, to `shape // 2`."""
    shifts = np.array(taps.shape) // 2 - ndimage.center_of_mass(taps.clip(0) ** 2)
    support = ndimage.shift(1.0 * (taps != 0), shifts, order=1) > 0
    shifted: Taps = ndimage.shift(taps, shifts)
    return shifted * support
