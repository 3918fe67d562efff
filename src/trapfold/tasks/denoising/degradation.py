"""Training batches for the denoisers, built on the device of the clean crops."""

from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask
from trapfold.noise.kinds import NoiseKind
from trapfold.noise.simulation.processing import quantise
from trapfold.noise.simulation.sampling import BatchRandom
from trapfold.noise.simulation.scenes import render_specimens, render_star_fields
from trapfold.noise.simulation.sensors import simulate_exposures
from trapfold.signal import masks
from trapfold.signal.filters import fill_missing
from trapfold.signal.normalisation import Normalisation
from trapfold.tasks.denoising.blind import compress_range, compute_normalisation
from trapfold.tasks.denoising.gaussian import CLIPPED, MISSING, VALID, GaussianInputs
from trapfold.tasks.denoising.impulse import DictionaryImpulseDenoiser, ImpulseInputs
from trapfold.training.losses import Batch

PATCH_IMPULSE_FRACTIONS = 0.03, 0.17


class BlindTrainingInputs(NamedTuple):
    noisy: Tensor
    """Normalised and compressed, like the batch's target."""
    states: Tensor
    weights: Tensor
    """Of each squared error. They undo the normalisation."""
    kinds: Tensor


def simulate_blind_batch(images: Tensor, rng: Generator) -> Batch:
    noisy, clean, kinds = simulate_exposures(images, rng)
    random = BatchRandom(images, rng)
    fraction = random.choose(0.5, random.log_uniform(3e-4, 0.03), 0.8 * random.uniform() ** 2)
    is_dead = _sample_dead_pixels(noisy, fraction * random.bernoulli(0.06), random)
    is_padding = random.sample_region() & random.bernoulli(0.06)
    is_missing = is_dead | is_padding

    # In inference the image's extremes count as clipped, and a tile may or may not hold them.
    low, high = noisy.amin((1, 2, 3), keepdim=True), noisy.amax((1, 2, 3), keepdim=True)
    has_extremes = random.bernoulli(0.5)
    is_clipped = (noisy == low) & (has_extremes | (low == 0))
    is_clipped |= (noisy == high) & (has_extremes | (high == 1))

    # The statistics vary too, because those of a crop differ from those of its image.
    mean, deviation = compute_normalisation(noisy, is_missing)
    deviation = (deviation * random.log_uniform(0.6, 3)).clamp_min(2e-3)
    is_dark_image = random.bernoulli(0.06)
    dark_deviation = ((mean - low) * random.log_uniform(0.05, 1)).maximum(deviation / 3)
    scale = dark_deviation.where(is_dark_image, deviation)
    normalisation = Normalisation(torch.where(is_dark_image, low, mean), scale)
    noisy, clean = (compress_range(normalisation.apply(part)) for part in (noisy, clean))

    dead_weight = torch.where(kinds == NoiseKind.NONE, 0.01, 0.15)
    weights = dead_weight.where(is_dead, 1) * ~is_padding
    weights = weights / weights.mean((1, 2, 3), keepdim=True).clamp_min(0.05) * scale.square()
    inputs = _mark_pixels(noisy, is_clipped, is_missing)
    return Batch(BlindTrainingInputs(*inputs, weights, kinds), clean)


def simulate_gaussian_batch(clean: Tensor, rng: Generator) -> Batch:
    random = BatchRandom(clean, rng)
    extreme_sigma = random.choose(0.7, random.log_uniform(1, 20), random.uniform(20, 100))
    sigma = random.choose(0.62, random.uniform(8, 55), extreme_sigma) / 255
    clean = clean * random.choose(0.15, random.uniform(0.6, 1.2, clean.shape[1]), 1)
    clean = random.choose(0.04, render_specimens(clean.relu(), rng), clean)
    clean = random.choose(0.04, render_star_fields(clean, random).clamp_max(3000) * sigma, clean)
    is_clipping = random.bernoulli(0.2)
    stretched = (clean * random.uniform(1, 1.5) - random.uniform(0, 0.3)).clamp(0, 1)
    clean = stretched.where(is_clipping, clean)
    noisy = clean + sigma * torch.randn_like(clean)
    is_clipped = is_clipping & ((noisy <= 0) | (noisy >= 1))
    fraction = 0.9 * random.uniform() ** 2 * random.bernoulli(0.1)
    is_missing = _sample_dead_pixels(clean, fraction, random)
    inputs = _mark_pixels(noisy.clamp(0, 1).where(is_clipping, noisy), is_clipped, is_missing)
    return Batch(GaussianInputs(*inputs, sigma), clean)


