"""From a task to a batch: the work that a worker does."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dataloader.core.errors import DataLoaderError, add_note
from dataloader.core.fill import Allocate, Filler
from dataloader.core.task import Cursor, Task


@dataclass(frozen=True, eq=False)
class Job:
    """All of the user's code that one run calls."""

    dataset: Any
    lookups: Sequence[Sequence[Any]]  # each maps the sampler's keys one step towards the dataset's
    batched: bool
    collate: Callable[[Any], Any]
    filler: Filler | str  # or the reason why there is none
    adopt: Callable[[NDArray[Any]], Any]  # wraps a filled array in the front's own type
    setup: Sequence[Callable[[int], object]]  # each is called once in a worker, with its id
    finish: Callable[[Any], Any] | None

    def start(self, worker: int) -> None:
        for step in self.setup:
            try:
                step(worker)
            except StopIteration as error:
                raise DataLoaderError(f"StopIteration while starting worker {worker}") from error

    def fetch(self, task: Task, cancelled: Callable[[], bool], allocate: Allocate) -> Any:
        keys = task.keys
        with Cursor(task, cancelled) as cursor:
            try:
                for lookup in self.lookups:
                    keys = [lookup[key] for key in keys]
                batch = self._load(keys, cursor, allocate)
                return batch if self.finish is None else self.finish(batch)
            except Exception as error:
                what = f"sample {cursor.key!r}" if cursor.loading else f"samples {_brief(keys)}"
                where = f"while loading {what} of {type(self.dataset).__name__}"
                if isinstance(error, StopIteration):  # it would pass for the end of the epoch
                    raise DataLoaderError(f"StopIteration was raised {where}") from error
                add_note(error, f"Raised {where}.")
                raise

    def _load(self, keys: list[Any], cursor: Cursor, allocate: Allocate) -> Any:
        if not isinstance(self.filler, str):
            columns = self.filler.fill(keys, cursor, allocate)
            return [self.collate(c) if isinstance(c, list) else self.adopt(c) for c in columns]
        if self.batched and (load_many := getattr(self.dataset, "__getitems__", None)):
            samples = load_many(list(keys))
            cursor.check()
        else:
            samples = [self.dataset[key] for key in cursor.walk(keys)]
        return self.collate(samples if self.batched else samples[0])


def _brief(keys: list[Any]) -> str:
    brief = reprlib.Repr()
    brief.maxlist = 64
    return brief.repr(keys)
