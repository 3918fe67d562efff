"""Linear operators: a forward map and its adjoint, on batches whose first axis is the sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from trapfold.core.arrays import sample_seeded_noise
from trapfold.core.errors import InputError
from trapfold.core.linear_algebra import multiply_rows

POWER_ITERATION_COUNT = 60
NORM_MARGIN = 1.025  # Power iteration converges from below.


class Operator(ABC):
    """A linear map A on batches. Subclass it with `forward` and `adjoint`; see `dot_test`.

    Examples
    --------
    >>> class Flip(trapfold.Operator):
    ...     def forward(self, x):
    ...         return x.flip(1)
    ...
    ...     adjoint = forward
    >>> trapfold.dot_test(Flip(), torch.zeros(1, 8)) < 1e-5
    True
    """

    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    """The shapes of one sample, or None if the operator accepts several."""

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """Return Ax."""

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor:
        """Return Aᴴy, the product with the conjugate transpose."""


class Matrix(Operator):
    """A dense (m, n) matrix, applied to the last axis."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self.input_shape, self.output_shape = (matrix.shape[-1],), (matrix.shape[-2],)

    def forward(self, x: Tensor) -> Tensor:
        return multiply_rows(x, self.matrix)

    def adjoint(self, y: Tensor) -> Tensor:
        return multiply_rows(y, self.matrix.mH)


class Diagonal(Operator):
    """Multiplication by a tensor that broadcasts: zeros and ones make a mask, -1 makes -I."""

    def __init__(self, diagonal: Tensor) -> None:
        self.diagonal = diagonal

    def forward(self, x: Tensor) -> Tensor:
        return self.diagonal * x

    def adjoint(self, y: Tensor) -> Tensor:
        return self.diagonal.conj() * y


class Chain(Operator):
    """The composition that applies `inner`, then `outer`."""

    def __init__(self, outer: Operator, inner: Operator) -> None:
        self.outer, self.inner = outer, inner
        self.input_shape, self.output_shape = inner.input_shape, outer.output_shape

    def forward(self, x: Tensor) -> Tensor:
        return self.outer.forward(self.inner.forward(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(y))


class FunctionOperator(Operator):
    """An operator from two functions on batches."""

    def __init__(
        self,
        forward_fn: Callable[[Tensor], Tensor],
        adjoint_fn: Callable[[Tensor], Tensor],
        input_shape: tuple[int, ...] | None = None,
        output_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.forward_fn, self.adjoint_fn = forward_fn, adjoint_fn
        self.input_shape, self.output_shape = input_shape, output_shape

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_fn(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.adjoint_fn(y)


@torch.no_grad()
def estimate_operator_norm(operator: Operator, like: Tensor) -> float:
    """Return a tight upper estimate of ‖A‖₂ on inputs like `like`; 1 for the zero map."""
    v, norm = sample_seeded_noise(like, seed=0), 0.0
    for _ in range(POWER_ITERATION_COUNT):
        for apply_map in (operator.forward, operator.adjoint):
            v = apply_map(v)
            if not (norm := float(torch.linalg.vector_norm(v))):
                return 1.0
            v = v / norm
    return NORM_MARGIN * norm


@torch.no_grad()
def dot_test(operator: Operator, like: Tensor, *, tolerance: float | None = None) -> float:
    """Check the adjoint identity ⟨Au, v⟩ = ⟨u, Aᴴv⟩ on random u and v.

    Parameters
    ----------
    operator : Operator
        The operator A.
    like : Tensor
        A batch with the shape, dtype and device of the operator's input.
    tolerance : float, optional
        The largest accepted mismatch; by default the square root of the dtype's precision.

    Returns
    -------
    float
        The relative mismatch.

    Raises
    ------
    InputError
        If the mismatch exceeds `tolerance`, or the adjoint returns another shape than `like`.

    Examples
    --------
    >>> trapfold.dot_test(trapfold.Blur([[1, 2]]), torch.zeros(1, 8, 8)) < 1e-5
    True
    """
    if not (torch.is_tensor(like) and (like.is_floating_point() or like.is_complex())):
        raise InputError(
            "like must be a tensor of floating or complex type, "
            f"got {type(like).__name__} with dtype={getattr(like, 'dtype', None)}"
        )

    def compute_inner_product(left: Tensor, right: Tensor) -> Tensor:
        product = (left.conj() * right).sum()
        # A map from real to complex data is adjoint under the real inner product.
        return product if like.is_complex() else product.real

    u = sample_seeded_noise(like, seed=0)
    forward_u = operator.forward(u)
    v = sample_seeded_noise(forward_u, seed=1)
    adjoint_v = operator.adjoint(v)
    if adjoint_v.shape != u.shape:
        raise InputError(
            f"the adjoint returns shape {tuple(adjoint_v.shape)}, and like has {tuple(u.shape)}"
        )
    # For standard normal v, ⟨Au, v⟩ has the magnitude of ‖Au‖ at any vector length.
    scale = torch.linalg.vector_norm(forward_u) + torch.linalg.vector_norm(adjoint_v)
    difference = compute_inner_product(forward_u, v) - compute_inner_product(u, adjoint_v)
    precision = torch.finfo(like.dtype)
    mismatch = float(difference.abs() / (scale + precision.tiny))
    if not mismatch <= (precision.eps**0.5 if tolerance is None else tolerance):
        raise InputError(
            f"the adjoint does not match the forward map: relative mismatch {mismatch:.2g}"
        )
    return mismatch
