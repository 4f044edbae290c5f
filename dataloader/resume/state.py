"""Which epoch a loader is in, as one small value. Each event is a method that returns the next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from dataloader.core.generators import States
from dataloader.resume.checkpoint import Checkpoint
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
        """Return the plain values that a pickled loader holds."""
        pending = self.pending
        return {
            "next epoch": self.next_epoch,
            "is chosen": self.is_chosen,
            "given epoch": self.given_epoch,
            "checkpoint": pending and pending.checkpoint.to_dict(),
            "by trainer": pending and pending.by_trainer,
            "global states": pending and pending.global_states,
            "sampler epochs": list(map(tuple, self.sampler_epochs)),
            "dataset epoch": self.dataset_epoch,
            "unsent dataset epoch": self.unsent_dataset_epoch,
            "tells sampler": self.tells_sampler,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "EpochState":
        pending = None
        if stored["checkpoint"] is not None:
            pending = PendingResume(
                checkpoint=Checkpoint.from_trusted_dict(stored["checkpoint"]),
                by_trainer=stored["by trainer"],
                global_states=stored["global states"],
            )
        return cls(
            next_epoch=stored["next epoch"],
            numbering=Numbering.CHOSEN if stored["is chosen"] else Numbering.COUNTED,
            given_epoch=stored["given epoch"],
            pending=pending,
            sampler_epochs=tuple(map(SamplerEpoch._make, stored["sampler epochs"])),
            dataset_epoch=stored["dataset epoch"],
            unsent_dataset_epoch=stored["unsent dataset epoch"],
            tells_sampler=stored["tells sampler"],
        )
