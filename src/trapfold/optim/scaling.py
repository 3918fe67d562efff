"""Helpers that make the solvers independent of the scales of A, b and the weights."""

import torch
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.optim.penalties import Penalty, compute_peaks, sum_per_sample
from trapfold.optim.schemes import Problem


def broadcast_per_sample(values: Tensor, batch: Tensor) -> Tensor:
    """Reshape `values`, one for each sample, to broadcast against `batch`."""
    return values.reshape(-1, *[1] * (batch.ndim - 1))


def compute_norms(rows: Tensor) -> Tensor:
    """Return the norm of each row, without underflow or overflow of the squares."""
    peaks = compute_peaks(rows)
    return peaks[:, 0] * torch.linalg.vector_norm(rows / peaks, dim=1)


def check_magnitude(name: str, values: Tensor) -> None:
    """Reject nonzero `values` whose squares would underflow or overflow."""
    precision = torch.finfo(values.dtype)
    limit = (precision.tiny / precision.eps) ** 0.5
    if (peak := float(values.detach().abs().max())) and not limit < peak < 1 / limit:
        raise InputError(
            f"the magnitude of {name} must be from {limit:.0e} to {1 / limit:.0e} in "
            f"{precision.dtype}, got {peak:.1e}: rescale {name}, or use higher precision"
        )


def estimate_initial_beta(problem: Problem, norm: float | Tensor) -> Tensor:
    """Estimate ‖λ‖/‖b‖ for each sample, given the operator's `norm`.

    The optimal objective is about ⟨λ, b⟩, and about a quarter of the cost of fitting b by y alone
    or by x alone, whichever is lower. If the maps have no finite positive value, the result is 1.
    """
    operator, b, f, g = problem
    peaks = compute_peaks(b.flatten(1))[:, 0]
    normalised = b / broadcast_per_sample(peaks, b)
    energy = sum_per_sample(normalised.abs().square())
    costs = [torch.full_like(energy, torch.inf)]
    if isinstance(g, Penalty):
        costs.append(g.value(b))
    if isinstance(f, Penalty):
        backprojection = operator.adjoint(normalised) / norm
        projected_energy = sum_per_sample(backprojection.abs().square())
        gain = energy / projected_energy.clamp_min(torch.finfo(energy.dtype).tiny) / norm * peaks
        costs.append(f.value(backprojection * broadcast_per_sample(gain, backprojection)))
    stacked_costs = torch.stack(costs)
    cost = torch.where(stacked_costs > 0, stacked_costs, torch.inf).amin(0)
    is_informative = (cost < torch.inf) & (energy > 0)
    beta = torch.where(is_informative, cost, 1) / peaks / (4 * peaks * energy.clamp_min(1))
    return torch.where(is_informative, beta, 1)
