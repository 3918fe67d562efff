"""Every supported type of A gives the same results as the dense matrix."""

from functools import partial

import numpy as np
import pylops
import pytest
import torch
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from tests.helpers.problems import generate_dense_problem, solve_elastic_net
from trapfold import L1, Box, InputError, SquaredL2, UnfoldedLADMM, solve

A, B = generate_dense_problem(8, 12)
A_TENSOR = torch.tensor(A)


class MatrixPhysics(torch.nn.Module):
    """The interface of deepinv's linear physics."""

    def A(self, x):
        return x @ A_TENSOR.T.to(x)

    def A_adjoint(self, y):
        return y @ A_TENSOR.to(y)


def bind_matrix(matrix):
    return lambda v: torch.tensor(matrix).to(v) @ v if torch.is_tensor(v) else matrix @ v


OPERATORS = {
    "list": A.tolist(),
    "fortran": np.asfortranarray(A),
    "torch": A_TENSOR,
    "torch sparse": A_TENSOR.to_sparse(),
    "csr": sparse.csr_matrix(A),
    "coo": sparse.coo_array(A),
    "LinearOperator": aslinearoperator(A),
    "matvec": LinearOperator(A.shape, lambda x: A @ x, lambda y: A.T @ y),
    "1-D only": LinearOperator(A.shape, lambda x: (A * x).sum(1), lambda y: (A.T * y).sum(1)),
    "pylops": pylops.MatrixMult(A),
    "physics": MatrixPhysics(),
    "pair": (bind_matrix(A), bind_matrix(A.T)),
}
for_each_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


@for_each_operator
def test_solve_matches_elastic_net(operator):
    x = solve(operator, B, L1(), SquaredL2(), tol=1e-7).x
    np.testing.assert_allclose(x, solve_elastic_net(A, B, 1), atol=1e-5)


@for_each_operator
def test_network_output_and_gradient_match_dense_matrix(operator):
    def run_network(operator):
        b = torch.tensor(np.stack([B, B[::-1]]), dtype=torch.float32, requires_grad=True)
        x = UnfoldedLADMM(operator, L1(0.2), layers=4, weight="fixed")(b).x
        return x, *torch.autograd.grad(x.square().sum(), b)

    torch.testing.assert_close(run_network(operator), run_network(A), rtol=1e-3, atol=1e-4)


def test_solution_gradient_matches_closed_form():
    b = torch.tensor(B, requires_grad=True)
    solve(sparse.csr_array(A), b, SquaredL2(), SquaredL2(), tol=1e-9).x.sum().backward()
    expected = np.linalg.solve(A.T @ A + np.eye(12), A.T).sum(0)
    np.testing.assert_allclose(b.grad, expected, atol=1e-5)


def test_functions_may_mishandle_columns_and_overwrite_their_input():
    dct, idct = (partial(f, norm="ortho", overwrite_x=True) for f in (fft.dct, fft.idct))
    b = B.copy()
    x = solve(LinearOperator((8, 8), dct, idct, dtype=float), b, L1(0.1), Box(0, 0)).x
    np.testing.assert_allclose(x, fft.idct(B, norm="ortho"), atol=1e-3)
    np.testing.assert_array_equal(b, B)


def test_network_accepts_real_to_complex_operator():
    operator = pylops.signalprocessing.FFT(dims=8, real=True)
    x = UnfoldedLADMM(operator, L1(0.1), SquaredL2(), layers=100)(operator @ B).x
    np.testing.assert_allclose(x, np.sign(B) * (abs(B) - 0.1).clip(0), atol=1e-3)


def test_function_pair_receives_whole_image():
    expected = np.zeros((16, 16), complex)
    expected[3, 4], expected[9, 1] = 1, 2j
    mask = np.random.default_rng(0).random(expected.shape) < 0.4
    pair = (
        lambda x: mask * np.fft.fft2(x, norm="ortho"),
        lambda y: np.fft.ifft2(mask * y, norm="ortho"),
    )
    np.testing.assert_allclose(solve(pair, pair[0](expected), L1(0.1)).x, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        ((bind_matrix(A), bind_matrix(2 * A.T)), "adjoint does not match"),
        ((bind_matrix(A[:5]), bind_matrix(A.T)), "A returns shape"),
        (LinearOperator(A.shape, bind_matrix(A), bind_matrix(A.T[::-1])), "adjoint does not match"),
        (LinearOperator(A.shape, bind_matrix(A)), "rmatvec"),
        (sparse.csr_array(A * np.nan), "A has NaN"),
    ],
)
@pytest.mark.parametrize("run_solver", [solve, lambda operator, b: UnfoldedLADMM(operator)(b)])
def test_invalid_operator_raises_input_error(operator, message, run_solver):
    with pytest.raises(InputError, match=message):
        run_solver(operator, B)
