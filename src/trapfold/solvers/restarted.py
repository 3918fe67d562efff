"""Euler LADMM on rows, run to convergence in epochs.

In the order y, λ, x, an iteration is a firmly nonexpansive map T of z = (x, λ), so it can be
over-relaxed: z ← z + 1.9·(T(z) - z). Long epochs, which indicate a hard problem, are anchored at
their start z₀ instead: z ← w·(2T(z) - z) + (1 - w)·z₀ (Halpern). This damps the slow oscillation
of linear programs. Between epochs, beta is adapted to balance the displacements of λ and x.

A non-convex map gets plain steps, and beta doubles whenever x cycles.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.devices import choose_chunk_size
from trapfold.operators.base import Chain, Diagonal, estimate_operator_norm
from trapfold.optim.penalties import Penalty
from trapfold.optim.scaling import compute_norms, estimate_initial_beta
from trapfold.optim.schemes import SCHEMES, Problem, State
from trapfold.solvers.conditioning import DeflatedOperator, deflate_problem, estimate_column_scales

MIN_EPOCH_LENGTH = 8
EPOCH_FRACTION = 0.25  # An epoch's length, as a fraction of the iterations before it.
MIN_ANCHORED_EPOCH_LENGTH = 24
RELAXATION = 1.9
CYCLE_DETECTION_RATIO = 0.25  # x cycles if its displacement is below this fraction of its path.
NORM_MARGIN = 10  # The factor by which a residual's reference norm may exceed a conservative one.


class BatchResult(NamedTuple):
    x: Tensor
    y: Tensor
    residual: Tensor
    iteration_count: int


def solve_restarted(
    problem: Problem, zero_x: Tensor, tol: float, max_iterations: int, beta: float | None
) -> BatchResult:
    """Precondition and solve `problem`, whose samples are rows and whose maps are penalties."""
    x_size, y_size = zero_x.shape[1], problem.b.shape[1]
    scales = estimate_column_scales(problem, zero_x)
    if deflated_problem := deflate_problem(problem, zero_x, scales):
        problem, zero_x = deflated_problem, functional.pad(zero_x, (0, 1))
        scales = estimate_column_scales(problem, zero_x)
    norm = estimate_operator_norm(Chain(problem.operator, Diagonal(scales.rsqrt())), zero_x)
    is_convex = all(isinstance(p, Penalty) and p.is_convex for p in (problem.f, problem.g))
    solver = _RestartedSolver(zero_x, scales * norm**2, is_convex, tol, max_iterations, beta)
    chunks = problem.b.split(choose_chunk_size(problem.b, x_size))
    *fields, iteration_counts = zip(
        *(solver.solve_chunk(problem._replace(b=chunk)) for chunk in chunks), strict=True
    )
    x, y, residual = map(torch.cat, fields)
    x, y = x[:, :x_size].contiguous(), y[:, :y_size].contiguous()
    return BatchResult(x, y, residual, max(iteration_counts))


@dataclass(frozen=True)
class _RestartedSolver:
    zero_x: Tensor
    lipschitz: Tensor
    """a/beta: ‖A‖², or one constant for each column."""
    is_convex: bool
    tol: float
    max_iterations: int
    fixed_beta: float | None

    def solve_chunk(self, problem: Problem) -> BatchResult:
        """Return each sample's best iterate. Converged samples are removed from the batch."""
        b = problem.b
        state = State.from_point(self.zero_x.expand(len(b), -1), problem.operator)
        beta = estimate_initial_beta(problem, self.lipschitz.max().sqrt()).detach()
        beta = beta if self.fixed_beta is None else torch.full_like(beta, self.fixed_beta)
        best_x, best_y = (v.new_full(v.shape, torch.nan) for v in (state.x, state.y))
        best_residual = torch.full_like(beta, torch.inf)
        b_norms = _compute_robust_norms(b.detach())
        active = torch.arange(len(b), device=b.device)
        iteration_count = 0
        while True:
            length = max(MIN_EPOCH_LENGTH, int(EPOCH_FRACTION * iteration_count))
            length = min(length, self.max_iterations - iteration_count)
            iteration_count += length
            previous, end = self._run_epoch(problem, state, beta, length)
            residual = self._compute_residual(problem, previous, end, beta, b_norms)
            is_done = (residual <= self.tol) | (iteration_count == self.max_iterations)
            is_candidate = is_done | (length >= MIN_ANCHORED_EPOCH_LENGTH)
            is_best = is_candidate & (residual <= best_residual[active])
            for best, value in (best_x, end.x), (best_y, end.y), (best_residual, residual):
                best[active[is_best]] = value[is_best]
            if is_done.all():
                return BatchResult(best_x, best_y, best_residual, iteration_count)
            if self.fixed_beta is None:
                beta = self._adapt_beta(beta, state, previous, end, length)
            state = end
            if is_done.any():
                remaining = (~is_done).nonzero()[:, 0]
                state = State(*(field.index_select(0, remaining) for field in state))
                problem = problem._replace(b=problem.b[remaining])
                beta, b_norms, active = beta[remaining], b_norms[remaining], active[remaining]

    def _run_epoch(
        self, problem: Problem, start: State, beta: Tensor, length: int
    ) -> tuple[State, State]:
        """Return the last z and T(z)."""
        euler, one = SCHEMES["euler"], beta.new_ones(())
        beta = beta[:, None]
        a = beta * self.lipschitz

        def apply_step(z: State) -> State:
            return euler.update_x(problem, euler.update_y(problem, z, one, beta, beta), a, beta)

        state = start
        for index in range(length - 1):
            updated = apply_step(state)
            if not self.is_convex:
                state = updated
            elif length < MIN_ANCHORED_EPOCH_LENGTH:
                state = _interpolate_states(state, updated, RELAXATION)
            else:
                reflected = _interpolate_states(state, updated, 2)
                state = _interpolate_states(reflected, start, 1 / (index + 2))
        return state, apply_step(state)

    @torch.no_grad()
    def _adapt_beta(
        self, beta: Tensor, start: State, previous: State, end: State, length: int
    ) -> Tensor:
        if not self.is_convex:
            path_length = length * compute_norms(end.x - previous.x)
            is_cycling = compute_norms(end.x - start.x) < CYCLE_DETECTION_RATIO * path_length
            return torch.where(is_cycling, 2 * beta, beta)
        x_displacement = compute_norms((end.x - start.x).mul_(self.lipschitz.sqrt()))
        balanced_beta = compute_norms(end.multiplier - start.multiplier) / x_displacement
        return beta * (balanced_beta / beta).nan_to_num(1).clamp(1e-2, 1e2).sqrt()

    @torch.no_grad()
    def _compute_residual(
        self, problem: Problem, previous: State, end: State, beta: Tensor, b_norms: Tensor
    ) -> Tensor:
        """Return the largest of the relative primal, dual and objective errors."""
        operator, b, f, g = problem
        assert isinstance(f, Penalty) and isinstance(g, Penalty)  # noqa: PT018
        precision = torch.finfo(b.dtype)
        ax_norms = compute_norms(end.ax)
        rounding = 4 * precision.eps * ax_norms.maximum(compute_norms(b))
        violation = end.ax + end.y - b
        if isinstance(operator, DeflatedOperator):
            violation = operator.restore_residual(violation)
            rounding /= operator.row_scale
        primal = compute_norms(violation)

        # An element of ∂f(x) + Aᴴλ, divided by ‖A‖.
        column_norms = self.lipschitz.sqrt()
        subgradient = operator.adjoint(previous.multiplier - end.multiplier)
        subgradient = subgradient.addcmul(beta[:, None] * self.lipschitz, previous.x - end.x)
        dual = compute_norms(subgradient / column_norms)
        if not (primal + dual).isfinite().all():
            raise FloatingPointError(
                "the iteration diverged: f or g is not a proximal map, or the values overflow"
            )
        # If A is ill-conditioned, ‖Aᴴλ‖ is far smaller than ‖A‖·‖λ‖.
        multiplier_norms = compute_norms(end.multiplier)
        dual_reference = NORM_MARGIN * compute_norms(
            operator.adjoint(end.multiplier) / column_norms
        )
        dual_reference = dual_reference.clamp(self.tol * multiplier_norms, multiplier_norms)
        residual = torch.maximum(
            ((primal - rounding).relu() / b_norms.maximum(ax_norms)).nan_to_num(0),
            ((dual - beta * rounding).relu() / dual_reference).nan_to_num(0),
        )

        y_cost = g.value(end.y)
        objective = f.value(end.x) + y_cost
        objective_error = (g.value(end.y - violation) - y_cost).abs() / objective
        is_reliable = (
            objective_error.isfinite() & (primal > rounding) & (objective > precision.tiny)
        )
        return residual.maximum(torch.where(is_reliable, objective_error, 0))


def _compute_robust_norms(b: Tensor) -> Tensor:
    """Return ‖b‖, limited by the median so that a few outliers do not dominate it."""
    limits = NORM_MARGIN * b.shape[1] ** 0.5 * b.abs().median(1).values
    norms = compute_norms(b)
    return torch.where(limits > 0, limits.minimum(norms), norms)


def _interpolate_states(start: State, end: State, weight: float) -> State:
    """y needs no interpolation: with c = 1, the next step does not depend on it."""
    return State(
        start.x.lerp(end.x, weight),
        start.ax.lerp(end.ax, weight),
        end.y,
        start.multiplier.lerp(end.multiplier, weight),
    )
