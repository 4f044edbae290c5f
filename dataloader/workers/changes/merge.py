"""Applying patches to a worker's copy of the dataset, which may have changed meanwhile too.

The training process may have loaded a sample itself, and so opened a file, filled a cache or
counted a call. Nothing tells that from the program's own changes, except that the worker has done
the same. So where both have, the worker keeps what is its own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dataloader.core.references import attributes
from dataloader.core.spec import WorkerSpec
from dataloader.core.walk import is_plain
from dataloader.core.wrappers import epoch_listeners, some_datasets_in
from dataloader.sampling.samplers import tell_epoch
from dataloader.workers.changes import arrays, pickling, places
from dataloader.workers.changes.patches import (
    Change,
    Elements,
    Entries,
    Fields,
    Former,
    Members,
    NeedsNewWorkers,
    Unsent,
    Update,
    WholeCopy,
    length_of,
    summary,
)
from dataloader.workers.changes.places import Absent, Link, Path

Write = Callable[[], None]


class Merger:
    """It lasts as long as the worker does."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._tailored: set[tuple[int, Link]] = set()  # `worker_init_fn` has set these.
        self._has_own_share = False

    @contextmanager
    def watching_init(self) -> Iterator[None]:
        """What `worker_init_fn` has made of a value, only a new worker can make of another."""
        spec = self._spec
        is_needed = spec.is_persistent and spec.worker_init_fn is not None
        datasets = some_datasets_in(spec.dataset) if is_needed else ()
        before = [(dataset, dict(attributes(dataset))) for dataset in datasets]
        yield
        for dataset, former in before:
            for name, value in list(attributes(dataset).items()):
                if value is not former.get(name, Absent) and not _is_unset(former.get(name)):
                    self._tailored.add((id(dataset), Link(places.ATTRIBUTE, name)))
                if value is not former.get(name, Absent):
                    self._has_own_share |= spec.iterable and _is_data(value)

    def apply(self, update: Update) -> None:
        """After an error, the worker must not load another batch."""
        patches = pickling.load(update.patches, self._follow) if update.patches else []
        if patches and self._has_own_share:
            raise NeedsNewWorkers
        # All is planned first, because a path and a former value are those from before any change.
        writes = [self._plan(self._follow(path), edit) for path, edit in patches]
        if update.epoch is not None:
            tell_epoch(epoch_listeners(self._spec.dataset), update.epoch)
        for write in writes:
            write()

    def _follow(self, path: Path) -> Any:
        value: Any = self._spec
        for step in path:
            self._require_untailored(value, step)
            value = places.get(value, step)
            if value is Absent:
                raise NeedsNewWorkers
        return value

    def _require_untailored(self, holder: Any, step: Link) -> None:
        if step.way == places.ATTRIBUTE and (id(holder), step) in self._tailored:
            raise NeedsNewWorkers

    def _plan(self, target: Any, edit: Any) -> Write:
        if isinstance(edit, Fields):
            changes = [each for each in edit.changes if self._takes(target, edit.way, each)]
            return partial(_write_fields, target, edit._replace(changes=changes))
        if isinstance(edit, Entries):
            return _plan_entries(target, edit)
        return partial(_WRITERS[type(edit)], target, edit)

    def _takes(self, target: Any, way: str, change: Change) -> bool:
        key, was, now = change
        self._require_untailored(target, Link(way, key))
        own = places.get(target, Link(way, key))
        if _is_unset(was) and not _is_unset(own):
            return self._replaces_what_was_made(now)
        if now is Unsent:
            raise NeedsNewWorkers
        if _both_count(was, now, own):
            return False
        if self._spec.iterable and _may_be_share(was, now, own):
            raise NeedsNewWorkers
        return True

    def _replaces_what_was_made(self, now: Any) -> bool:
        """Both have set it, perhaps on first use. An open file, or a stream's share, must stay."""
        if now is Unsent:
            return False
        return is_plain(now) or callable(now) or (_is_data(now) and not self._spec.iterable)


def _both_count(was: Any, now: Any, own: Any) -> bool:
    return all(type(each) is int for each in (was, now, own)) and bool(was < now <= own)


def _may_be_share(was: Any, now: Any, own: Any) -> bool:
    """Whether the worker has a third value, other than by filling what was empty."""
    was_empty = was == Former(length=0)
    return not was_empty and summary(own) not in (was, summary(now))


def _is_unset(value: Any) -> bool:
    return value is None or value is Absent


def _is_data(value: Any) -> bool:
    return is_plain(value) or length_of(value) is not None


def _write_fields(target: Any, edit: Fields) -> None:
    if edit.is_emptied:
        target.clear()
    for key, _, now in edit.changes:
        places.put(target, Link(edit.way, key), now)


def _plan_entries(target: list[Any], edit: Entries) -> Write:
    length = list.__len__(target)
    if length in (edit.former_length, edit.length) or not edit.length:
        return partial(_write_entries, target, edit)
    only_grew = bool(edit.places) and min(edit.places or ()) >= edit.former_length
    if only_grew and length > edit.former_length:  # Both add to it as they load samples.
        return lambda: None
    raise NeedsNewWorkers


def _write_entries(target: list[Any], edit: Entries) -> None:
    if edit.places is None:
        list.__setitem__(target, slice(None), edit.values)
        return
    list.__delitem__(target, slice(edit.length, None))
    list.extend(target, [None] * (edit.length - list.__len__(target)))
    for place, value in zip(edit.places, edit.values, strict=True):
        list.__setitem__(target, place, value)


def _write_elements(target: Any, edit: Elements) -> None:
    elements = arrays.elements_of(target)
    if elements.shape != edit.shape or elements.dtype != edit.values.dtype:
        raise NeedsNewWorkers
    where: Any = ...
    values = edit.values
    if edit.mask is None:
        values = values.reshape(edit.shape)
    else:
        where = np.unpackbits(edit.mask, count=elements.size).view(bool).reshape(edit.shape)
    # A view of an array that has been patched already may be read-only.
    if arrays.differences(elements[where], values).any():
        elements[where] = values


def _write_members(target: set[Any], edit: Members) -> None:
    if not all(map(_equals_its_copy, edit.removed)):
        raise NeedsNewWorkers
    target -= edit.removed
    target |= edit.added


def _equals_its_copy(member: Any) -> bool:
    kind: Any = type(member)
    return kind.__eq__ is not object.__eq__


def _write_content(target: Any, edit: WholeCopy) -> None:
    if hasattr(type(target), "iloc"):
        target.__setstate__(edit.copy.__getstate__())
    elif hasattr(target, "maxlen"):
        target.clear()
        target.extend(edit.copy)
    else:
        target[:] = edit.copy


_WRITERS: dict[type, Callable[[Any, Any], None]] = {
    Elements: _write_elements,
    Members: _write_members,
    WholeCopy: _write_content,
}
