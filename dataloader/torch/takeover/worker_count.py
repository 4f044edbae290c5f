"""`dataloader run --workers`: one number of workers for every loader."""

from collections.abc import Callable
from typing import Any

import torch.utils.data as base

from dataloader.core.options import chosen_extras, resolve_workers
from dataloader.core.worker_info import get_worker_info

_USUAL_PREFETCH = 2
_ONE_FOR_STREAM = (
    " Several might each repeat its stream. If that yields only its worker's share, set "
    "num_workers in the script."
)
_OTHER_NUMBERS = " Another number of workers changes the random numbers, as it does in torch."


class WorkerCount:
    def __init__(self, asked: str, tell: Callable[[Any, str], None]) -> None:
        self._asked = asked if asked == "auto" else int(asked)
        self._tell = tell

    def before_loop(self, loader: Any) -> None:
        # A dataset may hold a loader, whose workers would multiply.
        if get_worker_info() is not None:
            return
        count = resolve_workers(self._asked)
        is_stream = isinstance(loader.dataset, base.IterableDataset)
        # Only a script that gives a stream several workers shows that it is made for them.
        is_capped = is_stream and count > 1 and loader.num_workers <= 1
        _set_workers(loader, 1 if is_capped else count)
        words = f"--workers has set num_workers={loader.num_workers}."
        if is_capped:
            words += _ONE_FOR_STREAM
        if is_stream or "seed" not in chosen_extras(loader):
            words += _OTHER_NUMBERS
        self._tell(loader, words)


def _set_workers(loader: Any, count: int) -> None:
    state = vars(loader)  # torch's class refuses some of these assignments.
    state["num_workers"] = count
    if count:
        state["prefetch_factor"] = loader.prefetch_factor or _USUAL_PREFETCH
    else:
        state.update(prefetch_factor=None, persistent_workers=False, timeout=0)
        loader.multiprocessing_context = None
