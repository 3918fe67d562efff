"""Learned FISTA (Moreau and Bruna, 2017) as the sparse coder of the dictionary inpainter."""

import torch
from torch import nn

from trapfold.optim.unfolded import Trajectory
from trapfold.tasks.inpainting.network import DictionaryInpainter


class LearnedFista(DictionaryInpainter):
    """It learns W, and each layer's step size, threshold and momentum, starting from FISTA's."""

    def __init__(self, config):
        super().__init__(config)
        indices = torch.arange(config.layers)
        self.log_step_sizes = nn.Parameter(torch.zeros(config.layers))
        self.log_thresholds = nn.Parameter(torch.zeros(config.layers))
        self.momenta = nn.Parameter(indices / (indices + 3))

    def unroll_coding(self, problem, weights):
        operator, b, proximal_map, _ = problem
        x = extrapolated = b.new_zeros(len(b), self.atom_count)
        trajectory = Trajectory(problem, [], [], x)
        thresholds = self.log_thresholds.exp() / self.layers.norm**2
        layers = zip(weights, self.log_step_sizes.exp(), thresholds, self.momenta, strict=True)
        for weight, step_size, threshold, momentum in layers:
            residual = b - operator.forward(extrapolated)
            previous = x
            x = proximal_map(extrapolated + weight.adjoint(step_size * residual), threshold)
            extrapolated = x.addcmul(momentum, x - previous)
            trajectory.x.append(x)
            trajectory.y.append(residual)
        return trajectory
