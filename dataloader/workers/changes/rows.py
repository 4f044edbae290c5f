"""Snapshots of the many rows of a long list or dict, which are compared in runs.

A row is data: tuples, lists, dicts, small objects and arrays. A run keeps one flat list of all that
its rows refer to, so comparing it takes no Python for each row. A run that differs is sent whole.
"""

import gc
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

from dataloader.workers.changes import arrays
from dataloader.workers.changes.identity import changeable_in, same_referents
from dataloader.workers.changes.patches import NeedsNewWorkers

_RUNS = 1024  # In a list of up to this many rows, each is a run of its own.
_DEEPEST = 8
_MOST_REFERENCES = 100_000_000
_MOST_ARRAYS = 1 << 18


class _Run(NamedTuple):
    places: range
    containers: list[Any]
    referents: list[Any]
    arrays: list[Any]
    checksums: list[Any]


class RowsSnapshot:
    def __init__(
        self, rows: list[Any], known: Container[int], is_entered: Callable[[Any], bool]
    ) -> None:
        """The objects whose ids are `known` have snapshots of their own."""
        self.relies_on: set[int] = set()
        self._known = known
        self._is_entered = is_entered
        self._kinds: dict[type, str] = {}
        self._seen: set[int] = set()
        self._shares_objects = False
        self._references_left = _MOST_REFERENCES
        self._arrays_left = _MOST_ARRAYS
        self._bytes_left = arrays.MOST_BYTES
        step = len(rows) // _RUNS + 1
        everywhere = range(len(rows))
        runs = (self._take(rows, everywhere[at : at + step]) for at in everywhere[::step])
        self._runs = [run for run in runs if run.containers or run.arrays]
        self._known = ()
        self._seen = set()

    def changed_places(self) -> Iterator[int]:
        for run in self._runs:
            holds = same_referents(run.containers, run.referents)
            if not holds or list(map(arrays.checksum, run.arrays)) != run.checksums:
                if self._shares_objects:  # The rows of other runs would keep the old ones.
                    raise NeedsNewWorkers
                yield from run.places

    def _take(self, rows: list[Any], places: range) -> _Run:
        run = _Run(places=places, containers=[], referents=[], arrays=[], checksums=[])
        level = changeable_in(rows, places.start, places.stop)
        for depth in range(_DEEPEST):
            if not level or self._references_left < 0:
                break
            tuples, containers, found_arrays = self._sort(level)
            if depth or type(rows[places.start]) is tuple:  # The rows themselves are seldom shared.
                containers = self._unseen(containers)
                found_arrays = self._unseen(found_arrays)
            for array in found_arrays:
                self._add_array(run, array)
            referents = gc.get_referents(*containers)
            run.containers.extend(containers)
            run.referents.extend(referents)
            self._references_left -= len(referents)
            level = changeable_in(referents, 0, len(referents)) + gc.get_referents(*tuples)
        return run

    def _sort(self, level: list[Any]) -> tuple[list[Any], ...]:
        """Return the tuples, which cannot change, the other containers, and the arrays."""
        kinds = set(map(type, level))
        for kind in kinds - self._kinds.keys():
            self._kinds[kind] = self._judge(next(each for each in level if type(each) is kind))
        groups = []
        for name in ("tuple", "container", "array"):
            wanted = {kind for kind in kinds if self._kinds[kind] == name}
            if not wanted or wanted == kinds:
                groups.append(level if wanted else [])
            else:
                groups.append([each for each in level if type(each) in wanted])
        return tuple(groups)

    def _judge(self, value: Any) -> str:
        if issubclass(type(value), tuple):
            return "tuple"
        if arrays.is_array(value):
            return "array"
        return "container" if self._is_entered(value) else "other"

    def _unseen(self, objects: list[Any]) -> list[Any]:
        by_id = dict(zip(map(id, objects), objects, strict=True))
        for address in list(filter(self._known.__contains__, by_id)):
            self.relies_on.add(address)
            del by_id[address]
        for address in self._seen.intersection(by_id):
            self._shares_objects = True
            del by_id[address]
        self._seen.update(by_id)
        return list(by_id.values())

    def _add_array(self, run: _Run, array: Any) -> None:
        if self._arrays_left <= 0 or self._bytes_left < 0 or arrays.is_shared(array):
            return
        try:
            self._bytes_left -= array.nbytes
            if self._bytes_left >= 0:
                run.checksums.append(arrays.checksum(array))
                run.arrays.append(array)
                self._arrays_left -= 1
        except (TypeError, RuntimeError):  # It is a sparse tensor, or another without plain memory.
            pass
