"""Starting a worker process, by fork, spawn or forkserver."""

import dataclasses
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dataloader.core.job import Job
from dataloader.transport.channel import handing_over
from dataloader.transport.codec import dump_job
from dataloader.workers.process import child


class _Parcel:
    """Pickles a job at the one moment when multiprocessing can pass on locks and descriptors.

    The bytes stay here, to go over the worker's own socket. In multiprocessing's pipe, a large
    job would block the parent for ever if the child died before reading it.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self.data: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        self.data = dump_job(self._job)
        return _nothing, ()


def _nothing() -> None:
    return None


def launch(context: Any, seat: child.Seat, ends: child.Ends, job: Job) -> tuple[Any, bytes | None]:
    """Start a worker with these sockets. Returns its Popen, and the job if it must be sent."""
    with handing_over(*ends):
        # Asking for the default context would fix it, and break a later `set_start_method`.
        context = context or multiprocessing.get_context(
            multiprocessing.get_start_method(allow_none=True)
            or multiprocessing.get_all_start_methods()[0]
        )
        method, job = context.get_start_method(), dataclasses.replace(job, pinning=None)
        parcel = _Parcel(job)
        process = context.Process(
            target=child.main,
            args=(seat, ends, job if method == "fork" else parcel),
            name=f"dataloader-worker-{seat.id}",
            daemon=False,  # so that a dataset may start processes
        )
        # Not `start`: it refuses to work in a Pool's worker, and makes exit wait for the child.
        with _holding_back_ctrl_c(method):
            return process._Popen(process), parcel.data


@contextmanager
def _holding_back_ctrl_c(method: str) -> Iterator[None]:
    """The child inherits the block, and so prints no traceback before it has its own handler."""
    # A fork server would pass the block on to every process that it ever starts.
    if method == "forkserver" or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    if method == "spawn":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # starting it lifts the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
