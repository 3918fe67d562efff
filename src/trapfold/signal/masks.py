"""Random patterns of missing pixels (True = missing), for training and evaluation."""

import string
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from trapfold.core.arrays import Mask
from trapfold.core.devices import copy_to_device
from trapfold.core.errors import InputError
from trapfold.core.validation import parse_description

POOL_SIZE = 2048

type Shape = tuple[int, int]
type Patterns = dict[str, Callable[[Shape, float, Generator], Mask]]
type MaskSampler = Callable[[Shape, Generator], Mask]


def sample_pixel_mask(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Each pixel, independently."""
    return rng.random(shape) < fraction


def sample_line_mask(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Whole rows and columns, as on a faulty sensor."""
    row_weight = rng.random()
    dead_rows = rng.random((shape[0], 1)) < 1 - (1 - fraction) ** row_weight
    dead_columns = rng.random(shape[1]) < 1 - (1 - fraction) ** (1 - row_weight)
    return dead_rows | dead_columns


def sample_scratch_mask(
    shape: Shape, fraction: float, rng: Generator, widths: Shape = (3, 7)
) -> Mask:
    """Curved strokes, with widths in the closed range `widths`."""

    def draw_stroke(drawing: ImageDraw.ImageDraw, centre: NDArray[Any]) -> None:
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.2, 6).cumsum()
        path = rng.uniform(8, 30) * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
        points = (centre + path - path.mean(0)).ravel().tolist()
        drawing.line(points, 1, width=int(rng.integers(widths[0], widths[1] + 1)), joint="curve")

    return _draw_until_covered(shape, fraction, rng, draw_stroke, area=500)


def sample_text_mask(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Words of random letters, 12 to 40 pixels high, plain or bold."""

    def draw_word(drawing: ImageDraw.ImageDraw, centre: NDArray[Any]) -> None:
        letters = "".join(rng.choice(list(string.ascii_letters + string.digits), 5))
        size = int(rng.integers(12, 41))
        bold = int(size > 20 and rng.random() < 0.5)
        drawing.text(tuple(centre), letters, 1, _load_font(size), anchor="mm", stroke_width=bold)

    return _draw_until_covered(shape, fraction, rng, draw_word, area=500)


def sample_hole_mask(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Ellipses and rectangles, up to 48 pixels across."""

    def draw_hole(drawing: ImageDraw.ImageDraw, centre: NDArray[Any]) -> None:
        radii = 2 * 12 ** rng.random() * rng.uniform(0.6, 1, 2)
        (drawing.ellipse if rng.random() < 0.5 else drawing.rectangle)(
            [*centre - radii, *centre + radii], 1
        )

    return _draw_until_covered(shape, fraction, rng, draw_hole, area=400)


def _draw_until_covered(
    shape: Shape,
    fraction: float,
    rng: Generator,
    draw_shape: Callable[[ImageDraw.ImageDraw, NDArray[Any]], None],
    area: float,
) -> Mask:
    """Call `draw_shape`, which covers about `area` pixels, until `fraction` is covered."""
    canvas = Image.new("1", shape[::-1])
    drawing = ImageDraw.Draw(canvas)
    while (deficit := fraction - np.asarray(canvas).mean()) > 0:
        for _ in range(1 + int(deficit * shape[0] * shape[1] / area / 2)):
            draw_shape(drawing, rng.random(2) * shape[::-1])
    return np.array(canvas, np.uint8) > 0


_load_font = cache(ImageFont.load_default)

PATTERNS: Patterns = {
    "pixels": sample_pixel_mask,
    "lines": sample_line_mask,
    "scratches": sample_scratch_mask,
    "text": sample_text_mask,
    "holes": sample_hole_mask,
}


def parse_mask_pattern(description: str, patterns: Patterns = PATTERNS) -> MaskSampler:
    """Parse a `description` such as "pixels:50": a pattern, and the percentage that it covers."""
    forms = [f"{name}:PERCENT" for name in patterns]
    name, (percent,) = parse_description("damage", description, forms)
    if not 1 <= percent <= 99:
        raise InputError(f"damage needs a percentage from 1 to 99, got damage={description!r}")
    return lambda shape, rng: patterns[name](shape, percent / 100, rng)


def sample_from_pool(
    sample_mask: MaskSampler, shape: Shape, rng: Generator, device: torch.device
) -> Tensor:
    """Return one of `POOL_SIZE` masks, each of which is drawn once and then kept on `device`."""
    return _build_pooled_mask(sample_mask, shape, int(rng.integers(POOL_SIZE)), device)


@lru_cache(2 * POOL_SIZE)
def _build_pooled_mask(
    sample_mask: MaskSampler, shape: Shape, seed: int, device: torch.device
) -> Tensor:
    return copy_to_device(sample_mask(shape, np.random.default_rng(seed)).copy(), device)


def sample_training_mask(shape: Shape, rng: Generator) -> Mask:
    """Sample a mask of a random pattern and fraction."""
    choice = rng.random()
    if choice < 0.57:
        return sample_pixel_mask(shape, rng.triangular(0.0, 0.5, 1.0) * 0.96 + 0.01, rng)
    fraction = rng.uniform(0.08, 0.3)
    if choice < 0.65:
        mask = sample_line_mask(shape, 1.5 * fraction, rng)
    elif choice < 0.86:
        mask = sample_scratch_mask(shape, fraction, rng, widths=(1, 9))
    else:
        mask = (sample_text_mask if choice < 0.94 else sample_hole_mask)(shape, fraction, rng)
    return (
        mask | sample_pixel_mask(shape, rng.uniform(0, 0.7), rng) if rng.random() < 0.15 else mask
    )
