"""Penalties with a closed-form proximal map, on batches of real or complex data."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError
from trapfold.core.validation import check_number


def soft_threshold(v: Tensor, threshold: Tensor) -> Tensor:
    """Reduce the magnitude of `v` by `threshold`, and keep the sign or phase."""
    if v.is_complex():
        return torch.sgn(v) * torch.relu(v.abs() - threshold)
    if torch.is_grad_enabled():  # The same values as below, with a far cheaper backward pass.
        sign = _compute_thresholded_sign(v, threshold)
        return (v * sign.abs()).addcmul(sign, -threshold)
    return v - clip_magnitude(v, threshold)


def clip_magnitude(v: Tensor, limit: Tensor) -> Tensor:
    """Return `v.clamp(-limit, limit)`, which is four times slower if `limit` broadcasts."""
    return v.minimum(limit).clamp_min_(-limit)


@torch.no_grad()
def _compute_thresholded_sign(v: Tensor, threshold: Tensor) -> Tensor:
    return soft_threshold(v, threshold).sign_()


def sum_per_sample(v: Tensor) -> Tensor:
    """Return the sum over each sample of the batch `v`."""
    return v.flatten(1).sum(1)


def compute_peaks(v: Tensor) -> Tensor:
    """Return the largest magnitude on the last axis, or 1 if it is zero, as a divisor of `v`.

    Squares of the quotient neither underflow nor overflow.
    """
    peaks = v.detach().abs().amax(-1, keepdim=True)
    return torch.where(peaks > 0, peaks, 1)


class Penalty(ABC):
    """The base class of penalties: a proximal map, and a value for the objective.

    Attributes
    ----------
    is_convex : bool
        Whether `solve` may use over-relaxation.
    is_separable : bool
        Whether the penalty is a sum over entries, so that `step` may differ between them.

    Examples
    --------
    >>> class Zero(trapfold.Penalty):
    ...     def __call__(self, v, step):
    ...         return v
    ...
    ...     def value(self, v):
    ...         return v.new_zeros(len(v))
    >>> trapfold.solve([[2.0]], [6.0], Zero(), trapfold.SquaredL2()).x.round(2)
    array([3.])
    """

    is_convex = True
    is_separable = True

    @abstractmethod
    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        """Return argmin value(z) + ‖z - v‖²/(2·step) for a batch `v`. `step` broadcasts to it."""

    @abstractmethod
    def value(self, v: Tensor) -> Tensor:
        """Return the penalty of each sample of the batch `v`."""


@dataclass(frozen=True)
class WeightedPenalty(Penalty):
    weight: float = 1.0

    def __post_init__(self) -> None:
        weight = self.weight.item() if isinstance(self.weight, Tensor) else self.weight
        check_number("weight", weight, allow_zero=True)
        object.__setattr__(self, "weight", float(weight))


class L1(WeightedPenalty):
    """The penalty weight·‖v‖₁, which promotes sparsity.

    Parameters
    ----------
    weight : float
        The non-negative factor.

    Raises
    ------
    InputError
        If `weight` is negative or not finite.

    Examples
    --------
    >>> trapfold.L1(1.0)(torch.tensor([[-3.0, 0.5]]), step=torch.tensor(1.0))
    tensor([[-2.,  0.]])
    """

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        return soft_threshold(v, self.weight * step)

    def value(self, v: Tensor) -> Tensor:
        return self.weight * sum_per_sample(v.abs())


class SquaredL2(WeightedPenalty):
    """The penalty weight·‖v‖²/2. As g, it is the least-squares data term.

    Parameters
    ----------
    weight : float
        The non-negative factor.

    Raises
    ------
    InputError
        If `weight` is negative or not finite.

    Examples
    --------
    >>> trapfold.SquaredL2(2.0).value(torch.tensor([[3.0, 4.0]]))
    tensor([25.])
    """

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        return v / (1 + self.weight * step)

    def value(self, v: Tensor) -> Tensor:
        return self.weight / 2 * sum_per_sample(v.abs().square())


@dataclass(frozen=True)
class ElasticNet(WeightedPenalty):
    """The penalty weight·(l1_ratio·‖v‖₁ + (1 - l1_ratio)·‖v‖²/2), as in scikit-learn.

    Parameters
    ----------
    weight : float
        The non-negative factor.
    l1_ratio : float
        The fraction of the l1 term, from 0 to 1.

    Raises
    ------
    InputError
        If a parameter is out of range.

    Examples
    --------
    >>> trapfold.ElasticNet(2.0, l1_ratio=0.5).value(torch.tensor([[3.0, -1.0]]))
    tensor([9.])
    """

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.l1_ratio <= 1:
            raise InputError(f"l1_ratio must be from 0 to 1, got l1_ratio={self.l1_ratio}")
        object.__setattr__(self, "l1_ratio", float(self.l1_ratio))

    def split_terms(self) -> tuple[L1, SquaredL2]:
        return L1(self.weight * self.l1_ratio), SquaredL2(self.weight * (1 - self.l1_ratio))

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        l1_term, l2_term = self.split_terms()
        return l2_term(l1_term(v, step), step)

    def value(self, v: Tensor) -> Tensor:
        l1_term, l2_term = self.split_terms()
        return l1_term.value(v) + l2_term.value(v)


@dataclass(frozen=True)
class GroupL1(WeightedPenalty):
    """The penalty weight·Σ‖v_group‖₂, over groups of entries on the last axis.

    Parameters
    ----------
    weight : float
        The non-negative factor.
    groups : int or array-like, optional
        The length of consecutive groups, or a label for each entry. By default, the whole axis is
        one group.

    Raises
    ------
    InputError
        If a parameter is invalid or, when applied, if `groups` does not match the last axis.

    Examples
    --------
    >>> trapfold.GroupL1(1.0, groups=2).value(torch.tensor([[3.0, 4.0, 0.0, 1.0]]))
    tensor([6.])
    """

    groups: Any = None
    is_separable = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups is None:
            return
        groups = to_numpy(self.groups)
        if groups.ndim == 1 and groups.size:
            groups = np.unique(groups, return_inverse=True)[1]
        elif groups.ndim or groups.dtype.kind not in "iu" or groups < 1:
            raise InputError(
                f"groups must be a positive integer or a label for each entry, got groups={groups}"
            )
        object.__setattr__(self, "groups", groups.tolist())

    def _compute_group_norms(self, v: Tensor) -> tuple[Tensor, Tensor]:
        """Return the norm of each group, and the group index of each entry."""
        size = v.shape[-1]
        groups = self.groups or size
        labels = groups if isinstance(groups, list) else [index // groups for index in range(size)]
        if len(labels) != size or (isinstance(groups, int) and size % groups):
            raise InputError(f"groups must partition an axis of {size}, got groups={groups}")
        indices = torch.tensor(labels, device=v.device)
        peaks = compute_peaks(v)
        squares = (v.abs() / peaks).square()
        sums = squares.new_zeros(*v.shape[:-1], max(labels) + 1)
        sums = sums.scatter_add(-1, indices.expand_as(v), squares)
        tiny = torch.finfo(sums.dtype).tiny
        return (peaks * sums.clamp_min(tiny).sqrt()).clamp_min(tiny), indices

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        norms, indices = self._compute_group_norms(v)
        return v * (torch.relu(norms - self.weight * step) / norms).index_select(-1, indices)

    def value(self, v: Tensor) -> Tensor:
        return self.weight * sum_per_sample(self._compute_group_norms(v)[0])


@dataclass(frozen=True)
class Box(Penalty):
    """The constraint low ≤ v ≤ high. In a complex problem, it also constrains v to be real.

    Parameters
    ----------
    low, high : float or array-like
        Each bound is a number, or an array with the shape of one sample.

    Raises
    ------
    InputError
        If the box has no finite point or, when applied, if a bound's shape does not match.

    Examples
    --------
    >>> trapfold.Box(0, 1)(torch.tensor([[-2.0, 3.0]]), step=torch.tensor(1.0))
    tensor([[0., 1.]])
    """

    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        low, high = (to_numpy(bound).astype(float) for bound in (self.low, self.high))
        if not np.all((low <= high) & (low < math.inf) & (high > -math.inf)):
            raise InputError(
                f"low and high must enclose a finite value, got low={low}, high={high}"
            )
        object.__setattr__(self, "low", low.tolist())
        object.__setattr__(self, "high", high.tolist())

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        real = v.real if v.is_complex() else v
        low, high = torch.broadcast_tensors(real.new_tensor(self.low), real.new_tensor(self.high))
        if low.shape != v.shape[max(1, v.ndim - low.ndim) :]:
            raise InputError(
                f"low and high must match a sample of shape {tuple(v.shape[1:])}, "
                f"got shape={tuple(low.shape)}"
            )
        return real.clamp(low, high).to(v.dtype)

    def value(self, v: Tensor) -> Tensor:
        is_infeasible = sum_per_sample(self(v, v) != v) > 0
        return torch.where(is_infeasible, math.inf, v.new_zeros((), dtype=v.dtype.to_real()))


@dataclass(frozen=True)
class NonNegative(Box):
    """The constraint v ≥ 0: a `Box` with no upper bound.

    Examples
    --------
    >>> trapfold.NonNegative()(torch.tensor([[-2.0, 3.0]]), step=torch.tensor(1.0))
    tensor([[0., 3.]])
    """

    high: Any = math.inf


class Garrote(WeightedPenalty):
    """The non-negative garrote: v - t²/v where |v| > t = weight·step, and 0 elsewhere.

    It has the threshold of `L1`, but less bias on large values. It is not convex, and it is the
    proximal map of `value` only at a step of 1.

    Parameters
    ----------
    weight : float
        The non-negative factor.

    Raises
    ------
    InputError
        If `weight` is negative or not finite.

    Examples
    --------
    >>> trapfold.Garrote(1.0)(torch.tensor([[4.0, 0.5]]), step=torch.tensor(1.0))
    tensor([[3.7500, 0.0000]])
    """

    is_convex = False

    def __call__(self, v: Tensor, step: Tensor) -> Tensor:
        threshold = self.weight * step
        shrunk = soft_threshold(v, threshold)
        magnitude = shrunk.abs() + torch.where(threshold > 0, threshold, 1)
        return shrunk.addcmul(shrunk, threshold / magnitude)

    def value(self, v: Tensor) -> Tensor:
        ratio = v.abs() / (2 * self.weight or 1)
        values = ratio.asinh() + ratio / (ratio + (1 + ratio**2).sqrt())
        return self.weight**2 * sum_per_sample(values)


PENALTIES: dict[str, type[Penalty]] = {
    cls.__name__: cls for cls in (L1, SquaredL2, ElasticNet, GroupL1, Box, NonNegative, Garrote)
}
