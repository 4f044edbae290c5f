"""Exports that are imported on first use, so that nobody pays for a framework they do not use."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any


def export(package: str, homes: Mapping[str, Sequence[str]], name: str) -> Any:
    """For a package's `__getattr__`. `homes` lists the names of each of its modules."""
    for home, names in homes.items():
        if name in names:
            value = getattr(import_module(f"{package}.{home}"), name)
            setattr(sys.modules[package], name, value)
            return value
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def require(module: str, extra: str, user: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        message = f"{user} needs {module}, which is missing: pip install 'dataloader[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from None
