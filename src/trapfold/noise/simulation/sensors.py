"""One branch for each kind of noise, and their mixture."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from trapfold.noise.kinds import NoiseKind
from trapfold.noise.simulation.processing import (
    compress_jpeg,
    demosaic,
    quantise,
    reduce_noise,
    sharpen,
    smooth_along_edges,
    suppress_small_detail,
)
from trapfold.noise.simulation.sampling import (
    BatchRandom,
    blur_gaussian,
    compute_rms,
    normalise_rms,
)
from trapfold.noise.simulation.scenes import render_specimens, render_star_fields, vary_photographs
from trapfold.signal.colour import from_opponent, to_opponent

GAMMA = 2.2
UNLABELLED = -1


class Exposure(NamedTuple):
    """Noisy images, their targets, and a `NoiseKind` or `UNLABELLED` for each."""

    noisy: Tensor
    clean: Tensor
    kind: Tensor | int


def simulate_no_noise(images: Tensor, random: BatchRandom) -> Exposure:
    """Produce images that must stay unchanged, with their faint grain and JPEG artefacts."""
    images = random.choose(0.3, vary_photographs(images, random), images)
    images = random.choose(0.05, render_specimens(images, random.rng).clamp(0, 1), images)
    grain = random.normal_like(images[:, :1]) * random.uniform(0, 1.2) / 255 * random.bernoulli(0.2)
    images = (images + grain).clamp(0, 1)
    images = _compress_some(random.choose(0.8, quantise(images), images), random, 0.25, 40)
    return Exposure(images, images, NoiseKind.NONE)


def simulate_white_noise(images: Tensor, random: BatchRandom) -> Exposure:
    """Add white Gaussian noise, whose level is constant or follows the brightness."""
    clean = vary_photographs(images, random)
    channel_count = clean.shape[1]
    sigma = random.choose(0.4, random.log_uniform(2, 25), random.uniform(5, 65)) / 255
    is_varying = random.bernoulli(0.45)
    profile = _sample_noise_profile(clean, random) * random.log_uniform(0.75, 1.33, channel_count)
    noisy = clean + sigma * random.normal_like(clean) * profile.where(is_varying, 1)
    # A grey image's profile is often constant.
    varying_kind = NoiseKind.SIGNAL_DEPENDENT if channel_count == 3 else UNLABELLED
    kind = torch.where(is_varying, varying_kind, NoiseKind.GAUSSIAN)
    return Exposure(random.choose(0.5, quantise(noisy), noisy), clean, kind)


def simulate_correlated_noise(images: Tensor, random: BatchRandom) -> Exposure:
    """Add noise that is filtered across pixels and channels, striped, or compressed."""
    clean = vary_photographs(images, random)
    sigma = random.choose(0.65, random.log_uniform(2, 22), random.uniform(4, 50)) / 255
    stripes = random.sample_stripes(random.bernoulli(0.5)) * random.uniform(0.1, 0.7)
    noise = _sample_filtered_noise(clean, random) * _sample_noise_profile(clean, random)
    noisy = clean + sigma * (noise + stripes * random.bernoulli(0.08))
    noisy = random.choose(0.6, quantise(noisy), noisy)
    noisy = _compress_some(noisy, random, 0.4 if clean.shape[1] == 3 else 0.2, 50)
    return Exposure(noisy, clean, NoiseKind.CORRELATED)


def simulate_camera(images: Tensor, random: BatchRandom) -> Exposure:
    """Pass shot and read noise through a consumer camera's pipeline."""
    softness = random.log_uniform(0.5, 1.8) * random.bernoulli(0.7)
    clean = blur_gaussian(vary_photographs(images, random), softness)
    clean = sharpen(clean, random.uniform(0.8, 2), random.uniform(0, 1.2) * random.bernoulli(0.4))
    clean = clean.clamp(0, 1)
    rgb = clean.expand(-1, 3, -1, -1).contiguous()

    toe = random.uniform(0.06, 0.3)
    linear = (rgb + toe) ** GAMMA - toe**GAMMA
    linear = linear.lerp(linear.mean(1, keepdim=True), 0.35).relu()  # The sensor's wide primaries.
    white_balance = [random.uniform(1.1, 2.4), torch.ones_like(toe), random.uniform(1.1, 2.8)]
    gains = torch.cat(white_balance, 1)
    variance = gains * linear + gains.square() * random.log_uniform(5e-4, 0.06)
    noise = demosaic(variance.sqrt() * random.normal_like(rgb), random)
    noise = blur_gaussian(noise, random.uniform(0, 0.8))
    noise = noise.lerp(noise.mean(1, keepdim=True), -random.uniform(0, 0.8))  # Colour correction.
    shoulder = (1.2 - rgb) ** random.uniform(0, 0.9)
    noise = noise * shoulder / (rgb + toe) ** (GAMMA - 1)  # The tone curve's slope.
    noise = to_opponent(normalise_rms(noise) * random.log_uniform(4, 25) / 255)

    signal = to_opponent(rgb)
    luma, chroma = reduce_noise(noise, signal, random).split([1, 2], 1)
    noise = _filter_nonlinearly(luma, signal[:, :1], random)
    noise = sharpen(noise, random.uniform(0.7, 2), random.uniform(0, 2) * random.bernoulli(0.65))
    if clean.shape[1] == 3:
        noise = from_opponent(torch.cat([noise, chroma * random.log_uniform(0.25, 1.3)], 1))
    sigma = 2 / 255 * 10 ** (random.uniform(0, 0.625) + random.uniform(0, 0.375)) ** 1.15
    noisy = clean + sigma * normalise_rms(noise)
    target = _estimate_clipped_mean(noisy, clean)
    return Exposure(_compress_some(quantise(noisy), random, 0.75, 72), target, NoiseKind.CORRELATED)


