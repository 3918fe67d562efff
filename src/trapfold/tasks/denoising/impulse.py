"""Salt-and-pepper noise by a robust model: y holds the outliers, and g is ‖y‖₁."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import Mask, cast_to_dtype
from trapfold.networks.base import TaskModel, estimate_padded, estimate_tiled
from trapfold.networks.convolutional import ConvolutionalConfig, ConvolutionalModel
from trapfold.networks.patches import PatchConfig, PatchModel
from trapfold.noise.outliers import (
    compute_impulse_confidence,
    estimate_impulse_rates,
    estimate_plane_impulse_rates,
)
from trapfold.operators.base import Diagonal, Matrix
from trapfold.optim.penalties import L1
from trapfold.optim.schemes import Problem
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.filters import fill_missing
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.strips import normalise_planes
from trapfold.signal.tiling import run_tiled


class ImpulseInputs(NamedTuple):
    noisy: Tensor
    """Grey, in [0, 1]."""
    rates: Any = None
    """The fractions of pepper and of salt, as two channels. The patch model needs none."""


type ImpulseModel = TaskModel[ImpulseInputs]


class ImpulsePlane(NamedTuple):
    """A plane whose known values span [0, 1], and whose missing values are NaN."""

    values: Tensor
    normalisation: Normalisation
    rates: Tensor

    @classmethod
    def from_array(cls, plane: NDArray[Any], is_known: Mask) -> Self:
        normalisation = Normalisation.from_range(plane[is_known])
        values = normalise_planes(normalisation, plane, is_known)
        return cls(values, normalisation, estimate_plane_impulse_rates(values))


@torch.inference_mode()
def repair_plane(
    model: ImpulseModel, plane: ImpulsePlane, target: NDArray[Any], depth: int | None = None
) -> Tensor:
    """Write estimates of the extreme values to `target`, and return how far each pixel moved."""
    noisy = plane.values[None, None]
    is_extreme, is_missing = (noisy == 0) | (noisy == 1), noisy.isnan()
    if is_missing.any():
        noisy = fill_missing_tiled(noisy, is_missing)
    inputs = ImpulseInputs(noisy, plane.rates.expand(-1, -1, *plane.values.shape))
    estimate = estimate_tiled(model, inputs, depth, is_extreme).clamp_(0, 1)
    mask = is_extreme[0, 0].numpy()
    values = plane.normalisation.invert_to_array(torch.from_numpy(estimate[0, 0].numpy()[mask]))
    offset, scale = plane.normalisation
    target[mask] = cast_to_dtype(values.clip(offset, offset + scale), target.dtype)
    return estimate.sub_(noisy).abs_().mul_(is_extreme)[0, 0]


def fill_missing_tiled(images: Tensor, is_missing: Tensor) -> Tensor:
    """Apply `fill_missing` in tiles, which bounds its memory."""

    def fill_tile(tile: Tensor, mask: Tensor) -> Tensor:
        return fill_missing(tile.masked_fill(mask, 0), (~mask).float())

    return run_tiled(fill_tile, [images, is_missing], stride=1, device=images.device)


def remove_impulses_batch(model: ImpulseModel, image: Tensor) -> Tensor:
    """Estimate the extreme values of a grey batch, in exportable operations."""
    low, high = image.amin((2, 3), keepdim=True), image.amax((2, 3), keepdim=True)
    normalisation = Normalisation(low, torch.where(high > low, high - low, 1))
    noisy = normalisation.apply(image)
    rates = estimate_impulse_rates(noisy) + torch.zeros_like(noisy)
    estimate = normalisation.invert(estimate_padded(model, ImpulseInputs(noisy, rates)))
    return torch.where((image == low) | (image == high), estimate.clamp(low, high), image)


@dataclass
class GreyConfig(ConvolutionalConfig):
    channels: int = 1


class ImpulseDenoiser(ConvolutionalModel[ImpulseInputs]):
    """A is the identity, and only a pixel at an extreme may hold an outlier."""

    task = "impulse"
    config_class = GreyConfig
    is_data_consistent = False

    def unroll(self, inputs: ImpulseInputs) -> Trajectory:
        b, rates = inputs
        is_extreme, confidence = compute_impulse_confidence(b, rates)
        start, shrink = fill_missing(b, confidence), L1(0.01)
        prior = self.prior.build_map(start, 1 - 2 * is_extreme, (b - start) / 20)
        problem = Problem(
            Diagonal(b.new_ones(())), b, prior, lambda v, s: is_extreme * shrink(v, s)
        )

        def decode(x: Tensor, y: Tensor) -> Tensor:
            # The gradient bypasses the clamp, so that overshooting pure white is not penalised.
            return b.lerp(x + (x.clamp(0, 1) - x).detach(), is_extreme)

        return self.unfolded(problem, start, y=b - start)._replace(decode=decode)


@dataclass
class ImpulseConfig(PatchConfig):
    scheme: str = "a-trapezoid"
    layers: int = 15
    weight: str = "per-layer"
    alpha: float = 0.2
    step: int = 8


class DictionaryImpulseDenoiser(PatchModel[ImpulseInputs]):
    """min α‖x‖₁ + ‖y‖₁ subject to Dx + y = b, on centred patches."""

    task = "impulse-dictionary"
    config_class = ImpulseConfig
    patch_size = 16
    atom_count = 512

    def forward(self, inputs: ImpulseInputs, depth: int | None = None) -> Tensor:
        return super().forward(ImpulseInputs(inputs.noisy), depth)

    def unroll(self, inputs: ImpulseInputs) -> Trajectory:
        mean, dictionary = inputs.noisy.mean(1, keepdim=True), Matrix(self.layers.matrix)
        problem = Problem(dictionary, inputs.noisy - mean, L1(self.config.alpha), L1())
        return self.unroll_coding(problem, self.layers.build_weights())._replace(
            initial_estimate=inputs.noisy, decode=lambda x, y: mean + dictionary.forward(x)
        )


IMPULSE_DENOISERS: tuple[type[ImpulseModel], ...] = (ImpulseDenoiser, DictionaryImpulseDenoiser)
