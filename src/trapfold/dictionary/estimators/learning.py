"""Unsupervised dictionary learning: only the signals are known."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch.nn import functional

from trapfold.core.errors import InputError
from trapfold.core.validation import check_count, check_number
from trapfold.dictionary.coding import encode_signals
from trapfold.dictionary.divergence import compute_checked_error
from trapfold.dictionary.estimators.base import CHUNK_ROW_COUNT, DeepDictionary, map_chunks
from trapfold.dictionary.estimators.scaling import (
    NumpyArray,
    Scaling,
    choose_working_dtype,
    get_torch_dtype,
)
from trapfold.dictionary.lifted import LiftedState, Settings
from trapfold.dictionary.network import Network

MIN_AUTO_BATCH_SIZE = 256
INITIAL_NOISE_SCALE = 0.01
MIN_RELATIVE_NORM = 1e-3  # A smaller sample may be rounding error, and initialises no atom.


@dataclass(eq=False, repr=False)
class DeepDictionaryLearning(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DeepDictionary):  # type: ignore[misc]
    """Learn unit-norm atoms and sparse codes z such that x ≈ ρ(A[n]…ρ(A[1]·z)).

    By default there is one linear layer, and the objective is ½‖x - Az‖² + alpha·‖z‖₁.

    Parameters
    ----------
    n_components : int, optional
        The length of z; by default the number of features.
    alpha : float
        The l1 weight on z, in the unit of the data. Standardise features of mixed units first.
    hidden_sizes : sequence of int
        The widths of the layers between z and the signal, starting from z.
    activation, output_activation : str
        The function ρ of the hidden layers and of the last one, as for `DeepDictionaryRegressor`.
    code_alpha, dictionary_alpha : float
        The l1 weights on the hidden codes and on the dictionaries.
    theta : float
        Divides `code_alpha` and `dictionary_alpha`.
    ridge : float or sequence of float
        The damping of the dictionary steps, for all layers or for each; the last one repeats.
    accelerated : bool
        Whether the dictionary steps have momentum.
    learning_rate : float
        Decays to 0 during `fit`. `partial_fit` divides it by 1 + steps/500.
    batch_size : int, "auto" or None
        The number of samples in a step. "auto" is twice `n_components`, and at least 256. None
        selects all samples.
    max_iter : int, optional
        The number of epochs; by default 10, or enough for 300 steps.
    fit_steps, transform_steps : int
        The iteration counts for a sample's z, in training and in `transform`. Increase them for
        very coherent atoms or a saturating output.
    random_state : int or RandomState, optional
        The seed of the initial atoms and of the sample order.

    Attributes
    ----------
    components_ : ndarray
        The atoms of the last dictionary, as rows.
    dictionaries_ : list of ndarray
        One (outputs, atoms) matrix for each layer.
    loss_curve_ : list of float
        Each epoch's mean squared error, on scaled data.

    Raises
    ------
    InputError
        From `fit`, if a parameter is invalid or training diverges.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 8))
    >>> model = trapfold.DeepDictionaryLearning(12, alpha=1, max_iter=2, random_state=0).fit(X)
    >>> model.transform(X).shape, model.components_.shape
    ((100, 12), (12, 8))
    """

    stored_name = "learning"

    n_components: int | None = None
    _: KW_ONLY
    alpha: float = 0.1
    hidden_sizes: Sequence[int] = ()
    code_alpha: float = 0.0
    dictionary_alpha: float = 0.0
    ridge: float | Sequence[float] = 5.0
    batch_size: int | Literal["auto"] | None = "auto"  # type: ignore[assignment]
    fit_steps: int = 6
    transform_steps: int = 200

    @property
    def components_(self) -> NumpyArray:
        """The atoms of the last dictionary, as rows."""
        return self._get_atoms()

    @property
    def _n_features_out(self) -> int:
        return self.dictionaries_[0].shape[1]

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn new dictionaries from the rows of `X`, and return the estimator. Ignore `y`."""
        return self._fit_samples(X, reset=True, is_partial=False)

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Train for one epoch on the rows of `X`, and return the estimator. Ignore `y`."""
        return self._fit_samples(X, reset=not self.__sklearn_is_fitted__(), is_partial=True)

    def transform(self, X: ArrayLike) -> NumpyArray:
        """Return the (samples, n_components) sparse codes of the signals `X`."""
        return map_chunks(self._compute_codes, self._validate_samples(X))

    def inverse_transform(self, X: ArrayLike) -> NumpyArray:
        """Return the (samples, features) signals of the codes `X`."""
        check_is_fitted(self)
        codes = check_array(X)
        if codes.shape[1] != self._n_features_out:
            raise InputError(
                f"X must have n_components={self._n_features_out} columns, got shape={codes.shape}"
            )
        return self._run_network(codes)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return minus the mean of ½‖x - decoded z‖² + alpha·‖z‖₁ over the rows x of `X`."""

        def compute_objectives(rows: NumpyArray) -> NumpyArray:
            codes = self._compute_codes(rows)
            squared_errors = np.square(rows - self._run_network(codes), dtype=float).sum(1)
            return squared_errors / 2 + self.alpha * abs(codes).sum(1, dtype=float)

        return -float(map_chunks(compute_objectives, self._validate_samples(X)).mean())

    def _get_batch_size(self) -> int | None:
        if self.batch_size != "auto":
            return self.batch_size
        # A step factorises a Gram matrix of the atoms, whose cost a larger batch amortises.
        return max(MIN_AUTO_BATCH_SIZE, 2 * (self.n_components or self.n_features_in_))

    def _build_settings(self) -> Settings:
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        check_number("alpha", self.alpha, allow_zero=True)
        check_count("fit_steps", self.fit_steps)
        check_count("transform_steps", self.transform_steps)
        return super()._build_settings()

    def _fit_samples(self, X: ArrayLike, reset: bool, is_partial: bool) -> Self:
        samples = validate_data(self, X, reset=reset)
        if reset:
            self._initialise_network(samples)

        def run_step(indices: NumpyArray, learning_rate: float) -> float:
            norms = self._solver.estimate_norms()
            state = self._encode_rows(samples[indices], self.fit_steps, norms)
            codes, signals = state.codes[0], state.codes[-1]
            error = compute_checked_error(codes, self.network_(codes), signals)
            self._solver.update_dictionaries(state, learning_rate, unit_atoms=True)
            return error

        self._record_training(self._run_epochs(run_step, len(samples), is_partial))
        return self

    def _initialise_network(self, X: NumpyArray) -> None:
        """Initialise the last dictionary from rows of `X`, and the others from noise.

        Signals and codes have one common scale, so that `ridge` is independent of the data's unit.
        """
        self._build_settings()
        seed = self._sample_seed()
        dtype = choose_working_dtype(X)
        sizes = [self.n_components or X.shape[1], *self.hidden_sizes, X.shape[1]]
        indices = np.random.default_rng(seed).permutation(len(X))[: max(CHUNK_ROW_COUNT, sizes[-2])]
        norms = np.linalg.norm(X[indices].astype(float), axis=1)
        indices = indices[norms >= MIN_RELATIVE_NORM * norms.mean()]
        # Signals of a norm below alpha have zero codes, and may be rounding error.
        scale = max(norms.mean(), self.alpha) if self.output_activation == "linear" else 1
        code_scaling = Scaling.from_scalar(sizes[0], dtype, scale or 1)
        signal_scaling = Scaling.from_scalar(sizes[-1], dtype, scale or 1)
        network = Network.random(
            sizes, self.activation, self.output_activation, seed=seed, dtype=get_torch_dtype(dtype)
        )
        atoms = functional.normalize(signal_scaling.normalise(X[np.resize(indices, sizes[-2])]))
        network.weights[-1].mul_(INITIAL_NOISE_SCALE).add_(atoms.T)
        for layer in range(len(network.weights)):
            network.normalise_atoms(layer)
        self._set_initial_state(network, code_scaling, signal_scaling, seed)

    def _compute_codes(self, rows: NumpyArray) -> NumpyArray:
        state = self._encode_rows(rows, self.transform_steps, self.network_.compute_norms())
        return self.input_scaling_.denormalise(state.codes[0])

    def _encode_rows(
        self, rows: NumpyArray, step_count: int, norms: Sequence[float]
    ) -> LiftedState:
        signals = self.output_scaling_.normalise(rows)
        alpha = self.alpha / float(self.output_scaling_.scale[0])
        settings = self._build_settings()
        return encode_signals(self.network_, settings, signals, alpha, step_count, norms)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
