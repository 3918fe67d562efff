"""ISTA-Net+ (Zhang and Ghanem, 2018) as the iteration of a sensing model."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from trapfold.core.devices import enable_mixed_precision
from trapfold.optim.penalties import soft_threshold
from trapfold.optim.unfolded import Trajectory

WIDTH = 32
SYMMETRY_WEIGHT = 0.01

_create_convolution = partial(nn.Conv2d, kernel_size=3, padding=1, bias=False)


class IstaStage(nn.Module):
    def __init__(self):
        super().__init__()
        self.step_size = nn.Parameter(torch.tensor(0.5))
        self.threshold = nn.Parameter(torch.tensor(0.01))
        self.input_layer = _create_convolution(1, WIDTH)
        self.output_layer = _create_convolution(WIDTH, 1)
        self.analysis, self.synthesis = (
            nn.Sequential(
                _create_convolution(WIDTH, WIDTH), nn.ReLU(), _create_convolution(WIDTH, WIDTH)
            )
            for _ in range(2)
        )

    def forward(self, image):
        """Return the refined image and, in training, the error of `synthesis` as an inverse."""
        with enable_mixed_precision(image.device):
            features = self.input_layer(image)
            codes = self.analysis(features)
            update = self.output_layer(self.synthesis(soft_threshold(codes, self.threshold.abs())))
            is_training = codes.requires_grad
            error = functional.mse_loss(self.synthesis(codes), features) if is_training else 0
        return image + update, error


class IstaIteration(nn.Module):
    """A replacement for `Unfolded`, which ignores the problem's proximal maps."""

    def __init__(self, block, stage_count):
        super().__init__()
        self.block = block
        self.stages = nn.ModuleList(IstaStage() for _ in range(stage_count))
        self.stages.to(memory_format=torch.channels_last)

    def forward(self, problem, x):
        trajectory = Trajectory(problem, [], [], x)
        self.symmetry_error = 0
        for stage in self.stages:
            residual = problem.b - problem.operator.forward(x)
            x = x + stage.step_size * problem.operator.adjoint(residual)
            image, error = stage(self.block.merge_blocks(x))
            x = self.block.split_signal(image)
            self.symmetry_error = self.symmetry_error + error
            trajectory.x.append(x)
            trajectory.y.append(problem.b)
        return trajectory


def create_istanet_class(model_class):
    """Return a subclass of the sensing `model_class` that runs ISTA-Net+."""

    class IstaNet(model_class):
        def __init__(self, config):
            super().__init__(config)
            self.unfolded = IstaIteration(self.block, config.layers)
            self.prior.requires_grad_(False)

        def compute_regularisation(self, trajectory):
            return SYMMETRY_WEIGHT * self.unfolded.symmetry_error

    return IstaNet
