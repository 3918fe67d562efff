"""The 3-D branch of `deblur`."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from trapfold.core.arrays import Array, cast_to_dtype, convert_to_input_type, to_numpy
from trapfold.core.devices import Device, choose_device
from trapfold.core.errors import InputError
from trapfold.core.validation import check_pixel_count, validate_sigma
from trapfold.tasks.volume.camera import estimate_camera_model, fill_missing_with_nan
from trapfold.tasks.volume.kernels import prepare_volume_kernel
from trapfold.tasks.volume.solver import deconvolve_tile
from trapfold.tasks.volume.tiling import plan_tiles


def deconvolve_volume[T: Array](
    volume: T, kernel: Any, sigma: float | None = None, device: Device = None
) -> T:
    """Deconvolve a (planes, height, width) `volume`. `deblur` documents the parameters."""
    values = volume if isinstance(volume, np.ma.MaskedArray) else to_numpy(volume)
    if values.dtype.kind not in "biuf" or values.ndim != 3 or not values.size:
        raise InputError(
            "with a 3-D kernel, image must be a real array of shape (planes, height, width), "
            f"got dtype={values.dtype}, shape={values.shape}"
        )
    check_pixel_count(values.size)
    result = values.copy()
    peak = write_deconvolved_volume(
        values, prepare_volume_kernel(kernel), sigma, device, np.asarray(result)
    )
    if values.dtype.kind in "iu" and peak > np.iinfo(values.dtype).max:
        message = f"values up to {peak:.0f} are clipped to dtype={values.dtype}; pass floats"
        warnings.warn(message, stacklevel=3)
    return convert_to_input_type(result, volume)


@torch.inference_mode()
def write_deconvolved_volume(
    volume: NDArray[Any],
    kernel: NDArray[np.float32],
    sigma: float | None,
    device: Device,
    output: NDArray[Any],
) -> float:
    """Write the result to `output`, a copy of `volume`, and return its maximum before clipping.

    `kernel` comes from `prepare_volume_kernel`. Missing voxels keep their values.
    """
    taps = torch.from_numpy(kernel).to(choose_device(device))
    camera = estimate_camera_model(volume, validate_sigma(sigma))
    peak = 0.0
    if camera is None:
        return peak
    for region, core, core_in_tile in plan_tiles(volume.shape, kernel.shape):
        tile = fill_missing_with_nan(volume[region])
        is_observed = ~np.isnan(tile[core_in_tile])
        is_saturated = torch.from_numpy(tile == camera.saturation_level).to(taps.device)
        counts = torch.from_numpy((tile - camera.offset) / camera.gain).float().to(taps.device)
        counts = deconvolve_tile(counts, is_saturated, taps, camera)[core_in_tile]
        tile = counts.cpu().double().mul_(camera.gain).add_(camera.offset).numpy()
        np.copyto(output[core], cast_to_dtype(tile, output.dtype), where=is_observed)
        peak = float(tile.max(where=is_observed, initial=peak))
    return peak
