"""The worker that the calling thread is, if it is one."""

import sys
import threading
from dataclasses import dataclass, field
from typing import Any

from dataloader.core.stored import Stored


@dataclass(frozen=True)
class WorkerInfo(Stored):
    id: int
    num_workers: int
    seed: int
    dataset: Any  # A process has its own copy, and threads share one.
    # These are the fields that the user's code may have read.
    looks: set[str] = field(default_factory=set, repr=False, compare=False)

    @property
    def knows_its_place(self) -> bool:
        """Whether the user's code has had what it needs to take only this worker's share."""
        return not self.looks.isdisjoint(("id", "num_workers", "dataset"))


class _ThisWorker(threading.local):
    info: WorkerInfo | None = None  # This is set only while a worker runs the user's code.
    is_hidden = False  # This is set while code runs whose samples are shared out for it.


this_worker = _ThisWorker()
# A worker process puts its info here, for the threads that its dataset may start.
process_worker: list[WorkerInfo] = []


def get_worker_info() -> WorkerInfo | None:
    """Describe the worker that calls it, or return None outside a worker.

    The result has the worker's `id`, counted from 0, `num_workers`, the worker's `seed`, and its
    `dataset`. Unlike torch's function, this one answers in worker threads too.
    """
    if this_worker.is_hidden:
        return None
    own = this_worker.info or next(iter(process_worker), None)
    if own is not None:
        own.looks.add("id")
        return own
    # The dataset may be running in a framework's own loader.
    for name in ("torch.utils.data", "paddle.io"):
        ask = getattr(sys.modules.get(name), "get_worker_info", None)
        info: WorkerInfo | None = ask and ask()
        if info is not None:
            return info
    return None


def is_thread(worker: WorkerInfo | None) -> bool:
    """Whether the worker is a thread, which shares the global generators with other threads."""
    return worker is not None and not (process_worker and worker is process_worker[0])
