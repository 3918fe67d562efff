"""The non-uniform Fourier transform, by FINUFFT."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError
from trapfold.operators.base import Operator

# FINUFFT's relative error. It runs in float64: in float32 it rejects this value on large grids.
TOLERANCE = 1e-6


class NUFFT(Operator):
    """The Fourier transform of images at arbitrary frequencies.

    On integer coordinates it equals the centred, orthonormal FFT, as does `sigpy.nufft`:
    ``y[k] = sum(x[n] * exp(-2j * pi * sum(k * (n - shape // 2) / shape))) / sqrt(x.size)``.
    Leading axes are batch axes. The transform is differentiable, and runs on the CPU.

    Parameters
    ----------
    shape : tuple of int
        The image's (height, width).
    trajectory : array_like
        The coordinates, as (..., 2) in cycles per field of view: ``trajectory[..., i]`` is
        from ``-shape[i] / 2`` to ``shape[i] / 2``.

    Raises
    ------
    InputError
        If `shape` is not two positive integers, or `trajectory` is not finite, real and (..., 2).

    Examples
    --------
    >>> operator = trapfold.NUFFT((8, 8), [[0.0, 0.0], [0.5, -1.25], [2.0, 3.0]])
    >>> operator.forward(torch.ones(1, 8, 8)).shape
    torch.Size([1, 3])
    """

    def __init__(self, shape: Sequence[int], trajectory: ArrayLike | Tensor) -> None:
        self.shape = validate_shape(shape)
        self.trajectory = validate_trajectory(trajectory)
        self.input_shape, self.output_shape = self.shape, self.trajectory.shape[:-1]
        radians = 2 * np.pi * self.trajectory.reshape(-1, 2) / self.shape
        self._points = np.ascontiguousarray(radians.T)

    def forward(self, x: Tensor) -> Tensor:
        """Return the samples of the (..., height, width) images `x`."""
        return _Transform.apply(x, self, False)

    def adjoint(self, y: Tensor) -> Tensor:
        """Return complex images from samples whose last axes are ``trajectory.shape[:-1]``."""
        return _Transform.apply(y, self, True)

    def _execute(self, values: Tensor, is_adjoint: bool) -> Tensor:
        import finufft

        shapes = self.shape, self.trajectory.shape[:-1]
        input_shape, output_shape = shapes[::-1] if is_adjoint else shapes
        if values.shape[-len(input_shape) :] != input_shape:
            raise InputError(
                f"the last axes of the NUFFT's input must be {input_shape}, "
                f"got shape={tuple(values.shape)}"
            )
        array: Any = np.ascontiguousarray(values.numpy(force=True), np.complex128)
        x, y = self._points
        options: dict[str, Any] = {"eps": TOLERANCE, "nthreads": torch.get_num_threads()}
        if is_adjoint:
            array = array.reshape(-1, len(x))
            array = finufft.nufft2d1(x, y, array, self.shape, isign=1, **options)
        else:
            array = array.reshape(-1, *self.shape)
            array = finufft.nufft2d2(x, y, array, isign=-1, **options)
        result = torch.from_numpy(array).to(torch.promote_types(values.dtype, torch.complex64))
        result = result.reshape(*values.shape[: -len(input_shape)], *output_shape)
        return result.to(values.device) / math.sqrt(math.prod(self.shape))


class _Transform(torch.autograd.Function):
    """The NUFFT or its adjoint. The gradient of each is the other."""

    @staticmethod
    def forward(context: Any, values: Tensor, operator: NUFFT, is_adjoint: bool) -> Tensor:
        context.arguments, context.is_complex = (operator, not is_adjoint), values.is_complex()
        return operator._execute(values, is_adjoint)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        gradient = _Transform.apply(gradient, *context.arguments)
        return gradient if context.is_complex else gradient.real, None, None


def validate_shape(shape: Any) -> tuple[int, int]:
    """Return `shape` as (height, width)."""
    sizes = np.asarray(shape)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise InputError(f"shape must be two positive integers, got shape={shape!r}")
    return int(sizes[0]), int(sizes[1])


def validate_trajectory(trajectory: Any) -> np.ndarray[Any, np.dtype[np.float64]]:
    """Return a float64 copy of the (..., 2) `trajectory`."""
    array = to_numpy(trajectory)
    if array.dtype.kind not in "iuf" or array.ndim < 2 or array.shape[-1] != 2 or not array.size:
        raise InputError(
            "trajectory must be real with shape (..., 2), "
            f"got dtype={array.dtype} and shape={array.shape}"
        )
    if not (is_finite := np.isfinite(array)).all():
        raise InputError(f"trajectory must be finite, got {np.sum(~is_finite)} other values")
    return array.astype(np.float64)
