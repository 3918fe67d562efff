"""Preparation of 3-D point spread functions, computed or measured on a bead."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError

# Light from further away is a smooth haze, and a tile could not hold a larger kernel.
MAX_RADII = np.array([32, 48, 48])
MAX_TRIMMED_FRACTION = 1e-3
MIN_BACKGROUND_FRACTION = 0.05
MIN_MEASURED_WIDTH = 9  # A narrower kernel holds no background.
PEAK_THRESHOLD = 0.25  # Of the maximum: above noise, side lobes and the out-of-focus cone.
# In voxels. Spherical aberration moves the peak of a centred kernel along the optical axis.
MAX_CENTRING_ERRORS = np.array([1.5, 0.75, 0.75])


def prepare_volume_kernel(kernel: Any) -> NDArray[np.float32]:
    """Return `kernel` without background, centred on its peak, trimmed, and with a sum of 1."""
    values = to_numpy(kernel)
    if values.dtype.kind not in "biuf" or values.ndim != 3 or not values.size:
        raise InputError(
            "kernel must be a real array of shape (planes, height, width), "
            f"got dtype={values.dtype}, shape={values.shape}"
        )
    if invalid_count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(f"kernel must be finite, got {invalid_count} NaN or infinite values")
    if not values.max() > 0:
        raise InputError(f"kernel must have a positive peak, got max(kernel)={values.max()}")
    values, centre = _crop_to_max_radii(values, _find_centre(values))
    values = _remove_background(values / np.float64(values.max())).clip(0)
    values = ndimage.affine_transform(
        values,
        np.eye(3),
        offset=centre - MAX_RADII,
        output_shape=2 * MAX_RADII + 1,
        order=3,
        mode="grid-constant",
    )
    values = _trim_margins(values.clip(0))
    return (values / values.sum()).astype(np.float32)


def _find_centre(kernel: NDArray[Any]) -> NDArray[np.float64]:
    """Return the centroid of the peak if `kernel` is off-centre, and else `size // 2`.

    An axis of even size has two middle voxels, and the centroid decides between them.
    """
    shape = np.array(kernel.shape)
    background = float(kernel.min())
    is_in_peak = kernel >= background + PEAK_THRESHOLD * (float(kernel.max()) - background)
    weights = kernel[is_in_peak] - np.float64(background)
    centroid = np.average(
        np.argwhere(is_in_peak), axis=0, weights=weights if weights.any() else None
    )
    if (abs(centroid - (shape - 1) / 2) > MAX_CENTRING_ERRORS + (1 - shape % 2) / 2).any():
        return centroid
    return centroid.clip((shape - 1) // 2, shape // 2)


def _crop_to_max_radii(
    kernel: NDArray[Any], centre: NDArray[np.float64]
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the voxels around `centre`, and the position of `centre` among them."""
    starts = np.maximum(centre.astype(int) - MAX_RADII, 0)
    stops = centre.astype(int) + MAX_RADII + 2
    return kernel[tuple(map(slice, starts, stops, strict=True))], centre - starts


def _remove_background(kernel: NDArray[np.float64]) -> NDArray[np.float64]:
    """Subtract the camera's offset from a `kernel` of peak 1, and zero what is only noise.

    The background is the darkest plateau, not the border: a widefield kernel is a double cone,
    with as much light in its first plane as in its focal plane.
    """
    means = ndimage.uniform_filter(kernel, 3)
    is_darkest = means <= np.quantile(means, MIN_BACKGROUND_FRACTION)
    sigma = float((kernel - means)[is_darkest].std()) / math.sqrt(27)  # The noise of `means`.
    background = means[means <= means[is_darkest].mean() + 4 * sigma]
    offset = float(np.median(background))
    is_plateau = np.ptp(means[is_darkest]) < 8 * sigma + 1e-3
    if min(kernel.shape[1:]) < MIN_MEASURED_WIDTH or offset > 0.5 or not is_plateau:
        return kernel
    labels, _ = ndimage.label(means > offset + 3 * sigma)
    is_signal = np.isin(labels, labels[kernel > (1 + offset) / 2]) & (labels > 0)
    return np.where(is_signal, kernel - offset, 0)


def _trim_margins(kernel: NDArray[np.float64]) -> NDArray[np.float64]:
    """Remove equal margins of negligible light from both ends of each axis."""
    region = []
    for axis, size in enumerate(kernel.shape):
        profile = np.moveaxis(kernel, axis, 0).sum(axis=(1, 2))
        outer_light = np.cumsum(profile + profile[::-1])[: size // 2]
        margin = np.count_nonzero(outer_light <= MAX_TRIMMED_FRACTION * profile.sum())
        region.append(slice(margin, size - margin))
    return kernel[tuple(region)]
