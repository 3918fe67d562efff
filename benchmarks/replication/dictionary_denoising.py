"""Gaussian denoising by a deep dictionary (Tan et al., 2024, Tables 2 and 3)."""

import tempfile
from pathlib import Path

import numpy as np

import trapfold
from benchmarks.baselines import peers
from benchmarks.harness.images import add_gaussian_noise, compute_rounded_psnr, read_image_set
from benchmarks.harness.results import Table
from trapfold.training.trainer import Budget
from trapfold.workflows.train import train_model
from trapfold.workflows.training_config import TrainingConfig

PUBLISHED_PSNRS = {
    ("peppers", 25): 30.95,
    ("boat", 25): 28.86,
    ("peppers", 50): 27.93,
    ("boat", 50): 27.93,
}


def tabulate_denoising(data, step_count=2000, self_supervised_step_count=500, case_count=None):
    supervised = _train_model("denoise-dictionary", data / "images" / "train400", step_count)
    rows = []
    for (name, sigma), published in list(PUBLISHED_PSNRS.items())[:case_count]:
        (clean,) = read_image_set(data / "images" / "classic512", f"{name}.png")
        (noisy,) = add_gaussian_noise([clean], sigma)
        with tempfile.TemporaryDirectory() as directory:
            np.save(path := Path(directory, "noisy.npy"), noisy)
            self_supervised = _train_model("denoise-self", path, self_supervised_step_count)
        estimates = {
            "Supervised": trapfold.denoise(noisy, "gaussian", sigma, model=supervised),
            "Self-supervised": trapfold.denoise(noisy, "gaussian", sigma, model=self_supervised),
            "BM3D": peers.denoise_bm3d(noisy, sigma),
        }
        scores = {title: compute_rounded_psnr(clean, each) for title, each in estimates.items()}
        rows.append({"Image": name, "Sigma": sigma} | scores | {"Published": published})
    return Table(
        title="Dictionary denoising: PSNR in dB",
        data="Two images of `classic512`. Its house is not the published rendition.",
        protocol="Patches are 12×12 (published: 8×8) and 2 pixels apart, with 512 soft-thresholded "
        f"codes. `denoise-dictionary` trains for {step_count} steps on `train400`, and "
        f"`denoise-self` for {self_supervised_step_count} steps on the noisy image.",
        peer="BM3D, given sigma; Tan et al. (2024). The published figure for boat at sigma 50 "
        "repeats that for peppers; the variants beside it give 25.92.",
        rows=rows,
    )


def _train_model(task, path, step_count):
    config = TrainingConfig(task, [path], Budget(steps=step_count), seed=0)
    with tempfile.TemporaryDirectory() as directory:
        output, checkpoint = Path(directory, "model"), Path(directory, "checkpoint")
        return train_model(config, output, checkpoint, False, "cpu")[0]
