"""Turning a new process into a worker: signals, its tie to the parent, seeds, frameworks."""

import faulthandler
import gc
import os
import random
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from dataloader.core.spec import WorkerSpec
from dataloader.core.worker_info import WorkerInfo, process_worker, this_worker
from dataloader.workers.process.heap import keep_freed_memory
from dataloader.workers.process.thread_pools import limit_thread_pools
from dataloader.workers.stand_ins import STACK_TENSORS
from dataloader.workers.usage import watch_inherited_memory
from dataloader.workers.worker_thread import this_thread

if sys.platform == "linux":
    import fcntl

# This makes a worker write its stack. Until the worker listens for it, it is harmless.
STACK_SIGNAL = getattr(signal, "SIGURG", None)
# This makes a worker unwind and leave. Schedulers and trainers use the usual signals themselves.
DISMISS_SIGNAL = getattr(signal, "SIGVTALRM", None)

_parents_handlers: list[object] = []


def prepare_process(lifeline: socket.socket, stacks: socket.socket, linux: bool) -> None:
    # Collecting the parent's garbage would copy its pages and run its destructors.
    gc.freeze()
    # So would replacing a signal handler that is the only owner of some object.
    _parents_handlers.extend(map(signal.getsignal, signal.valid_signals()))
    this_thread.is_ours = False
    this_worker.info = None
    # Ctrl-C reaches the whole process group, and is the parent's to report. It gets a handler,
    # because programs that the dataset runs would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    stacks.setblocking(False)  # A deep stack is cut short, or a crash would become a hang.
    if STACK_SIGNAL is not None:  # On Windows, faulthandler cannot write to a socket either.
        faulthandler.disable()  # If the parent had it on, Paddle may have taken its signals since.
        faulthandler.enable(stacks, all_threads=False)
        faulthandler.register(STACK_SIGNAL, stacks, all_threads=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    if linux:
        # The kernel kills this process when the parent's end closes, even if a sample holds the
        # GIL. PR_SET_PDEATHSIG would fire as soon as the thread that forked it ends.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        with suppress(BlockingIOError):
            _exit_with_parent(lifeline, socket.MSG_DONTWAIT)  # It may have gone already.
    else:
        threading.Thread(target=_exit_with_parent, args=(lifeline, 0), daemon=True).start()


_F_SETSIG = 10  # The fcntl module has this name only in some builds.


def _exit_with_parent(lifeline: socket.socket, flags: int) -> None:
    with suppress(ConnectionError):
        lifeline.recv(1, flags)
    os._exit(1)


def become_worker(
    spec: WorkerSpec, id: int, num_workers: int, base: int, forked: bool = False
) -> WorkerInfo:
    """Seed the global generators as torch and Paddle do, and let frameworks know who this is."""
    info = WorkerInfo(id, num_workers, base + id, spec.dataset)
    process_worker[:] = [info]
    limit_thread_pools(forked)
    keep_freed_memory()
    if forked:
        watch_inherited_memory()
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence([id, base & 0xFFFFFFFF, base >> 32, 0]).generate_state(4))
    torch = sys.modules.get("torch")
    if torch is not None:
        _adapt_torch(torch, info)
    paddle = sys.modules.get("paddle")
    if paddle is not None:
        _adapt_paddle(paddle, info)
    return info


def _watched(kind: Any, info: WorkerInfo, seed: int) -> Any:
    """Make a framework's own description of the worker, which notes what is read of it."""
    fields = {"id": info.id, "num_workers": info.num_workers, "seed": seed, "dataset": info.dataset}

    class Watched(kind):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name in fields or name == "__dict__":
                info.looks.add(name if name in fields else "id")
            return super().__getattribute__(name)

        def __reduce__(self) -> tuple[Any, ...]:
            info.looks.update(fields)
            return partial(kind, **fields), ()

    Watched.__name__ = Watched.__qualname__ = kind.__name__
    return Watched(**fields)


def _adapt_paddle(paddle: Any, info: WorkerInfo) -> None:
    paddle.seed(info.seed)
    home = paddle.io.dataloader.worker
    # Paddle's workers all report the run's seed.
    home._worker_info = _watched(home.WorkerInfo, info, info.seed - info.id)


def _adapt_torch(torch: Any, info: WorkerInfo) -> None:
    torch.set_num_threads(1)  # Its thread pool does not survive a fork.
    with _without_stacks():
        torch.manual_seed(info.seed)
    utils = torch.utils.data._utils
    utils.worker._worker_info = _watched(utils.worker.WorkerInfo, info, info.seed)
    stack_without_files(torch)


def stack_without_files(torch: Any) -> None:
    collate = torch.utils.data._utils.collate
    table = collate.default_collate_fn_map
    if table.get(torch.Tensor) is collate.collate_tensor_fn:
        STACK_TENSORS.install()
        table[torch.Tensor] = collate.collate_tensor_fn


@contextmanager
def _without_stacks() -> Iterator[None]:
    """For each kind of device, torch notes who has seeded it. That reads many source files."""
    limit = vars(sys).get("tracebacklimit")
    sys.tracebacklimit = 0
    try:
        yield
    finally:
        del sys.tracebacklimit
        if limit is not None:
            sys.tracebacklimit = limit
