"""The noise level of a blurred plane."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional

MIN_SEGMENT_SIZE, SEGMENT_SIZE_PER_TAP = 128, 4
MAX_SEGMENT_COUNT = 8  # Along each axis.
MIN_FREQUENCY = 0.04  # In cycles per pixel. The window leaks into lower frequencies.
SPECTRAL_EXPONENTS = 0, 1, 2, 3, 4  # From point sources to smooth photographs.
KERNEL_ERROR_POWERS = 0, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2  # The squared norm of the taps' errors.
KERNEL_ERROR_WEIGHT = 0.25  # That error is mostly at low frequencies, which are not amplified.
PEAK_SNRS = torch.logspace(0, 8, 25, dtype=torch.float32, device="cpu")
MAX_FREQUENCY_COUNT = 2000
STOP_BAND_FRACTION = 0.03


def estimate_blurred_noise(plane: Tensor, valid: Tensor, kernel: Tensor) -> float:
    """Estimate the standard deviation of the noise in the `valid` pixels of a blurred `plane`.

    The power spectrum is modelled as a power law, attenuated by `kernel`, plus white noise, so
    sharp edges are not mistaken for noise. The noise is measured where it begins to exceed the
    signal: deconvolution amplifies those frequencies most, and JPEG errors are present there.
    An inexact kernel lets the signal into its stop band, and that power counts as noise too.
    """
    shape = [
        min(side, max(MIN_SEGMENT_SIZE, SEGMENT_SIZE_PER_TAP * tap_count))
        for side, tap_count in zip(plane.shape, kernel.shape, strict=True)
    ]
    window = torch.outer(*(torch.from_numpy(np.hanning(side + 2)[1:-1]) for side in shape))
    band = (_compute_frequencies(shape) > MIN_FREQUENCY).flatten().nonzero()[:, 0]
    band = band[:: 1 + len(band) // MAX_FREQUENCY_COUNT]
    power = _estimate_power_spectrum(plane, valid, window).flatten()[band]
    if len(power) < 2 or not power.min() > 0:
        return 0.0

    # The expected periodograms, on a grid that is large enough for the window's autocorrelation.
    grid = [2 * side for side in shape]
    lag_window = irfft2(rfft2(window, grid).abs().square(), grid)
    gram = rfft2(kernel, grid).abs().square()
    frequencies = _compute_frequencies(grid).clamp_min(1 / MIN_SEGMENT_SIZE)
    error_powers = torch.tensor(KERNEL_ERROR_POWERS)[:, None]
    fits = []
    for exponent in SPECTRAL_EXPONENTS:
        spectra = torch.stack([gram, torch.ones_like(gram)]) / frequencies**exponent
        spectra = rfft2(irfft2(spectra, grid) * lag_window).real[:, ::2, ::2].flatten(1)[:, band]
        blurred, sharp = (spectra / spectra[0].max()).clamp_min(0).float()
        snrs = PEAK_SNRS[:, None, None] * (blurred + error_powers * sharp)
        errors = (power.log().float() - snrs.log1p()).var(2)
        row, column = divmod(int(errors.argmin()), len(error_powers))
        kernel_error = float(PEAK_SNRS[row] * error_powers[column] * sharp.mean())
        log_variance = float((power.log() - snrs[row, column].log1p()).mean())
        error_variance = KERNEL_ERROR_WEIGHT * kernel_error * math.exp(log_variance)
        fits.append((float(errors[row, column]), PEAK_SNRS[row] * blurred, error_variance))
    _, snr, error_variance = min(fits, key=lambda fit: fit[0])

    variances, order = (power / (1 + snr)).sort()
    cumulative_weights = (snr / (1 + snr) ** 3)[order].cumsum(0)
    variance = variances[torch.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)]
    # The fit can mistake noise for attenuated signal, but not in the deepest part of the stop band.
    stop_band = snr.argsort()[: math.ceil(STOP_BAND_FRACTION * len(snr))]
    return math.sqrt(max(variance + error_variance, power[stop_band].median()))


def _compute_frequencies(shape: list[int]) -> Tensor:
    """Return the frequency magnitudes of a real FFT of `shape`, in cycles per pixel."""
    return torch.hypot(torch.fft.fftfreq(shape[0])[:, None], torch.fft.rfftfreq(shape[1]))


def _estimate_power_spectrum(plane: Tensor, valid: Tensor, window: Tensor) -> Tensor:
    """Average periodograms (Welch's method), per pixel that is valid and not locally constant."""
    height, width = window.shape
    tops, lefts = (
        np.linspace(
            0, side - size, min(math.ceil(2 * side / size) - 1, MAX_SEGMENT_COUNT), dtype=int
        )
        for side, size in zip(plane.shape, window.shape, strict=True)
    )
    regions = [np.s_[top : top + height, left : left + width] for top in tops for left in lefts]
    segments = torch.stack([plane[region] for region in regions]).double()
    neighbours = functional.pad(segments, (1, 1, 1, 1), mode="replicate").unfold(1, 3, 1)
    active = (neighbours.unfold(2, 3, 1) != segments[..., None, None]).any((3, 4))
    active &= torch.stack([valid[region] for region in regions])
    spectra = rfft2((segments - segments.mean((1, 2), keepdim=True)) * window)
    return spectra.abs().square().sum(0) / (active * window**2).sum().clamp_min(1)
