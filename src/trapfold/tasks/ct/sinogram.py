"""One slice's projections: conversion from transmission, the geometry, and the rotation axis."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, optimize

from trapfold.operators.base import FunctionOperator, Operator
from trapfold.operators.radon import Radon
from trapfold.optim.data_consistency import DataConsistency, LinearMap, compute_rms

MIN_TRANSMISSION = 1e-4
# The edge-to-mean ratio of a disc that just fills 64 detectors or more is under 0.2.
TRUNCATION_RATIO = 0.3
# The radius of a truncated object's disc, relative to the detector's.
MIN_RADIUS_FACTOR, DEFAULT_RADIUS_FACTOR, MAX_RADIUS_FACTOR = 1.4, 1.5, 3.0
RADIUS_MARGIN = 1.05
EDGE_FRACTION = 0.12  # Of the detectors, at each edge.
MIN_EDGE_DETECTOR_COUNT = 3
MAX_ENLARGED_RADIUS = 1920  # Limits the memory.
OFFSET_SCALE = 2.5  # In detector pixels.
CENTER_TOLERANCE = 0.05  # In detector pixels.
CENTER_CG_ITERATION_COUNT = 20
CENTER_RESIDUAL_RATIO = 1.01


@dataclass(frozen=True, eq=False)
class Sinogram:
    """Line integrals as (detectors, angles), and weights that equalise their noise."""

    values: NDArray[np.float64]
    weights: NDArray[np.float64]
    """Of unit RMS, and zero for a missing value."""
    angles: NDArray[np.float64]

    @classmethod
    def from_line_integrals(cls, values: NDArray[Any], angles: NDArray[Any]) -> Self:
        """Non-finite `values` are missing."""
        is_valid = np.isfinite(values)
        return cls(np.where(is_valid, values, 0.0), is_valid.astype(float), angles)

    @classmethod
    def from_intensities(
        cls, intensities: NDArray[Any], angles: NDArray[Any], flat: NDArray[Any], dark: NDArray[Any]
    ) -> Self:
        """Apply Beer's law. A detector whose `flat` does not exceed its `dark` is missing."""
        incident = np.where(flat > dark, flat - dark, np.nan)[:, None]
        transmission = (intensities - dark[:, None]) / incident
        is_valid = np.isfinite(transmission)
        transmission = np.where(is_valid, transmission, 1).clip(MIN_TRANSMISSION)
        # Weights from unsmoothed counts would correlate with the noise, and bias the result.
        counts = np.where(is_valid, transmission * incident, 0)
        weights = is_valid * np.sqrt(ndimage.gaussian_filter1d(counts, 2, axis=0))
        return cls(-np.log(transmission), weights / (np.sqrt(np.mean(weights**2)) or 1), angles)

    def interpolate_missing(self) -> NDArray[np.float64]:
        """Return `values`, with the missing ones interpolated along detectors, or else views."""
        values, is_valid = self.values.copy(), self.weights > 0
        for view in np.flatnonzero(is_valid.any(0) & ~is_valid.all(0)):
            detectors = np.flatnonzero(is_valid[:, view])
            values[:, view] = np.interp(np.arange(len(values)), detectors, values[detectors, view])
        views = np.flatnonzero(is_valid.any(0))
        if 0 < len(views) < values.shape[1]:
            for row in values:
                row[:] = np.interp(np.arange(len(row)), views, row[views])
        return values

    def exclude_rays(self, mask: NDArray[np.bool_]) -> Self:
        """Return a copy with zero weights and interpolated values where `mask` is True."""
        if not mask.any():
            return self
        masked = replace(self, weights=self.weights * ~mask)
        return replace(masked, values=masked.interpolate_missing())

    def build_fit(
        self, center: float, circle: bool, offset_to_noise: float = 0.0
    ) -> tuple[Operator, torch.Tensor]:
        """Return the weighted operator on a (1, 1, size, size) image, and its weighted data.

        With `circle`, the image is a disc that covers every detector, and more if the object does.
        The weighting whitens noise that includes a random offset for each detector, whose standard
        deviation is `offset_to_noise` times that of the rest (generalised least squares).
        """
        detector_count = len(self.values)
        if circle:
            radius = max(center, detector_count - 1 - center)
            radius = self._estimate_object_radius(radius) if self.is_truncated() else radius
            size = detector_count + 2 * max(math.ceil(radius) - detector_count // 2, 0)
        else:
            size = get_image_size(detector_count, circle)
        radon = Radon((size, size), self.angles, center=center, detector_count=detector_count)
        weights, b = torch.from_numpy(np.stack([self.weights, self.weights * self.values])).float()
        support = build_disc_mask(size) if circle else 1
        whiten = build_offset_whitening(weights, offset_to_noise)
        operator = FunctionOperator(
            lambda x: whiten(weights * radon.forward(support * x[:, 0])),
            lambda y: support * radon.adjoint(weights * whiten(y))[:, None],
        )
        return operator, whiten(b[None])

    def estimate_center(self, circle: bool) -> float:
        """Return the detector index of the rotation axis.

        It is the first of three candidates whose least-squares residual is near the minimum:
        the middle detector, the axis of the centroids, and the minimiser of that residual.
        """
        middle, centroid_axis = len(self.values) // 2, self._fit_centroids()
        if abs(centroid_axis - middle) < CENTER_TOLERANCE and not self.is_truncated():
            return middle

        def measure_residual(center: float) -> float:
            operator, b = self.build_fit(center, circle)
            fit = DataConsistency(operator, b, CENTER_CG_ITERATION_COUNT, rtol=1e-5)
            # The eigenvalues of AAᴴ are about the detector count, or above it.
            x = fit(0 * operator.adjoint(b), 0.01 * len(self.values))
            return compute_rms(fit.compute_residual(x))

        bounds = (len(self.values) - 1) * np.array([0.25, 0.75])
        options = {"xatol": CENTER_TOLERANCE}
        best = optimize.minimize_scalar(measure_residual, bounds=bounds, options=options)
        for candidate in (middle, float(np.clip(centroid_axis, *bounds))):
            if measure_residual(candidate) <= CENTER_RESIDUAL_RATIO * best.fun:
                return candidate
        return float(best.x)

    def estimate_max_noise(self) -> float:
        """Return an upper bound of the white noise, from second differences along the detector."""
        differences = np.diff(self.values, 2, axis=0)
        weights = np.minimum.reduce([self.weights[:-2], self.weights[1:-1], self.weights[2:]])
        return float(np.sqrt(np.mean((weights * differences) ** 2) / 6))

    def _estimate_object_radius(self, detector_radius: float) -> float:
        """Return the radius at which the mean projection, extrapolated as a cylinder's, is zero.

        The radius determines most of the offset that interior data leave in the image. Only the
        outer detectors are fitted, because the inner ones depend on the object's content.
        """
        profile = self.interpolate_missing().mean(1)
        count = max(int(EDGE_FRACTION * len(profile)), MIN_EDGE_DETECTOR_COUNT)
        positions = np.linspace(-1, 1, len(profile))[:count]
        edge_profile = (profile + profile[::-1])[:count] / abs(profile).max()
        # A cylinder's squared projection is proportional to radius² - position².
        slope, intercept = np.polyfit(positions**2, edge_profile**2, 1)
        radius = DEFAULT_RADIUS_FACTOR * detector_radius
        if slope < 0 < intercept:
            overhang = (math.sqrt(-intercept / slope) - 1) * len(profile) / 2
            radius = RADIUS_MARGIN * (detector_radius + overhang)
        max_radius = min(MAX_RADIUS_FACTOR * detector_radius, MAX_ENLARGED_RADIUS)
        return float(max(min(radius, max_radius), MIN_RADIUS_FACTOR * detector_radius))

    def _fit_centroids(self) -> float:
        """Return the offset of the sinusoid that the projections' centroids follow."""
        masses, radians = self.values.sum(0), np.deg2rad(self.angles)
        basis = masses * np.stack([np.ones_like(radians), np.cos(radians), np.sin(radians)])
        middle = len(self.values) // 2
        moments = (np.arange(len(self.values)) - middle) @ self.values
        return middle + float(np.linalg.lstsq(basis.T, moments)[0][0])

    def is_truncated(self) -> bool:
        """Return whether the object extends beyond the detector."""
        return bool(abs(self.values[[0, -1]].mean()) > TRUNCATION_RATIO * abs(self.values).mean())


def build_offset_whitening(weights: torch.Tensor, offset_to_noise: float) -> LinearMap:
    """Return the symmetric map that whitens weighted rays whose detectors have random offsets.

    For the weights w of a detector it is (I + r²wwᵀ)^(-1/2) = I - s²wwᵀ, where r is
    `offset_to_noise`. Offsets that vary slowly cause no rings, and keep their weight.
    """
    if not offset_to_noise:
        return lambda y: y
    root = (1 + offset_to_noise**2 * weights.square().sum(1, keepdim=True)).sqrt()
    directions = weights * offset_to_noise / (root * (1 + root)).sqrt()

    def whiten(y: torch.Tensor) -> torch.Tensor:
        profile = (directions * y).sum(-1)
        profile -= torch.from_numpy(ndimage.gaussian_filter1d(profile.numpy(), OFFSET_SCALE))
        return y - directions * profile[..., None]

    return whiten


def get_image_size(detector_count: int, circle: bool) -> int:
    """Return the side of the reconstruction, as `skimage.transform.iradon` chooses it."""
    return detector_count if circle else math.floor(detector_count / 2**0.5)


def build_disc_mask(size: int) -> torch.Tensor:
    """Return scikit-image's reconstruction circle, as a boolean (size, size) mask."""
    offsets = torch.arange(size) - size // 2
    return offsets[:, None] ** 2 + offsets**2 <= (size // 2) ** 2
