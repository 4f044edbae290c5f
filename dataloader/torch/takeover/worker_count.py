"""`dataloader run --workers`: one number of workers for every loader."""

from typing import Any

import torch.utils.data as base

from dataloader.core.options import resolve_workers
from dataloader.core.worker_info import get_worker_info
from dataloader.torch import handover

_USUAL_PREFETCH = 2


class WorkerCount:
    def __init__(self, asked: str) -> None:
        self._asked = asked if asked == "auto" else int(asked)

    def set_for_new_loader(self, loader: Any) -> None:
        """Whose iterator will serve a stream shows only when its loop begins."""
        if not isinstance(loader.dataset, base.IterableDataset):
            self.set_for_loop(loader)

    def set_for_loop(self, loader: Any) -> None:
        # A dataset may hold a loader, whose workers would multiply.
        if get_worker_info() is not None:
            return
        # Only our own iterator keeps each worker from repeating a stream that ignores them.
        if isinstance(loader.dataset, base.IterableDataset) and handover.find_reason(loader):
            return
        count = resolve_workers(self._asked)
        state = vars(loader)  # torch's class refuses some of these assignments.
        state["num_workers"] = count
        if count:
            state["prefetch_factor"] = loader.prefetch_factor or _USUAL_PREFETCH
        else:
            state.update(prefetch_factor=None, persistent_workers=False, timeout=0)
            loader.multiprocessing_context = None
