"""Snapshots of lists, dicts, sets and attributes. Each makes the edit for what has changed."""

import copy
from collections.abc import Callable
from itertools import compress, count
from operator import is_not
from typing import Any

from dataloader.workers.changes.identity import same_entries, same_items
from dataloader.workers.changes.patches import (
    Change,
    Entries,
    Fields,
    Members,
    NeedsNewWorkers,
    WholeCopy,
    summary,
)
from dataloader.workers.changes.places import INDEX, ITEM, Absent
from dataloader.workers.changes.rows import RowsSnapshot


def _copy_of(fields: dict[Any, Any]) -> dict[Any, Any]:
    """Copying a subclass as a dict may call its own methods."""
    return fields.copy() if type(fields) is dict else dict(dict.items(fields))


class FieldsSnapshot:
    """This is for anything that `read` can show as a dict."""

    def __init__(self, way: str, read: Callable[[], dict[Any, Any]]) -> None:
        self.way = way
        self._read = read
        self._saved = _copy_of(read())
        self.size = len(self._saved)
        self.rows: RowsSnapshot | None = None

    def keys(self) -> list[Any]:
        return list(self._saved)

    def values(self) -> list[Any]:
        return list(self._saved.values())

    def edit(self, whole: bool) -> Fields | None:
        now = self._read()
        saved = self._saved
        places = list(self.rows.changed_places()) if self.rows else []
        if not places and same_items(now, saved):
            return None
        now = _copy_of(now)
        kept = [key for key in saved if key in now]
        if self.way == ITEM and kept != list(now)[: len(kept)]:  # A patch cannot change the order.
            raise NeedsNewWorkers
        keys = self.keys()
        inside = {keys[place] for place in places}
        changes = [
            Change(key, summary(saved.get(key, Absent)), now.get(key, Absent))
            for key in saved | now
            if key in inside or saved.get(key, Absent) is not now.get(key, Absent)
        ]
        return Fields(self.way, changes, is_emptied=self.way == ITEM and not now)


class ListSnapshot:
    """A tuple cannot change, but the rows in it can."""

    way = INDEX

    def __init__(self, entries: list[Any] | tuple[Any, ...]) -> None:
        self._entries = entries
        is_list = isinstance(entries, list)
        self._saved = list.copy(entries) if is_list else list(tuple.__iter__(entries))  # type: ignore[arg-type]
        self.size = len(self._saved)
        self.rows: RowsSnapshot | None = None

    def keys(self) -> range:
        return range(len(self._saved))

    def values(self) -> list[Any]:
        return self._saved

    def edit(self, whole: bool) -> Entries | None:
        inside = list(self.rows.changed_places()) if self.rows else []
        if not isinstance(self._entries, list):
            if inside:
                raise NeedsNewWorkers
            return None
        if not inside and same_entries(self._entries, self._saved):
            return None
        now = list.copy(self._entries)
        former_length = len(self._saved)
        if whole:
            return Entries(former_length, len(now), None, now)
        places = set(compress(count(), map(is_not, now, self._saved)))
        places.update(place for place in inside if place < len(now))
        ordered = [*sorted(places), *range(former_length, len(now))]
        return Entries(former_length, len(now), ordered, [now[place] for place in ordered])


class SetSnapshot:
    def __init__(self, members: set[Any]) -> None:
        self._members = members
        self._saved = set(members)

    def edit(self, whole: bool) -> Members | None:
        if self._saved == self._members:
            return None
        return Members(self._members - self._saved, self._saved - self._members)


class ContentSnapshot:
    """This is for a deque, a bytearray or an `array.array`."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self._saved = copy.copy(value)

    def edit(self, whole: bool) -> WholeCopy | None:
        if hasattr(self._value, "maxlen"):
            holds = same_entries(list(self._value), list(self._saved))
        else:
            holds = bytes(self._value) == bytes(self._saved)
        return None if holds else WholeCopy(copy.copy(self._value))
