"""How a worker gets the samples of a map-style dataset: one by one, or from a batch loader."""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dataloader.core.batch_loader import BatchLoader
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Task
from dataloader.core.unsupported import Unsupported

Load = Callable[[Any], Any]


class Route(NamedTuple):
    dataset: Any  # This is the one inside the outer subsets.
    subset_indices: list[Sequence[Any]]  # Each of those subsets maps the keys with one of these.
    batch_loader: BatchLoader | None
    load_sample: Load
    load_samples: Load | None  # A dataset with `__getitems__` has this.
    may_draw: bool  # If not, its batches move no generator that later ones use.

    def with_inner_keys(self, task: Task) -> Task:
        for indices in self.subset_indices:
            task = task._replace(
                keys=[indices[key] for key in task.keys],
                fallback_keys=[indices[key] for key in task.fallback_keys],
            )
        return task


def make_route(spec: WorkerSpec, offer: BatchLoader | Unsupported) -> Route:
    dataset, subset_indices = spec.unwrapped()
    batch_loader = None if isinstance(offer, Unsupported) else offer
    getitems = getattr(dataset, "__getitems__", None) if spec.batched else None
    runs_users_code = batch_loader is None or not batch_loader.library_only
    return Route(
        dataset=dataset,
        subset_indices=subset_indices,
        batch_loader=batch_loader,
        load_sample=partial(_load_alone, getitems)
        if getitems
        else partial(operator.getitem, dataset),
        load_samples=partial(_load_copy, getitems) if getitems else None,
        may_draw=runs_users_code or spec.collate_fn is not None,
    )


def _load_copy(getitems: Load, keys: Any) -> Any:
    return getitems(copy.copy(keys))  # The dataset may change the list that it is given.


def _load_alone(getitems: Load, key: Any) -> Any:
    return getitems([key])[0]
