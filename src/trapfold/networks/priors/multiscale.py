"""The shipped models' prior: small U-shaped stages that pass their feature maps to the next."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapfold.core.devices import enable_mixed_precision
from trapfold.networks.priors.base import LearnedPrior
from trapfold.networks.stored_names import register_stored_names
from trapfold.networks.winograd import convolve_3x3
from trapfold.optim.schemes import Map
from trapfold.signal.filters import compute_local_mean

INPUT_GAIN = 10.0  # Brings the detail of an image in [0, 1] near unit size.
RESIDUAL_GAIN = 40.0
OUTPUT_GAIN = 0.03
FIRST_PLANE_COUNT = 3  # detail, condition·detail and condition·contrast.


class MultiScalePrior(LearnedPrior):
    """One stage for each call, working at 1/2, 1/4, ... of the image's resolution.

    Stages get the image minus its local mean, and have no biases. So the map is equivariant to
    offset and scale, and bfloat16 rounds only the detail. An image may have fewer channels than
    `channel_count`: the absent last ones count as zero. With `has_side_input`, the first stage
    also gets the side input, and the others get the iteration's update since the previous call.
    """

    def __init__(
        self,
        call_count: int,
        channel_count: int,
        widths: Sequence[int],
        blocks: Sequence[int],
        has_side_input: bool = False,
    ) -> None:
        super().__init__()
        self.has_side_input = has_side_input
        self.stride = max(8, 2 ** len(widths))
        self.stages = nn.ModuleList(
            Stage(
                channel_count, (1 if call else FIRST_PLANE_COUNT) + has_side_input, widths, blocks
            )
            for call in range(call_count)
        )
        self.to(memory_format=torch.channels_last)

    @torch.no_grad()
    def copy_features(self, source: MultiScalePrior) -> None:
        """Initialise from the prior of another task, of any depth. The output stays zero."""
        stage_ratio = (len(source.stages) - 1) / max(len(self.stages) - 1, 1)
        for index, stage in enumerate(self.stages):
            source_stage = source.stages[math.ceil(index * stage_ratio - 1e-9)]
            tensors = source_stage.state_dict()
            head = stage.get_parameter("head.weight").unflatten(1, (-1, stage.plane_count, 4))
            source_head = tensors.pop("head.weight").unflatten(1, (-1, source_stage.plane_count, 4))
            planes = slice(min(head.shape[2], source_head.shape[2]) if index else FIRST_PLANE_COUNT)
            channels = slice(min(head.shape[1], source_head.shape[1]))
            head[:, channels, planes] = source_head[:, channels, planes]
            del tensors["tail.weight"]
            stage.load_state_dict(tensors, strict=False)

    def build_map(
        self,
        initial_estimate: Tensor,
        condition: Tensor,
        side_input: Tensor | None = None,
        features: list[Tensor] | None = None,
    ) -> Map:
        """An empty list `features` receives the latest stage's features, from fine to coarse."""
        mean = compute_local_mean(initial_estimate, 4)
        contrast = compute_local_mean((initial_estimate - mean).abs(), 8) * (1.5 * INPUT_GAIN)
        stages = iter(self.stages)
        previous_features = [] if features is None else features
        previous = initial_estimate

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            nonlocal previous
            detail = (v - mean) * INPUT_GAIN
            planes = (
                [detail]
                if previous_features
                else [detail, condition * detail, condition * contrast]
            )
            if self.has_side_input and previous_features:
                planes.append((v - previous) * RESIDUAL_GAIN)
            elif self.has_side_input:
                assert side_input is not None
                planes.append((side_input * RESIDUAL_GAIN).expand_as(v))
            inputs = torch.stack(planes, dim=2).flatten(1, 2) if len(planes) > 1 else detail
            with enable_mixed_precision(v.device):
                update, previous_features[:] = next(stages)(inputs, previous_features)
            previous = torch.add(v, update, alpha=OUTPUT_GAIN)
            return previous

        return apply_prior


class Stage(nn.Module):
    """A U-Net that adds the previous stage's features at each scale."""

    def __init__(
        self, channel_count: int, plane_count: int, widths: Sequence[int], blocks: Sequence[int]
    ) -> None:
        super().__init__()
        self.plane_count = plane_count
        self.head = _build_convolution(4 * channel_count * plane_count, widths[0])
        self.tail = _scale_weights(_build_convolution(widths[0], 4 * channel_count), 0.0)
        self.downsamplers = nn.ModuleList(
            nn.Conv2d(fine, coarse, 2, stride=2, bias=False) for fine, coarse in pairwise(widths)
        )
        self.upsamplers = nn.ModuleList(
            _scale_weights(nn.ConvTranspose2d(coarse, fine, 2, stride=2, bias=False), 0.3)
            for fine, coarse in pairwise(widths)
        )
        scales = list(zip(widths, blocks, strict=True))
        self.encoders = nn.ModuleList(_build_blocks(width, n // 2) for width, n in scales)
        self.decoders = nn.ModuleList(_build_blocks(width, n - n // 2) for width, n in scales)
        register_stored_names(self, downsamplers="downs", upsamplers="ups")

    def forward(
        self, inputs: Tensor, previous_features: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        inputs = functional.pixel_unshuffle(inputs, 2).contiguous(memory_format=torch.channels_last)
        input_count = inputs.shape[1]
        features = functional.conv2d(inputs, self.head.weight[:, :input_count], padding=1)
        scales = []
        for scale, encoder in enumerate(self.encoders):
            if scale:
                features = self.downsamplers[scale - 1](features)
            if previous_features:
                features += previous_features[scale]
            features = encoder(features)
            scales.append(features)
        for scale in reversed(range(len(scales))):
            if scale < len(self.upsamplers):
                features = self.upsamplers[scale](features).add_(scales[scale])
            features = scales[scale] = self.decoders[scale](features)
        tail = self.tail.weight[: input_count // self.plane_count]
        return functional.pixel_shuffle(functional.conv2d(features, tail, padding=1), 2), scales


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = _build_convolution(width, width)
        self.conv2 = _scale_weights(_build_convolution(width, width), 0.3)
        register_stored_names(self, conv1="first", conv2="second")

    def forward(self, features: Tensor) -> Tensor:
        hidden = convolve_3x3(features, self.conv1.weight).relu_()
        return convolve_3x3(hidden, self.conv2.weight).add_(features)


def _build_blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_ResidualBlock(width) for _ in range(count)))


def _build_convolution(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)


def _scale_weights(
    layer: nn.Conv2d | nn.ConvTranspose2d, gain: float
) -> nn.Conv2d | nn.ConvTranspose2d:
    with torch.no_grad():
        layer.weight.mul_(gain)
    return layer
