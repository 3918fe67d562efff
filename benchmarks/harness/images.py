"""Read, degrade and score sets of (height, width, channels) images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trapfold.core.arrays import cast_to_dtype
from trapfold.io.images import read_reference_pages
from trapfold.signal.metrics import compute_psnr

type Image = NDArray[Any]


def read_image_set(directory: Path, pattern: str = "*.png") -> list[Image]:
    """Read the first page of each file that matches `pattern`, in the order of the names."""
    if not (paths := sorted(directory.glob(pattern))):
        raise FileNotFoundError(f"no file matches {pattern!r} in directory={str(directory)!r}")
    return [read_reference_pages(path)[0] for path in paths]


def crop_centre(image: Image, size: int) -> Image:
    top, left = (max(length - size, 0) // 2 for length in image.shape[:2])
    return image[top : top + size, left : left + size]


def create_generator(image_index: int) -> np.random.Generator:
    """Return the random generator that `trapfold evaluate` uses for this image."""
    return np.random.default_rng([0, image_index])


def add_gaussian_noise(images: Sequence[Image], sigma: float) -> list[Image]:
    """Return float images, neither rounded nor clipped."""
    return [
        image + create_generator(index).normal(0, sigma, image.shape)
        for index, image in enumerate(images)
    ]


def add_impulse_noise(images: Sequence[Image], fraction: float) -> list[Image]:
    """Set a `fraction` of the values to 0 or 255, with equal probability."""
    samples = [create_generator(index).random(image.shape) for index, image in enumerate(images)]
    return [
        np.select([sample < fraction / 2, sample > 1 - fraction / 2], np.uint8([0, 255]), image)
        for sample, image in zip(samples, images, strict=True)
    ]


def compute_rounded_psnr(reference: Image, estimate: ArrayLike) -> float:
    """Return the PSNR after `estimate` is rounded and clipped to the dtype of `reference`."""
    values = np.asarray(estimate, float).reshape(reference.shape)
    return compute_psnr(reference, cast_to_dtype(values, reference.dtype))


def compute_mean_psnr(references: Iterable[Image], estimates: Iterable[ArrayLike]) -> float:
    pairs = zip(references, estimates, strict=True)
    return fmean(compute_rounded_psnr(reference, estimate) for reference, estimate in pairs)
