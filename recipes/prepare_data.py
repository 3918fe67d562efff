"""Write `photos` and `mr_head` from the sources in README.md, and add text pages to `shapes`.

python recipes/prepare_data.py SOURCE_DIRECTORY OUTPUT_DIRECTORY
"""

import string
import sys
from pathlib import Path

import matplotlib
import nibabel
import numpy as np
import pydicom
from PIL import Image, ImageDraw, ImageFont

# Directory: (long side after downscaling, or None; crop height and width).
PHOTO_SETS = {
    "cid22": (None, 512, 512),
    "clic2025": (1600, 1024, 1280),
    "mint_photos": (1280, 640, 704),
}
FONTS = [
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "STIXGeneralItalic",
]
MIN_GRADIENT = 2.0  # Mean absolute difference of neighbouring pixels, out of 255.


def write_photos(source: Path, output: Path, rng: np.random.Generator) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for name, (long_side, height, width) in PHOTO_SETS.items():
        for index, path in enumerate(sorted((source / name).iterdir())):
            image = Image.open(path)
            if long_side:
                image.thumbnail((long_side, long_side), Image.Resampling.LANCZOS, reducing_gap=2.0)
            pixels = np.array(image.convert("RGB"))
            corners = rng.integers(
                0, np.maximum(1, np.subtract(pixels.shape[:2], (height, width))), (3, 2)
            )
            crops = [pixels[top : top + height, left : left + width] for top, left in corners]
            gradients = [np.abs(np.diff(crop[::4, :, 1].astype(np.int16))).mean() for crop in crops]
            if long_side is None or max(gradients) > MIN_GRADIENT:
                crop = Image.fromarray(crops[np.argmax(gradients)])
                crop.save(
                    output / f"{name}_{index:04}.jpg", quality=97, subsampling=0, optimize=True
                )


def write_slice(plane: np.ndarray, zoom: tuple[float, float], path: Path) -> None:
    """Resample, centre on 256x256 and scale to 8 bits. Nearly empty slices are skipped."""
    size = [round(side * factor) for side, factor in zip(plane.shape, zoom, strict=True)]
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32)).resize(
        size[::-1], Image.Resampling.LANCZOS
    )
    left, top = (image.width - 256) // 2, (image.height - 256) // 2
    pixels = np.array(image.crop((left, top, left + 256, top + 256)))
    pixels = (pixels / max(np.percentile(pixels, 99.97), 1e-9)).clip(0, 1)
    if (pixels > 0.15).mean() > 0.12 and np.median(pixels[:24, :24]) < 0.1:
        Image.fromarray((pixels * 255).round().astype(np.uint8)).save(path)


def write_volume(volume: np.ndarray, spacing: list[float], name: str, output: Path) -> None:
    """Write slices along each axis with an in-plane spacing up to 1.3 mm, at about 1 mm."""
    for axis in range(3):
        in_plane = [step for other, step in enumerate(spacing) if other != axis]
        if max(in_plane) > 1.3:
            continue
        zoom = tuple(1.0 if step > 0.8 else step / 0.92 for step in in_plane)
        count = min(volume.shape[axis], 56)
        for index in np.unique(np.linspace(0.12, 0.88, count) * volume.shape[axis] // 1).astype(
            int
        ):
            write_slice(volume.take(index, axis), zoom, output / f"{name}_{axis}_{index:03}.png")


def write_mr_slices(source: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    for directory in sorted(source.glob("mri_head_t1_*")):
        files = sorted(
            map(pydicom.dcmread, directory.iterdir()), key=lambda file: int(file.InstanceNumber)
        )
        spacing = [float(files[0].SliceThickness), *map(float, files[0].PixelSpacing)]
        write_volume(
            np.stack([file.pixel_array for file in files]), spacing, directory.name, output
        )
    for path in sorted((source / "mri_head_nifti").iterdir()):
        volume = nibabel.load(path)
        write_volume(
            volume.get_fdata().squeeze(),
            list(volume.header.get_zooms()[:3]),
            path.name.split(".")[0],
            output,
        )


def write_text_pages(output: Path, rng: np.random.Generator, count: int = 24) -> None:
    """Pages of random words in several fonts and sizes, mostly dark on light."""
    output.mkdir(parents=True, exist_ok=True)
    font_directory = Path(matplotlib.get_data_path(), "fonts/ttf")
    letters = list(
        string.ascii_lowercase * 4 + string.ascii_uppercase + string.digits + ".,-()" + " " * 26
    )
    for index in range(count):
        background, ink = rng.integers(215, 256), rng.integers(0, 60)
        page, top = Image.new("L", (768, 768), int(background)), 0
        while top < 768:
            font = ImageFont.truetype(
                font_directory / f"{rng.choice(FONTS)}.ttf", int(rng.integers(20, 64))
            )
            for _ in range(rng.integers(2, 6)):
                ImageDraw.Draw(page).text(
                    (0, top), "".join(rng.choice(letters, 90)), int(ink), font
                )
                top += int(font.size * 1.3)
        page.resize((384, 384), Image.Resampling.BOX).save(output / f"text_{index:02}.png")


if __name__ == "__main__":
    source_directory, output_directory = map(Path, sys.argv[1:])
    write_text_pages(output_directory / "shapes", np.random.default_rng(0))
    write_mr_slices(source_directory, output_directory / "mr_head")
    write_photos(source_directory, output_directory / "photos", np.random.default_rng(0))
