"""Supervised dictionary learning: the first layer's codes and the signals are both known."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.core.validation import check_flag, check_number
from trapfold.dictionary.estimators.base import DeepDictionary, map_chunks
from trapfold.dictionary.estimators.scaling import (
    NumpyArray,
    Scaling,
    choose_working_dtype,
    get_torch_dtype,
)
from trapfold.dictionary.fullbatch import train_full_batch
from trapfold.dictionary.lifted import Settings
from trapfold.dictionary.network import Network

BOOST_SCALE = 3.0  # Times 1 + θ, because the sweeps correct 1/(1 + θ) of the output's error.
SOFTMAX_WEIGHT = 1e-3


@dataclass(eq=False, repr=False)
class SupervisedDictionary(DeepDictionary):
    hidden_sizes: Sequence[int] = (100,)
    _: KW_ONLY
    sweeps: int = 2
    boost: float | None = None
    gain: float = 0.75
    fit_intercept: bool = True
    scale: bool = True
    unit_atoms: bool = False

    @property
    def intercepts_(self) -> list[NumpyArray]:
        """Each layer's bias. The list is empty without `fit_intercept`."""
        check_is_fitted(self)
        return [weight[:, -1].numpy() for weight in self.network_.weights if self.network_.biased]

    def _get_atoms(self) -> NumpyArray:
        """Return the first layer's filters or the last layer's atoms, whichever are longer."""
        filters, atoms = self.dictionaries_[0], super()._get_atoms()
        return filters if filters.shape[1] > atoms.shape[1] else atoms

    def _build_settings(self) -> Settings:
        check_number("gain", self.gain)
        for name in ("fit_intercept", "scale", "unit_atoms"):
            check_flag(name, getattr(self, name))
        if self.unit_atoms and self.batch_size is not None:
            raise InputError(
                f"unit_atoms=True requires batch_size=None, got batch_size={self.batch_size}"
            )
        settings = super()._build_settings()
        boost = BOOST_SCALE * (1 + self.theta) if self.boost is None else self.boost
        return replace(settings, sweeps=self.sweeps, boost=boost)

    def _initialise_network(self, X: NumpyArray, output_scaling: Scaling) -> None:
        self._build_settings()
        seed = self._sample_seed()
        dtype = choose_working_dtype(X)
        network = Network.random(
            [X.shape[1], *self.hidden_sizes, len(output_scaling.scale)],
            self.activation,
            self.output_activation,
            biased=bool(self.fit_intercept),
            gain=self.gain,
            seed=seed,
            dtype=get_torch_dtype(dtype),
        )
        input_scaling = Scaling.from_scalar(X.shape[1], dtype)
        if self.scale:
            input_scaling = Scaling.from_ranges(X, dtype, centre=network.biased)
        self._set_initial_state(network, input_scaling, output_scaling, seed)

    def _encode_targets(self, y: NumpyArray) -> Tensor:
        return self.output_scaling_.normalise(y)

    def _train_network(self, X: NumpyArray, y: NumpyArray, is_partial: bool) -> Self:
        def run_step(indices: NumpyArray, learning_rate: float) -> float:
            inputs = self.input_scaling_.normalise(X[indices])
            return self._solver.step(inputs, self._encode_targets(y[indices]), learning_rate)

        if self.batch_size is None:
            data = self.input_scaling_.normalise(X), self._encode_targets(y)
            errors = train_full_batch(self.network_, self._build_settings(), *data, self.unit_atoms)
            self._record_training(islice(errors, self._choose_epoch_count(1, is_partial)))
        else:
            self._record_training(self._run_epochs(run_step, len(X), is_partial))
        return self


