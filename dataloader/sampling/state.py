"""Which epoch a loader is in, as one small value. Each event is a method that returns the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from dataloader.sampling.checkpoint import Checkpoint
from dataloader.sampling.generators import States
from dataloader.sampling.samplers import SamplerEpoch


class Numbering(Enum):
    """How the next epoch got its number."""

    COUNTED = auto()  # It follows the latest loop, unless that only peeked at one batch.
    AFTER_PEEK = auto()  # The latest loop followed a peek, so it counts even if it peeks too.
    CHOSEN = auto()  # `set_epoch` has been called since the latest loop began.


@dataclass(frozen=True)
class PendingResume:
    """A loaded checkpoint from which no batch has been delivered yet."""

    checkpoint: Checkpoint
    by_trainer: bool  # A trainer counts the epochs itself, and may leave the saved one.
    global_states: States = field(default_factory=dict)  # They were taken when it was loaded.


@dataclass(frozen=True)
class EpochState:
    next_epoch: int = 0
    numbering: Numbering = Numbering.COUNTED
    given_epoch: int = 0  # Without `seed`, `cycle` counts on from the epoch that was last given.
    pending: PendingResume | None = None
    sampler_epochs: tuple[SamplerEpoch, ...] = ()  # A change shows that the program has set one.
    dataset_epoch: int | None = None
    unsent_dataset_epoch: int | None = None  # Persistent workers have yet to be told this one.
    tells_sampler: bool = False  # If so, the program had not called the sampler's `set_epoch`.

    @property
    def is_chosen(self) -> bool:
        return self.numbering is Numbering.CHOSEN

    def epoch_chosen(self, epoch: int) -> "EpochState":
        return replace(self, next_epoch=epoch, given_epoch=epoch, numbering=Numbering.CHOSEN)

    def checkpoint_loaded(self, pending: PendingResume) -> "EpochState":
        chosen = self.epoch_chosen(pending.checkpoint.epoch)
        return replace(chosen, numbering=Numbering.COUNTED, pending=pending)

    def loop_started(self, epoch: int, after_peek: bool, tells_sampler: bool) -> "EpochState":
        numbering = Numbering.AFTER_PEEK if after_peek else Numbering.COUNTED
        return replace(self, next_epoch=epoch + 1, numbering=numbering, tells_sampler=tells_sampler)

    def loop_renumbered(self, epoch: int) -> "EpochState":
        return replace(self, next_epoch=epoch + 1)

    def cycle_left(self, epoch: int, given_epoch: int) -> "EpochState":
        return replace(self, next_epoch=epoch, given_epoch=given_epoch)

    def first_batch_asked(self, samplers: list[Any]) -> "EpochState":
        if self.is_chosen:  # That choice is for the loop after this one.
            return replace(self, pending=None)
        return replace(self.samplers_seen(samplers), pending=None, unsent_dataset_epoch=None)

    def samplers_seen(self, samplers: list[Any]) -> "EpochState":
        return replace(self, sampler_epochs=tuple(map(SamplerEpoch.of, samplers)))

    def dataset_told(self, epoch: int) -> "EpochState":
        return replace(self, dataset_epoch=epoch, unsent_dataset_epoch=epoch)

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a pickled loader holds. Its keys must never change."""
        pending = self.pending
        return {
            "version": 1,
            "next": self.next_epoch,
            "given": self.given_epoch,
            "_chosen": self.is_chosen,
            "pending": pending and pending.checkpoint,
            "_driven": pending and pending.by_trainer,
            "_at_load": pending and pending.global_states,
            "_seen": list(map(tuple, self.sampler_epochs)),
            "_dataset_epoch": self.dataset_epoch,
            "_news": self.unsent_dataset_epoch,
            "_tells": self.tells_sampler,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "EpochState":
        checkpoint = stored["pending"]
        return cls(
            stored["next"],
            Numbering.CHOSEN if stored["_chosen"] else Numbering.COUNTED,
            stored["given"],
            checkpoint and PendingResume(checkpoint, stored["_driven"], stored["_at_load"]),
            tuple(map(SamplerEpoch._make, stored["_seen"])),
            stored["_dataset_epoch"],
            stored["_news"],
            stored.get("_tells", False),
        )
