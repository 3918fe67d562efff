"""The split network for deblurring and upscaling: f fits the blurred image, g is the prior."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.networks.split import SplitNetwork
from trapfold.networks.stored_names import register_stored_names
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.colour import from_opponent, to_opponent
from trapfold.tasks.sharpening.deconvolution import Deconvolution

REFERENCE_SIGMA = 0.01
CG_ITERATION_COUNT = 2
MAX_CG_ITERATION_COUNT = 40
TRAINING_CG_ITERATION_COUNT = 20


class SharpeningInputs(NamedTuple):
    blurred: Tensor
    kernels: Tensor
    sigma: Tensor
    factor: int
    """The upscaling factor; 1 for deblurring."""
    missing: Tensor | None = None
    """True where `blurred` holds an interpolated value in place of a measurement."""


@dataclass
class SharpenerConfig(ConvolutionalConfig):
    scheme: str = "a-euler"
    layers: int = 5


class Sharpener(SplitNetwork[SharpeningInputs]):
    task = "sharpen"
    config_class = SharpenerConfig

    def __init__(self, config: SharpenerConfig) -> None:
        super().__init__(config, torch.linspace(-5.9, -3.3, config.layers))
        self.sigma_exponents = nn.Parameter(torch.full((config.layers,), 1.8))
        """Each prior weight is proportional to this power of sigma / REFERENCE_SIGMA."""
        register_stored_names(self, sigma_exponents="trust_slope")

    def unroll(self, inputs: SharpeningInputs) -> Trajectory:
        blurred, kernels, sigma, factor, missing = inputs
        data_term = Deconvolution(blurred, kernels, factor, self.stride, missing)
        log_sigma = (sigma / REFERENCE_SIGMA).log()
        pairs = zip(self.log_prior_weights, self.sigma_exponents, strict=True)
        weights = [(log_weight + exponent * log_sigma).exp() for log_weight, exponent in pairs]
        # Later fits start from the margin of the first, which converges slowly at a small weight.
        iteration_count = TRAINING_CG_ITERATION_COUNT  # A constant avoids synchronising a GPU.
        if blurred.is_cpu or not torch.is_grad_enabled():
            count = (0.6 * weights[0].min().rsqrt()).nan_to_num()
            iteration_count = int(count.clamp(CG_ITERATION_COUNT, MAX_CG_ITERATION_COUNT))
        start = data_term.solve(data_term.build_initial_estimate(), weights[0], iteration_count)

        fraction, gain = data_term.compute_response(weights[0])
        luminance = to_opponent(torch.ones_like(blurred[..., :1, :1]))
        noise = luminance * sigma * gain / blurred.shape[1] ** 0.5
        refine = self.prior.build_map(
            to_opponent(start), luminance * 2 * fraction.sqrt(), noise / 2
        )

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            return from_opponent(refine(to_opponent(v), step))

        later_steps = [
            partial(data_term.solve, weight=weight, iteration_count=CG_ITERATION_COUNT)
            for weight in weights[1:]
        ]
        return self.unroll_split(
            start,
            [lambda v: v, *later_steps],
            apply_prior,
            lambda y: data_term.crop_margin(data_term.add_excess_residual(y, sigma)),
        )._replace(initial_estimate=data_term.crop_margin(start))
