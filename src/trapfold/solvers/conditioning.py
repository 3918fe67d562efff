"""Equivalent problems on which LADMM converges faster: flattened, column-scaled and deflated."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import sample_seeded_noise
from trapfold.operators.base import Chain, Diagonal, FunctionOperator, Operator
from trapfold.optim.penalties import Penalty
from trapfold.optim.scaling import check_magnitude, compute_norms
from trapfold.optim.schemes import Problem
from trapfold.solvers.maps import CustomProximalMap

PROBE_COUNT = 32
MIN_COLUMN_ENERGY_RATIO = 20  # Above the sampling error of PROBE_COUNT probes.
MIN_SPECTRAL_GAP = 5  # σ₁/σ₂. Below it, deflation saves less time than it costs.
MIN_SINGULAR_VALUE_RATIO = 30  # σ₂/σ₁ in machine epsilons. Below it, σ₂ is rounding error.
MIN_MEAN_RATIO = 100  # About σ₁/σ₂. Deflation amplifies rounding errors by its square.
POWER_ITERATION_COUNT = 5  # Reduces the error by MIN_SPECTRAL_GAP¹⁰.


class FlatPenalty(Penalty):
    """A map on samples of `shape`, applied to rows. The value of a custom map is NaN."""

    def __init__(self, proximal_map: Penalty | CustomProximalMap, shape: torch.Size) -> None:
        self.proximal_map, self.shape = proximal_map, shape
        self.is_convex, self.is_separable = proximal_map.is_convex, proximal_map.is_separable

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        step = step.unflatten(1, self.shape if step.shape[1] > 1 else [1] * len(self.shape))
        return self.proximal_map(v.unflatten(1, self.shape), step).flatten(1)

    def value(self, v: Tensor) -> Tensor:
        if isinstance(self.proximal_map, Penalty):
            return self.proximal_map.value(v.unflatten(1, self.shape))
        return v.new_full((len(v),), torch.nan, dtype=v.dtype.to_real())


def flatten_operator(operator: Operator, x_shape: torch.Size, b_shape: torch.Size) -> Operator:
    return FunctionOperator(
        lambda x: operator.forward(x.unflatten(1, x_shape)).flatten(1),
        lambda y: operator.adjoint(y.unflatten(1, b_shape)).flatten(1),
    )


@torch.no_grad()
def estimate_column_scales(problem: Problem, zero_x: Tensor) -> Tensor:
    """Return the relative squared norms of A's columns, or 1 if a common step size is needed."""
    zero_y = problem.operator.forward(zero_x)

    def probe_columns(seed: int) -> Tensor:
        return problem.operator.adjoint(sample_seeded_noise(zero_y, seed)).abs()

    first_probe = probe_columns(0)
    check_magnitude("A", first_probe)
    if isinstance(problem.f, Penalty) and problem.f.is_separable:
        energies = sum((probe_columns(seed) ** 2 for seed in range(1, PROBE_COUNT)), first_probe**2)
        if energies.max() > MIN_COLUMN_ENERGY_RATIO * energies.min():
            energies = energies / energies.max()
            return torch.where(energies > torch.finfo(energies.dtype).eps ** 1.5, energies, 1)
    return first_probe.new_ones(())


@torch.no_grad()
def has_common_column_mean(operator: Operator, b: Tensor) -> bool:
    """Return whether Aᴴ amplifies a constant sample far more than a zero-mean one."""
    noise = sample_seeded_noise(b[:1], seed=0)
    responses = operator.adjoint(torch.cat([torch.ones_like(noise), noise - noise.mean()]))
    constant_gain, noise_gain = compute_norms(responses.flatten(1))
    return bool(constant_gain > MIN_MEAN_RATIO * noise_gain)


