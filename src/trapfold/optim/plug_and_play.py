"""Plug-and-play ADMM: restoration through any linear operator, with a denoiser as the prior."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trapfold.core.errors import ConvergenceError
from trapfold.operators.base import FunctionOperator, Operator
from trapfold.optim.data_consistency import (
    DataConsistency,
    build_split_problem,
    check_residual,
    compute_rms,
    is_consistent,
)
from trapfold.optim.inverse_problem import InverseProblem
from trapfold.optim.noise_search import search_noise_level
from trapfold.optim.schemes import Scheme, State, StepSizes

type Denoise = Callable[[Tensor, float], Tensor]
"""Maps a batch of real (channels, height, width) images and their noise level to estimates.

It must commute with a change of scale and offset."""

# Tuned on training images with CT, Hadamard, Fourier, mask, blur and block operators.
# Noise levels are fractions of the image's contrast.
ITERATION_COUNT = 20
FIRST_SIGMA = 1.1
LAST_SIGMA = 0.07
LAST_SIGMA_TO_NOISE = 0.7
MIN_NOISE = 2e-3
MIN_PRIOR_WEIGHT, MAX_PRIOR_WEIGHT = 0.4, 1.0
FINAL_PRIOR_WEIGHT = 2.0
PHASE_BANDWIDTH = 0.025  # In cycles per pixel.
MAX_RESIDUAL_TO_ESTIMATE = 5
MIN_DIFFERENCE_AXIS_SIZE = 16

DEFLATION_ITERATION_COUNT = 4
MAX_CG_ITERATION_COUNT = 30
MAX_FINAL_CG_ITERATION_COUNT = 200
CG_RTOL = 1e-4  # Above the round-off of float32, also where one singular value dominates.
CG_ERROR_TO_SIGMA = 0.1
EXACT_FIT_WEIGHT = 1e-7
EXACT_FIT_RESIDUAL_RATIO = 0.01


def restore_image(
    operator: Operator, b: Tensor, sigma: float | None, denoise: Denoise, real: bool | None = True
) -> Tensor:
    """Return the (1, channels, height, width) image x that gave b = Ax + noise.

    `sigma` is the RMS noise in `b`, and is estimated if None. If `real` is None, x is complex
    only where the adjoint is complex and `b` shows an imaginary part. Raises ConvergenceError
    if x does not fit `b`.
    """
    real_operator = FunctionOperator(operator.forward, lambda y: operator.adjoint(y).real)
    problem = InverseProblem.normalise(real_operator if real is None or real else operator, b)
    if real is None and problem.contrast and problem.has_imaginary_part(operator):
        problem = InverseProblem.normalise(operator, b)
    if not problem.contrast:
        return problem.denormalise(problem.zeros)
    if (sigma or 0) < MIN_NOISE * problem.b_scale:
        problem = problem.equilibrate_rows()
    if problem.zeros.is_complex():
        denoise = partial(_denoise_complex, denoise, problem.offset / problem.contrast)
    noise = _estimate_noise(problem, denoise) if sigma is None else sigma / problem.b_scale
    fit = DataConsistency(problem.operator, problem.b, MAX_FINAL_CG_ITERATION_COUNT, CG_RTOL)

    def solve(noise: float) -> tuple[Tensor, Tensor]:
        """Return the image for a noise level of at least `MIN_NOISE`, and its residual."""
        x = _run_admm(problem, noise, denoise)
        if not is_consistent(fit.compute_residual(x), fit.b, noise):
            x = fit(x, noise**2)
        if noise == MIN_NOISE:
            x = _refine_fit(fit, x)
        return x, fit.compute_residual(x)

    x, residual = solve(noise := max(noise, MIN_NOISE))
    if sigma is None:
        if compute_rms(residual) > MAX_RESIDUAL_TO_ESTIMATE * noise:
            # The estimate is too low, so the fit amplified noise. The residual is a lower bound.
            x, residual = solve(noise := compute_rms(residual))
        _check_white_noise_explains(residual, fit.b)
    check_residual(residual, fit.b, noise)
    return problem.denormalise(x)


def _estimate_noise(problem: InverseProblem, denoise: Denoise) -> float:
    """Return the noise level that A's small singular values reveal, or else the prior."""

    def reconstruct(subproblem: InverseProblem, levels: Sequence[float]) -> Iterator[Tensor]:
        schedule = [(level, LAST_SIGMA_TO_NOISE * level) for level in levels]
        return _iterate_admm(subproblem, schedule, denoise)

    return problem.estimate_noise() or search_noise_level(problem, reconstruct)


