"""Denoising of NumPy stacks: outliers first, then one network on each group of channels."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask, cast_to_dtype, find_missing_values
from trapfold.networks.base import TaskModel
from trapfold.noise.kinds import NoiseKind
from trapfold.noise.outliers import find_constant_regions, find_hot_pixels, find_saturated_defects
from trapfold.signal.colour import group_channels, is_colour_image
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.strips import normalise_planes, split_rows
from trapfold.signal.tiling import HALO_SIZE, TILE_SIZE, run_tiled
from trapfold.tasks.base import resolve_model
from trapfold.tasks.denoising import policy
from trapfold.tasks.denoising.blind import BlindDenoiser
from trapfold.tasks.denoising.estimation import KIND_NAMES, Noise, measure_noise
from trapfold.tasks.denoising.frames import Frame, denoise_tile
from trapfold.tasks.denoising.gaussian import MISSING, Denoiser
from trapfold.tasks.denoising.impulse import (
    IMPULSE_DENOISERS,
    ImpulseDenoiser,
    ImpulsePlane,
    repair_plane,
)

ROUNDING_CELL_SIZE = 32
R2_STEPS = 0.7548776662, 0.5698402910  # Roberts' low-discrepancy sequence, as a dither mask.

type StripEstimate = tuple[slice, Tensor]
"""Rows of a frame, and their denoised values."""


class DenoisingPipeline(NamedTuple):
    """Validated settings. With `model=None`, a shipped model is chosen for each image."""

    device: torch.device
    noise: str = "auto"
    sigma: float | None = None
    model: TaskModel[Any] | None = None
    strength: float = 1.0
    remove_hot_pixels: bool = False
    depth: int | None = None

    @torch.inference_mode()
    def denoise_stack(
        self, stack: NDArray[Any], *, dry_run: bool = False, overwrite: bool = False
    ) -> tuple[Any, Noise]:
        """Return the denoised (pages, height, width, channels) `stack`, and its noise.

        With `dry_run`, the noise is measured, and only impulses are removed. With `overwrite`,
        the result may replace the values of `stack`, which saves a copy.
        """
        original = np.ma.getdata(stack)
        result = original if overwrite and self.strength == 1 else np.array(original, order="C")
        is_hot = self._find_hot_pixels(stack)
        parts = []
        for page, target in zip(stack, result, strict=True):
            for group, planes, is_missing in self._iterate_groups(page, target):
                hot_planes = np.moveaxis(is_hot[..., group], 2, 0)[: len(planes)]
                parts.append(self._denoise_planes(planes, is_missing, hot_planes, dry_run))
                if len(planes) < group.stop - group.start:
                    target[..., group] = planes[0, ..., None]
        if self.strength < 1:
            _blend_rows(original, result, self.strength)
        return result, Noise.from_parts(parts, int(is_hot.any(2).sum()))

    def _find_hot_pixels(self, stack: NDArray[Any]) -> Mask:
        is_hot = np.zeros(stack.shape[1:], bool)
        has_evidence = self.noise == "auto" and len(stack) >= policy.MIN_HOT_PIXEL_FRAME_COUNT
        if has_evidence or self.remove_hot_pixels:
            for channel, frames in enumerate(np.moveaxis(stack, 3, 0)):
                is_masked = np.ma.getmaskarray(frames).any(0)
                is_hot[..., channel] = find_hot_pixels(np.ma.getdata(frames), is_masked)
        return is_hot

    def _iterate_groups(
        self, page: NDArray[Any], target: NDArray[Any]
    ) -> Iterator[tuple[slice, NDArray[Any], Mask]]:
        """Yield each channel group, its planes in `target`, and their missing values.

        Three equal channels, as in grey that was saved as RGB, are one plane.
        """
        is_missing = find_missing_values(page)
        is_colour = self.model is None or self.model.config.channels == 3
        is_colour = is_colour and is_colour_image(target, is_missing)
        is_missing = np.zeros(page.shape, bool) if is_missing is None else is_missing
        for group in group_channels(page.shape[2], is_colour):
            planes, masks = (np.moveaxis(part[..., group], 2, 0) for part in (target, is_missing))
            is_grey = all(
                np.array_equal(plane, planes[0], equal_nan=True) and np.array_equal(mask, masks[0])
                for plane, mask in zip(planes[1:], masks[1:], strict=True)
            )
            count = 1 if is_grey else len(planes)
            yield group, planes[:count], masks[:count]

    def _denoise_planes(
        self, planes: NDArray[Any], is_missing: Mask, is_hot: Mask, dry_run: bool
    ) -> Noise:
        """Denoise grey or RGB `planes` in place."""
        is_outlier, impulse_rate = is_hot.copy(), 0.0
        if self.noise != "gaussian":
            rates = map(
                self._remove_impulses, planes, ~is_missing & ~is_hot, is_outlier, strict=True
            )
            impulse_rate = sum(rates) / len(planes)
        noise = Noise(impulses=impulse_rate)
        if self.noise == "impulse" or self.sigma == 0:
            return noise
        is_missing = is_missing | _find_padding(planes, is_missing)
        if self.noise == "auto":  # They would distort the normalisation, so they are only kept.
            for plane, mask, outliers in zip(planes, is_missing, is_outlier, strict=True):
                mask |= find_saturated_defects(plane, mask | outliers)
        is_outlier |= is_missing
        if is_outlier.all():
            return noise

        frame, normalisation = _build_frame(planes, is_outlier)
        # Each mask takes a byte per value, so unused and empty ones are released.
        del is_outlier
        is_missing = is_missing if is_missing.any() else np.broadcast_to(False, planes.shape)
        scale = float(normalisation.scale)
        blind_estimate = None
        if self.sigma is not None:
            sigma, gain, kind, is_clean = self.sigma / scale, 0.0, NoiseKind.GAUSSIAN, False
        else:
            measurement = measure_noise(self._get_model(BlindDenoiser), frame)
            sigma, gain, blind_estimate = measurement.sigma, measurement.gain, measurement.estimate
            kind = policy.classify_noise(measurement, frame)
            is_clean = policy.is_clean(measurement)
            if impulse_rate and not policy.has_noise_besides_impulses(
                measurement, frame, impulse_rate
            ):
                is_clean, is_missing = True, ~is_hot
        model = self.model or self._get_model(
            Denoiser if kind == NoiseKind.GAUSSIAN or self.noise == "gaussian" else BlindDenoiser
        )
        is_blind = isinstance(model, BlindDenoiser)
        if is_clean and not is_blind:
            is_missing = ~is_hot

        if not dry_run and not is_missing.all():
            if is_blind and blind_estimate is not None and self.depth is None:
                estimates: Iterable[StripEstimate] = [(slice(None), blind_estimate)]
            else:
                estimates = _estimate_strips(model, None if is_blind else sigma, self.depth, frame)
            update_rms = _write_strips(estimates, frame, normalisation, planes, is_missing)
            if is_blind:  # It decides pixel by pixel, so the report is of what it did.
                is_clean = update_rms < policy.MIN_REMOVED_FRACTION * sigma
                sigma = update_rms
        if is_clean:
            return noise
        gain = 0.0 if kind == NoiseKind.GAUSSIAN else gain * scale
        return replace(noise, sigma=sigma * scale, gain=gain, kind=KIND_NAMES[kind])

    def _remove_impulses(self, plane: NDArray[Any], is_known: Mask, is_outlier: Mask) -> float:
        """Repair `plane` in place, mark the repairs in `is_outlier`, and return the rate."""
        values = plane[is_known]
        if not values.size or values.min() == values.max():
            return 0.0
        normalised = ImpulsePlane.from_array(plane, is_known)
        if self.noise != "impulse" and not policy.has_impulses(normalised, values):
            return 0.0
        model = self._get_model(ImpulseDenoiser, IMPULSE_DENOISERS)
        distances = repair_plane(model, normalised, plane, self.depth)
        is_outlier |= (distances > policy.MIN_IMPULSE_AMPLITUDE).numpy()
        return float(normalised.rates.sum())

    def _get_model[M: TaskModel[Any]](self, model_class: type[M], alternatives: Any = ()) -> M:
        """Return the caller's model if it has one of these classes, or else the shipped one."""
        is_suitable = isinstance(self.model, (model_class, *alternatives))
        model = self.model if is_suitable else None
        return resolve_model((model_class, *alternatives), model, self.device)


