"""Running the sharpening network on one tile of unit variance."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from trapfold.operators.blur import Blur
from trapfold.tasks.sharpening.deconvolution import Deconvolution
from trapfold.tasks.sharpening.network import Sharpener, SharpeningInputs

NETWORK_CONTRAST = 0.2  # The standard deviation of an image in the network's units.
HALF_BAND_FILTER = np.array([-1, 0, 9, 16, 9, 0, -1]) / 16
DETAIL_STD = 0.15  # The assumed standard deviation of the detail that half resolution lacks.
DETAIL_ITERATION_COUNT = 2


def restore_tile(
    model: Sharpener,
    blurred: Tensor,
    missing: Tensor,
    *,
    blur: Blur,
    sigma: float,
    depth: int | None = None,
) -> Tensor:
    """Restore `blurred`, with shape (1, channels, height, width). A grey model gets a batch."""
    if blurred.shape[1] > model.config.channels:
        blurred, missing = blurred.transpose(0, 1), missing.transpose(0, 1)
    kernel = blur.kernel.to(blurred)[None, None]
    noise = blurred.new_full((1, 1, 1, 1), sigma * NETWORK_CONTRAST)
    inputs = SharpeningInputs(blurred * NETWORK_CONTRAST, kernel, noise, blur.stride, missing)
    estimate: Tensor = model(inputs, depth)
    return estimate.flatten(0, 1)[None] / NETWORK_CONTRAST


def restore_tile_at_half_resolution(
    model: Sharpener, blurred: Tensor, missing: Tensor, *, blur: Blur, sigma: float
) -> Tensor:
    """Run the network on a quarter of the pixels, and add the finest octave by a linear fit."""
    height, width = blurred.shape[2:]
    padding = 0, width % 2, 0, height % 2
    coarse = functional.interpolate(
        functional.pad(blurred, padding, mode="replicate"),
        scale_factor=0.5,
        mode="bicubic",
        antialias=True,
    )
    coarse_missing = functional.max_pool2d(missing.to(blurred), 2, ceil_mode=True) > 0
    coarse_blur = Blur(_halve_kernel(blur.kernel))
    coarse = restore_tile(model, coarse, coarse_missing, blur=coarse_blur, sigma=sigma * 0.7)
    upsampled = functional.interpolate(coarse, scale_factor=2, mode="bicubic")

    data_term = Deconvolution(blurred, blur.kernel.to(blurred)[None, None], 1, 1, missing)
    estimate = data_term.build_initial_estimate()
    data_term.crop_margin(estimate).copy_(upsampled[..., :height, :width])
    weight = blurred.new_tensor((sigma / DETAIL_STD) ** 2)
    return data_term.crop_margin(data_term.solve(estimate, weight, DETAIL_ITERATION_COUNT))


def _halve_kernel(kernel: Tensor) -> Tensor:
    """Decimate a kernel with odd sides by 2, about its centre."""
    taps = kernel.numpy()
    taps = np.pad(taps, [(2 + side // 2 % 2,) * 2 for side in taps.shape])
    taps = ndimage.convolve(taps, np.outer(HALF_BAND_FILTER, HALF_BAND_FILTER), mode="constant")
    return torch.from_numpy(taps[::2, ::2] / taps[::2, ::2].sum())
