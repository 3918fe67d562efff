"""Losses of a trajectory. Each is a mean over the batch."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.optim.penalties import Penalty
from trapfold.optim.unfolded import Trajectory


class Batch(NamedTuple):
    """A network's inputs, as a tensor or a named tuple, and the true x and y if they are known."""

    inputs: Any
    x: Tensor | None = None
    y: Tensor | None = None

    @property
    def first_input(self) -> Tensor:
        return self.inputs if torch.is_tensor(self.inputs) else self.inputs[0]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        def map_value(value: Any) -> Any:
            if isinstance(value, tuple):
                return type(value)(*map(map_value, value))
            return function(value) if torch.is_tensor(value) else value

        return map_value(self)

    def get_shard(self, index: int, shard_count: int) -> Batch:
        return self.map_tensors(lambda tensor: tensor.tensor_split(shard_count)[index])


type Loss = Callable[[Trajectory, Batch], Tensor]


def compute_layer_loss(trajectory: Trajectory, batch: Batch) -> Tensor:
    """Weigh ‖x - x*‖² + ‖y - y*‖² over the layers; without y*, only the first term."""
    return _weigh_layers(
        _compute_squared_error(trajectory.decode(x, y), batch.x)
        + (0 if batch.y is None else _compute_squared_error(y, batch.y))
        for x, y in zip(trajectory.x, trajectory.y, strict=True)
    )


def compute_objective_loss(trajectory: Trajectory, batch: Batch) -> Tensor:
    """Weigh f(x) + g(b - Ax) over the layers. This needs no ground truth."""
    operator, b, f, g = trajectory.problem
    if not isinstance(f, Penalty) or not isinstance(g, Penalty):
        raise InputError("loss='objective' needs f and g to be penalties, which have a value")
    return _weigh_layers(f.value(x) + g.value(b - operator.forward(x)) for x in trajectory.x)


def compute_log_error(trajectory: Trajectory, batch: Batch) -> Tensor:
    """Return the log of the last layer's mean squared error, which is negative PSNR.

    The floor, 47 dB for data in [0, 1], keeps constant samples from dominating.
    """
    x = trajectory.get_estimate()
    return (_compute_squared_error(x, batch.x) / x[0].numel() + 2e-5).log().mean()


def compute_relative_error(trajectory: Trajectory, batch: Batch) -> Tensor:
    """Return the last layer's ‖x - x*‖²/‖x*‖² + ‖y - y*‖²/‖b‖², with norms over the whole batch."""
    x, y, b = trajectory.x[-1], trajectory.y[-1], trajectory.problem.b

    def compute_error_ratio(
        estimate: Tensor, truth: Tensor | None, reference: Tensor | None
    ) -> Tensor:
        energy = _compute_squared_error(torch.zeros_like(estimate), reference).sum()
        return _compute_squared_error(estimate, truth).sum() / torch.where(energy > 0, energy, 1)

    return compute_error_ratio(x, batch.x, batch.x) + (
        0 if batch.y is None else compute_error_ratio(y, batch.y, b)
    )


def _compute_squared_error(estimate: Tensor, truth: Tensor | None) -> Tensor:
    if truth is None:
        raise InputError("this loss needs ground truth; without it, train on the objective")
    return (estimate - truth).abs().square().flatten(1).sum(1)


def _weigh_layers(errors: Iterable[Tensor]) -> Tensor:
    """Layer k of K weighs k / (1 + ... + K)."""
    means = torch.stack([error.mean() for error in errors])
    weights = torch.arange(1, len(means) + 1, device=means.device)
    return (weights * means).sum() / weights.sum()


LOSSES: dict[str, Loss] = {
    "last": compute_log_error,
    "layers": compute_layer_loss,
    "objective": compute_objective_loss,
}
