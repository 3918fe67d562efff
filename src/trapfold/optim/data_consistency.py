"""The data fit of any linear operator: conjugate gradients, and the check of the residual."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trapfold.core.errors import ConvergenceError
from trapfold.operators.base import Diagonal, Operator
from trapfold.optim.schemes import Map, Problem

type LinearMap = Callable[[Tensor], Tensor]

# A result is accepted up to this multiple of the noise level, plus this fraction of the data.
MAX_RESIDUAL_TO_NOISE = 3.0
MAX_RELATIVE_RESIDUAL = 0.05


@dataclass(frozen=True, eq=False)
class DataConsistency:
    """The proximal map of ‖Ax - b‖², for a batch of real or complex x with any number of axes.

    `max_iterations` and `rtol` are those of `run_conjugate_gradients`. `apply_normal` is an
    optional faster AᴴA. `precondition(residual, weight)` approximates (AᴴA + weight)⁻¹·residual.
    """

    operator: Operator
    b: Tensor
    max_iterations: int
    rtol: float = 0.0
    apply_normal: LinearMap | None = None
    precondition: Callable[[Tensor, Tensor | float], Tensor] | None = None

    def compute_residual(self, x: Tensor) -> Tensor:
        """Return b - Ax."""
        return self.b - self.operator.forward(x)

    def backproject_residual(self, x: Tensor) -> Tensor:
        """Return Aᴴ(b - Ax)."""
        return self.operator.adjoint(self.compute_residual(x))

    def __call__(
        self, v: Tensor, weight: Tensor | float, start: Tensor | None = None, atol: float = 0.0
    ) -> Tensor:
        """Return argmin ‖Ax - b‖² + weight·‖x - v‖², iterating from `start`, by default `v`."""
        x = v if start is None else start
        residual = self.backproject_residual(x)
        if start is not None:
            residual = residual + weight * (v - x)
        apply_normal = self.apply_normal or (
            lambda z: self.operator.adjoint(self.operator.forward(z))
        )
        precondition = self.precondition
        return run_conjugate_gradients(
            lambda z: apply_normal(z) + weight * z,
            x,
            residual,
            self.max_iterations,
            rtol=self.rtol,
            atol=atol,
            precondition=(lambda z: precondition(z, weight)) if precondition else None,
        )


def run_conjugate_gradients(
    apply_matrix: LinearMap,
    x: Tensor,
    residual: Tensor,
    max_iterations: int,
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    precondition: LinearMap | None = None,
) -> Tensor:
    """Return x + M⁻¹·residual for each sample (first axis), for a positive definite M.

    A sample stops once the norm of its residual is at most `atol`, or `rtol` times the initial
    norm. Iterating beyond the precision of the dtype amplifies round-off in the null space of A.
    Without tolerances, exactly `max_iterations` run, with no host synchronisation.
    """
    has_tolerance = bool(rtol or atol)
    direction = precondition(residual) if precondition else residual
    rho = _compute_inner_product(residual, direction)
    if has_tolerance:
        threshold = (rtol**2 * _compute_inner_product(residual, residual)).clamp_min(atol**2)
    # The trained networks rely on the first value; the second leaves the solver free of scale.
    min_divisor = torch.finfo(rho.dtype).tiny if has_tolerance else 1e-18
    for _ in range(max_iterations):
        if has_tolerance:
            is_active = _compute_inner_product(residual, residual) > threshold
            if not is_active.any():
                break
            direction = direction * is_active
            rho = rho * is_active
        product = apply_matrix(direction)
        step = rho / _compute_inner_product(direction, product).clamp_min(min_divisor)
        x, residual = x.addcmul(step, direction), residual.addcmul(step, product, value=-1)
        preconditioned = precondition(residual) if precondition else residual
        rho, previous_rho = _compute_inner_product(residual, preconditioned), rho
        momentum = rho / previous_rho.clamp_min(min_divisor)
        if has_tolerance:
            momentum = momentum.where(is_active, 0)
        direction = preconditioned.addcmul(momentum, direction)
    return x


def compute_rms(values: Tensor) -> float:
    """Return the root mean square of real or complex `values`."""
    peak = float(values.abs().max()) or 1.0  # Squares of float32 values underflow below 1e-19.
    return peak * float(torch.linalg.vector_norm(values / peak)) / values.numel() ** 0.5


def is_consistent(residual: Tensor, b: Tensor, sigma: float) -> bool:
    """Return whether noise of RMS `sigma` and a small model error explain `residual`."""
    limit = MAX_RESIDUAL_TO_NOISE * sigma + MAX_RELATIVE_RESIDUAL * compute_rms(b)
    return compute_rms(residual) <= limit


def check_residual(residual: Tensor, b: Tensor, sigma: float) -> None:
    """Raise ConvergenceError unless `is_consistent`. The message is free of the units of `b`."""
    if not is_consistent(residual, b, sigma):
        scale = compute_rms(b) or 1.0
        raise ConvergenceError(
            f"the result does not fit the measurements: the RMS residual is "
            f"{compute_rms(residual) / scale:.1%} of the signal, and the noise level is "
            f"{sigma / scale:.1%}; check the operator, or pass a larger sigma"
        )


def build_split_problem(fit: Map, prior: Map, like: Tensor) -> Problem:
    """Return the problem with A = -I and b = 0, so x = y. Start at x = y; the estimate is y."""
    return Problem(Diagonal(like.new_full((), -1)), torch.zeros_like(like), fit, prior)


def _compute_inner_product(left: Tensor, right: Tensor) -> Tensor:
    return (left.conj() * right).real.sum(tuple(range(1, left.ndim)), keepdim=True)
