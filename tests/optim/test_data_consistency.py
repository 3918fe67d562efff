import numpy as np
import pytest
import torch

from trapfold import ConvergenceError
from trapfold.operators.base import Matrix
from trapfold.optim.data_consistency import (
    DataConsistency,
    check_residual,
    run_conjugate_gradients,
)


def sample_normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def solve_dense(matrix, b, v, weight):
    normal_matrix = matrix.mH @ matrix + weight * torch.eye(matrix.shape[1])
    return torch.linalg.solve(normal_matrix, (b @ matrix.conj() + weight * v).T).T


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_fit_matches_dense_solution_at_any_scale(dtype, scale):
    matrix, b, v = (sample_normal(*shape, dtype=dtype) for shape in ((6, 9), (3, 6), (3, 9)))
    fit = DataConsistency(Matrix(matrix), scale * b, 50, rtol=1e-12)
    x = fit(scale * v, 0.3, start=scale * v.flip(0))
    torch.testing.assert_close(x / scale, solve_dense(matrix, b, v, 0.3))


def test_exact_preconditioner_with_fast_normal_operator_converges_in_one_iteration():
    matrix, b, v = sample_normal(6, 9), sample_normal(3, 6), sample_normal(3, 9)
    normal_matrix, inputs = matrix.T @ matrix, []

    def apply_normal(x):
        inputs.append(x)
        return x @ normal_matrix

    def precondition(residual, weight):
        return residual @ torch.linalg.inv(normal_matrix + weight * torch.eye(9))

    fit = DataConsistency(Matrix(matrix), b, 50, 1e-6, apply_normal, precondition)
    torch.testing.assert_close(fit(v, 0.5), solve_dense(matrix, b, v, 0.5))
    assert len(inputs) == 1


def test_each_sample_stops_at_its_own_tolerance():
    diagonal = torch.stack([torch.ones(8), torch.ones(8), torch.logspace(0, 3, 8)]).double()
    right_side = sample_normal(3, 8) * torch.tensor([[0], [1], [1]])
    x = run_conjugate_gradients(lambda z: diagonal * z, 0 * right_side, right_side, 99, rtol=1e-10)
    torch.testing.assert_close(x, right_side / diagonal)


def test_single_precision_does_not_amplify_round_off_in_null_space():
    matrix = torch.tensor(np.random.default_rng(0).integers(0, 2, (40, 200))).double()
    b, v = sample_normal(1, 40), sample_normal(1, 200)
    x = DataConsistency(Matrix(matrix.float()), b.float(), 500, rtol=1e-5)(v.float(), 1e-9)
    expected = v + (b - v @ matrix.T) @ torch.linalg.pinv(matrix).T
    torch.testing.assert_close(x.double(), expected, atol=1e-2, rtol=0)


def test_residual_check_accepts_noise_and_reports_larger_residual():
    b = torch.ones(10)
    check_residual(0.5 * b, b, sigma=0.2)
    with pytest.raises(ConvergenceError, match=r"residual is 50\.0%.*noise level is 1\.0%"):
        check_residual(0.5 * b, b, sigma=0.01)
    with pytest.raises(ConvergenceError):
        check_residual(torch.nan * b, b, sigma=0.2)
