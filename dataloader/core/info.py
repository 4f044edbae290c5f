"""How a dataset learns which worker it is in."""

import sys
import threading
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    dataset: Any  # a process has its own copy, and threads share one


class _Current(threading.local):
    info: WorkerInfo | None = None  # set only while a worker runs the user's code


current = _Current()
of_process: list[WorkerInfo] = []  # in a worker process, for the threads that a dataset starts


def get_worker_info() -> WorkerInfo | None:
    """The calling worker's `id`, `num_workers`, `seed` and `dataset`, or None outside workers."""
    if current.info is not None:
        return current.info
    if of_process:
        return of_process[0]
    # The dataset may be running in a framework's own loader.
    for name in ("torch.utils.data", "paddle.io"):
        ask = getattr(sys.modules.get(name), "get_worker_info", None)
        info: WorkerInfo | None = ask and ask()
        if info is not None:
            return info
    return None


def thread_worker() -> WorkerInfo | None:
    """The caller's info if it is a worker thread, which shares the global generators."""
    info = current.info
    return None if of_process and info is of_process[0] else info
