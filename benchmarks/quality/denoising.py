"""Quality of `denoise` on real and simulated noise, beside BM3D and non-local means."""

import time
from functools import cache, partial
from statistics import fmean

import numpy as np
from scipy import ndimage
from skimage import restoration

import trapfold
from benchmarks.baselines import peers
from benchmarks.harness.images import (
    add_gaussian_noise,
    add_impulse_noise,
    compute_mean_psnr,
    compute_rounded_psnr,
    crop_centre,
    read_image_set,
)
from benchmarks.harness.results import Table
from benchmarks.harness.timing import time_call
from trapfold.io.images import read_image

SIGMA_STEP = 1.5
STAR_SNR = 3
MIN_CLEAN_PSNR = 45
MAX_CLEAN_ERROR = 255**2 / 10 ** (MIN_CLEAN_PSNR / 10)


def tabulate_real(data):
    rows = []
    for name, (images, references) in _read_real_sets(data).items():
        row = {
            "Images": name,
            "Input": compute_mean_psnr(references, images),
            "trapfold": compute_mean_psnr(references, map(trapfold.denoise, images)),
        }
        for label, method in (("BM3D", peers.denoise_bm3d), ("Non-local means", _denoise_nl_means)):
            row[label] = fmean(
                map(partial(_search_best_psnr, method), images, references, strict=True)
            )
        rows.append(row)
    return Table(
        title="Real noise: PSNR in dB",
        data="The 15 camera JPEG crops of CC15, and three microscope frames of FMD; all 512×512.",
        protocol="The reference is the mean of many frames. trapfold has default settings. Each "
        "peer's sigma is tuned for each image against the reference, by hill climbing in steps of "
        f"{SIGMA_STEP}×, which takes about an hour.",
        peer="The `bm3d` package; scikit-image's `denoise_nl_means`, 5×5 patches within 6 pixels.",
        rows=rows,
    )


def tabulate_other_cameras(data):
    directory = data / "real" / "polyu"
    rows = []
    for camera in sorted({path.name.split("_")[0] for path in directory.glob("*.JPG")}):
        images, references = (
            read_image_set(directory, f"{camera}_*_{suffix}.JPG") for suffix in ("real", "mean")
        )
        rows.append(
            {
                "Camera": camera,
                "Images": len(images),
                "Input": compute_mean_psnr(references, images),
                "trapfold": compute_mean_psnr(references, map(trapfold.denoise, images)),
            }
        )
    return Table(
        title="Cameras that did not influence the design: PSNR in dB",
        data="The 100 JPEG crops of PolyU, 512×512.",
        protocol="Default settings. The reference is the mean of many frames, saved as JPEG.",
        peer="",
        rows=rows,
    )


def tabulate_speed(data):
    rows = []
    trapfold.denoise(np.random.default_rng(0).poisson(9, (64, 64)))  # Loads the model.
    for name, (images, _) in list(_read_real_sets(data).items())[:2]:
        methods = (
            trapfold.denoise,
            partial(peers.denoise_bm3d, sigma=20),
            partial(_denoise_nl_means, sigma=20),
        )
        own, bm3d, nl_means = (
            time_call(partial(f, images[0]), time.process_time)[1] for f in methods
        )
        rows.append(
            {
                "Images": name,
                "trapfold": own,
                "BM3D": bm3d,
                "Non-local means": nl_means,
                "BM3D / trapfold": bm3d / own,
            }
        )
    return Table(
        title="Denoising a 512×512 image: CPU seconds",
        data="The first image of each set: RGB for the cameras, grey for the microscope.",
        protocol="One call each, in process CPU time; trapfold has one thread.",
        peer="As for real noise above, with sigma 20.",
        rows=rows,
    )


