"""Training, evaluation and export of the inpainting models."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapfold.signal.filters import fill_missing
from trapfold.signal.masks import (
    MaskSampler,
    parse_mask_pattern,
    sample_from_pool,
    sample_training_mask,
)
from trapfold.tasks.inpainting.network import DictionaryInpainter, InpaintingInputs, InpaintingModel
from trapfold.tasks.inpainting.pipeline import inpaint_array, inpaint_batch
from trapfold.tasks.spec import (
    IMAGE_AXES,
    Depths,
    EvaluationResult,
    ExportGraph,
    ExportOptions,
    TaskSpec,
    TrainingOptions,
    build_example_image,
    create_colour_model,
    create_patch_model,
)
from trapfold.training.losses import Batch
from trapfold.training.modalities import Signal


def simulate_batch(clean: Tensor, rng: Generator) -> Batch:
    shape = clean.shape[2], clean.shape[3]
    masks = [sample_from_pool(sample_training_mask, shape, rng, clean.device) for _ in clean]
    known = (~torch.stack(masks)[:, None]).to(clean)
    return Batch(InpaintingInputs(fill_missing(clean, known), known), clean)


def simulate_patch_batch(clean: Tensor, rng: Generator) -> Batch:
    return simulate_batch(clean, rng).map_tensors(DictionaryInpainter.split_images)


def evaluate_sample(
    model: InpaintingModel, clean: Signal, sample_mask: MaskSampler, rng: Generator, depths: Depths
) -> EvaluationResult:
    missing = sample_mask(clean.shape[:2], rng)[..., None]
    degraded = np.where(missing, clean.min(), clean)
    estimates = [inpaint_array(model, degraded, missing, depth) for depth in depths]
    return EvaluationResult(degraded, estimates)


def build_export_graph(model: InpaintingModel, options: ExportOptions) -> ExportGraph:
    image = build_example_image(model, options)
    examples = {"image": image, "missing": image[:, :1] == 0}
    return ExportGraph(partial(inpaint_batch, model), examples, [IMAGE_AXES, IMAGE_AXES])


INPAINT = TaskSpec(
    create_model=create_colour_model,
    simulate_batch=simulate_batch,
    list_degradations=lambda model: ("pixels:50", "pixels:80", "scratches:10"),
    parse_degradation=lambda model, description: parse_mask_pattern(description),
    evaluate_sample=evaluate_sample,
    build_export_graph=build_export_graph,
)
INPAINT_DICTIONARY = replace(
    INPAINT,
    training_defaults=TrainingOptions(loss="layers", batch=3, rate=0.2),
    losses=("last", "layers", "objective"),
    has_crop_option=False,
    create_model=create_patch_model,
    simulate_batch=simulate_patch_batch,
)
