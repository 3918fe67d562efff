"""Acceleration and the trapezoid in the default inpainting architecture, at equal cost."""

from dataclasses import replace

import torch

from benchmarks.harness.results import Table
from benchmarks.replication.training import compute_mean_score, read_training_images, train_network
from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.optim.schemes import SCHEMES
from trapfold.tasks.inpainting.network import Inpainter
from trapfold.tasks.registry import get_spec
from trapfold.tasks.spec import TrainingOptions
from trapfold.training.losses import compute_log_error
from trapfold.training.trainer import Budget

PRIOR_CALL_COUNT = 4


def tabulate_inpainting(data, step_count=400, seeds=(0, 1)):
    spec = replace(get_spec("inpaint"), training_defaults=TrainingOptions("last", 8, 0.006))
    dataset = read_training_images(data)
    images = [image[..., 1:2] for image in dataset.validation]
    rows = []
    for name, scheme in SCHEMES.items():
        layer_count = PRIOR_CALL_COUNT // (1 + scheme.corrections)
        row = {"Scheme": f"`{name}`", "Layers": layer_count}
        for seed in seeds:
            torch.manual_seed(seed)
            model = Inpainter(ConvolutionalConfig(name, layer_count, channels=1))
            train_network(model, spec, dataset, compute_log_error, Budget(steps=step_count), seed)
            row[f"Seed {seed}"] = compute_mean_score(model, images, "pixels:50")
        rows.append(row)
    return Table(
        title="The schemes in the default inpainting architecture: PSNR in dB",
        data="The green channel of the validation images of `bsds400` and `t91`, with 50% missing.",
        protocol=f"Each trains from scratch for {step_count} steps of eight crops. All call the "
        f"multi-scale prior {PRIOR_CALL_COUNT} times, so they cost the same.",
        peer="",
        rows=rows,
    )
