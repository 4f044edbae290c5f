"""Finding the batch loader of a dataset in wrappers. Several sets of images may be joined."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dataloader.core.abilities import Abilities, abilities_of
from dataloader.core.batch_loader import BatchLoader
from dataloader.core.unsupported import Unsupported
from dataloader.core.wrappers import (
    follow_key,
    passes_keys_on,
    sources_of,
    without_subsets,
)
from dataloader.vision.batch import ImageBatchLoader
from dataloader.vision.part import ImagePart

_MOST_PARTS = 2000  # Each loop looks at the transform of every part, which takes 50 us or so.


@dataclass(frozen=True)
class BatchLoaderFinder:
    """It is called with a dataset, and perhaps with the only keys that will be asked for.

    The keys of the result are those of the dataset inside the outer subsets.
    """

    framework: str
    abilities_of: Callable[[Any], Abilities] = abilities_of

    def __call__(self, dataset: Any, keys: Sequence[Any] | None) -> BatchLoader | Unsupported:
        inner, _ = without_subsets(dataset, self.framework)
        if not passes_keys_on(inner, self.framework):
            return self.abilities_of(inner).batch_loader()
        return self._join(inner, self._parts_with(dataset, keys))

    def _parts_with(self, dataset: Any, keys: Sequence[Any] | None) -> list[Any]:
        with suppress(Exception):  # Loading the keys will say what is wrong with them.
            if keys:
                return [follow_key(dataset, key, self.framework)[0] for key in keys]
        return sources_of(dataset, self.framework)

    def _join(self, concatenation: Any, datasets: list[Any]) -> BatchLoader | Unsupported:
        parts: dict[int, ImagePart] = {}
        kinds = set()
        found = None
        for dataset in datasets:
            if id(dataset) in parts:
                continue
            found = self.abilities_of(dataset).batch_loader()
            if isinstance(found, Unsupported):
                return found
            if not isinstance(found, ImageBatchLoader):
                name = type(dataset).__name__
                return Unsupported(f"a concatenated {name} is read sample by sample")
            (part,) = found.parts.values()
            parts[id(dataset)] = part
            files = part.files()
            kinds.add((part.pipeline.output, files.has_labels, *files.extras))
            if len(kinds) > 1:
                return Unsupported(
                    "the concatenated datasets scale or label their images differently"
                )
            if len(parts) > _MOST_PARTS:
                return Unsupported(f"more than {_MOST_PARTS:,} datasets are concatenated")
        if not isinstance(found, ImageBatchLoader):
            return Unsupported("the concatenation is empty")
        return replace(found, parts=parts, locate=partial(self._locate, concatenation))

    def _locate(self, concatenation: Any, key: Any) -> tuple[int, Any]:
        part, key_in_part = follow_key(concatenation, key, self.framework)
        return id(part), key_in_part
