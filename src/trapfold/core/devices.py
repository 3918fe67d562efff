"""The choice of device, precision and batch size."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.core.rank_info import get_rank_info

type Device = str | torch.device | None

CACHED_ENTRY_COUNT = 2**19  # Entries of a batch that stay in a CPU's cache.


def choose_device(device: Device = None) -> torch.device:
    """Return `device`, or the best one available; under torchrun, the GPU of this rank."""
    if device is None:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    ranks = get_rank_info()
    if str(device) == "cuda" and ranks.world_size > 1 and torch.cuda.is_available():
        device = f"cuda:{ranks.local_rank % torch.cuda.device_count()}"
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device={str(device)!r} is not available; try 'cpu'") from error
    return probe.device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which convolutions run in bfloat16, if that is faster on `device`."""
    is_faster = has_bfloat16(device) and not torch.compiler.is_exporting()
    return torch.autocast(device.type, torch.bfloat16) if is_faster else nullcontext()


def copy_to_device(values: Any, device: torch.device) -> Tensor:
    """Copy an array or a CPU tensor to `device` without synchronising with a GPU."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_chunk_size(batch: Tensor, entry_count: int) -> int:
    """Return how many samples of `entry_count` entries each to process at once."""
    return max(1, CACHED_ENTRY_COUNT * (1 if batch.is_cpu else 64) // entry_count)
