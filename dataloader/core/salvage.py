"""Making a batch although some of its samples fail."""

from collections.abc import Callable, Sequence
from typing import Any

from dataloader.core.errors import DataLoaderError
from dataloader.core.task import Cursor, Task

Failure = tuple[int, Any]  # a place in the task's keys, and the error

_FAILED = object()


def salvage(
    task: Task, load: Callable[[Any], Any], cursor: Cursor, replace: bool
) -> tuple[list[Any], list[Failure]]:
    """Load the samples one by one, and leave out or replace those that fail."""
    keys, failures = list(task.keys), []
    samples = []
    for key in cursor.walk(keys):
        try:
            samples.append(load(key))
        except Exception as error:
            samples.append(_FAILED)
            failures.append((cursor.offset, error))
    good = [at for at, sample in enumerate(samples) if sample is not _FAILED]
    if not replace:
        return [samples[at] for at in good], failures
    # From the same batch, which a sampler may have filled with samples of one shape or split.
    for number, (at, cause) in enumerate(failures):
        stand_ins = [keys[place] for place in good] or task.spares
        cursor.offset = at
        samples[at] = _first_good(stand_ins, task.position + number, load, cursor)
        if samples[at] is _FAILED:
            raise DataLoaderError(
                f"on_error='replace' found no sample to stand in for sample {keys[at]!r}: the "
                f"rest of its batch and the first of the epoch fail too. It raised {cause!r}"
            ) from cause
    return samples, failures


def _first_good(keys: Sequence[Any], start: int, load: Callable[[Any], Any], cursor: Cursor) -> Any:
    for step in range(len(keys)):
        cursor.enter(keys[(start + step) % len(keys)])
        try:
            return load(cursor.key)
        except Exception:  # it is recorded when its own turn comes
            continue
        finally:
            cursor.loading = False
    return _FAILED
