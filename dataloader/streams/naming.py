"""Telling one list of sources from another, as an unsorted `glob` may give on another machine."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from dataloader.core.names import hash_names
from dataloader.core.references import attributes
from dataloader.core.seeds import mix_seed
from dataloader.storage.urls import split_query

# An object's other attributes may differ from run to run, as a fingerprint does.
_PLACE = re.compile(r"(?i)path|file|url|uri|shard")


def digest_of(sources: Sequence[Any]) -> int | None:
    """Hash the paths and numbers in which the sources differ, if any. Checkpoints hold this."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(sources))
    for number, source in enumerate(sources):
        for key, value in _arguments(source):
            if isinstance(value, str | os.PathLike):
                # A signed URL has another query each time.
                columns[str(key)][number] = split_query(os.fsdecode(value))[0]
            elif type(value) is int:
                columns[str(key)][number] = str(value)
    digests = [hash_names(names) for _, names in sorted(columns.items()) if len(set(names)) > 1]
    return mix_seed(*digests) >> 31 if digests else None


def _arguments(source: Any) -> Iterator[tuple[int | str, Any]]:
    if isinstance(source, partial):
        yield from enumerate(source.args)
        yield from source.keywords.items()
    elif isinstance(source, FunctionType):
        yield from enumerate(source.__defaults__ or ())
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                yield name, cell.cell_contents
    elif isinstance(source, MethodType) and isinstance(source.__self__, os.PathLike):
        yield 0, source.__self__
    else:
        owner = source.__self__ if isinstance(source, MethodType) else source
        yield from (pair for pair in attributes(owner).items() if _PLACE.search(pair[0]))
