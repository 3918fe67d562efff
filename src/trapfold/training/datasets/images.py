"""Training data from directories of images."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trapfold.core.devices import copy_to_device
from trapfold.core.errors import InputError
from trapfold.io.images import SUFFIXES, read_reference_pages
from trapfold.io.paths import find_input_files
from trapfold.signal.metrics import is_constant
from trapfold.signal.normalisation import Normalisation
from trapfold.training.datasets.split import VALIDATION_INTERVAL, split_validation
from trapfold.training.datasets.spool import spool_to_disk

MIN_IMAGE_SIZE = 16
VALIDATION_SIZE = 256
COLOUR_BATCH_FRACTION = 0.4
LUMA_WEIGHTS = 0.299, 0.587, 0.114


class ImageDataset:
    """Random crops for training, and held-out files for validation. Constant pages are skipped."""

    def __init__(
        self,
        directories: Sequence[Path],
        suffixes: Collection[str] = SUFFIXES,
        read_pages: Callable[[Path], list[NDArray[Any]]] = read_reference_pages,
    ) -> None:
        paths = dict.fromkeys(path.resolve() for path, _ in find_input_files(directories, suffixes))
        groups = spool_to_disk(filter(None, (_select_pages(read_pages(p), p) for p in paths)))
        if len(groups) < VALIDATION_INTERVAL:  # Too few files to hold out a whole stack.
            groups = [[page] for group in groups for page in group]
        if len(groups) < 2:
            raise InputError(
                "training needs two images that are not constant, as one is held out for "
                f"validation; got {len(groups)}"
            )
        held_out, self.images = split_validation(groups)
        self.validation = [_crop_for_validation(image) for image in held_out]
        self.normalisations = [Normalisation.from_range(image) for image in self.images]
        self.has_colour = any(image.shape[2] == 3 for image in self.images)
        self.file_count = len(paths)

    def sample_crops(
        self, crop_count: int, size: int, rng: Generator, *, colour: bool, device: torch.device
    ) -> Tensor:
        """Return a batch in [0, 1]: grey or, at times and if `colour` is true, RGB."""
        is_rgb = colour and rng.random() < COLOUR_BATCH_FRACTION
        sample = self._sample_rgb_crop if is_rgb else self._sample_grey_crop
        return torch.stack([sample(size, rng, device) for _ in range(crop_count)])

    def _sample_grey_crop(self, size: int, rng: Generator, device: torch.device) -> Tensor:
        crop = self._sample_crop(size, rng, device)
        if len(crop) == 1:
            return crop
        return torch.stack(
            [w * plane for w, plane in zip(LUMA_WEIGHTS, crop[:, None], strict=True)]
        ).sum(0)

    def _sample_rgb_crop(self, size: int, rng: Generator, device: torch.device) -> Tensor:
        if rng.random() < 0.04:  # Independent channels, as in fluorescence microscopy.
            return torch.cat([self._sample_grey_crop(size, rng, device) for _ in range(3)])
        crop = self._sample_crop(size, rng, device).expand(3, -1, -1)
        return torch.stack([crop[c] for c in rng.permutation(3)]) if rng.random() < 0.2 else crop

    def _sample_crop(self, size: int, rng: Generator, device: torch.device) -> Tensor:
        """Slice on the host, where the data may be memory-mapped, and augment on `device`."""
        index = rng.integers(len(self.images))
        image = self.images[index]
        side = size if rng.random() < 0.4 else round(size * 2 ** rng.uniform(-0.8, 1.1))
        side = min(side, max(size, min(image.shape[:2])))
        top, left = (rng.integers(max(1, extent - side + 1)) for extent in image.shape[:2])
        window = image[top : top + side, left : left + side]
        if window.shape[:2] != (side, side):
            window = np.pad(
                window, [(0, side - n) for n in window.shape[:2]] + [(0, 0)], "symmetric"
            )
        crop = copy_to_device(self.normalisations[index].apply_to_array(window), device).movedim(
            2, 0
        )
        if side != size:
            crop = functional.interpolate(crop[None], size, mode="bicubic", antialias=True)[0]
        crop = crop.flip([axis for axis in (1, 2) if rng.random() < 0.5])
        crop = crop.mT if rng.random() < 0.5 else crop
        return 1 - crop if rng.random() < 0.1 else crop


def _select_pages(pages: list[NDArray[Any]], path: Path) -> list[NDArray[Any]]:
    if min(pages[0].shape[:2]) < MIN_IMAGE_SIZE:
        raise InputError(
            f"{path}: a training image needs sides of at least {MIN_IMAGE_SIZE} pixels, "
            f"got shape={pages[0].shape[:2]}"
        )
    return [page for page in pages if not is_constant(page)]


def _crop_for_validation(image: NDArray[Any]) -> NDArray[Any]:
    """Return the centre of `image`, or all of it if the centre is constant."""
    top, left = (max(0, extent - VALIDATION_SIZE) // 2 for extent in image.shape[:2])
    centre = image[top : top + VALIDATION_SIZE, left : left + VALIDATION_SIZE]
    return image if is_constant(centre) else centre.copy()
