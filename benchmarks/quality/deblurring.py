"""Quality of `deblur` and `upscale`, beside scikit-image and bicubic interpolation."""

import io
import time
import warnings
from itertools import cycle, product

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, signal
from skimage import restoration

import trapfold
from benchmarks.baselines import peers
from benchmarks.harness.images import (
    add_gaussian_noise,
    compute_mean_psnr,
    compute_rounded_psnr,
    create_generator,
    crop_centre,
    read_image_set,
)
from benchmarks.harness.results import Table
from benchmarks.harness.timing import time_call
from trapfold.tasks.sharpening.kernels import build_named_kernel

WIENER_BALANCES = np.logspace(-3.5, -0.5, 13)
RICHARDSON_LUCY_ITERATION_COUNTS = 40, 80, 160
BORDER, MAX_SHIFT = 20, 15


def tabulate_shake(data, kernel_count=8):
    directory = data / "real/shake"
    kernels = _read_shake_kernels(directory / "Levin09.mat")[:kernel_count]
    samples = [
        (
            np.array(Image.open(directory / f"im{scene}.png").convert("L")),
            np.array(Image.open(directory / f"im{scene}_kernel{index}_img.png").convert("L")),
            kernel,
        )
        for scene, (index, kernel) in product((1, 2), enumerate(kernels, 1))
    ]
    input_psnrs = np.array([compute_aligned_psnr(sharp, blurred) for sharp, blurred, _ in samples])

    def score_method(name, kernel_source, method):
        psnrs, times = [], []
        for sharp, blurred, kernel in samples:
            result, seconds = time_call(lambda: method(blurred, kernel), clock=time.process_time)  # noqa: B023
            psnrs.append(compute_aligned_psnr(sharp, result))
            times.append(seconds)
        return {
            "Method": name,
            "Kernel": kernel_source,
            "Mean PSNR": np.mean(psnrs),
            "Minimum PSNR": min(psnrs),
            "Minimum gain": min(psnrs - input_psnrs),
            "CPU time (s)": np.median(times),
        }

    def score_richardson_lucy(count):
        method = _pad_borders(
            lambda image, kernel: restoration.richardson_lucy(image, kernel, count)
        )
        return score_method(f"Richardson-Lucy, {count} iterations", "measured", method)

    wiener = _pad_borders(
        lambda image, kernel: restoration.unsupervised_wiener(image, kernel, rng=0)[0]
    )
    rows = [
        {
            "Method": "Input",
            "Kernel": "",
            "Mean PSNR": input_psnrs.mean(),
            "Minimum PSNR": input_psnrs.min(),
        },
        score_method("trapfold", "measured", trapfold.deblur),
        score_method("trapfold", "estimated", lambda image, _: trapfold.deblur(image)),
        max(
            map(score_richardson_lucy, RICHARDSON_LUCY_ITERATION_COUNTS),
            key=lambda row: row["Mean PSNR"],
        ),
        score_method("Unsupervised Wiener", "measured", wiener),
    ]
    return Table(
        title="Real camera shake: PSNR in dB",
        data=f"{len(samples)} photographs of 255×255 pixels: scenes 1 and 2 of Levin et al. 2009.",
        protocol=f"Each result is aligned to a quarter pixel, and {BORDER} border pixels are "
        "excluded. The gain is over the input. The time is the median per image.",
        peer="scikit-image, with replicated borders. Richardson-Lucy gets the best of "
        f"{RICHARDSON_LUCY_ITERATION_COUNTS} iterations.",
        rows=rows,
        formats={"Minimum gain": "+.2f"},
    )


