"""Training and evaluation of the MRI model."""

import numpy as np
import torch
from numpy.random import Generator

from trapfold.core.arrays import cast_to_dtype
from trapfold.core.errors import InputError
from trapfold.core.validation import parse_description
from trapfold.operators.mri import CartesianSampling
from trapfold.signal.masks import MaskSampler, parse_mask_pattern
from trapfold.tasks.mri import sampling, simulation
from trapfold.tasks.mri.network import MRINetwork, reconstruct_slice
from trapfold.tasks.spec import Depths, EvaluationResult, TaskSpec, TrainingOptions
from trapfold.training.modalities import SCANS, Signal


def parse_degradation(model: MRINetwork, description: str) -> tuple[MaskSampler, int | None]:
    """Return the mask sampler and the coil count, which is None for a real image."""
    forms = [f"{name}:PERCENT[:COILS]" for name in sampling.PATTERNS]
    name, (percent, *coils) = parse_description("damage", description, forms)
    if coils and coils[0] not in range(1, 100):
        raise InputError(f"damage needs from 1 to 99 coils, got damage={description!r}")
    sample_mask = parse_mask_pattern(f"{name}:{percent:g}", sampling.PATTERNS)
    return sample_mask, int(coils[0]) if coils else None


def evaluate_sample(
    model: MRINetwork,
    clean: Signal,
    degradation: tuple[MaskSampler, int | None],
    rng: Generator,
    depths: Depths,
) -> EvaluationResult:
    sample_mask, coil_count = degradation
    shape, scale = clean.shape[:2], float(np.abs(clean).max()) or 1.0
    image = torch.from_numpy(clean[..., 0] / scale).float()[None]
    mask = torch.fft.ifftshift(torch.from_numpy(sample_mask(shape, rng)).float())
    maps = simulation.simulate_coil_maps(shape, coil_count or 1, rng, model.device)[None]
    image = image * simulation.simulate_phase(image, rng) if coil_count else image
    fourier = CartesianSampling(mask[None, None].to(model.device))
    b = fourier.forward(maps * image.to(model.device))
    images = (
        reconstruct_slice(model, fourier, b, maps[None], not coil_count, depth).images[0]
        for depth in depths
    )
    arrays = ((x.abs() if coil_count else x).double().numpy()[..., None] for x in images)
    return EvaluationResult(None, [cast_to_dtype(scale * x, clean.dtype) for x in arrays])


MRI = TaskSpec(
    training_defaults=TrainingOptions(loss="last", batch=3, rate=0.005),
    modality=SCANS,
    crop_size=128,
    simulate_batch=lambda clean, rng: simulation.simulate_batch(
        clean, rng, is_real=rng.random() < simulation.REAL_FRACTION
    ),
    list_degradations=lambda model: ("radial:20", "lines:30:1", "equispaced:25:8"),
    parse_degradation=parse_degradation,
    evaluate_sample=evaluate_sample,
)