def tabulate_simulated(data, sigmas=(25,), impulse_fractions=(0.1,)):
    set12, waterloo = (read_image_set(data / "images" / name) for name in ("set12", "waterloo"))
    cases = {f"Set12, Gaussian sigma {s}": (set12, add_gaussian_noise(set12, s)) for s in sigmas}
    for fraction in impulse_fractions:
        noisy = add_impulse_noise(waterloo, fraction)
        cases[f"Waterloo, {fraction:.0%} salt and pepper"] = waterloo, noisy
    rows = [
        {
            "Noise": name,
            "Input": compute_mean_psnr(references, images),
            "trapfold": compute_mean_psnr(references, map(trapfold.denoise, images)),
        }
        for name, (references, images) in cases.items()
    ]
    return Table(
        title="Simulated noise: PSNR in dB",
        data="Every image of each set.",
        protocol="Default settings: neither the kind nor the level is given. Gaussian noise is not "
        "clipped. Results are rounded to 8 bits.",
        peer="",
        rows=rows,
    )


def tabulate_clean(data):
    rows = []
    for name in ("set12", "set5", "bsd68", "cbsd68_subset", "waterloo"):
        images = read_image_set(data / "images" / name)
        errors = np.array([np.mean((trapfold.denoise(x) - x.astype(float)) ** 2) for x in images])
        rows.append(
            {
                "Set": name,
                "Images": len(images),
                "Unchanged": int(np.sum(errors == 0)),
                f"Below {MIN_CLEAN_PSNR} dB": int(np.sum(errors > MAX_CLEAN_ERROR)),
                "Minimum PSNR (dB)": 10 * np.log10(255**2 / errors.max()),
            }
        )
    return Table(
        title="Photographs without added noise",
        data="Every image of each set. Many are scans of film, with grain.",
        protocol="Default settings. PSNR is against the input.",
        peer="",
        rows=rows,
    )


def tabulate_stars(data, crop_size=360):
    rows = []
    for name in ("gc_2mass_k", "spitzer_example_image"):
        (image,) = read_image(data / "real/astronomy" / f"{name}.fits").pages
        image = crop_centre(image, crop_size)[..., 0].astype(float)
        result, median = trapfold.denoise(image), np.nanmedian(image)
        image, result = (np.nan_to_num(x, nan=median) for x in (image, result))
        sigma = 1.4826 * np.median(np.abs(np.diff(image))) / 2**0.5
        background = ndimage.median_filter(image, 15)
        signal, result = image - background, result - background
        is_star = (image == ndimage.maximum_filter(image, 3)) & (signal > STAR_SNR * sigma)
        flux, result_flux = (ndimage.uniform_filter(x, 5)[is_star] for x in (signal, result))
        rows.append(
            {
                "Field": f"`{name}`",
                "Stars": int(is_star.sum()),
                "Keep half their peak": 100 * np.mean(result[is_star] > signal[is_star] / 2),
                "Flux within 5%": 100 * np.mean(np.abs(result_flux / flux - 1) < 0.05),
            }
        )
    return Table(
        title="Crowded star fields: percentage of stars",
        data=f"The central {crop_size}×{crop_size} pixels of a 2MASS and a Spitzer image.",
        protocol=f"Default settings. Stars are local maxima {STAR_SNR} sigma above a 15×15 median; "
        "sigma is from neighbouring pixels' differences, and includes crowding. "
        "Flux is summed over 5×5 pixels, and compared with the noisy input's.",
        peer="",
        rows=rows,
    )


def _read_real_sets(data):
    patterns = {"Cameras": ("camera", "*_{}.png")} | {
        f"Microscope, {name}": ("confocal", f"{name}_{{}}.tif")
        for name in ("fish", "BPAE_B", "mice")
    }
    return {
        name: [
            read_image_set(data / "real" / directory, pattern.format(s)) for s in ("real", "mean")
        ]
        for name, (directory, pattern) in patterns.items()
    }


def _denoise_nl_means(image, sigma):
    options = {"patch_size": 5, "patch_distance": 6, "h": 0.8 * sigma, "sigma": sigma}
    channel_axis = -1 if image.shape[2] > 1 else None
    return restoration.denoise_nl_means(image.squeeze() / 1.0, channel_axis=channel_axis, **options)


def _search_best_psnr(method, image, reference):
    @cache
    def score(step):
        sigma = 2 * np.std(image - reference.astype(float)) * SIGMA_STEP**step
        return compute_rounded_psnr(reference, method(image, sigma))

    step = 0
    while (best_step := max((step, step - 1, step + 1), key=score)) != step:
        step = best_step
    return score(step)
