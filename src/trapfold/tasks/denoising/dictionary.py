"""The denoiser of Tan et al. (2024): two dictionaries, from noisy patches to clean ones."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from trapfold.dictionary.network import Network
from trapfold.networks.base import TaskModel
from trapfold.signal.patches import average_patches
from trapfold.tasks.denoising.gaussian import GaussianInputs

SIGMA = 25 / 255  # The noise level of training, to which images are scaled.
PATCH_SIZE = 12
PATCH_STRIDE = 2
ATOM_COUNT = 512
ACTIVATIONS = "soft-threshold", "linear"


@dataclass
class DictionaryDenoiserConfig:
    layers: ClassVar[int] = 1
    """The network gives one estimate: its hidden layer is a code."""
    channels: ClassVar[int] = 1


class DictionaryDenoiser(TaskModel[GaussianInputs]):
    task = "denoise-dictionary"
    config_class = DictionaryDenoiserConfig
    stride = PATCH_SIZE

    def __init__(self, config: DictionaryDenoiserConfig, seed: int = 0) -> None:
        super().__init__(config)
        sizes = [PATCH_SIZE**2, ATOM_COUNT, PATCH_SIZE**2]
        self.dictionaries = nn.ParameterList(Network.random(sizes, *ACTIVATIONS, seed=seed).weights)

    @property
    def network(self) -> Network:
        return Network(list(self.dictionaries), *ACTIVATIONS)

    def forward(self, inputs: GaussianInputs, depth: int | None = None) -> Tensor:
        if depth == 0:
            return inputs.noisy
        network, scale = self.network, inputs.sigma.amax((2, 3), keepdim=True) / SIGMA

        def denoise_patches(rows: Tensor) -> Tensor:
            mean = rows.mean(1, keepdim=True)
            return network(rows - mean) + mean

        images = [inputs.noisy / scale]
        return (
            average_patches(denoise_patches, images, PATCH_SIZE, PATCH_STRIDE, ATOM_COUNT) * scale
        )


class SelfSupervisedDenoiser(DictionaryDenoiser):
    """Learns from noisy images alone, by recorrupting them (Pang et al., 2021)."""

    task = "denoise-self"
