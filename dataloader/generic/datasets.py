"""What the torch and Paddle fronts share for their datasets: joining, splitting and unwrapping."""

import math
import warnings
from abc import ABCMeta
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from dataloader.core.dataset import BatchLoader, Unsupported, find_batch_loader
from dataloader.core.spec import FrameworkAdapter, Reducers
from dataloader.integrations.datasets import forget_loaded_state
from dataloader.sampling.wrappers import locate
from dataloader.vision.concat import join_batch_loaders
from dataloader.vision.trials import warn_of_missing_extension
from dataloader.vision.worker import fuse_in_worker


class FrameworkSubclassMixin(metaclass=ABCMeta):  # noqa: B024
    """Makes instances of a framework's class count as instances of this package's namesake."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if cls.__module__.startswith(("dataloader.torch.", "dataloader.paddle.")):
            for base in other.__mro__:
                if base.__name__ == cls.__name__ and base in cls.__bases__:
                    return True
        return NotImplemented


def split(size: int, lengths: Sequence[int | float]) -> list[slice]:
    """Cut `size` into these lengths, or fractions that add up to 1."""
    total = sum(lengths)
    counts: list[Any] = list(lengths)
    if min(counts, default=0) < 0:
        raise ValueError(
            f"lengths must not be negative, but are {counts}: one is not between 0 and 1, "
            "and no count either"
        )
    if total <= 1 and math.isclose(total, 1):
        counts = [math.floor(size * fraction) for fraction in lengths]
        rounds, rest = divmod(size - sum(counts), len(counts))
        counts = [count + rounds + (part < rest) for part, count in enumerate(counts)]
        if 0 in counts:
            warnings.warn(
                f"Length of split at index {counts.index(0)} is 0: it is empty", stacklevel=3
            )
    if sum(counts) != size:
        raise ValueError(
            "Sum of input lengths does not equal the length of the input dataset: they must add "
            f"up to its {size} or to 1, not to {total}"
        )
    return [slice(end - n, end) for end, n in zip(accumulate(counts), counts, strict=True)]


class Wrappers(NamedTuple):
    """A framework's stock wrappers. Subclasses are the user's code, and are not looked through."""

    subsets: tuple[type, ...] = ()
    combiners: tuple[type, ...] = ()
    concatenations: tuple[type, ...] = ()  # These are among the combiners.
    offer_of: Callable[[Any], BatchLoader | Unsupported] = find_batch_loader

    def adapter(self, collate: Any, from_array: Any, reducers: Reducers) -> FrameworkAdapter:
        return FrameworkAdapter(
            collate=collate,
            from_array=from_array,
            unwrap=self.unwrap,
            after_resume=forget_loaded_state,
            find_batch_loader=self.find_batch_loader,
            fuse_in_worker=fuse_in_worker,
            check_install=warn_of_missing_extension,
            reducers=reducers,
        )

    def find_batch_loader(
        self, dataset: Any, keys: Sequence[Any] | None
    ) -> BatchLoader | Unsupported:
        """Its keys are those of the dataset inside the outer subsets."""
        if type(inner := self.unwrap(dataset)[0]) not in self.concatenations:
            return self.offer_of(inner)
        parts: Iterable[Any] = self._concatenated(inner)
        with suppress(Exception):  # Loading the keys will say what is wrong with them.
            parts = [self._locate(dataset, key)[0] for key in keys] if keys else parts

        def place(key: Any) -> tuple[int, Any]:
            part, key = self._locate(inner, key)
            return id(part), key

        return join_batch_loaders(parts, self.offer_of, place)

    def unwrap(self, dataset: Any) -> tuple[Any, list[Sequence[Any]]]:
        """Look through subsets, so that a split of an image list keeps the tuned path."""
        lookups = []
        while type(dataset) in self.subsets:
            lookups.append(dataset.indices)
            dataset = dataset.dataset
        return dataset, lookups

    def inner_datasets(self, dataset: Any) -> list[Any]:
        """List the datasets that a tree of wrappers takes its samples from."""
        parts: Any = None
        if type(dataset) in self.subsets:
            parts = [dataset.dataset]
        elif type(dataset) in self.combiners:
            parts = dataset.datasets
            parts = parts.values() if type(parts) is dict else parts
        # A generator of parts must not be used up here.
        if not isinstance(parts, Collection) or hasattr(dataset, "thread_safe"):
            return [dataset]
        return [inner for part in parts for inner in self.inner_datasets(part)]

    def _concatenated(self, dataset: Any) -> Iterator[Any]:
        if type(dataset := self.unwrap(dataset)[0]) in self.concatenations:
            for part in dataset.datasets:
                yield from self._concatenated(part)
        else:
            yield dataset

    def _locate(self, dataset: Any, key: Any) -> tuple[Any, Any]:
        while True:
            if type(dataset) in self.subsets:
                dataset, key = dataset.dataset, dataset.indices[key]
            elif type(dataset) in self.concatenations:
                part, key = locate(dataset.cumulative_sizes, key)
                dataset = dataset.datasets[part]
            else:
                return dataset, key
