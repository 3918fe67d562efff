"""The denoiser that infers the kind and level of the noise from the image."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapfold.core.validation import check_choice
from trapfold.networks.convolutional import ConvolutionalConfig, ConvolutionalModel
from trapfold.networks.priors.multiscale import MultiScalePrior
from trapfold.noise.kinds import NoiseKind
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.colour import to_opponent
from trapfold.signal.filters import blur_binomial
from trapfold.signal.normalisation import Normalisation
from trapfold.tasks.denoising.gaussian import (
    MISSING,
    build_denoising_problem,
    initialise_weak_data_term,
)

KNEE = 20.0  # In mean absolute deviations. Larger values are compressed logarithmically.
GATE_THRESHOLD = 0.1  # A lower gate becomes zero, so that clean pixels are exactly unchanged.
HEAD_WIDTH = 32
MAX_BIAS_FRACTION = 0.02  # Of the update's mean magnitude.


class BlindInputs(NamedTuple):
    noisy: Tensor
    """Normalised by `compute_normalisation`. Missing pixels are interpolated."""
    states: Tensor


class NoiseMaps(NamedTuple):
    gate: Tensor
    """The fraction of the iteration's update to apply at each pixel."""
    log_sigma: Tensor
    """At the prior's coarsest scale."""
    kind_logits: Tensor
    """One channel for each `NoiseKind`, at the prior's coarsest scale."""

    def average_cells(self, images: Tensor) -> Tensor:
        """Average `images` over their channels, and down to the size of `log_sigma`."""
        cell_size = images.shape[2] // self.log_sigma.shape[2]
        return functional.avg_pool2d(images.float().mean(1, keepdim=True), cell_size)


class BlindDenoiser(ConvolutionalModel[BlindInputs]):
    """The iteration of `Denoiser`, with the local noise floor in place of sigma, and a head."""

    task = "denoise-blind"
    is_data_consistent = False
    prior: MultiScalePrior

    def __init__(self, config: ConvolutionalConfig) -> None:
        check_choice("prior", config.prior, ("multiscale",))
        super().__init__(config)
        initialise_weak_data_term(self.unfolded)
        self.head = NoiseHead(config.widths)

    def forward(self, inputs: BlindInputs, depth: int | None = None) -> Tensor:
        return self.estimate_with_maps(inputs, depth)[0]

    def estimate_with_maps(
        self, inputs: BlindInputs, depth: int | None = None
    ) -> tuple[Tensor, NoiseMaps]:
        compressed = compress_range(inputs.noisy)
        trajectory, maps = self.unroll_with_maps(inputs._replace(noisy=compressed), GATE_THRESHOLD)
        update = expand_range(trajectory.get_estimate(depth)) - expand_range(compressed)
        return inputs.noisy + _remove_bias(update, inputs.states != MISSING), maps

    def unroll(self, inputs: BlindInputs) -> Trajectory:
        return self.unroll_with_maps(inputs)[0]

    def unroll_with_maps(
        self, inputs: BlindInputs, gate_threshold: float = 0.0
    ) -> tuple[Trajectory, NoiseMaps]:
        """Run every layer and the head, on `inputs` whose range is compressed."""
        noisy, states = inputs.noisy, inputs.states.float()
        opponent = to_opponent(noisy)
        noise_floor = _estimate_noise_floor(opponent, states.amax(1, keepdim=True).relu())
        features: list[Tensor] = []
        prior = self.prior.build_map(opponent, to_opponent(states), noise_floor / 2, features)
        trajectory = self.unfolded(build_denoising_problem(noisy, states, prior), noisy)
        maps: NoiseMaps = self.head(features[0], features[-1])
        gate = maps.gate.minimum(2 * (maps.gate - gate_threshold).relu())
        gate = torch.where(states == MISSING, 1, gate)
        return trajectory._replace(decode=lambda x, y: noisy + gate * (x - noisy)), maps


