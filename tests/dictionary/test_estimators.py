import io
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_friedman1
from sklearn.decomposition import DictionaryLearning, sparse_encode
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.helpers.dictionaries import compute_recovery_rate, synthesise_signals
from trapfold import DeepDictionaryClassifier as Classifier
from trapfold import DeepDictionaryLearning as Learning
from trapfold import DeepDictionaryRegressor as Regressor
from trapfold import InputError

X, Y = load_digits(return_X_y=True)
X.flags.writeable = Y.flags.writeable = False


@parametrize_with_checks(
    [
        Classifier((16,), max_iter=20),
        Regressor((16,), max_iter=20),
        Learning(max_iter=2, transform_steps=10),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("load_table", [load_wine, load_breast_cancer])
def test_defaults_classify_unscaled_tables(load_table):
    assert (
        cross_val_score(Classifier(random_state=0), *load_table(return_X_y=True), cv=3).mean()
        > 0.92
    )


@pytest.mark.parametrize(
    ("value", "jitter"), [(0.3, 6e-17), (0.3, 1e-14), (1e12 / 3, 0), (1e12 / 3, 1e-4)]
)
def test_feature_that_is_constant_up_to_rounding_is_harmless(value, jitter):
    features, labels = load_wine(return_X_y=True)
    features = np.c_[features, value + jitter * (np.arange(len(labels)) % 2)]
    model = Classifier(max_iter=30, random_state=0).fit(features, labels)
    assert model.score(features.astype(np.float32), labels) > 0.95


def test_small_range_on_large_offset_is_informative():
    timestamps = 1.7e9 + np.arange(100.0)[:, None]
    labels = np.arange(100) < 50
    model = Classifier(max_iter=30, random_state=0).fit(timestamps, labels)
    assert model.score(timestamps, labels) > 0.9


def test_first_batch_of_rounding_error_does_not_set_scale():
    signals = (X[:200] / 16).astype(np.float32)
    model = Learning(16, random_state=0).partial_fit(1e-25 * signals)
    initial_score = model.score(signals)
    assert model.partial_fit(signals).score(signals) > initial_score


def test_defaults_fit_nonlinear_function_at_any_scale():
    inputs, y = make_friedman1(800, random_state=0)
    inputs, y = 5 + inputs * np.logspace(-4, 5, 10), 1e6 * y - 1e8
    model = Regressor(random_state=0).fit(inputs[:600], y[:600])
    assert model.score(inputs[600:], y[600:]) > 0.9  # A linear model has 0.75.


def test_grid_search_selects_informative_codes():
    steps = Learning(24, max_iter=2, transform_steps=20), Classifier(max_iter=15)
    pipeline = make_pipeline(*(step.set_params(random_state=0) for step in steps))
    search = GridSearchCV(pipeline, {"deepdictionarylearning__alpha": [1e3, 1]}, cv=2, refit=False)
    assert search.fit(X[:900], Y[:900]).best_index_ == 1
    assert search.best_score_ > 0.75


def test_partial_fit_learns_from_small_batches():
    classifier, learner = Classifier(random_state=0), Learning(32, alpha=1, random_state=0)
    initial_score = clone(learner).partial_fit(X[:20]).score(X[-100:])
    for rows in np.split(np.arange(3000) % 1500, 150):
        classifier.partial_fit(X[rows], Y[rows], classes=range(10))
        learner.partial_fit(X[rows])
    assert classifier.score(X[1500:], Y[1500:]) > 0.85
    assert learner.score(X[-100:]) > 0.7 * initial_score
    with pytest.raises(InputError, match=r"not in classes: \[11\]"):
        classifier.partial_fit(X[:1], [11])
    with pytest.raises(InputError, match="as in the first call"):
        classifier.partial_fit(X[:1], Y[:1], classes=[0, 1])
    with pytest.raises(InputError, match="classes must be passed"):
        Classifier().partial_fit(X, Y)
    with pytest.raises(InputError, match="y must have 1 columns"):
        Regressor().partial_fit(X[:9], Y[:9]).partial_fit(X[:9], X[:9, :2])


def test_unscaled_prediction_matches_dictionaries():
    inputs = (X[:200] / 16).astype(np.float32)
    model = Regressor((20,), activation="soft-threshold", fit_intercept=False, scale=False)
    first, last = model.set_params(max_iter=3).fit(inputs, inputs).dictionaries_
    hidden = inputs @ first.T
    predicted = model.predict(inputs)
    np.testing.assert_allclose(predicted, (hidden - hidden.clip(-0.1, 0.1)) @ last.T, atol=1e-5)
    assert predicted.dtype == np.float32
    assert model.intercepts_ == []


def test_dictionary_penalty_gives_exact_zeros():
    model = Classifier(dictionary_alpha=1e-2, random_state=0).fit(X, Y)
    assert np.mean(model.dictionaries_[0] == 0) > 0.2
    assert model.score(X, Y) > 0.9


@given(st.integers(0, 99), st.sampled_from([5, 30]), st.floats(0.05, 2), st.floats(-8, 8))
def test_linear_codes_solve_lasso_at_any_scale(seed, atom_count, alpha, exponent):
    signals, scale = np.random.default_rng(seed).normal(size=(40, 12)), 10**exponent
    model = Learning(atom_count, alpha=alpha * scale, max_iter=1, random_state=seed).fit(
        signals * scale
    )
    D, codes = model.components_, model.transform(signals * scale) / scale
    expected = sparse_encode(signals, D, algorithm="lasso_lars", alpha=alpha)
    optimum = np.mean(np.square(signals - expected @ D).sum(1) / 2 + alpha * abs(expected).sum(1))
    assert -model.score(signals * scale) / scale**2 == pytest.approx(optimum, rel=1e-4)
    assert np.mean((codes == 0) == (expected == 0)) > 0.98
    np.testing.assert_allclose(model.inverse_transform(codes), codes @ D, atol=1e-10)
    np.testing.assert_allclose(np.linalg.norm(D, axis=1), 1)


def test_learned_dictionary_is_stationary_for_scikit_learn():
    signals = X[:120] / 16
    model = Learning(6, alpha=0.3, fit_steps=20, random_state=0).fit(signals)
    start = {"dict_init": model.components_.copy(), "code_init": model.transform(signals)}
    peer = DictionaryLearning(6, alpha=0.3, max_iter=5, **start).fit(signals)
    assert peer.error_[-1] / len(signals) == pytest.approx(-model.score(signals), rel=2e-3)


@pytest.mark.parametrize(("output_activation", "alpha"), [("linear", 0.1), ("leaky-relu", 0.02)])
def test_one_layer_is_recovered_from_signals_alone(output_activation, alpha):
    true_atoms, _, signals = synthesise_signals(
        output_activation, seed=0, nonzero_count=3, sizes=(30, 24)
    )
    model = Learning(
        30, alpha=alpha, output_activation=output_activation, max_iter=30, random_state=0
    )
    assert compute_recovery_rate(true_atoms, model.fit(signals.numpy()).components_.T) >= 0.9


@pytest.mark.parametrize(
    ("atom_count", "batch_size", "expected"), [(None, "auto", 4), (256, "auto", 2), (256, 100, 11)]
)
def test_automatic_batch_size_follows_atom_count(atom_count, batch_size, expected):
    model = Learning(atom_count, batch_size=batch_size, max_iter=1).fit(X[:1024])
    assert model.n_steps_ == expected


def test_near_zero_samples_initialise_no_atoms():
    signals = np.vstack([X[:50] - X[:50].mean(1, keepdims=True), np.full((50, 64), 1e-7)])
    atoms = Learning(20, max_iter=1, random_state=0).fit(signals).components_
    assert abs(atoms.sum(1)).max() < 1  # A flat atom has 8.


def test_deep_codes_are_sparse_and_reconstruct_signals():
    model = Learning(32, hidden_sizes=(48,), alpha=1, max_iter=8, random_state=0).fit(X[:1500])
    codes = model.transform(X[1500:])
    assert [matrix.shape for matrix in model.dictionaries_] == [(48, 32), (64, 48)]
    assert np.mean(codes == 0) > 0.4
    assert np.square(model.inverse_transform(codes) - X[1500:]).mean() < 0.2 * X.var(0).mean()
    with pytest.raises(InputError, match="X must have n_components=32 columns"):
        model.inverse_transform(X)


@pytest.mark.parametrize("estimator_class", [Classifier, Regressor, Learning])
def test_fit_is_deterministic_and_preserves_global_random_state(estimator_class):
    def get_random_states():
        return np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    initial_states = get_random_states()
    dictionary, same_seed_dictionary, other_seed_dictionary = (
        estimator_class(max_iter=1, random_state=seed).fit(X[:300], Y[:300]).dictionaries_[0]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(dictionary, same_seed_dictionary)
    assert not np.array_equal(dictionary, other_seed_dictionary)
    assert get_random_states() == initial_states


@pytest.mark.parametrize("model", [Classifier((4,)), Learning(4, transform_steps=1)])
def test_peak_memory_is_below_data_size(model):
    pixels = np.random.default_rng(0).integers(256, size=(30_000, 200), dtype=np.uint8)
    tracemalloc.start()  # It traces NumPy arrays, which back the solver's tensors.
    model.set_params(max_iter=1, batch_size=500).fit(pixels, pixels[:, 0] % 2)
    model.score(pixels, pixels[:, 0] % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_divergence_raises_and_leaves_estimator_unfitted(dtype):
    model = Regressor(learning_rate=300, max_iter=1, random_state=0)
    with pytest.raises(InputError, match="diverged: decrease learning_rate"):
        model.fit(X.astype(dtype), Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_overflow_raises_but_constant_data_do_not():
    for model in Regressor(max_iter=1), Learning(max_iter=1):
        predict = getattr(model, "predict", None) or model.transform
        model.fit(np.zeros((5, 3), np.float32), np.zeros(5))
        assert not predict(np.zeros((1, 3))).any()
        with pytest.raises(InputError, match="overflows"):
            predict(np.full((1, 3), 1e300))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor(50), "hidden_sizes must be a tuple"),
        (Regressor((5, 0)), r"got hidden_sizes\[1\]=0"),
        (Regressor(activation="gelu"), "got activation='gelu'"),
        (Regressor(theta=0), "got theta=0"),
        (Regressor(ridge=(1, np.nan)), "got ridge=nan"),
        (Regressor(ridge=()), "ridge must be"),
        (Classifier(code_alpha=-1), "got code_alpha=-1"),
        (Classifier(batch_size=0.5), "got batch_size=0.5"),
        (Classifier(accelerated="no"), "accelerated must be True or False"),
        (Classifier(unit_atoms=True), "requires batch_size=None"),
        (Learning(0), "got n_components=0"),
        (Learning(alpha="1"), "got alpha='1'"),
    ],
)
def test_invalid_parameter_raises_input_error(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(X[:20], Y[:20])


def test_plot_shows_each_atom():
    model = Learning(4, max_iter=1).fit(X[:50])
    (figure := model.plot_atoms()).savefig(io.BytesIO(), dpi=10)
    atom, image = model.components_[1], figure.axes[0].images[0].get_array()
    np.testing.assert_allclose(2 * image[1:9, 10:18].ravel() - 1, atom / abs(atom).max(), atol=1e-9)
    filters = Classifier((9,), max_iter=1).fit(X[:50, :12], Y[:50])
    assert filters.plot_atoms().axes[0].images[0].get_array().shape == (9, 12)
    assert filters.plot_atoms((2, 2, 3), count=4).axes[0].images[0].get_array().shape == (7, 7, 3)
    with pytest.raises(InputError, match="with 64 entries"):
        model.plot_atoms((5, 5))
