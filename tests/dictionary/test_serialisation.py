from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import trapfold
from trapfold import DeepDictionaryClassifier as Classifier
from trapfold import DeepDictionaryLearning as Learning
from trapfold import DeepDictionaryRegressor as Regressor
from trapfold.io.model_file import read_model_file, write_model_file

VERSION_1_PATH = Path(__file__).parents[1] / "fixtures" / "deep-dictionary-v1.safetensors"
IRIS = load_iris()
X, LABELS = IRIS.data, IRIS.target_names[IRIS.target]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (Classifier((5, 4)), LABELS),
        (Classifier(random_state=np.random.RandomState(0)), LABELS.astype(object)),
        (Classifier(fit_intercept=False), IRIS.target.astype(np.uint8) * 7),
        (Classifier(theta=np.float32(3)), IRIS.target > 0),
        (Regressor(ridge=(30, 40)), X[:, 0]),
        (Regressor(()), X[:, :1]),
        (Learning(3, hidden_sizes=(6,), transform_steps=5), None),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_loaded_estimator_matches_saved_one_and_resumes_training(model, y, dtype, tmp_path):
    model.set_params(max_iter=2).fit(X.astype(dtype), y).save(tmp_path / "model.safetensors")
    loaded = trapfold.load(tmp_path / "model.safetensors")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params() | {"random_state": None}
    for method in {"predict", "predict_proba", "transform"} & set(dir(model)):
        results = (getattr(estimator, method)(X) for estimator in (loaded, model))
        np.testing.assert_array_equal(*results, strict=True)
    assert loaded.partial_fit(X, y).loss_curve_[:-1] == model.loss_curve_


def test_version_1_file_classifies():
    model = trapfold.load(VERSION_1_PATH)
    assert model.feature_names_in_.tolist() == IRIS.feature_names
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert model.score(X, LABELS) > 0.95


def test_feature_names_are_saved(tmp_path):
    trapfold.load(VERSION_1_PATH).save(tmp_path / "copy")
    assert trapfold.load(tmp_path / "copy").feature_names_in_.tolist() == IRIS.feature_names


def test_saving_unfitted_estimator_raises(tmp_path):
    with pytest.raises(NotFittedError):
        Regressor().save(tmp_path / "model")


@pytest.mark.parametrize(
    "override",
    [
        {"kind": "eval"},
        {"kind": "learning"},
        {"parameters": {"theta": -1}},
        {"parameters": {"unknown": 1}},
        {"parameters": None},
        {"network": ["relu", "exec", True]},
        {"network": ["relu", "relu", False]},
        {"classes": ["a", "b"]},
        {"classes": ["a", "a", "b"]},
        {"label_type": "U99999999"},
        {"features": ["one"]},
        {"steps": "many"},
        {"weights.0": torch.zeros(3)},
        {"weights.0": torch.zeros(8, 5, dtype=torch.int64)},
        {"weights.1": torch.full((3, 9), torch.nan)},
        {"weights.3": torch.zeros(3, 4)},
        {"scaling.input": torch.zeros(2, 4)},
        {"scaling.output": torch.ones(2, 5)},
    ],
    ids=lambda override: next(iter(override)),
)
def test_corrupt_file_raises_file_format_error(override, tmp_path):
    tensors, record = read_model_file(VERSION_1_PATH)
    for name, value in override.items():
        (tensors if isinstance(value, torch.Tensor) else record)[name] = value
    write_model_file(tmp_path / "corrupt", tensors, record)
    with pytest.raises(trapfold.FileFormatError, match=r"^.*corrupt: the estimator.* are corrupt$"):
        trapfold.load(tmp_path / "corrupt")
