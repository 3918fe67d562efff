"""The solver against its equations, with samples as columns, and against other solvers."""

import subprocess
import sys
from itertools import islice, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import fixed_quad
from scipy.special import expit
from sklearn.linear_model import Lasso

from tests.helpers.dictionaries import LAYER_SIZES, compute_recovery_rate, synthesise_signals
from trapfold import DeepDictionaryRegressor
from trapfold.dictionary.activations import ACTIVATIONS
from trapfold.dictionary.coding import encode_signals
from trapfold.dictionary.fullbatch import train_full_batch
from trapfold.dictionary.lifted import LiftedState, Settings
from trapfold.dictionary.minibatch import MiniBatch
from trapfold.dictionary.network import Network


def soft_threshold(v, threshold):
    return np.sign(v) * np.maximum(abs(v) - threshold, 0)


REFERENCE_ACTIVATIONS = {
    "linear": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "leaky-relu": lambda v: np.where(v > 0, v, 0.1 * v),
    "elu": lambda v: np.where(v > 0, v, np.exp(v) - 1),
    "softplus": lambda v: np.log1p(np.exp(v)),
    "tanh": np.tanh,
    "sigmoid": expit,
    "soft-threshold": lambda v: soft_threshold(v, 0.1),
}


def generate_problem(name, sample_count=30, seed=0, biased=False, gain=1.0):
    sizes, rng = (6, 9, 7, 4), np.random.default_rng(seed)
    options = {"biased": biased, "gain": gain, "seed": seed, "dtype": torch.float64}
    inputs, targets = (torch.tensor(rng.normal(size=(sample_count, size))) for size in (6, 4))
    return Network.random(sizes, name, name, **options), inputs, targets


class ReferenceSolver:
    def __init__(self, network, settings, inputs):
        self.name, self.settings, self.biased = network.activation, settings, network.biased
        self.rho, self.L = REFERENCE_ACTIVATIONS[self.name], 0.25 if self.name == "sigmoid" else 1
        self.A = [weight.numpy().copy() for weight in network.weights]
        self.forward(inputs)

    def append_ones(self, Z):
        return np.vstack([Z, np.ones(Z.shape[1])]) if self.biased else Z

    def forward(self, inputs):
        self.Z, self.V = [inputs.numpy().T], [None]
        for A in self.A:
            self.V.append(A @ self.append_ones(self.Z[-1]))
            self.Z.append(self.rho(self.V[-1]))

    def run_sweeps(self, S):
        A, Z, V, L, theta = self.A, self.Z, self.V, self.L, self.settings.theta
        for i in [3, 2, 1] * self.settings.sweeps:
            if i == 3:
                g, a = (Z[i] - S.numpy().T) / theta, 1 / (1 + L / theta)
            else:
                D = A[i][:, : len(Z[i])]
                g = D.T @ (self.rho(A[i] @ self.append_ones(Z[i])) - Z[i + 1])
                a = 1 / (1 + L**2 * np.linalg.norm(D, 2) ** 2)
            V[i] = (1 - a) * V[i] + a * (A[i - 1] @ self.append_ones(Z[i - 1]) - g)
            t = a * self.settings.code_alpha / theta
            V[i] = V[i] - t if self.name in ("softplus", "sigmoid") else soft_threshold(V[i], t)
            Z[i] = self.rho(V[i])

    def compute_direction(self, i, T, ridge):
        Z = self.append_ones(self.Z[i])
        H = Z @ Z.T + ridge * np.eye(len(Z))
        return (self.rho(T @ Z) - self.Z[i + 1]) @ Z.T @ np.linalg.inv(H) / self.L


