"""Imports that wait for their first use, so that nobody pays for a framework they do not use."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def export_lazily(
    package: str, homes: Mapping[str, Sequence[str]], needs: str = "", modules: Sequence[str] = ()
) -> None:
    """Give a package these `modules`, and the names that `homes` lists, each on first use."""
    namespace = vars(sys.modules[package])

    def find(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        for home, names in homes.items():
            if name in names:
                if needs:
                    require(needs, needs, f"{package}.{name}")
                namespace[name] = getattr(import_module(f"{package}.{home}"), name)
                return namespace[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *namespace["__all__"]})


def is_library_module(name: object) -> bool:
    """Under `dataloader run`, a module of the user's own may have this package's name."""
    if not isinstance(name, str) or name.partition(".")[0] != "dataloader":
        return False
    return str(getattr(sys.modules.get(name), "__file__", "")).startswith(_FOLDER)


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
