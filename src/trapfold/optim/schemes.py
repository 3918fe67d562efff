"""One LADMM iteration for min f(x) + g(y) subject to Ax + y = b, in every scheme.

    F(v) = -Wᴴ(λ̄/β + Av + ȳ - b)    x⁰ = f(x̄ + (β/a)·F(x̄))    x⁺ = f(x̄ + (β/2a)·(F(x̄) + F(x⁰)))
    G(v) = -(λ̄/β + Ax⁺ + v - b)     y⁰ = g(ȳ + G(ȳ)/c)         y⁺ = g(ȳ + (G(ȳ) + G(y⁰))/2c)
    λ⁺ = λ̄ + e·(Ax⁺ + y⁺ - b)

Euler stops at x⁰ and y⁰. The bars are extrapolations in the accelerated schemes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trapfold.core.validation import check_choice
from trapfold.operators.base import Operator

type Map = Callable[[Tensor, Tensor], Tensor]
"""(v, step) -> argmin f(z) + ‖z - v‖²/(2·step), or a network in its place."""


class Problem(NamedTuple):
    """The operator A, the data b, and the maps of f and g."""

    operator: Operator
    b: Tensor
    f: Map
    g: Map


class State(NamedTuple):
    """An iterate. It stores Ax, so that no product is computed twice."""

    x: Tensor
    ax: Tensor
    y: Tensor
    multiplier: Tensor

    @classmethod
    def from_point(cls, x: Tensor, operator: Operator, y: Tensor | None = None) -> State:
        """Build the initial state. λ is zero, and so is y by default."""
        ax = operator.forward(x)
        return cls(x, ax, torch.zeros_like(ax) if y is None else y, torch.zeros_like(ax))


class StepSizes(NamedTuple):
    """The positive scalars of one layer: the time step h, two dampings and the penalty beta."""

    h: Tensor
    theta: Tensor
    eta: Tensor
    beta: Tensor


@dataclass(frozen=True)
class Scheme:
    """Euler has no corrections, the explicit trapezoid one; many approach the implicit one."""

    corrections: int
    accelerated: bool

    @classmethod
    def from_name(cls, name: str) -> Scheme:
        check_choice("scheme", name, SCHEMES)
        return SCHEMES[name]

    def step(
        self,
        problem: Problem,
        steps: StepSizes,
        state: State,
        previous: State | None = None,
        weight: Operator | None = None,
    ) -> State:
        """Return the next iterate. `weight` is the W of the equations above, by default A."""
        h, theta, eta, beta = steps
        if self.accelerated:
            a, c, e = (1 + h * theta) / h**2, (1 + h * eta) / h**2, h**2 * beta / (beta + h)
            if previous is not None:
                state = _extrapolate(state, previous, steps)
        else:
            a, c, e = theta / h, eta / h, h * beta
        return self.update_y(problem, self.update_x(problem, state, a, beta, weight), c, e, beta)

    def update_x(
        self,
        problem: Problem,
        state: State,
        a: Tensor,
        beta: Tensor,
        weight: Operator | None = None,
    ) -> State:
        """Compute x⁺, the first half of a step."""
        operator, b, f, _ = problem
        apply_adjoint = (operator if weight is None else weight).adjoint
        target = b - state.multiplier / beta - state.y
        x = self._integrate(
            lambda v: f(v, 1 / a),
            lambda v: apply_adjoint(target - operator.forward(v)),
            start=state.x,
            slope=apply_adjoint(target - state.ax),
            step_size=beta / a,
        )
        return state._replace(x=x, ax=operator.forward(x))

    def update_y(self, problem: Problem, state: State, c: Tensor, e: Tensor, beta: Tensor) -> State:
        """Compute y⁺ and λ⁺, the second half of a step."""
        residual = problem.b - state.ax
        target = residual - state.multiplier / beta
        # G holds λ/β, so g's step needs β too: without it the limit minimises f + β·g.
        y = self._integrate(
            lambda v: problem.g(v, 1 / (c * beta)),
            lambda v: target - v,
            start=state.y,
            slope=target - state.y,
            step_size=1 / c,
        )
        return state._replace(y=y, multiplier=state.multiplier.addcmul(e, y - residual))

    def _integrate(
        self,
        proximal_map: Callable[[Tensor], Tensor],
        compute_slope: Callable[[Tensor], Tensor],
        start: Tensor,
        slope: Tensor,
        step_size: Tensor,
    ) -> Tensor:
        """Predict along the slope at the start, then correct along the mean of both ends."""
        end = proximal_map(start.addcmul(step_size, slope))
        for _ in range(self.corrections):
            end = proximal_map(start.addcmul(step_size / 2, slope + compute_slope(end)))
        return end


def _extrapolate(state: State, previous: State, steps: StepSizes) -> State:
    h, theta, eta, beta = steps
    x_momentum = 1 / (1 + h * theta)
    momenta = (x_momentum, x_momentum, 1 / (1 + h * eta), beta / (beta + h))
    parts = zip(state, previous, momenta, strict=True)
    return State(*(current.addcmul(momentum, current - last) for current, last, momentum in parts))


SCHEMES = {
    "euler": Scheme(corrections=0, accelerated=False),
    "trapezoid": Scheme(corrections=1, accelerated=False),
    "a-euler": Scheme(corrections=0, accelerated=True),
    "a-trapezoid": Scheme(corrections=1, accelerated=True),
}
