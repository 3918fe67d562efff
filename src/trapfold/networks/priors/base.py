"""The interface of a learned prior."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from trapfold.optim.schemes import Map


class LearnedPrior(nn.Module, ABC):
    """A network that replaces a proximal map, on (batch, channels, height, width)."""

    stride = 1
    """Height and width must be multiples of this."""

    @abstractmethod
    def build_map(
        self, initial_estimate: Tensor, condition: Tensor, side_input: Tensor | None = None
    ) -> Map:
        """Return the stateful map for one run of the iteration.

        `condition` has values near ±1 that describe how each part was measured. `side_input`,
        such as the noise level, is in the signal's units.
        """

    def compute_regularisation(self, get_estimate: Callable[[], Tensor]) -> Tensor | float:
        """Return the prior's own term of the training loss."""
        return 0.0
