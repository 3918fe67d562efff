"""Scans made from magnitude images, with simulated phase, coils, noise and masks."""

from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask
from trapfold.core.devices import copy_to_device
from trapfold.operators.mri import CartesianSampling, Sampling
from trapfold.signal.masks import Shape, sample_from_pool
from trapfold.tasks.mri import sampling
from trapfold.tasks.mri.encoding import (
    ScanBatch,
    add_conjugate_samples,
    build_phase_corrected_problem,
)
from trapfold.training.losses import Batch

# The fractions of the batches that are real-valued, and that have several coils.
REAL_FRACTION = 0.66
MULTICOIL_FRACTION = 0.11


def simulate_batch(crops: Tensor, rng: Generator, is_real: bool) -> Batch:
    """Return a training batch whose target is the fully sampled scan, with its noise."""
    shape, device = (crops.shape[2], crops.shape[3]), crops.device
    is_multicoil = not is_real and rng.random() < MULTICOIL_FRACTION / (1 - REAL_FRACTION)
    coil_count = int(rng.integers(3, 8)) if is_multicoil else 1
    images = torch.stack([_simulate_anatomy(crop, rng) for crop in crops])
    maps = torch.stack([simulate_coil_maps(shape, coil_count, rng, device) for _ in crops])
    if not is_real:
        images = images * torch.stack([simulate_phase(image, rng) for image in images])
    sigma = 0.03 * rng.random((len(crops), 1, 1, 1), np.float32) ** (4 if is_real else 2)
    noisy = maps * images + copy_to_device(sigma, device) * torch.randn_like(maps)
    noisy = noisy.abs().to(maps) if is_real else noisy
    masks = [sample_from_pool(MASK_SAMPLERS[is_real], shape, rng, device) for _ in crops]
    fourier: Sampling = CartesianSampling(
        torch.fft.ifftshift(torch.stack(masks)[:, None].float(), (2, 3))
    )
    b = fourier.forward(noisy)
    if is_real:
        fourier, b = add_conjugate_samples(fourier, b)
    problem, _ = build_phase_corrected_problem(fourier, b, maps[:, None], is_real)
    operator = problem.operator
    scan = ScanBatch(problem.b, operator.sampling.mask, operator.maps[:, 0], problem.start)
    return Batch(scan, operator.combine_coils(noisy))


def simulate_coil_maps(
    shape: Shape, coil_count: int, rng: Generator, device: torch.device
) -> Tensor:
    """Return the maps of loops around the field of view, with a root sum of squares of 1."""
    if coil_count == 1:
        return torch.ones(1, *shape, dtype=torch.complex64, device=device)
    turns = (np.arange(coil_count) + rng.random() + rng.normal(0, 0.15, coil_count)) / coil_count
    coil_positions = rng.uniform(1.1, 1.8, coil_count) * np.exp(2j * np.pi * turns)
    coil_tensor = copy_to_device(coil_positions.astype(np.complex64), device)
    offsets = _compute_positions(shape, device) - coil_tensor[:, None, None]
    maps = offsets.sgn() / (offsets.abs() + 0.3) ** rng.uniform(1.5, 3)
    return maps / torch.linalg.vector_norm(maps, dim=0)


def simulate_phase(image: Tensor, rng: Generator) -> Tensor:
    """Return unit phasors: smooth random fields at three scales, plus a multiple of `image`."""
    angle = image * rng.normal(0, 0.5) * (rng.random() < 0.5) + rng.uniform(0, 2 * np.pi)
    for cell_count, amplitude in ((3, 1.5), (8, 0.5), (24, 0.15)):
        knots = rng.normal(0, amplitude * rng.random() ** 2, (1, 1, cell_count, cell_count))
        field = copy_to_device(knots.astype(np.float32), image.device)
        angle = angle + functional.interpolate(field, image.shape[1:], mode="bicubic")[0]
    return torch.exp(1j * angle)


def _simulate_anatomy(crop: Tensor, rng: Generator) -> Tensor:
    """Randomise the contrast of `crop`, and usually mask it to an ellipse with optional fat."""
    crop = crop.clamp(0, 1)
    if rng.random() < 0.5:
        steps = np.diff(rng.uniform(0.1, 1, 3), prepend=0).tolist()  # Of a piecewise linear curve.
        ramps = [step * (3 * crop - index).clamp(0, 1) for index, step in enumerate(steps)]
        crop = torch.stack(ramps).sum(0)
    if rng.random() < 0.3:
        return crop
    positions = _compute_positions((crop.shape[1], crop.shape[2]), crop.device)
    radius = torch.hypot(*(p / rng.uniform(0.7, 1) for p in (positions.real, positions.imag)))
    modulation = 1 + 0.03 * torch.cos(
        int(rng.integers(3, 7)) * positions.angle() + rng.uniform(0, 7)
    )
    edge_distance = (1 - radius * modulation) * crop.shape[2] / 2  # In pixels.
    if rng.random() < 0.3:
        fat_fraction = torch.sigmoid(2 * (rng.uniform(2, 6) - edge_distance))
        crop = crop.lerp(0.6 + 0.4 * crop.flip(1), fat_fraction)
    return crop * torch.sigmoid(edge_distance * rng.uniform(0.7, 3))


def _sample_training_mask(shape: Shape, rng: Generator, is_real: bool) -> Mask:
    probabilities = (0.72, 0.12, 0.06, 0.1) if is_real else (0.12, 0.5, 0.22, 0.16)
    name = str(rng.choice(list(sampling.PATTERNS), p=probabilities))
    fraction = 1 / rng.triangular(1.7, 4 if name in ("radial", "poisson") else 2.5, 10.5)
    if name == "lines" and rng.random() < 0.5:
        mask = sampling.sample_random_lines(shape, fraction, rng, falloff=rng.uniform(0, 3))
    else:
        mask = sampling.PATTERNS[name](shape, fraction, rng)
    if rng.random() < 0.1:  # Partial Fourier.
        mask[:, : int(shape[1] * rng.uniform(0.12, 0.38))] = False
    return mask.T if shape[0] == shape[1] and rng.random() < 0.5 else mask


# `sample_from_pool` identifies a pool by its function object.
MASK_SAMPLERS = {
    is_real: partial(_sample_training_mask, is_real=is_real) for is_real in (False, True)
}


def _compute_positions(shape: Shape, device: torch.device) -> Tensor:
    """Return each pixel's position, as a complex number from -1-1j to 1+1j."""
    rows, columns = (torch.linspace(-1, 1, size, device=device) for size in shape)
    return columns + 1j * rows[:, None]
