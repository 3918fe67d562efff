"""One pyramid level of a blurred image, prepared for FFT-based solvers."""

import math
from collections.abc import Sequence

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional


class Observation:
    """A blurred plane on a periodic grid, scaled to a mean squared gradient magnitude of 1.

    The grid has a margin for a kernel of `kernel_shape`. `valid` is False on the margin and on
    missing pixels, and `valid_gradients` wherever a difference involves one of those.
    """

    def __init__(
        self, plane: Tensor, valid: Tensor, sigma: float, kernel_shape: Sequence[int]
    ) -> None:
        height, width = plane.shape
        self.shape = [
            next_fast_len(side + tap_count + 4, real=True)
            for side, tap_count in zip(plane.shape, kernel_shape, strict=True)
        ]
        self.valid = functional.pad(valid, (0, self.shape[1] - width, 0, self.shape[0] - height))
        self.valid_gradients = self.valid & self.valid.roll(-1, 0) & self.valid.roll(-1, 1)
        extended = _extend_periodically(plane - plane.mean(), self.shape)
        energy = compute_gradients(extended).square().sum(0)[self.valid_gradients].mean()
        scale = math.sqrt(energy.nan_to_num()) or 1.0
        self.image = extended / scale
        self.noise_variance = (sigma / scale) ** 2
        rows = torch.sin(math.pi * torch.fft.fftfreq(self.shape[0]))
        columns = torch.sin(math.pi * torch.fft.rfftfreq(self.shape[1]))
        self.laplacian = 4 * (rows[:, None] ** 2 + columns**2)
        """The sum of the power spectra of the two difference filters."""

    def invert(self, spectrum: Tensor) -> Tensor:
        """Return the inverse FFT of `spectrum` on this grid."""
        return irfft2(spectrum, self.shape)


def compute_transfer_function(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """Return the real FFT of the centred `kernel` on a periodic grid of `shape`."""
    height, width = kernel.shape
    padded = functional.pad(kernel, (0, shape[1] - width, 0, shape[0] - height))
    return rfft2(padded.roll((-(height // 2), -(width // 2)), (0, 1)))


def compute_gradients(image: Tensor) -> Tensor:
    """Return the periodic forward differences of `image`, with shape (2, height, width)."""
    return torch.stack([image.roll(-1, 0), image.roll(-1, 1)]).sub_(image)


def _extend_periodically(image: Tensor, shape: Sequence[int]) -> Tensor:
    """Pad `image` to `shape` with a linear ramp from its last row and column to its first."""
    for size in shape:
        weights = torch.linspace(0, 1, size - len(image) + 2)[1:-1, None]
        image = torch.cat([image, torch.lerp(image[-1:], image[:1], weights)]).T
    return image.contiguous()
