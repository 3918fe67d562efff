import numpy as np
import pytest
import torch

from tests.helpers.scans import (
    build_radial_trajectory,
    compute_kspace,
    compute_samples,
    simulate_head,
)
from trapfold import NUFFT, dot_test, mri_mask
from trapfold.core.errors import InputError
from trapfold.operators.mri import CartesianSampling, SenseOperator, TrajectorySampling

SHAPE = 18, 15
MAGNITUDE, PHASE, MAPS = simulate_head(*SHAPE)
TRAJECTORY = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 30, 2)) * SHAPE
GRID = np.moveaxis(np.indices(SHAPE), 0, -1) - np.array(SHAPE) // 2
CPU = torch.device("cpu")


def test_nufft_equals_the_direct_sum():
    samples = NUFFT(SHAPE, TRAJECTORY).forward(torch.tensor(MAPS * PHASE))
    np.testing.assert_allclose(samples, compute_samples(MAPS * PHASE, TRAJECTORY), atol=1e-4)


def test_nufft_on_the_grid_equals_the_centred_fft():
    samples = NUFFT(SHAPE, GRID).forward(torch.tensor(MAGNITUDE).float())
    assert samples.dtype == torch.complex64
    np.testing.assert_allclose(samples, compute_kspace(MAGNITUDE), atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_nufft_gradient_equals_that_of_the_dense_matrix(dtype):
    operator = NUFFT(SHAPE, TRAJECTORY)
    matrix = torch.tensor(compute_samples(np.eye(270).reshape(-1, *SHAPE), TRAJECTORY)).flatten(1)
    x = torch.tensor(MAGNITUDE).to(dtype).requires_grad_()
    results = operator.adjoint(operator.forward(x)), x.flatten().to(matrix) @ matrix @ matrix.mH
    actual, expected = (torch.autograd.grad(result.abs().sum(), x)[0] for result in results)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "trajectory", "message"),
    [
        ((8,), TRAJECTORY, r"shape=\(8,\)"),
        (SHAPE, TRAJECTORY.T, r"shape=\(2, 30, 4\)"),
        (SHAPE, TRAJECTORY * np.nan, "must be finite"),
        ((15, 18), TRAJECTORY, r"must be \(15, 18\)"),
    ],
)
def test_nufft_rejects_invalid_arguments(shape, trajectory, message):
    with pytest.raises(InputError, match=message):
        NUFFT(shape, trajectory).forward(torch.ones(SHAPE))


@pytest.mark.parametrize("is_real", [False, True])
@pytest.mark.parametrize("is_cartesian", [False, True])
def test_sense_operator_has_consistent_adjoint_and_normal(is_cartesian, is_real):
    if is_cartesian:
        sampling = CartesianSampling(torch.tensor(mri_mask(SHAPE)).float()[None, None])
    else:
        sampling = TrajectorySampling(SHAPE, TRAJECTORY.reshape(-1, 2), CPU)
    operator = SenseOperator(sampling, torch.tensor(MAPS).reshape(1, 2, 3, *SHAPE), is_real)
    x = torch.tensor(np.random.default_rng(0).normal(size=(1, 2 if is_real else 4, *SHAPE)))
    assert dot_test(operator, x) < 1e-10
    expected = operator.adjoint(operator.forward(x))
    np.testing.assert_allclose(operator.apply_normal(x), expected, atol=1e-4)


def test_density_compensation_undoes_repeated_samples():
    sampling = TrajectorySampling(SHAPE, np.tile(GRID.reshape(-1, 2), (4, 1)), CPU)
    np.testing.assert_allclose(sampling.gains, 0.5, atol=1e-3)
    np.testing.assert_allclose(sampling.get_coverage(), 1, atol=1e-3)


def test_radial_coverage_is_full_only_at_the_centre():
    trajectory = build_radial_trajectory(32, 10).reshape(-1, 2)
    coverage = TrajectorySampling((32, 32), trajectory, CPU).get_coverage()[0, 0]
    assert float(coverage[0, 0]) == pytest.approx(1, abs=0.15)
    assert float(coverage[16, 16]) == pytest.approx(0, abs=0.05)
