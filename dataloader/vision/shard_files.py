"""A set of shards as the loader sees it: its files, and what it can do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dataloader.core.abilities import ClassNumbers, Reads, RowGroups
from dataloader.core.messages import Message
from dataloader.core.rows import row_number, row_numbers
from dataloader.index.shards.table import ShardTable
from dataloader.index.shards.tars import TarTable
from dataloader.vision.image_dataset import DatasetFiles, ImageAbilities
from dataloader.vision.image_files import ImageOrigin, image_error


class ShardFiles(DatasetFiles):
    exif = True

    def __init__(self, shards: Any) -> None:
        super().__init__(shards)
        self._table: ShardTable = shards._table
        self._label_keys: list[str] | None = shards._label_keys
        self._columns = range(len(self._table.label_names))
        self.source = self._table
        self.has_labels = bool(self._columns)

    def paths(self, keys: Sequence[Any]) -> list[str]:
        return self._table.paths(row_numbers(keys, len(self._table)))

    def stored_label(self, key: Any) -> Any:
        row = row_number(key, len(self._table))
        values = []
        for column in self._columns:
            try:
                values += self._table.labels([row], column)
            except Exception as error:
                self._table.forget_row(row)
                raise image_error(self._origin(row, column), self.explain(error, "")) from error
        return self._as_label(values)

    def stored_labels(self, keys: Sequence[Any]) -> list[Any] | None:
        rows = row_numbers(keys, len(self._table))
        with suppress(Exception):  # Then each label comes in its turn, with its own error.
            found = [self._table.labels(rows, column) for column in self._columns]
            return list(map(self._as_label, zip(*found, strict=True)))
        return None

    def origin(self, key: Any, path: str) -> ImageOrigin:
        return self._origin(row_number(key, len(self._table)), column=None)

    def forget(self, key: Any, path: str) -> None:
        self._table.forget_row(row_number(key, len(self._table)))

    def explain(self, error: Exception, path: str) -> str | Message:
        is_from_storage = type(error) in (OSError, ConnectionError)
        return str(error) if is_from_storage else super().explain(error, path)

    def _origin(self, row: int, column: int | None) -> ImageOrigin:
        file, number = self._table.locate_row(row)
        return ImageOrigin(
            index_file=file.name,
            line=number,
            place=f"{file.name}, sample {number}",
            name=self._table.member_name(row, column),
        )

    def _as_label(self, values: Sequence[Any]) -> Any:
        keys = self._label_keys
        return values[0] if keys is None else dict(zip(keys, values, strict=True))


class ShardAbilities(ImageAbilities):
    dataset: Any

    @property
    def _table(self) -> ShardTable:
        table: ShardTable = self.dataset._table
        return table

    def is_remote(self) -> bool:
        return self._table.storage.is_remote and not self.dataset._has_own_rows()

    def makes_many_requests(self) -> bool:
        return self._table.storage.is_remote and isinstance(self._table, TarTable)

    def start_reads(self, keys: Sequence[Any]) -> Sequence[Reads]:
        return start_row_reads(self._table, keys, retry=True)

    def row_groups(self) -> RowGroups | None:
        return None if self.dataset._has_own_rows() else self._table.row_groups()

    def digests(self) -> list[int | None]:
        return [self._table.digest]

    def class_numbers(self) -> ClassNumbers | None:
        classes = getattr(self.dataset, "classes", None)
        if not isinstance(classes, list):
            return None
        return ClassNumbers(names=classes, target_transform=self.dataset.target_transform)


def start_row_reads(table: ShardTable, keys: Sequence[Any], retry: bool) -> Sequence[Reads]:
    if not table.storage.is_remote:
        return ()
    try:
        return table.start_row_reads(row_numbers(keys, len(table)), retry)
    except OSError:
        return ()  # Loading the samples will say what is wrong.
