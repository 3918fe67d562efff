"""Time and quality of each single-image task beside its peer, and of whole commands."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from skimage.io import imsave
from skimage.util import montage

import trapfold
from benchmarks.baselines import peers
from benchmarks.baselines.reference_network import run_reference_network
from benchmarks.harness.images import (
    Image,
    add_gaussian_noise,
    add_impulse_noise,
    compute_rounded_psnr,
    create_generator,
    crop_centre,
    read_image_set,
)
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_command, measure_median_times, time_call
from trapfold.signal.metrics import compute_snr
from trapfold.tasks.denoising.blind import BlindInputs
from trapfold.tasks.sharpening.kernels import build_named_kernel

CROP_SIZE = 256
MAX_PEER_SIZE = 1024  # Beyond it, BM3D and biharmonic inpainting need minutes and gigabytes.
MAX_REPEATED_SECONDS = 0.5  # A slower call is timed once.
REPEAT_COUNT = 5
SIGMA = 25
SHOT_GAIN = 5
BATCH_SIZE = 8
KERNEL = "gaussian:1.6"
WIENER_BALANCE = 0.02
MOSAIC_DESCRIPTION = f"Grey mosaics of the central {CROP_SIZE}² crops of `bsd68`."


class Case(NamedTuple):
    """One degraded input, and the ways to restore it."""

    restore: Callable[[], Image]
    command: str
    input_files: dict[str, object]
    peer_name: str | None = None
    run_peer: Callable[[], Image] | None = None


def build_inpainting_case(clean):
    missing = create_generator(0).random(clean.shape[:2]) < 0.5
    masked = clean * ~missing[..., None]
    return Case(
        partial(trapfold.inpaint, masked, missing),
        "inpaint input.png --mask mask.png",
        {"input.png": masked, "mask.png": 255 * missing},
        "biharmonic",
        partial(peers.inpaint_biharmonic, masked, missing),
    )


def build_gaussian_noise_case(clean):
    (noisy,) = add_gaussian_noise([clean], SIGMA)
    return Case(
        partial(trapfold.denoise, noisy),
        "denoise input.png",
        {"input.png": noisy},
        "BM3D",
        partial(peers.denoise_bm3d, noisy, SIGMA),
    )


def build_impulse_noise_case(clean):
    (noisy,) = add_impulse_noise([clean], 0.1)
    return Case(
        partial(trapfold.denoise, noisy),
        "denoise input.png",
        {"input.png": noisy},
        "biharmonic",
        partial(peers.inpaint_extreme_pixels, noisy),
    )


def build_deblurring_case(clean):
    kernel = build_named_kernel(KERNEL)
    (blurred,) = add_gaussian_noise([peers.blur_periodically(clean, kernel)], 2.55)
    return Case(
        partial(trapfold.deblur, blurred, kernel),
        f"deblur input.png --kernel {KERNEL}",
        {"input.png": blurred},
        "Wiener",
        partial(peers.deblur_wiener, blurred, kernel, WIENER_BALANCE),
    )


def build_upscaling_case(clean):
    downsampled = peers.resize_bicubic(clean, 0.5)
    return Case(
        partial(trapfold.upscale, downsampled, 2),
        "upscale input.png --factor 2",
        {"input.png": downsampled},
        "bicubic",
        partial(peers.resize_bicubic, downsampled, 2),
    )


def build_sensing_case(clean):
    measurements = trapfold.sense(clean, 0.3)
    return Case(
        partial(trapfold.recover, measurements), "recover input.npz", {"input.npz": measurements}
    )


CASE_BUILDERS = {
    "inpaint": build_inpainting_case,
    "denoise, Gaussian": build_gaussian_noise_case,
    "denoise, impulses": build_impulse_noise_case,
    "deblur": build_deblurring_case,
    "upscale": build_upscaling_case,
    "recover": build_sensing_case,
}


def tabulate_functions(data, sizes=(256, 1024), tasks=tuple(CASE_BUILDERS)):
    """A size of 3584 gives 12.8 megapixels."""
    crop = _read_crops(data)[0]
    (reference_seconds,) = measure_median_times(
        partial(run_reference_network, crop), repeat_count=REPEAT_COUNT
    )
    rows = []
    for task in tasks:
        CASE_BUILDERS[task](crop).restore()  # Loads the models.
        for size in sizes:
            case = CASE_BUILDERS[task](clean := _build_mosaic(data, size))
            estimate, seconds = _time_method(case.restore)
            row = {
                "Task": task,
                "Size": f"{size}²",
                "PSNR (dB)": compute_rounded_psnr(clean, estimate),
                "Time (ms)": 1e3 * seconds,
                "Reference / ours": reference_seconds * clean.size / crop.size / seconds,
            }
            if case.run_peer and size <= MAX_PEER_SIZE:
                peer_estimate, peer_seconds = _time_method(case.run_peer)
                row |= {
                    "Peer": case.peer_name,
                    "Peer PSNR (dB)": compute_rounded_psnr(clean, peer_estimate),
                    "Peer / ours": peer_seconds / seconds,
                }
            rows.append(row)
    return Table(
        title="Python functions: quality and time on the same input",
        data=f"{MOSAIC_DESCRIPTION} The degradations are 50% missing pixels, noise of sigma "
        f"{SIGMA}, 10% salt and pepper, `{KERNEL}` with noise of sigma 2.55, bicubic "
        "downsampling by 2 (the size is the result's), and a sampling ratio of 30%.",
        protocol=f"Default arguments, with the models loaded. Elapsed time: the median of "
        f"{REPEAT_COUNT} calls, or one call if it exceeds {MAX_REPEATED_SECONDS} s. A ratio "
        "above 1 means that trapfold is faster.",
        peer=f"BM3D is given sigma, and the Wiener filter has a balance of {WIENER_BALANCE}. The "
        "reference network is the 54 convolutions of ISTA-Net+ in eager float32 PyTorch: "
        f"{1e3 * reference_seconds:.0f} ms at {CROP_SIZE}², scaled by the pixel count.",
        rows=rows,
        formats={"Time (ms)": ",.0f", "Reference / ours": ".1f", "Peer / ours": ".3g"},
    )


def tabulate_small_masks(data, sizes=(256, 1024)):
    rows = []
    for size in sizes:
        clean = _build_mosaic(data, size)
        indices = {
            "a hole of 24²": np.s_[100:124, 100:124],
            "a scratch of 200×3": np.s_[120:123, 20:220],
            "10 pixels": tuple(create_generator(0).integers(size, size=(2, 10))),
        }
        for name, index in indices.items():
            missing = np.zeros((size, size), bool)
            missing[index] = True
            masked = clean * ~missing[..., None]
            methods = [
                partial(f, masked, missing) for f in (trapfold.inpaint, peers.inpaint_biharmonic)
            ]
            psnr, peer_psnr = (compute_rounded_psnr(clean, method()) for method in methods)
            seconds, peer_seconds = measure_median_times(*methods, repeat_count=REPEAT_COUNT)
            rows.append(
                {
                    "Size": f"{size}²",
                    "Missing": name,
                    "Gain (dB)": psnr - peer_psnr,
                    "Time (ms)": 1e3 * seconds,
                    "Peer / ours": peer_seconds / seconds,
                }
            )
    return Table(
        title="Inpainting small masks",
        data=MOSAIC_DESCRIPTION,
        protocol=f"The gain is over the peer. Elapsed time: the median of {REPEAT_COUNT} calls.",
        peer="scikit-image's `inpaint_biharmonic`.",
        rows=rows,
        formats={"Gain (dB)": "+.2f", "Time (ms)": ",.0f"},
    )


def tabulate_mri(data):
    import sigpy

    kspace = np.load(data / "mri" / "multicoil" / "brain_8coil_full.npz")["kspace"]
    maps = peers.estimate_espirit_maps(kspace)
    reference = abs((maps.conj() * sigpy.ifft(kspace, axes=(1, 2))).sum(0))
    undersampled = kspace * trapfold.mri_mask(reference.shape, "lines", 3)
    methods = {
        "`reconstruct_mri`": partial(trapfold.reconstruct_mri, undersampled, maps=maps),
        "SigPy": partial(peers.reconstruct_l1_wavelet, undersampled, maps, 2e-3),
    }
    durations = measure_median_times(*methods.values(), repeat_count=3)
    return Table(
        title="MRI: quality and time on the same input",
        data="The 8-coil brain scan, 230×180, with random lines at an acceleration of 3.",
        protocol="Both methods are given the ESPIRiT maps. Magnitudes are scored against the "
        "fully sampled image. Elapsed time: the median of 3 calls.",
        peer="SigPy's `L1WaveletRecon`, with a weight of 0.002 times the image's peak.",
        rows=[
            {
                "Method": name,
                "PSNR (dB)": compute_rounded_psnr(reference, abs(reconstruct())),
                "Time (ms)": 1e3 * seconds,
            }
            for (name, reconstruct), seconds in zip(methods.items(), durations, strict=True)
        ],
        formats={"Time (ms)": ",.0f"},
    )


def tabulate_speech(data):
    path = min((data / "speech" / "test").glob("*.flac"))
    clip, sample_rate = soundfile.read(path, dtype="float32")
    recover = partial(trapfold.recover, trapfold.sense(clip, 0.25, sample_rate=sample_rate))
    (seconds,) = measure_median_times(recover, repeat_count=REPEAT_COUNT)
    return Table(
        title="Speech recovery: quality and time on the same input",
        data="The first clip of `speech/test`, at a ratio of 25%.",
        protocol=f"Elapsed time: the median of {REPEAT_COUNT} calls.",
        peer="",
        rows=[
            {
                "Duration (s)": len(clip) / sample_rate,
                "SNR (dB)": compute_snr(clip, recover()),
                "Time (ms)": 1e3 * seconds,
            }
        ],
        formats={"Duration (s)": ".1f", "Time (ms)": ",.0f"},
    )


def tabulate_commands(data, sizes=(256, 1024), tasks=tuple(CASE_BUILDERS)):
    rows = []
    for task in tasks:
        row = {"Task": task}
        for size in sizes:
            case = CASE_BUILDERS[task](_build_mosaic(data, size))
            row[f"{size}²"] = _time_command(f"{case.command} -o output.png", case.input_files)
        rows.append(row)
    return Table(
        title="Whole commands: seconds",
        data="The inputs of the Python functions above, with images as 8-bit PNG.",
        protocol="One run, from the start of the interpreter to the written file.",
        peer="",
        rows=rows,
        formats={f"{size}²": ".1f" for size in sizes},
    )


def tabulate_directory(data, file_count=200, file_size=128):
    crops = [crop_centre(crop, file_size) for crop in _read_crops(data)]
    clean = np.resize(crops, (file_count, *crops[0].shape))
    shot_noise = SHOT_GAIN * create_generator(0).poisson(clean / SHOT_GAIN)
    white_noise = add_gaussian_noise(clean, SIGMA)
    batch = torch.from_numpy((shot_noise[:BATCH_SIZE] - 128) / 64).float().movedim(3, 1)
    network = partial(trapfold.load("denoise-blind"), BlindInputs(batch, torch.ones_like(batch)))
    rows = []
    for noise, images, option in (
        ("shot", shot_noise, ""),
        ("white", white_noise, f"--sigma {SIGMA}"),
        ("white", white_noise, ""),
    ):
        command = f"denoise inputs -o outputs {option}"
        files = {f"inputs/{index}.png": image for index, image in enumerate(images)}
        startup_seconds = _time_command(command, {"inputs/0.png": images[0]})
        total_seconds = _time_command(command, files)
        with torch.inference_mode():
            (batch_seconds,) = measure_median_times(network, repeat_count=REPEAT_COUNT)
        file_seconds = (total_seconds - startup_seconds) / (file_count - 1)
        rows.append(
            {
                "Noise": noise,
                "Options": option and f"`{option}`",
                "Time (s)": total_seconds,
                "Per file (ms)": 1e3 * file_seconds,
                "Throughput (%)": 100 * batch_seconds / BATCH_SIZE / file_seconds,
            }
        )
    return Table(
        title="`trapfold denoise` on a directory of small files",
        data=f"{file_count} grey PNG files of {file_size}², with shot noise of gain {SHOT_GAIN} or "
        f"white noise of sigma {SIGMA}.",
        protocol="Elapsed time of one run. The time per file excludes the start-up, which is the "
        "time of the command on one file. White noise of unknown sigma takes two networks.",
        peer=f"The throughput is relative to one network alone, on batches of {BATCH_SIZE} images.",
        rows=rows,
        formats={"Time (s)": ".1f", "Per file (ms)": ".0f", "Throughput (%)": ".0f"},
    )


@cache
def _read_crops(data):
    return [crop_centre(image, CROP_SIZE) for image in read_image_set(data / "images" / "bsd68")]


def _build_mosaic(data, size):
    crop_count = int(np.ceil(size / CROP_SIZE)) ** 2
    crops = np.resize(_read_crops(data), (crop_count, CROP_SIZE, CROP_SIZE))
    return montage(crops)[:size, :size, None]


def _time_method(method):
    estimate, seconds = time_call(method)
    if seconds < MAX_REPEATED_SECONDS:
        (seconds,) = measure_median_times(method, repeat_count=REPEAT_COUNT)
    return estimate, seconds


def _time_command(command, input_files):
    with tempfile.TemporaryDirectory() as directory:
        for name, content in input_files.items():
            path = Path(directory, name)
            path.parent.mkdir(exist_ok=True)
            if isinstance(content, trapfold.Measurements):
                content.save(path)
            else:
                pixels = content.squeeze().round().clip(0, 255).astype(np.uint8)
                imsave(path, pixels, check_contrast=False)
        return measure_command(command.split(), Path(directory)).seconds
