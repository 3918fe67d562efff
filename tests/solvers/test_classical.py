import numpy as np
import pytest
import sigpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.optimize import linprog, lsq_linear, nnls
from scipy.sparse.linalg import aslinearoperator

import trapfold
from tests.helpers.problems import (
    compute_l1_optimum,
    generate_dense_problem,
    generate_sparse_problem,
    solve_elastic_net,
)
from trapfold import L1, Box, ElasticNet, Garrote, GroupL1, NonNegative, SquaredL2, solve
from trapfold.operators.base import FunctionOperator

A, B = generate_dense_problem()
SCALES = st.integers(-8, 8).map(lambda exponent: 10.0**exponent)

# A Lasso with a matrix takes the active-set method, and one with an operator takes LADMM.
both_methods = pytest.mark.parametrize("wrap", [np.asarray, aslinearoperator])


def compute_l1_cost(A, b, x, alpha):
    return alpha * np.abs(x).sum() + np.abs(b - A @ x).sum()


def compute_lasso_cost(A, b, x, alpha):
    return alpha * np.abs(x).sum() + np.sum((b - A @ x) ** 2) / 2


def assert_lasso_optimal(A, b, x, alpha):
    expected = compute_lasso_cost(A, b, solve_elastic_net(A, b, alpha), alpha)
    assert compute_lasso_cost(A, b, x, alpha) == pytest.approx(expected, rel=5e-4)


def build_function_pair(matrix):
    return lambda x: matrix @ x, lambda y: matrix.conj().T @ y


@settings(max_examples=8)
@given(SCALES, SCALES, SCALES, st.integers(0, 99), st.sampled_from([0.3, 1.0, 4.0]))
def test_l1_matches_linear_program_at_any_scale(a_scale, b_scale, weight, seed, alpha):
    A, b = generate_dense_problem(12, 20, seed)
    x = solve(a_scale * A, b_scale * b, L1(weight * alpha * a_scale), L1(weight)).x
    cost = compute_l1_cost(A, b, x * a_scale / b_scale, alpha)
    assert cost == pytest.approx(compute_l1_optimum(A, b, alpha), rel=5e-4)


@both_methods
@settings(max_examples=12)
@given(SCALES, SCALES, SCALES, st.integers(0, 99), st.sampled_from([0.05, 1.0, 100.0]))
def test_lasso_matches_scikit_learn_at_any_scale(wrap, a_scale, b_scale, weight, seed, alpha):
    A, b = generate_dense_problem(*((30, 12) if seed % 2 else (12, 20)), seed)
    f = L1(weight * alpha * a_scale * b_scale)
    x = solve(wrap(a_scale * A), b_scale * b, f, SquaredL2(weight)).x
    assert_lasso_optimal(A, b, x * a_scale / b_scale, alpha)


@both_methods
def test_lasso_converges_with_column_norms_over_six_decades(wrap):
    A, b = generate_dense_problem(40, 10)
    A = A * np.logspace(-3, 3, 10)
    assert_lasso_optimal(A, b, solve(wrap(A), b, L1(0.01), SquaredL2()).x, 0.01)


@given(st.integers(0, 999), st.sampled_from([1e-5, 0.1, 3.0]), st.sampled_from([3, 12]))
def test_active_set_is_exact_with_dependent_columns(seed, alpha, row_count):
    A, b = generate_dense_problem(row_count, 20, seed)
    A = np.c_[A, A[:, :3], -2 * A[:, 3:5], A[:, 5] + A[:, 6], 0 * b]
    x = solve(A, b, L1(alpha), SquaredL2()).x
    slope = A.T @ (b - A @ x)
    np.testing.assert_allclose(slope[x != 0], alpha * np.sign(x[x != 0]), rtol=1e-7)
    assert abs(slope).max() <= alpha * (1 + 1e-7)


def test_samples_above_active_set_capacity_are_solved_iteratively():
    b = np.random.default_rng(0).standard_normal((5, 300)) * np.c_[[0.05, 10, 10, 10, 0.05]]
    solution = solve(np.eye(300), b, L1(0.1), SquaredL2())
    np.testing.assert_allclose(solution.x, b - b.clip(-0.1, 0.1), atol=5e-3)
    np.testing.assert_allclose(solution.x + solution.y, b, atol=5e-3)