def simulate_microscope(images: Tensor, random: BatchRandom) -> Exposure:
    """Count from 0.1 to 500 photons, with a photomultiplier's or a camera's noise."""
    clean = random.choose(
        0.75, render_specimens(images, random.rng), vary_photographs(images, random)
    )
    mean = clean.mean((1, 2, 3), keepdim=True) + 0.02
    peak = random.choose(0.7, random.log_uniform(6, 500), random.log_uniform(0.1, 200) / mean)
    peak = peak * random.log_uniform(0.7, 1.4, clean.shape[1])
    counts = torch.poisson((clean * peak).relu())
    gain_variance = (random.uniform(0, 0.8) * random.bernoulli(0.55)).square() / counts.clamp_min(1)
    counts = counts * (gain_variance.sqrt() * random.normal_like(clean) - gain_variance / 2).exp()
    read_sigma = (
        3 * random.uniform() ** 2 * (peak / 20).sqrt().clamp_max(2) * random.bernoulli(0.55)
    )
    pixel_spread = random.uniform(0, 0.4) * random.bernoulli(0.2)  # As in sCMOS sensors.
    read_sigma = read_sigma * (pixel_spread * random.normal_like(clean)).exp()
    noisy = (counts + read_sigma * random.normal_like(clean)) / peak

    is_vertical = random.bernoulli(0.3)
    scan_sigma = random.uniform(0.33, 0.75) * random.bernoulli(0.3)
    resampling_sigma = random.uniform(0.35, 0.8) * random.bernoulli(0.08)
    sigma_y = resampling_sigma + scan_sigma * is_vertical
    sigma_x = resampling_sigma + scan_sigma * ~is_vertical
    noisy, clean = blur_gaussian(noisy, sigma_y, sigma_x), blur_gaussian(clean, sigma_y, sigma_x)
    stripes = random.sample_stripes(is_vertical) * random.uniform(0, 0.4) * random.bernoulli(0.15)
    noisy = noisy + stripes * compute_rms(read_sigma / peak)

    is_8_bit = random.bernoulli(0.6) & (peak.amin(1, keepdim=True) > 4)
    black_level = random.uniform(0, 0.03) * random.bernoulli(0.3)
    clipped_mean = _estimate_clipped_mean(noisy - black_level, clean - black_level)
    return Exposure(
        quantise(noisy - black_level).where(is_8_bit, noisy),
        clipped_mean.where(is_8_bit, clean),
        torch.where(sigma_y + sigma_x > 0, NoiseKind.CORRELATED, NoiseKind.SIGNAL_DEPENDENT),
    )


