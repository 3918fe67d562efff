"""Training, evaluation and export of the blind, Gaussian and impulse denoisers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapfold.core.arrays import cast_to_dtype
from trapfold.core.validation import parse_description
from trapfold.networks.base import TaskModel
from trapfold.noise.kinds import NoiseKind
from trapfold.signal.masks import MaskSampler, parse_mask_pattern, sample_pixel_mask
from trapfold.signal.metrics import compute_peak
from trapfold.signal.normalisation import Normalisation
from trapfold.tasks.denoising.blind import BlindDenoiser, BlindInputs
from trapfold.tasks.denoising.degradation import (
    simulate_blind_batch,
    simulate_gaussian_batch,
    simulate_impulse_batch,
    simulate_impulse_patch_batch,
)
from trapfold.tasks.denoising.frames import denoise_batch
from trapfold.tasks.denoising.gaussian import (
    MISSING,
    GaussianModel,
    denoise_gaussian,
)
from trapfold.tasks.denoising.impulse import ImpulseModel, remove_impulses_batch
from trapfold.tasks.denoising.pipeline import DenoisingPipeline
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
from trapfold.training.learner import Backpropagation, Learner
from trapfold.training.losses import Batch, Loss
from trapfold.training.modalities import Signal

BLIND_ERROR_FLOOR = 6e-6  # 52 dB for data in [0, 1], so that clean images are returned unchanged.
SIGMA_LOSS_WEIGHT, KIND_LOSS_WEIGHT = 0.1, 0.04
MIN_LABELLED_SIGMA = 1e-5


def parse_noise_level(model: GaussianModel, description: str) -> float:
    """Return sigma as a fraction of the peak."""
    _, (sigma,) = parse_description("damage", description, ["noise:SIGMA"])
    return sigma / 255


def evaluate_gaussian_sample(
    model: GaussianModel, clean: Signal, relative_sigma: float, rng: Generator, depths: Depths
) -> EvaluationResult:
    """The noise is not clipped, as in the literature, and the model is given its level."""
    sigma = relative_sigma * compute_peak(clean)
    noisy = clean + rng.normal(0, sigma, clean.shape)
    normalisation = Normalisation(float(clean.mean(dtype=float)), sigma)
    batch = normalisation.apply_to_array(noisy).movedim(2, 0)[None]
    estimates = (denoise_gaussian(model, batch, 1.0, depth=k)[0].movedim(0, 2) for k in depths)
    results = [cast_to_dtype(normalisation.invert_to_array(x), clean.dtype) for x in estimates]
    return EvaluationResult(noisy, results)


def build_gaussian_graph(model: GaussianModel, options: ExportOptions) -> ExportGraph:
    image = build_example_image(model, options)
    examples = {"image": image, "sigma": image[:, :1, :1, :1]}
    return ExportGraph(partial(denoise_batch, model), examples, [IMAGE_AXES, {0: "batch"}])


def evaluate_impulse_sample(
    model: ImpulseModel, clean: Signal, sample_mask: MaskSampler, rng: Generator, depths: Depths
) -> EvaluationResult:
    is_impulse = sample_mask(clean.shape[:2], rng)[..., None]
    extremes = [0, 255] if clean.dtype == np.uint8 else [clean.min(), clean.max()]
    noisy = np.where(
        is_impulse, rng.choice(np.array(extremes, clean.dtype), is_impulse.shape), clean
    )
    return EvaluationResult(noisy, _denoise_at_depths(model, "impulse", noisy, depths))


def _denoise_at_depths(
    model: TaskModel[Any], noise: str, noisy: Signal, depths: Depths
) -> list[Signal]:
    pipelines = (DenoisingPipeline(model.device, noise, model=model, depth=k) for k in depths)
    return [pipeline.denoise_stack(noisy[None])[0][0] for pipeline in pipelines]


def build_image_graph(
    function: Callable[[Any, Tensor], Tensor], model: TaskModel[Any], options: ExportOptions
) -> ExportGraph:
    examples = {"image": build_example_image(model, options)}
    return ExportGraph(partial(function, model), examples, [IMAGE_AXES])


def parse_blind_noise(model: BlindDenoiser, description: str) -> tuple[str, float]:
    forms = "noise:SIGMA", "photons:PEAK_COUNT"
    keyword, (amount,) = parse_description("damage", description, forms)
    return keyword, amount


def evaluate_blind_sample(
    model: BlindDenoiser, clean: Signal, noise: tuple[str, float], rng: Generator, depths: Depths
) -> EvaluationResult:
    """The model is given neither the kind nor the level of the noise."""
    (keyword, amount), peak = noise, compute_peak(clean)
    if keyword == "noise":
        noisy = clean + rng.normal(0, amount / 255 * peak, clean.shape)
    else:
        black_level = float(clean.min())
        noisy = rng.poisson((clean - black_level) / peak * amount) * peak / amount + black_level
    estimates = _denoise_at_depths(model, "auto", noisy, depths)
    return EvaluationResult(noisy, [cast_to_dtype(x, clean.dtype) for x in estimates])


def compute_blind_loss(model: BlindDenoiser, batch: Batch) -> Tensor:
    """Return the estimate's log error, plus the errors of the predicted sigma and kind."""
    noisy, states, weights, kinds = batch.inputs
    assert batch.x is not None
    trajectory, maps = model.unroll_with_maps(BlindInputs(noisy, states))
    error = ((trajectory.get_estimate() - batch.x).square() * weights).mean((1, 2, 3))

    is_known = states != MISSING
    energy = maps.average_cells((noisy - batch.x).square() * is_known)
    sigma = (energy / maps.average_cells(is_known).clamp_min(1e-3)).sqrt()
    is_noisy = sigma > MIN_LABELLED_SIGMA
    sigma_error = (maps.log_sigma - sigma.clamp_min(MIN_LABELLED_SIGMA).log()).abs() * is_noisy
    one_hot = kinds == torch.arange(len(NoiseKind), device=kinds.device).view(-1, 1, 1)
    labels = one_hot & (is_noisy | (kinds == NoiseKind.NONE))
    cross_entropy = -(maps.kind_logits.log_softmax(1) * labels).sum(1).mean()
    return (
        (error + BLIND_ERROR_FLOOR).log().mean()
        + SIGMA_LOSS_WEIGHT * sigma_error.mean()
        + KIND_LOSS_WEIGHT * cross_entropy
    )


