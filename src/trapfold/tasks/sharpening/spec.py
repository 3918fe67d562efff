"""Training and evaluation of the sharpening model."""

import numpy as np
import torch
from numpy.random import Generator

from trapfold.core.arrays import cast_to_dtype
from trapfold.core.validation import parse_description
from trapfold.operators.blur import Blur, Downsample
from trapfold.signal.metrics import compute_peak
from trapfold.tasks.sharpening.deconvolution import compute_margins
from trapfold.tasks.sharpening.kernels import KERNEL_FORMS, convert_to_blur
from trapfold.tasks.sharpening.network import Sharpener
from trapfold.tasks.sharpening.pipeline import sharpen_image
from trapfold.tasks.sharpening.simulation import simulate_batch
from trapfold.tasks.spec import (
    Depths,
    EvaluationResult,
    TaskSpec,
    TrainingOptions,
    create_colour_model,
)
from trapfold.training.modalities import Signal


def parse_degradation(model: Sharpener, description: str) -> Blur:
    name, (size, *_) = parse_description("damage", description, [*KERNEL_FORMS, "shrink:FACTOR"])
    if name == "shrink":
        return Downsample(int(size) if size.is_integer() else size)  # type: ignore[arg-type]
    return convert_to_blur(description)


def evaluate_sample(
    model: Sharpener, clean: Signal, blur: Blur, rng: Generator, depths: Depths
) -> EvaluationResult:
    """Degrade `clean` with mirrored borders, and restore it. A blur comes with 1% noise."""
    height, width = clean.shape[:2]
    factor, margins = blur.stride, compute_margins(blur.kernel.shape, blur.stride)
    padding = [
        (margin, margin + -side % factor)
        for margin, side in zip(margins, (height, width), strict=True)
    ]
    scene = np.pad(clean.astype(float), [*padding, (0, 0)], "symmetric")
    degraded = blur.forward(torch.from_numpy(scene)[None])[0].numpy()
    sigma = compute_peak(clean) / 100 if factor == 1 else 0
    degraded = cast_to_dtype(degraded + rng.normal(0, sigma, degraded.shape), clean.dtype)
    estimates = [
        sharpen_image(model, degraded, blur, None, depth=depth).image[:height, :width]
        for depth in depths
    ]
    return EvaluationResult(degraded if factor == 1 else None, estimates)


SHARPEN = TaskSpec(
    training_defaults=TrainingOptions(loss="last", batch=5, rate=0.005),
    crop_size=120,
    create_model=create_colour_model,
    simulate_batch=simulate_batch,
    list_degradations=lambda model: ("gaussian:1.6", "motion:15:30", "shrink:2"),
    parse_degradation=parse_degradation,
    evaluate_sample=evaluate_sample,
)
