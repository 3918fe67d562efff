"""What training, evaluation and export need from a task. Inference does not import this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trapfold.networks.base import TaskModel, UnfoldedModel
from trapfold.networks.patches import PatchModel
from trapfold.training.learner import Backpropagation, Learner
from trapfold.training.losses import Batch, Loss
from trapfold.training.modalities import IMAGES, Modality, Signal, TrainingData

EXAMPLES_PER_ATOM = 64
DICTIONARY_ALPHA = 0.1  # The Lasso weight in dictionary learning, for patches of norm 1.
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}

type Depths = Sequence[int | None]


class TrainingOptions(NamedTuple):
    """Named as the options of `trapfold train`."""

    loss: str
    batch: int
    rate: float


DEFAULT_TRAINING = TrainingOptions(loss="last", batch=12, rate=0.006)


class EvaluationResult(NamedTuple):
    degraded: Signal | None
    """None if the measurements cannot be displayed like the signal."""
    estimates: list[Signal]
    """One for each requested depth."""


class ExportOptions(NamedTuple):
    grey: bool
    ratio: float | None


class ExportGraph(NamedTuple):
    """A function of exportable operations, with an example and the dynamic axes of each input."""

    function: Callable[..., object]
    examples: dict[str, Tensor]
    dynamic_axes: list[dict[int, str]]
    output_names: tuple[str, ...] = ("restored",)


def build_example_image(model: TaskModel[Any], options: ExportOptions) -> Tensor:
    return torch.ones(2, 1 if options.grey else model.config.channels, 75, 101)


def sample_initial_crops(data: TrainingData, crop_count: int, size: int, seed: int) -> Tensor:
    """Return grey crops on the CPU, from which to initialise a model."""
    rng = np.random.default_rng(seed)
    return data.sample_crops(crop_count, size, rng, colour=False, device=torch.device("cpu"))


def create_default_model(
    model_class: type[TaskModel[Any]], overrides: dict[str, Any], data: TrainingData, seed: int
) -> TaskModel[Any]:
    return model_class(model_class.config_class(**overrides))


def create_colour_model(
    model_class: type[TaskModel[Any]], overrides: dict[str, Any], data: TrainingData, seed: int
) -> TaskModel[Any]:
    """Create an RGB model if `data` has colour, and otherwise a grey one."""
    overrides = overrides | {"channels": 3 if data.has_colour else 1}
    return create_default_model(model_class, overrides, data, seed)


def create_patch_model(
    model_class: type[PatchModel[Any]], overrides: dict[str, Any], data: TrainingData, seed: int
) -> TaskModel[Any]:
    """Create a model whose dictionary has a constant atom, and others learned from `data`."""
    from trapfold.dictionary.estimators import DeepDictionaryLearning

    model = model_class(model_class.config_class(**overrides))
    crop_count = EXAMPLES_PER_ATOM * model.atom_count // 4
    crops = sample_initial_crops(data, crop_count, 2 * model.patch_size, seed)
    rows = model.split_images(crops)
    rows = functional.normalize(rows - rows.mean(1, keepdim=True), eps=0.01 * model.patch_size)
    estimator = DeepDictionaryLearning(
        model.atom_count - 1, alpha=DICTIONARY_ALPHA, max_iter=4, random_state=seed % 2**32
    )
    atoms = torch.from_numpy(estimator.fit(rows.numpy()).components_)
    atoms = functional.normalize(torch.cat([torch.ones_like(atoms[:1]), atoms]))
    model.layers.set_matrix(atoms.T.contiguous())
    return model


def build_backpropagation(model: UnfoldedModel[Any], loss: Loss, learning_rate: float) -> Learner:
    def compute_loss(batch: Batch) -> Tensor:
        trajectory = model.unroll(batch.inputs)
        return loss(trajectory, batch) + model.compute_regularisation(trajectory)

    return Backpropagation(model, compute_loss, learning_rate)


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """The functions and defaults of one task. A variant is a `dataclasses.replace` of another."""

    training_defaults: TrainingOptions = DEFAULT_TRAINING
    losses: tuple[str, ...] = ("last", "layers")
    modality: Modality = IMAGES
    crop_size: int = 80
    has_crop_option: bool = True
    create_model: Callable[[Any, dict[str, Any], TrainingData, int], TaskModel[Any]] = (
        create_default_model
    )
    """(model class, configuration overrides, data, seed) -> an untrained model."""
    configure_matrix: Callable[[Any, NDArray[Any] | None, bool], None] | None = None
    """(model, the user's matrix, whether to learn it), for a task with a sampling matrix."""
    build_learner: Callable[[Any, Loss, float], Learner] = build_backpropagation
    simulate_batch: Callable[[Tensor, Generator], Batch]
    """Degrades clean crops at random."""
    list_degradations: Callable[[Any], tuple[str, ...]]
    """model -> the descriptions to validate on. `evaluate` defaults to the first."""
    parse_degradation: Callable[[Any, str], Any]
    """(model, description) -> the degradation that `evaluate_sample` takes."""
    evaluate_sample: Callable[[Any, Signal, Any, Generator, Depths], EvaluationResult]
    """(model, clean signal, degradation, rng, depths), restored as a user's signal would be."""
    build_export_graph: Callable[[Any, ExportOptions], ExportGraph] | None = None
