"""MNIST classification by a deep dictionary (Tan et al., 2024, Figs. 5 and 6, Table 1)."""

from functools import partial

import numpy as np

from benchmarks.harness.results import Table
from trapfold import DeepDictionaryClassifier

VALIDATION_COUNT = 10_000
PENALISED_VARIABLES = {
    "none": (),
    "codes": ("code_alpha",),
    "dictionaries": ("dictionary_alpha",),
    "both": ("code_alpha", "dictionary_alpha"),
}
ACTIVATIONS = "sigmoid", "tanh", "leaky-relu", "relu", "elu", "soft-threshold"
PUBLISHED_ACCURACIES = {
    "none": (90.74, 96.51, 97.24, 97.97, 97.47, 81.87),
    "codes": (94.22, 97.41, 97.39, 98.12, 97.61, 97.64),
    "dictionaries": (94.26, 97.51, 97.36, 98.09, 97.60, 97.73),
    "both": (94.18, 97.48, 97.29, 98.10, 97.70, 97.83),
}
PUBLISHED_ALPHA = 1e-5
VALIDATION_DESCRIPTION = f"MNIST, with the last {VALIDATION_COUNT:,} training images held out."

build_classifier = partial(DeepDictionaryClassifier, (500, 300, 200), random_state=0)


def tabulate_defaults(data, image_count=None):
    training, test = _read_split(data, "train", image_count), _read_split(data, "test", image_count)
    classifiers = [build_classifier(random_state=seed).fit(*training) for seed in range(2)]
    return Table(
        title="MNIST test accuracy with default settings, in %",
        data="MNIST: 60,000 training and 10,000 test images.",
        protocol="Layers of 784-500-300-200-10, for ten epochs. The defaults were chosen on the "
        f"last {VALIDATION_COUNT:,} training images.",
        peer="Tan et al. (2024), Table 1: ReLU, with both l1 penalties.",
        rows=[
            {f"Seed {seed}": 100 * each.score(*test) for seed, each in enumerate(classifiers)}
            | {"Published": PUBLISHED_ACCURACIES["both"][ACTIVATIONS.index("relu")]}
        ],
    )


def tabulate_acceleration(data, image_count=None, epoch_count=4):
    training, validation = _read_validation_split(data, image_count)
    rows = []
    for name, accelerated in [("plain", False), ("accelerated", True)]:
        classifier = build_classifier(activation="sigmoid", accelerated=accelerated)
        row = {"Solver": name}
        for epoch in range(1, epoch_count + 1):
            classifier.partial_fit(*training, range(10))
            row[f"Epoch {epoch}"] = 100 * classifier.score(*validation)
        rows.append(row)
    return Table(
        title="MNIST validation accuracy with and without acceleration, in %",
        data=VALIDATION_DESCRIPTION,
        protocol="The `sigmoid` activation, trained by `partial_fit`.",
        peer="The publication plots 50 epochs.",
        rows=rows,
    )


def tabulate_penalty_weights(data, image_count=None, epoch_count=1):
    training, validation = _read_validation_split(data, image_count)
    rows = []
    for penalty, parameter_names in PENALISED_VARIABLES.items():
        for alpha in (1e-5, 1e-4, 1e-3) if parameter_names else (0,):
            classifier = _build_penalised_classifier(penalty, alpha, max_iter=epoch_count)
            classifier.fit(*training)
            entries = np.concatenate([matrix.ravel() for matrix in classifier.dictionaries_])
            rows.append(
                {
                    "l1 penalty on": penalty,
                    "Weight": alpha,
                    "Accuracy (%)": 100 * classifier.score(*validation),
                    "Zeros in the dictionaries": np.mean(entries == 0),
                }
            )
    return Table(
        title="MNIST validation accuracy by the weight of the l1 penalties",
        data=VALIDATION_DESCRIPTION,
        protocol=f"{epoch_count} epoch(s), with one seed.",
        peer=f"The published best weight is {PUBLISHED_ALPHA:.0e}.",
        rows=rows,
        formats={"Weight": ".0e", "Zeros in the dictionaries": ".0%"},
    )


def tabulate_activations(data, image_count=None, epoch_count=1):
    training, test = _read_split(data, "train", image_count), _read_split(data, "test", image_count)
    rows = []
    for penalty, published in PUBLISHED_ACCURACIES.items():
        build = partial(_build_penalised_classifier, penalty, PUBLISHED_ALPHA, max_iter=epoch_count)
        measured = [100 * build(activation=a).fit(*training).score(*test) for a in ACTIVATIONS]
        rows += [
            {"l1 penalty on": penalty, "Source": source}
            | {f"`{name}`": value for name, value in zip(ACTIVATIONS, accuracies, strict=True)}
            for source, accuracies in [("measured", measured), ("published", published)]
        ]
    return Table(
        title="MNIST test accuracy by hidden activation, in %",
        data="MNIST: 60,000 training and 10,000 test images.",
        protocol=f"{epoch_count} epoch(s), with one seed and a penalty weight of "
        f"{PUBLISHED_ALPHA:.0e}. The output keeps its default activation.",
        peer="Tan et al. (2024), Table 1.",
        rows=rows,
    )


def _read_split(data, split, image_count):
    """Return the pixels in [0, 1] as rows, and the labels."""
    with np.load(data / "mnist" / "mnist.npz") as archive:
        images, labels = archive[f"x_{split}"][:image_count], archive[f"y_{split}"][:image_count]
    return images.reshape(len(images), -1) / np.float32(255), labels


def _read_validation_split(data, image_count):
    arrays = _read_split(data, "train", None)
    training = [array[:-VALIDATION_COUNT][:image_count] for array in arrays]
    return training, [array[-VALIDATION_COUNT:][:image_count] for array in arrays]


def _build_penalised_classifier(penalty, alpha, **options):
    alphas = dict.fromkeys(PENALISED_VARIABLES[penalty], alpha)
    return build_classifier(**{"code_alpha": 0, "dictionary_alpha": 0} | alphas | options)
