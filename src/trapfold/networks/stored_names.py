"""The mapping from attribute names to the tensor keys of model files, which never change."""

from functools import partial
from typing import Any

from torch import nn


def register_stored_names(module: nn.Module, **stored_names: str) -> None:
    """Make the state dict of `module` use each attribute's stored name."""
    attribute_names = {stored: attribute for attribute, stored in stored_names.items()}
    module.register_state_dict_post_hook(partial(_rename_keys, stored_names))
    module.register_load_state_dict_pre_hook(partial(_rename_keys, attribute_names))


def _rename_keys(
    names: dict[str, str], module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        name, separator, suffix = key.removeprefix(prefix).partition(".")
        state[prefix + names.get(name, name) + separator + suffix] = state.pop(key)
