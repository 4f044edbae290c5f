"""The loaders that this library is compared with, and the settings worth trying for each."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    """`make` takes one of the settings as keywords. It cannot run without `module`."""

    module: str
    make: Callable
    settings: list[dict]
    reads_png: bool = True


def is_installed(module):
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def installed(contenders):
    """Return the names of the contenders that can run, and say which cannot."""
    names = []
    for name, contender in contenders.items():
        if is_installed(contender.module):
            names.append(name)
        else:
            print(f"{name} is left out: install the `bench` extra to measure it.")
    return names
