"""Recovery of a known dictionary by deep dictionary learning (Tan et al., 2024, Figs. 1 to 4)."""

from functools import partial
from itertools import islice

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.baselines import dictionary_learners as baselines
from benchmarks.harness.results import Table
from tests.helpers.dictionaries import (
    LAYER_SIZES,
    SAMPLE_COUNT,
    compute_recovery_rate,
    synthesise_signals,
)
from trapfold import DeepDictionaryLearning
from trapfold.dictionary.fullbatch import train_full_batch
from trapfold.dictionary.lifted import Settings
from trapfold.dictionary.network import Network

ITERATION_COUNT = 300
EARLY_ITERATION = 30  # Where the publication reports convergence.
THETAS = {"relu": 0.2, "leaky-relu": 0.4, "elu": 0.05, "softplus": 0.05, "tanh": 0.05}
LEAKY_SLOPE = 0.1
LASSO_ALPHA = 0.1
PROBLEMS = {
    "Linear": ("linear", (80, 50)),
    "One nonlinear layer": ("leaky-relu", (80, 50)),
    "Two layers": ("leaky-relu", LAYER_SIZES),
}


def tabulate_known_codes(data, seed_count=5, activations=tuple(THETAS)):
    cases = [(activation, 5) for activation in activations] + [("relu", 3), ("relu", 10)]
    rows = []
    for activation, nonzero_count in cases:
        plain, accelerated = (
            np.array(
                [
                    _fit_known_codes(activation, seed, is_accelerated, nonzero_count)
                    for seed in range(seed_count)
                ]
            )
            for is_accelerated in (False, True)
        )
        rows.append(
            {
                "Activation": f"`{activation}`",
                "Nonzeros": nonzero_count,
                "Plain, at 300": plain[:, -1, 0].mean(),
                "Accelerated, at 30": accelerated[:, EARLY_ITERATION - 1, 0].mean(),
                "Accelerated, at 300": accelerated[:, -1, 0].mean(),
                "Final error": np.median(accelerated[:, -1, 1]),
            }
        )
    return Table(
        title="Atoms recovered when the codes are given, by iteration",
        data=f"Generated. {SAMPLE_COUNT:,} codes of 50 entries pass through dictionaries of 20×50 "
        "and 50×20.",
        protocol="An atom of the last dictionary is recovered at a cosine above 0.99. "
        f"Means over {seed_count} seeds; the error is the median relative squared error of the "
        "accelerated solver. Theta and the ridge were chosen for each activation on other seeds.",
        peer="Published: close to 100% for every activation, in about 30 iterations.",
        rows=rows,
        formats=dict.fromkeys(list(rows[0])[2:], ".0%") | {"Final error": ".0e"},
    )


def tabulate_unknown_codes(data, seed_count=3):
    linear, nonlinear = ["Linear", "Two layers"], ["One nonlinear layer", "Two layers"]
    learners = {
        "K-SVD": (baselines.learn_ksvd, linear),
        "MCP": (baselines.learn_mcp, linear),
        "GMC": (baselines.learn_gmc, linear),
        "SPAMS `trainDL`": (partial(baselines.learn_spams, alpha=LASSO_ALPHA), linear),
        "NL-KSVD": (partial(_learn_on_preactivations, baselines.learn_ksvd), nonlinear),
        "NL-MOD": (partial(_learn_on_preactivations, baselines.learn_mod), nonlinear),
        "Greedy deep dictionary learning": (baselines.learn_greedy, ["Two layers"]),
    }
    methods = {
        name: (partial(_fit_baseline, learn), problems)
        for name, (learn, problems) in learners.items()
    } | {"`DeepDictionaryLearning`": (_fit_estimator, PROBLEMS)}
    return Table(
        title="Atoms recovered from the signals alone",
        data="Generated. The one-layer problems have a 50×80 dictionary, and the activation is "
        "`leaky-relu`.",
        protocol=f"Recovery as above, averaged over {seed_count} seeds.",
        peer="SPAMS supplies `trainDL` and orthogonal matching pursuit. The other baselines are "
        "implemented here from their usual definitions, and are not checked against their "
        f"authors' code. They run {baselines.ITERATION_COUNT} iterations; those with pursuit are "
        "given the number of nonzeros, and the NL ones invert the activation.",
        rows=[
            {"Method": name}
            | {
                problem: _score_method(fit, problem, seed_count) if problem in problems else None
                for problem in PROBLEMS
            }
            for name, (fit, problems) in methods.items()
        ],
        formats=dict.fromkeys(PROBLEMS, ".0%"),
    )


def _fit_known_codes(activation, seed, accelerated, nonzero_count):
    """Return the recovered fraction and the relative squared error after each iteration."""
    true_atoms, codes, signals = synthesise_signals(activation, seed, nonzero_count)
    network = Network.random(LAYER_SIZES, activation, activation, gain=0.1, seed=1000 + seed)
    # With these activations, a large ridge keeps hidden atoms from becoming inactive.
    ridge = 4.0 if activation in ("relu", "softplus") else 1e-3
    settings = Settings(THETAS[activation], sweeps=10, ridge=ridge, accelerated=accelerated)
    errors = train_full_batch(network, settings, codes, signals, unit_atoms=True)
    power = float(signals.square().mean())
    return [
        (compute_recovery_rate(true_atoms, network.weights[-1].numpy()), error / power)
        for error in islice(errors, ITERATION_COUNT)
    ]


def _score_method(fit, problem, seed_count):
    activation, layer_sizes = PROBLEMS[problem]
    fractions = []
    for seed in range(seed_count):
        true_atoms, _, signals = synthesise_signals(activation, seed, sizes=layer_sizes)
        atoms = fit(signals.numpy(), activation, layer_sizes, seed)
        fractions.append(compute_recovery_rate(true_atoms, atoms))
    return np.mean(fractions)


def _fit_baseline(learn, signals, activation, layer_sizes, seed):
    """Start from the first signals, normalised."""
    columns = signals.T.astype(float)
    return learn(columns, normalize(columns[:, : layer_sizes[-2]], axis=0))


def _learn_on_preactivations(learn, signals, dictionary):
    return learn(np.minimum(signals, signals / LEAKY_SLOPE), dictionary)


def _fit_estimator(signals, activation, layer_sizes, seed):
    estimator = DeepDictionaryLearning(
        layer_sizes[0],
        hidden_sizes=layer_sizes[1:-1],
        output_activation=activation,
        activation=activation,
        alpha=LASSO_ALPHA if activation == "linear" else LASSO_ALPHA / 5,
        random_state=seed,
    )
    return estimator.fit(signals).components_.T