@both_methods
@pytest.mark.parametrize("offset", [30, 1e4, 1e7])
def test_lasso_converges_with_common_column_mean(wrap, offset):
    A, noise = generate_dense_problem(50, 5)
    A = A + offset
    b = A @ [1, -1, 2, -2, 3] + 0.1 * noise
    x = solve(wrap(A), b, L1(0.1), SquaredL2()).x
    # The optimality conditions for the known signs, solved by QR decomposition.
    Q, R = np.linalg.qr(A)
    expected = np.linalg.solve(R, Q.T @ b - 0.1 * np.linalg.solve(R.T, [1, -1, 1, -1, 1]))
    np.testing.assert_allclose(x, expected, atol=2e-3)


@both_methods
def test_single_precision_converges_with_common_column_mean(wrap, monkeypatch):
    monkeypatch.setattr("trapfold.solvers.classical.MAX_DOUBLE_COST", 0)
    A, noise = generate_dense_problem(30, 6)
    A = (A + 1e3).astype("f")
    b = (A @ np.arange(6) + noise).astype("f")
    x = solve(wrap(A), b, L1(0.1), max_iterations=5000).x
    assert x.dtype == np.float32
    cost = compute_l1_cost(A.astype(float), b, x, 0.1)
    assert cost == pytest.approx(compute_l1_optimum(A, b, 0.1), rel=2e-3)


@pytest.mark.parametrize("column_scales", [1, np.logspace(-2, 2, 6)])
def test_l1_converges_with_common_column_mean(column_scales):
    A, noise = generate_dense_problem(30, 6)
    A = (A + 1e3) * column_scales
    b = A @ (np.arange(6) / column_scales) + noise
    cost = compute_l1_cost(A, b, solve(A, b, L1(0.1)).x, 0.1)
    assert cost == pytest.approx(compute_l1_optimum(A, b, 0.1), rel=5e-4)


@pytest.mark.parametrize(("x_phase", "row_phase"), [(1, 1), (1j, 1), (1, 1j)])
def test_basis_pursuit_recovers_signal_from_binary_patterns(x_phase, row_phase):
    rows = np.random.default_rng(0).permutation(256)[:100]
    matrix = row_phase * (hadamard(256)[rows] + 1) / 2
    expected = x_phase * np.bincount([3, 50, 101, 200], [1, 2, -1, 3], 256)
    forward_fn, adjoint_fn = build_function_pair(matrix)
    pair = forward_fn, adjoint_fn if x_phase == 1j else lambda y: adjoint_fn(y).real
    x = solve(pair, matrix @ expected, L1(), Box(0, 0), max_iterations=1000).x
    np.testing.assert_allclose(x, expected, atol=2e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e25])
@pytest.mark.parametrize("penalty_class", [L1, Garrote, lambda weight: GroupL1(weight, 2)])
def test_single_precision_result_is_independent_of_scale(penalty_class, scale):
    matrix, b = (array.astype("f") for array in generate_dense_problem(30, 10))
    pair = build_function_pair(matrix)
    expected = solve(pair, b, penalty_class(0.1), SquaredL2()).x
    x = solve(pair, b * np.float32(scale), penalty_class(0.1 * scale), SquaredL2()).x
    np.testing.assert_allclose(x / scale, expected, atol=3e-3)


@pytest.mark.parametrize("x_shape", [(40,), (5, 8), (2, 4, 5)])
@pytest.mark.parametrize("b_shape", [(20,), (4, 5)])
def test_x_and_b_may_have_different_numbers_of_axes(x_shape, b_shape):
    matrix = torch.tensor(A)
    operator = FunctionOperator(
        lambda x: (x.flatten(1) @ matrix.T.to(x)).unflatten(1, b_shape),
        lambda y: (y.flatten(1) @ matrix.to(y)).unflatten(1, x_shape),
    )
    b = np.outer([1, 2, 3, 4], B)
    for run_solver in (
        lambda A, b: solve(A, b, SquaredL2(), SquaredL2(), tol=1e-6),
        lambda A, b: trapfold.UnfoldedLADMM(A, layers=2, weight="fixed")(b),
    ):
        x = run_solver(operator, b.reshape(4, *b_shape)).x
        np.testing.assert_allclose(x, run_solver(A, b).x.reshape(4, *x_shape), atol=2e-3)


