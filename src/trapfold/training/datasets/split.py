"""The split of files into validation and training sets."""

import math
from collections.abc import Sequence

VALIDATION_INTERVAL = 20
MAX_VALIDATION_FILE_COUNT = 24


def split_validation[Item](files: Sequence[Sequence[Item]]) -> tuple[list[Item], list[Item]]:
    """Return the middle item of every twentieth file, and all items of the other files."""
    interval = max(VALIDATION_INTERVAL, math.ceil(len(files) / MAX_VALIDATION_FILE_COUNT))
    held_out = [items[len(items) // 2] for items in files[::interval]]
    return held_out, [item for n, items in enumerate(files) if n % interval for item in items]
