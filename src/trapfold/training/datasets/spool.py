"""Training data that may not fit in memory."""

import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_MEMORY_BYTES = 2**30
CHUNK_BYTES = 2**27

type Group = list[NDArray[Any]]


def spool_to_disk(groups: Iterable[Group]) -> list[Group]:
    """Collect `groups`. Arrays past `MAX_MEMORY_BYTES` move to a memory-mapped temporary file."""
    result: list[Group] = []
    byte_count, pending = 0, []
    with tempfile.TemporaryFile() as file:
        for group in groups:
            result.append(group)
            byte_count += sum(array.nbytes for array in group)
            if byte_count > MAX_MEMORY_BYTES:
                pending += [(group, index) for index in range(len(group))]
            if sum(arrays[index].nbytes for arrays, index in pending) >= CHUNK_BYTES:
                offset = file.seek(0, os.SEEK_END)
                for arrays, index in pending:
                    arrays[index].tofile(file)
                remainder = np.asarray(np.memmap(file, mode="c", offset=offset))
                for arrays, index in pending:
                    buffer, remainder = np.split(remainder, [arrays[index].nbytes])
                    arrays[index] = buffer.view(arrays[index].dtype).reshape(arrays[index].shape)
                pending = []
    return result
