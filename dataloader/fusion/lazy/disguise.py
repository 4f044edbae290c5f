"""Subclasses that stand in for another library's class, in objects that users already hold."""

import copy
import copyreg
from abc import ABCMeta
from typing import Any

# This assigns an object's class although a property hides `__class__`.
set_class = vars(object)["__class__"].__set__


class Disguised(ABCMeta):
    """Such a class equals its original, as torchvision looks up `fill` by an image's type."""

    # Pillow's file classes need `ABCMeta`, whose caches would confuse two equal classes.
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_behind(cls), instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(_behind(cls), subclass)

    def __eq__(cls, other: object) -> bool:
        return _behind(cls) is _behind(other) if isinstance(other, type) else NotImplemented

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return type.__hash__(_behind(cls))


def _behind(kind: type) -> Any:
    return vars(kind).get("_original", kind) if isinstance(kind, Disguised) else kind


def disguise(kind: Any, original: type) -> None:
    """Give it the original's name and `__class__`, which messages, `repr` and `==` go by."""
    kind._original = original
    # A pickle of the class names the original. Copying a class gives the class itself.
    copyreg.pickle(type(kind), lambda each: (copy.copy, (_behind(each),)))
    kind.__name__ = original.__name__
    kind.__qualname__ = original.__qualname__
    kind.__module__ = original.__module__
    kind.__doc__ = original.__doc__


def _original_type(value: Any) -> Any:
    return _behind(type(value))


# A disguised class sets `__class__` to this in its body. Python allows no later assignment.
ORIGINAL_CLASS: Any = property(_original_type)