def tabulate_camera_jpegs(data, image_count=None):
    images = read_image_set(data / "images/cbsd68_subset")[:image_count]
    kernels = _read_shake_kernels(data / "real/shake/Levin09.mat")
    gains, changed_count = [], 0
    for index, (image, kernel) in enumerate(zip(images, cycle(kernels))):
        scene, margin = crop_centre(image, 280), len(kernel) // 2
        blurred = _simulate_camera_jpeg(scene, kernel / kernel.sum(), index)
        with warnings.catch_warnings(action="ignore", category=trapfold.ConvergenceWarning):
            result = trapfold.deblur(blurred)
            changed_count += not np.array_equal(trapfold.deblur(image), image)
        sharp = scene[margin:-margin, margin:-margin, 1]
        before, after = (compute_aligned_psnr(sharp, x[..., 1]) for x in (blurred, result))
        gains.append(after - before)
    row = {
        "Images": len(gains),
        "Deblurred": int(np.count_nonzero(gains)),
        "Mean gain": np.mean(gains),
        "Minimum gain": min(gains),
        "Sharp originals changed": changed_count,
    }
    return Table(
        title="Simulated camera JPEGs with an estimated kernel: PSNR in dB",
        data="280×280 crops of `cbsd68_subset`, each blurred in linear light by one kernel of "
        "Levin et al. 2009, with noise of sigma 1.5 and JPEG quality 90.",
        protocol="Aligned PSNR of the green channel. An unchanged image counts as a gain of 0.",
        peer="The input.",
        rows=[row],
        formats={
            "Images": "d",
            "Deblurred": "d",
            "Sharp originals changed": "d",
            "Mean gain": "+.2f",
            "Minimum gain": "+.2f",
        },
    )


def tabulate_simulated(data, image_count=None):
    images = read_image_set(data / "images/set12")[:image_count]
    rows = []
    for description in ("gaussian:1.6", "motion:15:30"):
        kernel = build_named_kernel(description)
        inputs = add_gaussian_noise([peers.blur_periodically(x, kernel) for x in images], 2.55)
        wiener_psnr = max(
            compute_mean_psnr(images, [peers.deblur_wiener(x, kernel, balance) for x in inputs])
            for balance in WIENER_BALANCES
        )
        results = [trapfold.deblur(image, description) for image in inputs]
        rows.append(
            {
                "Kernel": f"`{description}`",
                "Input": compute_mean_psnr(images, inputs),
                "trapfold": compute_mean_psnr(images, results),
                "Wiener": wiener_psnr,
            }
        )
    return Table(
        title="Simulated blur with a given kernel: PSNR in dB",
        data="Set12, with periodic borders and noise of sigma 2.55.",
        protocol="trapfold estimates sigma. PSNR over the whole image, in 8 bits.",
        peer=f"scikit-image's Wiener filter, with the best of {len(WIENER_BALANCES)} settings.",
        rows=rows,
    )


def tabulate_noise(data, descriptions=("motion:15:30", "disk:3", "gaussian:2")):
    photograph = crop_centre(read_image_set(data / "images/set12")[0], 160)[..., 0]
    images = {"Text": _render_text(), "Line art": _render_line_art(), "Photograph": photograph}
    rows = []
    for (name, sharp), sigma in product(images.items(), (0, 3)):
        psnrs = []
        for index, description in enumerate(descriptions):
            kernel = build_named_kernel(description)
            blurred = ndimage.convolve(sharp / 1, kernel / kernel.sum())
            blurred += create_generator(index).normal(0, sigma, sharp.shape)
            blurred = blurred.round().clip(0, 255).astype(np.uint8)
            sigmas = None, np.hypot(sigma, 12**-0.5)
            results = [trapfold.deblur(blurred, description, value) for value in sigmas]
            psnrs.append([compute_rounded_psnr(sharp, result) for result in results])
        estimated, true = np.transpose(psnrs)
        rows.append(
            {
                "Image": name,
                "Added noise": sigma,
                "With estimated sigma": estimated.mean(),
                "With true sigma": true.mean(),
                "Maximum loss": (true - estimated).max(),
            }
        )
    return Table(
        title="Deblurring with an estimated noise level: PSNR in dB",
        data="Rendered text and line art, and the centre of Set12's first image, in 8 bits.",
        protocol=f"The mean and the maximum over the kernels {', '.join(descriptions)}.",
        peer="The same function, given the sigma of the added noise and the rounding.",
        rows=rows,
        formats={"Added noise": "d"},
    )


