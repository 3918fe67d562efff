"""Images, MRI scans and audio: how each is read, cropped for training, scored and drawn.

A signal is (height, width, channels). Audio has a height of 1.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from trapfold.io import audio, figures, images, mri
from trapfold.signal import metrics
from trapfold.training.datasets.audio import AudioDataset
from trapfold.training.datasets.images import ImageDataset

type Signal = NDArray[Any]


class TrainingData(Protocol):
    validation: list[Signal]
    has_colour: bool
    file_count: int

    def sample_crops(
        self, crop_count: int, size: int, rng: Generator, *, colour: bool, device: torch.device
    ) -> Tensor:
        """Return a (crop_count, channels, height, width) batch on `device`."""


class Modality(NamedTuple):
    suffixes: tuple[str, ...]
    read_references: Callable[[Path], list[Signal]]
    load_dataset: Callable[[Sequence[Path]], TrainingData]
    score_name: str
    compute_score: Callable[[Signal, Signal], float]
    compute_metrics: Callable[[Signal, Signal], dict[str, float]]
    protocol: str
    draw_signals: Callable[[Path, Mapping[str, Signal], Signal], None]


IMAGES = Modality(
    images.SUFFIXES,
    images.read_reference_pages,
    ImageDataset,
    "PSNR",
    metrics.compute_psnr,
    metrics.compute_image_metrics,
    metrics.IMAGE_PROTOCOL,
    figures.draw_panels,
)
SCANS = IMAGES._replace(
    suffixes=mri.CLEAN_SUFFIXES,
    read_references=mri.read_reference_slices,
    load_dataset=partial(
        ImageDataset, suffixes=mri.CLEAN_SUFFIXES, read_pages=mri.read_reference_slices
    ),
    draw_signals=figures.draw_errors,
)
AUDIO = Modality(
    audio.SUFFIXES,
    audio.read_reference_audio,
    AudioDataset,
    "SNR",
    metrics.compute_snr,
    metrics.compute_audio_metrics,
    metrics.AUDIO_PROTOCOL,
    figures.draw_spectrograms,
)
