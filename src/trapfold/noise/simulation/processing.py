"""What a camera does after the sensor: demosaicing, noise reduction, quantisation and JPEG."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.devices import copy_to_device
from trapfold.noise.simulation.sampling import BatchRandom, blur_gaussian, compute_rms
from trapfold.signal.filters import blur_binomial

# The example quantisation tables of ITU-T T.81, Annex K. The rest of the chroma table is 99.
LUMA_TABLE = [
    [16, 11, 10, 16, 24, 40, 51, 61], [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56], [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77], [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101], [72, 92, 95, 98, 112, 100, 103, 99],
]  # fmt: skip
CHROMA_TABLE_CORNER = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]
RGB_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]

# The interpolation filters of Malvar, He and Cutler (2004), times 8.
GREEN_FILTER = [
    [0, 0, -1, 0, 0], [0, 0, 2, 0, 0], [-1, 2, 4, 2, -1], [0, 0, 2, 0, 0], [0, 0, -1, 0, 0],
]  # fmt: skip
ROW_FILTER = [
    [0, 0, 0.5, 0, 0], [0, -1, 0, -1, 0], [-1, 4, 5, 4, -1], [0, -1, 0, -1, 0], [0, 0, 0.5, 0, 0],
]  # fmt: skip
DIAGONAL_FILTER = [
    [0, 0, -1.5, 0, 0], [0, 2, 0, 2, 0], [-1.5, 0, 6, 0, -1.5], [0, 2, 0, 2, 0], [0, 0, -1.5, 0, 0],
]  # fmt: skip


def quantise(images: Tensor) -> Tensor:
    """Clip to [0, 1] and round to 8 bits."""
    return (images.clamp(0, 1) * 255).round() / 255


def demosaic(images: Tensor, random: BatchRandom) -> Tensor:
    """Sample RGB `images` on a Bayer grid with a random phase, and interpolate them."""
    top, left = map(int, random.rng.integers(2, size=2))
    is_odd_row = (torch.arange(random.height, device=random.device)[:, None] + top) % 2 == 1
    is_odd_column = (torch.arange(random.width, device=random.device) + left) % 2 == 1

    def select_by_site(red: Tensor, red_row: Tensor, blue_row: Tensor, blue: Tensor) -> Tensor:
        odd_rows = blue.where(is_odd_column, blue_row)
        return odd_rows.where(is_odd_row, red_row.where(is_odd_column, red))

    red, green, blue = images.split(1, 1)
    raw = select_by_site(red, green, green, blue)
    filters = _to_device(images, [GREEN_FILTER, ROW_FILTER, DIAGONAL_FILTER]) / 8
    filters = torch.cat([filters, filters[1:2].mT])[:, None]
    cross, row, diagonal, column = functional.conv2d(raw, filters, padding=2).split(1, 1)
    channels = (raw, row, column, diagonal), (cross, raw, raw, cross), (diagonal, column, row, raw)
    return torch.cat([select_by_site(*sites) for sites in channels], 1)


def reduce_noise(noise: Tensor, signal: Tensor, random: BatchRandom) -> Tensor:
    """Return the `noise` that Wiener gains in three bands leave: mostly coarse, and at edges.

    `noise` and `signal` are in opponent colours. Chroma is filtered more strongly.
    """
    chroma_strength = random.log_uniform(1, 40).expand(-1, 2, -1, -1)
    strength = torch.cat([3 * random.uniform() ** 2, chroma_strength], 1) * random.bernoulli(0.85)
    strength_decay = random.uniform(0.15, 0.8)
    min_gain = random.uniform(0, 0.4) * random.uniform(channel_count=3)
    is_adaptive = random.bernoulli(0.7)
    remainder = torch.zeros_like(noise)
    for band_index, sigma in enumerate((0.8, 1.4, 2.8)):
        coarse_noise, coarse_signal = blur_gaussian(noise, sigma), blur_gaussian(signal, sigma)
        band = noise - coarse_noise
        noise_power = band.square().mean((2, 3), keepdim=True)
        power = blur_binomial((band + signal - coarse_signal).square()).where(
            is_adaptive, noise_power
        )
        gain = power / (power + noise_power * strength * strength_decay**band_index + 1e-12)
        gain = gain * (0.25 + 0.375 * band_index) ** (strength > 3)  # Only chroma exceeds 3.
        remainder += band * (min_gain + (1 - min_gain) * gain)
        noise, signal = coarse_noise, coarse_signal
    return remainder + noise


def smooth_along_edges(noise: Tensor, signal: Tensor, random: BatchRandom) -> Tensor:
    """Average `noise` in the direction in which `signal + noise` varies least.

    Edge-directed demosaicing and smoothing do this. They turn noise into short strokes, which
    resemble texture more than Gaussian noise does.
    """
    guide = (signal + noise).mean(1, keepdim=True)
    window_sigma = random.uniform(0.4, 1.5)
    diagonal_penalty = random.choose(0.5, random.uniform(1, 1.3), 10)
    costs, averages = [], []
    for rows, columns in ((0, 1), (1, 0), (1, 1), (1, -1)):
        shifts = (rows, columns), (-rows, -columns)
        variation = torch.add(*((guide - guide.roll(shift, (2, 3))).abs() for shift in shifts))
        costs.append(
            blur_gaussian(variation, window_sigma) * diagonal_penalty ** abs(rows * columns)
        )
        averages.append(torch.add(*(noise.roll(shift, (2, 3)) for shift in shifts)) / 2)
    weights = (-random.log_uniform(3, 30) * (torch.stack(costs) + 1e-6).log()).softmax(0)
    return noise.lerp((weights * torch.stack(averages)).sum(0), random.uniform(0.3, 0.7))


def suppress_small_detail(noise: Tensor, random: BatchRandom) -> Tensor:
    """Apply coring: attenuate the fine `noise` below a threshold, which leaves sparse specks."""
    detail = noise - blur_gaussian(noise, random.uniform(0.8, 2.5))
    threshold = compute_rms(detail) * random.uniform(0.7, 2)
    return noise - detail * (-(detail / threshold).square()).exp() * random.uniform(0.4, 0.9)


def sharpen(images: Tensor, sigma: Tensor, amount: Tensor) -> Tensor:
    """Apply an unsharp mask."""
    return images + (images - blur_gaussian(images, sigma)) * amount


def compress_jpeg(images: Tensor, quality: Tensor, random: BatchRandom) -> Tensor:
    """Apply baseline JPEG, with a random block grid and random chroma subsampling."""
    indices = torch.arange(8.0, device=random.device)
    cosines = functional.normalize(torch.cos(math.pi / 8 * indices[:, None] * (indices + 0.5)))
    table_scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)[..., None, None]

    def quantise_blocks(planes: Tensor, table: Tensor) -> Tensor:
        blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
        steps = (table * table_scale).round().clamp(1, 255)
        coefficients = (cosines @ blocks @ cosines.T / steps).round() * steps
        return (cosines.T @ coefficients @ cosines).transpose(3, 4).reshape(planes.shape)

    top, left = map(int, random.rng.integers(16, size=2) * random.rng.integers(2))
    padding = left, -(random.width + left) % 16, top, -(random.height + top) % 16
    padded = functional.pad(images.clamp(0, 1) * 255 - 128, padding, mode="replicate")
    luma_table = _to_device(images, LUMA_TABLE)
    if images.shape[1] == 1:
        decoded = quantise_blocks(padded, luma_table)
    else:
        table = functional.pad(_to_device(images, CHROMA_TABLE_CORNER), (0, 4, 0, 4), value=99)
        matrix = _to_device(images, RGB_TO_YCBCR)
        inverse = _to_device(images, np.linalg.inv(RGB_TO_YCBCR))
        luma, chroma = torch.einsum("ij,bjyx->biyx", matrix, padded).split([1, 2], 1)
        factors = ((2, 2), (1, 2), (2, 1))[random.rng.choice(3, p=(0.5, 0.3, 0.2))]
        subsampled = quantise_blocks(functional.avg_pool2d(chroma, factors), table)
        subsampled = functional.interpolate(subsampled, scale_factor=factors, mode="bilinear")
        chroma = random.choose(0.7, subsampled, quantise_blocks(chroma, table))
        planes = torch.cat([quantise_blocks(luma, luma_table), chroma], 1)
        decoded = torch.einsum("ij,bjyx->biyx", inverse, planes)
    return quantise(
        (decoded[..., top : top + random.height, left : left + random.width] + 128) / 255
    )


def _to_device(like: Tensor, values: Any) -> Tensor:
    return copy_to_device(np.asarray(values, np.float32), like.device)
