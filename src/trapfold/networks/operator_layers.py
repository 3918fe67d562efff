"""Unfolded layers for one fixed operator, with a learned W in place of A in the adjoint."""

import torch
from torch import Tensor, nn

from trapfold.core.errors import InputError
from trapfold.core.validation import check_choice
from trapfold.networks.stored_names import register_stored_names
from trapfold.operators.base import Chain, Diagonal, Matrix, Operator, estimate_operator_norm
from trapfold.optim.scaling import broadcast_per_sample
from trapfold.optim.schemes import Map, Problem, Scheme
from trapfold.optim.unfolded import Trajectory, Unfolded

WEIGHT_MODES = ("fixed", "shared", "per-layer")
WHITENING_RIDGE = 0.02  # As a fraction of ‖A‖².
ENTRY_RATE = 0.3  # The learning rate scale of W's entries.
MIN_SAMPLES_PER_ROW_AND_LAYER = 50  # With fewer, W's entries learn more slowly.


class OperatorLayers(nn.Module):
    """The layers normalise ‖A‖ and the initial beta to 1, so training is scale-invariant.

    W starts as A. It learns its entries, and a blend of A with (AAᴴ + ridge)⁻¹A, which its
    entries alone would approach very slowly. Each layer also learns a gain on each map's step.
    """

    matrix: Tensor
    whitened: Tensor
    norm: Tensor
    entry_rate: Tensor

    def __init__(self, scheme: str, layer_count: int, weight: str, matrix: Tensor | None) -> None:
        super().__init__()
        check_choice("weight", weight, WEIGHT_MODES)
        self.unfolded = Unfolded(Scheme.from_name(scheme), layer_count)
        self.log_gain = nn.Parameter(torch.zeros(layer_count, 2))
        register_stored_names(self, entry_rate="pace")
        self.weight_count = {"fixed": 0, "shared": 1, "per-layer": layer_count}[weight]
        self.register_buffer("norm", torch.zeros(()))
        self.register_buffer("matrix", matrix)
        if self.weight_count:
            if matrix is None:
                raise InputError(
                    f"weight must be 'fixed' unless A is a dense or small matrix, got {weight=}"
                )
            self.register_buffer("whitened", torch.zeros_like(matrix))
            self.register_buffer("entry_rate", torch.tensor(ENTRY_RATE))
            self.blend = nn.Parameter(torch.zeros(self.weight_count, 2))
            self.entries = nn.Parameter(matrix.new_zeros(self.weight_count, *matrix.shape))

    @torch.no_grad()
    def set_matrix(self, matrix: Tensor) -> None:
        self.matrix.copy_(matrix)
        self.norm.fill_(estimate_operator_norm(Matrix(matrix), matrix[:1]))
        if self.weight_count:
            u, s, vh = torch.linalg.svd(matrix / self.norm, full_matrices=False)
            self.whitened.copy_(u * (s / (s**2 + WHITENING_RIDGE)) @ vh)

    @torch.no_grad()
    def scale_weight_learning_rate(self, sample_count: int) -> None:
        """Reduce the learning rate of W's entries for a small `sample_count`, keeping W's value."""
        if self.weight_count:
            sample_ratio = sample_count / (
                MIN_SAMPLES_PER_ROW_AND_LAYER * self.unfolded.layer_count * len(self.matrix)
            )
            entry_rate = ENTRY_RATE * min(1, sample_ratio) ** 2
            self.entries.mul_(self.entry_rate / entry_rate)
            self.entry_rate.fill_(entry_rate)

    def build_weights(self) -> list[Operator] | None:
        """Return W/‖A‖² for each layer, or None if W is fixed."""
        if not self.weight_count:
            return None
        normalised = self.matrix / self.norm
        rate = self.entry_rate * normalised.abs().square().mean().sqrt() / self.norm
        plain_gains, whitened_gains = self.blend.unbind(1)
        matrices = [
            (normalised * plain_gain).addcmul(self.whitened, whitened_gain).addcmul(entries, rate)
            for plain_gain, whitened_gain, entries in zip(
                (1 + plain_gains) / self.norm, whitened_gains / self.norm, self.entries, strict=True
            )
        ]
        return [Matrix(matrices[k % self.weight_count]) for k in range(self.unfolded.layer_count)]

    def forward(
        self, problem: Problem, start: Tensor, beta: Tensor, weights: list[Operator] | None
    ) -> Trajectory:
        """Run from x = `start`, with an initial `beta` for each sample."""
        if weights is None:
            weights = [Chain(Diagonal(self.norm**-2), problem.operator)] * self.unfolded.layer_count
        x_step, y_step = (
            broadcast_per_sample(1 / beta / self.norm**2, start),
            broadcast_per_sample(1 / beta, problem.b),
        )
        maps = [
            (_scale_step(problem.f, f_gain * x_step), _scale_step(problem.g, g_gain * y_step))
            for f_gain, g_gain in self.log_gain.exp()
        ]
        return self.unfolded(problem, start, weights, maps)


def _scale_step(proximal_map: Map, gain: Tensor) -> Map:
    return lambda v, step: proximal_map(v, gain * step)
