"""Normalisation and statistics of b = Ax + noise, for an image x and any linear operator A.

Images are (1, channels, height, width). The statistics come from a Gaussian image model with
a photograph's power spectrum ("pink" noise), so none of them assumes A's singular values.
"""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import sample_seeded_noise
from trapfold.operators.base import Chain, Diagonal, FunctionOperator, Operator
from trapfold.optim.data_consistency import DataConsistency, compute_rms

# The amplitude spectrum of photographs is near (frequency + knee)^-1.2, in cycles per pixel.
PINK_EXPONENT = -1.2
PINK_KNEE = 0.01
MAX_ITERATION_COUNT = 40
RTOL = 1e-5  # About 100 times the round-off of float32.
MIN_LINEAR_NOISE = 0.01
LEAST_SQUARES_ITERATION_COUNT = 30
MIN_CONVERGED_RATIO = 0.8  # Of the residual to that after half of the iterations.
MIN_WHITE_RESIDUAL = 0.3  # The least-squares residual of white noise, relative to that noise.
PROBE_COUNT = 16
# Probed row norms have an error of about 20%, so scaling larger rows would worsen the conditioning.
MIN_RELATIVE_ROW_NORM = 0.2
MAX_SMALL_ROW_POWER = 2.0  # There the noise equals the signal.
# The statistic of `has_imaginary_part` is at most 1, within about 0.1, for a real image.
IMAGINARY_THRESHOLD = 1.5
ENVELOPE_THRESHOLD = 1.3  # Likewise.
MIN_RANDOM_PHASE_RESIDUAL = 0.2  # Relative to b. The linear fit of a real image leaves less.
WINDOW_SIZE = 12
MIN_WINDOW_COUNT = 16


