"""`UnfoldedLADMM`: a solver of a few layers, trained for one operator and one data distribution."""

import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from trapfold.core.arrays import Array, convert_to_input_precision, to_tensor
from trapfold.core.devices import choose_chunk_size
from trapfold.core.errors import InputError
from trapfold.core.validation import check_count
from trapfold.io.model_file import read_model_file
from trapfold.networks.base import MAX_LAYER_COUNT, CustomComponentError, Model
from trapfold.networks.operator_layers import OperatorLayers
from trapfold.operators.adapters import (
    check_measurement_shape,
    convert_to_operator,
    get_matrix_shape,
    validate_operator,
)
from trapfold.operators.base import Matrix, Operator, estimate_operator_norm
from trapfold.optim.penalties import PENALTIES
from trapfold.optim.scaling import check_magnitude, estimate_initial_beta
from trapfold.optim.schemes import Problem
from trapfold.optim.unfolded import Trajectory
from trapfold.solvers.fitting import DEFAULT_BUDGET, FitOptions, fit_solver, validate_samples
from trapfold.solvers.maps import MapLike, convert_to_map
from trapfold.training.checkpoint import History
from trapfold.training.trainer import Budget

MAX_DENSE_ENTRY_COUNT = 2**22  # An operator with a shape is converted to a matrix up to this size.


@dataclass
class SolverConfig:
    """`f` and `g` hold a penalty's class name and fields, or None for a custom map."""

    scheme: str
    layers: int
    weight: str
    f: dict[str, Any] | None
    g: dict[str, Any] | None


class Estimate[T: Array](NamedTuple):
    """The output of `UnfoldedLADMM`.

    Attributes
    ----------
    x, y : ndarray or Tensor
        The estimates, with the type and precision of b, and one sample for each of b's.

    Examples
    --------
    >>> x, y = trapfold.UnfoldedLADMM(np.ones((2, 3)), layers=2)(np.ones((5, 2)))
    >>> x.shape, y.shape
    ((5, 3), (5, 2))
    """

    x: T
    y: T


class _CachedOperator(NamedTuple):
    b_shape: torch.Size
    operator: Operator
    zero_x: Tensor


