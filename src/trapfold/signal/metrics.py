"""Quality against a reference, on (height, width, channels)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import metrics

from trapfold.core.errors import InputError

SSIM_WINDOW_SIZE = 11
IMAGE_PROTOCOL = (
    "Whole image, all channels, result in the input's own type (so 8-bit results are rounded). "
    "Peak: 255 for 8-bit images, else the truth's maximum less its minimum. PSNR is "
    "capped at 100 dB. SSIM: Gaussian window of sigma 1.5. "
    "NRMSE: norm(result - truth) / norm(truth). Means are over images."
)
AUDIO_PROTOCOL = (
    "Whole clip, all channels, with full scale at ±1. SNR: 10·log10(‖truth‖² / ‖result - truth‖²), "
    "within ±100 dB. Means are over clips."
)


def is_constant(signal: NDArray[Any]) -> bool:
    """Return whether each channel has one value, so that the metrics are meaningless."""
    return bool((signal == signal[:1, :1]).all())


def compute_peak(reference: NDArray[Any]) -> float:
    """Only 8-bit data is known to span its dtype: a 16-bit file often holds 12 bits."""
    if reference.dtype == np.uint8:
        return 255.0
    return float(reference.max()) - float(reference.min()) or 1.0


def compute_psnr(reference: NDArray[Any], estimate: NDArray[Any]) -> float:
    error = metrics.mean_squared_error(reference.astype(float), estimate.astype(float))
    return -10 * math.log10(max(error / compute_peak(reference) ** 2, 1e-10))


def compute_image_metrics(reference: NDArray[Any], estimate: NDArray[Any]) -> dict[str, float]:
    if min(reference.shape[:2]) < SSIM_WINDOW_SIZE:
        raise InputError(
            f"SSIM needs sides of at least {SSIM_WINDOW_SIZE} pixels, got shape={reference.shape}"
        )
    images = reference.astype(float), estimate.astype(float)
    ssim = metrics.structural_similarity(
        *images,
        data_range=compute_peak(reference),
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    nrmse = metrics.normalized_root_mse(*images)
    return {"psnr": compute_psnr(reference, estimate), "ssim": float(ssim), "nrmse": float(nrmse)}


def compute_snr(reference: NDArray[Any], estimate: NDArray[Any]) -> float:
    error = metrics.mean_squared_error(reference.astype(float), estimate.astype(float))
    power = np.square(reference, dtype=float).mean()
    return 10 * math.log10(np.clip(power / error, 1e-10, 1e10)) if error else 100.0


def compute_audio_metrics(reference: NDArray[Any], estimate: NDArray[Any]) -> dict[str, float]:
    mse = float(metrics.mean_squared_error(reference, estimate))
    return {"snr": compute_snr(reference, estimate), "mse": mse}
