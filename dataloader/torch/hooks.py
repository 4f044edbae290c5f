"""Where `dataloader run` learns of loaders. Without it, these lists are empty."""

from collections.abc import Callable
from typing import Any

on_subclass: list[Callable[[type], None]] = []
on_loader: list[Callable[[Any], None]] = []
before_loop: list[Callable[[Any], None]] = []


def call(hooks: list[Callable[[Any], None]], subject: Any) -> None:
    for hook in list(hooks):
        hook(subject)
