"""From coil data to the problem that the network solves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, ifft2, ifftn

from trapfold.operators.mri import (
    CartesianSampling,
    Sampling,
    SenseOperator,
    compute_grid_frequencies,
    compute_power,
)

PHASE_BANDWIDTH = 0.025  # Of the Gaussian window that gives the smooth phase, in cycles per pixel.
# The fraction of the maps' energy that coil compression may discard. On training slices with 8
# and 32 simulated coils, it costs under 0.05 dB.
COMPRESSION_TOLERANCE = 1e-3
DETAIL_BAND = 5, 30  # In cycles per field of view: mostly detail, and still above the noise.

type Frequency = Sequence[Tensor | float]


class MRIProblem(NamedTuple):
    """A batch of scans. The operator's maps include the smooth phase of the image."""

    operator: SenseOperator
    b: Tensor
    start: Tensor
    """The zero-filled image, Aᴴb."""
    noise_level: Tensor


class ScanBatch(NamedTuple):
    """A Cartesian `MRIProblem` with one set of maps, as tensors alone: a training batch."""

    b: Tensor
    mask: Tensor
    maps: Tensor
    start: Tensor

    def build_problem(self) -> MRIProblem:
        """Return the problem that these tensors describe."""
        sampling = CartesianSampling(self.mask)
        operator = SenseOperator(sampling, self.maps[:, None], is_real=self.start.shape[1] == 1)
        noise_level = estimate_noise_level(sampling, self.b)
        return MRIProblem(operator, self.b, self.start, noise_level)


def build_phase_corrected_problem(
    sampling: Sampling, b: Tensor, maps: Tensor, is_real: bool
) -> tuple[MRIProblem, Tensor]:
    """Return the problem, and the phase whose removal leaves the image nearly positive.

    `maps` is (batch, sets, coils, height, width). Each set has a root sum of squares of 1, or 0
    where there is no object.
    """
    images = _combine_coils(sampling, b, maps)
    spectrum = fft2(images)
    if is_real:
        echo: Frequency = (0.0, 0.0)
        phase = torch.where(spectrum[..., :1, :1].real < 0, -1, 1).to(b).expand_as(images)
    else:
        echo = _find_echo(spectrum)
        phase = torch.exp(1j * _filter_lowpass(spectrum, echo).angle())
    operator = SenseOperator(sampling, maps * phase[:, :, None], is_real)
    start = operator.convert_to_channels(images * phase.conj())
    return MRIProblem(operator, b, start, estimate_noise_level(sampling, b, echo)), phase


def add_conjugate_samples(sampling: Sampling, b: Tensor) -> tuple[Sampling, Tensor]:
    """Complete the Cartesian samples of a real image, whose spectrum is conjugate symmetric."""
    counts = sampling.mask + _negate_frequencies(sampling.mask)
    b = (b + _negate_frequencies(b).conj()) / counts.clamp_min(1)
    return CartesianSampling(counts.clamp_max(1)), b


def transform_full_axis(problem: MRIProblem) -> MRIProblem:
    """Return an equivalent problem: a fully sampled axis is transformed once, in the data."""
    sampling = problem.operator.sampling
    if isinstance(sampling, CartesianSampling):
        for full_dim, other_dim in ((2, 3), (3, 2)):
            if not sampling.mask.diff(dim=full_dim).any():
                operator = replace(problem.operator, sampling=replace(sampling, dims=(other_dim,)))
                b = ifftn(problem.b, dim=full_dim, norm="ortho")
                return problem._replace(operator=operator, b=b)
    return problem


