"""Loading of estimators. A model file holds only tensors and JSON, so loading runs no code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapfold.core.errors import FileFormatError
from trapfold.dictionary.estimators import (
    DeepDictionaryClassifier,
    DeepDictionaryLearning,
    DeepDictionaryRegressor,
)
from trapfold.dictionary.estimators.base import SCALING_KEYS, DeepDictionary
from trapfold.dictionary.estimators.scaling import Scaling
from trapfold.dictionary.network import Network

ESTIMATOR_CLASSES = {
    cls.stored_name: cls
    for cls in (DeepDictionaryClassifier, DeepDictionaryLearning, DeepDictionaryRegressor)
}


def build_estimator(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> DeepDictionary:
    """Build the fitted estimator from the `tensors` and `record` of a model file."""
    try:
        return _restore_estimator(tensors, record)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FileFormatError("the estimator's dictionaries or parameters are corrupt") from error


def _restore_estimator(tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> DeepDictionary:
    parameters: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in record["parameters"].items()
    }
    model = ESTIMATOR_CLASSES[record["kind"]](**parameters)
    weights = [tensors[f"weights.{layer}"] for layer in range(len(tensors) - len(SCALING_KEYS))]
    network = Network(weights, *record["network"])
    input_scaling, output_scaling = (Scaling(*tensors[key].numpy()) for key in SCALING_KEYS)
    sizes = [len(input_scaling.scale), *map(len, weights[:-1]), len(output_scaling.scale)]
    expected_shapes = list(zip(sizes[1:], sizes, strict=False))
    _check_consistency(
        {tensor.dtype for tensor in tensors.values()} in ({torch.float32}, {torch.float64}),
        all(tensor.ndim == 2 and tensor.numel() for tensor in tensors.values()),
        all(tensor.isfinite().all() for tensor in tensors.values()),
        [matrix.shape for matrix in network.dictionaries] == expected_shapes,
        (input_scaling.scale > 0).all() and (output_scaling.scale > 0).all(),
    )
    model.n_features_in_ = sizes[-1 if isinstance(model, DeepDictionaryLearning) else 0]
    model._set_initial_state(network, input_scaling, output_scaling, seed=0)
    model.loss_curve_ = [float(loss) for loss in record["losses"]]
    model.n_iter_ = len(model.loss_curve_)
    model.n_steps_ = max(0, int(record["steps"]))
    if record["features"] is not None:
        model.feature_names_in_ = np.array(record["features"], dtype=object)
        _check_consistency(model.feature_names_in_.shape == (model.n_features_in_,))
    if isinstance(model, DeepDictionaryClassifier):
        dtype = np.dtype(record["label_type"])
        _check_consistency(dtype.kind in "biufO" or dtype == "U")
        model.classes_ = np.array(record["classes"], dtype)
        _check_consistency(np.unique(model.classes_).shape == model.classes_.shape == (sizes[-1],))
    elif isinstance(model, DeepDictionaryRegressor):
        model._has_1d_target = bool(record["flat"]) and sizes[-1] == 1
    else:
        _check_consistency(not network.biased)
    return model


def _check_consistency(*conditions: object) -> None:
    if not all(conditions):
        raise FileFormatError("the estimator's tensors and header are inconsistent")
