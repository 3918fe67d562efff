"""Inpainting with a patch dictionary (An et al., 2024, Tables IV and V)."""

from functools import cache, partial

import trapfold
from benchmarks.baselines.lfista import LearnedFista
from benchmarks.harness.images import create_generator, crop_centre, read_image_set
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times
from benchmarks.replication.training import (
    COLOUR_CROPS_DESCRIPTION,
    PatchTrainer,
    compute_mean_score,
    read_colour_crops,
)
from benchmarks.replication.variants import Variant, list_variants
from trapfold.tasks.inpainting.network import DictionaryConfig
from trapfold.training.losses import compute_layer_loss

STEP_COUNT = 400
LAYER_COUNT = 20
PUBLISHED_GREY_PSNRS = {
    Variant("LFISTA", 20): 29.29,
    Variant("D-LADMM", 20): 30.29,
    Variant("ELADMM", 20): 30.35,
    Variant("A-ELADMM", 20): 30.53,
    Variant("TLADMM", 20): 30.91,
    Variant("A-TLADMM", 20): 31.59,
}
PUBLISHED_COLOUR_PSNRS = {"TLADMM": "37.78 / 34.29 / 30.67", "A-TLADMM": "36.82 / 34.74 / 30.68"}


def tabulate_grey(data, step_count=STEP_COUNT, image_count=None):
    images = read_image_set(data / "images" / "set11")[:image_count]
    models = _train_models(data, step_count)
    crop = crop_centre(images[0], 256)
    missing = create_generator(0).random(crop.shape[:2]) < 0.5
    calls = [partial(trapfold.inpaint, crop, missing, model=model) for model in models.values()]
    durations = measure_median_times(*calls, repeat_count=3)
    return Table(
        title="Patch inpainting of grey images: PSNR in dB, by missing pixels",
        data="`set11`. Training patches are from `bsds400` and `t91`, with all mask patterns.",
        protocol=f"{step_count} steps on the error of every layer. One network serves every "
        "percentage. Patches are 2 pixels apart (published: 1), and known pixels are kept.",
        peer="Learned FISTA (Moreau and Bruna, 2017), trained alike; An et al. (2024), Table IV.",
        rows=[
            variant.get_cells()
            | _score_percentages(model, images, (30, 40, 50, 60, 70))
            | {"256² (ms)": round(1e3 * seconds)}
            | {"Published, 50%": PUBLISHED_GREY_PSNRS.get(variant)}
            for (variant, model), seconds in zip(models.items(), durations, strict=True)
        ],
    )


def tabulate_colour(data, step_count=STEP_COUNT, image_count=None):
    images = read_colour_crops(data)[:image_count]
    models = _train_models(data, step_count)
    return Table(
        title="Patch inpainting of colour images: PSNR in dB, by missing pixels",
        data=COLOUR_CROPS_DESCRIPTION,
        protocol=f"The networks of {LAYER_COUNT} layers for grey images, on each channel.",
        peer="An et al. (2024), Table V.",
        rows=[
            {"Network": name}
            | _score_percentages(models[Variant(name, LAYER_COUNT)], images, (30, 50, 70))
            | {"Published": published}
            for name, published in PUBLISHED_COLOUR_PSNRS.items()
        ],
    )


@cache
def _train_models(data, step_count):
    trainer = PatchTrainer("inpaint-dictionary", data, step_count)
    baseline = LearnedFista(DictionaryConfig(layers=LAYER_COUNT))
    return {Variant("LFISTA", LAYER_COUNT): trainer.train_model(baseline, compute_layer_loss)} | {
        variant: trainer.train_variant(variant, compute_layer_loss)
        for variant in list_variants(LAYER_COUNT)
    }


def _score_percentages(model, images, percentages):
    return {f"{p}%": compute_mean_score(model, images, f"pixels:{p}") for p in percentages}