def simulate_impulse_batch(clean: Tensor, rng: Generator) -> Batch:
    """Some crops are overexposed, inked or noisy, so that they have valid black and white."""
    random = BatchRandom(clean, rng)
    contrast = 1.3 * 20 ** random.uniform() ** 3
    overexposed = (clean - clean.mean((2, 3), keepdim=True)) * contrast + random.uniform(0.1, 0.9)
    clean = random.choose(0.17, overexposed, random.choose(0.25, _add_ink(clean, random), clean))
    sigma = random.uniform(0, 0.15) * random.bernoulli(0.1)
    clean = quantise(clean + sigma * torch.randn_like(clean))
    fraction = random.choose(0.6, random.uniform(0.005, 0.25), random.uniform(0.005, 0.93))
    salt_fraction = random.choose(0.8, 0.5, random.uniform(-0.5, 1.5).clamp(0, 1))
    rates = fraction * torch.cat([1 - salt_fraction, salt_fraction], 1)
    draws = torch.rand_like(clean)
    noisy = clean.masked_fill(draws < rates[:, :1], 0).masked_fill(draws > 1 - rates[:, 1:], 1)
    return Batch(ImpulseInputs(noisy, rates), clean)


def simulate_impulse_patch_batch(clean: Tensor, rng: Generator) -> Batch:
    rows = DictionaryImpulseDenoiser.split_images(clean)
    fractions = torch.empty_like(rows[:, :1]).uniform_(*PATCH_IMPULSE_FRACTIONS)
    noisy = torch.where(torch.rand_like(rows) < fractions, torch.rand_like(rows).round(), rows)
    return Batch(ImpulseInputs(noisy), rows)


def _sample_dead_pixels(images: Tensor, fraction: Tensor, random: BatchRandom) -> Tensor:
    """Return a mask that is independent in each channel, or shared by all."""
    draws = torch.rand_like(images)
    return random.choose(0.6, draws, draws[:, :1]) < fraction


def _mark_pixels(noisy: Tensor, is_clipped: Tensor, is_missing: Tensor) -> tuple[Tensor, Tensor]:
    """Return `noisy` with its missing pixels interpolated, and the pixels' states."""
    states = torch.where(is_missing, MISSING, torch.where(is_clipped, CLIPPED, VALID))
    return fill_missing(noisy, (~is_missing).float()), states.float()


def _add_ink(images: Tensor, random: BatchRandom) -> Tensor:
    """Draw text or lines, antialiased or not, on `images` or on a constant background."""
    zoom = int(random.rng.integers(1, 4))
    shape = zoom * random.height, zoom * random.width
    strokes = [
        masks.sample_from_pool(_sample_strokes, shape, random.rng, random.device) for _ in images
    ]
    coverage = functional.avg_pool2d(torch.stack(strokes)[:, None].float(), zoom)
    coverage = random.choose(0.5, (coverage > 0.4).float(), coverage)
    ink = random.bernoulli(0.3).float()
    page = random.choose(0.35, images, random.choose(0.4, 1 - ink, random.uniform()))
    page = page.lerp(ink, coverage)
    shifted = coverage.roll(random.rng.integers(-2, 3, 2).tolist(), (2, 3))
    return random.choose(0.25, page.lerp(random.uniform(), shifted), page)  # A drop shadow.


def _sample_strokes(shape: masks.Shape, rng: Generator) -> Mask:
    fraction = rng.uniform(0.02, 0.25)
    if rng.random() < 0.75:
        return masks.sample_text_mask(shape, fraction, rng)
    return masks.sample_scratch_mask(shape, fraction, rng, (1, 3))
