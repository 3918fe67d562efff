"""The MRI encoding: coil sensitivities, then Fourier sampling on a grid or along a trajectory."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import fft, fft2, fftfreq, fftn, ifft, ifftn, ifftshift

from trapfold.operators.base import Operator
from trapfold.operators.nufft import NUFFT

DENSITY_ITERATION_COUNT = 5  # Gains up to 0.5 dB over one iteration, on training slices.


class Sampling(Operator):
    """A map from (batch, coils, height, width) images to samples with four axes too."""

    mask: Tensor
    """1 at the samples that are acquired, in a shape that broadcasts to theirs."""
    dims: tuple[int, ...] = (2, 3)
    """The image axes that are Fourier transformed."""

    @abstractmethod
    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        """Return the row and the column frequency of each sample, in cycles per pixel."""

    @abstractmethod
    def get_coverage(self) -> Tensor:
        """Return the diagonal of AᴴA on the unshifted Fourier grid: 1 where fully sampled."""

    @abstractmethod
    def apply_normal(self, x: Tensor) -> Tensor:
        """Return AᴴA x."""


@dataclass(frozen=True, eq=False)
class CartesianSampling(Sampling):
    """The orthonormal FFT along `dims`, then an unshifted (batch, 1, height, width) mask."""

    mask: Tensor
    dims: tuple[int, ...] = (2, 3)

    def forward(self, x: Tensor) -> Tensor:
        return fftn(x, dim=self.dims, norm="ortho") * self.mask

    def adjoint(self, y: Tensor) -> Tensor:
        return ifftn(y * self.mask, dim=self.dims, norm="ortho")

    def apply_normal(self, x: Tensor) -> Tensor:
        return ifftn(fftn(x, dim=self.dims) * self.mask, dim=self.dims)

    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        return compute_grid_frequencies(self.mask)

    def get_coverage(self) -> Tensor:
        return self.mask


class TrajectorySampling(Sampling):
    """A density-compensated NUFFT for (count, 2) coordinates, giving (batch, coils, 1, count).

    Each sample is multiplied by `gains`, the inverse square root of the sampling density. AᴴA
    then resembles a Cartesian mask, with eigenvalues near 1 or 0, which is what the network is
    trained on. AᴴA is Toeplitz, so it is applied by FFTs of twice the image's size.
    """

    def __init__(self, shape: tuple[int, int], trajectory: NDArray[Any], device: torch.device):
        self.nufft = NUFFT(shape, trajectory[None])
        self.mask = torch.ones(1, 1, 1, len(trajectory), device=device)
        # Pipe and Menon's iteration, with the squared inner product of two rows of A as kernel.
        doubled = NUFFT([2 * size for size in shape], 2 * trajectory)
        rows, columns = (torch.bartlett_window(2 * size) for size in shape)
        window = rows[:, None] * columns
        weights = torch.ones(len(trajectory))
        for _ in range(DENSITY_ITERATION_COUNT):
            weights /= 4 * doubled.forward(window * doubled.adjoint(weights)).real
        psf = doubled.adjoint(weights) * 2 / math.sqrt(math.prod(shape))
        self.gains = weights.sqrt().to(device)
        self._spectrum = fft2(ifftshift(psf)).real.contiguous().to(device)
        self._coverage = fft2(ifftshift(psf * window)).real[None, None, ::2, ::2].to(device)

    def forward(self, x: Tensor) -> Tensor:
        return self.gains * self.nufft.forward(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.nufft.adjoint(self.gains * y)

    def apply_normal(self, x: Tensor) -> Tensor:
        height, width = self.nufft.shape

        def convolve(image: Tensor) -> Tensor:
            """Transform one axis at a time, to skip the columns that are padding."""
            spectrum = fft(fft(image, 2 * height, dim=-2), 2 * width) * self._spectrum
            return ifft(ifft(spectrum)[..., :width], dim=-2)[..., :height, :]

        return torch.stack([convolve(image) for image in x.unbind(1)], 1)

    def get_frequencies(self) -> tuple[Tensor, Tensor]:
        frequencies = torch.from_numpy(self.nufft.trajectory / self.nufft.shape).to(self.mask)
        return frequencies[..., 0], frequencies[..., 1]

    def get_coverage(self) -> Tensor:
        return self._coverage


@dataclass(frozen=True, eq=False)
class SenseOperator(Operator):
    """Multiplication by (batch, sets, coils, height, width) `maps`, then `sampling`.

    The input is real. It has one channel for each set of maps if `is_real`, and otherwise two:
    the real and the imaginary part of that set's image.
    """

    sampling: Sampling
    maps: Tensor
    is_real: bool

    def forward(self, x: Tensor) -> Tensor:
        return self.sampling.forward(self.expand_coils(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.combine_coils(self.sampling.adjoint(y))

    def apply_normal(self, x: Tensor) -> Tensor:
        """Return AᴴA x."""
        return self.combine_coils(self.sampling.apply_normal(self.expand_coils(x)))

    def convert_to_images(self, x: Tensor) -> Tensor:
        """Return the channels `x` as (batch, sets, height, width) images."""
        return x if self.is_real else torch.complex(x[:, 0::2], x[:, 1::2])

    def convert_to_channels(self, images: Tensor) -> Tensor:
        """Apply the adjoint of `convert_to_images`."""
        if self.is_real:
            return images.real
        return torch.stack([images.real, images.imag], 2).flatten(1, 2)

    def expand_coils(self, x: Tensor) -> Tensor:
        """Return the (batch, coils, height, width) coil images of `x`."""
        first, *others = (self.maps * self.convert_to_images(x)[:, :, None]).unbind(1)
        return sum(others, first)

    def combine_coils(self, coil_images: Tensor) -> Tensor:
        """Apply the adjoint of `expand_coils`."""
        return self.convert_to_channels((self.maps.conj() * coil_images[:, None]).sum(2))


def compute_grid_frequencies(array: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unshifted frequencies of the last two axes, as a column and a row."""
    rows, columns = (fftfreq(size, device=array.device) for size in array.shape[-2:])
    return rows[:, None], columns


def compute_power(values: Tensor) -> Tensor:
    """Return the squared modulus. This is several times faster than `abs` for complex values."""
    return (values * values.conj()).real
