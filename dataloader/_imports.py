"""Imports that wait for their first use, so that nobody pays for a framework they do not use."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any


def export_lazily(package: str, homes: Mapping[str, Sequence[str]], needs: str = "") -> None:
    """Give a package the names that `homes` lists for each of its modules, each on first use."""
    namespace = vars(sys.modules[package])

    def find(name: str) -> Any:
        for home, names in homes.items():
            if name in names:
                if needs:
                    require(needs, needs, f"{package}.{name}")
                namespace[name] = getattr(import_module(f"{package}.{home}"), name)
                return namespace[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *namespace["__all__"]})


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        return None


def require(module: str, extra: str, user: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        message = f"{user} needs {module}, which is missing: pip install 'dataloader[{extra}]'"
        raise ModuleNotFoundError(message, name=module) from None
