"""Pickling functions and classes by value, with cloudpickle.

It is imported on first use. So `make gpu-check`, whose workers are forked, runs without it.
"""

import functools
from importlib import import_module
from typing import Any


@functools.cache
def with_cloudpickle(methods: type) -> Any:
    """Return a subclass of cloudpickle's `Pickler` that has these methods."""
    return type(methods.__name__, (methods, import_module("cloudpickle").Pickler), {})