@pytest.mark.parametrize("batch_shape", [(), (2,)])
def test_sigpy_operator_accepts_one_sample_or_a_batch(batch_shape):
    operator = sigpy.linop.FFT((4, 6))
    b = np.broadcast_to(operator(np.eye(4, 6, dtype=complex)), (*batch_shape, 4, 6))
    expected = np.broadcast_to(np.eye(4, 6) / 2, b.shape)
    maps = SquaredL2(), SquaredL2()
    np.testing.assert_allclose(solve(operator, b, *maps).x, expected, atol=1e-3)
    network = trapfold.UnfoldedLADMM(operator, *maps, layers=40)
    np.testing.assert_allclose(network(b).x, expected, atol=1e-2)


def test_large_outlier_does_not_cause_early_stop():
    A, _ = generate_dense_problem(40, 5)
    b = A.sum(1)
    b[3] = 999_999
    np.testing.assert_allclose(solve(A, b, L1(0.1)).x, 1, atol=0.01)


@both_methods
def test_elastic_net_matches_scikit_learn(wrap):
    x = solve(wrap(A), B, ElasticNet(4, 0.3), SquaredL2(2), tol=1e-7).x
    np.testing.assert_allclose(x, solve_elastic_net(A, B, 2, 0.3), atol=1e-5)


def test_lasso_gradient_matches_implicit_differentiation():
    b = torch.tensor(B, requires_grad=True)
    solve(A, b, L1(2), SquaredL2(), tol=1e-9).x.sum().backward()
    columns = A[:, solve_elastic_net(A, B, 2) != 0]
    np.testing.assert_allclose(b.grad, np.linalg.pinv(columns).sum(0), atol=1e-4)


def test_complex_ridge_matches_normal_equations():
    matrix, b = A + 1j * A[::-1], B + 2j * B[::-1]
    expected = np.linalg.solve(matrix.conj().T @ matrix + 3 * np.eye(40), matrix.conj().T @ b)
    x = solve(matrix, b, SquaredL2(3), SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, expected, atol=1e-5)


def test_bounded_least_squares_matches_scipy():
    A, b = generate_dense_problem(30, 10)
    x = solve(A, b, NonNegative(), SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, nnls(A, b)[0], atol=1e-5)
    high = np.linspace(0, 0.2, 10)
    x = solve(A, b, Box(-0.05, high), SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, lsq_linear(A, b, (-0.05, high), "bvls").x, atol=1e-5)


def test_bounds_make_complex_solution_real():
    A, b = generate_dense_problem(30, 10)
    x = solve(A[:15] + 1j * A[15:], b[:15] + 1j * b[15:], NonNegative(), SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, nnls(A, b)[0], atol=1e-5)


def test_zero_box_as_g_solves_basis_pursuit():
    x = solve(A, B, L1(), Box(0, 0)).x
    expected = linprog(np.ones(80), A_eq=np.c_[A, -A], b_eq=B).fun
    assert np.abs(x).sum() == pytest.approx(expected, rel=5e-4)
    np.testing.assert_allclose(A @ x, B, atol=1e-3)


def test_complex_basis_pursuit_recovers_sparse_signal():
    matrix = A + 1j * generate_dense_problem(seed=1)[0]
    expected = np.zeros(40, complex)
    expected[[3, 9]] = 1 + 2j, -1j
    np.testing.assert_allclose(solve(matrix, matrix @ expected, g=Box(0, 0)).x, expected, atol=1e-3)


@pytest.mark.parametrize("groups", [4, np.repeat(list("abcdefghij"), 4)])
def test_group_lasso_satisfies_optimality_conditions(groups):
    x = solve(A, B, GroupL1(5, groups), SquaredL2(), tol=1e-7).x
    slopes, x_groups = (A.T @ (B - A @ x)).reshape(-1, 4), x.reshape(-1, 4)
    norms = np.linalg.norm(x_groups, axis=1)
    is_active = norms > 0
    assert 0 < is_active.sum() < 10
    expected = 5 * x_groups[is_active] / norms[is_active, None]
    np.testing.assert_allclose(slopes[is_active], expected, atol=1e-4)
    assert np.linalg.norm(slopes[~is_active], axis=1).max() <= 5


def test_garrote_has_less_bias_than_l1():
    A, _, x, _ = generate_sparse_problem(20, 60, 80, density=0.05)
    garrote_error, l1_error = (
        np.linalg.norm(solve(A, x @ A.T, f, SquaredL2()).x - x) for f in (Garrote(0.1), L1(0.1))
    )
    assert garrote_error < 0.7 * l1_error


class SoftThreshold(torch.nn.Module):
    def forward(self, v, step):
        return v.sign() * (v.abs() - 2 * step).relu()


