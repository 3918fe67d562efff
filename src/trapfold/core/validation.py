"""Checks of scalar parameters, and the size limits."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from trapfold.core.errors import InputError

MAX_PIXEL_COUNT = 150_000_000
MAX_AUDIO_SAMPLE_COUNT = 2**30


def validate_sigma(sigma: Any) -> float | None:
    """Return `sigma`, which may be an array with no axes, as a float."""
    if sigma is None:
        return None
    number = sigma.item() if getattr(sigma, "ndim", None) == 0 else sigma
    check_number("sigma", number, allow_zero=True)
    return float(number)


def check_number(name: str, value: object, *, allow_zero: bool = False) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or not (value or allow_zero):
        sign = "non-negative" if allow_zero else "positive"
        raise InputError(f"{name} must be {sign} and finite, got {name}={value!r}")


def check_count(name: str, value: object, maximum: float = math.inf) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= maximum:
        bound = f" up to {maximum}" if maximum < math.inf else ""
        raise InputError(f"{name} must be a positive integer{bound}, got {name}={value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, got {name}={value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {name}={value!r}")


def check_pixel_count(pixel_count: int) -> None:
    """Reject an oversized image before its memory is allocated."""
    if pixel_count > MAX_PIXEL_COUNT:
        raise InputError(
            f"image size is over the limit of {MAX_PIXEL_COUNT:,} pixels, got {pixel_count:,}"
        )


def parse_description(name: str, value: str, forms: Collection[str]) -> tuple[str, list[float]]:
    """Split a `value` such as "motion:15:30" into its keyword and its numbers.

    `forms` lists the accepted syntax, such as "motion:LENGTH[:DEGREES]". The first number
    must be positive.
    """
    keyword, *fields = value.split(":")
    form = next((form for form in forms if form.partition(":")[0] == keyword), None)
    if (
        form is None
        or not form.partition("[")[0].count(":") <= len(fields) <= form.count(":")
        or not all(re.fullmatch(r"-?(\d+\.?\d*|\.\d+)", field) for field in fields)
        or not all(0 < float(field) < math.inf for field in fields[:1])
    ):
        raise InputError(f"{name} must be like {' or '.join(forms)}, got {name}={value!r}")
    return keyword, [float(field) for field in fields]
