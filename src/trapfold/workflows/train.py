"""Training a task, from directories of files to a model file."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from trapfold.core.devices import Device, choose_device
from trapfold.core.errors import InputError
from trapfold.core.rank_info import get_rank_info
from trapfold.io.matrices import read_matrix
from trapfold.networks.base import TaskModel
from trapfold.networks.convolutional import ConvolutionalModel
from trapfold.networks.priors.multiscale import MultiScalePrior
from trapfold.tasks.registry import get_model_class, get_spec
from trapfold.training.checkpoint import Checkpoint, History
from trapfold.training.losses import LOSSES, Batch
from trapfold.training.modalities import TrainingData
from trapfold.training.trainer import train
from trapfold.workflows.training_config import TrainingConfig


def train_model(
    config: TrainingConfig, output_path: Path, checkpoint_path: Path, resume: bool, device: Device
) -> tuple[TaskModel[Any], History]:
    """Train, from the start or from the checkpoint, and write the model to `output_path`."""
    spec, options, device = get_spec(config.task), config.options, choose_device(device)
    if options.batch < (world_size := get_rank_info().world_size):
        raise InputError(
            f"--batch must be at least the {world_size} processes, got {options.batch}"
        )
    torch.manual_seed(config.seed)
    # Extending comes first, so that invalid options are rejected before the data is read.
    model = _extend_initial_model(config)
    data = spec.modality.load_dataset(config.data_directories)
    model = (model or _create_model(config, data)).to(device)
    if spec.configure_matrix:
        matrix = read_matrix(config.matrix_path) if config.matrix_path else None
        spec.configure_matrix(model, matrix, config.learn_matrix or not config.is_fine_tuning)

    command = config.format_command(output_path)
    history = train(
        model,
        partial(build_batch, config, model, data),
        spec.build_learner(model, LOSSES[options.loss], options.rate),
        config.budget,
        validate=partial(_compute_validation_scores, model, data),
        resume=resume,
        checkpoint=Checkpoint(checkpoint_path, f"{command} (on {data.file_count} files)"),
    )
    model.finish_training()
    model.card = {
        "data": config.data_names,
        "files": data.file_count,
        "terms": config.terms or "not stated",
        "budget": history.describe_budget(device),
        "command": command,
        "scores": {
            f"validation {spec.modality.score_name}, {description}": round(score, 2)
            for description, score in _compute_validation_scores(model, data).items()
        },
    } | ({"init": config.initial_model.card} if config.initial_model else {})
    if get_rank_info().rank == 0:
        model.save(output_path)
        checkpoint_path.unlink(missing_ok=True)
    return model, history


def _extend_initial_model(config: TrainingConfig) -> TaskModel[Any] | None:
    """Return the model to fine-tune, if any, with the added layers and channels."""
    if (model := config.initial_model) is None or not config.is_fine_tuning:
        return None
    if layer_count := config.extensions.get("layers"):
        model = model.extend_layers(layer_count)
    return model.extend_widths(widths) if (widths := config.extensions.get("widths")) else model


def _create_model(config: TrainingConfig, data: TrainingData) -> TaskModel[Any]:
    """Create an untrained model; with `init`, from the prior of another task's model."""
    model_class, source = get_model_class(config.task), config.initial_model
    create = partial(get_spec(config.task).create_model, model_class)
    if source is None:
        return create(config.model_overrides, data, config.seed)
    prior = getattr(source, "prior", None)
    if isinstance(prior, MultiScalePrior) and issubclass(model_class, ConvolutionalModel):
        inherited = {"widths": source.config.widths, "blocks": source.config.blocks}
        model = create(config.model_overrides | inherited, data, config.seed)
        if isinstance(model.prior, MultiScalePrior):
            model.prior.copy_features(prior)
            return model
    raise InputError(f"{config.init}: a model for {source.task} cannot start {config.task}")


def build_batch(
    config: TrainingConfig, model: TaskModel[Any], data: TrainingData, step: int
) -> Batch:
    """Crop and degrade on the model's device, with NumPy and torch seeded by `step`."""
    spec, rng = get_spec(config.task), np.random.default_rng([config.seed, step])
    torch.manual_seed(int(rng.integers(2**63)))
    crops = data.sample_crops(
        config.options.batch,
        config.crop_size or spec.crop_size,
        rng,
        colour=data.has_colour and model.config.channels == 3,
        device=model.device,
    )
    return spec.simulate_batch(crops, rng)


def _compute_validation_scores(model: TaskModel[Any], data: TrainingData) -> dict[str, float]:
    spec = get_spec(model.task)

    def compute_mean_score(description: str) -> float:
        degradation, rng = spec.parse_degradation(model, description), np.random.default_rng(0)
        results = (
            spec.evaluate_sample(model, x, degradation, rng, [None]) for x in data.validation
        )
        estimates = (result.estimates[-1] for result in results)
        return fmean(map(spec.modality.compute_score, data.validation, estimates, strict=True))

    descriptions = spec.list_degradations(model) if data.validation else ()
    return {description: compute_mean_score(description) for description in descriptions}