def compress_coils(problem: MRIProblem) -> MRIProblem:
    """Return a nearly equivalent problem of one slice, in the maps' principal components.

    Coils may be mixed differently at each index of an axis that the operator does not transform,
    which needs far fewer virtual coils (geometric coil compression).
    """
    operator = problem.operator
    subscript = "".join(
        name for dim, name in ((2, "h"), (3, "w")) if dim not in operator.sampling.dims
    )
    maps = operator.maps[0]
    covariance = torch.einsum(f"schw,sdhw->{subscript}cd", maps, maps.conj())
    energies, bases = torch.linalg.eigh(covariance.cpu())
    cumulative_energy = energies.sum_to_size(energies.shape[-1]).cumsum(0)
    coil_count = int((cumulative_energy >= COMPRESSION_TOLERANCE * cumulative_energy[-1]).sum())
    bases = bases[..., -coil_count:].conj().to(maps)
    maps, b = (torch.einsum(f"{subscript}cv,schw->svhw", bases, x) for x in (maps, problem.b))
    # An FFT is fastest along an axis that is contiguous in memory.
    maps = maps.mT.contiguous().mT if subscript == "w" else maps.contiguous()
    return problem._replace(operator=replace(operator, maps=maps[None]), b=b)


def estimate_noise_level(sampling: Sampling, b: Tensor, echo: Frequency = (0.0, 0.0)) -> Tensor:
    """Return the RMS of the samples farthest from the frequency `echo`: they are mostly noise."""
    squared_distance = _compute_squared_distance(sampling.get_frequencies(), echo)
    weights = sampling.mask * (4 * squared_distance) ** 4 + 1e-20
    power = (weights * compute_power(b)).mean((1, 2, 3), keepdim=True)
    return (power / weights.mean((2, 3), keepdim=True)).sqrt()


def compute_unexplained_fraction(problem: MRIProblem, residual: Tensor) -> float:
    """Return the norm of `residual` beyond the noise, relative to the data, in `DETAIL_BAND`.

    Coils see one image, so this is near 0. Slices differ in detail, even if they look alike.
    """
    sampling, data_power = problem.operator.sampling, compute_power(problem.b).mean(1)
    frequencies = torch.broadcast_tensors(*sampling.get_frequencies())
    echo = [grid.flatten()[data_power.argmax()] for grid in frequencies]
    radii = _compute_squared_distance(frequencies, echo).sqrt() * max(problem.start.shape[2:])
    band = sampling.mask * (radii > DETAIL_BAND[0]) * (radii < DETAIL_BAND[1])
    max_noise_power = 2 * problem.noise_level**2  # Receiver filters lower the outermost noise.
    excess = (band * (compute_power(residual).mean(1) - max_noise_power)).sum()
    return float((excess.clamp_min(0) / (band * data_power).sum().clamp_min(1e-30)).sqrt())


def compute_imaginary_fraction(sampling: Sampling, b: Tensor, maps: Tensor) -> float:
    """Return the norm of the low-resolution image's imaginary part, relative to the whole."""
    if isinstance(sampling, CartesianSampling):  # Unpaired samples would add a phase.
        b = b * _negate_frequencies(sampling.mask)
    image = _filter_lowpass(fft2(_combine_coils(sampling, b, maps)), (0.0, 0.0))
    return float(image.imag.norm() / image.abs().norm().clamp_min(1e-30))


def _combine_coils(sampling: Sampling, b: Tensor, maps: Tensor) -> Tensor:
    return (maps.conj() * sampling.adjoint(b)[:, None]).sum(2)


def _find_echo(spectrum: Tensor) -> tuple[Tensor, ...]:
    """Return the frequency of the largest entry. An offset is a linear phase of the image."""
    index = compute_power(spectrum[:, :1]).flatten(2).argmax(2)[..., None, None]
    grids = torch.broadcast_tensors(*compute_grid_frequencies(spectrum))
    return tuple(grid.flatten()[index] for grid in grids)


def _filter_lowpass(spectrum: Tensor, echo: Frequency) -> Tensor:
    squared_distance = _compute_squared_distance(compute_grid_frequencies(spectrum), echo)
    return ifft2(spectrum * torch.exp(squared_distance / (-2 * PHASE_BANDWIDTH**2)))


def _compute_squared_distance(frequencies: Sequence[Tensor], echo: Frequency) -> Tensor:
    rows, columns = (
        (grid - centre + 0.5) % 1 - 0.5 for grid, centre in zip(frequencies, echo, strict=True)
    )
    return rows**2 + columns**2


def _negate_frequencies(kspace: Tensor) -> Tensor:
    return kspace.flip(2, 3).roll((1, 1), (2, 3))
