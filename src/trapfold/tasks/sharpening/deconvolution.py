"""The data term of a blur, in closed form except on the unobserved pixels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional

from trapfold.optim.data_consistency import run_conjugate_gradients

MIN_CLIPPED_PIXEL_COUNT = 9
CLIPPING_TOLERANCE = 0.02  # Of the range: how far JPEG and noise move clipped pixels.


def compute_margins(kernel_shape: Sequence[int], factor: int) -> list[int]:
    """Return the top and left margins that a kernel of `kernel_shape` adds to the sharp image."""
    return [(side - factor) // 2 for side in kernel_shape]


class Deconvolution:
    """The data term of `blurred` = Ax, where A is `Blur` with a stride of `factor`.

    Each sample has its own kernel. x lies on a periodic grid whose sides are divisible by
    `multiple`, so AAᴴ is diagonal in the Fourier basis once `blurred` is extended over the margin.
    Only the unobserved values need iteration: the margin, `missing` pixels, and clipped highlights,
    which would cause ringing if they were fitted.
    """

    def __init__(
        self,
        blurred: Tensor,
        kernels: Tensor,
        factor: int,
        multiple: int,
        missing: Tensor | None = None,
    ) -> None:
        from scipy.fft import next_fast_len

        kernel_shape, cell_size = kernels.shape[2:], math.lcm(factor, multiple)
        self.blurred, self.factor = blurred, factor
        self.margins = compute_margins(kernel_shape, factor)
        self.shape = [
            cell_size * next_fast_len(math.ceil(((side - 1) * factor + tap_count) / cell_size))
            for side, tap_count in zip(blurred.shape[2:], kernel_shape, strict=True)
        ]
        shifts = [1 - side for side in kernel_shape]
        self.transfer = rfft2(_pad_to_shape(kernels * factor, self.shape).roll(shifts, (2, 3)))
        autocorrelation = irfft2(self.transfer.abs().square(), self.shape)[..., ::factor, ::factor]
        self.gram = rfft2(autocorrelation).real.clamp_min(0)
        self.coarse_shape = autocorrelation.shape[2:]
        self.clipped = find_clipped_highlights(blurred) & (factor == 1)
        self.present = torch.ones_like(self.clipped) if missing is None else ~missing
        observed = (self.present & ~self.clipped).to(blurred)
        self.unobserved = 1 - _pad_to_shape(observed, self.coarse_shape)

    def build_initial_estimate(self) -> Tensor:
        """Upsample `blurred`, and replicate its edges over the margin."""
        upsampled = functional.interpolate(self.blurred, scale_factor=self.factor, mode="bicubic")
        (top, left), (height, width) = self.margins, upsampled.shape[2:]
        padding = left, self.shape[1] - left - width, top, self.shape[0] - top - height
        return functional.pad(upsampled, padding, mode="replicate")

    def crop_margin(self, x: Tensor) -> Tensor:
        """Return the part of `x` that `blurred` covers."""
        (top, left), (height, width) = self.margins, self.blurred.shape[2:]
        return x.narrow(2, top, height * self.factor).narrow(3, left, width * self.factor)

    def solve(self, v: Tensor, weight: Tensor, iteration_count: int) -> Tensor:
        """Minimise factor²·‖Ax - blurred‖² + weight·‖x - v‖² over x."""
        gain = 1 / (self.gram + weight)
        residual = _pad_to_shape(self._compute_residual(v), self.coarse_shape)

        def apply_matrix(values: Tensor) -> Tensor:
            return self.unobserved * _apply_filter(values, gain)

        with torch.set_grad_enabled(
            v.requires_grad
        ):  # A gradient for `weight` alone costs too much.
            residual = run_conjugate_gradients(
                apply_matrix, residual, -apply_matrix(residual), iteration_count
            )
        return v + self._apply_adjoint(_apply_filter(residual, gain))

    def add_excess_residual(self, x: Tensor, sigma: Tensor) -> Tensor:
        """Add the fraction of the residual that `sigma` does not explain, with a gain up to 1."""
        residual, variance = self._compute_residual(x), (self.factor * sigma) ** 2
        fraction = 1 - variance / residual.square().mean((1, 2, 3), keepdim=True).maximum(variance)
        step_size = fraction / self.gram.amax((2, 3), keepdim=True)
        return x + self._apply_adjoint(_pad_to_shape(step_size * residual, self.coarse_shape))

    def compute_response(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fraction of the spectrum that `solve` restores, and its white noise gain."""
        fraction = self.gram / (self.gram + weight)
        power = (fraction / (self.gram + weight)).mean((2, 3), keepdim=True)
        return fraction.mean((2, 3), keepdim=True) / self.factor**2, power.sqrt()

    def _compute_residual(self, x: Tensor) -> Tensor:
        factor, (height, width) = self.factor, self.blurred.shape[2:]
        predicted = _apply_filter(x, self.transfer)[..., ::factor, ::factor][..., :height, :width]
        residual = factor * self.blurred - predicted
        return torch.where(self.clipped, residual.relu(), residual) * self.present

    def _apply_adjoint(self, values: Tensor) -> Tensor:
        """Apply Aᴴ to `values` that include the margin."""
        upsampled = values.new_zeros(*values.shape[:2], *self.shape)
        upsampled[..., :: self.factor, :: self.factor] = values
        return _apply_filter(upsampled, self.transfer.conj())


def find_clipped_highlights(image: Tensor) -> Tensor:
    """Return a mask of the pixels near each plane's maximum, if many pixels equal it."""
    low, high = image.amin((-2, -1), keepdim=True), image.amax((-2, -1), keepdim=True)
    is_clipped = (image == high).sum((-2, -1), keepdim=True) >= MIN_CLIPPED_PIXEL_COUNT
    return is_clipped & (image >= high.lerp(low, CLIPPING_TOLERANCE))


def _apply_filter(image: Tensor, transfer: Tensor) -> Tensor:
    return irfft2(rfft2(image) * transfer, image.shape[2:])


def _pad_to_shape(image: Tensor, shape: Sequence[int]) -> Tensor:
    return functional.pad(image, (0, shape[1] - image.shape[3], 0, shape[0] - image.shape[2]))