def build_blind_learner(model: BlindDenoiser, loss: Loss, learning_rate: float) -> Learner:
    return Backpropagation(model, partial(compute_blind_loss, model), learning_rate)


DENOISE = TaskSpec(
    create_model=create_colour_model,
    simulate_batch=simulate_gaussian_batch,
    list_degradations=lambda model: ("noise:25", "noise:5", "noise:50"),
    parse_degradation=parse_noise_level,
    evaluate_sample=evaluate_gaussian_sample,
    build_export_graph=build_gaussian_graph,
)
DENOISE_BLIND = TaskSpec(
    training_defaults=TrainingOptions(loss="last", batch=12, rate=0.003),
    losses=("last",),
    create_model=create_colour_model,
    build_learner=build_blind_learner,
    simulate_batch=simulate_blind_batch,
    list_degradations=lambda model: ("noise:25", "noise:5", "photons:30"),
    parse_degradation=parse_blind_noise,
    evaluate_sample=evaluate_blind_sample,
    build_export_graph=partial(build_image_graph, denoise_batch),
)
IMPULSE = TaskSpec(
    simulate_batch=simulate_impulse_batch,
    list_degradations=lambda model: ("impulse:10", "impulse:50", "impulse:80"),
    parse_degradation=lambda model, text: parse_mask_pattern(text, {"impulse": sample_pixel_mask}),
    evaluate_sample=evaluate_impulse_sample,
    build_export_graph=partial(build_image_graph, remove_impulses_batch),
)
IMPULSE_DICTIONARY = replace(
    IMPULSE,
    training_defaults=TrainingOptions(loss="layers", batch=4, rate=0.2),
    losses=("last", "layers", "objective"),
    has_crop_option=False,
    create_model=create_patch_model,
    simulate_batch=simulate_impulse_patch_batch,
    list_degradations=lambda model: ("impulse:10", "impulse:5", "impulse:15"),
)
