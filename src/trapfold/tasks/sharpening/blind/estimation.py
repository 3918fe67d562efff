"""The blur kernel of an image, or the reason why none is reported."""

import enum
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from trapfold.core.arrays import Mask
from trapfold.core.validation import check_count, check_pixel_count
from trapfold.operators.blur import MAX_KERNEL_SIZE
from trapfold.signal.colour import group_channels
from trapfold.tasks.sharpening.blind.checks import (
    RingingStatistics,
    measure_compactness,
    measure_ringing,
    measure_sharpness,
)
from trapfold.tasks.sharpening.blind.equalisation import equalise_contrast, find_highlights
from trapfold.tasks.sharpening.blind.pyramid import search_kernel
from trapfold.tasks.sharpening.kernels import trim_zero_margin
from trapfold.tasks.sharpening.pipeline import standardise_planes
from trapfold.tasks.sharpening.point_sources import compute_effective_area
from trapfold.tasks.sharpening.tone_curve import CAMERA_EXPONENT, MIN_EVIDENCE, ToneCurve

MIN_IMAGE_SIZE = 96  # In smaller images, texture passes the checks as blur.
SIZE_PER_ROOT_SIDE = 2.6  # Gives 41 taps for a shorter side of 255 pixels, and 142 for 3000.
# These thresholds separate accurate estimates on simulated camera JPEGs of training images from
# inaccurate ones, and from estimates on sharp photographs and on a defocused background.
MIN_EFFECTIVE_AREA = 10.0
# The minimum phase gain rises with the sharpness. A Gaussian kernel gains 0, and leaves no detail.
SHARPNESS_LEVELS, MIN_PHASE_GAINS = (0.05, 0.15, 0.5, 0.8), (-0.001, 0.003, 0.003, 0.01)
MAX_COMPACT_SHARPNESS, MIN_COMPACTNESS = 0.25, 0.5  # A compact kernel removes detail everywhere.
CLEAR_SHARPNESS = 0.5  # Above it, a rejected estimate means that the image is sharp.
MIN_SPARSITY = 0.14  # Gaussian noise, which has no edges to estimate from, has 0.12.
MIN_INPUT_SPARSITY = 0.06  # A linear ramp has 0.
MAX_OVERSHOOT = 0.1


class EstimationStatus(enum.Enum):
    """The outcome of an estimate. Each value is a message for the user."""

    BLURRED = "the image is blurred"
    SHARP = "no blur was found that covers the whole image"
    TOO_SMALL = f"a kernel can be estimated only from {MIN_IMAGE_SIZE}x{MIN_IMAGE_SIZE} pixels up"
    UNRELIABLE = "no uniform blur kernel could be estimated reliably"

    @property
    def is_failure(self) -> bool:
        return self in (EstimationStatus.TOO_SMALL, EstimationStatus.UNRELIABLE)


class KernelEstimate(NamedTuple):
    status: EstimationStatus
    kernel: NDArray[np.float64]
    """Odd sides, a sum of 1 and a centred centroid. The identity unless `status` is BLURRED."""
    is_linear: bool = False
    """Whether `kernel` applies to linear light rather than to the encoded values."""


class _KernelFit(NamedTuple):
    taps: NDArray[np.float64]
    ringing: RingingStatistics
    is_linear: bool

    @property
    def effective_area(self) -> float:
        return compute_effective_area(torch.from_numpy(self.taps))


@torch.inference_mode()
def estimate_blur(
    image: NDArray[Any], missing: Mask | None, size: int | None = None
) -> KernelEstimate:
    """Estimate the blur of the first channel group of a (height, width, channels) `image`."""
    height, width, channel_count = image.shape
    check_pixel_count(height * width)
    identity = np.ones((1, 1))
    if min(height, width) < MIN_IMAGE_SIZE:
        return KernelEstimate(EstimationStatus.TOO_SMALL, identity)
    max_size = min(MAX_KERNEL_SIZE, min(height, width) // 2)
    if size is None:
        size = min(int(SIZE_PER_ROOT_SIDE * math.sqrt(min(height, width))), max_size)
    check_count("size", size, max_size)

    group = group_channels(channel_count, colour=True)[0]
    masks = (np.zeros(image.shape, bool) if missing is None else missing)[..., group]
    values, masks = np.moveaxis(image[..., group], 2, 0), np.moveaxis(masks, 2, 0)
    planes, normalisations = standardise_planes(values, masks)
    if not planes.any():
        return KernelEstimate(EstimationStatus.SHARP, identity)
    luminance, valid = planes[0].mean(0), torch.from_numpy(~masks.any(0))
    sharpness = measure_sharpness(luminance, valid)
    levels = torch.tensor([n.offset / n.scale for n in normalisations], device="cpu")
    highlights = find_highlights(planes[0], levels - levels.mean())

    def fit_domain(plane: Tensor, slope: Tensor, is_linear: bool) -> _KernelFit:
        equalised = equalise_contrast(plane, slope, highlights, size)
        kernel, observation = search_kernel(equalised, valid, size)
        taps = _centre_on_centroid(kernel.double().numpy())
        ringing = measure_ringing(torch.from_numpy(taps).float(), observation)
        return _KernelFit(taps, ringing, is_linear)

    fit = fit_domain(luminance, torch.ones_like(luminance), is_linear=False)
    is_sharp = sharpness > MAX_COMPACT_SHARPNESS and fit.effective_area < MIN_EFFECTIVE_AREA
    curve = ToneCurve.from_planes(values, planes, normalisations, CAMERA_EXPONENT)
    if curve and not is_sharp:
        # JPEG error masks the evidence for a tone curve, so 8-bit RGB always gets a second fit.
        evidence = curve.measure_evidence(planes[0], torch.tensor(masks), torch.tensor(fit.taps))
        if (values.dtype == np.uint8 and len(values) == 3) or evidence > -MIN_EVIDENCE / 2:
            slope = curve.compute_slope(planes[0])
            light = curve.linearise_planes(planes[0]).mean(0)
            linear_fit = fit_domain(light, slope, is_linear=True)
            fit = max(fit, linear_fit, key=lambda fit: fit.ringing.phase_gain)
    status = _classify_fit(fit, sharpness)
    if status is not EstimationStatus.BLURRED:
        return KernelEstimate(status, identity)
    return KernelEstimate(status, fit.taps, fit.is_linear)


def _classify_fit(fit: _KernelFit, sharpness: float) -> EstimationStatus:
    if fit.effective_area < MIN_EFFECTIVE_AREA:
        return EstimationStatus.SHARP
    if sharpness > MAX_COMPACT_SHARPNESS and measure_compactness(fit.taps) > MIN_COMPACTNESS:
        return EstimationStatus.SHARP
    ringing = fit.ringing
    if (
        ringing.sparsity > MIN_SPARSITY
        and ringing.input_sparsity > MIN_INPUT_SPARSITY
        and ringing.phase_gain > np.interp(sharpness, SHARPNESS_LEVELS, MIN_PHASE_GAINS)
        and ringing.overshoot < MAX_OVERSHOOT
    ):
        return EstimationStatus.BLURRED
    return EstimationStatus.SHARP if sharpness > CLEAR_SHARPNESS else EstimationStatus.UNRELIABLE


def _centre_on_centroid(taps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Pad `taps` so that the nearest tap to the centroid is the centre, and normalise them."""
    centroid = np.rint(ndimage.center_of_mass(taps)).astype(int)
    padding = [(side - 1 - index, index) for side, index in zip(taps.shape, centroid, strict=True)]
    return trim_zero_margin(np.pad(taps / taps.sum(), padding))
