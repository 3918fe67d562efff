"""Libraries that come with an optional extra."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from trapfold.core.errors import MissingExtraError


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise `MissingExtraError` that names the `extra` that provides it."""
    if not find_spec(package := module.partition(".")[0]):
        raise MissingExtraError(f"{package} is not installed: install trapfold's `{extra}` extra")
    return import_module(module)
