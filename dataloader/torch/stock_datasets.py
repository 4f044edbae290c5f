"""Telling whether one of torchvision's datasets still makes its samples as torchvision does."""

from collections.abc import Set
from types import ModuleType
from typing import Any

from dataloader.core.unsupported import Unsupported


def is_stock(function: Any, home: ModuleType) -> bool:
    """Judge by its globals, because a patch may have taken its place and its name."""
    return getattr(function, "__globals__", None) is vars(home)


def refuse_changed(dataset: Any, home: ModuleType, read: Set[str]) -> Unsupported | None:
    """`read` names the attributes that its `__getitem__` uses."""
    kind = type(dataset)
    if not is_stock(kind.__getitem__, home) or hasattr(dataset, "__getitems__"):
        return Unsupported(f"{kind.__name__} has replaced how a sample is made")
    # These are read once for a whole loop, where a property might change from sample to sample.
    has_property = any(hasattr(type(getattr(kind, name, None)), "__get__") for name in read)
    has_hook = any("__getattribute__" in vars(base) for base in kind.__mro__[:-1])
    if has_property or has_hook or not vars(dataset).keys() >= read:
        return Unsupported(f"{kind.__name__} computes its samples, loader or transforms")
    return None