@dataclass(frozen=True, eq=False)
class InverseProblem:
    """b = Ax + noise in units where x has zero mean and unit contrast, and A has unit gain."""

    operator: Operator
    b: Tensor
    reference_b: Tensor
    """The noiseless measurements of pink noise with unit contrast."""
    zeros: Tensor
    """An image of zeros."""
    offset: Tensor
    """The mean of each channel, in the caller's units."""
    contrast: float
    """The standard deviation of the image, in the caller's units; 0 for a constant image."""
    b_scale: float
    """The unit of `b`, in the caller's units."""

    @classmethod
    def normalise(cls, operator: Operator, b: Tensor) -> Self:
        """Estimate the image's offset and contrast and the operator's gain, and remove them."""
        zeros = torch.zeros_like(operator.adjoint(b))
        reference = _apply_power_law_filter(sample_seeded_noise(zeros, seed=0))
        reference_b = operator.forward(reference)
        round_off = 10 * torch.finfo(b.dtype).eps * compute_rms(b)
        b, offset = _remove_offset(operator, b, zeros, reference_b)
        reference_b, reference_offset = _remove_offset(operator, reference_b, zeros, reference_b)
        reference_rms = compute_rms(reference_b)
        if not reference_rms or compute_rms(b) <= round_off:
            return cls(operator, b, reference_b, zeros, offset, 0.0, 1.0)
        reference_contrast = compute_rms(reference - reference_offset)
        gain = reference_rms / reference_contrast * (b.numel() / zeros.numel()) ** 0.5
        contrast = reference_contrast * compute_rms(b) / reference_rms
        unit_operator = FunctionOperator(
            lambda x: operator.forward(x) / gain, lambda y: operator.adjoint(y) / gain
        )
        b_scale = gain * contrast
        reference_b = reference_b / (gain * reference_contrast)
        return cls(unit_operator, b / b_scale, reference_b, zeros, offset, contrast, b_scale)

    def denormalise(self, x: Tensor) -> Tensor:
        """Return `x` in the caller's units."""
        return self.offset + self.contrast * x

    def estimate_linear(self, noise: float) -> Tensor:
        """Return the Wiener estimate of x under the pink image model."""
        pink_filter = FunctionOperator(_apply_power_law_filter, _apply_power_law_filter)
        fit = DataConsistency(Chain(self.operator, pink_filter), self.b, MAX_ITERATION_COUNT, RTOL)
        return pink_filter.forward(fit(self.zeros, max(noise, MIN_LINEAR_NOISE) ** 2))

    def estimate_noise(self) -> float:
        """Return the RMS noise, from the part of b that A cannot or can barely produce; else 0."""
        return self._estimate_damped_fit_noise() or self._estimate_least_squares_noise()

    def _estimate_damped_fit_noise(self) -> float:
        """Return the RMS noise, from the part of b along A's small singular values; else 0.

        The residual power of a damped fit is the noise variance plus a multiple of the residual
        power of the reference image. Two damping weights give two equations for both unknowns.
        """
        white_b = self.sample_white_b(seed=1)
        mean_eigenvalue = float(self.operator.adjoint(white_b).norm() / white_b.norm()) ** 2

        def measure_residual_powers(relative_weight: float) -> tuple[float, float]:
            """Return those of `b` and `reference_b`, relative to that of unit white noise."""
            residual_powers = []
            for b in (self.b, self.reference_b, white_b):
                fit = DataConsistency(self.operator, b, MAX_ITERATION_COUNT, RTOL)
                x = fit(self.zeros, relative_weight * mean_eigenvalue)
                residual_powers.append(compute_rms(fit.compute_residual(x)) ** 2)
            power, reference_power, white_power = residual_powers
            return power / white_power, reference_power / white_power

        strong_power, strong_reference = measure_residual_powers(0.1)
        weak_power, weak_reference = measure_residual_powers(0.004)
        if not weak_reference < strong_reference / 4:  # The two equations are nearly dependent.
            return 0.0
        multiple = max(strong_power - weak_power, 0) / (strong_reference - weak_reference)
        return max(weak_power - multiple * weak_reference, 0) ** 0.5

    def _estimate_least_squares_noise(self) -> float:
        """Return the RMS noise, from the residual of an overdetermined fit if it converges; else 0.

        Iterations, not damping, limit the fits of a highly redundant operator, such as a fully
        sampled Radon transform. The ramp preconditioner inverts that transform's AᴴA.
        """

        def apply_ramp_filter(x: Tensor, _: Tensor | float) -> Tensor:
            return _apply_power_law_filter(x, knee=1 / max(x.shape[2:]), exponent=1)

        def measure_residual(b: Tensor, iteration_count: int) -> float:
            fit = DataConsistency(self.operator, b, iteration_count, 1e-6, None, apply_ramp_filter)
            return compute_rms(fit.compute_residual(fit(self.zeros, 0.0)))

        count = LEAST_SQUARES_ITERATION_COUNT
        residual = measure_residual(self.b, count)
        if residual <= MIN_CONVERGED_RATIO * measure_residual(self.b, count // 2):
            return 0.0
        white_b = self.sample_white_b(seed=1)
        white_residual = measure_residual(white_b, count)
        is_overdetermined = white_residual > MIN_WHITE_RESIDUAL * compute_rms(white_b)
        return residual / white_residual if is_overdetermined else 0.0

    def measure_noise_gain(self) -> float:
        """Return the RMS of Aᴴn, for white noise n of unit RMS."""
        return compute_rms(self.operator.adjoint(self.remove_offset(self.sample_white_b(seed=1))))

    def remove_offset(self, b: Tensor) -> Tensor:
        """Return `b` minus its fit by a constant image, which dominates with 0/1 patterns."""
        return _remove_offset(self.operator, b, self.zeros, self.reference_b)[0]

    def has_imaginary_part(self, complex_operator: Operator) -> bool:
        """Return whether b needs a complex image. `self.operator` is restricted to real images.

        These are score tests: the residual of the real fit is backprojected, and its imaginary
        component is compared with what white noise in place of b gives. A smooth phase gives that
        component a smooth part. A random phase makes its local power follow the image's magnitude.
        """
        knee = 2 / max(self.zeros.shape[2:])  # Averages some 25 frequencies at any image size.

        def compute_residual(b: Tensor) -> Tensor:
            # A noise level well above round-off keeps the residual of an exact fit meaningful.
            return b - self.operator.forward(replace(self, b=b).estimate_linear(noise=0.03))

        residuals = [compute_residual(b) for b in (self.b, *map(self.sample_white_b, (1, 2, 3)))]
        parts = [complex_operator.adjoint(r / compute_rms(r)).imag for r in residuals]
        power, *white_powers = (
            compute_rms(_apply_power_law_filter(part, knee)) ** 2 for part in parts
        )
        if power > IMAGINARY_THRESHOLD**2 * fmean(white_powers):
            return True
        if compute_rms(residuals[0]) < MIN_RANDOM_PHASE_RESIDUAL * compute_rms(self.b):
            return False
        envelopes = torch.stack([compute_local_power(part).flatten() for part in parts])
        envelopes = envelopes / envelopes.mean(1, keepdim=True)
        distances = torch.cdist(envelopes, envelopes[1:])
        white_distance = distances[1:].sum() / 6  # The mean over the pairs of different seeds.
        return (
            envelopes.shape[1] >= MIN_WINDOW_COUNT
            and float(distances[0].mean() / white_distance) > ENVELOPE_THRESHOLD
        )

    def equilibrate_rows(self) -> Self:
        """Scale up the rows of small norm (Jacobi scaling), unless noise dominates their values."""
        probes = (sample_seeded_noise(self.zeros, seed).sgn() for seed in range(PROBE_COUNT))
        row_powers = sum((self.operator.forward(x).abs().square() for x in probes), 0 * self.b.real)
        row_norms = (row_powers / row_powers.max()).sqrt()
        is_nonzero = row_norms > RTOL / 10
        is_small = is_nonzero & (row_norms < MIN_RELATIVE_ROW_NORM)
        if not is_small.any():
            return self

        def measure_relative_power(rows: Tensor) -> float:
            b, reference_b = (
                values[rows] / row_norms[rows] for values in (self.b, self.reference_b)
            )
            return (compute_rms(b) / (compute_rms(reference_b) or 1)) ** 2

        first_decile = row_norms[is_small].kthvalue(1 + int(is_small.sum()) // 10).values
        smallest_power = measure_relative_power(is_nonzero & (row_norms <= first_decile))
        if smallest_power > MAX_SMALL_ROW_POWER * measure_relative_power(row_norms > first_decile):
            return self
        scaling = Diagonal(torch.where(is_small, MIN_RELATIVE_ROW_NORM / row_norms, 1))
        scaled = self.normalise(Chain(scaling, self.operator), scaling.forward(self.b))
        return replace(
            scaled,
            offset=self.denormalise(scaled.offset),
            contrast=self.contrast * scaled.contrast,
            b_scale=self.b_scale * scaled.b_scale,
        )

    def sample_white_b(self, seed: int) -> Tensor:
        """Return random values of modulus 1, and zeros where a mask in A discards the entry."""
        return sample_seeded_noise(self.b, seed).sgn() * (self.reference_b != 0)


def compute_local_power(image: Tensor) -> Tensor:
    """Return the mean squared modulus in half-overlapping windows, over all channels."""
    height, width = (min(WINDOW_SIZE, size) for size in image.shape[2:])
    power = image.abs().square().mean(1)
    return functional.avg_pool2d(power, (height, width), WINDOW_SIZE // 2)


def _remove_offset(
    operator: Operator, b: Tensor, zeros: Tensor, reference_b: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `b` minus its least-squares fit by constant channels, and those constants."""
    unit_offsets = torch.eye(zeros.shape[1]).to(zeros)[..., None, None]
    responses = torch.stack([operator.forward(zeros + unit).flatten() for unit in unit_offsets])
    # An offset that A does not measure has a response of round-off only.
    scale = float(reference_b.abs().max()) or 1.0
    responses = responses / scale
    gram, projection = responses.conj() @ responses.T, responses.conj() @ b.flatten()
    if not zeros.is_complex():
        gram, projection = gram.real, projection.real
    min_eigenvalue = (3 * RTOL * float((reference_b / scale).norm())) ** 2
    offsets = torch.linalg.pinv(gram, atol=min_eigenvalue, hermitian=True) @ projection
    return b - (offsets.to(b) @ responses).view_as(b), offsets[:, None, None] / scale


def _apply_power_law_filter(
    x: Tensor, knee: float = PINK_KNEE, exponent: float = PINK_EXPONENT
) -> Tensor:
    """Give white noise a power-law spectrum, by default a photograph's, at the same variance."""
    row_frequency, column_frequency = (torch.fft.fftfreq(n, device=x.device) for n in x.shape[2:])
    gain = (torch.hypot(row_frequency[:, None], column_frequency) + knee) ** exponent
    filtered = torch.fft.ifft2(torch.fft.fft2(x) * (gain / compute_rms(gain)))
    return filtered if x.is_complex() else filtered.real
