"""Making a batch although some of its samples fail."""

from collections.abc import Callable, Sequence
from typing import Any

from dataloader.core.context import SampleContext
from dataloader.core.errors import BatchTooLargeError, DataLoaderError
from dataloader.core.tasks import SampleFailure, Task

_FAILED = object()


def load_with_recovery(
    task: Task, load: Callable[[Any], Any], context: SampleContext, replace: bool
) -> tuple[list[Any], list[SampleFailure]]:
    """Load the samples one by one, and leave out or replace those that fail."""
    keys = list(task.keys)
    failures = []
    samples = []
    for key in context.walk(keys):
        try:
            samples.append(load(key))
        except BatchTooLargeError:
            raise
        except Exception as error:
            samples.append(_FAILED)
            failures.append(SampleFailure(context.offset, error))
    good = [at for at, sample in enumerate(samples) if sample is not _FAILED]
    if not replace:
        return [samples[at] for at in good], failures
    # A stand-in comes from the same batch, which a sampler may have filled with one shape.
    for number, (at, cause) in enumerate(failures):
        stand_ins = [keys[place] for place in good] or task.fallback_keys
        context.offset = at
        samples[at] = _first_good(stand_ins, task.position + number, load, context)
        if samples[at] is _FAILED:
            raise DataLoaderError(
                f"on_error='replace' found no sample to stand in for sample {keys[at]!r}: the "
                f"rest of its batch and the first of the epoch fail too. It raised {cause!r}"
            ) from cause
    return samples, failures


def _first_good(
    keys: Sequence[Any], start: int, load: Callable[[Any], Any], context: SampleContext
) -> Any:
    for step in range(len(keys)):
        context.begin_sample(keys[(start + step) % len(keys)])
        try:
            return load(context.key)
        except Exception:  # This failure is recorded when that sample has its own turn.
            continue
        finally:
            context.loading = False
    return _FAILED
