"""The scikit-learn estimators."""

from trapfold.dictionary.estimators.learning import DeepDictionaryLearning
from trapfold.dictionary.estimators.supervised import (
    DeepDictionaryClassifier,
    DeepDictionaryRegressor,
)

__all__ = ["DeepDictionaryClassifier", "DeepDictionaryLearning", "DeepDictionaryRegressor"]
