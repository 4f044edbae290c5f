"""Decorators for readers, which are functions that return an iterable of samples."""

from dataloader.paddle.reader.concurrent import buffered, multiprocess_reader, xmap_readers
from dataloader.paddle.reader.serial import (
    ComposeNotAligned,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    shuffle,
)

__all__ = [
    "ComposeNotAligned",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
