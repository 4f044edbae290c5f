"""Type tests that give the same answer with either import."""

from abc import ABCMeta
from typing import Any


class Twin(metaclass=ABCMeta):  # noqa: B024
    """Makes instances of a framework's class count as instances of this package's namesake."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if cls.__module__.startswith(("dataloader.torch.", "dataloader.paddle.")):
            for base in other.__mro__:
                if base.__name__ == cls.__name__ and base in cls.__bases__:
                    return True
        return NotImplemented
