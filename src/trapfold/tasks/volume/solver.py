"""Deconvolution of one tile: the Poisson likelihood plus a roughness penalty, minimised.

The unknown is the amplitude, the square root of the photon count. That keeps the count positive,
and gives photon noise the same variance at every brightness, so one penalty suits all of them.
"""

import math
from collections import deque
from collections.abc import Sequence
from itertools import islice

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from trapfold.optim.data_consistency import check_residual, compute_rms, is_consistent
from trapfold.tasks.volume.camera import HOT_NOISE_RATIO, CameraModel
from trapfold.tasks.volume.lbfgs import iterate_lbfgs
from trapfold.tasks.volume.roughness import compute_roughness, sum_precisely

# Chosen on simulated volumes, with the constants of the penalty.
ITERATIONS_AT_UNIT_SNR = 25
MAX_PLANNED_ITERATION_COUNT = 150
RELATIVE_ROUGHNESS_SCALE = 0.1

MAX_ITERATION_COUNT = 300
STALL_ITERATION_COUNT = 10
STALL_TOLERANCE = 0.02
KERNEL_ERROR = 0.1  # Relative to the signal. A real widefield stack leaves a residual of 0.2.
HOT_CONTRAST_RATIO = 2.0  # Of a point source's contrast, since the kernel may be too wide.
MIN_EXPECTED_COUNT = 0.01  # Keeps the logarithm finite where no light arrives.


