"""The parallel-beam Radon transform, by the Fourier slice theorem."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from trapfold.core.arrays import promote_to_floating, to_numpy
from trapfold.core.errors import InputError
from trapfold.core.validation import check_count
from trapfold.operators.adapters import wrap_external_functions
from trapfold.operators.base import Operator

NUFFT_TOLERANCE = 1e-4  # Below the discretisation error of a pixel grid.
NUFFT_OVERSAMPLING = 1.25  # Four times as fast as FINUFFT's other choice, 2.


class Radon(Operator):
    """Parallel-beam projections in the convention of `skimage.transform.radon`.

    Maps a batch of (height, width) or (height, width, channels) images to sinograms of
    (detectors, angles) or (detectors, angles, channels). The values are line integrals of the
    bilinearly interpolated image. They are computed on the CPU, with no stored matrix.

    Parameters
    ----------
    shape : tuple of int
        The image's (height, width).
    angles : array_like
        The projection angles, in degrees.
    circle : bool, optional
        As in scikit-image: if True the detector spans the shorter side, and otherwise the diagonal.
    center : float, optional
        The detector index of the rotation axis. By default ``detector_count // 2``.
    detector_count : int, optional
        The number of detector pixels, in place of the number that `circle` gives.

    Raises
    ------
    InputError
        If `shape` is not two positive integers, `angles` is not a finite vector, or `center` is
        outside the detector.

    Examples
    --------
    >>> radon = trapfold.Radon((32, 32), [0, 45, 90])
    >>> radon.forward(torch.ones(1, 32, 32)).shape
    torch.Size([1, 32, 3])
    """

    def __init__(
        self,
        shape: tuple[int, int],
        angles: ArrayLike,
        *,
        circle: bool = True,
        center: float | None = None,
        detector_count: int | None = None,
    ) -> None:
        from scipy.fft import next_fast_len

        if np.shape(shape) != (2,):
            raise InputError(f"shape must be (height, width), got shape={shape}")
        for name, side in zip(("height", "width"), shape, strict=True):
            check_count(name, side)
        self.shape, self.angles = (int(shape[0]), int(shape[1])), validate_angles(angles)
        if detector_count is None:
            detector_count = min(self.shape) if circle else math.ceil(2**0.5 * max(self.shape))
        check_count("detector_count", detector_count)
        self.detector_count = detector_count
        self.center = detector_count // 2 if center is None else float(center)
        if not 0 <= self.center <= detector_count - 1:
            raise InputError(f"center must be from 0 to {detector_count - 1}, got center={center}")

        # With this period, no part of the image wraps around onto the detector.
        max_distance = math.hypot(*self.shape) / 2 + max(self.center, detector_count - self.center)
        period = next_fast_len(math.ceil(max_distance) + 4)
        # Frequencies up to twice Nyquist include the aliasing of a point-sampled detector.
        # The negative ones are their conjugates, so each counts twice.
        frequency = np.arange(period) / period
        radians = np.deg2rad(self.angles)[:, None]
        self._frequencies = np.stack([-frequency * np.sin(radians), frequency * np.cos(radians)])
        # scikit-image rotates about the centre of its square crop, which may be one pixel off.
        min_side = min(self.shape)
        origin = [circle * (side % 2) * (1 - min_side % 2) for side in self.shape]
        shift = np.tensordot(origin, self._frequencies, 1) - self.center * frequency
        weights = np.sinc(self._frequencies).prod(0) ** 2 * np.exp(2j * np.pi * shift)
        self._weights = torch.from_numpy(weights * np.where(frequency > 0, 2, 1))
        self._plans: dict[torch.dtype, tuple[Any, Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": {}}  # FINUFFT's plans cannot be copied or pickled.

    def forward(self, x: Tensor) -> Tensor:
        """Return the sinograms of a batch of images."""
        return self._apply_to_planes(x, self.shape, is_adjoint=False)

    def adjoint(self, y: Tensor) -> Tensor:
        """Return the unfiltered backprojections of a batch of sinograms."""
        return self._apply_to_planes(y, (self.detector_count, len(self.angles)), is_adjoint=True)

    def _apply_to_planes(self, x: Tensor, shape: tuple[int, int], is_adjoint: bool) -> Tensor:
        if x.shape[1:3] != shape:
            raise InputError(
                f"Radon needs a batch of shape (samples, {shape[0]}, {shape[1]}), "
                f"got shape={tuple(x.shape)}"
            )
        differentiable = wrap_external_functions(
            partial(self._transform, is_adjoint=is_adjoint),
            partial(self._transform, is_adjoint=not is_adjoint),
        )
        return differentiable.forward(promote_to_floating(x))

    def _transform(self, x: Tensor, is_adjoint: bool) -> Tensor:
        if x.is_complex():
            return torch.complex(*(self._transform(part, is_adjoint) for part in (x.real, x.imag)))
        planes = x.detach().cpu().movedim((1, 2), (-2, -1))
        transform_plane = self._backproject if is_adjoint else self._project
        results = torch.stack([transform_plane(plane) for plane in planes.flatten(0, -3)])
        return results.unflatten(0, planes.shape[:-2]).movedim((-2, -1), (1, 2))

    def _project(self, image: Tensor) -> Tensor:
        plan, weights = self._get_plan(image.dtype)
        slices = torch.from_numpy(plan.execute(image.to(weights.dtype).contiguous().numpy()))
        return torch.fft.ifft(slices.view_as(weights) * weights).real[:, : self.detector_count].T

    def _backproject(self, sinogram: Tensor) -> Tensor:
        plan, weights = self._get_plan(sinogram.dtype)
        slices = torch.fft.fft(sinogram.T, weights.shape[1], norm="forward") * weights.conj()
        return torch.from_numpy(plan.execute_adjoint(slices.flatten().numpy())).real

    def _get_plan(self, dtype: torch.dtype) -> tuple[Any, Tensor]:
        """Return the cached FINUFFT plan and the slice weights for a real `dtype`."""
        if dtype not in self._plans:
            import finufft

            weights = self._weights.to(dtype.to_complex())
            plan = finufft.Plan(
                2,
                self.shape,
                eps=NUFFT_TOLERANCE,
                dtype=weights.numpy().dtype,
                upsampfac=NUFFT_OVERSAMPLING,
                nthreads=torch.get_num_threads(),
            )
            points = 2 * np.pi * self._frequencies.reshape(2, -1)
            plan.setpts(*points.astype(weights.real.numpy().dtype))
            self._plans[dtype] = plan, weights
        return self._plans[dtype]


def validate_angles(angles: ArrayLike) -> NDArray[np.float64]:
    """Return `angles` as a finite, non-empty vector. A single row or column counts as one."""
    values = np.atleast_1d(to_numpy(angles).squeeze())
    if values.ndim != 1 or not values.size or values.dtype.kind not in "iuf":
        raise InputError(
            f"angles must be a vector of degrees, got shape={values.shape}, dtype={values.dtype}"
        )
    if not np.isfinite(values).all():
        raise InputError(f"angles must be finite, got {values[~np.isfinite(values)][0]}")
    return values.astype(np.float64)
