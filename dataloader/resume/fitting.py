"""Whether a loader can go on from a checkpoint.

A state that does not fit would repeat or lose samples without a word, so it is refused. In each
function, `own` is a checkpoint that describes the loader as it is now.
"""

import re
from typing import Any

from dataloader.resume import identity
from dataloader.resume.checkpoint import Checkpoint, CheckpointError

_MISFIT = "the state does not fit this loader"
_SIGNATURE_WORDS = {
    "stream": "dataset's being iterable",
    "size": "dataset's length",
    "world": "sampler's number of ranks",
    "sampler_seed": "sampler's seed",
    "shuffled": "shuffling",
    "blocks": "BlockShuffleSampler",
}
# These words of a sampler's signature depend on the size of its batches.
_BATCHING = re.compile(r"batch_size=\w+(, max_tokens=\w+)?|^\w+ items")


def check_fits(saved: Checkpoint, own: Checkpoint, dataset: Any) -> None:
    _require_same_signature(saved, own)
    if _is_resized(saved, own) and saved.sampler_states is not None:
        raise CheckpointError(
            f"{_MISFIT}: the sampler has a state of its own, so the number of ranks must be "
            f"{saved.world_size} again. Or load none, and call set_epoch"
        )
    # A mixture of streams keeps its places from one epoch to the next.
    carries_on = bool(saved.workers) and "carries on" in own.signature
    has_places = carries_on or (saved.running and saved.batches > 0)
    if _is_resized(saved, own) and own.signature["stream"] and has_places:
        raise CheckpointError(
            f"{_MISFIT}: {type(dataset).__name__} has a place of its own in each rank, so the "
            f"number of ranks must be {saved.world_size} again. Or load none, and call set_epoch"
        )
    is_per_worker = own.signature["stream"] or (saved.num_workers > 1 and not saved.shares_dataset)
    has_begun = saved.workers and has_places
    if is_per_worker and has_begun and max(saved.num_workers, 1) != max(own.num_workers, 1):
        raise CheckpointError(
            f"{_MISFIT}: {type(dataset).__name__} has a place of its own in each worker, so "
            f"num_workers must be {saved.num_workers} again"
        )


def require_same_samples(saved: Checkpoint, own: Checkpoint, only_fixed: bool) -> None:
    """With `only_fixed`, pass over the lists that a program may choose anew for each epoch."""
    if saved.rank != own.rank:  # Each rank may have a list of its own.
        return
    digests = {saved.dataset_digest, own.dataset_digest}
    is_other_dataset = len(digests) > 1 and None not in digests
    theirs = saved.sample_digests or {}
    if is_other_dataset or identity.differ(theirs, own.sample_digests or {}, only_fixed):
        raise CheckpointError(
            f"{_MISFIT}: it was saved with another image list or "
            "split of the same length, or with these in another order. Build the dataset as "
            "before. To go on with other samples, load no state and call set_epoch"
        )


def _require_same_signature(saved: Checkpoint, own: Checkpoint) -> None:
    ours = {**own.signature, "world": own.world_size, "seed": own.seed}
    theirs = {**saved.signature, "world": saved.world_size, "seed": saved.seed}
    theirs.setdefault("sampler_seed", ours["sampler_seed"])  # This key is optional.
    for key in ("blocks", "sampler", "dataset"):  # Only some loaders have these.
        ours.setdefault(key, None)
    may_differ = _keys_that_may_differ(saved, own)
    for key, value in ours.items():
        if value == theirs.get(key) or key in may_differ:
            continue
        what = _SIGNATURE_WORDS.get(key, key)
        problem = f"{_MISFIT}: its {what} was {theirs.get(key)!r}, and is now {value!r}"
        if key == "batch_size":
            problem += ". It can change only with a state that was saved between two epochs"
        raise CheckpointError(problem)


def _keys_that_may_differ(saved: Checkpoint, own: Checkpoint) -> set[str]:
    keys = set()
    if _is_resized(saved, own):
        keys |= {"world", "batch_size"}
    if own.rank != saved.rank and None not in (own.seed, saved.seed):
        keys.add("seed")
    if saved.is_between_epochs:
        keys.add("batch_size")
        if _sampler_without_batching(saved) == _sampler_without_batching(own):
            keys.add("sampler")
    return keys


def _is_resized(saved: Checkpoint, own: Checkpoint) -> bool:
    return saved.world_size != own.world_size and None not in (saved.world_size, own.world_size)


def _sampler_without_batching(state: Checkpoint) -> str:
    return _BATCHING.sub("", str(state.signature.get("sampler")))
