"""Subclasses that stand in for another library's class, in objects that users already hold."""

from typing import Any

# This assigns an object's class although a property hides `__class__`.
set_class = vars(object)["__class__"].__set__


def disguise(kind: Any, original: type) -> None:
    """Give it the original's name and `__class__`, which messages, `repr` and `==` go by."""
    kind._original = original
    kind.__name__, kind.__qualname__ = original.__name__, original.__qualname__
    kind.__module__, kind.__doc__ = original.__module__, original.__doc__


def original_type(value: Any) -> Any:
    return vars(type(value)).get("_original", type(value))


# A disguised class sets `__class__` to this in its body. Python allows no later assignment.
ORIGINAL_CLASS: Any = property(original_type)
