"""Tensor operations around the networks, shared by the Python functions and the ONNX graphs."""

from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from trapfold.noise.outliers import find_constant_regions
from trapfold.signal.filters import blur_binomial, fill_missing
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.tiling import run_padded
from trapfold.tasks.denoising.blind import BlindDenoiser, BlindInputs, compute_normalisation
from trapfold.tasks.denoising.gaussian import (
    CLIPPED,
    MISSING,
    VALID,
    GaussianInputs,
    GaussianModel,
)

# An update with more local power than this, relative to the noise's variance, is ringing.
MAX_UPDATE_POWER = 5.0

type NoiseModel = BlindDenoiser | GaussianModel


class Frame(NamedTuple):
    """A normalised batch of grey or RGB images. Missing values are zero."""

    noisy: Tensor
    states: Tensor
    normalisation: Normalisation
    low: Tensor
    high: Tensor
    """The range of each channel's known values, normalised."""

    @classmethod
    def from_images(cls, images: Tensor, is_missing: Tensor) -> Self:
        """Normalise `images` in place. Values at either end of the range count as clipped."""
        normalisation = compute_normalisation(images, is_missing)
        noisy = images.sub_(normalisation.offset).div_(normalisation.scale)
        low = noisy.masked_fill_(is_missing, torch.inf).amin((2, 3), keepdim=True)
        high = noisy.masked_fill_(is_missing, -torch.inf).amax((2, 3), keepdim=True)
        is_clipped = (noisy == low.amin(1, keepdim=True)) | (noisy == high.amax(1, keepdim=True))
        states = torch.full_like(noisy, VALID, dtype=torch.int8)
        states.masked_fill_(is_clipped, CLIPPED).masked_fill_(is_missing, MISSING)
        return cls(noisy.masked_fill_(is_missing, 0), states, normalisation, low, high)


def interpolate_missing(noisy: Tensor, states: Tensor) -> Tensor:
    if torch.compiler.is_exporting() or (states == MISSING).any():
        return fill_missing(noisy, (states != MISSING).float())
    return noisy


def denoise_tile(
    model: NoiseModel, sigma: Tensor | None, depth: int | None, noisy: Tensor, states: Tensor
) -> Tensor:
    """Denoise part of a `Frame`. A Gaussian model needs `sigma`, in the frame's units."""
    noisy = interpolate_missing(noisy, states)
    if sigma is None:
        return model(BlindInputs(noisy, states), depth)
    sigma = sigma.to(noisy.device).clamp(1e-12, 1e12)
    inputs = GaussianInputs(noisy, states, sigma.expand_as(noisy[:, :1]))
    estimate = model(inputs, depth)
    update = (estimate - noisy) * (states != MISSING)
    power = blur_binomial(blur_binomial((update / sigma).square()))
    return estimate - update * (1 - MAX_UPDATE_POWER / power.clamp_min(MAX_UPDATE_POWER))


def denoise_batch(model: NoiseModel, image: Tensor, sigma: Tensor | None = None) -> Tensor:
    """Denoise a finite batch without tiles, in exportable operations."""
    is_constant = find_constant_regions(image)
    frame = Frame.from_images(image.clone(), is_constant.expand_as(image))
    if sigma is not None:
        is_constant = is_constant | (sigma == 0)
        sigma = sigma / frame.normalisation.scale
    network = partial(denoise_tile, model, sigma, None)
    estimate = run_padded(network, [frame.noisy, frame.states.float()], model.stride)
    estimate = estimate.minimum(frame.high).maximum(frame.low)
    return torch.where(is_constant, image, frame.normalisation.invert(estimate))
