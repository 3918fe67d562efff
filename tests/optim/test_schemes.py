import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from trapfold.operators.base import Diagonal, Matrix
from trapfold.optim.penalties import L1, SquaredL2
from trapfold.optim.schemes import SCHEMES, Problem, Scheme, State, StepSizes
from trapfold.optim.unfolded import Unfolded


def soft_threshold(v, threshold):
    return np.exp(1j * np.angle(v)) * np.maximum(abs(v) - threshold, 0)


def run_reference_algorithm(
    A, weights, b, x, h, thetas, etas, betas, *, accelerated, corrections, alpha
):
    """Yield the iterates of trapezoid LADMM for min alpha·‖x‖₁ + ‖y‖₁, on one vector."""
    y, multiplier = np.zeros_like(b), np.zeros_like(b)
    previous_x, previous_y, previous_multiplier = x, y, multiplier
    for W, theta, eta, beta in zip(weights, thetas, etas, betas, strict=True):
        if accelerated:
            x_bar = x + (x - previous_x) / (h * theta + 1)
            y_bar = y + (y - previous_y) / (h * eta + 1)
            multiplier_bar = multiplier + beta / (beta + h) * (multiplier - previous_multiplier)
            a, c, e = (1 + h * theta) / h**2, (1 + h * eta) / h**2, h**2 * beta / (beta + h)
        else:
            x_bar, y_bar, multiplier_bar = x, y, multiplier
            a, c, e = theta / h, eta / h, h * beta
        previous_x, previous_y, previous_multiplier = x, y, multiplier

        F_bar = -W.conj().T @ (multiplier_bar / beta + A @ x_bar + y_bar - b)
        x = soft_threshold(x_bar + beta / a * F_bar, alpha / a)
        for _ in range(corrections):
            F_end = -W.conj().T @ (multiplier_bar / beta + A @ x + y_bar - b)
            x = soft_threshold(x_bar + beta / (2 * a) * (F_bar + F_end), alpha / a)
        G_bar = -(multiplier_bar / beta + A @ x + y_bar - b)
        y = soft_threshold(y_bar + G_bar / c, 1 / (c * beta))
        for _ in range(corrections):
            G_end = -(multiplier_bar / beta + A @ x + y - b)
            y = soft_threshold(y_bar + (G_bar + G_end) / (2 * c), 1 / (c * beta))
        multiplier = multiplier_bar + e * (A @ x + y - b)
        yield x, y


