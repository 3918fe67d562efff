"""Salt-and-pepper removal with a patch dictionary (An et al., 2024, Tables I to III)."""

from functools import cache, partial

import torch

import trapfold
from benchmarks.harness.images import add_impulse_noise, compute_mean_psnr, read_image_set
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times
from benchmarks.replication.training import (
    COLOUR_CROPS_DESCRIPTION,
    PatchTrainer,
    read_colour_crops,
)
from benchmarks.replication.variants import Variant, list_variants
from trapfold.tasks.denoising.impulse import ImpulseInputs
from trapfold.training.losses import compute_layer_loss, compute_objective_loss

STEP_COUNT = 200
LAYER_COUNT = 15
PERCENTAGES = 5, 10, 15
PUBLISHED_GREY_PSNRS = {
    Variant("D-LADMM", 15): "33.53 / 31.97 / 29.70",
    Variant("A-ELADMM", 15): "35.40 / 33.32 / 30.79",
    Variant("TLADMM", 15): "36.39 / 34.04 / 31.67",
    Variant("A-TLADMM", 15): "36.72 / 34.21 / 32.30",
    Variant("A-TLADMM", 8): "36.01 / 33.54 / 31.91",
}
PUBLISHED_COLOUR_PSNRS = {
    "D-LADMM": "34.37 / 32.01 / 28.77",
    "TLADMM": "36.45 / 33.25 / 30.35",
    "A-TLADMM": "37.02 / 33.61 / 29.62",
}
PUBLISHED_DEPTH_PSNRS = {
    ("D-LADMM", "last layer"): "31.10 / 31.64 / 31.97 / 31.69",
    ("D-LADMM", "every layer"): "31.53 / 31.93 / 32.01 / 32.23",
    ("TLADMM", "last layer"): "33.48 / 33.67 / 33.79 / 33.90",
    ("TLADMM", "every layer"): "33.63 / 33.86 / 34.04 / 34.11",
}


def tabulate_grey(data, step_count=STEP_COUNT, image_count=None):
    images = read_image_set(data / "images" / "waterloo")[:image_count]
    methods = {
        variant: _train_synthesiser(data, step_count, variant, compute_objective_loss)
        for variant in list_variants(LAYER_COUNT)
    }
    supervised = _create_trainer(data, step_count).train_variant(
        Variant("A-TLADMM", LAYER_COUNT), compute_layer_loss
    )
    label = Variant("A-TLADMM, supervised, through `denoise`", LAYER_COUNT)
    methods[label] = partial(trapfold.denoise, model=supervised)
    (noisy,) = add_impulse_noise(images[:1], 0.1)
    durations = measure_median_times(*(partial(f, noisy) for f in methods.values()), repeat_count=3)
    return Table(
        title="Salt and pepper on grey images: PSNR in dB",
        data="`waterloo`. Training patches are from `bsds400` and `t91`, with 3 to 17% noise.",
        protocol=f"{step_count} steps on the objective of every layer, without ground truth. The "
        "estimate is the last layer's Dx, averaged over patches 8 pixels apart. The last row "
        "trains on clean patches, and keeps the pixels that are not at an extreme.",
        peer="An et al. (2024), Table I. The authors' script selects the best layer and epoch on "
        "the test image.",
        rows=[
            variant.get_cells()
            | _score_percentages(restore, images)
            | {"512² (ms)": round(1e3 * seconds), "Published": PUBLISHED_GREY_PSNRS.get(variant)}
            for (variant, restore), seconds in zip(methods.items(), durations, strict=True)
        ],
    )


def tabulate_colour(data, step_count=STEP_COUNT, image_count=None):
    images = read_colour_crops(data)[:image_count]
    rows = []
    for name, published in PUBLISHED_COLOUR_PSNRS.items():
        variant = Variant(name, LAYER_COUNT)
        restore = _train_synthesiser(data, step_count, variant, compute_objective_loss)
        scores = _score_percentages(restore, images)
        rows.append(variant.get_cells() | scores | {"Published": published})
    return Table(
        title="Salt and pepper on colour images: PSNR in dB",
        data=COLOUR_CROPS_DESCRIPTION,
        protocol="The networks for grey images, on each channel.",
        peer="An et al. (2024), Table II.",
        rows=rows,
    )


def tabulate_depths(data, step_count=STEP_COUNT, image_count=None):
    images = read_image_set(data / "images" / "waterloo")[:image_count]
    losses = {"last layer": _compute_last_objective, "every layer": compute_objective_loss}
    rows = []
    for (name, loss_name), published in PUBLISHED_DEPTH_PSNRS.items():
        row = {"Network": name, "Objective of": loss_name}
        for depth in (9, 12, 15, 18):
            restore = _train_synthesiser(data, step_count, Variant(name, depth), losses[loss_name])
            row[f"{depth} layers"] = _score_percentage(restore, images, 10)
        rows.append(row | {"Published": published})
    return Table(
        title="Salt and pepper by depth and loss: PSNR in dB",
        data="`waterloo`, with 10% noise.",
        protocol="As for grey images. The objective of the last layer replaces the published "
        '"loss of D-LADMM", which is not defined there.',
        peer="An et al. (2024), Table III.",
        rows=rows,
    )


def _compute_last_objective(trajectory, batch):
    return compute_objective_loss(trajectory._replace(x=trajectory.x[-1:]), batch)


@cache
def _create_trainer(data, step_count):
    return PatchTrainer("impulse-dictionary", data, step_count)


@cache
def _train_synthesiser(data, step_count, variant, loss):
    """Return a function that replaces every pixel of an 8-bit image by the network's Dx."""
    model = _create_trainer(data, step_count).train_variant(variant, loss)

    @torch.inference_mode()
    def synthesise_image(image):
        planes = torch.from_numpy(image).movedim(2, 0)[:, None] / 255
        return 255 * model(ImpulseInputs(planes))[:, 0].movedim(0, 2).numpy()

    return synthesise_image


def _score_percentage(restore, images, percentage):
    return compute_mean_psnr(images, map(restore, add_impulse_noise(images, percentage / 100)))


def _score_percentages(restore, images):
    return {f"{p}%": _score_percentage(restore, images, p) for p in PERCENTAGES}
