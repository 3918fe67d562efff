"""Single-coil MRI of real-valued images (An et al., 2024, Table IX)."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

import trapfold
from benchmarks.harness.images import compute_mean_psnr, read_image_set
from benchmarks.harness.results import Table
from benchmarks.replication.training import compute_mean_layer_loss, train_network
from benchmarks.replication.variants import CONVOLUTIONAL_CONFIGS
from trapfold.tasks.mri.simulation import simulate_batch
from trapfold.tasks.registry import get_model_class, get_spec
from trapfold.tasks.spec import TrainingOptions
from trapfold.training.trainer import Budget

PUBLISHED_PSNRS = {
    "ELADMM-Net": 38.31,
    "A-ELADMM-Net": 38.40,
    "TLADMM-Net": 38.72,
    "A-TLADMM-Net": 38.78,
}


def tabulate_radial(data, step_count=200, image_count=None):
    spec = replace(
        get_spec("mri"),
        training_defaults=TrainingOptions("layers", 2, 0.006),
        crop_size=64,
        simulate_batch=partial(simulate_batch, is_real=True),
    )
    dataset = spec.modality.load_dataset([data / "mri" / "brain_train"])
    images = read_image_set(data / "mri" / "brain_test")[:image_count]
    (unshifted_mask,) = read_image_set(data / "mri" / "masks", "radial_20.png")
    mask = np.fft.fftshift(unshifted_mask[..., 0])
    rows = []
    for name, config in CONVOLUTIONAL_CONFIGS.items():
        torch.manual_seed(0)
        model = spec.create_model(get_model_class("mri"), config, dataset, 0)
        train_network(model, spec, dataset, compute_mean_layer_loss, Budget(steps=step_count))
        estimates = (
            trapfold.reconstruct_mri(_compute_kspace(image), mask, real=True, model=model)
            for image in images
        )
        psnr = compute_mean_psnr(images, estimates)
        rows.append({"Network": name, "Measured": psnr, "Published": PUBLISHED_PSNRS[name]})
    return Table(
        title="MRI networks after a short training: PSNR in dB",
        data="`brain_test` with the radial mask of 20%, after training on `brain_train`.",
        protocol=f"Each has the transform prior and 10 layers, and trains from scratch for "
        f"{step_count} steps of two 64² crops, with all mask patterns.",
        peer="An et al. (2024), Table IX, after full training on the test set's own kind of data.",
        rows=rows,
    )


def _compute_kspace(image):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image[..., 0]), norm="ortho"))
