"""Peak memory of whole commands on large inputs, and the effect of tiling on quality."""

import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import skimage.data
import soundfile
import tifffile

from benchmarks.harness.images import add_gaussian_noise, compute_rounded_psnr, create_generator
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_command
from benchmarks.performance.speed import CASE_BUILDERS
from trapfold.signal import tiling

SAMPLE_RATE = 16_000
# The commands of a task run in order, in one directory, on the files of `_write_image_inputs`.
IMAGE_COMMANDS = {
    "denoise": ["denoise noisy.tif -o output.tif"],
    "denoise float32": ["denoise float32.tif -o output.tif"],
    "inpaint": ["inpaint clean.tif --mask mask.tif -o output.tif"],
    "deblur": ["deblur noisy.tif --kernel gaussian:1.6 -o output.tif"],
    "upscale": ["upscale half.tif --factor 2 -o output.tif"],
    "sensing": ["sense clean.tif --ratio 0.3 -o values.npz", "recover values.npz -o output.tif"],
}
AUDIO_COMMANDS = ["sense input.wav --ratio 0.25 -o values.npz", "recover values.npz -o output.wav"]


def tabulate_images(data, tasks=tuple(IMAGE_COMMANDS), shape=(4000, 6000)):
    write_inputs = partial(_write_image_inputs, shape=shape)
    return Table(
        title=f"Peak memory at {np.prod(shape) / 1e6:.3g} megapixels",
        data=f"scikit-image's `coffee`, repeated to {shape[1]}×{shape[0]}, as RGB TIFF, in 8 "
        "bits unless the task says otherwise. The size is that of the result.",
        protocol="Peak resident memory of the whole command.",
        peer="",
        rows=[
            {"Task": task} | row
            for task in tasks
            for row in _measure_commands(IMAGE_COMMANDS[task], write_inputs)
        ],
    )


def tabulate_audio(data, durations=(5, 60)):
    return Table(
        title="Peak memory for recordings",
        data=f"White noise at {SAMPLE_RATE} Hz, as 16-bit mono WAV, at a ratio of 25%.",
        protocol="Peak resident memory of the whole command.",
        peer="",
        rows=[
            {"Duration (min)": minutes} | row
            for minutes in durations
            for row in _measure_commands(AUDIO_COMMANDS, partial(_write_audio, minutes=minutes))
        ],
    )


def tabulate_tiling(data, size=800):
    clean = _repeat_photograph((size, size))[..., 1:2]
    rows = []
    for task, build_case in CASE_BUILDERS.items():
        restore = build_case(clean).restore
        tiled_psnr = compute_rounded_psnr(clean, restore())
        with patch.object(tiling, "_split_axis") as split_axis:
            split_axis.side_effect = lambda length, *_: [(0, length)]
            untiled_psnr = compute_rounded_psnr(clean, restore())
        split_axis.assert_called()  # Otherwise the two runs would be the same computation.
        rows.append({"Task": task, "Tiled": tiled_psnr, "Untiled": untiled_psnr})
    return Table(
        title="Tiling: PSNR in dB",
        data=f"The green channel of scikit-image's `coffee`, repeated to {size}², with the "
        "degradations of the speed benchmark.",
        protocol="The network runs on its default tiles, and then on the whole image.",
        peer="",
        rows=rows,
        formats=dict.fromkeys(("Tiled", "Untiled"), ".3f"),
    )


def _measure_commands(commands, write_inputs):
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory))
        for arguments in map(str.split, commands):
            _, peak = measure_command(arguments, Path(directory))
            yield {"Command": f"`{arguments[0]}`", "Peak (GB)": peak}


def _repeat_photograph(shape):
    photograph = skimage.data.coffee()
    rows, columns = (np.arange(shape[axis]) % photograph.shape[axis] for axis in (0, 1))
    return photograph[np.ix_(rows, columns)]


def _write_image_inputs(directory, shape):
    clean = _repeat_photograph(shape)
    (noisy,) = add_gaussian_noise([clean], 10)
    images = {
        "clean": clean,
        "noisy": noisy.round().clip(0, 255).astype(np.uint8),
        "float32": noisy.astype(np.float32),
        "mask": create_generator(0).random(shape) < 0.5,
        "half": clean[::2, ::2],
    }
    for name, image in images.items():
        tifffile.imwrite(
            directory / f"{name}.tif", image, photometric="rgb" if image.ndim == 3 else None
        )


def _write_audio(directory, minutes):
    samples = np.random.default_rng(0).normal(0, 0.1, round(minutes * 60 * SAMPLE_RATE))
    soundfile.write(directory / "input.wav", samples, SAMPLE_RATE)
