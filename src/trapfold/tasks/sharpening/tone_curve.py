"""Detection and inversion of a photograph's tone curve.

A lens or a shake blurs linear light, and the camera then applies a tone curve. An editor blurs the
encoded values instead, and an instrument has no curve. The data decide: a curve adds harmonics at
the frequencies that the kernel removes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal.windows import tukey
from torch import Tensor
from torch.fft import fftfreq, irfft2, rfft2, rfftfreq
from torch.nn import functional

from trapfold.signal.normalisation import Normalisation

SRGB_EXPONENT, BLACK_OFFSET = 2.4, 0.055  # sRGB, without its linear segment.
# For a camera's unknown curve. With a higher one, errors in highlights ring in the shadows.
CAMERA_EXPONENT = 2.0
MIN_SIZE = 160
CROP_SIZE = 512
TAPER_FRACTION = 0.3
STOP_BAND_GAIN = 1e-3
# Simulated blurs of encoded BSDS images stay below 0.05, JPEG included.
MIN_EVIDENCE = 0.1


class ToneCurve(NamedTuple):
    """Maps planes between encoded values and linear light, in place. Both are normalised."""

    encoded: list[Normalisation]
    """From each normalised plane to the fraction of white, plus `BLACK_OFFSET`."""
    linear: list[Normalisation]
    exponent: float

    @classmethod
    def from_planes(
        cls,
        planes: NDArray[Any],
        normalised: Tensor,
        normalisations: Sequence[Normalisation],
        exponent: float,
    ) -> Self | None:
        """Return None unless `planes` may be a photograph: 8-bit or RGB, and non-negative."""
        is_photograph = (planes.dtype == np.uint8 or len(planes) == 3) and planes.min() >= 0
        if not is_photograph or min(planes.shape[1:]) < MIN_SIZE or not normalisations[0].scale:
            return None
        white = float(planes.max())
        encoded = [
            Normalisation(n.offset / white + BLACK_OFFSET, n.scale / white) for n in normalisations
        ]
        pairs = zip(encoded, normalised[0, :, ::4, ::4], strict=True)
        samples = torch.stack([n.invert(plane).clamp_min(0) ** exponent for n, plane in pairs])
        contrast = float(samples.var((1, 2)).mean().sqrt()) or 1.0
        return cls(
            encoded, [Normalisation(float(plane.mean()), contrast) for plane in samples], exponent
        )

    def linearise_planes(self, planes: Tensor) -> Tensor:
        return _apply_power(planes, self.encoded, self.exponent, self.linear)

    def encode_planes(self, planes: Tensor) -> Tensor:
        return _apply_power(planes, self.linear, 1 / self.exponent, self.encoded)

    def compute_slope(self, planes: Tensor) -> Tensor:
        """Return the derivative of linear light at the mean of `planes`, up to a factor."""
        values = sum(n.invert(plane) for n, plane in zip(self.encoded, planes, strict=True))
        return torch.as_tensor(values).clamp_min_(BLACK_OFFSET).pow_(self.exponent - 1)

    def measure_evidence(self, planes: Tensor, missing: Tensor, kernel: Tensor) -> float:
        """Return the log of the factor by which linearising lowers the stop band residual."""
        window = _choose_crop(planes.mean(0), max(CROP_SIZE, 5 * max(kernel.shape)))
        crops = [
            n.invert(plane[window]).clamp_min(BLACK_OFFSET)
            for n, plane in zip(self.encoded, planes, strict=True)
        ]
        values, valid = torch.stack(crops), ~missing[:, *window].any(0)
        if 2 * max(kernel.shape) > min(valid.shape):
            return -math.inf
        plain, linearised = (
            _measure_residual(values, valid, kernel, e) for e in (1, SRGB_EXPONENT)
        )
        return float((plain / linearised).log().nan_to_num(-math.inf))


def _apply_power(
    planes: Tensor, sources: list[Normalisation], exponent: float, targets: list[Normalisation]
) -> Tensor:
    for plane, source, target in zip(planes, sources, targets, strict=True):
        plane.copy_(target.apply(source.invert(plane).clamp_min_(0).pow_(exponent)))
    return planes


def _choose_crop(luminance: Tensor, size: int) -> tuple[slice, slice]:
    """Return the window with the strongest edges, at a stride of half its size."""
    height, width = (min(size, side) for side in luminance.shape)
    windows = luminance.unfold(0, height, height // 2).unfold(1, width, width // 2)
    energy = windows[..., ::8, ::8].diff(dim=3).square().sum((2, 3))
    row, column = divmod(int(energy.argmax()), energy.shape[1])
    top, left = row * (height // 2), column * (width // 2)
    return slice(top, top + height), slice(left, left + width)


def _measure_residual(values: Tensor, valid: Tensor, kernel: Tensor, exponent: float) -> Tensor:
    """Return the mean magnitude of `values**exponent` in the stop band, in encoded units."""
    height, width = shape = values.shape[1:]
    image = (values**exponent).mean(0)
    slope = (exponent * values ** (exponent - 1)).mean(0)
    slope = functional.avg_pool2d(slope.square()[None], 11, 1, 5, count_include_pad=False)[0].sqrt()
    rows, columns = (torch.from_numpy(tukey(side, TAPER_FRACTION)).float() for side in shape)
    taper = rows[:, None] * columns
    laplacian = 4 * (
        torch.sin(math.pi * fftfreq(height))[:, None] ** 2
        + torch.sin(math.pi * rfftfreq(width)) ** 2
    )
    power = rfft2(kernel.float(), shape).abs().square()
    # JPEG and demosaicing distort the highest frequencies, so they are attenuated.
    response = torch.exp(-laplacian) * laplacian / (power / STOP_BAND_GAIN + laplacian)
    residual = irfft2(rfft2((image - image.mean()) * taper) * response, shape) / slope
    return residual[valid & (taper == 1)].abs().mean()
