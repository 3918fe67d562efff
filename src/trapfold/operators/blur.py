"""Blur and downsampling of (batch, height, width) or (batch, height, width, channels)."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from trapfold.core.arrays import promote_to_floating, to_numpy
from trapfold.core.errors import InputError
from trapfold.core.validation import check_count
from trapfold.operators.base import Operator

MAX_KERNEL_SIZE = 255
MAX_FACTOR = 8


class Blur(Operator):
    """Convolution with a kernel, at every `stride`-th position where the kernel fits inside.

    It assumes nothing about the borders, so the input is larger than the output.

    Parameters
    ----------
    kernel : array_like
        A real matrix with sides up to 255.
    stride : int, optional
        The subsampling factor.

    Raises
    ------
    InputError
        If `kernel` is not such a matrix, or `stride` is not a positive integer.

    Examples
    --------
    >>> trapfold.Blur(np.ones((3, 3)) / 9).forward(torch.ones(1, 8, 8)).shape
    torch.Size([1, 6, 6])
    """

    def __init__(self, kernel: Any, stride: int = 1) -> None:
        taps = to_numpy(kernel)
        if taps.ndim != 2 or not 1 <= min(taps.shape) <= max(taps.shape) <= MAX_KERNEL_SIZE:
            raise InputError(
                f"kernel must be a matrix with sides up to {MAX_KERNEL_SIZE}, "
                f"got shape={taps.shape}"
            )
        if taps.dtype.kind not in "biuf" or not np.isfinite(taps).all():
            raise InputError(f"kernel must hold finite real numbers, got dtype={taps.dtype}")
        check_count("stride", stride)
        self.kernel, self.stride = torch.from_numpy(taps.astype(np.float64, order="C")), stride
        self._spectrum_cache: tuple[Tensor, object] = torch.empty(0), None

    def forward(self, x: Tensor) -> Tensor:
        top, left = (side - 1 for side in self.kernel.shape)
        return self._convolve_circular(x, is_adjoint=False)[
            :, top :: self.stride, left :: self.stride
        ]

    def adjoint(self, y: Tensor) -> Tensor:
        top, left = (side - 1 for side in self.kernel.shape)
        height, width = ((side - 1) * self.stride + 1 for side in y.shape[1:3])
        upsampled = y.new_zeros(len(y), top + height, left + width, *y.shape[3:])
        upsampled[:, top :: self.stride, left :: self.stride] = y
        return self._convolve_circular(upsampled, is_adjoint=True)

    def _convolve_circular(self, x: Tensor, is_adjoint: bool) -> Tensor:
        """Convolve at a fast FFT size. The callers discard the region that wraps around."""
        from scipy.fft import next_fast_len

        if (x := promote_to_floating(x)).is_complex():
            return torch.complex(
                self._convolve_circular(x.real, is_adjoint),
                self._convolve_circular(x.imag, is_adjoint),
            )
        size = [next_fast_len(side, real=True) for side in x.shape[1:3]]
        spectrum, key = self._spectrum_cache
        if key != (size, x.dtype, x.device):
            spectrum = rfft2(self.kernel.to(x), size)
            self._spectrum_cache = spectrum, (size, x.dtype, x.device)
        planes = rfft2(x.movedim((1, 2), (-2, -1)), size)
        planes = irfft2(planes * (spectrum.conj() if is_adjoint else spectrum), size)
        return planes.movedim((-2, -1), (1, 2))[:, : x.shape[1], : x.shape[2]]


class Downsample(Blur):
    """Downsampling with the bicubic filter of image editors, as a `Blur` with a stride.

    Parameters
    ----------
    factor : int
        From 2 to 8.

    Raises
    ------
    InputError
        If `factor` is not an integer in that range.

    Examples
    --------
    >>> trapfold.Downsample(2).forward(torch.ones(1, 22, 22)).shape
    torch.Size([1, 8, 8])
    """

    def __init__(self, factor: int) -> None:
        if not isinstance(factor, Integral) or not 2 <= factor <= MAX_FACTOR:
            raise InputError(
                f"factor must be an integer from 2 to {MAX_FACTOR}, got factor={factor!r}"
            )
        tap_count = 4 * factor - factor % 2
        t = np.abs(np.arange(tap_count) - (tap_count - 1) / 2) / factor
        taps = np.where(t < 1, (1.5 * t - 2.5) * t**2 + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
        super().__init__(np.outer(taps, taps) / taps.sum() ** 2, int(factor))
