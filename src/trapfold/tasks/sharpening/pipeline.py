"""Deblurring and upscaling of arrays: normalisation, noise level, borders and tiling."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask
from trapfold.core.validation import check_pixel_count
from trapfold.noise.levels import compute_patch_statistics
from trapfold.operators.blur import Blur
from trapfold.signal.colour import group_channels, is_colour_image, iterate_distinct_planes
from trapfold.signal.filters import fill_missing
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.tiling import HALO_SIZE, run_tiled
from trapfold.tasks.sharpening.deconvolution import find_clipped_highlights
from trapfold.tasks.sharpening.network import Sharpener
from trapfold.tasks.sharpening.noise_level import estimate_blurred_noise
from trapfold.tasks.sharpening.point_sources import is_point_source_field, restore_point_sources
from trapfold.tasks.sharpening.tiles import restore_tile, restore_tile_at_half_resolution
from trapfold.tasks.sharpening.tone_curve import (
    CAMERA_EXPONENT,
    MIN_EVIDENCE,
    SRGB_EXPONENT,
    ToneCurve,
)

MIN_TILE_SIZE, MAX_TILE_SIZE, TILE_SIZE_PER_HALO = 448, 1024, 7
MAX_FULL_RESOLUTION_PIXEL_COUNT = 2**22  # With an estimated kernel.
MAX_TEXTURE_RATIO = 2.0  # Downsampled texture is nearly white, so the test for noise is strict.
# Limits of sigma, relative to the standard deviation of the image, which includes the noise.
MIN_SIGMA, MAX_SIGMA = 0.006, 2.0
# The error of an estimated kernel acts as noise, and a kernel fitted to the image hides it. It is
# larger beside clipped highlights, whose light exceeds the image's range.
CLIPPED_FRACTIONS, ESTIMATED_KERNEL_ERRORS = (0.0, 0.003), (0.045, 0.15)


class SharpeningResult(NamedTuple):
    image: NDArray[Any]
    """Shape (height, width, channels). Missing pixels are interpolated."""
    sigma: float
    """The noise level of the first channel group, in the image's units."""


@torch.inference_mode()
def sharpen_image(
    model: Sharpener,
    image: NDArray[Any],
    blur: Blur,
    sigma: float | None,
    missing: Mask | None = None,
    *,
    is_kernel_estimated: bool = False,
    is_linear: bool | None = None,
    depth: int | None = None,
) -> SharpeningResult:
    """Invert `blur`, whose kernel sums to 1, on a (height, width, channels) `image`.

    `is_linear` is whether `blur` applies to linear light. If None, the stop band evidence decides.
    """
    height, width, channel_count = image.shape
    check_pixel_count(height * width * blur.stride**2)
    result = np.empty((height * blur.stride, width * blur.stride, channel_count), image.dtype)
    if missing is None:
        missing = np.zeros(image.shape, bool)
    elif missing.any():
        image = np.where(missing, image.dtype.type(0), image)
    sigmas = []
    is_colour = is_colour_image(image, missing)
    groups = group_channels(channel_count, is_colour)
    for group, (planes, targets) in zip(
        groups, iterate_distinct_planes(image, result, is_colour), strict=True
    ):
        masks = np.moveaxis(missing[..., group], 2, 0)[: len(planes)]
        blurred, normalisations = standardise_planes(planes, masks)
        contrast = float(normalisations[0].scale)
        mask = torch.from_numpy(masks.copy()) if masks.any() else torch.tensor(False)
        mask = mask.expand_as(blurred)
        exponent = CAMERA_EXPONENT if is_linear else SRGB_EXPONENT
        curve = (
            ToneCurve.from_planes(planes, blurred, normalisations, exponent)
            if blur.stride == 1
            else None
        )
        if curve and (
            curve.measure_evidence(blurred[0], mask[0], blur.kernel) > MIN_EVIDENCE
            if is_linear is None
            else is_linear
        ):
            curve.linearise_planes(blurred[0])
        else:
            curve = None
        if sigma is None:
            quantisation_noise = 0 if image.dtype.kind == "f" else 12**-0.5
            sigmas.append(max(_estimate_noise(blurred, mask, blur) * contrast, quantisation_noise))
        else:
            sigmas.append(sigma)
        noise = sigmas[-1] / (contrast or 1)
        if is_kernel_estimated:
            clipped_fraction = float(find_clipped_highlights(blurred).any(1).float().mean())
            error = np.interp(clipped_fraction, CLIPPED_FRACTIONS, ESTIMATED_KERNEL_ERRORS)
            noise = math.hypot(noise, error)
        noise = min(max(noise, MIN_SIGMA), MAX_SIGMA)
        sharp = _restore_planes(model, blurred, mask, blur, noise, is_kernel_estimated, depth)
        sharp = curve.encode_planes(sharp) if curve else sharp
        for target, plane, normalisation in zip(targets, sharp, normalisations, strict=True):
            normalisation.write_plane(target, plane)
            if blur.stride == 1 and planes.min() >= 0:
                np.maximum(target, target.dtype.type(0), out=target)
    return SharpeningResult(result, sigmas[0])


