"""Finding the C extension, or saying why not, so that the user mends the right thing."""

import os
import sys
import warnings
from importlib import import_module
from importlib.machinery import PathFinder

from dataloader.core.imports import optional

_NAME = "dataloader._native"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

native = optional(_NAME)  # Without the extension, this is None.


def why_missing() -> str:
    if _has_extension(_PACKAGE):
        try:
            import_module(_NAME)
        except ImportError as error:
            return f"the C extension cannot be loaded: {error}"
    shadowing = _describe_shadowing()
    if shadowing:
        return shadowing
    if _is_clone():
        return (
            f"the C extension has not been built in the clone at {os.path.dirname(_PACKAGE)}; "
            "run `pip install --editable .` there, with a C compiler"
        )
    return "the C extension is missing; install a wheel, or reinstall with a C compiler"


def warn_of_shadowing() -> None:
    """A user's own dataset would otherwise lose its speed without a word."""
    shadowing = _describe_shadowing()
    if shadowing:
        warnings.warn(f"Images will load slowly: {shadowing}.", stacklevel=3)


def _describe_shadowing() -> str:
    if _is_clone() and not _has_extension(_PACKAGE):
        for entry in sys.path:
            installed = os.path.join(entry, "dataloader")
            if _has_extension(installed):
                return (
                    f"the clone at {os.path.dirname(_PACKAGE)} shadows the copy installed in "
                    f"{installed}, and has no C extension of its own. Start Python in another "
                    "folder, or run `pip install --editable .` in the clone"
                )
    return ""


def _is_clone() -> bool:
    return os.path.isdir(os.path.join(_PACKAGE, "pixels", "csrc"))  # Installs leave the C out.


def _has_extension(package: str) -> bool:
    return PathFinder.find_spec(_NAME, [package]) is not None
