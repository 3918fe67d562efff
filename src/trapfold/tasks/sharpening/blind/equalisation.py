"""Local contrast equalisation, which makes every region count equally in the kernel fit.

Least squares follows the strongest edges. In a photograph those are highlights, which the camera
clips, so they look sharp and pull the estimate towards the identity. A smooth gain on the
gradients nearly commutes with the blur, and so leaves the kernel as it is.
"""

import numpy as np
import torch
from scipy.fft import dctn, idctn
from torch import Tensor
from torch.nn import functional

from trapfold.signal.filters import blur_binomial

# Tuned on simulated camera JPEGs of training images. Cell sizes are relative to the kernel's.
ENERGY_CELL_FRACTION, HIGHLIGHT_CELL_FRACTION = 0.28, 0.19
ENERGY_FLOOR = 1.0  # Of the mean. It limits the gain on noise.
HIGHLIGHT_TOLERANCE = 0.04  # Of the range.
HIGHLIGHT_ATTENUATION = 50.0
MAX_HIGHLIGHT_FRACTION = 0.2  # A larger area at the maximum is a background, such as a white page.


def find_highlights(planes: Tensor, levels: Tensor) -> Tensor:
    """Return the pixels where a channel is near white. `levels` holds each plane's offset."""
    values = planes + levels[:, None, None]
    is_bright = values > values.max().lerp(values.min(), HIGHLIGHT_TOLERANCE)
    is_background = is_bright.all(0).sum() > MAX_HIGHLIGHT_FRACTION * is_bright[0].numel()
    return is_bright.any(0) & ~is_background


def equalise_contrast(plane: Tensor, slope: Tensor, highlights: Tensor, kernel_size: int) -> Tensor:
    """Return `plane` with a nearly uniform gradient energy, and attenuated around `highlights`.

    `slope` is the derivative of `plane` with respect to the encoded values, whose noise is uniform.
    """
    energy_cell_size = kernel_size * ENERGY_CELL_FRACTION
    smooth = blur_binomial(blur_binomial(plane[None, None]))[0, 0]
    energy = _smooth(_differentiate(smooth).square_().sum(0), energy_cell_size)
    noise_gain = _smooth(slope.square(), energy_cell_size)
    energy += ENERGY_FLOOR * (energy / noise_gain).mean() * noise_gain
    coverage = _smooth(highlights.float(), kernel_size * HIGHLIGHT_CELL_FRACTION)
    gain = energy.clamp_min_(1e-20).rsqrt_() / (1 + HIGHLIGHT_ATTENUATION * coverage)
    return _integrate(_differentiate(plane).mul_(gain))


def _smooth(plane: Tensor, cell_size: float) -> Tensor:
    """Approximate a Gaussian filter whose sigma is 0.87 times `cell_size`."""
    height, width = (max(round(side / max(cell_size, 1)), 1) for side in plane.shape)
    coarse = blur_binomial(functional.adaptive_avg_pool2d(plane[None, None], (height, width)))
    return functional.interpolate(coarse, plane.shape, mode="bilinear")[0, 0]


def _differentiate(plane: Tensor) -> Tensor:
    """Return the forward differences, which are 0 on the last row and column."""
    return torch.stack(
        [plane.diff(dim=0, append=plane[-1:]), plane.diff(dim=1, append=plane[:, -1:])]
    )


def _integrate(gradients: Tensor) -> Tensor:
    """Return the zero-mean plane whose `_differentiate` is closest to `gradients`."""
    rows, columns = gradients.numpy()
    divergence = np.roll(rows, 1, 0) - rows + np.roll(columns, 1, 1) - columns
    vertical, horizontal = (
        4 * np.sin(np.linspace(0, np.pi / 2, side, endpoint=False, dtype=np.float32)) ** 2
        for side in divergence.shape
    )
    laplacian = vertical[:, None] + horizontal
    laplacian[0, 0] = np.inf
    return torch.from_numpy(idctn(dctn(divergence) / laplacian))
