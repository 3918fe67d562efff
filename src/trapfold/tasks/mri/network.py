"""The split network for MRI: f fits every coil's k-space, and g is the prior."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.networks.split import SplitNetwork
from trapfold.operators.mri import CartesianSampling, Sampling
from trapfold.optim.data_consistency import DataConsistency
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.tiling import check_finite_output, pad_to_multiple
from trapfold.tasks.mri.encoding import (
    MRIProblem,
    ScanBatch,
    add_conjugate_samples,
    build_phase_corrected_problem,
    compress_coils,
    transform_full_axis,
)

CG_ITERATION_COUNT = 4  # In each layer, as in training.
PRIOR_ERROR = 0.15  # The prior's error before training, relative to the image's RMS.


@dataclass
class MRIConfig(ConvolutionalConfig):
    """The channels are the real and the imaginary part."""

    scheme: str = "a-euler"
    layers: int = 6
    channels: int = 2


class MRINetwork(SplitNetwork[ScanBatch]):
    task = "mri"
    config_class = MRIConfig

    def __init__(self, config: MRIConfig) -> None:
        super().__init__(config, torch.zeros(config.layers + 1))

    def unroll(self, inputs: ScanBatch) -> Trajectory:
        return self.unroll_problem(inputs.build_problem())

    def unroll_problem(
        self, problem: MRIProblem, compressed: MRIProblem | None = None
    ) -> Trajectory:
        """Run every layer. `compressed` replaces `problem` in all but the last gradient step."""
        compressed = compressed or problem
        operator, start = problem.operator, problem.start
        (_, set_count, coil_count), (height, width) = operator.maps.shape[:3], start.shape[2:]
        # For one coil on a grid, AᴴA is a projection, and one step solves the data fit.
        is_projection = coil_count == 1 and isinstance(operator.sampling, CartesianSampling)
        iteration_count = 1 if is_projection else CG_ITERATION_COUNT
        fit = DataConsistency(
            compressed.operator,
            compressed.b,
            iteration_count,
            apply_normal=compressed.operator.apply_normal,
        )
        rms = start.square().sum(1, keepdim=True).mean((2, 3), keepdim=True).sqrt()
        noise_to_signal_ratio = (problem.noise_level / (PRIOR_ERROR * rms + 1e-12)).square() + 1e-3
        weights = [
            noise_to_signal_ratio * weight * (not is_projection)
            for weight in self.log_prior_weights.exp()
        ]

        def separate_sets(x: Tensor) -> Tensor:
            """Give the prior each set's image as a sample of its own."""
            return pad_to_multiple(x.reshape(len(x) * set_count, -1, height, width), self.stride)

        padded = separate_sets(start)
        condition = operator.sampling.get_coverage().mean((2, 3), keepdim=True).log() + 1.5
        refine = self.prior.build_map(padded, condition, padded / 20)

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            return refine(separate_sets(v), step)[..., :height, :width].reshape(v.shape)

        def decode(y: Tensor) -> Tensor:
            """Put the measured samples back, and clear the pixels that no coil sees."""
            x = y if is_projection else fit(y, weights[-1])
            support = (operator.maps != 0).any(2).repeat_interleave(y.shape[1] // set_count, 1)
            return (x + operator.adjoint(problem.b - operator.forward(x))) * support

        data_steps = [partial(fit.__call__, weight=weight) for weight in weights[:-1]]
        return self.unroll_split(start, data_steps, apply_prior, decode)


class Reconstruction(NamedTuple):
    """The result for one slice."""

    images: Tensor
    """As (sets, height, width), on the CPU."""
    problem: MRIProblem
    x: Tensor
    """The solution of `problem`: the channels of `images` without `phase`."""
    phase: Tensor
    residual: Tensor


@torch.inference_mode()
def reconstruct_slice(
    model: MRINetwork,
    sampling: Sampling,
    b: Tensor,
    maps: Tensor,
    is_real: bool,
    depth: int | None = None,
) -> Reconstruction:
    """Reconstruct a batch of one slice that peaks near 1, from tensors on the model's device."""
    if (
        is_real
        and isinstance(sampling, CartesianSampling)
        and maps.shape[2] == 1
        and (maps == 1).all()
    ):
        sampling, b = add_conjugate_samples(sampling, b)
    problem, phase = build_phase_corrected_problem(sampling, b, maps, is_real)
    if maps.shape[2] == 1:
        trajectory = model.unroll_problem(problem)
    else:
        hybrid_problem = transform_full_axis(problem)
        trajectory = model.unroll_problem(hybrid_problem, compress_coils(hybrid_problem))
    x = check_finite_output(trajectory.get_estimate(depth))
    images = problem.operator.convert_to_images(x) * (phase.real if is_real else phase)
    residual = problem.b - problem.operator.forward(x)
    return Reconstruction(images[0].cpu(), problem, x, phase, residual)
