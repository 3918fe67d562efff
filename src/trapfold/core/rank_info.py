"""This process's rank under torchrun; otherwise rank 0 of 1. It needs no PyTorch."""

import os
from typing import NamedTuple


class RankInfo(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0


def get_rank_info() -> RankInfo:
    """Read the torchrun environment. Clusters also set RANK for independent jobs."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return RankInfo()
    return RankInfo(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
