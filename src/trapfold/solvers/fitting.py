"""Training of a learned solver on arrays."""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import Array, to_tensor
from trapfold.core.errors import ConvergenceWarning, InputError
from trapfold.core.validation import check_choice, check_count, check_number
from trapfold.networks.base import Model
from trapfold.operators.base import Operator
from trapfold.optim.scaling import check_magnitude
from trapfold.optim.unfolded import Trajectory
from trapfold.training import losses
from trapfold.training.checkpoint import History
from trapfold.training.datasets.split import VALIDATION_INTERVAL
from trapfold.training.learner import Backpropagation
from trapfold.training.losses import Batch
from trapfold.training.optimizer import ADAM_RATE_FRACTION
from trapfold.training.trainer import Budget, train

type Indices = NDArray[np.int64]

DEFAULT_BUDGET = Budget(minutes=100 / 60, steps=1200)
POOL_SIZE = 8192
POOL_REFRESH_INTERVAL = 150  # In steps.
MAX_VALIDATION_SAMPLE_COUNT = 500
LOSSES = losses.LOSSES | {"last": losses.compute_relative_error}


@dataclass(frozen=True)
class FitOptions:
    budget: Budget
    loss: str
    batch_size: int
    learning_rate: float
    seed: int

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, LOSSES)
        check_count("batch", self.batch_size)
        check_number("rate", self.learning_rate)


def validate_samples(
    b: Tensor, x: Array | None, y: Array | None, operator: Operator, zero_x: Tensor
) -> Batch:
    """Return the training set as one batch. `y` defaults to b - Ax."""
    check_magnitude("b", b)
    if x is None:
        if y is not None:
            raise InputError("y requires x, got x=None")
        return Batch(b.detach())

    def validate_target(array: Array, name: str, template: Tensor) -> Tensor:
        target = to_tensor(array, name).detach()
        if target.shape != (shape := (len(b), *template.shape[1:])):
            raise InputError(f"{name} must have shape {shape}, got shape={tuple(target.shape)}")
        if target.is_complex() and not template.is_complex():
            raise InputError(f"{name} must be real in a real problem, got dtype={target.dtype}")
        return target.to(template.dtype).to(template.device)

    true_x = validate_target(x, "x", zero_x)
    check_magnitude("x", true_x)
    true_y = b - operator.forward(true_x) if y is None else validate_target(y, "y", b)
    return Batch(b.detach(), true_x, true_y.detach())


def fit_solver(
    model: Model,
    unroll: Callable[[Tensor], Trajectory],
    prepare_model: Callable[[], None],
    data: Batch,
    options: FitOptions,
) -> History:
    """Train `model` in place and write its card, or restore it if the validation loss increases."""
    sample_count = len(data.inputs)
    indices = np.random.default_rng(options.seed).permutation(sample_count)
    validation_count = min(sample_count // VALIDATION_INTERVAL, MAX_VALIDATION_SAMPLE_COUNT)
    validation_data = _select_samples(data, indices[: validation_count or None])

    def compute_loss(batch: Batch) -> Tensor:
        loss = LOSSES[options.loss](unroll(batch.inputs), batch)
        # The logarithm makes the gradients independent of the data's scale.
        return (loss + torch.finfo(loss.dtype).tiny).log()

    @torch.no_grad()
    def compute_validation_loss() -> float:
        return float(compute_loss(validation_data))

    def compute_scores() -> dict[str, float]:
        decibels = 10 * compute_validation_loss() / math.log(10)
        return {f"validation loss ({options.loss}), dB": round(decibels, 4)}

    initial_loss = compute_validation_loss()
    if not math.isfinite(initial_loss):
        raise InputError(
            f"loss={options.loss!r} is not finite; if g is a constraint, pass the true x"
        )
    initial_state = copy.deepcopy(model.state_dict())
    sampler = _HardExampleSampler(model, data, indices[validation_count:], options)
    has_improved = False
    try:
        prepare_model()
        learner = Backpropagation(model, compute_loss, options.learning_rate / ADAM_RATE_FRACTION)
        history = train(model, sampler, learner, options.budget, validate=compute_scores)
        has_improved = compute_validation_loss() <= initial_loss
    finally:
        if not has_improved:
            model.load_state_dict(initial_state)
    if not has_improved:
        warnings.warn(
            "training increased the validation loss and was reverted: use more steps, or a lower "
            f"rate than rate={options.learning_rate}",
            ConvergenceWarning,
            stacklevel=4,
        )
        return history
    model.card = {
        "samples": sample_count,
        "budget": history.describe_budget(model.device),
        "fit": {
            "loss": options.loss,
            "batch": options.batch_size,
            "rate": options.learning_rate,
            "seed": options.seed,
        },
        "scores": history.scores[-1][1],
    } | ({"init": model.card} if model.card else {})
    return history


class _HardExampleSampler:
    """Samples batches, for the loss "last" in proportion to each sample's current error.

    In sparse recovery, 1% of the samples can account for half of the error.
    """

    def __init__(self, model: Model, data: Batch, indices: Indices, options: FitOptions) -> None:
        self.model = model
        self.data = data
        self.options = options
        self.indices = self.pool = indices
        self.probabilities: NDArray[np.float64] | None = None

    def __call__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.options.seed, step])
        if self.options.loss == "last" and (step + 1) % POOL_REFRESH_INTERVAL == 0:
            self.pool = rng.permutation(self.indices)[:POOL_SIZE]
            b, x, _ = _select_samples(self.data, self.pool)
            with torch.no_grad():
                errors = (self.model(b).x - x).flatten(1).norm(dim=1)
            weights = errors.cpu().double().nan_to_num(0, 0).numpy() + np.finfo(float).tiny
            self.probabilities = weights / weights.sum()
        indices = rng.choice(self.pool, self.options.batch_size, p=self.probabilities)
        return _select_samples(self.data, indices)


def _select_samples(data: Batch, indices: Indices) -> Batch:
    return data.map_tensors(lambda samples: samples[indices])
