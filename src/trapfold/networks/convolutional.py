"""Models in which one proximal map is a convolutional prior."""

from dataclasses import dataclass, replace
from operator import lt
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from trapfold.core.errors import InputError
from trapfold.core.validation import check_choice, check_count
from trapfold.networks.base import MAX_LAYER_COUNT, UnfoldedModel
from trapfold.networks.priors.base import LearnedPrior
from trapfold.networks.priors.multiscale import MultiScalePrior
from trapfold.networks.priors.transform import TransformPrior
from trapfold.optim.schemes import Scheme
from trapfold.optim.unfolded import Trajectory, Unfolded

MAX_PARAMETER_COUNT = 200_000_000


@dataclass
class ConvolutionalConfig:
    """An architecture. `widths` and the residual `blocks` are listed from fine to coarse."""

    scheme: str = "a-trapezoid"
    layers: int = 2
    prior: str = "multiscale"
    channels: int = 3
    widths: tuple[int, ...] = (32, 64, 96)
    blocks: tuple[int, ...] = (2, 2, 1)

    def __post_init__(self) -> None:
        self.widths, self.blocks = tuple(self.widths), tuple(self.blocks)
        Scheme.from_name(self.scheme)
        check_choice("prior", self.prior, ("multiscale", "transform"))
        if self.prior == "transform":
            self.channels = 1
        check_count("layers", self.layers, MAX_LAYER_COUNT)
        check_count("channels", self.channels, 3)
        check_count("len(widths)", len(self.widths), 6)
        if len(self.widths) != len(self.blocks) or min(self.widths) < 1:
            raise InputError(
                f"widths must be {len(self.blocks)} positive integers, got widths={self.widths}"
            )
        scales = zip(self.widths, self.blocks, strict=True)
        parameter_count = sum(36 * self.layers * max(w, 16) ** 2 * (abs(n) + 1) for w, n in scales)
        if parameter_count > MAX_PARAMETER_COUNT:
            raise InputError(
                f"a network has at most {MAX_PARAMETER_COUNT:,} parameters, got about "
                f"{parameter_count:,} from layers={self.layers} and widths={self.widths}"
            )


class ConvolutionalModel[Inputs](UnfoldedModel[Inputs]):
    """An unfolded scheme and its prior. A task adds the operator, in `unroll`."""

    config_class: ClassVar[type[ConvolutionalConfig]] = ConvolutionalConfig
    config: ConvolutionalConfig
    has_side_input: ClassVar[bool] = True
    is_data_consistent: ClassVar[bool] = True
    """Whether the estimate should reproduce the measurements, which a denoiser's should not."""

    def __init__(self, config: ConvolutionalConfig) -> None:
        super().__init__(config)
        scheme = Scheme.from_name(config.scheme)
        self.unfolded = Unfolded(scheme, config.layers)
        self.prior: LearnedPrior = (
            TransformPrior(scheme.corrections)
            if config.prior == "transform"
            else self.build_multiscale_prior(call_count=config.layers * (1 + scheme.corrections))
        )
        self.stride = self.prior.stride

    def build_multiscale_prior(self, call_count: int) -> LearnedPrior:
        config = self.config
        return MultiScalePrior(
            call_count, config.channels, config.widths, config.blocks, self.has_side_input
        )

    def extend_layers(self, layer_count: int) -> Self:
        """New layers repeat the last step sizes, and new stages initially add zero."""
        if layer_count < self.config.layers:
            raise InputError(
                f"--layers can only add to the model's {self.config.layers}, got {layer_count}"
            )
        extended = type(self)(replace(self.config, layers=layer_count))
        extended.card = self.card
        tensors = extended.state_dict()
        for name, trained in self.state_dict().items():
            if tensors[name].shape != trained.shape:  # It has an entry for each layer.
                tensors[name][:] = trained[-1]
                tensors[name][: len(trained)] = trained
            else:
                tensors[name].copy_(trained)
        if not self.is_data_consistent:  # Full steps towards the data would restore the noise.
            tensors["unfolded.log_theta"][self.config.layers :] += 3
        return extended

    @torch.no_grad()
    def extend_widths(self, widths: tuple[int, ...]) -> Self:
        """The new channels start at random, and the trained ones ignore them."""
        if len(widths) != len(self.config.widths) or any(
            map(lt, widths, self.config.widths, strict=False)
        ):
            raise InputError(f"--widths can only add to {self.config.widths}, got {widths}")
        extended = type(self)(replace(self.config, widths=widths))
        extended.card = self.card
        tensors = extended.state_dict()
        transposed = {
            m.weight.data_ptr() for m in extended.modules() if isinstance(m, nn.ConvTranspose2d)
        }
        for name, trained in self.state_dict().items():
            target = tensors[name]
            if target.shape == trained.shape:
                target.copy_(trained)
                continue
            if target.data_ptr() in transposed:  # The input channels are the first axis.
                target, trained = target.transpose(0, 1), trained.transpose(0, 1)
            target[: len(trained)] = 0
            target[: len(trained), : trained.shape[1]] = trained
        return extended

    def compute_regularisation(self, trajectory: Trajectory) -> Tensor | float:
        return self.prior.compute_regularisation(trajectory.get_estimate)
