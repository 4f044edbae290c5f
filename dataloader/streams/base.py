"""What a sharded stream and a mixture of streams have in common: an epoch, and a seat."""

import copy
import sys
from multiprocessing.context import get_spawning_popen
from traceback import walk_stack
from typing import Any, ClassVar, SupportsIndex

from dataloader.core.abilities import Abilities, HasAbilities
from dataloader.core.options import check_count
from dataloader.core.passes import Pass, present_pass
from dataloader.core.ranks import Job, process_group
from dataloader.core.stored import Keys, Stored
from dataloader.core.worker_info import get_worker_info
from dataloader.sampling.clocks import HasClock, RankClock
from dataloader.streams.dealing import Seat


class EpochDataset(HasClock, HasAbilities, Stored):
    _stored_as: ClassVar[Keys] = {"_loader_clock": "clock"}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch. This library's loaders count the epochs, and need no such call.

        Args:
            epoch: The epoch's number, counted from 0.
        """
        self._loader_clock.set_epoch(check_count("epoch", epoch, 0))

    def _loader_abilities(self) -> Abilities:
        return Abilities(self)


class SeatedStream(EpochDataset):
    """Every loader of this library takes one for an iterable dataset, whichever front made it."""

    _loader_clock: RankClock

    @property
    def num_replicas(self) -> int:
        """The number of ranks. It is looked up late, as a trainer may start its group later."""
        return self._loader_clock.num_replicas

    @property
    def rank(self) -> int:
        """The number of this rank, counted from 0."""
        return self._loader_clock.rank

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if get_spawning_popen() is None or process_group() is None:
            return super().__reduce_ex__(protocol)
        # Another library's loader cannot tell its spawned worker the rank, which has no group.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _loader_clock=copy.copy(self._loader_clock))
        twin._loader_clock.num_replicas = self.num_replicas
        twin._loader_clock.rank = self.rank
        return super(SeatedStream, twin).__reduce_ex__(protocol)

    def _loader_begin_pass(self) -> tuple[Pass, Seat]:
        clock = self._loader_clock
        told = present_pass.value
        if told is None or told.job is None:
            _refuse_accelerate(self)
            clock._require_known_rank("ShardedStream")
            told = Pass(clock._begin_pass(), job=Job.of_process())
        assert told.job is not None
        ranks = clock._num_replicas or told.job.world_size
        default_rank = told.job.rank if ranks > 1 else 0
        seat = Seat(default_rank if clock._rank is None else clock._rank, ranks)
        if seat.rank >= ranks:
            raise ValueError(f"rank must be below num_replicas={ranks}, not {seat.rank}")
        worker = get_worker_info()
        if worker is not None:
            seat = seat._replace(worker=worker.id, workers=worker.num_workers)
        return told, seat


def _refuse_accelerate(stream: SeatedStream) -> None:
    """accelerate tells a dataset nothing when it wraps it, so only the stack can show that."""
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
    if stream.num_replicas > 1 and "accelerate.data_loader" in modules:
        raise ValueError(
            "accelerate would share this rank's samples out again, and most would be lost: "
            "pass num_replicas=1, or use dataloader.integrations.prepare"
        )