def compute_momenta(count):
    mu = [1.0]
    for _ in range(count):
        mu.append((1 + np.sqrt(1 + 4 * mu[-1] ** 2)) / 2)
    return [(current - 1) / following for current, following in pairwise(mu)]


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("sample_count", "biased", "accelerated"), [(5, True, True), (30, False, False)]
)
def test_mini_batch_steps_match_equations(name, sample_count, biased, accelerated):
    network, inputs, targets = generate_problem(name, sample_count, biased=biased)
    settings = Settings(1.5, 2, (2, 3), 0.02, 0.1, accelerated=accelerated, boost=1.3)
    solver, reference = MiniBatch(network, settings), ReferenceSolver(network, settings, inputs)
    solver.estimate_norms = network.compute_norms
    W, M, t, beta = list(reference.A), [0, 0, 0], [0, 0, 0], 0.9 * accelerated
    for rate in 0.7, 0.4, 0.2:
        reference.forward(inputs)
        error = np.mean((reference.Z[-1] - targets.numpy().T) ** 2)
        assert solver.step(inputs, targets, rate) == pytest.approx(error)
        reference.run_sweeps(targets)
        for i, (s, ridge) in enumerate([(1.3 * rate, 2), (1.3 * rate, 3), (rate, 3)]):
            D, atoms = reference.compute_direction(i, reference.A[i], ridge), len(reference.Z[i])
            M[i] = beta * M[i] + D
            W[i] = W[i] - s * (D + beta * M[i])
            t[i] += s * 0.1 / (1.5 * reference.L * ridge)
            reference.A[i] = np.hstack([soft_threshold(W[i][:, :atoms], t[i]), W[i][:, atoms:]])
    for weight, expected in zip(network.weights, reference.A, strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-10)


@pytest.mark.parametrize("name", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("accelerated", [False, True])
def test_full_batch_iterations_match_equations(name, accelerated):
    network, inputs, targets = generate_problem(name, biased=True)
    settings = Settings(2, 3, 0.5, 0.01, 0, accelerated=accelerated)
    reference = ReferenceSolver(network, settings, inputs)
    errors = list(islice(train_full_batch(network, settings, inputs, targets), 4))
    assert errors == sorted(errors, reverse=True)  # So the momentum never restarts.
    weights = list(reference.A)
    for outer_momentum in compute_momenta(4):
        reference.run_sweeps(targets)
        previous_weights = list(weights)
        for i in range(3):
            A = T = reference.A[i]
            for momentum in compute_momenta(5):
                A, previous = T - reference.compute_direction(i, T, 0.5), A
                T = A + momentum * (A - previous)
            weights[i], reference.A[i] = (
                A,
                A + accelerated * outer_momentum * (A - previous_weights[i]),
            )
    for weight, expected in zip(network.weights, weights, strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-9)


@given(
    st.sampled_from(list(REFERENCE_ACTIVATIONS)),
    st.integers(0, 99),
    st.floats(0.05, 20),
    st.floats(0.3, 3),
)
def test_sweeps_decrease_lifted_objective(name, seed, theta, gain):
    network, inputs, targets = generate_problem(name, 5, seed, gain=gain)
    lifted = LiftedState(network, Settings(theta, code_alpha=0.01), inputs)

    def compute_divergence(v, u):
        """Return B(ρ(v), u), the integral of ρ - ρ(v) from v to u."""
        v, u = v.numpy()[..., None], u.numpy()[..., None]
        rho = REFERENCE_ACTIVATIONS[name]
        return fixed_quad(lambda t: (rho(v + t * (u - v)) - rho(v)) * (u - v), 0, 1, n=100)[0].sum()

    def compute_objective():
        divergence = sum(
            map(compute_divergence, lifted.variables, lifted.preactivations, strict=False)
        )
        l1_norm = sum(float(codes.abs().sum()) for codes in lifted.codes[1:])
        return (
            float((lifted.codes[-1] - targets).square().sum()) / 2
            + theta * divergence
            + 0.01 * l1_norm
        )

    values = [compute_objective()]
    for _ in range(4):
        lifted.sweep_layers(targets, network.compute_norms())
        values.append(compute_objective())
    assert values[-1] < values[0]
    assert (np.diff(values) < 1e-4 * values[0]).all()


def test_large_theta_and_ridge_give_backpropagation_gradient():
    network, inputs, targets = generate_problem("tanh")
    weights = [weight.clone().requires_grad_() for weight in network.weights]
    ((Network(weights, "tanh", "tanh")(inputs) - targets).square().sum() / 2).backward()
    MiniBatch(network, Settings(1e5, 300, 1e7, 0, 0, accelerated=False)).step(inputs, targets, 1e12)
    for initial, updated in zip(weights, network.weights, strict=True):
        np.testing.assert_allclose(initial.detach() - updated, initial.grad, atol=0.01)


def test_power_iteration_tracks_dictionary_norms():
    network, inputs, targets = generate_problem("relu", biased=True)
    solver, initial_norms = MiniBatch(network, Settings()), network.compute_norms()
    for step in range(60):
        solver.step(inputs, targets, 1 - step / 60)
    assert solver.estimate_norms() == pytest.approx(network.compute_norms(), rel=0.02)
    assert solver.estimate_norms() != pytest.approx(initial_norms, rel=0.1)


def test_code_penalty_gives_exact_zeros():
    network, inputs, targets = generate_problem("tanh")
    for alpha in 0, 0.5:
        lifted = LiftedState(network, Settings(code_alpha=alpha), inputs)
        lifted.sweep_layers(targets, network.compute_norms())
        assert [bool((codes == 0).any()) for codes in lifted.codes[1:]] == [alpha > 0] * 3


def test_full_batch_linear_layer_matches_lasso():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 8)) + rng.normal(size=(60, 1))
    y = X[:, :3] @ [2, -1, 0.5] + 4 + rng.normal(0, 0.3, 60)
    options = {"theta": 1, "ridge": 1, "code_alpha": 0, "scale": False, "batch_size": None}
    model = DeepDictionaryRegressor((), dictionary_alpha=3, max_iter=60, **options).fit(X, y)
    lasso = Lasso(2 * 3 / 60, tol=1e-12).fit(X, y)  # Lifting weights the error by θ/(1 + θ).
    np.testing.assert_allclose(model.dictionaries_[0][0], lasso.coef_, atol=1e-4)
    np.testing.assert_allclose(model.intercepts_[0], lasso.intercept_, atol=1e-4)
    np.testing.assert_array_equal(model.dictionaries_[0][0] == 0, lasso.coef_ == 0)
    assert (lasso.coef_ == 0).any()


