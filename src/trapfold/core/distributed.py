"""Communication between the processes that torchrun started."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed

from trapfold.core.rank_info import RankInfo, get_rank_info


@contextmanager
def open_process_group(device: torch.device) -> Iterator[None]:
    """Join the other ranks. Training is distributed only inside this context."""
    if get_rank_info().world_size == 1:
        yield
        return
    if is_cuda := device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("cpu:gloo,cuda:nccl" if is_cuda else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_process_group_info() -> RankInfo:
    """Return `get_rank_info()` inside `open_process_group`, and rank 0 of 1 outside it."""
    is_open = distributed.is_available() and distributed.is_initialized()
    return get_rank_info() if is_open else RankInfo()


def all_reduce_sum(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its sum over the process group, in one collective call."""
    if get_process_group_info().world_size == 1:
        return
    buffer = torch.cat([tensor.flatten() for tensor in tensors])
    try:
        distributed.all_reduce(buffer)
    except RuntimeError as error:
        raise ConnectionError("another process of the run has failed; use --resume") from error
    for tensor, total in zip(tensors, buffer.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(total.view(tensor.shape))


def broadcast_scalar(value: float) -> float:
    """Return the `value` of rank 0."""
    is_source = get_process_group_info().rank == 0
    buffer = torch.tensor(value * is_source, dtype=torch.float64, device="cpu")
    all_reduce_sum([buffer])
    return float(buffer)
