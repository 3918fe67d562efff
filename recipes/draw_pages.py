"""Draw the images that the denoisers must not change: `pages` of text and line art, and `dithered`.

python recipes/draw_pages.py PHOTO_DIRECTORY OUTPUT_DIRECTORY
"""

import string
import sys
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

PAGE_COUNT, PAGE_SIZE = 70, 320
DITHERED_COUNT = 60
FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "STIXGeneralItalic",
    "cmr10",
)
LETTERS = list(
    string.ascii_lowercase * 4 + string.ascii_uppercase + string.digits + ".,-()" + " " * 26
)
BAYER_MATRIX = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])


def sample_font(size, rng):
    path = Path(matplotlib.get_data_path(), "fonts/ttf", f"{rng.choice(FONTS)}.ttf")
    return ImageFont.truetype(path, int(size))


def draw_text(drawing, zoom, sample_ink, rng):
    top = 0
    while top < PAGE_SIZE * zoom:
        font, ink = sample_font(int(7 * 4 ** rng.random()) * zoom, rng), sample_ink()
        for _ in range(rng.integers(2, 7)):
            drawing.text((0, top), "".join(rng.choice(LETTERS, 95)), ink, font)
            top += int(font.size * 1.3)


def draw_line_art(drawing, zoom, sample_ink, rng):
    for _ in range(rng.integers(8, 90)):
        points = rng.uniform(-0.1, 1.1, (2, 2)) * PAGE_SIZE * zoom
        box, ink = [*points.min(0), *points.max(0)], sample_ink()
        width = int(rng.choice([1, 1, 2, 3]))
        match rng.integers(7):
            case 0:
                drawing.rectangle(box, sample_ink() if rng.random() < 0.2 else None, ink, width)
            case 1:
                drawing.ellipse(box, None, ink, width)
            case 2:
                drawing.line(points.ravel().tolist(), ink, width)
            case 3:
                steps = rng.normal(0, 4, (40, 2)) + rng.normal(0, 3, 2)
                drawing.line((points[0] + steps.cumsum(0)).ravel().tolist(), ink, width)
            case 4:
                spacing, direction = rng.integers(2, 8) * zoom, rng.normal(0, 25, 2)
                for start in points[0] + np.arange(12)[:, None] * [spacing, 0]:
                    drawing.line([*start, *(start + direction)], ink)
            case 5:
                drawing.point((points[0] + rng.normal(0, 20, (30, 2))).ravel().tolist(), ink)
            case _:
                font = sample_font(rng.integers(8, 20) * zoom, rng)
                drawing.text(tuple(points[0]), "".join(rng.choice(LETTERS, 9)), ink, font)


def draw_page(index, rng):
    zoom, is_colour = int(rng.choice([1, 1, 2])), rng.random() < 0.4

    def sample_ink():
        grey = int(rng.integers(60)) * (index % 3 == 0)
        return tuple(rng.integers(0, 220, 3).tolist()) if is_colour else (grey,) * 3

    background = 255 if rng.random() < 0.6 else int(rng.integers(190, 256))
    page = Image.new("RGB", (PAGE_SIZE * zoom,) * 2, (background,) * 3)
    drawing = ImageDraw.Draw(page)
    drawing.fontmode = "1" if rng.random() < 0.25 else "L"
    (draw_line_art if index % 2 else draw_text)(drawing, zoom, sample_ink, rng)
    return page.resize((PAGE_SIZE, PAGE_SIZE), Image.Resampling.BOX)


def dither_photo(photo, index, rng):
    """Dither a 256x256 RGB `photo` by error diffusion or, for every sixth index, a Bayer matrix."""
    match index % 6:
        case 0 | 1:
            return photo.convert("1")
        case 2:
            return photo.quantize(palette=photo.quantize(int(rng.choice([8, 16, 32]))))
        case 3:
            grey = photo.convert("L").convert("RGB")
            return grey.quantize(palette=grey.quantize(int(rng.choice([3, 4, 8]))))
        case 4:
            step = 255 / rng.choice([1, 3, 5])
            thresholds = (np.tile(BAYER_MATRIX, (64, 64))[..., None] + 0.5) / 16
            return Image.fromarray(np.uint8(np.floor(np.array(photo) / step + thresholds) * step))
        case _:
            return photo.convert("P")


if __name__ == "__main__":
    photo_directory, output_directory = map(Path, sys.argv[1:])
    generator = np.random.default_rng(0)
    for name in ("pages", "dithered"):
        (output_directory / name).mkdir(parents=True)
    for page_index in range(PAGE_COUNT):
        draw_page(page_index, generator).save(output_directory / f"pages/{page_index:03}.png")
    for photo_index, photo_path in enumerate(
        sorted(photo_directory.iterdir())[::6][:DITHERED_COUNT]
    ):
        crop = Image.open(photo_path).convert("RGB").crop((30, 30, 286, 286))
        output_path = output_directory / f"dithered/{photo_index:03}.png"
        dither_photo(crop, photo_index, generator).save(output_path)