@dataclass(eq=False, repr=False)
class DeepDictionaryRegressor(RegressorMixin, SupervisedDictionary):  # type: ignore[misc]
    """Fit y ≈ ρ(A[n]…ρ(A[1]·x)) with l1 penalties on every layer, without backpropagation.

    Parameters
    ----------
    hidden_sizes : sequence of int
        The widths of the hidden layers, starting from x.
    activation, output_activation : str
        The function ρ of the hidden layers and of the last one: "linear", "relu", "leaky-relu"
        (slope 0.1), "elu", "softplus", "tanh", "sigmoid" or "soft-threshold" (at 0.1).
    code_alpha, dictionary_alpha : float
        The l1 weights on each layer's output and dictionary, relative to a loss summed over a
        batch.
    theta : float
        The weight of the coupling between a layer's codes and its preactivations.
    ridge : float or sequence of float
        The damping of the dictionary steps, for all layers or for each; the last one repeats.
    accelerated : bool
        Whether the dictionary steps have momentum.
    learning_rate : float
        Decays to 0 during `fit`. `partial_fit` divides it by 1 + steps/500.
    batch_size : int or None
        The number of samples in a step. None selects the full-batch solver.
    max_iter : int, optional
        The number of epochs; by default 10, or enough for 300 steps.
    sweeps : int
        The number of passes over the codes before each dictionary step.
    boost : float, optional
        Multiplies the learning rate of every layer but the last; by default 3·(1 + `theta`).
    gain : float
        The initial dictionaries have the standard deviation gain·√(2/(rows + columns)).
    fit_intercept : bool
        Whether each layer has an unpenalised bias.
    scale : bool
        Whether to scale each feature, and each target of a linear output, to a range of 1.
    unit_atoms : bool
        Whether to keep the last dictionary's atoms at norm 1. Requires `batch_size=None`.
    random_state : int or RandomState, optional
        The seed of the initial dictionaries and of the sample order.

    Attributes
    ----------
    dictionaries_, intercepts_ : list of ndarray
        Each layer's (outputs, atoms) matrix and bias. They act on scaled data.
    loss_curve_ : list of float
        Each epoch's mean squared error, on scaled data.

    Raises
    ------
    InputError
        From `fit`, if a parameter is invalid or training diverges.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = trapfold.DeepDictionaryRegressor(max_iter=100, random_state=0).fit(X, abs(X[:, 0]))
    >>> model.score(X, abs(X[:, 0])) > 0.9
    True
    """

    stored_name = "regressor"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network on the rows of `X` and `y`, and return the estimator."""
        return self._fit_samples(X, y, reset=True, is_partial=False)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train for one epoch on `X` and `y`. The first call determines the scaling."""
        return self._fit_samples(X, y, reset=not self.__sklearn_is_fitted__(), is_partial=True)

    def predict(self, X: ArrayLike) -> NumpyArray:
        """Return the predicted targets of the rows of `X`."""
        y = self._run_network(self._validate_samples(X))
        return y[:, 0] if self._has_1d_target else y

    def _fit_samples(self, X: Any, y: Any, reset: bool, is_partial: bool) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, reset=reset)
        targets = check_array(y, ensure_2d=False, input_name="y").reshape(len(X), -1)
        if reset:
            self._has_1d_target = y.ndim == 1
            dtype = choose_working_dtype(X)
            output_scaling = Scaling.from_scalar(targets.shape[1], dtype)
            if self.scale and self.output_activation == "linear":
                output_scaling = Scaling.from_ranges(targets, dtype, centre=self.fit_intercept)
            self._initialise_network(X, output_scaling)
        elif targets.shape[1] != (column_count := len(self.output_scaling_.scale)):
            raise InputError(
                f"y must have {column_count} columns, as in the first call; got shape={y.shape}"
            )
        return self._train_network(X, targets, is_partial)

    def _build_record(self) -> dict[str, Any]:
        return super()._build_record() | {"flat": self._has_1d_target}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class DeepDictionaryClassifier(ClassifierMixin, SupervisedDictionary):  # type: ignore[misc]
    """Fit one-hot labels ≈ ρ(A[n]…ρ(A[1]·x)) with l1 penalties, without backpropagation.

    It accepts every parameter of `DeepDictionaryRegressor`, and has its attributes too.

    Parameters
    ----------
    hidden_sizes : sequence of int
        The widths of the hidden layers, starting from x.
    output_activation : str
        The function ρ of the last layer. With "relu", a class's output can stay at zero forever.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.

    Raises
    ------
    InputError
        From `fit`, if a parameter is invalid or training diverges.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [9.0], [10.0]], ["low", "low", "high", "high"]
    >>> model = trapfold.DeepDictionaryClassifier(max_iter=50, random_state=0).fit(X, y)
    >>> model.predict([[2.0], [8.0]]).tolist()
    ['low', 'high']
    """

    stored_name = "classifier"

    output_activation: str = "leaky-relu"

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train a new network on the rows of `X` and the labels `y`, and return the estimator."""
        return self._fit_samples(X, y, None, reset=True, is_partial=False)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Train for one epoch. The first call requires `classes`, and determines the scaling."""
        reset = not self.__sklearn_is_fitted__()
        if reset and classes is None:
            raise InputError("classes must be passed on the first call to partial_fit")
        if not (reset or classes is None or np.array_equal(unique_labels(classes), self.classes_)):
            raise InputError(
                f"classes must be {self.classes_.tolist()}, as in the first call; "
                f"got classes={classes!r}"
            )
        return self._fit_samples(X, y, classes, reset, is_partial=True)

    def predict(self, X: ArrayLike) -> NumpyArray:
        """Return the most probable label of each row of `X`."""
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike) -> NumpyArray:
        """Return the (samples, classes) outputs for `X`, made positive and normalised to sum 1."""

        def compute_probabilities(rows: NumpyArray) -> NumpyArray:
            scores = self.network_.compute_scores(self.input_scaling_.normalise(rows))
            outputs = self.network_.activations[-1].apply(scores).relu()
            outputs += SOFTMAX_WEIGHT * scores.softmax(1)  # Ranks the classes whose output is 0.
            return (outputs / outputs.sum(1, keepdim=True)).numpy()

        return map_chunks(compute_probabilities, self._validate_samples(X))

    def _fit_samples(
        self, X: Any, y: Any, classes: ArrayLike | None, reset: bool, is_partial: bool
    ) -> Self:
        X, y = validate_data(self, X, y, reset=reset)
        check_classification_targets(y)
        labels: NumpyArray = unique_labels(classes if is_partial else y) if reset else self.classes_
        if unknown_labels := set(unique_labels(y).tolist()) - set(labels.tolist()):
            raise InputError(f"y has labels that are not in classes: {sorted(unknown_labels)}")
        if reset:
            self.classes_: NumpyArray = labels
            self._initialise_network(X, Scaling.from_scalar(len(labels), choose_working_dtype(X)))
        return self._train_network(X, y, is_partial)

    def _build_record(self) -> dict[str, Any]:
        dtype = self.classes_.dtype
        label_type = "U" if dtype.kind == "U" else dtype.name
        return super()._build_record() | {"classes": self.classes_, "label_type": label_type}

    def _encode_targets(self, y: NumpyArray) -> Tensor:
        return super()._encode_targets(y[:, None] == self.classes_)
