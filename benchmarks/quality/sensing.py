"""Quality of `recover` with the shipped sensing models, for images and speech."""

from dataclasses import replace
from functools import partial

import numpy as np

import trapfold
from benchmarks.harness.images import compute_mean_psnr, read_image_set
from benchmarks.harness.results import Table
from trapfold.io.audio import read_reference_audio
from trapfold.signal.metrics import compute_snr

PERCENTAGES_BY_SET = {"set11": [1, 4, 10, 20, 30, 40, 50], "bsd68": [10, 30, 50]}
PUBLISHED_PSNRS = {
    "set11": {
        "A-TLADMM-Net": {10: 29.43, 20: 33.35, 30: 36.14, 40: 38.61, 50: 40.89},
        "PRL-PGD+": {10: 31.70, 30: 37.89, 50: 41.78},
    },
    "bsd68": {"A-TLADMM-Net": {10: 27.94, 30: 33.21, 50: 37.41}},
}
NOISY_RATIO = 0.3
SAMPLE_RATE = 16_000
SEGMENT_LENGTH = 800
BOUNDARY_LENGTH = 8


def tabulate_images(data, percentages_by_set=PERCENTAGES_BY_SET):
    rows = []
    for set_name, percentages in percentages_by_set.items():
        images = read_image_set(data / "images" / set_name)
        psnrs_by_method = {"trapfold": {p: _score_ratio(images, p / 100) for p in percentages}} | {
            f"{method}, published": psnrs
            for method, psnrs in PUBLISHED_PSNRS.get(set_name, {}).items()
        }
        rows += [
            {"Set": set_name, "Method": method} | {f"{p}%": psnr for p, psnr in psnrs.items()}
            for method, psnrs in psnrs_by_method.items()
        ]
    return Table(
        title="Image sensing: PSNR in dB, by sampling ratio",
        data="Every image of each set.",
        protocol="`sense`, then `recover`, with one model for all ratios. Results are rounded to "
        "8 bits. Padding to whole blocks adds 17% to the measurements of `bsd68`.",
        peer="Published figures, not rerun: A-TLADMM-Net with 20 layers (An et al., 2024, "
        "Table VI), and PRL-PGD+.",
        rows=rows,
    )


def tabulate_noisy_measurements(data):
    images = [image for image in read_image_set(data / "images" / "set11") if len(image) == 256]
    measurements = [trapfold.sense(image, NOISY_RATIO) for image in images]
    rng = np.random.default_rng(0)
    degradations = {f"noise, sigma {s}": partial(_add_noise, sigma=s, rng=rng) for s in (5, 15)}
    degradations["rounded to 8 bits"] = partial(_quantise, bit_count=8)
    rows = []
    for name, degrade in degradations.items():
        degraded = [degrade(each) for each in measurements]
        rows.append(
            {
                "Measurements": name,
                "`sigma=0`": compute_mean_psnr(
                    images, (trapfold.recover(each, sigma=0) for each in degraded)
                ),
                "True `sigma`": compute_mean_psnr(images, map(trapfold.recover, degraded)),
            }
        )
    return Table(
        title="Image sensing with inexact measurements: PSNR in dB",
        data=f"The {len(images)} images of `set11` that are 256², at a ratio of {NOISY_RATIO:.0%}.",
        protocol="Sigma is in grey levels. Rounding is uniform over the range of the values.",
        peer="",
        rows=rows,
    )


def tabulate_speech(data, clip_count=None):
    paths = sorted((data / "speech" / "test").glob("*.flac"))[:clip_count]
    clips = [read_reference_audio(path)[0].ravel() for path in paths]
    titles = "SNR", "Error at boundaries", "Error step at boundaries"
    rows = []
    for ratio in (0.1, 0.25, 0.4, 0.5):
        scores = np.mean([_score_clip(clip, ratio) for clip in clips], axis=0)
        rows.append({"Ratio": f"{ratio:.0%}"} | dict(zip(titles, scores, strict=True)))
    return Table(
        title="Speech sensing, in dB",
        data=f"{len(clips)} clips of `speech/test`.",
        protocol="Means over clips. The last two columns are relative to the whole clip: the "
        f"error within {BOUNDARY_LENGTH} samples of a segment boundary, and its change across "
        "the boundary. A click would make them positive.",
        peer="",
        rows=rows,
        formats=dict.fromkeys(titles[1:], "+.1f"),
    )


def _score_ratio(images, ratio):
    estimates = (trapfold.recover(trapfold.sense(image, ratio)) for image in images)
    return compute_mean_psnr(images, estimates)


def _add_noise(measurements, sigma, rng):
    return replace(measurements, values=rng.normal(measurements.values, sigma), sigma=sigma)


def _quantise(measurements, bit_count):
    step = np.ptp(measurements.values) / (2**bit_count - 1)
    values = step * np.round(measurements.values / step)
    return replace(measurements, values=values, sigma=step / 12**0.5)


def _score_clip(clip, ratio):
    estimate = trapfold.recover(trapfold.sense(clip, ratio, sample_rate=SAMPLE_RATE))
    error = (estimate - clip)[: len(clip) // SEGMENT_LENGTH * SEGMENT_LENGTH]
    power = np.square(error).reshape(-1, SEGMENT_LENGTH).mean(0)
    boundary_power = np.r_[power[:BOUNDARY_LENGTH], power[-BOUNDARY_LENGTH:]]
    step_power = np.square(np.diff(error))
    boundary_step_power = step_power[SEGMENT_LENGTH - 1 :: SEGMENT_LENGTH]
    ratios = boundary_power.mean() / power.mean(), boundary_step_power.mean() / step_power.mean()
    return compute_snr(clip, estimate), *(10 * np.log10(ratios))
