"""Models that alternate a data consistency step with a convolutional prior."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from trapfold.networks.convolutional import ConvolutionalConfig, ConvolutionalModel
from trapfold.networks.stored_names import register_stored_names
from trapfold.optim.data_consistency import build_split_problem
from trapfold.optim.schemes import Map
from trapfold.optim.unfolded import Trajectory


class SplitNetwork[Inputs](ConvolutionalModel[Inputs]):
    """Unfolds min f(x) + g(y) subject to x = y, where f is the data term and g the prior.

    `log_prior_weights` sets how close each data consistency step stays to the prior's estimate.
    """

    def __init__(self, config: ConvolutionalConfig, log_prior_weights: Tensor) -> None:
        super().__init__(config)
        self.log_prior_weights = nn.Parameter(log_prior_weights)
        register_stored_names(self, log_prior_weights="log_trust")

    def unroll_split(
        self,
        start: Tensor,
        data_steps: Sequence[Callable[[Tensor], Tensor]],
        prior: Map,
        decode: Callable[[Tensor], Tensor],
    ) -> Trajectory:
        """Run from x = y = `start`, with one of `data_steps` in each layer. `decode` gets y."""
        maps = [(_ignore_step_size(data_step), prior) for data_step in data_steps]
        trajectory = self.unfolded(build_split_problem(*maps[0], start), start, maps=maps, y=start)
        return trajectory._replace(decode=lambda x, y: decode(y))


def _ignore_step_size(function: Callable[[Tensor], Tensor]) -> Map:
    return lambda v, step: function(v)
