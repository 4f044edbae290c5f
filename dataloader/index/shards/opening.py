"""From what a user names as shards to their table."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from dataloader.index.shards.parquet import ParquetTable
from dataloader.index.shards.patterns import find_shards, shard_patterns
from dataloader.index.shards.table import LabelChoice, ShardTable, misfit
from dataloader.index.shards.tars import TarTable
from dataloader.storage.roots import storage_for
from dataloader.storage.scanning import offsets_of
from dataloader.storage.sidecar import Offsets
from dataloader.storage.spans import StoredFile

_TABLES: dict[str, Callable[..., ShardTable]] = {"tar": TarTable, "parquet": ParquetTable}


def open_table(
    shards: Any, options: Mapping[str, Any] | None, image: str | None, label: LabelChoice
) -> ShardTable:
    patterns = shard_patterns(shards)
    if not patterns:
        raise ValueError("shards is empty")
    storage = storage_for(patterns, options)
    files = find_shards(storage, patterns)
    scans = offsets_of(storage, files, but=["names"])
    first = next(scans)
    if first.kind not in _TABLES:
        raise misfit(files[0], "is a zip file: list its images, and pass it to ImageListDataset")
    table = _TABLES[first.kind](storage, files, _of_one_kind(files, first, scans), image, label)
    if not len(table):
        others = ", and nor have the others" if len(files) > 1 else ""
        raise misfit(files[0], f"has no samples{others}")
    return table


def _of_one_kind(
    files: list[StoredFile], first: Offsets, others: Iterable[Offsets]
) -> Iterator[Offsets]:
    for file, offsets in zip(files, chain([first], others), strict=True):
        if offsets.kind != first.kind:
            raise misfit(file, f"is a {offsets.kind} file, unlike {files[0].name}")
        yield offsets
