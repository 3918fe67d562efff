"""`inpaint`."""

import numpy as np

from trapfold.core.arrays import Array, Mask, convert_to_input_type, to_numpy, validate_image
from trapfold.core.devices import Device
from trapfold.core.errors import InputError
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.inpainting.network import INPAINTERS
from trapfold.tasks.inpainting.pipeline import inpaint_array


def inpaint[T: Array](
    image: T, missing: Array | None = None, *, model: ModelSource = None, device: Device = None
) -> T:
    """Fill the missing pixels of an image. Known pixels are returned bit for bit.

    Parameters
    ----------
    image : ndarray or Tensor
        Shape (height, width) or (height, width, channels), of any real dtype and scale. Three
        channels are RGB, and four are RGB and one more.
    missing : ndarray or Tensor, optional
        Non-zero where a pixel is missing, with shape (height, width) or that of `image`. By
        default, where `image` is NaN. The mask of a NumPy masked array always counts too.
    model : str, path-like or Model, optional
        Replaces the shipped model.
    device : str or torch.device, optional
        Where the network runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        A new array with the type, shape and dtype of `image`. Filled values lie within the range
        of the channel's known values.

    Raises
    ------
    InputError
        If `missing` has another shape, covers every pixel, or leaves a non-finite value uncovered.

    Examples
    --------
    >>> image = np.full((16, 16), 7.0)
    >>> image[4:8, 4:8] = np.nan
    >>> float(trapfold.inpaint(image)[5, 5])
    7.0
    """
    pixels = validate_image(image)
    is_masked_array = isinstance(image, np.ma.MaskedArray)
    if missing is not None:
        mask = _validate_mask(missing, pixels.shape)
    elif is_masked_array or pixels.dtype.kind == "f":
        mask = np.isnan(pixels)
    else:
        raise InputError(f"pass `missing`: an image of dtype={pixels.dtype} cannot hold NaN")
    if is_masked_array:
        mask = mask | np.ma.getmaskarray(image).reshape(pixels.shape)
    result = inpaint_array(resolve_model(INPAINTERS, model, device), pixels, mask)
    return convert_to_input_type(result.reshape(np.shape(image)), image)


def _validate_mask(missing: Array, image_shape: tuple[int, ...]) -> Mask:
    mask = to_numpy(missing)
    if mask.shape not in (image_shape[:2], (*image_shape[:2], 1), image_shape):
        raise InputError(
            f"missing must have shape {image_shape[:2]} or {image_shape}, got shape={mask.shape}"
        )
    if mask.dtype.kind not in "biuf" or np.isnan(mask).any():
        raise InputError(
            f"missing must hold booleans or numbers, and no NaN; got dtype={mask.dtype}"
        )
    return np.atleast_3d(mask != 0)
