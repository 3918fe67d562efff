"""`restore`."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapfold.core.arrays import convert_to_input_precision
from trapfold.core.devices import Device
from trapfold.core.errors import InputError
from trapfold.core.validation import check_flag, validate_sigma
from trapfold.operators.adapters import (
    convert_operator_and_data,
    get_matrix_shape,
    is_deepinv_physics,
    validate_operator,
)
from trapfold.operators.base import FunctionOperator, Matrix, Operator
from trapfold.optim.plug_and_play import Denoise, restore_image
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.denoising.api import GAUSSIAN_DENOISERS
from trapfold.tasks.restoration.prior import bind_denoiser

MAX_UNTILED_PIXEL_COUNT = 2048**2
MAX_CHANNEL_COUNT = 4


@torch.no_grad()
def restore(
    b: Any,
    operator: Any,
    sigma: float | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    real: bool | None = None,
    model: ModelSource = None,
    device: Device = None,
) -> Any:
    """Recover the image x from b = Ax + noise, for any linear operator A, without training.

    Parameters
    ----------
    b : ndarray or Tensor
        The real or complex measurements of one image. For deepinv physics, a batch is accepted.
    operator : matrix, Operator, pair of functions, or operator of another library
        A: a dense or sparse matrix, an `Operator`, ``(forward, adjoint)``, a SciPy or PyLops
        ``LinearOperator``, a SigPy ``Linop``, or deepinv linear physics. Its input is
        (height, width), or has up to four channels on the last or first axis.
    sigma : float, optional
        The standard deviation of the noise in `b`; for complex noise, the RMS of its modulus.
        Estimated by default.
    shape : tuple of int, optional
        The image's shape, for an operator on flat vectors.
    real : bool, optional
        Whether the image is real. By default it is, unless `b` shows an imaginary part.
    model : str, path-like or Model, optional
        A Gaussian denoiser that replaces the shipped one as the prior.
    device : str or torch.device, optional
        Where the denoiser runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        The image, with the type and floating-point precision of `b`.

    Raises
    ------
    InputError
        If the shapes disagree, the adjoint is wrong, or the image has over 2048² pixels.
    ConvergenceError
        If no image was found whose residual the noise level explains. Without `sigma`, the noise
        is assumed to be white.

    Examples
    --------
    >>> image = np.add.outer(np.arange(16.0), np.arange(16.0))
    >>> patterns = np.random.default_rng(0).integers(0, 2, (100, 256))
    >>> restored = trapfold.restore(patterns @ image.ravel(), patterns, shape=(16, 16))
    >>> bool(abs(restored - image).max() < 1)
    True
    """
    sigma = validate_sigma(sigma)
    if real is not None:
        check_flag("real", real)
    converted, values = convert_operator_and_data(operator, b)
    if matrix_shape := get_matrix_shape(converted):
        values = values.flatten()
        shape = getattr(operator, "dims", None) if shape is None else shape  # PyLops
        if len(values) != matrix_shape[0]:
            raise InputError(f"b has {len(values)} values, and A has {matrix_shape[0]} rows")
    if isinstance(converted, Matrix):
        values = values.to(torch.promote_types(values.dtype, converted.matrix.dtype))
        converted = Matrix(converted.matrix.to(values))
    denoise = bind_denoiser(resolve_model(GAUSSIAN_DENOISERS, model, device))
    if is_deepinv_physics(operator) and _is_batch(converted, values):
        images = [
            _restore_sample(
                _select_sample(converted, values, index), sample, sigma, shape, real, denoise
            )
            for index, sample in enumerate(values)
        ]
        return convert_to_input_precision(
            torch.stack(images), b if isinstance(b, np.ndarray) else values
        )
    image = _restore_sample(converted, values, sigma, shape, real, denoise)
    return convert_to_input_precision(image, b)


def _is_batch(operator: Operator, b: Tensor) -> bool:
    """Return whether `b` holds the measurements of (samples, channels, height, width)."""
    with suppress(RuntimeError, ValueError, IndexError, AssertionError):
        x = operator.adjoint(b)
        return x.ndim == 4 and operator.forward(x).shape == b.shape
    return False


def _select_sample(operator: Operator, b: Tensor, index: int) -> Operator:
    """Return the operator of sample `index`, as physics may hold one mask or kernel per sample."""
    with suppress(RuntimeError, ValueError, AssertionError):
        if len(operator.forward(operator.adjoint(b[:1]))) == 1:
            return operator
    return FunctionOperator(
        lambda x: operator.forward(torch.cat([x] * len(b)))[index, None],
        lambda y: operator.adjoint(torch.cat([y] * len(b)))[index, None],
    )


def _restore_sample(
    operator: Operator,
    b: Tensor,
    sigma: float | None,
    shape: tuple[int, ...] | None,
    real: bool | None,
    denoise: Denoise,
) -> Tensor:
    """Adapt `operator` to the (1, channels, height, width) layout, and restore one image."""
    zeros = validate_operator(operator, b[None])
    if not zeros.is_complex():
        if real is not None and not real:
            raise InputError(f"real={real} needs a complex adjoint, got dtype={zeros.dtype}")
        real = True
    if operator.forward(zeros).is_complex():
        b = b.to(b.dtype.to_complex())
    shape = tuple(zeros.shape[1:] if shape is None else map(int, np.ravel(shape)))
    channel_axis = _find_channel_axis(shape, zeros.numel())

    def apply_forward(planes: Tensor) -> Tensor:
        image = planes[0].movedim(0, channel_axis).reshape(zeros.shape)
        return operator.forward(image.to(zeros)).to(b)

    def apply_adjoint(y: Tensor) -> Tensor:
        image = operator.adjoint(y).reshape((*shape, 1)[:3])
        dtype = b.dtype.to_complex() if zeros.is_complex() else b.dtype.to_real()
        return image.movedim(channel_axis, 0)[None].to(dtype)

    planar_operator = FunctionOperator(apply_forward, apply_adjoint)
    planes = restore_image(planar_operator, b[None], sigma, denoise, real)
    return planes[0].movedim(0, channel_axis).reshape(shape)


def _find_channel_axis(shape: tuple[int, ...], input_size: int) -> int:
    """Validate the image's `shape`, and return its channel axis: 2 if it has none."""
    if math.prod(shape) != input_size:
        raise InputError(f"the operator takes {input_size} values, got shape={shape}")
    if len(shape) not in (2, 3) or min(shape[0], (*shape, 1)[2]) > MAX_CHANNEL_COUNT:
        raise InputError(
            f"the operator's input has shape {shape}, and an image has (height, width) and up to "
            f"{MAX_CHANNEL_COUNT} channels: pass `shape`"
        )
    channel_axis = 2 if (*shape, 1)[2] <= MAX_CHANNEL_COUNT else 0
    if (pixel_count := input_size // (*shape, 1)[channel_axis]) > MAX_UNTILED_PIXEL_COUNT:
        raise InputError(
            f"image size must be at most {MAX_UNTILED_PIXEL_COUNT:,} pixels, got {pixel_count:,}"
        )
    return channel_axis