def _check_white_noise_explains(residual: Tensor, b: Tensor) -> None:
    """Raise if `residual` exceeds the white noise that `b` can hold, as an error in A causes.

    Second differences along any axis of `b` have 6 times the variance of its white noise, or more.
    """
    axes = [axis for axis, size in enumerate(b.shape) if size >= MIN_DIFFERENCE_AXIS_SIZE]
    bounds = [compute_rms(b.diff(2, axis)) / 6**0.5 for axis in axes]
    if bounds and not is_consistent(residual, b, min(bounds) / 2):  # A bound needs less margin.
        raise ConvergenceError(
            "no image fits the measurements: the RMS residual is "
            f"{compute_rms(residual) / compute_rms(b):.1%} of the signal, and white noise is at "
            f"most {min(bounds) / compute_rms(b):.1%}; check the operator, or pass sigma if the "
            "noise is correlated"
        )


def _run_admm(problem: InverseProblem, noise: float, denoise: Denoise) -> Tensor:
    """Return the estimate for a known `noise`, while the denoiser's sigma decreases."""
    last_sigma = max(LAST_SIGMA, LAST_SIGMA_TO_NOISE * noise)
    sigmas = np.geomspace(max(FIRST_SIGMA, last_sigma), last_sigma, ITERATION_COUNT)
    [y] = deque(_iterate_admm(problem, [(noise, sigma) for sigma in sigmas], denoise), maxlen=1)
    fit = DataConsistency(problem.operator, problem.b, MAX_CG_ITERATION_COUNT, CG_RTOL)
    return fit(y, FINAL_PRIOR_WEIGHT * (noise / last_sigma) ** 2)


def _iterate_admm(
    problem: InverseProblem, schedule: list[tuple[float, float]], denoise: Denoise
) -> Iterator[Tensor]:
    """Yield the denoiser's output for each (noise in b, denoiser's sigma) of `schedule`."""
    # The fit passes noise to the denoiser in proportion to the gain over the prior's weight.
    prior_weight = min(max(MIN_PRIOR_WEIGHT, problem.measure_noise_gain()), MAX_PRIOR_WEIGHT)
    fit = DataConsistency(problem.operator, problem.b, MAX_CG_ITERATION_COUNT, CG_RTOL)
    # Dominant singular values, as 0/1 patterns have, would dominate the initial residual, and the
    # relative tolerance would then hide the small ones. A short first run removes their part.
    deflating_fit = replace(fit, max_iterations=DEFLATION_ITERATION_COUNT)
    correction = problem.zeros

    def apply_fit(v: Tensor, variance: Tensor) -> Tensor:
        nonlocal correction  # The previous correction is the warm start.
        weight = prior_weight * noise**2 / float(variance)
        # The error in x is at most the residual norm over the weight, for any singular values.
        atol = CG_ERROR_TO_SIGMA * weight * (float(variance) * v.numel()) ** 0.5
        correction = fit(v, weight, deflating_fit(v, weight, v + correction, atol), atol) - v
        return v + correction

    iteration_indices = itertools.count()

    def apply_prior(v: Tensor, variance: Tensor) -> Tensor:
        # Cycling through the eight orientations averages out the denoiser's anisotropy.
        has_flip, rotation_count = divmod(3 * next(iteration_indices) % 8, 4)
        flip_axes = (3,) if has_flip else ()
        oriented = v.flip(flip_axes).rot90(rotation_count, (2, 3))
        estimate = denoise(oriented, float(variance) ** 0.5)
        return estimate.rot90(-rotation_count, (2, 3)).flip(flip_axes)

    noise = schedule[0][0]
    start = problem.estimate_linear(noise)
    split = build_split_problem(apply_fit, apply_prior, start)
    state, scheme = State.from_point(start, split.operator, start), Scheme.from_name("euler")
    one = start.real.new_tensor(1)
    for levels in schedule:
        noise, sigma = levels  # `apply_fit` reads `noise`.
        beta = start.real.new_tensor(sigma**-2)
        state = scheme.step(split, StepSizes(one, beta, one, beta), state)
        yield state.y


def _refine_fit(fit: DataConsistency, x: Tensor) -> Tensor:
    """Return the image nearest to `x` that fits the data, or `x` if there is no such image.

    A residual that does not vanish is noise, which an undamped fit would amplify.
    """
    refined = fit(x, EXACT_FIT_WEIGHT)
    residual, refined_residual = (compute_rms(fit.compute_residual(z)) for z in (x, refined))
    return refined if refined_residual < EXACT_FIT_RESIDUAL_RATIO * residual else x


def _denoise_complex(denoise: Denoise, offset: Tensor, x: Tensor, sigma: float) -> Tensor:
    """Denoise the real and imaginary parts, after removing the image's smooth phase."""
    row_frequency, column_frequency = (torch.fft.fftfreq(n, device=x.device) for n in x.shape[2:])
    window = torch.exp(
        (row_frequency[:, None] ** 2 + column_frequency**2) / -2 / PHASE_BANDWIDTH**2
    )
    x = x + offset
    phase = torch.exp(1j * torch.fft.ifft2(torch.fft.fft2(x) * window).angle())
    x = x * phase.conj()
    return torch.complex(*denoise(torch.cat([x.real, x.imag]), sigma).chunk(2)) * phase - offset
