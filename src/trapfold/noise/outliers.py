"""Detection of impulses, hot pixels and constant regions.

Batches have shape (batch, channels, height, width). For impulses they are grey and span [0, 1].
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask
from trapfold.signal.filters import compute_local_mean
from trapfold.signal.strips import split_rows

EXTREME_BAND = 0.2  # The fraction of the range that counts as near an extreme.
MIN_ISOLATED_PIXEL_COUNT = 30
MAX_RATE_SAMPLE_COUNT = 2**20

MAX_DEFECT_FRACTION = 0.01
STRIP_HEIGHT = 128
# Of the neighbours across a region's boundary, the fraction that may have the region's value.
# It is above 0.5 for zeros in photon counts and for clipped noise, and near 0 for padding.
MAX_EQUAL_NEIGHBOUR_FRACTION = 0.25

MIN_HOT_PIXEL_SNR = 10  # Relative to the noise of the mean frame.
# A source with a FWHM of 1 pixel gives its 4 neighbours at least 0.157 of its peak.
MAX_HOT_PIXEL_CROSSTALK = 0.1


def estimate_impulse_rates(images: Tensor) -> Tensor:
    """Return the fractions of pepper and of salt, with shape (batch, 2, 1, 1). NaN is ignored.

    Impulses are independent of their neighbours, so each rate is measured on the pixels with no
    neighbour near that extreme. Clipped Gaussian noise reaches the extreme too, but more often
    falls just short of it, and those pixels are subtracted.
    """
    proximity = torch.cat([1 - images, images], 1)
    is_known = ~images.isnan()
    is_near = (proximity > 1 - EXTREME_BAND).to(images.dtype)
    votes = 2 * (proximity == 1) - is_near

    def measure_isolated_pixels(window_size: int) -> tuple[Tensor, Tensor]:
        isolated = ((_sum_windows(is_near, window_size) == is_near) & is_known).to(images.dtype)
        count, total = (part.sum((2, 3), keepdim=True) for part in (isolated, isolated * votes))
        return total.clamp_min(0) / count.clamp_min(1), count

    rates, count = measure_isolated_pixels(3)
    expected_count = is_known.sum((2, 3), keepdim=True) * (1 - rates) ** 8
    is_measurable = (count >= MIN_ISOLATED_PIXEL_COUNT) & (count > expected_count / 20)
    for window_size in (5, 7):  # Small text has isolated dots too, but only near its letters.
        wide_rates, wide_count = measure_isolated_pixels(window_size)
        rates = torch.where(wide_count > count / 8, wide_rates, rates)
    # Salt is not measurable on a white page, so its rate is assumed to equal that of pepper.
    return torch.where(is_measurable, rates, (rates * is_measurable).flip(1))


def estimate_plane_impulse_rates(plane: Tensor) -> Tensor:
    """Apply `estimate_impulse_rates` to a `plane`, or to strips of rows if it is large."""
    if plane.numel() >= MAX_RATE_SAMPLE_COUNT:
        strip_height = min(len(plane), 64)
        stride = strip_height * (1 + plane.numel() // MAX_RATE_SAMPLE_COUNT)
        plane = plane.unfold(0, strip_height, stride).mT.flatten(0, 1)
    return estimate_impulse_rates(plane[None, None])


def compute_impulse_confidence(images: Tensor, rates: Tensor) -> tuple[Tensor, Tensor]:
    """Return 1 where a pixel may be an impulse, and the probability that each pixel is valid.

    An extreme value is probably valid where its local frequency exceeds its rate in `rates`.
    """
    is_extreme = (torch.cat([images == 0, images == 1], 1) & (rates > 0)).to(images.dtype)
    rate_std = (rates * (1 - rates)).sqrt()
    narrow_excess = (_sum_windows(is_extreme, 5) - is_extreme) / 24 - rates
    wide_excess = compute_local_mean(is_extreme, 8) - rates - rate_std / 5
    valid_rates = torch.maximum(
        narrow_excess - 0.6 * rate_std - 1 / 24, torch.minimum(narrow_excess, wide_excess)
    ).clamp_min(0)
    impulse_probability = is_extreme * rates / (rates + valid_rates).clamp_min(1e-9)
    return is_extreme.sum(1, keepdim=True), 1 - impulse_probability.sum(1, keepdim=True)


def find_constant_regions(images: Tensor) -> Tensor:
    """Return a one-channel mask of padding and other constant regions with a sharp boundary.

    It covers constant 7x7 windows, rows and columns, and the thin gaps between them, such as text.
    NaN is never constant.
    """

    def find_constant_windows(strip: Tensor) -> Tensor:
        is_centre = (_dilate(strip) == -_dilate(-strip)).float().amin(1, keepdim=True)
        return _dilate(is_centre) > 0

    is_constant = _apply_in_strips(find_constant_windows, images)
    for axis in (2, 3):
        is_line = images.amax(axis, keepdim=True) == images.amin(axis, keepdim=True)
        is_constant = is_constant | (is_line.float().amin(1, keepdim=True) > 0)

    boundary_count = equal_count = images.new_zeros(())
    for axis in (2, 3):
        is_boundary = is_constant != is_constant.roll(1, axis)
        is_equal = [plane == plane.roll(1, axis) for plane in images.split(1, 1)]
        is_equal_boundary = reduce(torch.logical_and, is_equal, is_boundary)
        boundary_count = boundary_count + is_boundary.float().sum((2, 3), keepdim=True)
        equal_count = equal_count + is_equal_boundary.float().sum((2, 3), keepdim=True)
    is_sharp = equal_count <= MAX_EQUAL_NEIGHBOUR_FRACTION * boundary_count
    return (
        _apply_in_strips(lambda mask: _dilate(-_dilate(mask.float())) < 0, is_constant) & is_sharp
    )


def find_hot_pixels(frames: NDArray[Any], is_missing: Mask) -> Mask:
    """Return the pixels that are bright in all `frames`, and do not light their neighbours.

    `frames` has shape (count, height, width). Pixels near `is_missing` are never hot.
    """
    from scipy import ndimage

    with np.errstate(all="ignore"):  # Missing values may be non-finite.
        mean = np.where(is_missing, np.nan, frames.mean(0, np.result_type(frames, np.float32)))
        minimum = frames.min(0)
        neighbourhood = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)
        brightest = ndimage.maximum_filter(mean, footprint=neighbourhood, mode="mirror")
        rows, columns = np.nonzero(minimum > brightest)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(mean, 2, "reflect"), (5, 5))
        ring = np.pad(np.zeros((3, 3), bool), 1, constant_values=True).nonzero()
        adjacent = np.array([1, 2, 2, 3]), np.array([2, 1, 3, 2])
        outer, inner = (
            windows[rows[:, None], columns[:, None], *offsets] for offsets in (ring, adjacent)
        )
        background, mean_sigma = outer.mean(1), outer.std(1)
        amplitude = minimum[rows, columns] - background
        max_crosstalk = inner.mean(1) - background + mean_sigma  # About 2 standard errors.
        is_hot = np.zeros(mean.shape, bool)
        is_hot[rows, columns] = (
            (mean_sigma > 0)  # A dot on a constant background is part of a drawing.
            & (amplitude > MIN_HOT_PIXEL_SNR * mean_sigma)
            & (max_crosstalk < MAX_HOT_PIXEL_CROSSTALK * amplitude)
        )
    return is_hot


def find_saturated_defects(plane: NDArray[Any], is_missing: Mask) -> Mask:
    """Return the few pixels that share a maximum further from the rest than the rest's range."""
    values = plane[~is_missing]
    is_maximum = values == (maximum := values.max() if values.size else 0)
    if 2 <= is_maximum.sum() <= MAX_DEFECT_FRACTION * values.size:
        low, high = float(values.min()), float(values[~is_maximum].max())
        if 0 < high - low < float(maximum) - high:
            return (plane == maximum) & ~is_missing
    return np.broadcast_to(False, plane.shape)


def _sum_windows(images: Tensor, size: int) -> Tensor:
    sums = functional.pad(images, [size // 2] * 4)
    for axis in (2, 3):
        sums = reduce(torch.add, [sums.narrow(axis, i, images.shape[axis]) for i in range(size)])
    return sums


def _dilate(images: Tensor) -> Tensor:
    """Return the maximum of each 7x7 window, from windows of 2 and then 4 pixels."""
    images = functional.pad(images, (3, 3, 3, 3), mode="replicate")
    for shift in (1, 2, 3):
        images = images[..., shift:, :].maximum(images[..., :-shift, :])
        images = images[..., shift:].maximum(images[..., :-shift])
    return images


def _apply_in_strips(find_mask: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply a function of two dilations to strips of rows, which bounds its memory."""
    if torch.compiler.is_exporting():
        return find_mask(images)
    strips = split_rows(images.shape[2], STRIP_HEIGHT, halo_size=6)
    return torch.cat([find_mask(images[:, :, s.window])[:, :, s.interior] for s in strips], 2)
