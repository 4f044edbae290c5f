"""Noticing that a dataset has changed since persistent workers took their copies of it."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from dataloader._imports import is_library_module
from dataloader.core.references import attributes
from dataloader.engine.settings import Describer, Settings, is_dataset
from dataloader.sampling.wrappers import evenly, is_stock_wrapper, parts_of

_WATCHED = 8  # Of many datasets of the user's, this many are compared.
_CHECKED_INDICES = 1 << 14


class DatasetWatch:
    """Tells changes to this library's datasets, which need new workers, from those to the user's.

    A library class lists the attributes that users change in `_changeable`.
    """

    def __init__(self, dataset: Any) -> None:
        within = _datasets_within(dataset)
        self._dataset, self._describer = dataset, Describer()
        self._ours = [each for each in within if hasattr(type(each), "_changeable")]
        others = [each for each in within if not is_library_module(type(each).__module__)]
        # The first may be a wrapper around all the others.
        self._users = [*others[:1], *evenly(others[1:], _WATCHED)]
        self._our_state, self._users_state = self._describe_ours(), self._describe_users()
        self.epoch_was_told = False

    def needs_new_workers(self, dataset: Any) -> bool:
        return dataset is not self._dataset or bool(
            _changed(self._our_state, self._describe_ours())
        )

    def missed_changes(self) -> list[str]:
        """Name what has changed since the last call, such as "Photos.transform"."""
        before, self._users_state = self._users_state, self._describe_users()
        changed, excused = _changed(before, self._users_state), set[str]()
        if changed and self.epoch_was_told:  # The workers call `set_epoch` too.
            for each in self._users:
                used = self._describer.names(type(each), frozenset(["set_epoch"])).used
                excused |= {*used, *(f"<{name}>" for name in used)}
        self.epoch_was_told = False
        found = (
            f"the global {name[1:-1]}"
            if name[0] == "<"
            else f"{type(self._users[number]).__name__}.{name}"
            for number, name, *_ in changed
            if name not in excused
        )
        return list(dict.fromkeys(found))

    def _describe_ours(self) -> Settings:
        state: Settings = {}
        described: set[int] = set()  # Many datasets may share one transform.
        for number, each in enumerate(self._ours):
            state[number, "parts"] = list(map(id, parts_of(each)))
            for name in type(each)._changeable:
                value = getattr(each, name, None)
                if name in ("targets", "indices"):
                    state[number, name] = _checksum(value, whole=name == "targets")
                elif name != "datasets":
                    state[number, name, "itself"] = _Same(attributes(each).get(name))
                    if not callable(value) or id(value) not in described:
                        state |= self._describer.describe((number, name), value)
                    described.add(id(value))
        return state

    def _describe_users(self) -> Settings:
        state: Settings = {}
        for number, each in enumerate(self._users):
            with suppress(Exception):  # No odd object may keep a loop from starting.
                ours = getattr(type(each), "_changeable", ())
                state |= self._describer.describe_dataset(number, each, but=ours)
        return state


class _Same:
    """Compares by identity. It keeps the value, so that no other can take its address."""

    def __init__(self, value: Any) -> None:
        self.value = value if callable(value) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def _changed(before: Settings, now: Settings) -> list[tuple[Any, ...]]:
    return [path for path, value in now.items() if before.get(path, value) != value]


def _datasets_within(dataset: Any) -> list[Any]:
    """Also find those that a wrapper of the user's own holds."""
    found, waiting = {}, [dataset]
    while waiting:
        if id(each := waiting.pop()) not in found:
            found[id(each)] = each
            waiting += parts_of(each)[::-1]
            for value in () if is_stock_wrapper(each) else list(attributes(each).values()):
                is_list = type(value) is list or type(value) is tuple
                if is_dataset(value[0] if is_list and value else value):
                    waiting += value if is_list else [value]
    return list(found.values())


def _checksum(values: Any, whole: bool) -> Any:
    """One corrected label must arrive, whereas a long list of indices changes as a whole."""
    with suppress(Exception):
        size = len(values)
        values = values if whole else values[:: size // _CHECKED_INDICES + 1]
        if type(values) is not list and hasattr(values, "__array__"):
            array = np.ascontiguousarray(values.clone() if hasattr(values, "clone") else values)
            if not array.dtype.hasobject:
                return size, array.dtype.str, zlib.crc32(array.reshape(-1).view(np.uint8).data)
        return size, zlib.crc32(pickle.dumps(values))
    return id(values)
