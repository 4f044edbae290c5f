"""Loaders that only torch's own iterator can serve."""

import sys
from multiprocessing.process import BaseProcess
from typing import Any

import torch.utils.data as base

from dataloader.core.errors import DataLoaderError, escaped
from dataloader.core.options import chosen_extras
from dataloader.core.unsupported import Unsupported

REASON = "_loader_handed_over"  # A loader that torch has served holds the reason under this name.


def is_torchs(iterator: Any) -> bool:
    return isinstance(iterator, base.dataloader._BaseDataLoaderIter)


def is_torchdatas(kind: type) -> bool:
    """Under `dataloader run`, torchdata's loader derives from ours."""
    return kind.__name__ == "StatefulDataLoader" and kind.__module__.startswith("torchdata.")


def find_obstacle(loader: Any) -> str | None:
    """Say why our workers cannot serve the loader, if they cannot."""
    if isinstance(loader.dataset, base.IterDataPipe):
        return "its dataset is a datapipe"
    kind = getattr(loader.multiprocessing_context, "Process", BaseProcess)
    if loader.num_workers and not (isinstance(kind, type) and issubclass(kind, BaseProcess)):
        return "its multiprocessing_context makes workers of its own kind"
    return None


def find_reason(loader: Any) -> str | None:
    """A subclass that makes torch's iterator itself shows that only in its first loop."""
    if any(map(is_torchdatas, type(loader).__mro__)):
        return "it is torchdata's"
    return vars(loader).get(REASON) or find_obstacle(loader)


def accept(loader: Any, iterator: Any) -> None:
    """Let torch's iterator serve a loop, unless that would drop an option of ours."""
    reason = find_reason(loader) or "it makes its own iterator"
    options = sorted(chosen_extras(loader).keys() - {"fuse"})
    if options:
        raise DataLoaderError(f"{_describe(loader, reason)}, and has no {', '.join(options)}")
    if REASON not in vars(loader):
        vars(loader)[REASON] = reason
        print(f"dataloader: {_describe(loader, reason)}", file=sys.stderr)
    if loader.persistent_workers and loader.num_workers:
        loader._iterator = iterator


def route(loader: Any, reason: str) -> Unsupported:
    """This is what `stats()` says of such a loader."""
    if any(map(is_torchdatas, type(loader).__mro__)):
        return Unsupported(f"torchdata's own iterator serves this {escaped(type(loader).__name__)}")
    return Unsupported(_describe(loader, reason))


def refuse_state(loader: Any) -> None:
    reason = find_reason(loader)
    if reason is not None:
        raise DataLoaderError(f"{_describe(loader, reason)}, and cannot save or resume its place")


def _describe(loader: Any, reason: str) -> str:
    return f"torch's own iterator serves this {escaped(type(loader).__name__)}, as {reason}"
