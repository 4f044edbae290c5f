"""Where two recordings differ, and whether that is a fault of torch's that we mend.

A cause is never guessed. Each is taken away from torch's loader, and the batches must then agree.
"""

import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch.utils.data as base

from dataloader.core.errors import escaped
from dataloader.core.generators import seed_one
from dataloader.core.held import find_ahead
from dataloader.core.seeds import mix_seed
from dataloader.torch.takeover.compare.copies import in_copy
from dataloader.torch.takeover.compare.outcome import Result
from dataloader.torch.takeover.compare.prints import Print, first_difference
from dataloader.torch.takeover.compare.trials import WITHOUT_WORKERS, Recording, Trial
from dataloader.workers.inherited import files
from dataloader.workers.process.thread_pools import find_thread_pools, limit_thread_pools

_STREAM = (
    "Each of torch's workers gives the whole stream, so each batch comes once for every worker"
)
_FILES = "torch's workers share the offset of a file that was opened before they started"
_THREADS = (
    "This library gives BLAS, OpenMP and OpenCV one thread in each worker, which changes the last "
    "bits. With that limit, torch's loader gives the same batches"
)


def describe(theirs: Recording, ours: Recording, other: str = "here") -> str | None:
    """Return None if they are equal."""
    for number, batches in enumerate(zip(theirs.batches, ours.batches, strict=False)):
        found = first_difference(*batches)
        if found is not None:
            one, another = found
            place = _place(one, number, theirs.keys)
            return escaped(f"{place} has {one.words} with torch, and {another.words} {other}")
    count = min(len(theirs.batches), len(ours.batches))
    endings = [each.ending if len(each.batches) == count else "" for each in (theirs, ours)]
    if endings[0].partition(" (")[0] == endings[1].partition(" (")[0]:
        return None
    one_ending, other_ending = (each or "goes on" for each in endings)
    return escaped(
        f"at batch {count}, the loop {one_ending} with torch, and {other_ending} {other}"
    )


def _place(where: Print, number: int, keys: list[Any]) -> str:
    field = f"field {where.field} of batch {number}" if where.field else f"batch {number}"
    if number >= len(keys):
        return (
            field if where.position is None else f"the sample at place {where.position} in {field}"
        )
    if where.position is None:
        return f"{field}, with the index or indices {reprlib.repr(keys[number])},"
    key = keys[number][where.position]
    shown = reprlib.repr(key.tolist() if hasattr(key, "tolist") else key)
    return f"sample {shown}, at place {where.position} in {field},"


def explain(loader: Any, theirs: Recording, ours: Recording, difference: str) -> tuple[Result, str]:
    first = f"The first difference: {difference}."
    if _is_repeated_by_workers(theirs, ours, loader.num_workers):
        return "mended", f"{_STREAM}. This library delivers it once."
    again = describe(
        theirs, in_copy(partial(Trial(loader, is_ours=False).record, theirs)), "next time"
    )
    cause = None
    if loader.num_workers:
        cause = None if again else _held_generator(loader)
        cause = cause or _by_mending_workers(loader, ours, _own_offsets, _FILES)
        cause = cause or (
            None if again else _by_mending_workers(loader, ours, _one_thread, _THREADS)
        )
    if cause is not None:
        return "mended", f"{cause}. {first}"
    if again is not None:
        lead = "torch's own batches differ between two runs from the same random state"
        return "not repeatable", f"{lead}: {again}."
    return "different", first


def _is_repeated_by_workers(theirs: Recording, ours: Recording, workers: int) -> bool:
    if theirs.keys or workers < 2 or len(theirs.batches) < workers:
        return False
    for number, batch in enumerate(theirs.batches):
        once = ours.batches[number // workers :][:1]
        if not once or first_difference(batch, once[0]) is not None:
            return False
    return True


def _held_generator(loader: Any) -> str | None:
    """We leave a generator alone that `worker_init_fn` has seeded, so both then draw alike."""
    alone = in_copy(Trial(loader, is_ours=False, **WITHOUT_WORKERS).record)
    if not alone.drawn_from:
        return None
    keys = alone.keys[0] if alone.keys and loader.batch_sampler is not None else alone.keys
    seed = partial(_seed_generators, loader.collate_fn, list(keys)[:1])
    init = partial(_mend_first, seed, loader.worker_init_fn)
    theirs = in_copy(Trial(loader, is_ours=False, worker_init_fn=init).record)
    ours = in_copy(partial(Trial(loader, is_ours=True, worker_init_fn=init).record, theirs))
    if not _agree(theirs, ours, loader.num_workers):
        return None
    return (
        f"The dataset draws from a generator of its own ({escaped(alone.drawn_from[0])}), whose "
        "numbers torch repeats in every worker and epoch. This library gives each its own. With "
        "that generator seeded in worker_init_fn, the batches are equal"
    )


def _seed_generators(collate_fn: Any, keys: list[Any]) -> None:
    worker: Any = base.get_worker_info()
    for key in keys:
        worker.dataset[key]  # A dataset may make its generator for its first sample.
    for held in find_ahead(worker.dataset, collate_fn) or ():
        seed_one(held.generator, mix_seed(worker.id, held.salt))


def _agree(theirs: Recording, ours: Recording, workers: int) -> bool:
    """A stream may have this fault and be repeated too."""
    return describe(theirs, ours) is None or _is_repeated_by_workers(theirs, ours, workers)


def _by_mending_workers(
    loader: Any, ours: Recording, mend: Callable[[], None], cause: str
) -> str | None:
    init = partial(_mend_first, mend, loader.worker_init_fn)
    mended = in_copy(partial(Trial(loader, is_ours=False, worker_init_fn=init).record, ours))
    return cause if _agree(mended, ours, loader.num_workers) else None


def _mend_first(mend: Callable[[], None], init: Callable[[int], Any] | None, worker: int) -> None:
    mend()
    if init is not None:
        init(worker)


def _own_offsets() -> None:
    files.reopen(files.find_open_files())


def _one_thread() -> None:
    find_thread_pools()
    limit_thread_pools(forked=True)
