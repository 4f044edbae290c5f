"""The rest of torch's names, for the modules that stand in for those of `torch.utils.data`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import dataloader


def names_of_torch(module: str) -> Callable[[str], Any]:
    """Make a module's `__getattr__`. It gives this library's namesake, or else torch's own.

    Programs import more than a module's public names: its helpers and type variables, such as
    `_collate_fn_t`, and whatever it has itself imported, such as `Sampler` from `distributed`.
    """
    theirs = import_module(f"torch.utils.data.{module}")

    def find(name: str) -> Any:
        if name.startswith("__") or not hasattr(theirs, name):
            raise AttributeError(f"module 'dataloader.{module}' has no attribute {name!r}")
        is_ours = name in dataloader.__all__ or name == "_utils"
        return getattr(dataloader if is_ours else theirs, name)

    return find
