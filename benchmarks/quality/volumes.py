"""Quality and speed of 3-D `deblur`, beside Richardson-Lucy at its best iteration count."""

import math
import time
from functools import partial
from itertools import count

import numpy as np
import tifffile
import torch
from scipy import fft, ndimage, signal
from skimage.data import binary_blobs
from skimage.restoration import richardson_lucy

import trapfold
from benchmarks.harness.results import Table
from benchmarks.harness.timing import time_call
from trapfold.tasks.volume.kernels import prepare_volume_kernel
from trapfold.tasks.volume.solver import VolumeBlur

CAMERA_OFFSET = 400
CAMERA_GAIN = 3.5
READ_NOISE = 1.2
WAVELENGTH = 0.6  # Lengths are in micrometres.
NUMERICAL_APERTURE = 1.2
REFRACTIVE_INDEX = 1.33
# Kernel shape, plane spacing and pixel size.
MICROSCOPES = {"widefield": ((21, 25, 25), 0.3, 0.12), "confocal": ((13, 15, 15), 0.2, 0.08)}
CASES = (
    ("beads", "widefield", 200),
    ("beads", "confocal", 300),
    ("filaments", "widefield", 1000),
    ("filaments", "confocal", 30),
    ("blobs", "widefield", 200),
    ("blobs", "confocal", 30),
    ("texture", "widefield", 1000),
    ("texture", "confocal", 300),
)
PEER_DESCRIPTION = (
    "RL is scikit-image's `richardson_lucy`, best of 1, 2, 4, ... iterations. Padded RL also "
    "estimates the light from outside the volume, and stops at its best iteration, up to "
    "{max_iterations}. Both are stopped with the ground truth, and given the camera's offset."
)


def tabulate_simulated(data, shape=(24, 56, 56), cases=CASES, max_iterations=512):
    rows = []
    for seed, (object_name, microscope, peak_count) in enumerate(cases):
        kernel = compute_kernel(microscope)
        truth, volume = simulate_stack(object_name, kernel, shape, peak_count, seed)
        compute_score = partial(_compute_psnr, truth - CAMERA_OFFSET)
        estimate, seconds = time_call(
            partial(trapfold.deblur, volume, kernel), clock=time.process_time
        )
        counts = (volume - CAMERA_OFFSET).clip(0)
        peer_psnr, peer_seconds = _tune_peer(counts, kernel, compute_score, max_iterations)
        padded_psnr, padded_seconds = _tune_padded_peer(
            counts, kernel, compute_score, max_iterations
        )
        rows.append(
            {
                "Object": object_name,
                "Microscope": microscope,
                "Peak photons": peak_count,
                "Input": compute_score(counts),
                "trapfold": _compute_psnr(truth, estimate),
                "RL": peer_psnr,
                "Padded RL": padded_psnr,
                "trapfold (s)": seconds,
                "RL (s)": peer_seconds,
                "Padded RL (s)": padded_seconds,
            }
        )
    return Table(
        title="3-D deconvolution of simulated stacks: PSNR in dB, and CPU time",
        data=f"Stacks of shape {tuple(shape)}, cut from larger objects, with camera noise. "
        "The objects and the optics differ from those on which the constants were chosen.",
        protocol="trapfold gets the stack and the exact kernel, and no settings.",
        peer=PEER_DESCRIPTION.format(max_iterations=max_iterations),
        rows=rows,
    )


def tabulate_bars(data, max_iterations=512):
    volume, kernel, truth = (
        tifffile.imread(data / "real/volume" / f"bars_{name}.tif")
        for name in ("data", "kernel", "actual")
    )

    def compute_correlation(estimate):
        return np.corrcoef(truth.ravel(), estimate.ravel())[0, 1]

    estimate, seconds = time_call(partial(trapfold.deblur, volume, kernel), clock=time.process_time)
    arguments = compute_correlation, max_iterations
    results = {
        "Input": (compute_correlation(volume), None),
        "RL": _tune_peer(volume, kernel / kernel.sum(), *arguments),
        "Padded RL": _tune_padded_peer(volume, kernel / kernel.sum(), *arguments),
        "Padded RL, trapfold's centred kernel": _tune_padded_peer(
            volume, prepare_volume_kernel(kernel), *arguments
        ),
        "trapfold": (compute_correlation(estimate), seconds),
    }
    constant_psnr = _compute_psnr(truth, truth.mean())
    return Table(
        title="3-D deconvolution of `bars`",
        data="The hollow bars of the EPFL Biomedical Imaging Group, at quarter size (32×64×64).",
        protocol="The stack and its ground truth have different scales, so PSNR follows a "
        "least-squares fit of scale and offset.",
        peer=PEER_DESCRIPTION.format(max_iterations=max_iterations),
        rows=[
            {
                "Method": method,
                "Correlation": correlation,
                "PSNR (dB)": constant_psnr - 10 * math.log10(1 - correlation**2),
                "CPU time (s)": seconds,
            }
            for method, (correlation, seconds) in results.items()
        ],
    )


