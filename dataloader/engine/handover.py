"""From a run's progress into a checkpoint, and from there to the next run's workers."""

import copy
from contextlib import suppress
from dataclasses import replace

from dataloader.core import stateful
from dataloader.core.errors import warn
from dataloader.core.generators import get_states
from dataloader.core.options import Options
from dataloader.core.stateful import Resume
from dataloader.engine.checkpoint import Checkpoint
from dataloader.engine.epoch import Mark, digest
from dataloader.engine.progress import Progress
from dataloader.engine.recipe import Recipe


def locate(state: Checkpoint, recipe: Recipe, progress: Progress) -> None:
    mark: Mark = progress.mark
    origin = mark.origin
    state.epoch, state.told, state.resized = (
        origin.number,
        origin.told,
        copy.deepcopy(origin.resized),
    )
    state.batches, state.samples, state.early = mark.batches, mark.samples, progress.early
    state.digest, state.samplers = digest(mark.keys), stateful.unpack(mark.saved)
    if origin.at_first is None:  # no key has been drawn
        begun = replace(origin, at_first=get_states(recipe.generators()))
        state.origin, state.told = begun.encoded, recipe.told(origin.told)
    else:
        state.origin = list(origin.encoded)
    if state.samplers is not None:
        state.spares = [
            key.item() if getattr(key, "ndim", None) == 0 else key for key in origin.spares
        ]
    state.complete = is_complete(recipe, progress)


def is_complete(recipe: Recipe, progress: Progress) -> bool:
    origin = progress.mark.origin
    if origin.total is None:
        with suppress(Exception):  # it need not have a length
            origin.total = recipe.length()
    return progress.mark.batches == origin.total and not progress.early


def latest_shared(state: Checkpoint) -> dict[int, Resume]:
    """The latest of the workers' states, for a dataset that they had between them."""
    resumes = state.resumes()
    latest = (state.turn - 1) % max(state.num_workers, 1)
    return {0: resumes.get(latest) or resumes[max(resumes)]} if resumes else {}


def hand_out(recipe: Recipe, state: Checkpoint, options: Options) -> dict[int, Resume]:
    """What each worker is told with its first task."""
    resumes, dataset = state.resumes(), recipe.job.dataset
    if recipe.job.stream:
        if passed := sum(resume.batches for resume in resumes.values() if resume.saved is None):
            warn(
                f"resuming reads {passed} batches of {type(dataset).__name__} again and drops "
                "them, as there is no state_dict of its own for this rank. The place is exact "
                "only if it repeats its order"
            )
        return resumes
    apart = not state.shared and state.num_workers > 1
    if apart and options.backend not in ("inline", "thread"):
        return resumes
    for resume in latest_shared(state).values():
        stateful.restore(dataset, *stateful.unpack(resume.saved) or [None])
    return {}
