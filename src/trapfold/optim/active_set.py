"""An exact active-set method for the Lasso, compiled by Numba.

    min ½xᵀGx - cᵀx + alpha·‖x‖₁,   with G = AᵀA and c = Aᵀb

x is always optimal on its support. The entry with the largest gradient enters the support, along
the direction that keeps the other entries optimal, and an entry that reaches zero on the way
leaves it (Goldfarb and Idnani, 1983). This also covers linearly dependent columns. An iteration
costs O(columns × support size), whatever the condition number.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.devices import choose_chunk_size

type Floats = NDArray[np.float64]
type Indices = NDArray[np.int64]

MAX_SUPPORT_SIZE = 256  # The cost is cubic in it, so first-order methods are faster above it.
MAX_COLUMN_COUNT = 2048  # G then takes 32 MB.
MAX_CONSECUTIVE_FAILURES = 3  # The remaining rows are then assumed to be dense too.
MAGNITUDE_BITS = 2**63 - 1
EPSILON = float(np.finfo(np.float64).eps)

compile_kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def solve_lasso(
    matrix: Tensor, b: Tensor, alpha: float, max_iterations: int, ridge: float = 0.0
) -> tuple[Tensor, Tensor, int]:
    """Minimise ½‖b - Ax‖² + alpha·‖x‖₁ + ½ridge·‖x‖² for each row of the real CPU tensor `b`.

    Return x, each row's residual and the largest iteration count. A residual is the largest
    violation of the optimality conditions plus its rounding error, divided by `alpha`. It is large
    or NaN if the row reached a limit or was skipped, or if AᵀA is too ill-conditioned for float64.
    """
    matrix = matrix.double()
    gram = matrix.T @ matrix
    gram.diagonal().add_(ridge)
    solve_rows = partial(_solve_rows, gram.numpy(), alpha, max_iterations)
    x, residuals = b.new_empty(len(b), len(gram)), np.full(len(b), np.inf)
    thread_count, chunk_size = torch.get_num_threads(), choose_chunk_size(b, len(gram))
    iteration_counts: list[int] = []
    with ThreadPoolExecutor(thread_count) as pool:
        for start in range(0, len(b), chunk_size):
            rows = slice(start, start + chunk_size)
            buffer = b[rows].double() @ matrix
            shards = (np.array_split(v, thread_count) for v in (buffer.numpy(), residuals[rows]))
            iteration_counts += pool.map(solve_rows, *shards)
            x[rows] = buffer
    return x, torch.from_numpy(residuals).to(b.dtype), max(iteration_counts)


@compile_kernel
def _solve_rows(
    gram: Floats, alpha: float, max_iterations: int, rows: Floats, residuals: Floats
) -> int:
    """Replace each c in `rows` by its x, fill `residuals`, and return the top iteration count."""
    column_count = len(gram)
    capacity = min(column_count, MAX_SUPPORT_SIZE)
    # The upper Cholesky factor of G on the support, stored by columns, and one spare column.
    factor = np.empty((capacity + 1, capacity + 1))
    support, direction = np.empty(capacity + 1, np.int64), np.empty(capacity)
    correlation, slope = np.empty(column_count), np.empty(column_count)
    norms, max_norm = np.empty(column_count), 0.0
    for index in range(column_count):
        norms[index] = np.sqrt(gram[index, index])
        max_norm = max(max_norm, norms[index])

    max_count, failure_count = 0, 0
    for sample in range(len(rows)):
        x, size, iteration_count = rows[sample], 0, 0
        for index in range(column_count):
            correlation[index], x[index] = x[index], 0
        while True:
            entering = _compute_slope(gram, correlation, x, support, size, slope)
            rounding, support_error = 0.0, 0.0
            for position in range(size):
                index = support[position]
                rounding += EPSILON * max_norm * norms[index] * abs(x[index])
                support_error = max(support_error, abs(slope[index] - alpha * np.sign(x[index])))
            violation = abs(slope[entering]) - alpha
            is_optimal = not violation > rounding + support_error or x[entering] != 0
            if is_optimal or size == capacity or iteration_count == max_iterations:
                break
            sign = np.sign(slope[entering])
            size = _add_entry(gram, x, support, size, factor, direction, entering, sign, violation)
            iteration_count += 1
        residuals[sample] = (rounding + max(support_error, violation)) / alpha
        max_count = max(max_count, iteration_count)
        failure_count = 0 if is_optimal else failure_count + 1
        if failure_count == MAX_CONSECUTIVE_FAILURES:
            break
    return max_count


@compile_kernel
def _compute_slope(
    gram: Floats, correlation: Floats, x: Floats, support: Indices, size: int, slope: Floats
) -> int:
    """Write c - Gx to `slope`, and return the index of its largest magnitude."""
    for index in range(len(x)):
        slope[index] = correlation[index]
    for position in range(size):
        row = support[position]
        value = x[row]
        for index in range(len(x)):
            slope[index] -= value * gram[row, index]
    # The bit patterns of magnitudes have the same order, and integer reductions are vectorised.
    bits, max_bits, max_index = slope.view(np.int64), 0, 0
    for index in range(len(x)):
        max_bits = max(max_bits, bits[index] & MAGNITUDE_BITS)
    while bits[max_index] & MAGNITUDE_BITS != max_bits:
        max_index += 1
    return max_index


@compile_kernel
def _add_entry(
    gram: Floats,
    x: Floats,
    support: Indices,
    size: int,
    factor: Floats,
    direction: Floats,
    entering: int,
    sign: float,
    violation: float,
) -> int:
    """Increase |x[entering]| until its `violation` is zero, and return the new support size."""
    while True:
        column, curvature = factor[size], gram[entering, entering]
        for position in range(size):  # Forward substitution.
            total = gram[entering, support[position]]
            for other in range(position):
                total -= factor[position, other] * column[other]
            column[position] = total / factor[position, position]
            direction[position] = -sign * column[position]
            curvature -= column[position] ** 2
        curvature = max(curvature, EPSILON * gram[entering, entering])
        step, leaving = violation / curvature, -1
        for position in range(size - 1, -1, -1):  # Back substitution, and the first zero crossing.
            change = direction[position] = direction[position] / factor[position, position]
            for other in range(position):
                direction[other] -= factor[position, other] * change
            value = x[support[position]]
            if value * (value + step * change) < 0:
                step, leaving = -value / change, position

        x[entering] += sign * step
        for position in range(size):
            x[support[position]] += step * direction[position]
        if leaving < 0:
            column[size], support[size] = np.sqrt(curvature), entering
            return size + 1
        violation -= step * curvature
        x[support[leaving]] = 0
        size -= 1
        _remove_column(factor, support, size, leaving)


@compile_kernel
def _remove_column(factor: Floats, support: Indices, size: int, leaving: int) -> None:
    """Delete column `leaving`, and make the `size` others triangular by Givens rotations."""
    for position in range(leaving, size):
        support[position] = support[position + 1]
        for row in range(position + 2):
            factor[position, row] = factor[position + 1, row]
    for row in range(leaving, size):
        radius = np.sqrt(factor[row, row] ** 2 + factor[row, row + 1] ** 2)
        cosine, sine = factor[row, row] / radius, factor[row, row + 1] / radius
        for position in range(row, size):
            upper, lower = factor[position, row], factor[position, row + 1]
            factor[position, row] = cosine * upper + sine * lower
            factor[position, row + 1] = cosine * lower - sine * upper
