"""Conversion of users' matrices, functions and other libraries' operators to `Operator`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapfold.core.arrays import to_tensor
from trapfold.core.errors import InputError
from trapfold.operators.base import FunctionOperator, Matrix, Operator, dot_test

type Function = Callable[[Any], Any]
type Shape = tuple[int, ...]

ADJOINT_TOLERANCE = 1e-3  # Allows single precision inside a user's operator.


def wrap_external_functions(
    forward_fn: Function,
    adjoint_fn: Function,
    input_shape: Shape | None = None,
    output_shape: Shape | None = None,
) -> Operator:
    """Build a differentiable operator: each function serves as the gradient of the other."""
    return FunctionOperator(
        lambda x: _apply_linear(x, forward_fn, adjoint_fn),
        lambda y: _apply_linear(y, adjoint_fn, forward_fn),
        input_shape,
        output_shape,
    )


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, v: Tensor, function: Function, adjoint_fn: Function) -> Tensor:
        context.backward_functions = adjoint_fn, function
        result = function(v)
        dtype = v.dtype.to_complex() if result.is_complex() else v.dtype.to_real()
        return result.to(v.device, dtype, copy=True)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _apply_linear(gradients[0], *context.backward_functions), None, None


_apply_linear: Callable[..., Tensor] = _LinearFunction.apply


def convert_to_operator(source: Any, numpy: bool) -> Operator:
    """Convert any supported A. A function pair receives NumPy arrays if `numpy`, else tensors."""
    if isinstance(source, Operator):
        return source
    if is_deepinv_physics(source):
        return wrap_external_functions(source.A, source.A_adjoint)
    if is_function_pair(source):
        forward_fn, adjoint_fn = (_map_samples(function, numpy) for function in source)
        return wrap_external_functions(forward_fn, adjoint_fn)
    if hasattr(source, "oshape"):  # SigPy
        forward_fn, adjoint_fn = (_map_samples(linop, numpy=True) for linop in (source, source.H))
        return wrap_external_functions(
            forward_fn, adjoint_fn, tuple(source.ishape), tuple(source.oshape)
        )
    if hasattr(source, "rmatmat"):  # SciPy and PyLops
        row_count, column_count = source.shape
        try:
            source.rmatvec(np.zeros(row_count))
        except NotImplementedError as error:
            raise InputError("A has no adjoint; a LinearOperator needs rmatvec") from error
        forward_fn = _choose_product(source.matvec, source.matmat, column_count)
        adjoint_fn = _choose_product(source.rmatvec, source.rmatmat, row_count)
    elif hasattr(source, "tocsr"):  # SciPy sparse
        csr = source.tocsr()
        to_tensor(np.append(csr.data, 0), "A")
        forward_fn, adjoint_fn = _map_columns(csr.dot), _map_columns(csr.conj().T.tocsr().dot)
    elif isinstance(source, Tensor) and source.layout != torch.strided:
        coo = source.detach().to_sparse_coo().coalesce()
        forward_fn = _bind_sparse_matrix(coo)
        adjoint_fn = _bind_sparse_matrix(coo.t().conj_physical().coalesce())
    elif callable(source):
        raise InputError("A is a function, and its adjoint is needed too: pass (forward, adjoint)")
    else:
        matrix = to_tensor(source, "A")
        if matrix.ndim != 2:
            raise InputError(f"A must be a matrix, got shape={tuple(matrix.shape)}")
        return Matrix(matrix)
    return wrap_external_functions(forward_fn, adjoint_fn, (source.shape[1],), (source.shape[0],))


def convert_operator_and_data(source: Any, b: Any) -> tuple[Operator, Tensor]:
    """Convert A and b. The list of outputs of stacked deepinv physics becomes one vector."""
    if not (is_deepinv_physics(source) and isinstance(getattr(b, "x", None), list)):
        return convert_to_operator(source, numpy=not isinstance(b, Tensor)), to_tensor(b, "b")
    shapes = [part.shape[1:] for part in b.x]

    def concatenate_parts(tensor_list: Any) -> Tensor:
        return torch.cat([part.flatten(1) for part in tensor_list.x], 1)

    def apply_adjoint(y: Tensor) -> Tensor:
        parts = y.split([shape.numel() for shape in shapes], 1)
        return source.A_adjoint(
            type(b)([p.unflatten(1, s) for p, s in zip(parts, shapes, strict=True)])
        )

    operator = wrap_external_functions(lambda x: concatenate_parts(source.A(x)), apply_adjoint)
    return operator, to_tensor(concatenate_parts(b), "b")


def is_deepinv_physics(source: Any) -> bool:
    return hasattr(source, "A_adjoint")


def is_function_pair(source: Any) -> bool:
    return isinstance(source, tuple | list) and len(source) == 2 and all(map(callable, source))


def _map_samples(function: Function, numpy: bool) -> Function:
    """Apply `function` to a copy of each sample, because it may overwrite its input."""

    def apply_to_sample(v: Tensor) -> Tensor:
        return to_tensor(function(v.numpy(force=True).copy() if numpy else v.clone()), "A's result")

    return lambda batch: torch.stack([apply_to_sample(v) for v in batch])


def _map_columns(function: Function) -> Function:
    return lambda batch: to_tensor(function(batch.numpy(force=True).T.copy()).T, "A's result")


def _choose_product(matvec: Function, matmat: Function, input_size: int) -> Function:
    """Use `matmat` only if it agrees with `matvec`: users' functions often mishandle (n, 1)."""
    vectors = np.random.default_rng(0).standard_normal((2, input_size))
    with suppress(ValueError, IndexError):
        expected = np.stack([matvec(v.copy()) for v in vectors], 1)
        if np.linalg.norm(matmat(vectors.T.copy()) - expected) <= 1e-4 * np.linalg.norm(expected):
            return _map_columns(matmat)
    return _map_samples(matvec, numpy=True)


def _bind_sparse_matrix(matrix: Tensor) -> Function:
    def multiply_batch(batch: Tensor) -> Tensor:
        dtype = torch.promote_types(matrix.dtype, batch.dtype)
        return (matrix.to(batch.device, dtype) @ batch.to(dtype).T).T

    return multiply_batch


def get_matrix_shape(operator: Operator) -> Shape | None:
    """Return (m, n) if `operator` maps vectors of length n to vectors of length m."""
    match operator.output_shape, operator.input_shape:
        case (row_count,), (column_count,):
            return row_count, column_count
    return None


def check_measurement_shape(b: Tensor, operator: Operator) -> None:
    if (shape := get_matrix_shape(operator)) and (b.ndim not in (1, 2) or b.shape[-1] != shape[0]):
        raise InputError(
            f"b has shape {tuple(b.shape)} and A has {shape}, so b must be ({shape[0]},) or "
            f"(samples, {shape[0]}): rows are samples"
        )


@torch.no_grad()
def validate_operator(operator: Operator, b: Tensor) -> Tensor:
    """Check the shapes and the adjoint of `operator` on the batch `b`; return one x of zeros."""
    try:
        x = torch.zeros_like(operator.adjoint(b[:1]))
        output = operator.forward(x)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"A fails on a sample of shape {tuple(b.shape[1:])}: {error}") from error
    if output.shape != b[:1].shape:
        raise InputError(
            f"for one sample, A returns shape {tuple(output.shape)} and b has {tuple(b[:1].shape)}"
        )
    dot_test(operator, x, tolerance=ADJOINT_TOLERANCE)
    return x
