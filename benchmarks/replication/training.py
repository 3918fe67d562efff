"""Short training runs, and their evaluation, for the replications of An et al. (2024)."""

import numpy as np
import torch

from benchmarks.harness.images import create_generator, crop_centre, read_image_set
from trapfold.tasks.registry import get_model_class, get_spec
from trapfold.training.datasets.images import ImageDataset
from trapfold.training.losses import compute_layer_loss
from trapfold.training.trainer import Budget, train

COLOUR_CROPS_DESCRIPTION = (
    "The central 256² of each image of `cbsd68_subset`. The published figures are on FFHQ."
)


def train_network(model, spec, dataset, loss, budget, seed=0):
    """Train `model` in place on grey crops."""
    _, batch_size, learning_rate = spec.training_defaults

    def build_batch(step):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**63)))
        crops = dataset.sample_crops(
            batch_size, spec.crop_size, rng, colour=False, device=model.device
        )
        return spec.simulate_batch(crops, rng)

    learner = spec.build_learner(model, loss, learning_rate)
    train(model, build_batch, learner, budget, validate=dict)


def compute_mean_score(model, signals, description):
    """Return the task's score, PSNR or SNR, under the protocol of `trapfold evaluate`."""
    spec = get_spec(model.task)
    degradation = spec.parse_degradation(model, description)
    scores = []
    for index, clean in enumerate(signals):
        result = spec.evaluate_sample(model, clean, degradation, create_generator(index), [None])
        scores.append(spec.modality.compute_score(clean, result.estimates[-1]))
    return np.mean(scores)


def compute_mean_layer_loss(trajectory, batch):
    """Return the error of every layer per pixel, which is the scale of the priors' penalties."""
    return compute_layer_loss(trajectory, batch) / batch.x[0].numel()


def read_training_images(data):
    return ImageDataset([data / "images" / "bsds400", data / "images" / "t91"])


def read_colour_crops(data):
    return [crop_centre(image, 256) for image in read_image_set(data / "images" / "cbsd68_subset")]


class PatchTrainer:
    """Trains the patch networks of one task on the same dictionary and the same batches."""

    def __init__(self, task, data, step_count):
        self.model_class = get_model_class(task)
        self.spec = get_spec(task)
        self.dataset = read_training_images(data)
        self.budget = Budget(steps=step_count)
        model = self.spec.create_model(self.model_class, {}, self.dataset, 0)
        self.dictionary = model.layers.matrix

    def train_variant(self, variant, loss):
        def create_model(**overrides):
            return self.model_class(self.model_class.config_class(**overrides))

        return self.train_model(variant.build_network(create_model), loss)

    def train_model(self, model, loss):
        model.layers.set_matrix(self.dictionary)
        train_network(model, self.spec, self.dataset, loss, self.budget)
        return model
