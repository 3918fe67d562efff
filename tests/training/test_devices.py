"""A training step on the `meta` device, which rejects mixed devices and host synchronisation."""

import numpy as np
import pytest
import torch

from trapfold.tasks.registry import get_model_class, get_spec
from trapfold.training.losses import LOSSES

META = torch.device("meta")
TASKS = "inpaint", "denoise", "denoise-blind", "impulse", "sharpen", "mri", "sense-image"


@pytest.mark.parametrize("task", TASKS)
def test_training_step_stays_on_device(task, image_directory):
    spec, model_class = get_spec(task), get_model_class(task)
    data = spec.modality.load_dataset([image_directory])
    overrides = {"layers": 2, "widths": (16,), "blocks": (1,)}
    model = spec.create_model(model_class, overrides, data, 0).to(META)
    if spec.configure_matrix:  # The factorisation of Φ is computed once, on the host.
        model.sampler._cache = model.sampler.matrix, build_meta_projection(model)
    learner = spec.build_learner(model, LOSSES["last"], 0.01)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        colour = model.config.channels == 3
        crops = data.sample_crops(2, 64, rng, colour=colour, device=META)
        assert learner.step(spec.simulate_batch(crops, rng)).device == META


def build_meta_projection(model):
    projection = type(model)(model.config).sampler.build_projection(torch.eye(512, 1024))
    return type(projection)(*(tensor.to(META) for tensor in projection))
