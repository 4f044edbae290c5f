"""Which of a job's processes this is."""

import os
import sys
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

# As torch, Paddle and accelerate name them.
_NAMES = (("rank", "num_replicas"), ("local_rank", "nranks"), ("process_index", "num_processes"))


class Placement(NamedTuple):
    sampler: Any
    rank: int
    world: int


def find_placement(samplers: Iterable[Any]) -> Placement | None:
    """The sampler that shares the epoch out among ranks."""
    for sampler in samplers:
        for names in (*_NAMES, ("rank", "world_size")):
            rank, world = (getattr(sampler, name, None) for name in names)
            if isinstance(rank, Integral) and isinstance(world, Integral):
                return Placement(sampler, int(rank), int(world))
    return None


def process_rank() -> int:
    group = sys.modules.get("torch.distributed")
    if group is not None and group.is_available() and group.is_initialized():
        return int(group.get_rank())
    rank = os.environ.get("RANK") or os.environ.get("PADDLE_TRAINER_ID", "")
    return int(rank) if rank.isdecimal() else 0
