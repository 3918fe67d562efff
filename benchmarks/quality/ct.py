"""Quality and speed of `reconstruct_ct`, beside FBP, SART and total variation."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from skimage import data as samples
from skimage import transform

import trapfold
from benchmarks.harness.images import create_generator, read_image_set
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_command, time_call
from trapfold.optim.data_consistency import run_conjugate_gradients
from trapfold.tasks.ct.sinogram import build_disc_mask

# The view count, the angular range in degrees, and the noise relative to the sinogram's mean.
SCANS = [(30, 180, 0.0), (60, 180, 0.01), (60, 120, 0.0)]
TV_ITERATION_COUNT = 100
TV_THRESHOLD = 0.03
MAX_SART_ITERATION_COUNT = 20


def tabulate_quality(data, scans=SCANS, size=256):
    images = {
        "Shepp-Logan": samples.shepp_logan_phantom(),
        "Brain": read_image_set(data / "mri/brain_test")[10][..., 0] / 255,
        "House": read_image_set(data / "images/set12")[1][..., 0] / 255,
    }
    rows = [
        {"Views": view_count, "Range (°)": span, "Noise (%)": 100 * noise, "Image": name}
        | score_methods(_fit_to_circle(image, size), view_count, span, noise)
        for view_count, span, noise in scans
        for name, image in images.items()
    ]
    return Table(
        title=f"CT at {size}²: PSNR in dB, and one-thread CPU seconds",
        data="scikit-image's phantom, slice 11 of brain_test and Set12's house, inside the circle.",
        protocol="Sinograms by scikit-image's `radon`, not by `Radon`. Gaussian noise, relative to "
        "the sinogram's mean. trapfold runs with its defaults.",
        peer="scikit-image's `iradon` with its best filter; its `iradon_sart`, clipped at 0, at "
        f"its best iteration count up to {MAX_SART_ITERATION_COUNT}; non-negative isotropic "
        "total variation at its best weight. Each is tuned on the true image of its row. "
        "SART misses the outermost ring of pixels, which lowers its score on the house.",
        rows=rows,
        formats={"Noise (%)": ".0f", "trapfold (s)": ".1f", "SART (s)": ".1f"},
    )


def tabulate_full_size(data, size=512, view_count=180):
    image = _fit_to_circle(read_image_set(data / "images/set12")[9][..., 0] / 255, size)
    angles = np.linspace(0, 180, view_count, endpoint=False)
    sinogram = transform.radon(image, angles)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.save(directory / "sinogram.npy", sinogram)
        usage = measure_command(["ct", "sinogram.npy", "-o", "slice.npy"], directory)
        psnr = _compute_psnr(image, np.load(directory / "slice.npy"))
    return Table(
        title=f"`trapfold ct` at {size}² with {view_count} views",
        data="Set12's boat, inside the circle, without noise.",
        protocol="The peak memory of the whole process.",
        peer="scikit-image's `iradon` with its best filter.",
        rows=[
            {
                "trapfold (dB)": psnr,
                "FBP (dB)": _score_fbp(image, sinogram, angles),
                "Peak memory (GB)": usage.peak_gigabytes,
            }
        ],
    )


def score_methods(image, view_count, span, noise):
    angles = np.linspace(0, span, view_count, endpoint=False)
    sinogram = transform.radon(image, angles)
    sinogram += create_generator(0).normal(0, noise * sinogram.mean(), sinogram.shape)
    reconstruct = partial(trapfold.reconstruct_ct, sinogram, angles)
    estimate, seconds = time_call(reconstruct, time.process_time)
    sart_psnr, sart_seconds = _score_sart(image, sinogram, angles)
    return {
        "trapfold": _compute_psnr(image, estimate),
        "TV": _score_total_variation(image, sinogram, angles, 0.1 + 200 * noise),
        "SART": sart_psnr,
        "FBP": _score_fbp(image, sinogram, angles),
        "trapfold (s)": seconds,
        "SART (s)": sart_seconds,
    }


def _fit_to_circle(image, size):
    return transform.resize(image, (size, size)) * build_disc_mask(size).numpy()


def _compute_psnr(image, estimate):
    return -10 * np.log10(np.mean((estimate - image) ** 2))


def _score_fbp(image, sinogram, angles):
    return max(
        _compute_psnr(image, transform.iradon(sinogram, angles, filter_name=name))
        for name in ("ramp", "shepp-logan", "cosine", "hann")
    )


def _score_sart(image, sinogram, angles):
    """Return the best PSNR, and the CPU seconds that reach it."""
    estimate, best, start = None, (-np.inf, 0.0), time.process_time()
    for _ in range(MAX_SART_ITERATION_COUNT):
        estimate = transform.iradon_sart(sinogram, angles, estimate, clip=(0, np.inf))
        if (psnr := _compute_psnr(image, estimate)) < best[0]:
            break
        best = psnr, time.process_time() - start
    return best


def _score_total_variation(image, sinogram, angles, initial_weight):
    """Return the best PSNR of a search that doubles or halves the weight while PSNR rises."""

    def score_weight(weight):
        return _compute_psnr(image, _minimise_total_variation(sinogram, angles, weight))

    weight, best_psnr = initial_weight, score_weight(initial_weight)
    for factor in (2, 0.5):
        while (psnr := score_weight(factor * weight)) > best_psnr + 0.02:
            weight, best_psnr = factor * weight, psnr
        if weight != initial_weight:
            break
    return best_psnr


def _minimise_total_variation(sinogram, angles, weight):
    """Minimise ½‖Ax - b‖² + weight·TV(x) by ADMM, for non-negative x inside the circle."""
    size, rho = len(sinogram), weight / TV_THRESHOLD
    radon, support = trapfold.Radon((size, size), angles), build_disc_mask(size)

    def split_image(x):
        return torch.stack([x.roll(-1, 1) - x, x.roll(-1, 2) - x, x])

    def merge_parts(z):
        return z[0].roll(1, 1) - z[0] + z[1].roll(1, 2) - z[1] + z[2]

    def apply_matrix(x):
        return support * (radon.adjoint(radon.forward(x)) + rho * merge_parts(split_image(x)))

    backprojection = radon.adjoint(torch.tensor(sinogram).float()[None])
    x = torch.tensor(transform.iradon(sinogram, angles, filter_name="hann")).float()[None]
    multiplier = torch.zeros(3, *x.shape)
    for _ in range(TV_ITERATION_COUNT):
        v = split_image(x) + multiplier
        shrinkage = (1 - TV_THRESHOLD / torch.hypot(v[0], v[1])).clamp_min(0)
        z = torch.cat([shrinkage * v[:2], v[2:].clamp_min(0)])
        multiplier = v - z
        right_side = support * (backprojection + rho * merge_parts(z - multiplier))
        x = run_conjugate_gradients(apply_matrix, x, right_side - apply_matrix(x), 6, rtol=1e-4)
    return x[0].clamp_min(0).numpy()
