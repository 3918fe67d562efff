"""Training data from directories of audio files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.devices import copy_to_device
from trapfold.core.errors import InputError
from trapfold.io.audio import SUFFIXES, read_reference_audio
from trapfold.io.paths import find_input_files
from trapfold.training.datasets.split import split_validation
from trapfold.training.datasets.spool import spool_to_disk

CLIP_STD = 0.03  # This puts the floor of the `last` loss 16 dB below the signal.
VALIDATION_SAMPLE_COUNT = 160_000
# The fractions of crops that are resampled: strongly, as for other sample rates, and at all.
WIDE_RESAMPLING_FRACTION = 0.1
RESAMPLING_FRACTION = 0.5


class AudioDataset:
    """Random excerpts for training, and held-out files for validation. Silence is skipped."""

    has_colour = False

    def __init__(self, directories: Sequence[Path]) -> None:
        paths = dict.fromkeys(path.resolve() for path, _ in find_input_files(directories, SUFFIXES))
        groups = spool_to_disk(filter(None, map(_read_channels, paths)))
        if len(groups) < 2:
            raise InputError(
                "training needs two files that are not silent, as one is held out for "
                f"validation; got {len(groups)}"
            )
        held_out, self.clips = split_validation(groups)
        self.validation = [clip[None, :VALIDATION_SAMPLE_COUNT, None] for clip in held_out]
        lengths = np.array([len(clip) for clip in self.clips])
        self.probabilities = lengths / lengths.sum()
        self.file_count = len(paths)

    def sample_crops(
        self, crop_count: int, size: int, rng: Generator, *, colour: bool, device: torch.device
    ) -> Tensor:
        crops = [self._sample_crop(size, rng, device) for _ in range(crop_count)]
        return torch.stack(crops)[:, None, None]

    def _sample_crop(self, size: int, rng: Generator, device: torch.device) -> Tensor:
        clip = self.clips[rng.choice(len(self.clips), p=self.probabilities)]
        choice = rng.random()
        is_wide = choice < WIDE_RESAMPLING_FRACTION
        octaves = rng.uniform(-1.6, 1) if is_wide else rng.uniform(-0.25, 0.25)
        length = 64 * round(size * 2**octaves / 64) if choice < RESAMPLING_FRACTION else size
        start = rng.integers(max(1, len(clip) - length + 1))
        spectrum = torch.fft.rfft(copy_to_device(clip[start : start + length], device), length)
        return torch.fft.irfft(spectrum, size) * float(rng.choice([-1, 1]) * size / length)


def _read_channels(path: Path) -> list[NDArray[Any]]:
    channels = read_reference_audio(path)[0][0].T
    return [np.asarray(c / c.std() * CLIP_STD, np.float32) for c in channels if np.ptp(c)]
