"""Noticing a change to a transform's steps, at a cost that each sample can afford."""

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any


class TransformSnapshot:
    """The attributes of some objects or classes, with the lists and arrays among them.

    It keeps none of the objects alive.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        self._arrays: list[Any] = []
        self._live = [vars(each) for each in objects]
        self._saved = self._copy(self._live)
        self._values = [array.tolist() for array in self._arrays]

    def holds(self) -> bool:
        try:
            return self._live == self._saved and self._values == [a.tolist() for a in self._arrays]
        except Exception:  # An array has taken the place of another value.
            return False

    def _copy(self, value: Any) -> Any:
        """Copy the containers. Comparing the rest is quick, as it begins with their identity."""
        if isinstance(value, dict | MappingProxyType):
            return {key: self._copy(item) for key, item in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(self._copy, value))
        if hasattr(type(value), "tolist"):
            self._arrays.append(value)
        return value
