"""Training, evaluation and export of the sensing models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.devices import copy_to_device
from trapfold.core.validation import parse_description
from trapfold.tasks.sensing.codec import DecoderInputs, decode_batch, decode_signal, measure_blocks
from trapfold.tasks.sensing.matrices import validate_matrix
from trapfold.tasks.sensing.models import ImageSensing, SpeechSensing
from trapfold.tasks.sensing.network import SensingInputs, SensingModel
from trapfold.tasks.spec import (
    Depths,
    EvaluationResult,
    ExportGraph,
    ExportOptions,
    TaskSpec,
    TrainingOptions,
    sample_initial_crops,
)
from trapfold.training.losses import Batch
from trapfold.training.modalities import AUDIO, Signal, TrainingData

NOISY_FRACTION = 0.15  # Of the training crops.
IMAGE_CROP_SIZE = 96
SPEECH_CROP_SIZE = 8000


def create_model(
    model_class: type[SensingModel],
    overrides: dict[str, Any],
    data: TrainingData,
    seed: int,
    *,
    crop_size: int,
    exponent: float | None,
) -> SensingModel:
    model = model_class(model_class.config_class(**overrides))
    crops = sample_initial_crops(data, 512, crop_size, seed)
    blocks = model.block.split_signal(crops - crops.mean()).flatten(0, 2)
    model.sampler.initialise_matrix(blocks, exponent)
    return model


def configure_matrix(
    model: SensingModel, matrix: NDArray[Any] | None, learn: bool, *, learning_rate_scale: float
) -> None:
    if matrix is not None:
        model.set_matrix(torch.from_numpy(validate_matrix(matrix, model.block)))
    elif learn:
        model.sampler.unfreeze_matrix(learning_rate_scale)


def sample_image_ratio(rng: Generator) -> float:
    return 0.1 ** rng.uniform(0.9, 2.1) if rng.random() < 0.12 else rng.uniform(0.07, 0.6)


def sample_speech_ratio(rng: Generator) -> float:
    return rng.triangular(0.04, 0.25, 0.62)


def simulate_batch(
    model_class: type[SensingModel],
    sample_ratio: Callable[[Generator], float],
    clean: Tensor,
    rng: Generator,
) -> Batch:
    clean = clean - clean.mean()
    sigmas = rng.uniform(0, 0.4 * model_class.signal_std, len(clean)) * rng.random(len(clean))
    sigmas *= rng.random(len(clean)) < NOISY_FRACTION
    sigma = copy_to_device(sigmas.astype(np.float32), clean.device).view(-1, 1, 1, 1)
    noisy = clean + sigma * torch.randn_like(clean)
    ratio = np.clip(sample_ratio(rng), *model_class.ratio_range)
    return Batch(SensingInputs(noisy, sigma, int(ratio * model_class.block.size)), clean)


def list_degradations(model: SensingModel, percentages: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(f"ratio:{n}" for n in percentages) if model.config.nested else ("matrix",)


def parse_degradation(model: SensingModel, description: str) -> int:
    """Return the row count."""
    forms = ["ratio:PERCENT"] if model.config.nested else ["matrix", "ratio:PERCENT"]
    _, numbers = parse_description("damage", description, forms)
    return model.get_row_count(numbers[0] / 100 if numbers else None)


def evaluate_sample(
    model: SensingModel, clean: Signal, row_count: int, rng: Generator, depths: Depths
) -> EvaluationResult:
    matrix = model.sampler.get_matrix(row_count).numpy(force=True)
    values = measure_blocks(clean, matrix, model.block)
    inputs = DecoderInputs(values, matrix, clean.shape[:2], clean.dtype, sigma=0)
    return EvaluationResult(None, [decode_signal(model, inputs, depth) for depth in depths])


def build_export_graph(model: SensingModel, options: ExportOptions) -> ExportGraph:
    projection = model.sampler.get_projection(model.get_row_count(options.ratio))
    projection = projection._replace(unmixing=projection.unmixing.float())
    examples = {"values": torch.ones(2, 3, 5, len(projection.rows))}
    axes = {0: "batch", 1: "down", 2: "across"}
    return ExportGraph(partial(decode_batch, model, projection), examples, [axes])


SENSE_IMAGE = TaskSpec(
    training_defaults=TrainingOptions(loss="last", batch=8, rate=0.006),
    crop_size=IMAGE_CROP_SIZE,
    create_model=partial(create_model, crop_size=IMAGE_CROP_SIZE, exponent=None),
    configure_matrix=partial(configure_matrix, learning_rate_scale=0.6),
    simulate_batch=partial(simulate_batch, ImageSensing, sample_image_ratio),
    list_degradations=partial(list_degradations, percentages=(30, 10, 50)),
    parse_degradation=parse_degradation,
    evaluate_sample=evaluate_sample,
    build_export_graph=build_export_graph,
)
SENSE_SPEECH = TaskSpec(
    training_defaults=TrainingOptions(loss="last", batch=8, rate=0.01),
    modality=AUDIO,
    crop_size=SPEECH_CROP_SIZE,
    has_crop_option=False,
    create_model=partial(create_model, crop_size=SPEECH_CROP_SIZE, exponent=0.75),
    configure_matrix=partial(configure_matrix, learning_rate_scale=0.5),
    simulate_batch=partial(simulate_batch, SpeechSensing, sample_speech_ratio),
    list_degradations=partial(list_degradations, percentages=(25, 10, 40)),
    parse_degradation=parse_degradation,
    evaluate_sample=evaluate_sample,
)
