"""The two sensing networks: for images, and for speech."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from trapfold.networks.priors.base import LearnedPrior
from trapfold.networks.priors.spectral import HOP_LENGTH, SpectralPrior
from trapfold.signal.blocks import Block
from trapfold.tasks.sensing.network import SensingConfig, SensingModel
from trapfold.tasks.sensing.sampler import Projection


class ImageSensing(SensingModel):
    task = "sense-image"
    block = Block(32, 32)
    ratio_range = (0.01, 0.5)
    signal_std = 0.2
    tile_size = 16
    halo_size = 1

    def compute_condition(self, projection: Projection, initial_estimate: Tensor) -> Tensor:
        """Encode the fraction of each pixel that is measured."""
        fraction = projection.rows.square().sum(0).view(self.block)
        height, width = initial_estimate.shape[2:]
        repeats = height // self.block.height, width // self.block.width
        return (fraction + 0.02).log().add(1.5).repeat(1, 1, *repeats)


@dataclass
class SpeechConfig(SensingConfig):
    scheme: str = "a-euler"
    layers: int = 6
    widths: tuple[int, ...] = (16, 32, 48)
    blocks: tuple[int, ...] = (1, 1, 1)
    rows: int = 400


class SpeechSensing(SensingModel):
    task = "sense-speech"
    config_class = SpeechConfig
    block = Block(1, 800)
    ratio_range = (0.1, 0.5)
    signal_std = 0.03
    tile_size = 200
    halo_size = 8

    def build_multiscale_prior(self, call_count: int) -> LearnedPrior:
        return SpectralPrior(call_count, self.config.widths, self.config.blocks)

    def compute_condition(self, projection: Projection, initial_estimate: Tensor) -> Tensor:
        """Encode the fraction of each frequency that is measured."""
        power = projection.dct_rows.square().sum(0)[None]
        return (functional.adaptive_avg_pool1d(power, HOP_LENGTH) + 0.01).log() / 2 + 1
