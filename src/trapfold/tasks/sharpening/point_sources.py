"""Deconvolution of stars, beads and spots, which a prior of photographs does not describe.

The network's errors are proportional to the brightest sources, and exceed the faint ones.
Richardson-Lucy iteration above the background conserves local flux and cannot ring below it.
"""

import math

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from trapfold.operators.blur import Blur
from trapfold.tasks.sharpening.deconvolution import compute_margins

MIN_SKEWNESS = 3.0
CELL_WIDTH = 6  # In kernel widths. The area ratio is then 1 for points, and about 6 for lines.
MAX_AREA_RATIO = 2.5
ITERATION_COUNT = 60
PEDESTAL = 3.0  # In noise standard deviations. It damps the updates of pure noise.


def is_point_source_field(planes: Tensor, kernel: Tensor) -> bool:
    """Return whether most variance of the zero-mean `planes` is in bright, unresolved sources.

    The correlation area of such an image equals that of `kernel`; edges and lines enlarge it.
    So do saturated stars and nebulae, for which the limit grows with the skewness.
    """
    luminance = planes.mean(1)
    variance = luminance.square().mean()
    cell_size = _compute_cell_size(kernel)
    skewness = float((luminance**3).mean() / variance**1.5)
    if cell_size > min(luminance.shape[1:]) or not skewness > MIN_SKEWNESS:
        return False
    cell_means = functional.avg_pool2d(luminance, cell_size, max(cell_size // 4, 1))
    correlation_area = cell_size**2 * cell_means.square().mean() / variance
    return bool(
        correlation_area < max(MAX_AREA_RATIO, skewness / 2) * compute_effective_area(kernel)
    )


def compute_effective_area(kernel: Tensor) -> float:
    """Return the tap count of the uniform kernel with the energy of the normalised `kernel`."""
    return 1 / float(kernel.square().sum())


def restore_point_sources(blurred: Tensor, missing: Tensor, kernel: Tensor) -> Tensor:
    """Deconvolve each plane of `blurred`, with shape (1, channels, height, width)."""
    planes, valid = blurred[0], (~missing[0]).to(blurred)
    blur = Blur(kernel.clamp_min(0) / kernel.clamp_min(0).sum())
    differences = planes.diff(dim=2).abs().masked_fill(missing[0, ..., 1:], torch.nan)
    # For Gaussian noise, the median absolute difference is 0.954 standard deviations.
    noise = differences.flatten(1).nanmedian(1).values.nan_to_num().clamp_min(1e-5)[:, None, None]
    background = _estimate_background(planes, _compute_cell_size(kernel))
    pedestal = PEDESTAL * noise
    counts = (planes - background + pedestal).relu_() * valid
    sensitivity = blur.adjoint(valid).clamp_min(1e-3)
    sources = blur.adjoint((planes - background).maximum(noise / 4) * valid).relu_() / sensitivity
    for _ in range(ITERATION_COUNT):
        ratio = counts / blur.forward(sources).relu_().add_(pedestal)
        sources *= blur.adjoint(ratio).relu_().div_(sensitivity)
    (top, left), (height, width) = compute_margins(kernel.shape, 1), planes.shape[1:]
    return (background + sources[:, top : top + height, left : left + width])[None]


def _compute_cell_size(kernel: Tensor) -> int:
    return math.ceil(CELL_WIDTH * math.sqrt(compute_effective_area(kernel)))


def _estimate_background(planes: Tensor, cell_size: int) -> Tensor:
    """Return a smooth lower envelope of each plane: a morphological opening of its local mean."""
    local_mean = ndimage.uniform_filter(planes.numpy(force=True), 3, axes=(1, 2))
    opening = ndimage.grey_opening(local_mean, (1, cell_size, cell_size))
    return torch.from_numpy(ndimage.uniform_filter(opening, cell_size, axes=(1, 2))).to(planes)