def tabulate_upscaling(data, image_count=None):
    images = read_image_set(data / "images/set5")[:image_count]
    images = [image[: len(image) // 4 * 4, : image.shape[1] // 4 * 4] for image in images]
    rows = []
    for factor in (2, 4):
        inputs = [peers.resize_bicubic(image, 1 / factor) for image in images]
        methods = {"trapfold": trapfold.upscale, "Bicubic": peers.resize_bicubic}
        psnrs = {
            name: compute_mean_psnr(images, [method(image, factor) for image in inputs])
            for name, method in methods.items()
        }
        rows.append({"Factor": f"{factor}×", **psnrs})
    return Table(
        title="Upscaling: PSNR in dB",
        data="Set5, downsampled by Pillow's bicubic filter.",
        protocol="PSNR over RGB and the whole image, in 8 bits.",
        peer="Pillow's bicubic interpolation.",
        rows=rows,
    )


def compute_aligned_psnr(sharp, estimate):
    """Return the PSNR at the best shift, with bilinear interpolation to a quarter pixel."""
    interior = np.s_[BORDER:-BORDER, BORDER:-BORDER]
    reference, estimate = sharp[interior] / 1, np.clip(np.rint(estimate / 1), 0, 255)
    search_area = estimate[(slice(BORDER - MAX_SHIFT, MAX_SHIFT - BORDER),) * 2]
    errors = signal.correlate(search_area**2, np.ones_like(reference), "valid", "fft")
    errors -= 2 * signal.correlate(search_area, reference, "valid", "fft")
    shift = MAX_SHIFT - np.array(np.unravel_index(errors.argmin(), errors.shape))
    estimate = np.roll(estimate, shift, (0, 1))
    filters = [np.maximum(1 - abs(np.arange(-1, 2) - step / 4), 0) for step in range(-3, 4)]
    shifted = (
        ndimage.convolve(estimate, np.outer(*pair))[interior] for pair in product(filters, repeat=2)
    )
    return 10 * np.log10(255**2 / min(np.mean((image - reference) ** 2) for image in shifted))


def _read_shake_kernels(path):
    """Read the kernels, which are stored transposed and for correlation."""
    import h5py

    with h5py.File(path) as file:
        return [np.flip(file[reference][()].T) for reference in file["kernels"][()].ravel()]


def _simulate_camera_jpeg(scene, kernel, seed):
    light = signal.fftconvolve((scene / 255) ** 2.2, kernel[..., None], "valid", axes=(0, 1))
    values = 255 * light.clip(0) ** (1 / 2.2) + create_generator(seed).normal(0, 1.5, light.shape)
    buffer = io.BytesIO()
    Image.fromarray(values.round().clip(0, 255).astype(np.uint8)).save(buffer, "jpeg", quality=90)
    return np.array(Image.open(buffer))


def _pad_borders(deconvolve):
    """Wrap a method for images in [0, 1] that assumes zero or periodic borders."""

    def deconvolve_padded(image, kernel):
        margin = 2 * len(kernel)
        result = deconvolve(np.pad(image / 255, margin, "edge"), kernel)
        return 255 * result[margin:-margin, margin:-margin]

    return deconvolve_padded


def _render_text():
    page = Image.new("L", (192, 128), 255)
    for top in range(10, 110, 22):
        ImageDraw.Draw(page).text(
            (10, top), "Total 1.25 mg; Invoice", font=ImageFont.load_default(16)
        )
    return np.array(page)


def _render_line_art():
    page = Image.new("L", (192, 128), 240)
    draw = ImageDraw.Draw(page)
    for left, top, width, height in create_generator(0).integers(10, 90, (6, 4)).tolist():
        draw.ellipse((left, top, left + width, top + height), outline=20, width=2)
        draw.rectangle((2 * left, top // 2, 2 * left + height, top + width), outline=20)
    return np.array(page)