def compute_kernel(microscope):
    """Return the point spread function of a circular pupil, by scalar diffraction."""
    shape, plane_spacing, pixel_size = MICROSCOPES[microscope]
    frequencies = fft.fftfreq(128, pixel_size)
    lateral = np.hypot(frequencies[:, None], frequencies)
    axial = np.sqrt(np.maximum((REFRACTIVE_INDEX / WAVELENGTH) ** 2 - lateral**2, 0))
    depths = plane_spacing * (np.arange(shape[0]) - shape[0] // 2)[:, None, None]
    pupils = (lateral <= NUMERICAL_APERTURE / WAVELENGTH) * np.exp(2j * np.pi * depths * axial)
    intensity = abs(fft.ifft2(pupils)) ** 2
    if microscope == "confocal":  # The excitation, times the emission through a pinhole.
        intensity *= ndimage.uniform_filter(intensity, (1, 5, 5), mode="wrap")
    kernel = np.roll(intensity, shape[1] // 2, (1, 2))[:, : shape[1], : shape[2]]
    return (kernel / kernel.sum()).astype(np.float32)


def simulate_stack(object_name, kernel, shape, peak_count, seed):
    """Return the ground truth and its blurred, noisy image, both in camera units."""
    rng = np.random.default_rng(seed)
    density = _simulate_object(object_name, np.add(shape, kernel.shape) - 1, rng)
    blurred = signal.fftconvolve(density, kernel, "valid").clip(0)
    scale = peak_count / np.quantile(blurred, 0.999)
    region = tuple(slice(size // 2, -(size // 2)) for size in kernel.shape)
    counts = rng.poisson(scale * blurred) + rng.normal(0, READ_NOISE, shape)
    return [
        (CAMERA_OFFSET + CAMERA_GAIN * values).astype(np.float32)
        for values in (scale * density[region], counts)
    ]


def _simulate_object(object_name, shape, rng):
    def sample_field(width):
        field = ndimage.gaussian_filter(rng.normal(size=shape), (width / 2.5, width, width))
        return field / field.std()

    match object_name:
        case "beads":
            points = rng.uniform(0.3, 1, shape) * (rng.random(shape) < 1e-3)
            return ndimage.gaussian_filter(points, (0.5, 1.0, 1.0))
        case "filaments":  # The curves on which two smooth fields are both zero.
            return np.exp(-(sample_field(9) ** 2 + sample_field(9) ** 2) / 0.015)
        case "blobs":
            blobs = binary_blobs(2 * max(shape), 0.08, 3, 0.2, rng=rng)[::2]
            blobs = ndimage.uniform_filter(blobs.astype(float), (1, 2, 2))
            return blobs[tuple(map(slice, shape))]
        case "texture":
            return np.exp(0.3 * sum(map(sample_field, (1, 3, 9))))
    raise ValueError(f"object_name must be one of those in CASES, got {object_name=}")


def _compute_psnr(truth, estimate):
    return 10 * math.log10(np.ptp(truth) ** 2 / np.mean(np.square(estimate - truth)))


def _tune_peer(counts, kernel, compute_score, max_iterations):
    """Return the best score of scikit-image's Richardson-Lucy, and the CPU time of that run."""
    best_score, best_seconds = -math.inf, 0.0
    for exponent in range(max_iterations.bit_length()):
        deconvolve = partial(richardson_lucy, counts, kernel, 2**exponent, clip=False)
        estimate, seconds = time_call(deconvolve, clock=time.process_time)
        if (score := compute_score(estimate)) > best_score:
            best_score, best_seconds = score, seconds
        elif exponent > 2:
            break
    return best_score, best_seconds


def _tune_padded_peer(counts, kernel, compute_score, max_iterations):
    """Like `_tune_peer`, for the iteration x ← x · Aᵀ(b / Ax) / Aᵀ1 on a fully padded volume."""
    counts = torch.from_numpy(counts)
    # VolumeBlur pads by half of the kernel's width, so a kernel of twice the width pads fully.
    margins = [(0, 0), *((size // 2,) * 2 for size in kernel.shape[1:])]
    blur = VolumeBlur(torch.from_numpy(np.pad(kernel, margins)), counts.shape)
    coverage = blur.adjoint(torch.ones_like(counts))
    normalisation = torch.where(coverage > 1e-3, 1 / coverage, 0)
    x = torch.full_like(coverage, counts.mean())
    best_score, best_iteration, best_seconds, seconds = -math.inf, 0, 0.0, 0.0
    for iteration in count(1):
        start_time = time.process_time()
        ratio = counts / blur.forward(x).clamp_min(1e-6)
        x.mul_(blur.adjoint(ratio)).mul_(normalisation).clamp_min_(1e-12)
        seconds += time.process_time() - start_time
        if (score := compute_score(x[blur.observed_region].numpy())) > best_score:
            best_score, best_iteration, best_seconds = score, iteration, seconds
        if iteration >= min(max_iterations, 1.3 * best_iteration + 5):
            return best_score, best_seconds
