"""The base class of the estimators: parameters, the epoch loop and the fitted state."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from trapfold.core.errors import InputError
from trapfold.core.validation import check_count, check_number
from trapfold.dictionary.divergence import DivergenceError
from trapfold.dictionary.estimators.scaling import NumpyArray, Scaling
from trapfold.dictionary.lifted import Settings
from trapfold.dictionary.minibatch import MiniBatch
from trapfold.dictionary.network import Network
from trapfold.io.model_file import write_model_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_EPOCH_COUNT = 10
DEFAULT_MIN_STEP_COUNT = 300
HALVING_STEP_COUNT = 500  # `partial_fit` has half the learning rate after this many steps.
CHUNK_ROW_COUNT = 1024
SCALING_KEYS = ("scaling.input", "scaling.output")

type TrainingStep = Callable[[NumpyArray, float], float]
"""(the indices of a batch, the learning rate) -> the batch's mean squared error."""


@dataclass(kw_only=True, eq=False, repr=False)
class DeepDictionary(BaseEstimator):  # type: ignore[misc]
    stored_name: ClassVar[str]

    hidden_sizes: Sequence[int] = (100,)
    activation: str = "relu"
    output_activation: str = "linear"
    code_alpha: float = 1e-5
    dictionary_alpha: float = 1e-5
    theta: float = 10.0
    ridge: float | Sequence[float] = (40.0, 80.0, 160.0)
    accelerated: bool = True
    learning_rate: float = 1.0
    batch_size: int | None = 100
    max_iter: int | None = None
    random_state: int | np.random.RandomState | None = None

    @property
    def dictionaries_(self) -> list[NumpyArray]:
        """One (outputs, atoms) matrix for each layer, in the order of the forward pass."""
        check_is_fitted(self)
        return [matrix.numpy() for matrix in self.network_.dictionaries]

    def plot_atoms(self, shape: Sequence[int] | None = None, count: int = 256) -> Figure:
        """Draw the atoms, each normalised to its peak, with zero as mid-grey.

        Parameters
        ----------
        shape : sequence of int, optional
            (height, width) or (height, width, 3) of an atom. By default square, if possible.
        count : int
            The maximum number of atoms to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from trapfold.dictionary.plot import draw_atoms

        check_count("count", count)
        return draw_atoms(self._get_atoms()[:count], shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file to `path`, which `trapfold.load` reads."""
        check_is_fitted(self)
        self._build_settings()
        tensors = {f"weights.{layer}": weight for layer, weight in enumerate(self.network_.weights)}
        scalings = self.input_scaling_, self.output_scaling_
        for key, scaling in zip(SCALING_KEYS, scalings, strict=True):
            tensors[key] = torch.from_numpy(np.stack(scaling))
        record = json.loads(json.dumps(self._build_record(), default=_convert_to_json_value))
        write_model_file(Path(path), tensors, record)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def _build_record(self) -> dict[str, Any]:
        """Return the file's header. It omits the momentum, which `partial_fit` restarts."""
        network, parameters = self.network_, self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        return {
            "task": "dictionary",
            "kind": self.stored_name,
            "parameters": parameters,
            "network": [network.activation, network.output_activation, network.biased],
            "losses": self.loss_curve_,
            "steps": self.n_steps_,
            "features": getattr(self, "feature_names_in_", None),
        }

    def _get_atoms(self) -> NumpyArray:
        return self.dictionaries_[-1].T

    def _get_batch_size(self) -> int | None:
        return self.batch_size

    def _build_settings(self) -> Settings:
        """Validate the parameters, and return those of the solver."""
        if not isinstance(self.hidden_sizes, list | tuple):
            raise InputError(
                f"hidden_sizes must be a tuple of integers, got hidden_sizes={self.hidden_sizes!r}"
            )
        for index, size in enumerate(self.hidden_sizes):
            check_count(f"hidden_sizes[{index}]", size)
        for name, count in ("batch_size", self._get_batch_size()), ("max_iter", self.max_iter):
            if count is not None:
                check_count(name, count)
        check_number("learning_rate", self.learning_rate)
        return Settings(
            theta=self.theta,
            ridge=self.ridge,
            code_alpha=self.code_alpha,
            dictionary_alpha=self.dictionary_alpha,
            accelerated=self.accelerated,
        )

    def _validate_samples(self, X: ArrayLike) -> NumpyArray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False)

    def _run_network(self, X: NumpyArray) -> NumpyArray:
        def run_chunk(rows: NumpyArray) -> NumpyArray:
            outputs = self.network_(self.input_scaling_.normalise(rows))
            return self.output_scaling_.denormalise(outputs)

        return map_chunks(run_chunk, X)

    def _sample_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _set_initial_state(
        self, network: Network, input_scaling: Scaling, output_scaling: Scaling, seed: int
    ) -> None:
        self._solver = MiniBatch(network, self._build_settings())
        self._rng = np.random.default_rng(seed)
        self.network_ = network
        self.input_scaling_, self.output_scaling_ = input_scaling, output_scaling
        self.loss_curve_: list[float] = []
        self.n_iter_ = self.n_steps_ = 0

    def _choose_epoch_count(self, batch_count: int, is_partial: bool) -> int:
        default = max(DEFAULT_EPOCH_COUNT, math.ceil(DEFAULT_MIN_STEP_COUNT / batch_count))
        return 1 if is_partial else self.max_iter or default

    def _run_epochs(
        self, run_step: TrainingStep, sample_count: int, is_partial: bool
    ) -> Iterator[float]:
        """Yield each epoch's mean error. The learning rate decays linearly, or as 1/steps."""
        batch_count = math.ceil(sample_count / (self._get_batch_size() or sample_count))
        epoch_count = self._choose_epoch_count(batch_count, is_partial)
        for _ in range(epoch_count):
            total_error = 0.0
            for indices in np.array_split(self._rng.permutation(sample_count), batch_count):
                if is_partial:
                    decay = 1 / (1 + self.n_steps_ / HALVING_STEP_COUNT)
                else:
                    decay = 1 - self.n_steps_ / (epoch_count * batch_count)
                total_error += len(indices) * run_step(indices, self.learning_rate * decay)
                self.n_steps_ += 1
            yield total_error / sample_count

    def _record_training(self, errors: Iterable[float]) -> None:
        """Consume the lazily computed `errors`. After divergence, the estimator is unfitted."""
        self._solver.settings = self._build_settings()
        try:
            self.loss_curve_ += errors
        except DivergenceError:
            del self.network_
            raise
        self.n_iter_ = len(self.loss_curve_)


def _convert_to_json_value(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise InputError(f"parameters and labels must be numbers or strings to save, got {value!r}")
    return value.tolist()


def map_chunks(function: Callable[[NumpyArray], NumpyArray], X: NumpyArray) -> NumpyArray:
    """Apply `function` to chunks of the rows of `X`, which bounds the temporary memory."""
    with np.errstate(over="ignore", invalid="ignore"):
        chunks = [function(X[rows]) for rows in gen_batches(len(X), CHUNK_ROW_COUNT)]
    result = np.concatenate(chunks)
    if not np.isfinite(result).all():
        raise InputError(
            f"the result overflows: X is far larger than the training data, got {abs(X).max():.3g}"
        )
    return result
