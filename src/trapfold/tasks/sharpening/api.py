"""`deblur`, `estimate_kernel` and `upscale`."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import (
    Array,
    Mask,
    convert_to_input_container,
    convert_to_input_type,
    find_missing_values,
    has_opacity,
    to_numpy,
    validate_image,
)
from trapfold.core.devices import Device
from trapfold.core.errors import ConvergenceWarning, InputError
from trapfold.core.validation import validate_sigma
from trapfold.operators.blur import Downsample
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.sharpening.blind.estimation import EstimationStatus, estimate_blur
from trapfold.tasks.sharpening.deblurring import deblur_image
from trapfold.tasks.sharpening.kernels import convert_to_blur
from trapfold.tasks.sharpening.network import Sharpener
from trapfold.tasks.sharpening.pipeline import sharpen_image
from trapfold.tasks.volume.api import deconvolve_volume

MAX_COLOUR_CHANNEL_COUNT = 4  # A longer last axis is the width of a volume.


def deblur[T: Array](
    image: T,
    kernel: Array | str | None = None,
    sigma: float | None = None,
    *,
    model: ModelSource = None,
    device: Device = None,
) -> T:
    """Remove a uniform blur, with a given kernel or an estimated one.

    Parameters
    ----------
    image : ndarray or Tensor
        Shape (height, width) or (height, width, channels), of any real dtype and scale.
        Non-finite, masked and fully transparent pixels are ignored, and returned unchanged.
    kernel : array_like or str, optional
        The image of a point at any scale, centred at (rows // 2, columns // 2). The offset and
        noise of a measured one are removed. Or "gaussian:SIGMA", "disk:RADIUS" or
        "motion:LENGTH:DEGREES", in pixels. By default, the result of `estimate_kernel`.
        A 3-D kernel deconvolves a (planes, height, width) volume with photon noise; it is centred
        on its peak, and `model` is not used.
    sigma : float, optional
        The standard deviation of the noise, in the units of `image`; estimated by default.
    model : str, path-like or Model, optional
        Replaces the shipped model.
    device : str or torch.device, optional
        Where the network runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        A new array with the type, shape and dtype of `image`, non-negative if `image` is. Without
        `kernel`, a copy of `image` if it is sharp or if the estimate fails.

    Raises
    ------
    InputError
        If `kernel` is malformed, wider than 255 pixels, or without a positive sum.
    ConvergenceError
        If a 3-D deconvolution does not fit the volume.

    Warns
    -----
    ConvergenceWarning
        If `kernel` is None and cannot be estimated.

    Examples
    --------
    >>> from scipy import ndimage
    >>> step = np.tile(np.arange(32) >= 16, (32, 1)) * 1.0
    >>> blurred = ndimage.gaussian_filter(step, 1.5)
    >>> sharp = trapfold.deblur(blurred, "gaussian:1.5")
    >>> bool(abs(sharp - step).mean() < abs(blurred - step).mean() / 2)
    True
    """
    if kernel is not None and (taps := to_numpy(kernel)).ndim == 3:
        if max(taps.shape[2], np.atleast_3d(to_numpy(image)).shape[2]) > MAX_COLOUR_CHANNEL_COUNT:
            return deconvolve_volume(image, kernel, sigma, device)
        kernel = _convert_kernel_to_grey(taps)
    pixels, sigma = validate_image(image), validate_sigma(sigma)
    network = resolve_model([Sharpener], model, device)
    blur = None if kernel is None else convert_to_blur(kernel)
    status, _, result, _ = deblur_image(network, pixels, blur, sigma, _find_missing_pixels(image))
    _warn_of_failure(status, pixels)
    if has_opacity(pixels):
        result[..., 3] = pixels[..., 3]
    return _build_output(result, image)


def estimate_kernel[T: Array](image: T, size: int | None = None) -> T:
    """Estimate the uniform blur of a photograph, such as camera shake or defocus.

    Parameters
    ----------
    image : ndarray or Tensor
        As for `deblur`, and at least 96 pixels along each side.
    size : int, optional
        The maximum extent of the blur, in pixels. By default 2.6 times the square root of the
        shorter side of `image`: 41 for 255 pixels, and 142 for 3000.

    Returns
    -------
    ndarray or Tensor
        A non-negative float64 matrix with odd sides and a sum of 1, centred on its centroid.
        It is [[1.0]] if no blur covers the whole of `image`, or if the estimate fails.

    Raises
    ------
    InputError
        If `size` is not a positive integer up to 255 and up to half the shorter side.

    Warns
    -----
    ConvergenceWarning
        If the image is too small, or if the estimated kernel would cause ringing.

    References
    ----------
    .. [1] A. Levin, Y. Weiss, F. Durand and W. T. Freeman, "Efficient marginal likelihood
       optimization in blind deconvolution", CVPR 2011.
    .. [2] L. Xu, S. Zheng and J. Jia, "Unnatural L0 sparse representation for natural image
       deblurring", CVPR 2013.

    Examples
    --------
    >>> from skimage import data
    >>> trapfold.estimate_kernel(data.camera())
    array([[1.]])
    """
    pixels = validate_image(image)
    status, kernel, _ = estimate_blur(pixels, _find_missing_pixels(image), size)
    _warn_of_failure(status, pixels)
    result: T = convert_to_input_container(kernel, image)
    return result


def upscale[T: Array](
    image: T,
    factor: int,
    sigma: float | None = None,
    *,
    model: ModelSource = None,
    device: Device = None,
) -> T:
    """Enlarge an image by inverting bicubic downsampling.

    Parameters
    ----------
    image : ndarray or Tensor
        As for `deblur`. Each missing pixel becomes a block of `factor` by `factor` missing pixels.
    factor : int
        From 2 to 8.
    sigma : float, optional
        The standard deviation of the noise, in the units of `image`; estimated by default.
    model : str, path-like or Model, optional
        Replaces the shipped model.
    device : str or torch.device, optional
        Where the network runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        A new array with the type and dtype of `image`, and `factor` times its height and width.

    Raises
    ------
    InputError
        If `factor` is out of range, or the result would exceed 150 million pixels.

    Examples
    --------
    >>> trapfold.upscale(np.eye(16), 3).shape
    (48, 48)
    """
    pixels, sigma, blur = validate_image(image), validate_sigma(sigma), Downsample(factor)
    network = resolve_model([Sharpener], model, device)
    result = sharpen_image(network, pixels, blur, sigma, _find_missing_pixels(image)).image
    return _build_output(result, image)


def _convert_kernel_to_grey(taps: NDArray[Any]) -> NDArray[Any]:
    """Return the matrix of a kernel that was read from a grey image with several channels."""
    if taps.shape[2] not in (1, 3, 4) or (taps[..., :3] != taps[..., :1]).any():
        raise InputError(
            "kernel must be a matrix or a grey image, unless image is a (planes, height, width) "
            f"volume; got shape={taps.shape}. For a kernel per channel, deblur each channel"
        )
    return taps[..., 0]


def _warn_of_failure(status: EstimationStatus, pixels: NDArray[Any]) -> None:
    if status.is_failure:
        message = f"{status.value}, so the image is treated as sharp; got shape={pixels.shape}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _find_missing_pixels(image: Array) -> Mask | None:
    """Return the mask of non-finite and masked values, and of the colours of transparent pixels."""
    pixels, missing = validate_image(image), find_missing_values(image)
    if has_opacity(pixels):
        missing = np.zeros(pixels.shape, bool) if missing is None else missing
        missing[..., :3] |= pixels[..., 3:] == 0
    return missing


def _build_output[T: Array](result: NDArray[Any], image: T) -> T:
    """Copy the missing values of `image` to `result`, and convert it to the type of `image`."""
    pixels, missing = validate_image(image), find_missing_values(image)
    factor = len(result) // len(pixels)

    def repeat_pixels(array: NDArray[Any]) -> NDArray[Any]:
        return array.repeat(factor, 0).repeat(factor, 1)

    if has_opacity(pixels):
        is_transparent = (repeat_pixels(pixels[..., 3:]) == 0) & (result[..., 3:] <= 0)
        np.copyto(result, repeat_pixels(pixels), where=is_transparent)
    if missing is not None:
        np.copyto(result, repeat_pixels(pixels), where=repeat_pixels(missing))
    result = result if np.ndim(image) == 3 else result[..., 0]
    if isinstance(image, np.ma.MaskedArray):
        mask = repeat_pixels(np.ma.getmaskarray(image))
        result = np.ma.MaskedArray(result, mask, fill_value=image.fill_value)
    return convert_to_input_type(result, image)