def _find_padding(planes: NDArray[Any], is_missing: Mask) -> Mask:
    values = planes.astype(np.float32 if np.can_cast(planes.dtype, np.float32) else float, "C")
    values[is_missing] = np.nan
    return find_constant_regions(torch.from_numpy(values)[None])[0].numpy()


def _build_frame(planes: NDArray[Any], is_missing: Mask) -> tuple[Frame, Normalisation]:
    """Return the frame of `planes`, and the normalisation from their units to the frame's."""
    values = planes[~is_missing]
    # Subtracting a median in float64 keeps faint detail that has a large offset or outlier.
    sample = np.sort(values[:: 1 + values.size // 1000])
    median = float(sample[len(sample) // 2])
    first = Normalisation(median, Normalisation.from_range(values).scale)
    del values
    images = normalise_planes(first, planes, ~is_missing)[None]
    frame = Frame.from_images(images, torch.from_numpy(is_missing)[None])
    offset, scale = (float(field) * first.scale for field in frame.normalisation)
    return frame, Normalisation(median + offset, scale)


def _estimate_strips(
    model: Any, sigma: float | None, depth: int | None, frame: Frame
) -> Iterator[StripEstimate]:
    tile_sigma = None if sigma is None else torch.tensor(sigma, dtype=torch.float64).float()
    network = partial(denoise_tile, model, tile_sigma, depth)
    for rows, window, interior in split_rows(frame.noisy.shape[2], TILE_SIZE, HALO_SIZE):
        inputs = [frame.noisy[:, :, window], frame.states[:, :, window]]
        estimate = run_tiled(network, inputs, stride=model.stride, device=model.device)
        yield rows, estimate[:, :, interior]


def _write_strips(
    estimates: Iterable[StripEstimate],
    frame: Frame,
    normalisation: Normalisation,
    planes: NDArray[Any],
    is_fixed: Mask,
) -> float:
    """Write the estimate to `planes`, except where `is_fixed`, and return the update's RMS."""
    known_values = (
        plane[states != MISSING]
        for plane, states in zip(planes, frame.states[0].numpy(), strict=True)
    )
    ranges = {i: (known.min(), known.max()) for i, known in enumerate(known_values) if known.size}
    energy, known_count = 0.0, 0
    for rows, estimate in estimates:
        estimate.clamp_(frame.low, frame.high)
        for index, (low, high) in ranges.items():
            values, is_known = estimate[0, index], frame.states[0, index, rows] != MISSING
            update = (values - frame.noisy[0, index, rows]) * is_known
            energy += float(update.square().sum())
            known_count += int(is_known.count_nonzero())
            if planes.dtype.kind != "f":
                _dither_if_biased(values, is_known, float(low), normalisation)
            output = cast_to_dtype(normalisation.invert_to_array(values), planes.dtype)
            is_changed = ((update != 0) | ~is_known).numpy() & ~is_fixed[index, rows]
            np.copyto(planes[index, rows], output.clip(low, high), where=is_changed)
    return math.sqrt(energy / known_count)


def _dither_if_biased(
    values: Tensor, is_known: Tensor, minimum: float, normalisation: Normalisation
) -> None:
    """Add dither to `values` if rounding would change local flux, as it does at few photons."""
    levels = (values * normalisation.scale).add_(normalisation.offset - minimum).mul_(is_known)
    error = levels.round().sub_(levels)[None]
    bias = functional.avg_pool2d(error, ROUNDING_CELL_SIZE, ceil_mode=True).abs().mean()
    if bias > policy.MAX_ROUNDING_BIAS * levels.mean():
        rows, columns = (
            (torch.arange(size, dtype=torch.float64) * step).frac().float()
            for size, step in zip(values.shape, R2_STEPS, strict=True)
        )
        values.add_((rows[:, None] + columns).frac_().sub_(0.5).div_(normalisation.scale))


def _blend_rows(original: NDArray[Any], result: NDArray[Any], strength: float) -> None:
    """Move `result` towards `original` in place, a row at a time to limit the memory."""
    for index in np.ndindex(result.shape[:2]):
        source, target = original[index], result[index]
        is_changed = (source != target) & np.isfinite(source)
        blend = (1 - strength) * source[is_changed].astype(float) + strength * target[
            is_changed
        ].astype(float)
        target[is_changed] = cast_to_dtype(blend, target.dtype)
