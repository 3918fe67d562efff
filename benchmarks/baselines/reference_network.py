"""A fixed workload that makes run times comparable between machines.

It is the 54 convolutions of ISTA-Net+, with random weights, in eager float32 PyTorch.
"""

from itertools import pairwise

import torch
from torch import nn

STAGE_COUNT = 9
STAGE_WIDTHS = (1, 32, 32, 32, 32, 32, 1)
_LAYERS = [
    nn.Conv2d(input_width, output_width, 3, padding=1)
    for _ in range(STAGE_COUNT)
    for input_width, output_width in pairwise(STAGE_WIDTHS)
]


@torch.no_grad()
def run_reference_network(image):
    """Pass each channel of a (height, width, channels) image through the convolutions."""
    for plane in torch.tensor(image).float().movedim(2, 0):
        features = plane[None, None]
        for layer in _LAYERS:
            features = layer(features).relu()