class UnfoldedLADMM(Model):
    """A learned solver for min f(x) + g(y) subject to Ax + y = b, as a torch Module.

    Untrained, it is linearised ADMM. It computes in float32 unless `double` is called.

    Parameters
    ----------
    A : matrix or operator
        As for `solve`. A pair of functions is called on one sample at a time.
    f, g : Penalty or callable, optional
        As for `solve`; by default `L1()`. The parameters of a torch Module are trained too.
    scheme : {"euler", "trapezoid", "a-euler", "a-trapezoid"}
        The discretisation. A trapezoid layer costs twice as much, and "a-" adds momentum.
    layers : int
        The number of iterations, up to 200.
    weight : {"fixed", "shared", "per-layer"}, optional
        Whether the matrix W that replaces A in the adjoint is fixed at A, learned once, or learned
        for each layer. By default "shared" if `A` is a dense matrix or has a shape of at most
        4 million entries, and otherwise "fixed".

    Attributes
    ----------
    history : History
        The losses and validation scores of the last `fit`.

    Raises
    ------
    InputError
        If a parameter is invalid.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> A = rng.normal(size=(8, 12))
    >>> x = rng.normal(size=(100, 12)) * (rng.random((100, 12)) < 0.1)
    >>> network = trapfold.UnfoldedLADMM(A, layers=3).fit(x @ A.T, x, steps=10)
    >>> network(x[:5] @ A.T).x.shape
    (5, 12)
    """

    task = "solve"
    config: SolverConfig

    def __init__(
        self,
        A: Any,
        f: MapLike = None,
        g: MapLike = None,
        *,
        scheme: str = "a-trapezoid",
        layers: int = 15,
        weight: str | None = None,
    ) -> None:
        check_count("layers", layers, MAX_LAYER_COUNT)
        operator = convert_to_operator(A, numpy=False)
        matrix = _convert_to_matrix(operator)
        weight = weight or ("fixed" if matrix is None else "shared")
        maps = convert_to_map(f, "f"), convert_to_map(g, "g")
        super().__init__(SolverConfig(scheme, int(layers), weight, *map(_serialise_map, maps)))
        self.f, self.g = maps
        self.layers = OperatorLayers(scheme, layers, weight, matrix)
        self.history = History()
        # The tuple prevents a Module from being registered as a submodule.
        self._operator_source = (A if matrix is None else None,)
        self._sample_shape = operator.output_shape
        self._cache: _CachedOperator | None = None
        if matrix is not None:
            check_magnitude("A", matrix)
            self.layers.to(matrix.device).set_matrix(matrix)

    @classmethod
    def from_config(cls, config: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        if "layers.matrix" not in tensors or not (config["f"] and config["g"]):
            raise CustomComponentError(
                "the solver has a custom map or a matrix-free operator, which a model file does "
                "not store; build the same UnfoldedLADMM and call its load_weights"
            )
        maps: dict[str, Any] = {
            name: PENALTIES[config[name]["name"]](**config[name]["fields"]) for name in ("f", "g")
        }
        network = cls(tensors["layers.matrix"], **config | maps)
        return network.to(tensors["layers.norm"].dtype) if network.is_real else network

    def load_weights(self, path: str | os.PathLike[str]) -> Self:
        """Load the state of a saved network that was built with the same arguments.

        Parameters
        ----------
        path : str or path-like
            A file written by `save`.

        Returns
        -------
        UnfoldedLADMM
            This network.

        Raises
        ------
        InputError
            If the file's configuration, tensor shapes or matrix differ from this network's.
        """
        tensors, record = read_model_file(Path(path))
        stored_shapes, expected_shapes = (
            {name: tensor.shape for name, tensor in state.items()}
            for state in (tensors, self.state_dict())
        )
        if record.get("config") != asdict(self.config) or stored_shapes != expected_shapes:
            raise InputError(
                f"{path}: the stored network has other arguments, got {record.get('config')}"
            )
        if (matrix := self.layers.matrix) is not None:
            stored_matrix = tensors["layers.matrix"].to(matrix)
            if (stored_matrix - matrix).norm() > 1e-4 * matrix.norm():
                raise InputError(f"{path}: the stored network has another matrix A")
        self.load_state_dict(tensors)
        self.card = record["card"]
        return self

    @property
    def is_real(self) -> bool:
        return self.layers.matrix is None or not self.layers.matrix.is_complex()

    def forward[T: Array](self, b: T, *, layers: bool = False) -> Estimate[T]:
        """Estimate x and y.

        Parameters
        ----------
        b : ndarray or Tensor
            One right-hand side as a vector, or a batch whose first axis is the sample.
        layers : bool
            Whether to return every layer's estimate, stacked on a new first axis.

        Returns
        -------
        Estimate
            `x` and `y`, with the type and precision of `b`.

        Raises
        ------
        InputError
            If `b` is not finite, or its shape does not match A.
        """
        batch, is_single = self._convert_to_batch(b)
        chunk_size = choose_chunk_size(batch, self._get_operator(batch)[1].numel())
        with torch.set_grad_enabled(torch.is_grad_enabled() and isinstance(b, Tensor)):
            weights = self.layers.build_weights()
            chunk_results = []
            for chunk in batch.split(chunk_size):
                trajectory = self._run_layers(chunk, weights)
                iterates = trajectory.x, trajectory.y
                chunk_results.append([torch.stack(v) if layers else v[-1][None] for v in iterates])
            stacks = (torch.cat(chunks, dim=1) for chunks in zip(*chunk_results, strict=True))
            index = (slice(None) if layers else 0, 0 if is_single else slice(None))
            return Estimate(*(convert_to_input_precision(stack[index], b) for stack in stacks))

    def unroll(self, b: Tensor) -> Trajectory:
        """Run every layer on the batch `b`."""
        return self._run_layers(b, self.layers.build_weights())

    def run_exportable(self, b: Tensor) -> tuple[Tensor, Tensor]:
        """Return x and y for the batch `b`, using exportable operations only."""
        trajectory = self.unroll(b)
        return trajectory.x[-1], trajectory.y[-1]

    @torch.enable_grad()
    def fit(
        self,
        b: Array,
        x: Array | None = None,
        y: Array | None = None,
        *,
        steps: int | None = None,
        minutes: float | None = None,
        loss: str | None = None,
        batch: int = 64,
        rate: float = 0.08,
        seed: int = 0,
    ) -> Self:
        """Train on the ground truth, or on the objective if there is none.

        Every twentieth sample, up to 500, is held out for validation.

        Parameters
        ----------
        b : ndarray or Tensor
            The right-hand sides, one in each row.
        x, y : ndarray or Tensor, optional
            The ground truth. `y` defaults to b - Ax.
        steps, minutes : int and float, optional
            The budget; training stops at the first limit. By default 1,200 steps or 100 seconds.
        loss : {"last", "layers", "objective"}, optional
            The last layer's error (the default with `x`), every layer's error, or every layer's
            f(x) + g(b - Ax) (the default without `x`).
        batch : int
            The number of samples in a step.
        rate : float
            Adam's learning rate for the logarithms of the step sizes.
        seed : int
            The seed of the sample order.

        Returns
        -------
        UnfoldedLADMM
            This network.

        Raises
        ------
        InputError
            If a parameter is invalid, or the shapes do not match.
        FloatingPointError
            If training diverges.

        Warns
        -----
        ConvergenceWarning
            If the validation loss increased. The network then keeps its previous state.
        """
        measurements, is_single = self._convert_to_batch(b)
        if is_single:
            raise InputError(
                f"b must have one sample in each row, got shape={tuple(measurements.shape[1:])}"
            )
        data = validate_samples(measurements, x, y, *self._get_operator(measurements))
        budget = DEFAULT_BUDGET if steps is None and minutes is None else Budget(minutes, steps)
        loss = loss or ("objective" if x is None else "last")
        options = FitOptions(budget, loss, batch, rate, seed)
        prepare_model = partial(self.layers.scale_weight_learning_rate, len(measurements))
        self.history = fit_solver(self, self.unroll, prepare_model, data, options)
        return self

    def _convert_to_batch(self, b: Array) -> tuple[Tensor, bool]:
        """Return `b` as a batch in the network's precision, and whether it is a single sample."""
        data = to_tensor(b, "b")
        real_dtype = self.layers.norm.dtype
        dtype = real_dtype.to_complex() if data.is_complex() or not self.is_real else real_dtype
        is_single = data.ndim < 2 or data.shape == self._sample_shape
        batch = (data[None] if is_single else data).to(dtype).to(self.device)
        if self.layers.matrix is not None:
            check_measurement_shape(data, Matrix(self.layers.matrix))
        elif self._cache is None or self._cache.b_shape != batch.shape[1:]:
            operator = convert_to_operator(self._operator_source[0], not isinstance(b, Tensor))
            check_measurement_shape(data, operator)
            zero_x = validate_operator(operator, batch)
            self.layers.norm.fill_(estimate_operator_norm(operator, zero_x))
            self._cache = _CachedOperator(batch.shape[1:], operator, zero_x)
        return batch, is_single

    def _get_operator(self, b: Tensor) -> tuple[Operator, Tensor]:
        """Return A, and one zero x with the device and precision of `b`."""
        if self._cache is None:
            return Matrix(self.layers.matrix), b.new_zeros(1, self.layers.matrix.shape[1])
        _, operator, zero_x = self._cache
        dtype = b.dtype.to_complex() if zero_x.is_complex() else b.dtype.to_real()
        return operator, b.new_zeros(zero_x.shape, dtype=dtype)

    def _run_layers(self, b: Tensor, weights: list[Operator] | None) -> Trajectory:
        operator, zero_x = self._get_operator(b)
        problem = Problem(operator, b, self.f, self.g)
        start = zero_x.expand(b.shape[0], *zero_x.shape[1:])
        beta = estimate_initial_beta(problem, self.layers.norm)
        return self.layers(problem, start, beta, weights)


def _convert_to_matrix(operator: Operator) -> Tensor | None:
    """Return a single-precision matrix, or None if `operator` is too large or has no shape."""
    shape = get_matrix_shape(operator)
    if isinstance(operator, Matrix):
        matrix = operator.matrix.detach()
    elif shape and shape[0] * shape[1] <= MAX_DENSE_ENTRY_COUNT:
        zero_x = validate_operator(operator, torch.ones(1, shape[0], dtype=torch.float64))
        if operator.forward(zero_x).is_complex() != zero_x.is_complex():
            return None  # `Matrix` cannot represent a map from real to complex values.
        identity = torch.eye(min(shape), dtype=torch.float64)
        is_wide = shape[0] < shape[1]
        matrix = operator.adjoint(identity).conj() if is_wide else operator.forward(identity).T
    else:
        return None
    dtype = torch.complex64 if matrix.is_complex() else torch.float32
    return matrix.to(dtype, memory_format=torch.contiguous_format, copy=True).resolve_conj()


def _serialise_map(proximal_map: object) -> dict[str, Any] | None:
    if type(proximal_map) in PENALTIES.values():
        return {"name": type(proximal_map).__name__, "fields": vars(proximal_map).copy()}
    return None
