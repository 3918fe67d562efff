"""Draw training images of overlapping shapes, stripes and lettering.

Landscape photographs show little fabric, print or line art; these images supply them.

    python recipes/draw_shapes.py data/shapes
"""

import string
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy.ndimage import gaussian_filter

IMAGE_COUNT = 70
SIZE = 768  # Drawn at twice the final size, for smooth edges.


def sample_colour(rng):
    return np.clip(rng.uniform(0, 255) + rng.normal(0, rng.choice([8, 40]), 3), 0, 255)


def draw_stripes(shape, rng):
    """Return a wave that bends and changes its period slowly, from a sine to nearly square."""
    rows, columns = np.indices(shape)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.8 else rng.integers(2) * np.pi / 2
    distance = rows * np.cos(angle) + columns * np.sin(angle)
    for _ in range(3):
        row_frequency, column_frequency = rng.normal(0, 0.012, 2)
        distance += rng.exponential(5) * np.sin(
            row_frequency * rows + column_frequency * columns + rng.uniform(0, 7)
        )
    period, sharpness = 5 * 6 ** rng.random(), rng.uniform(0.3, 3)
    return np.tanh(sharpness * np.sin(2 * np.pi * distance / period)) / np.tanh(sharpness)


def draw_surface(shape, rng):
    """Return a shaded fill: plain, striped, woven or noisy."""
    rows, columns = np.indices(shape)
    shade = rng.normal(0, 0.12) * (rows - shape[0] / 2) + rng.normal(0, 0.12) * columns / 2
    choice = rng.random()
    if choice < 0.4:
        shade += rng.uniform(8, 70) * draw_stripes(shape, rng)
    elif choice < 0.52:
        shade += rng.uniform(8, 40) * (draw_stripes(shape, rng) + draw_stripes(shape, rng))
    elif choice < 0.62:
        grain = gaussian_filter(rng.normal(size=shape), rng.uniform(1.5, 6, 2))
        shade += rng.uniform(3, 25) * grain / grain.std()
    return Image.fromarray(np.clip(sample_colour(rng) + shade[..., None], 0, 255).astype(np.uint8))


def draw_outline(size, rng):
    """Return the mask of an ellipse, a rectangle, a polygon, an arc or text."""
    mask = Image.new("L", (size, size))
    drawing = ImageDraw.Draw(mask)
    box = [*rng.uniform(0, 0.3, 2) * size, *rng.uniform(0.7, 1, 2) * size]
    choice = rng.random()
    if choice < 0.25:
        drawing.ellipse(box, 255)
    elif choice < 0.45:
        drawing.rectangle(box, 255)
    elif choice < 0.65:
        drawing.polygon((rng.random(2 * rng.integers(3, 6)) * size).tolist(), 255)
    elif choice < 0.87:
        drawing.arc(box, rng.uniform(0, 360), rng.uniform(0, 360), 255, int(rng.integers(2, 10)))
    else:
        words = rng.choice(list(string.ascii_letters + " " * 8), (12, 40))
        font = ImageFont.load_default(int(rng.integers(20, 70)))
        drawing.text((0, 0), "\n".join(map("".join, words)), 255, font)
    return mask.rotate(rng.uniform(0, 360)) if rng.random() < 0.5 else mask


def draw_image(rng):
    canvas = draw_surface((SIZE, SIZE), rng)
    for size in sorted((50 * 9 ** rng.random(rng.integers(40, 110))).astype(int), reverse=True):
        corner = tuple((rng.integers(0, SIZE, 2) - size // 2).tolist())
        canvas.paste(draw_surface((size, size), rng), corner, draw_outline(int(size), rng))
    canvas = canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
    pixels = np.array(canvas.resize((SIZE // 2, SIZE // 2), Image.Resampling.LANCZOS), float)
    pixels += rng.normal(0, max(0, rng.uniform(-1, 3)), (*pixels.shape[:2], 1))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True)
    for index in range(IMAGE_COUNT):
        draw_image(np.random.default_rng(index)).save(output_directory / f"{index:03}.png")