def simulate_telescope(images: Tensor, random: BatchRandom) -> Exposure:
    """Add sky noise and shot noise to star fields, some of them resampled."""
    sky = render_star_fields(images, random)
    resampling_sigma = random.uniform(0.35, 0.9) * random.bernoulli(0.4)
    noise = normalise_rms(blur_gaussian(random.normal_like(sky), resampling_sigma))
    variance = 1 + sky.relu() * random.log_uniform(3e-3, 0.5) * random.bernoulli(0.75)
    scale = random.log_uniform(2, 12) / 255
    clean = 0.08 + scale * sky
    noisy = clean + scale * variance.sqrt() * noise
    is_8_bit = random.bernoulli(0.15)
    return Exposure(
        quantise(noisy).where(is_8_bit, noisy),
        clean.clamp(0, 1).where(is_8_bit, clean),
        torch.where(resampling_sigma > 0, NoiseKind.CORRELATED, NoiseKind.SIGNAL_DEPENDENT),
    )


# Each branch's probability, by the number of channels.
BRANCHES: dict[Callable[[Tensor, BatchRandom], Exposure], dict[int, float]] = {
    simulate_no_noise: {1: 0.16, 3: 0.13},
    simulate_white_noise: {1: 0.17, 3: 0.13},
    simulate_correlated_noise: {1: 0.12, 3: 0.22},
    simulate_camera: {1: 0.06, 3: 0.41},
    simulate_microscope: {1: 0.35, 3: 0.07},
    simulate_telescope: {1: 0.14, 3: 0.04},
}


def simulate_exposures(images: Tensor, rng: Generator) -> tuple[Tensor, Tensor, Tensor]:
    """Pass each of the `images` through a random branch, and add steps and borders to some.

    Returns the noisy images, their targets and their kinds, ordered by branch.
    """
    probabilities = [by_channels[images.shape[1]] for by_channels in BRANCHES.values()]
    subsets = images.clamp(0, 1).split(rng.multinomial(len(images), probabilities).tolist())
    parts = []
    for simulate, subset in zip(BRANCHES, subsets, strict=True):
        if len(subset):
            noisy, clean, kind = simulate(subset, BatchRandom(subset, rng))
            parts.append((noisy, clean, kind + torch.zeros_like(subset[:, :1, :1, :1]).long()))
    noisy, clean, kind = map(torch.cat, zip(*parts, strict=True))

    noise = noisy - clean
    lags = [(noise * noise.roll(1, axis)).mean((1, 2, 3), keepdim=True).abs() for axis in (2, 3)]
    is_nearly_white = sum(lags) < 0.05 * compute_rms(noise).square()
    kind = kind.masked_fill(is_nearly_white & (kind == NoiseKind.CORRELATED), UNLABELLED)

    random = BatchRandom(images, rng)
    region, sigma = random.sample_region(), compute_rms(noise).clamp(1 / 255, 0.1)
    has_step = random.bernoulli(0.04)
    clean = clean + (region & has_step) * sigma * random.log_uniform(10, 1000)
    noisy = clean + noise * random.log_uniform(1, 5).where(region & has_step, 1)
    is_border = region & random.bernoulli(0.09) & ~has_step
    distant_fill = random.choose(0.7, -sigma, sigma) * random.log_uniform(10, 500)
    fill = random.choose(0.7, random.uniform(-0.7, 1.5).clamp(0, 1), distant_fill)
    return fill.where(is_border, noisy), fill.where(is_border, clean), kind


def _compress_some(
    images: Tensor, random: BatchRandom, fraction: float, min_quality: int
) -> Tensor:
    quality = 100 - (100 - min_quality) * random.uniform(0.15, 1) ** 2
    return random.choose(fraction, compress_jpeg(images, quality, random), images)


