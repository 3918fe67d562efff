"""`solve`: the classical solver, which needs no training or tuning."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trapfold.core.arrays import Array, convert_to_input_precision
from trapfold.core.errors import ConvergenceWarning
from trapfold.core.validation import check_number
from trapfold.operators.adapters import (
    check_measurement_shape,
    convert_operator_and_data,
    is_deepinv_physics,
    is_function_pair,
    validate_operator,
)
from trapfold.operators.base import Matrix, Operator
from trapfold.optim.penalties import L1, ElasticNet, SquaredL2
from trapfold.optim.schemes import Problem
from trapfold.solvers.conditioning import FlatPenalty, flatten_operator, has_common_column_mean
from trapfold.solvers.maps import MapLike, convert_to_map
from trapfold.solvers.restarted import BatchResult, solve_restarted

MAX_DOUBLE_COST = 2**22  # Multiplications in Ax, below which float64 is no slower.


class Solution[T: Array](NamedTuple):
    """The result of `solve`.

    Attributes
    ----------
    x, y : ndarray or Tensor
        The minimiser, with the type and precision of b, and one sample for each of b's.
    converged : bool
        Whether every sample's `residual` is at most `tol`.
    iterations : int
        The iteration count of the slowest sample.
    residual : ndarray or Tensor
        Each sample's relative violation of the optimality conditions.

    Examples
    --------
    >>> solution = trapfold.solve(np.eye(2), np.array([3.0, 0.5]), g=trapfold.SquaredL2())
    >>> solution.x, solution.y, solution.converged
    (array([2., 0.]), array([1. , 0.5]), True)
    """

    x: T
    y: T
    converged: bool
    iterations: int
    residual: T


def solve[T: Array](
    A: Any,
    b: T,
    f: MapLike = None,
    g: MapLike = None,
    *,
    tol: float = 1e-4,
    max_iterations: int = 50_000,
    beta: float | None = None,
) -> Solution[T]:
    """Minimise f(x) + g(y) subject to Ax + y = b.

    The method is linearised ADMM. A Lasso or elastic net with a real matrix on the CPU is solved
    exactly by an active-set method instead, if its solution is sparse.

    Parameters
    ----------
    A : matrix or operator
        A dense or sparse matrix, a SciPy or PyLops `LinearOperator`, a deepinv physics, a
        `trapfold.Operator`, or a pair of functions (forward, adjoint).
    b : ndarray or Tensor
        One right-hand side, or one in each row. For a pair of functions, `b` is a single sample.
    f, g : Penalty or callable, optional
        A penalty such as `L1(0.5)`, or a proximal map as a function of (v, step); by default
        `L1()`.
    tol : float
        The relative residual at which a sample has converged.
    max_iterations : int
        The iteration limit.
    beta : float, optional
        A fixed penalty parameter for linearised ADMM, instead of the adaptive one.

    Returns
    -------
    Solution
        `x`, `y`, `converged`, `iterations` and `residual`.

    Raises
    ------
    InputError
        If a parameter is invalid, the shapes do not match, or the adjoint of `A` is wrong.
    FloatingPointError
        If the iteration diverges or overflows.

    Warns
    -----
    ConvergenceWarning
        If a sample reaches `max_iterations`. The result is then its best iterate.

    Examples
    --------
    The sparsest solution of an underdetermined system:

    >>> A = np.array([[1.0, 0.0, 1.0], [0.0, 1.0, 1.0]])
    >>> solution = trapfold.solve(A, np.array([2.0, 2.0]), trapfold.L1(), trapfold.Box(0, 0))
    >>> solution.x.round(2), solution.converged
    (array([0., 0., 2.]), True)
    """
    check_number("tol", tol)
    check_number("max_iterations", max_iterations)
    if beta is not None:
        check_number("beta", beta)
    max_iterations = max(1, int(max_iterations))
    operator, data = convert_operator_and_data(A, b)
    check_measurement_shape(data, operator)
    is_single = data.ndim < 2 or data.shape == operator.output_shape or is_function_pair(A)
    operator, batch, zero_x = _choose_precision(A, b, operator, data[None] if is_single else data)
    x_shape, y_shape = zero_x.shape[1:], batch.shape[1:]
    x_map, y_map = convert_to_map(f, "f"), convert_to_map(g, "g")
    flat_operator = flatten_operator(operator, x_shape, y_shape)
    flat_maps = FlatPenalty(x_map, x_shape), FlatPenalty(y_map, y_shape)

    def solve_iteratively(samples: Tensor) -> BatchResult:
        problem = Problem(flat_operator, samples.flatten(1), *flat_maps)
        return solve_restarted(problem, zero_x.flatten(1), tol, max_iterations, beta)

    needs_gradient = torch.is_grad_enabled() and any(
        isinstance(value, Tensor) and value.requires_grad for value in (A, b)
    )
    with torch.set_grad_enabled(needs_gradient):
        exact = None
        if beta is None and not needs_gradient:
            exact = _solve_if_lasso(Problem(operator, batch, x_map, y_map), max_iterations)
        x, y, residual, iteration_count = exact or solve_iteratively(batch)
        if exact and (pending := ~(residual <= tol)).any():
            x[pending], y[pending], residual[pending], iteration_count = solve_iteratively(
                batch[pending]
            )

    if unconverged_count := int((residual > tol).sum()):
        warnings.warn(
            f"{unconverged_count} of {len(batch)} samples did not converge within "
            f"max_iterations={max_iterations}: the residual is up to {residual.max():.1e}, "
            f"with tol={tol:.1e}",
            ConvergenceWarning,
            stacklevel=2,
        )

    def convert_result(result: Tensor) -> T:
        original = data if hasattr(b, "x") else b  # deepinv's TensorList is no array.
        return convert_to_input_precision(result[0] if is_single else result, original)

    x_result, y_result = map(convert_result, (x.unflatten(1, x_shape), y.unflatten(1, y_shape)))
    return Solution(
        x_result, y_result, not unconverged_count, iteration_count, convert_result(residual)
    )


def _choose_precision(
    A: object, b: object, operator: Operator, batch: Tensor
) -> tuple[Operator, Tensor, Tensor]:
    """Return the validated operator, the batch and one zero x, in the working precision.

    That is float64 where it is cheap, or where a common column mean amplifies rounding errors.
    A matrix-free operator gets float64 only if it computes in NumPy, which accepts mixed dtypes.
    """
    matrix = operator.matrix if isinstance(operator, Matrix) else None
    if matrix is not None and matrix.is_complex():
        batch = batch.to(batch.dtype.to_complex())

    def cast_operator(samples: Tensor) -> tuple[Operator, Tensor, Tensor]:
        cast = operator if matrix is None else Matrix(matrix.to(samples))
        return cast, samples, validate_operator(cast, samples)

    def promote_batch() -> Tensor:
        return batch.to(torch.promote_types(batch.dtype, torch.float64))

    if matrix is not None and batch.is_cpu and len(batch) * matrix.numel() < MAX_DOUBLE_COST:
        return cast_operator(promote_batch())
    result = cast_operator(batch)
    uses_numpy = not (isinstance(b, Tensor) or isinstance(A, Operator) or is_deepinv_physics(A))
    is_promotable = uses_numpy if matrix is None else batch.is_cpu
    if is_promotable and has_common_column_mean(result[0], batch):
        return cast_operator(promote_batch())
    return result


def _solve_if_lasso(problem: Problem, max_iterations: int) -> BatchResult | None:
    """Run the active-set method, or return None if it does not apply to `problem`."""
    operator, b, f, g = problem
    if not (isinstance(operator, Matrix) and b.is_cpu and b.is_floating_point()):
        return None
    l1_term, l2_term = f.split_terms() if type(f) is ElasticNet else (f, SquaredL2(0))
    if not (type(l1_term) is L1 and type(g) is SquaredL2 and l1_term.weight and g.weight):
        return None
    from trapfold.optim.active_set import MAX_COLUMN_COUNT, solve_lasso  # Numba imports slowly.

    if operator.matrix.shape[1] > MAX_COLUMN_COUNT:
        return None
    alpha, ridge = l1_term.weight / g.weight, l2_term.weight / g.weight
    x, residual, iteration_count = solve_lasso(operator.matrix, b, alpha, max_iterations, ridge)
    return BatchResult(x, b - operator.forward(x), residual, iteration_count)
