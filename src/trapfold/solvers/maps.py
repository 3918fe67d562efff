"""Users' functions and modules as proximal maps."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trapfold.core.errors import InputError
from trapfold.optim.penalties import L1, Penalty

type MapLike = Penalty | Callable[[Tensor, Tensor], Tensor] | Callable[[Tensor], Tensor] | None


class CustomProximalMap(nn.Module):
    """A user's function or module of (v, step), or of v alone."""

    is_separable = False

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__()
        self.function = function
        self.name = name
        self.accepts_step = _has_step_parameter(getattr(function, "forward", function), name)
        self.is_convex = self.accepts_step  # A map that ignores the step may not be proximal.

    def forward(self, v: Tensor, step: Tensor) -> Tensor:
        dtype = next((p for p in self.parameters() if p.is_floating_point()), v).dtype
        arguments = (v, step) if v.is_complex() else (v.to(dtype), step.to(dtype))
        result = torch.as_tensor(self.function(*arguments[: 1 + self.accepts_step]))
        if result.shape != v.shape:
            raise InputError(
                f"{self.name} must return its input's shape {tuple(v.shape)}, "
                f"got shape={tuple(result.shape)}"
            )
        return result.to(v)


def _has_step_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in, such as torch.relu.
        return False
    if len(parameters) < 2 or (second := parameters[1]).kind is inspect.Parameter.KEYWORD_ONLY:
        return False
    if second.name != "step" and type(second.default) in (int, float):
        raise InputError(
            f"the second parameter of {name} is ambiguous, got {second}: name it `step` if it is "
            f"the step size, and otherwise wrap {name} in a function of v alone"
        )
    return second.default is second.empty or second.name == "step"


def convert_to_map(value: MapLike, name: str) -> Penalty | CustomProximalMap:
    """Return the parameter `name` as a function of (v, step); by default `L1()`."""
    if value is None:
        return L1()
    if isinstance(value, type) or not callable(value):
        raise InputError(
            f"{name} must be a function or a penalty like L1(0.5), got {name}={value!r}"
        )
    return value if isinstance(value, Penalty) else CustomProximalMap(value, name)
