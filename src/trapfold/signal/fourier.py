"""The centred, orthonormal Fourier transform."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_centred_ifft(kspace: NDArray[Any], axes: tuple[int, ...] = (-2, -1)) -> NDArray[Any]:
    """Return the inverse FFT along `axes`, with the origin at size // 2 on both sides."""
    shifted = np.fft.ifftshift(kspace, axes)
    return np.fft.fftshift(np.fft.ifftn(shifted, axes=axes, norm="ortho"), axes)