def compute_padded_shape(shape: Sequence[int], kernel_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of a tile with the unobserved voxels around it that shed light on it.

    Opposite sides share their padding. The top and the bottom cannot, because a widefield kernel
    is as bright in its last plane as in its focal plane.
    """
    paddings = (kernel_shape[0] - 1, kernel_shape[1] // 2, kernel_shape[2] // 2)
    return tuple(
        next_fast_len(max(size + padding, kernel_size), real=True)
        for size, padding, kernel_size in zip(shape, paddings, kernel_shape, strict=True)
    )


class VolumeBlur:
    """Convolution of a padded volume with `kernel`, observed in its first `shape` voxels."""

    def __init__(self, kernel: Tensor, shape: Sequence[int]) -> None:
        self.padded_shape = compute_padded_shape(shape, kernel.shape)
        self.observed_region = tuple(map(slice, shape))
        padded_kernel = kernel.new_zeros(self.padded_shape)
        padded_kernel[tuple(map(slice, kernel.shape))] = kernel
        shifts = [-(size // 2) for size in kernel.shape]
        self.transfer_function = torch.fft.rfftn(padded_kernel.roll(shifts, (0, 1, 2)))

    def forward(self, x: Tensor) -> Tensor:
        return self._apply_filter(x, self.transfer_function)[self.observed_region]

    def adjoint(self, y: Tensor) -> Tensor:
        return self._apply_filter(y, self.transfer_function.conj())

    def _apply_filter(self, volume: Tensor, transfer_function: Tensor) -> Tensor:
        spectrum = torch.fft.rfftn(volume, self.padded_shape).mul_(transfer_function)
        return torch.fft.irfftn(spectrum, self.padded_shape)


def choose_iteration_count(camera: CameraModel) -> int:
    """Return more iterations for cleaner data, which determine finer detail."""
    signal_to_noise_ratio = camera.signal_count / math.sqrt(camera.signal_variance)
    iteration_count = math.ceil(ITERATIONS_AT_UNIT_SNR * math.sqrt(signal_to_noise_ratio))
    return min(iteration_count, MAX_PLANNED_ITERATION_COUNT)


def deconvolve_tile(
    counts: Tensor, is_saturated: Tensor, kernel: Tensor, camera: CameraModel
) -> Tensor:
    """Return the photon counts that `kernel` blurred into `counts`, which is NaN where missing.

    Raises ConvergenceError if the residual stays far above the noise level.
    """
    blur = VolumeBlur(kernel, counts.shape)
    is_missing = counts.isnan() | _find_hot_voxels(counts, kernel, camera)
    counts = counts.masked_fill(is_missing, 0)
    # Adding the read variance makes the variance equal to the mean, as in a Poisson distribution.
    lower_bounds = (counts + camera.read_variance).clamp_min_(0).masked_fill_(is_missing, 0)
    upper_bounds = lower_bounds.masked_fill(is_missing | is_saturated, math.inf)
    excess_variance = camera.signal_variance / camera.signal_count
    roughness_scale = RELATIVE_ROUGHNESS_SCALE * math.sqrt(excess_variance) / float(kernel.norm())

    def compute_residual(amplitude: Tensor) -> tuple[Tensor, Tensor]:
        expected = blur.forward(amplitude.square()).add(camera.read_variance)
        expected.clamp_min_(MIN_EXPECTED_COUNT)
        return expected.clamp(lower_bounds, upper_bounds).sub_(expected), expected

    def evaluate(amplitude: Tensor) -> tuple[float, Tensor]:
        penalty, gradient = compute_roughness(amplitude, roughness_scale)
        residual, expected = compute_residual(amplitude)
        ratio = residual / expected
        log_ratio = ratio.clamp_min(1e-7 - 1).log1p_()
        deviance = sum_precisely(log_ratio.mul_(expected.add_(residual)).sub_(residual))
        return deviance + penalty, gradient.addcmul_(blur.adjoint(ratio), amplitude, value=-2)

    sigma = math.hypot(math.sqrt(float(lower_bounds.mean())), KERNEL_ERROR * compute_rms(counts))
    planned_count = choose_iteration_count(camera)
    amplitude = _backproject_counts(blur, counts, is_missing).sqrt_()
    iterates = iterate_lbfgs(evaluate, amplitude, step_size=excess_variance / 4)
    recent_costs = deque([math.inf], maxlen=STALL_ITERATION_COUNT)
    for index, (amplitude, cost) in enumerate(islice(iterates, MAX_ITERATION_COUNT), start=1):
        # Noise costs 1/2 per voxel. What stays far above that is an error of the kernel.
        has_stalled = recent_costs[0] - cost < STALL_TOLERANCE * (cost - counts.numel())
        recent_costs.append(cost)
        is_done = has_stalled or index >= planned_count
        if is_done and is_consistent(compute_residual(amplitude)[0], counts, sigma):
            break
    check_residual(compute_residual(amplitude)[0], counts, sigma)
    return amplitude[blur.observed_region].square()


def _find_hot_voxels(counts: Tensor, kernel: Tensor, camera: CameraModel) -> Tensor:
    """Return where `counts` exceeds its neighbours by far more than a point source would."""
    point_contrast = (kernel / _compute_neighbour_maximum(kernel)).flatten()[kernel.argmax()]
    neighbours = _compute_neighbour_maximum(counts).clamp_min_(0)
    noise_margin = (neighbours + camera.read_variance + 1).sqrt_().mul_(HOT_NOISE_RATIO)
    return counts > neighbours.mul_(HOT_CONTRAST_RATIO * point_contrast).add_(noise_margin)


def _compute_neighbour_maximum(volume: Tensor) -> Tensor:
    """Return the largest of each voxel's four neighbours in its plane."""
    padded = functional.pad(volume, (1, 1, 1, 1))
    vertical = torch.maximum(padded[:, 2:, 1:-1], padded[:, :-2, 1:-1])
    return vertical.maximum(padded[:, 1:-1, 2:]).maximum(padded[:, 1:-1, :-2])


def _backproject_counts(blur: VolumeBlur, counts: Tensor, is_missing: Tensor) -> Tensor:
    """Return a local mean of the observed `counts`, which tends to their mean far from them."""
    mean_weight = 0.01
    sums = blur.adjoint(counts).clamp_min_(0).add_(mean_weight * counts.mean().clamp_min(0))
    return sums.div_(blur.adjoint((~is_missing).to(counts)).add_(mean_weight))
