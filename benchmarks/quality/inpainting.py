"""Quality of `inpaint`, beside biharmonic inpainting."""

import numpy as np

import trapfold
from benchmarks.baselines import peers
from benchmarks.harness.images import (
    compute_rounded_psnr,
    create_generator,
    crop_centre,
    read_image_set,
)
from benchmarks.harness.results import Table
from trapfold.signal.masks import parse_mask_pattern

PATTERNS_BY_SET = {
    "set11": ["pixels:30", "pixels:50", "pixels:70"],
    "cbsd68_subset": ["pixels:50", "lines:20", "scratches:10", "text:10", "holes:10"],
}
COLOUR_CROP_SIZE = 256


def tabulate_masks(data, patterns_by_set=PATTERNS_BY_SET):
    rows = []
    for set_name, patterns in patterns_by_set.items():
        images = [
            crop_centre(image, COLOUR_CROP_SIZE) if image.shape[2] == 3 else image
            for image in read_image_set(data / "images" / set_name)
        ]
        for pattern in patterns:
            psnrs, peer_psnrs = np.transpose(
                [_score_methods(image, pattern, index) for index, image in enumerate(images)]
            )
            rows.append(
                {
                    "Set": set_name,
                    "Missing": f"`{pattern}`",
                    "trapfold": psnrs.mean(),
                    "Biharmonic": peer_psnrs.mean(),
                    "Mean gain": (psnrs - peer_psnrs).mean(),
                    "Minimum gain": (psnrs - peer_psnrs).min(),
                }
            )
    return Table(
        title="Inpainting: PSNR in dB",
        data=f"Every image of each set; of a colour image, the central {COLOUR_CROP_SIZE}². "
        "The number in a mask pattern is the percentage missing.",
        protocol="The masks of `trapfold evaluate`. PSNR over the whole image, in 8 bits.",
        peer="scikit-image's `inpaint_biharmonic`.",
        rows=rows,
        formats={"Mean gain": "+.2f", "Minimum gain": "+.2f"},
    )


def _score_methods(image, pattern, image_index):
    missing = parse_mask_pattern(pattern)(image.shape[:2], create_generator(image_index))
    masked = image * ~missing[..., None]
    estimates = trapfold.inpaint(masked, missing), peers.inpaint_biharmonic(masked, missing)
    return [compute_rounded_psnr(image, estimate) for estimate in estimates]
