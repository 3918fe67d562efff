"""A scheme unfolded into layers whose step sizes are learned."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from trapfold.operators.base import Operator
from trapfold.optim.schemes import Map, Problem, Scheme, State, StepSizes


class Trajectory(NamedTuple):
    """The iterates x and y after each layer, and the problem that they solve."""

    problem: Problem
    x: list[Tensor]
    y: list[Tensor]
    initial_estimate: Tensor
    decode: Callable[[Tensor, Tensor], Tensor] = lambda x, y: x
    """Maps one layer's x and y to its estimate of the signal."""

    def get_estimate(self, depth: int | None = None) -> Tensor:
        """Return the estimate after `depth` layers, by default after all."""
        if depth == 0:
            return self.initial_estimate
        index = -1 if depth is None else depth - 1
        return self.decode(self.x[index], self.y[index])


class Unfolded(nn.Module):
    """`layer_count` iterations of a scheme, with one h, and theta, eta and beta for each layer.

    The parameters are logarithms, which keeps the step sizes positive. Their initial values give
    classical LADMM with beta = 1, for an operator whose norm is at most 1.
    """

    def __init__(self, scheme: Scheme, layer_count: int) -> None:
        super().__init__()
        self.scheme = scheme
        self.layer_count = layer_count
        h, theta, eta = 1.0, 1.05, 1.05
        if scheme.accelerated:
            # The momenta are 1/(h²a), 1/(h²c) and 1/(1 + h). Larger ones than these oscillate.
            h, a, c = 3.0, 1.5, 1.5
            theta, eta = a * h - 1 / h, c * h - 1 / h
        self.log_h = nn.Parameter(torch.tensor(math.log(h)))
        self.log_theta = nn.Parameter(torch.full((layer_count,), math.log(theta)))
        self.log_eta = nn.Parameter(torch.full((layer_count,), math.log(eta)))
        self.log_beta = nn.Parameter(torch.zeros(layer_count))

    def get_step_sizes(self) -> list[StepSizes]:
        h = self.log_h.exp()
        rows = zip(self.log_theta.exp(), self.log_eta.exp(), self.log_beta.exp(), strict=True)
        return [StepSizes(h, *row) for row in rows]

    def forward(
        self,
        problem: Problem,
        start: Tensor,
        weights: Sequence[Operator] | None = None,
        maps: Sequence[tuple[Map, Map]] | None = None,
        y: Tensor | None = None,
    ) -> Trajectory:
        """Run from x = `start`, and `y` or zero. Each layer may have its own W and maps."""
        trajectory = Trajectory(problem, [], [], start)
        state, previous = State.from_point(start, problem.operator, y), None
        weights = weights or [problem.operator] * self.layer_count
        maps = maps or [(problem.f, problem.g)] * self.layer_count
        for steps, weight, (f, g) in zip(self.get_step_sizes(), weights, maps, strict=True):
            layer_problem = problem._replace(f=f, g=g)
            state, previous = self.scheme.step(layer_problem, steps, state, previous, weight), state
            trajectory.x.append(state.x)
            trajectory.y.append(state.y)
        return trajectory
