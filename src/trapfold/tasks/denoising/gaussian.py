"""White Gaussian noise of a known level: A selects valid pixels, y is the noise, f the prior."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trapfold.networks.base import TaskModel, estimate_tiled
from trapfold.networks.convolutional import ConvolutionalConfig, ConvolutionalModel
from trapfold.operators.base import Diagonal
from trapfold.optim.penalties import SquaredL2
from trapfold.optim.schemes import Map, Problem
from trapfold.optim.unfolded import Trajectory, Unfolded
from trapfold.signal.colour import from_opponent, group_channels, to_opponent

VALID, CLIPPED, MISSING = 1, 0, -1  # The states of a pixel.


class GaussianInputs(NamedTuple):
    noisy: Tensor
    """Missing pixels are interpolated."""
    states: Tensor
    sigma: Tensor


type GaussianModel = TaskModel[GaussianInputs]


class Denoiser(ConvolutionalModel[GaussianInputs]):
    task = "denoise"
    is_data_consistent = False

    def __init__(self, config: ConvolutionalConfig) -> None:
        super().__init__(config)
        initialise_weak_data_term(self.unfolded)

    def forward(self, inputs: GaussianInputs, depth: int | None = None) -> Tensor:
        noisy, states, sigma = inputs
        scale = sigma.amax((2, 3), keepdim=True) * 10  # The transform prior needs its own scale.
        scaled = GaussianInputs(noisy / scale, states.float(), sigma / scale)
        return self.unroll(scaled).get_estimate(depth) * scale

    def unroll(self, inputs: GaussianInputs) -> Trajectory:
        noisy, states, sigma = inputs
        luminance_sigma = to_opponent(sigma.expand_as(noisy)) / noisy.shape[1] ** 0.5
        prior = self.prior.build_map(to_opponent(noisy), to_opponent(states), luminance_sigma / 2)
        return self.unfolded(build_denoising_problem(noisy, states, prior), noisy)


def initialise_weak_data_term(unfolded: Unfolded) -> None:
    """Start with beta = 0.1. A large beta would restore the noise."""
    nn.init.constant_(unfolded.log_beta, math.log(0.1))


def build_denoising_problem(noisy: Tensor, states: Tensor, opponent_prior: Map) -> Problem:
    def apply_prior(v: Tensor, step: Tensor) -> Tensor:
        return from_opponent(opponent_prior(to_opponent(v), step))

    known = (states != MISSING).to(noisy)
    return Problem(Diagonal(known), known * noisy, apply_prior, SquaredL2())


@torch.inference_mode()
def denoise_gaussian(
    model: GaussianModel,
    noisy: Tensor,
    sigma: float,
    states: Tensor | None = None,
    depth: int | None = None,
) -> Tensor:
    """Denoise a (batch, channels, height, width) tensor of any size, in tiles."""
    states = noisy.new_tensor(VALID).expand_as(noisy) if states is None else states
    sigmas = noisy.new_tensor(sigma).expand_as(noisy[:, :1])
    estimates = [
        estimate_tiled(model, GaussianInputs(noisy[:, group], states[:, group], sigmas), depth)
        for group in group_channels(noisy.shape[1], colour=model.config.channels == 3)
    ]
    return torch.cat(estimates, 1) if estimates[1:] else estimates[0]