@dataclass
class DeflatedOperator(Operator):
    """A without its dominant left singular vector u, which columns with a common mean produce.

    With P = I - uuᴴ and one more unknown t, Ax + y = b is equivalent to

        PAx + s·u·t + y = Pb,    c·(uᴴAx - s·t) = c·uᴴb

    For s = σ₂ and c = σ₂/σ₁, the norm of this system is about σ₂, which allows longer steps.
    """

    operator: Operator
    u: Tensor
    is_real: bool
    """Whether x is real. Inner products are then real too."""
    row_scale: float
    column_scale: float

    def forward(self, x: Tensor) -> Tensor:
        return self.deflate_rows(self.operator.forward(x[:, :-1]), self.column_scale * x[:, -1:])

    def adjoint(self, y: Tensor) -> Tensor:
        coefficient = self.compute_coefficient(y[:, :-1]) - self.row_scale * y[:, -1:]
        coefficient = coefficient.real if self.is_real else coefficient
        x = self.operator.adjoint(y[:, :-1] - coefficient * self.u)
        return torch.cat([x, self.column_scale * coefficient], dim=1)

    def compute_coefficient(self, rows: Tensor) -> Tensor:
        coefficient = (rows * self.u.conj()).sum(1, keepdim=True)
        return coefficient.real if self.is_real else coefficient

    def deflate_rows(self, rows: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        """Map Ax or b to the two equations. `offset` is s·t."""
        coefficient = self.compute_coefficient(rows) - offset
        return torch.cat([rows - coefficient * self.u, self.row_scale * coefficient], dim=1)

    def restore_residual(self, residual: Tensor) -> Tensor:
        """Map the residual of the two equations to Ax + y - b, padded with a zero."""
        return functional.pad(residual[:, :-1] + residual[:, -1:] / self.row_scale * self.u, (0, 1))


class _ExtendedPenalty(Penalty):
    """`penalty` on all entries but the last, which is unconstrained if `is_free`, and else 0."""

    def __init__(self, penalty: Penalty, is_free: bool) -> None:
        self.penalty, self.is_free = penalty, is_free
        self.is_convex, self.is_separable = penalty.is_convex, penalty.is_separable

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        result = self.penalty(v[:, :-1], step[:, : v.shape[1] - 1])
        return torch.cat([result, v[:, -1:] * self.is_free], dim=1)

    def value(self, v: Tensor) -> Tensor:
        return self.penalty.value(v[:, :-1])


def deflate_problem(problem: Problem, zero_x: Tensor, column_scales: Tensor) -> Problem | None:
    """Return the deflated problem, or None if no singular value dominates after column scaling."""
    operator, b, f, g = problem
    assert isinstance(f, Penalty) and isinstance(g, Penalty)  # noqa: PT018
    scaling = Diagonal(column_scales.rsqrt())
    u, first_value = _estimate_dominant_pair(Chain(operator, scaling), zero_x)
    deflated = DeflatedOperator(operator, u, not zero_x.is_complex(), 0, 0)

    def project_rows(rows: Tensor) -> Tensor:
        return deflated.deflate_rows(rows)[:, :-1]

    remainder = Chain(FunctionOperator(project_rows, project_rows), operator)
    second_value = _estimate_dominant_pair(Chain(remainder, scaling), zero_x)[1]
    rounding = MIN_SINGULAR_VALUE_RATIO * torch.finfo(u.dtype).eps * first_value
    if not rounding < second_value < first_value / MIN_SPECTRAL_GAP:
        return None
    deflated.row_scale = second_value / first_value
    deflated.column_scale = _estimate_dominant_pair(remainder, zero_x)[1]
    maps = _ExtendedPenalty(f, is_free=True), _ExtendedPenalty(g, is_free=False)
    return Problem(deflated, deflated.deflate_rows(b), *maps)


@torch.no_grad()
def _estimate_dominant_pair(operator: Operator, zero_x: Tensor) -> tuple[Tensor, float]:
    """Return the first left singular vector and singular value, roughly unless they dominate."""
    tiny = torch.finfo(zero_x.dtype).tiny
    x = sample_seeded_noise(zero_x, seed=0)
    for _ in range(POWER_ITERATION_COUNT):
        u = functional.normalize(operator.forward(functional.normalize(x, eps=tiny)), eps=tiny)
        x = operator.adjoint(u)
    return u, float(x.norm())