def test_deep_linear_codes_match_weighted_lasso():
    network = Network.random((12, 8, 6), "linear", "linear", dtype=torch.float64)
    signals = torch.tensor(np.random.default_rng(0).normal(size=(3, 6)))
    codes = encode_signals(
        network, Settings(code_alpha=0), signals, 0.1, 400, network.compute_norms()
    ).codes[0]
    first, last = (weight.numpy() for weight in network.weights)
    whitening = np.linalg.inv(np.linalg.cholesky(np.eye(6) + last @ last.T))
    lasso = Lasso(0.1 / 6, fit_intercept=False, tol=1e-12, max_iter=10**5)
    expected = lasso.fit(whitening @ last @ first, whitening @ signals.numpy().T).coef_
    np.testing.assert_allclose(codes, expected, atol=1e-4)


def test_acceleration_recovers_dictionary_in_fewer_iterations():
    true_atoms, codes, signals = synthesise_signals("leaky-relu", seed=0)
    model = DeepDictionaryRegressor(
        LAYER_SIZES[1:2], activation="leaky-relu", output_activation="leaky-relu", random_state=0
    )
    model.set_params(theta=0.4, sweeps=5, ridge=1e-3, gain=0.1, batch_size=None, max_iter=100)
    model.set_params(fit_intercept=False, scale=False, unit_atoms=True)
    rates = []
    for accelerated in True, False:
        model.set_params(accelerated=accelerated).fit(codes.numpy(), signals.numpy())
        rates.append(compute_recovery_rate(true_atoms, model.dictionaries_[-1]))
        np.testing.assert_allclose(np.linalg.norm(model.dictionaries_[-1], axis=0), 1, rtol=1e-5)
    assert rates[0] == 1
    assert rates[1] < 0.8


def test_solver_does_not_import_scikit_learn():
    code = "import sys, trapfold.dictionary.minibatch, trapfold.dictionary.fullbatch;"
    subprocess.run([sys.executable, "-c", code + "assert 'sklearn' not in sys.modules"], check=True)
