"""The public denoising functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import Array, convert_to_input_type, has_opacity, to_numpy, validate_image
from trapfold.core.devices import Device, choose_device
from trapfold.core.errors import InputError
from trapfold.core.validation import check_choice, check_flag, check_number, validate_sigma
from trapfold.networks.base import TaskModel
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.denoising.blind import BlindDenoiser
from trapfold.tasks.denoising.dictionary import DictionaryDenoiser, SelfSupervisedDenoiser
from trapfold.tasks.denoising.estimation import Noise
from trapfold.tasks.denoising.gaussian import Denoiser, GaussianModel
from trapfold.tasks.denoising.impulse import IMPULSE_DENOISERS
from trapfold.tasks.denoising.pipeline import DenoisingPipeline

GAUSSIAN_DENOISERS: tuple[type[GaussianModel], ...] = (
    Denoiser,
    DictionaryDenoiser,
    SelfSupervisedDenoiser,
)
MODEL_CLASSES_BY_NOISE: dict[str, tuple[type[TaskModel[Any]], ...]] = {
    "auto": (*GAUSSIAN_DENOISERS, BlindDenoiser, *IMPULSE_DENOISERS),
    "gaussian": GAUSSIAN_DENOISERS,
    "impulse": IMPULSE_DENOISERS,
}


def denoise[T: Array](
    image: T,
    noise: str = "auto",
    sigma: float | None = None,
    *,
    strength: float = 1.0,
    remove_hot_pixels: bool = False,
    model: ModelSource = None,
    device: Device = None,
) -> T:
    """Remove noise from an image or a stack.

    Parameters
    ----------
    image : ndarray or Tensor
        (height, width), (height, width, channels) or (pages, height, width, channels), of any
        real dtype and scale. The first three of three or four channels are denoised jointly if
        they share structure, as RGB does. Opacity, and non-finite, masked and fully transparent
        pixels are ignored, and returned unchanged.
    noise : {"auto", "gaussian", "impulse"}
        "auto" removes sensor and camera noise, and salt and pepper. The others remove only white
        Gaussian noise, or only salt and pepper.
    sigma : float, optional
        The standard deviation of white Gaussian noise, in the units of `image`.
    strength : float
        The fraction of the noise to remove, from 0 to 1.
    remove_hot_pixels : bool
        Whether to remove isolated bright pixels even from a single image, where they may be real
        sources. By default they are removed only if they are in every page of three or more.
    model : Model, str or path-like, optional
        A denoising model to use instead of the shipped ones. One for impulses implies
        `noise="impulse"`.
    device : str or torch.device, optional
        Where the networks run; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        A new array with the type, shape and dtype of `image`.

    Raises
    ------
    InputError
        If an argument is invalid, or `model` or `sigma` does not apply to `noise`.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).poisson(20, (64, 64)).astype(float)
    >>> bool(trapfold.denoise(noisy).std() < noisy.std() / 5)
    True
    """
    pipeline = build_pipeline(noise, sigma, strength, remove_hot_pixels, model, device)
    stack = validate_stack(image)
    result, _ = pipeline.denoise_stack(_select_colours(stack))
    if result.shape != stack.shape:
        result = np.concatenate([result, np.ma.getdata(stack)[..., 3:]], 3, dtype=stack.dtype)
    result = result.reshape(np.shape(image))
    if isinstance(image, np.ma.MaskedArray):
        result = np.ma.MaskedArray(result, image.mask.copy(), fill_value=image.fill_value)
    return convert_to_input_type(result, image)


def estimate_noise(image: Array, *, device: Device = None) -> Noise:
    """Measure the noise of an image or a stack.

    Parameters
    ----------
    image : ndarray or Tensor
        As for `denoise`.
    device : str or torch.device, optional
        Where the networks run; by default the best device available.

    Returns
    -------
    Noise
        The attributes `kind`, `sigma`, `gain`, `impulses` and `hot_pixels`, averaged over the
        channels and pages.

    Raises
    ------
    InputError
        If `image` is not a real array of a supported shape.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0, 10, (64, 64))
    >>> round(trapfold.estimate_noise(noisy).sigma)
    10
    """
    pipeline = DenoisingPipeline(choose_device(device))
    return pipeline.denoise_stack(_select_colours(validate_stack(image)), dry_run=True)[1]


def build_pipeline(
    noise: str,
    sigma: float | None,
    strength: float,
    remove_hot_pixels: bool,
    model: ModelSource,
    device: Device,
) -> DenoisingPipeline:
    """Validate the arguments of `denoise`, and load `model`."""
    check_choice("noise", noise, MODEL_CLASSES_BY_NOISE)
    check_flag("remove_hot_pixels", remove_hot_pixels)
    check_number("strength", strength, allow_zero=True)
    if strength > 1:
        raise InputError(f"strength must be at most 1, got strength={strength!r}")
    sigma = validate_sigma(sigma)
    network = None if model is None else resolve_model(MODEL_CLASSES_BY_NOISE[noise], model, device)
    if isinstance(network, IMPULSE_DENOISERS):
        noise = "impulse"
    if sigma is not None and (noise == "impulse" or isinstance(network, BlindDenoiser)):
        raise InputError(f"sigma does not apply to impulses or a blind model, got sigma={sigma}")
    if remove_hot_pixels and noise == "impulse":
        raise InputError("remove_hot_pixels=True does not apply to noise='impulse'")
    device = choose_device(device) if network is None else network.device
    return DenoisingPipeline(device, noise, sigma, network, float(strength), remove_hot_pixels)


def validate_stack(image: Any) -> NDArray[Any]:
    """Return `image` as (pages, height, width, channels), with its mask if it has one."""
    array = to_numpy(image)
    is_stack = array.ndim == 4 and len(array) > 0
    stack = array.reshape(-1, *validate_image(array[0] if is_stack else array).shape)
    if np.ma.is_masked(image):
        return np.ma.MaskedArray(stack, image.mask.reshape(stack.shape))
    return stack


def _select_colours(stack: NDArray[Any]) -> NDArray[Any]:
    """Return `stack` without any opacity channel, and with its transparent pixels masked."""
    if not has_opacity(values := np.ma.getdata(stack)):
        return stack
    is_missing = np.ma.getmaskarray(stack)[..., :3] | (values[..., 3:] == 0)
    return np.ma.MaskedArray(values[..., :3], is_missing)
