"""Starting a worker process, by fork, spawn or forkserver."""

import dataclasses
import functools
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dataloader.core.errors import DataLoaderError, WorkerDiedError
from dataloader.core.spec import WorkerSpec
from dataloader.workers import stand_ins
from dataloader.workers.inherited import files
from dataloader.workers.process import child
from dataloader.workers.process.garbage import without_collecting
from dataloader.workers.process.thread_pools import find_thread_pools
from dataloader.workers.transport.channel import handing_over
from dataloader.workers.transport.outbound import dump_spec


class Launch:
    """One start of a worker.

    Pickling this pickles the spec, at the one moment when multiprocessing can pass on locks and
    descriptors. The bytes stay here, to go over the worker's own socket. In multiprocessing's
    pipe, a large spec would block the parent for ever if the child died before reading it.
    """

    popen: Any = None
    pickled_spec: bytes | None = None
    way: str | None = None  # This says how the spec was pickled, unless the worker was forked.

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled_spec, self.way = dump_spec(self._spec)
        return type(None), ()

    def run(
        self, context: Any, config: child.WorkerConfig, ends: child.Sockets, spec: WorkerSpec
    ) -> None:
        with handing_over(*ends):
            if child.unpickling:  # Each worker would start another one.
                raise DataLoaderError(
                    "a module starts workers while a worker imports it: keep that loop in a "
                    "function, or under `if __name__ == '__main__':`"
                )
            # Asking for the default context would fix it, and break a later `set_start_method`.
            context = context or multiprocessing.get_context(
                multiprocessing.get_start_method(allow_none=True)
                or multiprocessing.get_all_start_methods()[0]
            )
            method = context.get_start_method()
            self._spec = dataclasses.replace(spec, pinning=None)
            inherited = None
            if method == "fork":
                find_thread_pools()
                if spec.fuse:
                    stand_ins.of_libraries()  # Each worker would otherwise import their code anew.
                inherited = files.find_open_files() if config.linux else None
            process = context.Process(
                target=child.main,
                args=(config, ends, self._spec if method == "fork" else self, inherited),
                name=f"dataloader-worker-{config.id}",
                daemon=False,  # A dataset may start processes of its own.
            )
            # `start` would refuse to work in a Pool, and would make exit wait for the child.
            start = functools.partial(process._Popen, process)
            with _holding_back_ctrl_c(method):
                if method == "fork":
                    self.popen = without_collecting(start)
                elif method == "forkserver":
                    self.popen = _ask_fork_server(start)
                else:
                    self.popen = start()


def _ask_fork_server(start: Callable[[], Any]) -> Any:
    try:
        return start()
    except (EOFError, ConnectionError) as error:
        raise WorkerDiedError(
            "the fork server, which starts the workers, ended while it imported the script or the "
            "modules given to set_forkserver_preload. Any error of its own is printed above. A "
            "script must keep its work under `if __name__ == '__main__':`, or pass "
            "multiprocessing_context='fork'."
        ) from error


@contextmanager
def _holding_back_ctrl_c(method: str) -> Iterator[None]:
    """The child inherits the block, and so prints no traceback before it has its own handler."""
    # A fork server would pass the block on to every process that it ever starts.
    if method == "forkserver" or not hasattr(signal, "pthread_sigmask"):
        yield
        return
    if method == "spawn":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()  # Starting it later would lift the block.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
