"""Random parameters and fields, drawn independently for each image of a batch."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

MIN_BLUR_SIGMA = 0.05  # Pixels. A narrower Gaussian is the identity in float32.


class BatchRandom:
    """Draws tensors on the device of `images`. Parameters have shape (batch, channels, 1, 1).

    Tensors come from torch's global generator, and choices for the whole batch from `rng`.
    """

    def __init__(self, images: Tensor, rng: Generator) -> None:
        self.rng = rng
        self.batch_size, _, self.height, self.width = images.shape
        self.device = images.device

    def uniform_like(self, like: Tensor) -> Tensor:
        return torch.rand(like.shape, device=self.device)

    def normal_like(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, device=self.device)

    def uniform(self, low: float = 0.0, high: float = 1.0, channel_count: int = 1) -> Tensor:
        values = torch.empty(self.batch_size, channel_count, 1, 1, device=self.device)
        return values.uniform_(low, high)

    def log_uniform(self, low: float, high: float, channel_count: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channel_count).exp_()

    def bernoulli(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def choose(self, probability: float, chosen: Tensor | float, other: Tensor | float) -> Tensor:
        """Return `chosen` with the given `probability`, and otherwise `other`."""
        return torch.where(self.bernoulli(probability), chosen, other)

    def sample_field(self, sigma_y: Tensor | float, sigma_x: Tensor | None = None) -> Tensor:
        """Return a one-channel Gaussian random field with unit RMS."""
        white = self.normal_like(torch.empty(self.batch_size, 1, self.height, self.width))
        return normalise_rms(blur_gaussian(white, sigma_y, sigma_x))

    def sample_stripes(self, is_vertical: Tensor) -> Tensor:
        """Return one standard normal value for each column, or for each row."""
        columns = self.normal_like(torch.empty(self.batch_size, 1, 1, self.width))
        rows = self.normal_like(torch.empty(self.batch_size, 1, self.height, 1))
        return torch.where(is_vertical, columns, rows)

    def sample_region(self) -> Tensor:
        """Return a mask of one or two half planes, mostly axis-aligned, or of blobs."""
        rows = torch.linspace(-1, 1, self.height, device=self.device)[:, None]
        columns = torch.linspace(-1, 1, self.width, device=self.device)

        def sample_half_plane() -> Tensor:
            quarter_turns = self.uniform(0, 4)
            angle = self.choose(0.6, quarter_turns.floor(), quarter_turns) * math.pi / 2
            return rows * angle.cos() + columns * angle.sin() > self.uniform(-0.2, 1)

        blobs = self.sample_field(self.log_uniform(5, 20)) > self.uniform(0.3, 1.5)
        half_planes = sample_half_plane() | (sample_half_plane() & self.bernoulli(0.3))
        return self.choose(0.2, blobs, half_planes)


def blur_gaussian(
    images: Tensor, sigma_y: Tensor | float, sigma_x: Tensor | None = None, stride: int = 1
) -> Tensor:
    """Blur each image with its own sigmas, and keep every `stride`-th row and column.

    The filter is a matrix product: unlike an FFT, it does not ring around bright points.
    """

    def build_matrix(size: int, sigma: Tensor | float) -> Tensor:
        sources = torch.arange(size, device=images.device)
        distances = sources[::stride, None] + (stride - 1) / 2 - sources
        width = (sigma + images.new_zeros(())).clamp_min(MIN_BLUR_SIGMA)
        weights = (-0.5 * (distances / width).square()).softmax(-1)
        return weights * (weights > 1e-12)  # Denormal numbers are slow on CPUs.

    horizontal = build_matrix(images.shape[3], sigma_y if sigma_x is None else sigma_x)
    return build_matrix(images.shape[2], sigma_y) @ images @ horizontal.mT


def compute_rms(images: Tensor) -> Tensor:
    return images.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-12)


def normalise_rms(images: Tensor) -> Tensor:
    return images / compute_rms(images)
