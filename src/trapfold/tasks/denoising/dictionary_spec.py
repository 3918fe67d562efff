"""Training of the dictionary denoisers by the lifted solver, without backpropagation."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapfold.core.devices import copy_to_device
from trapfold.core.errors import InputError
from trapfold.dictionary.lifted import Settings
from trapfold.dictionary.minibatch import MiniBatch
from trapfold.io.paths import find_input_files
from trapfold.noise.levels import compute_patch_statistics
from trapfold.signal.normalisation import normalise_range
from trapfold.signal.patches import extract_patches
from trapfold.tasks.denoising.dictionary import (
    PATCH_SIZE,
    SIGMA,
    DictionaryDenoiser,
    DictionaryDenoiserConfig,
)
from trapfold.tasks.denoising.spec import DENOISE
from trapfold.tasks.spec import TrainingOptions
from trapfold.training.losses import Batch, Loss
from trapfold.training.modalities import IMAGES, Signal

CROP_SIZE = 4 * PATCH_SIZE
RECORRUPTION = 0.5


def simulate_batch(clean: Tensor, rng: Generator) -> Batch:
    rows, noise = _sample_patches_and_noise(clean)
    return _centre_patches(rows + SIGMA * noise, rows)


def simulate_recorrupted_batch(noisy: Tensor, rng: Generator) -> Batch:
    """Inputs and targets have independent noise, so that of the targets averages out."""
    rows, noise = _sample_patches_and_noise(noisy)
    scale = SIGMA / (1 + RECORRUPTION**2) ** 0.5
    return _centre_patches(
        scale * (rows + RECORRUPTION * noise), scale * (rows - noise / RECORRUPTION)
    )


def _sample_patches_and_noise(crops: Tensor) -> tuple[Tensor, Tensor]:
    rows = extract_patches(crops, PATCH_SIZE, PATCH_SIZE)
    return rows, torch.randn_like(rows)


def _centre_patches(inputs: Tensor, targets: Tensor) -> Batch:
    return Batch(inputs, targets).map_tensors(lambda rows: rows - rows.mean(1, keepdim=True))


class NoisyImageDataset:
    """Crops of noisy images, scaled so that their noise has a deviation of 1."""

    has_colour = False

    def __init__(self, directories: Sequence[Path]) -> None:
        files = [file for file, _ in find_input_files(directories, IMAGES.suffixes)]
        self.planes = [
            _normalise_noise(plane, file)
            for file in files
            for page in IMAGES.read_references(file)
            for plane in np.moveaxis(page, 2, 0)
        ]
        self.file_count = len(files)
        self.validation: list[Signal] = []

    def sample_crops(
        self, count: int, size: int, rng: Generator, *, colour: bool, device: torch.device
    ) -> Tensor:
        crops = []
        for index in rng.integers(len(self.planes), size=count):
            top, left = (rng.integers(side - size + 1) for side in self.planes[index].shape)
            crop = self.planes[index][top : top + size, left : left + size]
            crops.append(crop.rot90(int(rng.integers(4))))
        return copy_to_device(torch.stack(crops)[:, None], device)


def _normalise_noise(plane: Signal, path: Path) -> Tensor:
    values = normalise_range(plane)
    sigma = compute_patch_statistics(values).select_white().estimate_sigma()
    if min(plane.shape) < CROP_SIZE or not sigma:
        raise InputError(
            f"{path}: a training image needs white noise and {CROP_SIZE} pixels along each axis, "
            f"got sigma={sigma:.3g} and shape={plane.shape}"
        )
    return values / sigma


class _LiftedLearner:
    """The mini-batch solver. An optimiser stores its learning rate and momentum.

    There is no other state, so a resumed run equals an uninterrupted one.
    """

    def __init__(self, model: DictionaryDenoiser, loss: Loss, learning_rate: float) -> None:
        self.model = model
        self.optimizers = [torch.optim.Optimizer(model.dictionaries, {"lr": learning_rate})]

    def step(self, batch: Batch) -> Tensor:
        (optimizer,), solver = self.optimizers, MiniBatch(self.model.network, Settings())
        pairs = zip(self.model.dictionaries, solver.velocities, strict=True)
        solver.velocities = [optimizer.state[w].setdefault("velocity", zeros) for w, zeros in pairs]
        assert batch.x is not None
        return torch.tensor(solver.step(batch.inputs, batch.x, optimizer.param_groups[0]["lr"]))


DENOISE_DICTIONARY = replace(
    DENOISE,
    training_defaults=TrainingOptions(loss="last", batch=32, rate=1.0),
    losses=("last",),
    crop_size=CROP_SIZE,
    has_crop_option=False,
    create_model=lambda model_class, overrides, data, seed: model_class(
        DictionaryDenoiserConfig(), seed
    ),
    build_learner=_LiftedLearner,
    simulate_batch=simulate_batch,
)
DENOISE_SELF = replace(
    DENOISE_DICTIONARY,
    modality=IMAGES._replace(load_dataset=NoisyImageDataset),
    simulate_batch=simulate_recorrupted_batch,
)
