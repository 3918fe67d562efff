"""Compressive sensing of images and speech (An et al., 2024, sections V-D and V-E)."""

from dataclasses import replace
from functools import partial

import torch

from benchmarks.baselines.istanet import create_istanet_class
from benchmarks.harness.images import read_image_set
from benchmarks.harness.results import Table
from benchmarks.replication.training import (
    compute_mean_layer_loss,
    compute_mean_score,
    train_network,
)
from benchmarks.replication.variants import CONVOLUTIONAL_CONFIGS
from trapfold.io.audio import read_reference_audio
from trapfold.tasks.registry import get_model_class, get_spec
from trapfold.tasks.sensing.spec import simulate_batch
from trapfold.tasks.spec import TrainingOptions
from trapfold.training.losses import compute_log_error
from trapfold.training.trainer import Budget

TRAINING_SECONDS = 20
TRAINING_OPTIONS = TrainingOptions("layers", 4, 0.006)
PEER_DESCRIPTION = "ISTA-Net+ (Zhang and Ghanem, 2018), with nine stages and its own loss."


def tabulate_images(data, seconds=TRAINING_SECONDS, signal_count=None):
    images = read_image_set(data / "images" / "set11")[:signal_count]
    return Table(
        title="Image sensing networks after a short training: PSNR in dB, by ratio",
        data="`set11`, after training on `train400`.",
        protocol=f"Each trains from scratch for {seconds} s. The -Net variants have the transform "
        "prior and 10 layers. All learn Φ, and share the initial estimate, the optimiser and the "
        "final data-consistency step.",
        peer=PEER_DESCRIPTION,
        rows=_compare_networks("sense-image", data / "images/train400", 64, images, [30], seconds),
    )


def tabulate_speech(data, seconds=TRAINING_SECONDS, signal_count=None):
    directory = data / "speech_commands"
    paths = sorted((directory / "test").glob("*.flac"))[:signal_count]
    clips = [read_reference_audio(path)[0] for path in paths]
    return Table(
        title="Speech sensing networks after a short training: SNR in dB, by ratio",
        data="`speech_commands`, at 16 kHz. The published errors are for 8 kHz, so they are not "
        "comparable.",
        protocol=f"As for images, for {seconds} s.",
        peer=PEER_DESCRIPTION,
        rows=_compare_networks("sense-speech", directory / "train", 3200, clips, [25, 40], seconds),
    )


def _compute_last_layer_loss(trajectory, batch):
    last_layer = trajectory._replace(x=trajectory.x[-1:], y=trajectory.y[-1:])
    return compute_mean_layer_loss(last_layer, batch)


def _compare_networks(task, training_directory, crop_size, signals, percentages, seconds):
    model_class = get_model_class(task)
    spec = replace(
        get_spec(task),
        training_defaults=TRAINING_OPTIONS,
        crop_size=crop_size,
        simulate_batch=partial(
            simulate_batch, model_class, lambda rng: rng.choice(percentages) / 100
        ),
    )
    dataset = spec.modality.load_dataset([training_directory])
    istanet_config = {"prior": "transform", "layers": 9}
    networks = [
        ("ISTA-Net+", create_istanet_class(model_class), istanet_config, _compute_last_layer_loss),
        *(
            (name, model_class, config, compute_mean_layer_loss)
            for name, config in CONVOLUTIONAL_CONFIGS.items()
        ),
        ("The default architecture", model_class, {}, compute_log_error),
    ]
    rows = []
    for name, network_class, config, loss in networks:
        torch.manual_seed(0)
        model = spec.create_model(network_class, config, dataset, 0)
        spec.configure_matrix(model, None, True)
        train_network(model, spec, dataset, loss, Budget(minutes=seconds / 60))
        model.finish_training()
        scores = {f"{p}%": compute_mean_score(model, signals, f"ratio:{p}") for p in percentages}
        rows.append({"Network": name} | scores)
    return rows
