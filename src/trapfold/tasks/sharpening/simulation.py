"""Training batches of blurred or downsampled crops."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import irfft2, rfft2

from trapfold.core.devices import copy_to_device
from trapfold.noise.simulation.processing import compress_jpeg
from trapfold.noise.simulation.sampling import BatchRandom
from trapfold.operators.blur import Blur, Downsample
from trapfold.tasks.sharpening.deconvolution import compute_margins
from trapfold.tasks.sharpening.kernels import build_named_kernel
from trapfold.tasks.sharpening.network import SharpeningInputs
from trapfold.training.losses import Batch

DOWNSAMPLED_FRACTION = 0.25  # Of the batches.
INEXACT_KERNEL_FRACTION, SHOT_NOISE_FRACTION, JPEG_FRACTION = 0.1, 0.1, 0.12  # Of the crops.
FACTORS = (2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5, 6, 8)
KERNEL_RADII = (3, 5, 7, 7, 8, 10, 12, 12, 15, 20)
# The minimum, mode and maximum of sigma, for crops in [0, 1].
MIN_SIGMA = 0.0012
SIGMA_RANGE, LOW_SIGMA_RANGE = (MIN_SIGMA, 0.01, 0.08), (MIN_SIGMA, MIN_SIGMA, 0.004)


def simulate_batch(clean: Tensor, rng: Generator) -> Batch:
    """Blur each crop of `clean` with its own kernel, or downsample all by one factor."""
    if rng.random() < DOWNSAMPLED_FRACTION:
        blurs: list[Blur] = [Downsample(int(rng.choice(FACTORS)))] * len(clean)
    else:
        radius = min(int(rng.choice(KERNEL_RADII)), clean.shape[2] // 4)
        blurs = [Blur(sample_kernel(radius, rng)) for _ in clean]
    samples = [_degrade_crop(crop, blur, rng) for crop, blur in zip(clean, blurs, strict=True)]
    blurred = torch.stack([image for image, _ in samples])
    sigmas = torch.stack([sigma for _, sigma in samples]).view(-1, 1, 1, 1)
    kernels = copy_to_device(
        torch.stack([blur.kernel for blur in blurs])[:, None].float(), clean.device
    )
    factor = blurs[0].stride
    margin, _ = compute_margins(kernels.shape[2:], factor)
    interior = slice(margin, margin + blurred.shape[2] * factor)
    return Batch(SharpeningInputs(blurred, kernels, sigmas, factor), clean[..., interior, interior])


def _degrade_crop(crop: Tensor, blur: Blur, rng: Generator) -> tuple[Tensor, Tensor]:
    """Return `crop` after blur, noise and compression, and an inexact estimate of its sigma."""
    has_low_noise = rng.random() < (0.6 if blur.stride > 1 else 0.15)
    sigma_range = LOW_SIGMA_RANGE if has_low_noise else SIGMA_RANGE
    sigma = float(np.exp(rng.triangular(*np.log(sigma_range))))
    estimated_sigma = crop.new_full((), sigma)
    taps = blur.kernel.numpy()
    if blur.stride > 1 and rng.random() < 0.6:  # Texture can be mistaken for noise.
        sigma = MIN_SIGMA
    elif blur.stride == 1 and rng.random() < INEXACT_KERNEL_FRACTION:
        taps = taps * rng.lognormal(0, 0.2, taps.shape)
    # Unlike `Blur.forward`, this copies the taps to the device without synchronisation.
    kernel = copy_to_device((taps / taps.sum()).astype(np.float32), crop.device)
    convolved = irfft2(rfft2(crop) * rfft2(kernel, crop.shape[1:]), crop.shape[1:])
    noiseless = convolved[:, len(taps) - 1 :: blur.stride, len(taps) - 1 :: blur.stride]
    noise = sigma * torch.randn_like(noiseless)
    if rng.random() < SHOT_NOISE_FRACTION:
        noise *= ((noiseless.abs() + 0.05) / (noiseless.abs().mean() + 0.05)).sqrt()
    degraded = noiseless + noise
    if rng.random() < JPEG_FRACTION:
        quality = crop.new_full((1, 1, 1, 1), int(rng.integers(65, 98)))
        degraded = compress_jpeg(degraded[None], quality, BatchRandom(degraded[None], rng))[0]
        total_sigma = (degraded - noiseless).std().clamp_min(MIN_SIGMA)
        estimated_sigma *= (total_sigma / estimated_sigma) ** rng.random()
    return degraded, estimated_sigma * float(rng.lognormal(0, 0.1))


def sample_kernel(radius: int, rng: Generator) -> NDArray[Any]:
    """Sample a normalised kernel of lens blur, defocus, linear motion or camera shake."""
    selector = rng.random()
    size = radius * rng.uniform(0.4, 1)
    if selector < 0.35:
        offsets = np.arange(-radius, radius + 1)
        rotation = np.exp(1j * rng.uniform(0, np.pi))
        position = (offsets - 1j * offsets[:, None]) * rotation / (size / 3.2)
        distance = np.hypot(position.real, position.imag / min(1, rng.uniform(0.4, 1.8)))
        taps = np.exp(-0.5 * distance**2) if rng.random() < 0.75 else (1 + distance**2) ** -2
    elif selector < 0.5:
        taps = build_named_kernel(f"disk:{0.8 * size:.2f}")
    elif selector < 0.75:
        angle = rng.uniform(0, 180) if rng.random() < 0.8 else 90 * rng.integers(2)
        taps = build_named_kernel(f"motion:{2 * size - 0.01:.2f}:{angle:.2f}")
    else:
        taps = _sample_shake_kernel(radius, size, rng)
    return np.pad(taps, radius - len(taps) // 2) / taps.sum()


def _sample_shake_kernel(radius: int, size: float, rng: Generator) -> NDArray[Any]:
    """Rasterise a trajectory whose velocity is a random walk, within `size` of the centre."""
    velocity = rng.normal(size=(2, 100)).cumsum(1)
    path = (velocity - velocity.mean(1, keepdims=True) * rng.random()).cumsum(1)
    path -= path.mean(1, keepdims=True)
    path *= size / np.abs(path).max()
    distances = np.arange(-radius, radius + 1)[:, None] - path[:, None]
    row_weights, column_weights = np.exp(-0.5 * (distances / rng.uniform(0.4, 0.9)) ** 2)
    return row_weights @ column_weights.T