def sample_normal(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def sample_unit_norm_matrix(row_count, column_count, dtype=torch.float64):
    matrix = sample_normal(row_count, column_count, dtype=dtype)
    return matrix / torch.linalg.matrix_norm(matrix, 2)


def build_perturbed_network(scheme, layer_count):
    network = Unfolded(scheme, layer_count).double()
    for seed, parameter in enumerate(network.parameters()):
        parameter.data += 0.3 * sample_normal(*parameter.shape, seed=seed)
    return network


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("corrections", [0, 1, 3])
@pytest.mark.parametrize("accelerated", [False, True])
def test_every_layer_matches_reference_algorithm(accelerated, corrections, dtype):
    A = sample_unit_norm_matrix(6, 9, dtype)
    weights = [A + 0.05 * sample_normal(6, 9, dtype=dtype, seed=k) for k in range(1, 6)]
    b, start = (
        3 * sample_normal(2, 6, dtype=dtype, seed=7),
        sample_normal(2, 9, dtype=dtype, seed=8),
    )
    network = build_perturbed_network(Scheme(corrections, accelerated), 5).requires_grad_(False)
    trajectory = network(Problem(Matrix(A), b, L1(0.3), L1()), start, [Matrix(W) for W in weights])

    scalars = [
        p.exp().numpy()
        for p in (network.log_h, network.log_theta, network.log_eta, network.log_beta)
    ]
    for sample in range(2):
        arrays = A.numpy(), [W.numpy() for W in weights], b[sample].numpy(), start[sample].numpy()
        reference = run_reference_algorithm(
            *arrays, *scalars, accelerated=accelerated, corrections=corrections, alpha=0.3
        )
        for x, y, (expected_x, expected_y) in zip(
            trajectory.x, trajectory.y, reference, strict=True
        ):
            np.testing.assert_allclose(x[sample], expected_x, atol=1e-12)
            np.testing.assert_allclose(y[sample], expected_y, atol=1e-12)
    assert trajectory.x[-1].any()
    assert trajectory.y[-1].any()


def test_scheme_names_map_to_corrections_and_acceleration():
    assert [(name, s.corrections, s.accelerated) for name, s in SCHEMES.items()] == [
        ("euler", 0, False),
        ("trapezoid", 1, False),
        ("a-euler", 0, True),
        ("a-trapezoid", 1, True),
    ]
    with pytest.raises(ValueError, match="scheme must be one of euler"):
        Scheme.from_name("rk4")


def test_many_corrections_solve_implicit_equation():
    A, b, f = sample_unit_norm_matrix(6, 9), 3 * sample_normal(1, 6, seed=1), L1(0.1)
    state = State.from_point(sample_normal(1, 9, seed=2), Matrix(A))
    h, theta, _, beta = steps = StepSizes(*torch.tensor([0.8, 1.5, 1.2, 0.9], dtype=torch.float64))
    x = Scheme(60, False).step(Problem(Matrix(A), b, f, L1()), steps, state).x
    mean_field = -((state.x + x) / 2 @ A.T - b) @ A
    torch.testing.assert_close(x, f(state.x + h * beta / theta * mean_field, h / theta))


@pytest.mark.parametrize(
    ("name", "beta"), [*((name, 1.0) for name in SCHEMES), ("euler", 3.0), ("trapezoid", 0.4)]
)
def test_untrained_steps_reach_linear_program_optimum(name, beta):
    A, b = sample_unit_norm_matrix(5, 8), sample_normal(1, 5, seed=1)
    network = Unfolded(SCHEMES[name], 1500).double().requires_grad_(False)
    network.log_beta += np.log(beta)
    network.log_theta += np.log(beta)
    x = network(Problem(Matrix(A), b, L1(0.4), L1()), torch.zeros(1, 8).double()).x[-1]

    constraints = np.hstack([A, -A, np.eye(5), -np.eye(5)])
    optimum = linprog([0.4] * 16 + [1.0] * 10, A_eq=constraints, b_eq=b[0].numpy()).fun
    assert float(0.4 * x.abs().sum() + (b - x @ A.T).abs().sum()) == pytest.approx(optimum, 1e-3)


@pytest.mark.parametrize("norm", [0.1, 1.0])
@pytest.mark.parametrize("name", SCHEMES)
def test_untrained_steps_are_stable_up_to_unit_norm(name, norm):
    A, b = norm * sample_unit_norm_matrix(5, 8), sample_normal(1, 5, seed=1)
    network = Unfolded(SCHEMES[name], 600).double().requires_grad_(False)
    x = network(Problem(Matrix(A), b, SquaredL2(), SquaredL2()), torch.zeros(1, 8).double()).x[-1]
    ridge = torch.linalg.solve(A.T @ A + torch.eye(8), A.T @ b[0])
    torch.testing.assert_close(x[0], ridge, atol=1e-4, rtol=0)


def test_split_model_converges_to_proximal_point():
    """A = -I and b = 0, with the data term as f and the prior as g."""
    data = 2 * sample_normal(1, 20)
    problem = Problem(
        Diagonal(-torch.ones(())), 0 * data, lambda v, step: (v + step * data) / (1 + step), L1(0.7)
    )
    trajectory = Unfolded(SCHEMES["a-trapezoid"], 200).double().requires_grad_(False)(problem, data)
    np.testing.assert_allclose(trajectory.x[-1], soft_threshold(data.numpy(), 0.7).real, atol=1e-8)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("name", SCHEMES)
def test_gradients_match_finite_differences(name, dtype):
    network = build_perturbed_network(SCHEMES[name], 3)
    names = [key for key, _ in network.named_parameters()]

    def compute_output(A, b, *scalars):
        inputs = Problem(Matrix(A), b, L1(0.1), L1(0.5)), b.new_zeros(1, 4)
        trajectory = torch.func.functional_call(
            network, dict(zip(names, scalars, strict=True)), inputs
        )
        return trajectory.x[-1], trajectory.y[-1]

    inputs = (
        sample_unit_norm_matrix(3, 4, dtype),
        2 * sample_normal(1, 3, dtype=dtype, seed=1),
        *network.parameters(),
    )
    assert torch.autograd.gradcheck(compute_output, [t.detach().requires_grad_() for t in inputs])
