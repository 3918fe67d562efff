"""The coarse-to-fine search for a blur kernel."""

import math

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from trapfold.tasks.sharpening.blind.edges import refine_by_edges
from trapfold.tasks.sharpening.blind.observation import Observation
from trapfold.tasks.sharpening.blind.variational import refine_by_variational_bayes

LEVEL_RATIO = math.sqrt(2)
COARSEST_KERNEL_SIZE = 5
SUPPORT_MARGIN = 5  # The taps by which the support may grow on each side, per level.
MIN_VARIATIONAL_LEVEL, MAX_EDGE_LEVEL = 2, 3  # Level 0 has the full resolution.
EDGE_ITERATION_COUNT, FINAL_EDGE_ITERATION_COUNT = 5, 8
SHARP_EDGE_WIDTH = 0.6  # The standard deviation of the blur of a well-focused photograph.
MIN_WINDOW_SIZE, WINDOW_SIZE_PER_TAP = 384, 10
# A larger search has more pixels per level, so less noise in the kernel, and fainter trajectories.
SEARCH_SIZES = 50, 80
VARIATIONAL_PRUNING_THRESHOLDS, EDGE_PRUNING_THRESHOLDS = (0.04, 0.02), (0.07, 0.035)
CELL_SIZE = 16  # The resolution of the window's position.


def search_kernel(plane: Tensor, valid: Tensor, size: int) -> tuple[Tensor, Observation]:
    """Estimate a kernel of at most `size` by `size` taps from the `valid` pixels of `plane`.

    Each level uses one window of the downsampled plane, so the time depends little on its size.
    The last window is returned with the kernel.
    """
    sigma = _estimate_white_noise(plane, valid)
    coarsest_level = max(math.ceil(math.log(size / COARSEST_KERNEL_SIZE, LEVEL_RATIO)), 0)
    variational_threshold, edge_threshold = (
        float(np.interp(size, SEARCH_SIZES, thresholds))
        for thresholds in (VARIATIONAL_PRUNING_THRESHOLDS, EDGE_PRUNING_THRESHOLDS)
    )
    kernel = torch.ones(1, 1)
    for level in range(coarsest_level, -1, -1):
        scale = LEVEL_RATIO**-level
        max_radius = math.ceil(size * scale / 2) if level else (size - 1) // 2
        kernel = _upsample_kernel(kernel, max_radius)
        level_plane = _downsample(plane, scale)
        level_valid = _downsample(valid.float(), scale) > 0.9
        window_size = max(MIN_WINDOW_SIZE, WINDOW_SIZE_PER_TAP * max(kernel.shape))
        window = _select_window(level_plane, level_valid, window_size)
        observation = Observation(
            level_plane[window], level_valid[window], sigma * scale, kernel.shape
        )
        if level >= MIN_VARIATIONAL_LEVEL:
            kernel = refine_by_variational_bayes(kernel, observation, variational_threshold)
        if level == 0:
            kernel = refine_by_edges(
                kernel, observation, FINAL_EDGE_ITERATION_COUNT, edge_threshold, SHARP_EDGE_WIDTH
            )
        elif level <= MAX_EDGE_LEVEL:
            kernel = refine_by_edges(kernel, observation, EDGE_ITERATION_COUNT, edge_threshold)
    return kernel, observation


def _estimate_white_noise(plane: Tensor, valid: Tensor) -> float:
    """Return the noise's standard deviation, from mixed second differences (Immerkær 1996)."""
    differences = plane.diff(n=2, dim=0).diff(n=2, dim=1).abs_().mul_(valid[1:-1, 1:-1])
    return math.sqrt(math.pi / 2) / 6 * float(differences.sum() / valid.sum())


def _downsample(plane: Tensor, scale: float) -> Tensor:
    return functional.interpolate(
        plane[None, None], scale_factor=scale, mode="bicubic", antialias=True
    )[0, 0]


def _upsample_kernel(kernel: Tensor, max_radius: int) -> Tensor:
    """Resample `kernel` for the next level, on a grid that is centred on its support.

    One grid point is the centroid, so that the deblurred image has no subpixel shift.
    """
    axes = []
    taps = kernel.numpy()
    for indices, centroid in zip(taps.nonzero(), ndimage.center_of_mass(taps), strict=True):
        first, last = indices.min(), indices.max()
        radius = min(math.ceil((last - first) / 2 * LEVEL_RATIO) + SUPPORT_MARGIN, max_radius)
        offset = round(((first + last) / 2 - centroid) * LEVEL_RATIO)
        axes.append(centroid + (offset + np.arange(-radius, radius + 1)) / LEVEL_RATIO)
    grid = np.meshgrid(*axes, indexing="ij")
    taps = ndimage.map_coordinates(taps, grid, order=1, mode="grid-constant")
    return torch.from_numpy(taps / taps.sum())


def _select_window(plane: Tensor, valid: Tensor, size: int) -> tuple[slice, slice]:
    """Return the window of `size` with the most gradient energy in its weakest direction."""
    rows = plane.diff(dim=0)[:, 1:] * valid[1:, 1:]
    columns = plane.diff(dim=1)[1:] * valid[1:, 1:]
    cells = [
        functional.avg_pool2d((first * second)[None], CELL_SIZE, ceil_mode=True)
        for first, second in ((rows, rows), (columns, columns), (rows, columns))
    ]
    cell_counts = [min(size // CELL_SIZE, side) for side in cells[0].shape[1:]]
    vertical, horizontal, mixed = functional.avg_pool2d(torch.cat(cells), cell_counts, stride=1)
    smallest_eigenvalue = vertical + horizontal - torch.hypot(vertical - horizontal, 2 * mixed)
    row, column = divmod(int(smallest_eigenvalue.argmax()), smallest_eigenvalue.shape[1])
    top, left = row * CELL_SIZE, column * CELL_SIZE
    return slice(top, top + size), slice(left, left + size)
