"""`trapfold demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trapfold.cli.common import Device, Force, stdout

FILE_NAMES = ("photo.png", "mask.png", "restored.png", "comparison.png")


def run_demo(
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A directory.", show_default="demo, or demo-2 if that exists"
        ),
    ] = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Degrade a sample photo, restore it, and draw the two side by side."""
    import numpy as np
    from skimage import data

    from trapfold.io import figures
    from trapfold.io.images import write_image
    from trapfold.io.images.image_file import ImageFile
    from trapfold.io.paths import check_output_paths, choose_output_directory
    from trapfold.signal import masks
    from trapfold.signal.metrics import compute_psnr
    from trapfold.tasks.inpainting.api import inpaint

    output_directory = output or choose_output_directory("demo", force)
    *image_paths, comparison = paths = [output_directory / name for name in FILE_NAMES]
    check_output_paths(paths, force)

    clean, rng = data.chelsea(), np.random.default_rng(0)
    patterns = ("pixels:50", "scratches:4", "text:4")
    missing = np.any([masks.parse_mask_pattern(d)(clean.shape[:2], rng) for d in patterns], axis=0)[
        ..., None
    ]
    degraded = clean * ~missing
    restored = inpaint(degraded, missing, device=device)

    for path, image in zip(image_paths, (degraded, missing * np.uint8(255), restored), strict=True):
        write_image(path, ImageFile(image[None]))
    degraded_title = f"{missing.mean():.0%} missing: {compute_psnr(clean, degraded):.1f} dB"
    restored_title = f"restored: {compute_psnr(clean, restored):.1f} dB"
    figures.draw_panels(
        comparison, {degraded_title: degraded, restored_title: restored, "original": clean}, clean
    )
    stdout.print(f"PSNR with {degraded_title}; {restored_title}\nsee {comparison}")
