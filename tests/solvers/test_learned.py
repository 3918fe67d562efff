import copy

import numpy as np
import pytest
import torch

import trapfold
from tests.helpers.problems import generate_sparse_problem, solve_elastic_net
from trapfold import L1, Box, Garrote, GroupL1, SquaredL2, UnfoldedLADMM
from trapfold.optim.schemes import SCHEMES

A, B, X, Y = generate_sparse_problem(1200, 30, 45, density=0.06)
TRAIN, TEST = slice(1000), slice(1000, None)


def compute_test_error(network):
    x = network(B[TEST]).x
    return np.sum((x - X[TEST]) ** 2) / np.sum(X[TEST] ** 2)


@pytest.fixture(scope="module")
def trained_network():
    return UnfoldedLADMM(A, Garrote(), Garrote(), layers=5).fit(
        B[TRAIN], X[TRAIN], Y[TRAIN], steps=99
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_untrained_layers_converge_to_optimum(scheme):
    network = UnfoldedLADMM(A, L1(0.2), SquaredL2(), scheme=scheme, layers=200, weight="fixed")
    np.testing.assert_allclose(network(B[0]).x, solve_elastic_net(A, B[0], 0.2), atol=5e-3)


@pytest.mark.parametrize(
    ("weight", "loss"), [("fixed", "last"), ("shared", "layers"), ("per-layer", None)]
)
def test_supervised_fit_reduces_test_error(weight, loss):
    network = UnfoldedLADMM(A, layers=4, weight=weight)
    initial_value = compute_test_error(network)
    network.fit(B[TRAIN], X[TRAIN], Y[TRAIN], steps=80, loss=loss)
    assert compute_test_error(network) < 0.6 * initial_value


def test_unsupervised_fit_approaches_optimum():
    def compute_cost(x):
        return 0.1 * np.abs(x).sum() + np.sum((B[TEST] - x @ A.T) ** 2) / 2

    optimum = compute_cost(np.array([solve_elastic_net(A, b, 0.1) for b in B[TEST]]))
    network = UnfoldedLADMM(A, L1(0.1), SquaredL2(), layers=4)
    initial_value = compute_cost(network(B[TEST]).x)
    final_value = compute_cost(network.fit(B[TRAIN], steps=100)(B[TEST]).x)
    assert 0 < final_value - optimum < 0.3 * (initial_value - optimum)


def test_fit_is_scale_invariant():
    def train_network(a_scale, x_scale):
        network = UnfoldedLADMM(a_scale * A, L1(a_scale), layers=3)
        return network.fit(a_scale * x_scale * B[TRAIN], x_scale * X[TRAIN], steps=30)

    unscaled, scaled = train_network(1, 1), train_network(2.0**-12, 2.0**20)
    np.testing.assert_allclose(scaled(2**8 * B[:9]).x / 2**20, unscaled(B[:9]).x, atol=0.02)


@pytest.mark.parametrize("scale", [1e-28, 1e25])
def test_single_precision_output_is_scale_invariant(scale):
    network = UnfoldedLADMM(A, layers=3)
    np.testing.assert_allclose(network(scale * B[:9]).x / scale, network(B[:9]).x, atol=1e-4)


def test_complex_equality_constraint_recovers_sparse_signal():
    matrix = A + 1j * A[::-1]
    network = UnfoldedLADMM(matrix, L1(), Box(0, 0), layers=200, weight="fixed")
    np.testing.assert_allclose(network(1j * X[0] @ matrix.T).x, 1j * X[0], atol=0.01)


def test_small_training_set_is_not_overfitted():
    network = UnfoldedLADMM(A, layers=4, weight="per-layer").fit(B[:200], X[:200], steps=200)
    training_error = np.sum((network(B[:200]).x - X[:200]) ** 2) / np.sum(X[:200] ** 2)
    assert compute_test_error(network) < 1.5 * training_error


def test_fit_is_reverted_if_validation_loss_increases(trained_network):
    with pytest.warns(trapfold.ConvergenceWarning, match="reverted"):
        network = copy.deepcopy(trained_network).fit(B[TRAIN], X[TRAIN], Y[TRAIN], steps=10, rate=3)
    np.testing.assert_array_equal(network(B).x, trained_network(B).x)


def test_layers_flag_returns_every_iterate(trained_network):
    layers, last = trained_network(B[:3], layers=True), trained_network(B[:3])
    assert layers.x.shape == (5, 3, 45)
    assert layers.y.shape == (5, 3, 30)
    assert last.x.dtype == np.float64
    np.testing.assert_array_equal(layers.x[-1], last.x)
    np.testing.assert_allclose(trained_network(B[2]).y, last.y[2], atol=1e-4)
    assert not trained_network(0 * B[0]).x.any()


def test_save_and_load_preserve_outputs_and_card(trained_network, tmp_path):
    trained_network.save(tmp_path / "net.safetensors")
    loaded = trapfold.load(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(loaded(B).x, trained_network(B).x)
    assert loaded.card == trained_network.card
    assert loaded.card["budget"]["steps"] == 99
    with pytest.raises(trapfold.InputError, match="another matrix A"):
        UnfoldedLADMM(-A, Garrote(), Garrote(), layers=5).load_weights(tmp_path / "net.safetensors")


@pytest.mark.parametrize(
    "network",
    [
        UnfoldedLADMM(A, GroupL1(0.1, np.arange(45) % 4), Box(-np.ones(30), np.inf), layers=3),
        UnfoldedLADMM(A + 1j * A[::-1], L1(0.1), layers=3),
        UnfoldedLADMM(A, trapfold.NonNegative(), trapfold.ElasticNet(2, 0.1), layers=3).double(),
    ],
    ids=["groups", "complex", "double"],
)
def test_other_configurations_train_and_load(network, tmp_path):
    network.fit(B[:50], X[:50], steps=3).save(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(trapfold.load(tmp_path / "net.safetensors")(B).x, network(B).x)


def test_custom_components_train_and_require_load_weights(tmp_path):
    def build_network():
        matrix = torch.tensor(A).float()
        pair = lambda x: matrix @ x, lambda y: matrix.T @ y
        return UnfoldedLADMM(pair, torch.nn.PReLU(), SquaredL2(), layers=2)

    b, path = torch.tensor(B[:16]).float(), tmp_path / "net.safetensors"
    network = build_network().fit(b, np.abs(X[:16]), steps=5, batch=4)
    assert network.f.function.weight.item() != 0.25
    network.save(path)
    with pytest.raises(trapfold.InputError, match="load_weights"):
        trapfold.load(path)
    torch.testing.assert_close(build_network().load_weights(path)(b).x, network(b).x)
    with pytest.raises(trapfold.InputError, match="other arguments"):
        UnfoldedLADMM(A).load_weights(path)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: UnfoldedLADMM(A, layers=0), "layers must be"),
        (lambda: UnfoldedLADMM(A, scheme="rk4"), "got scheme="),
        (lambda: UnfoldedLADMM(A, weight="free"), "got weight="),
        (lambda: UnfoldedLADMM((abs, abs), weight="shared"), "weight must be 'fixed'"),
        (lambda: UnfoldedLADMM(A)(B.T), "rows are samples"),
        (lambda: UnfoldedLADMM(A).fit(B[0]), "one sample in each row"),
        (lambda: UnfoldedLADMM(A).fit(B, Y), "x must have shape"),
        (lambda: UnfoldedLADMM(A).fit(B, X * np.nan), "x has NaN"),
        (lambda: UnfoldedLADMM(A).fit(B, y=Y), "y requires x"),
        (lambda: UnfoldedLADMM(A).fit(B, loss="last"), "needs ground truth"),
        (lambda: UnfoldedLADMM(A, torch.relu).fit(B), "to be penalties"),
        (lambda: UnfoldedLADMM(A).fit(B, steps=0), "got steps=0"),
        (lambda: UnfoldedLADMM(A).fit(B, batch=0), "got batch=0"),
        (lambda: UnfoldedLADMM(A).fit(1e-25 * B), "magnitude of b must be"),
        (lambda: UnfoldedLADMM(1e-25 * A), "magnitude of A must be"),
    ],
)
def test_invalid_argument_raises_input_error(function, message):
    with pytest.raises(trapfold.InputError, match=message):
        function()
