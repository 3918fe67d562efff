"""`trapfold denoise`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from trapfold.cli.common import Device, Force, Inputs, ModelFile, Output, Sigma


def run_denoise(
    inputs: Inputs,
    output: Output,
    noise: Annotated[str, Option(help="auto, gaussian or impulse.")] = "auto",
    sigma: Sigma = None,
    strength: Annotated[float, Option(help="The fraction of the noise to remove, 0 to 1.")] = 1.0,
    remove_hot_pixels: Annotated[
        bool,
        Option(
            "--remove-hot-pixels",
            help="Remove isolated bright pixels from single images too, even real sources.",
        ),
    ] = False,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Remove the noise of cameras, microscopes and telescopes, and salt and pepper."""
    from trapfold.cli import batch

    jobs = batch.plan_jobs(inputs, output, force)

    import numpy as np

    from trapfold.io.images import pillow
    from trapfold.io.images.image_file import ImageFile
    from trapfold.io.images.metadata import convert_to_float32
    from trapfold.io.images.missing_pixels import find_missing_pixels
    from trapfold.tasks.denoising.api import build_pipeline, validate_stack
    from trapfold.tasks.denoising.estimation import Noise
    from trapfold.tasks.denoising.policy import has_few_levels

    pipeline = build_pipeline(noise, sigma, strength, remove_hot_pixels, model, device)
    can_store_float = all(path.suffix.lower() not in pillow.FORMATS for path in jobs)

    def denoise_file(image_file: ImageFile) -> tuple[ImageFile, str]:
        missing = np.ma.make_mask(find_missing_pixels(image_file))  # An empty mask is freed.
        needs_float = can_store_float and has_few_levels(
            np.ma.MaskedArray(image_file.colours, missing)
        )
        result = convert_to_float32(image_file) if needs_float else image_file
        result = replace(result, pages=np.require(result.pages, requirements="W"))
        stack = validate_stack(np.ma.MaskedArray(result.colours, missing))
        result.colours[...], removed = pipeline.denoise_stack(stack, overwrite=True)
        summary = f"removed {removed}" + f", at strength {strength:g}" * (strength < 1)
        if needs_float and removed == Noise():
            return image_file, summary
        return result, summary + ", as float32 because rounding would add noise" * needs_float

    batch.run_on_images(jobs, denoise_file)