@pytest.mark.parametrize("custom_map", [SoftThreshold(), SoftThreshold().forward])
def test_custom_map_matches_scikit_learn(custom_map):
    x = solve(A, B, custom_map, SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, solve_elastic_net(A, B, 2), atol=1e-5)


def test_custom_maps_converge_without_initial_beta_estimate():
    x = solve(A, 1e6 * B, SoftThreshold(), SoftThreshold()).x / 1e6
    assert compute_l1_cost(A, B, x, 1) == pytest.approx(compute_l1_optimum(A, B, 1), rel=5e-4)


@pytest.mark.parametrize("project", [torch.relu, torch.nn.PReLU(init=0), lambda v: v.clamp(min=0)])
@pytest.mark.parametrize("offset", [0, 20])
def test_map_without_step_parameter_matches_scipy(project, offset):
    A, b = generate_dense_problem(30, 10)
    x = solve(A + offset, b + offset, project, SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, nnls(A + offset, b + offset)[0], atol=1e-5)


@both_methods
def test_rows_are_solved_independently(wrap):
    rows = np.stack([B, 1e3 * B[::-1], 0 * B, 1e-6 * B])
    solution = solve(wrap(A), rows, L1(), SquaredL2())
    for row, x, y in zip(rows, solution.x, solution.y, strict=True):
        expected = compute_lasso_cost(A, row, solve(A, row, L1(), SquaredL2()).x, 1)
        assert compute_lasso_cost(A, row, x, 1) == pytest.approx(expected, rel=1e-3)
        assert np.linalg.norm(A @ x + y - row) <= 2e-4 * np.linalg.norm(row)


@both_methods
def test_single_precision_batch_of_several_chunks_is_optimal(wrap, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.CACHED_ENTRY_COUNT", 2**15)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    A, b, _, _ = generate_sparse_problem(300, 100, 150)
    x = solve(wrap(A.astype("f")), b.astype("f"), L1(0.2), SquaredL2()).x
    for row in (0, 150, 299):
        assert_lasso_optimal(A, b[row], x[row], 0.2)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2"])
def test_result_has_input_precision(dtype):
    b = (10 * B).astype(dtype)
    b.flags.writeable = False
    x = solve(A, b, L1(), SquaredL2()).x
    assert x.shape == (40,)
    assert x.dtype == np.dtype(dtype if dtype in ("f2", "f4") else "f8")


def test_tensor_input_returns_tensors():
    solution = solve(torch.tensor(A), torch.tensor(B[None]).float(), L1(), SquaredL2())
    assert solution.x.shape == (1, 40)
    assert solution.y.shape == (1, 20)
    assert solution.x.dtype == torch.float32


@pytest.mark.parametrize("g", [L1(), SquaredL2()])
def test_iteration_limit_warns(g):
    with pytest.warns(trapfold.ConvergenceWarning, match="1 of 1 samples"):
        solution = solve(A, B, g=g, max_iterations=5)
    assert not solution.converged
    assert solution.iterations == 5


def test_infeasible_problem_warns():
    with pytest.warns(trapfold.ConvergenceWarning):
        solve(A, B, Box(0, 1e-3), Box(0, 0), max_iterations=3000)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": B[:-1]}, r"b must be \(20,\)"),
        ({"b": B[:, None]}, "rows are samples"),
        ({"A": A[0]}, "must be a matrix"),
        ({"b": B * np.nan}, "b has NaN"),
        ({"A": A * np.inf}, "A has NaN or infinite"),
        ({"A": aslinearoperator(1e-18 * A), "b": B.astype("f")}, "magnitude of A must be"),
        ({"b": np.empty((0, 20))}, "b is empty"),
        ({"b": ["a"] * 20}, "must hold numbers"),
        ({"f": L1}, "f must be a function or a penalty"),
        ({"g": 0.5}, "got g=0.5"),
        ({"f": lambda v, step: v[:, :3]}, "f must return its input's shape"),
        ({"f": lambda v, t=1.0: v}, "name it `step`"),
        ({"f": GroupL1(1, 7)}, "got groups=7"),
        ({"f": Box(0, np.ones(7))}, "low and high must match"),
        ({"A": lambda x: A @ x}, "adjoint is needed"),
        ({"tol": -1.0}, "got tol=-1.0"),
        ({"max_iterations": 0}, "got max_iterations=0"),
        ({"beta": np.inf}, "got beta=inf"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, message):
    with pytest.raises(trapfold.InputError, match=message):
        solve(**{"A": A, "b": B} | arguments)