class NoiseHead(nn.Module):
    """Predicts `NoiseMaps` from features divided by their norm, which keeps scale equivariance."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.scale_ratio = 2 ** (len(widths) - 1)
        self.fine = nn.Conv2d(widths[0], HEAD_WIDTH, 1)
        self.coarse = nn.Conv2d(widths[-1], 4 * HEAD_WIDTH, 1)
        self.context = nn.Conv2d(4 * HEAD_WIDTH, HEAD_WIDTH, 1)
        self.gate = nn.Conv2d(HEAD_WIDTH, 1, 1)
        self.noise = nn.Conv2d(4 * HEAD_WIDTH, 1 + len(NoiseKind), 1)
        nn.init.constant_(self.get_parameter("gate.bias"), 3.0)  # The gate starts near 1.

    def forward(self, fine: Tensor, coarse: Tensor) -> NoiseMaps:
        fine_norm, coarse_norm = (
            (features.float().square().mean(1, keepdim=True) + 1e-12).sqrt()
            for features in (fine, coarse)
        )
        hidden = self.coarse(coarse / coarse_norm).relu()
        context = functional.interpolate(self.context(hidden), scale_factor=self.scale_ratio)
        gate_logit = self.gate((self.fine(fine / fine_norm) + context).relu())
        gate = functional.interpolate(gate_logit, scale_factor=2, mode="bilinear").sigmoid()
        log_ratio, kind_logits = self.noise(hidden).split([1, len(NoiseKind)], 1)
        return NoiseMaps(gate, log_ratio + coarse_norm.log() - 2, kind_logits)


def compute_normalisation(images: Tensor, is_missing: Tensor) -> Normalisation:
    """Return the mean and the mean absolute deviation of each image's known values."""
    planes = list(zip(images.split(1, 1), is_missing.split(1, 1), strict=True))

    def sum_planes(terms: Iterable[Tensor]) -> Tensor:  # One at a time, to limit the memory.
        return torch.stack(list(map(partial(torch.sum, dim=(2, 3), keepdim=True), terms))).sum(0)

    count = sum_planes((~mask).float() for _, mask in planes).clamp_min(1)
    mean = sum_planes(plane.masked_fill(mask, 0) for plane, mask in planes) / count
    deviation = (
        sum_planes((plane - mean).abs_().masked_fill_(mask, 0) for plane, mask in planes) / count
    )
    return Normalisation(mean, torch.where(deviation > 0, deviation, 1))


def compress_range(values: Tensor) -> Tensor:
    """Compress `values` beyond `KNEE`, so that bright sources do not ring."""
    return values.clamp(-KNEE, KNEE) * (1 + (values.abs() / KNEE).clamp_min(1).log())


def expand_range(values: Tensor) -> Tensor:
    """Invert `compress_range`."""
    return values.clamp(-KNEE, KNEE) * (values.abs() / KNEE - 1).relu().exp()


def _remove_bias(update: Tensor, is_known: Tensor) -> Tensor:
    """Move each channel's sum of `update` towards zero, which preserves flux. Zeros stay zero."""
    known = update * is_known
    bias = known.sum((2, 3), keepdim=True) / known.abs().sum((2, 3), keepdim=True).clamp_min(1e-30)
    return update - known.abs() * bias.clamp(-MAX_BIAS_FRACTION, MAX_BIAS_FRACTION)


def _estimate_noise_floor(images: Tensor, is_valid: Tensor) -> Tensor:
    """Return a local harmonic mean of the high-pass amplitude, which flat areas dominate."""
    weight = functional.avg_pool2d(is_valid, 4)
    amplitude = functional.avg_pool2d((images - blur_binomial(images)).abs() * is_valid, 4)
    amplitude = amplitude / weight.clamp_min(1e-3)
    weight_sum, inverse_sum = (
        blur_binomial(blur_binomial(blur_binomial(functional.avg_pool2d(term, 2))))
        for term in (weight, weight / (amplitude + 1e-4))
    )
    return functional.interpolate(
        weight_sum / (inverse_sum + 1e-6), scale_factor=8, mode="bilinear"
    )