def _filter_nonlinearly(noise: Tensor, signal: Tensor, random: BatchRandom) -> Tensor:
    """Give some of the luminance `noise` strokes, specks and peaks at edges, at the same RMS."""
    rms = compute_rms(noise)
    noise = random.choose(0.55, smooth_along_edges(noise, signal, random), noise)
    noise = random.choose(0.25, smooth_along_edges(noise, signal, random), noise)
    edges = blur_gaussian((signal - blur_gaussian(signal, 1.5)).abs(), random.uniform(0.5, 2))
    edge_gain = random.uniform(0, 2) * random.bernoulli(0.4)
    noise = noise * (1 + edge_gain * (edges / (rms * random.log_uniform(0.3, 3))).tanh())
    return rms * normalise_rms(random.choose(0.45, suppress_small_detail(noise, random), noise))


def _estimate_clipped_mean(noisy: Tensor, clean: Tensor) -> Tensor:
    """Approximate the mean of many clipped frames, which is the target that preserves flux."""
    return (clean + blur_gaussian(noisy.clamp(0, 1) - noisy, 2)).clamp(0, 1)


def _sample_noise_profile(clean: Tensor, random: BatchRandom) -> Tensor:
    """Return a relative sigma for each pixel: constant, shot noise, or tone-mapped shot noise."""
    shot = (clean + random.log_uniform(0.01, 0.5)) ** random.uniform(0.3, 1)
    encoded = clean + random.uniform(0.08, 0.3)
    tone_mapped = (encoded**GAMMA + random.log_uniform(0.002, 0.2)).sqrt() / encoded ** (GAMMA - 1)
    tone_mapped = tone_mapped * (1.25 - clean) ** random.uniform(0, 0.8)
    profile = random.choose(0.35, 1, random.choose(0.3, shot, tone_mapped))
    knots = random.normal_like(torch.empty(len(clean), 1, 3, 3))
    shading = functional.interpolate(knots, clean.shape[2:], mode="bicubic")
    return normalise_rms(
        profile * (shading * random.uniform(0, 0.5) * random.bernoulli(0.25)).exp()
    )


def _sample_filtered_noise(clean: Tensor, random: BatchRandom) -> Tensor:
    """Return noise of about unit variance: white, or correlated across pixels and channels."""
    is_colour = clean.shape[1] == 3
    white = noise = random.normal_like(clean)
    sigma = random.uniform(0.25, 1) * random.choose(0.25, 1.7, 1) * random.bernoulli(0.85)
    if is_colour:
        noise = noise * random.log_uniform(0.7, 1.4, 3)
        noise = to_opponent(random.choose(0.5, demosaic(noise, random), noise))
        chroma_sigma = random.choose(0.7, sigma.maximum(random.log_uniform(0.5, 4)), sigma)
        sigma = torch.cat([sigma, chroma_sigma, chroma_sigma], 1)
    scan_sigma = random.log_uniform(0.4, 5) * random.bernoulli(0.12)
    is_vertical = random.bernoulli(0.5)
    sigma = sigma * ((scan_sigma == 0) | random.bernoulli(0.3))
    sigmas = sigma + scan_sigma * is_vertical, sigma + scan_sigma * ~is_vertical
    noise = blur_gaussian(noise, *sigmas) + noise * 0.4 * random.uniform() ** 4
    noise = sharpen(noise, random.uniform(0.8, 2.5), random.uniform(0, 2) * random.bernoulli(0.3))
    noise = noise / noise.std((2, 3), keepdim=True)
    if is_colour:
        chroma_gain = random.log_uniform(0.25, 1.6) * random.bernoulli(0.88)
        luma, chroma = noise.split([1, 2], 1)
        noise = normalise_rms(from_opponent(torch.cat([luma, chroma * chroma_gain], 1)))
    heavy_tailed = noise * noise.abs() ** random.uniform(0, 0.6)
    return random.choose(
        0.25 if is_colour else 0.45, white, random.choose(0.15, heavy_tailed, noise)
    )
