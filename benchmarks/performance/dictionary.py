"""Training time of the dictionary estimators, beside SPAMS and scikit-learn."""

import time
from functools import cache, partial

import numpy as np
from sklearn.neural_network import MLPClassifier

import trapfold
from benchmarks.baselines.sparse_coding import encode_with_spams, learn_atoms_with_spams
from benchmarks.harness.patches import ALPHA, ATOM_COUNT, compute_mean_objective, sample_patches
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times, time_call

BUDGET_INCREMENT = 2560
HIDDEN_SIZES = (500, 300, 200)
VALIDATION_COUNT = 10_000


def tabulate_patches(data, peer_budgets=(15_360, 30_720, 92_160), repeat_count=5):
    signals = sample_patches(data / "images/train400", 2 * max(peer_budgets))
    test_signals = sample_patches(data / "images/bsd68", 4000)

    def learn_atoms(patch_count):
        model = trapfold.DeepDictionaryLearning(ATOM_COUNT, alpha=ALPHA, max_iter=1, random_state=0)
        return model.fit(signals[:patch_count]).components_

    @cache
    def compute_test_objective(learn, patch_count):
        atoms = learn(patch_count)
        return compute_mean_objective(atoms, test_signals, encode_with_spams(atoms, test_signals))

    def learn_peer_atoms(patch_count):
        return learn_atoms_with_spams(signals[:patch_count], patch_count)

    rows, budget = [], BUDGET_INCREMENT
    for peer_budget in peer_budgets:
        target = compute_test_objective(learn_peer_atoms, peer_budget)
        while compute_test_objective(learn_atoms, budget) > target and budget < len(signals):
            budget += BUDGET_INCREMENT
        seconds, peer_seconds = measure_median_times(
            partial(learn_atoms, budget),
            partial(learn_peer_atoms, peer_budget),
            repeat_count=repeat_count,
            clock=time.process_time,
        )
        rows.append(
            {
                "SPAMS patches": peer_budget,
                "SPAMS objective": target,
                "SPAMS (s)": peer_seconds,
                "trapfold patches": budget,
                "trapfold objective": compute_test_objective(learn_atoms, budget),
                "trapfold (s)": seconds,
                "Speed-up": peer_seconds / seconds,
            }
        )
    return Table(
        title=f"Learning {ATOM_COUNT} atoms to the same test objective: CPU time",
        data="Centred, unit-norm 8×8 patches: `train400` for training, 4,000 of `bsd68` as test.",
        protocol=f"`DeepDictionaryLearning` with alpha={ALPHA} and one epoch, on the smallest "
        f"multiple of {BUDGET_INCREMENT:,} patches that reaches the peer's objective. Median of "
        f"{repeat_count} interleaved fits.",
        peer="`spams.trainDL`, with batches of 512.",
        rows=rows,
        formats={"SPAMS objective": ".5f", "trapfold objective": ".5f"},
    )


def tabulate_mnist(data, target_accuracy=0.98, epoch_counts=(3, 4, 5), max_peer_epoch_count=15):
    with np.load(data / "mnist/mnist.npz") as file:
        X, y = file["x_train"].reshape(-1, 784) / np.float32(255), file["y_train"]
    training = X[:-VALIDATION_COUNT], y[:-VALIDATION_COUNT]
    validation = X[-VALIDATION_COUNT:], y[-VALIDATION_COUNT:]

    def run_peer():
        model, seconds = MLPClassifier(HIDDEN_SIZES, random_state=0), 0.0
        run_epoch = partial(model.partial_fit, *training, classes=range(10))
        for epoch_count in range(1, max_peer_epoch_count + 1):
            seconds += time_call(run_epoch, time.process_time)[1]
            yield model, epoch_count, seconds

    def run_trapfold():
        for epoch_count in epoch_counts:
            model = trapfold.DeepDictionaryClassifier(
                HIDDEN_SIZES, max_iter=epoch_count, random_state=0
            )
            _, seconds = time_call(partial(model.fit, *training), time.process_time)
            yield model, epoch_count, seconds

    def build_row(runs):
        for model, epoch_count, seconds in runs:
            row = {
                "Method": f"`{type(model).__name__}`",
                "Epochs": epoch_count,
                "Accuracy": model.score(*validation),
                "Time (s)": seconds,
            }
            if row["Accuracy"] >= target_accuracy:
                break
        return row

    return Table(
        title=f"Training a classifier to {target_accuracy:.0%} validation accuracy: CPU time",
        data=f"MNIST's training set, of which the last {VALIDATION_COUNT:,} images validate. "
        "The classifier's defaults were chosen on those.",
        protocol="Layers of 784, 500, 300, 200 and 10. trapfold's learning rate decays to zero, "
        "so its time is that of the shortest complete fit that reaches the accuracy.",
        peer="scikit-learn's `MLPClassifier`, with Adam. "
        "A row below the target accuracy did not reach it.",
        rows=[build_row(run_peer()), build_row(run_trapfold())],
        formats={"Accuracy": ".2%", "Time (s)": ".1f"},
    )