def standardise_planes(planes: NDArray[Any], missing: Mask) -> tuple[Tensor, list[Normalisation]]:
    """Return `planes` as (1, channels, height, width), with zero means and a joint variance of 1.

    `missing` values are interpolated. The scale is 0 if every plane is constant.
    """
    normalised = torch.zeros(1, *planes.shape, dtype=torch.float32)
    means, variances = [], []
    for plane, mask in zip(planes, missing, strict=True):
        values = plane[~mask] if mask.any() else plane
        is_constant = not values.size or values.min() == values.max()
        means.append(float(values.flat[:1].sum() if is_constant else values.mean(dtype=float)))
        variances.append(0.0 if is_constant else values.var(dtype=float))
    contrast = math.sqrt(np.mean(variances))
    normalisations = [Normalisation(mean, contrast) for mean in means]
    for index, normalisation in enumerate(normalisations if contrast else []):
        normalised[0, index] = normalisation.apply_to_array(planes[index])
    if missing.any():
        known = torch.from_numpy(~missing)[None]
        normalised = fill_missing(normalised.where(known, 0), known.float())
    return normalised, normalisations


def _estimate_noise(blurred: Tensor, missing: Tensor, blur: Blur) -> float:
    """Return the mean standard deviation of the noise in the planes of `blurred`."""
    sigmas = []
    for plane, mask in zip(blurred[0], missing[0], strict=True):
        if blur.stride == 1:
            sigmas.append(estimate_blurred_noise(plane, ~mask, blur.kernel))
        else:
            # A constant patch is ignored, whereas an interpolated one would count as noise-free.
            statistics = compute_patch_statistics(plane.masked_fill(mask, plane.min()))
            sigmas.append(statistics.select_white(MAX_TEXTURE_RATIO).estimate_sigma())
    return float(np.mean(sigmas))


def _restore_planes(
    model: Sharpener,
    blurred: Tensor,
    missing: Tensor,
    blur: Blur,
    sigma: float,
    is_kernel_estimated: bool,
    depth: int | None,
) -> Tensor:
    """Choose a solver for the normalised planes, and return (channels, height, width)."""
    factor, (height, width) = blur.stride, blurred.shape[2:]
    halo_size = max(HALO_SIZE, 2 * max(blur.kernel.shape))
    tile_size = min(max(TILE_SIZE_PER_HALO * halo_size, MIN_TILE_SIZE), MAX_TILE_SIZE)
    restore = partial(restore_tile, model, blur=blur, sigma=sigma, depth=depth)
    if factor == 1 and is_point_source_field(blurred, blur.kernel):
        restore = partial(restore_point_sources, kernel=blur.kernel)
    elif is_kernel_estimated and height * width > MAX_FULL_RESOLUTION_PIXEL_COUNT:
        restore = partial(restore_tile_at_half_resolution, model, blur=blur, sigma=sigma)
        tile_size, halo_size = MAX_TILE_SIZE, max(2 * HALO_SIZE, *blur.kernel.shape)

    top, left = (
        blur.kernel.shape[axis] if factor == 1 and _is_periodic(blurred, axis) else 0
        for axis in (0, 1)
    )
    inputs = [blurred, missing]
    if top or left:  # np.pad always copies.
        padding = (0, 0), (0, 0), (top, top), (left, left)
        inputs = [torch.from_numpy(np.pad(image, padding, "wrap")) for image in inputs]
    output = blurred.new_empty(1, blurred.shape[1] * factor**2, *inputs[0].shape[2:])
    run_tiled(
        lambda *tiles: functional.pixel_unshuffle(restore(*tiles), factor),
        inputs,
        stride=1,
        device=model.device,
        tile_size=tile_size // factor,
        halo_size=halo_size // factor,
        output=output,
    )
    output = output[..., top : top + height, left : left + width]
    return (functional.pixel_shuffle(output, factor) if factor > 1 else output)[0]


def _is_periodic(image: Tensor, axis: int) -> bool:
    """Return whether opposite borders are continuous along `axis`, as after a blur by FFT."""
    if image.shape[2 + axis] < 4:
        return False
    lines = image.movedim(2 + axis, 0)[[-2, -1, 0, 1]]
    last_step, wrapping_step, first_step = lines.diff(dim=0).square().flatten(1).mean(1)
    return bool(wrapping_step < 2 * (last_step + first_step))
