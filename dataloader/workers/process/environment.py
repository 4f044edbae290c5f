"""Turning a new process into a worker: signals, its tie to the parent, seeds, frameworks."""

import faulthandler
import gc
import os
import random
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import numpy as np

from dataloader.core.info import WorkerInfo, current, of_process
from dataloader.workers.protocol import role

if sys.platform == "linux":
    import fcntl

# Makes a worker write its stack. Until it listens, this signal is harmless.
STACK_SIGNAL = getattr(signal, "SIGURG", None)
# Makes it unwind and leave. Schedulers and trainers have other uses for the usual signals.
DISMISS_SIGNAL = getattr(signal, "SIGVTALRM", None)


def settle_in(lifeline: socket.socket, stacks: socket.socket, linux: bool) -> None:
    # Collecting the parent's garbage would copy its pages and run its destructors.
    gc.freeze()
    role.is_worker, current.info = False, None
    # Ctrl-C reaches the whole process group, and is the parent's to report. A handler, because
    # programs that the dataset runs would inherit SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    stacks.setblocking(False)  # a deep stack is cut short, or a crash would become a hang
    faulthandler.disable()  # if the parent had it on, Paddle may have taken its signals since
    faulthandler.enable(stacks, all_threads=False)
    if STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, stacks, all_threads=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    if linux:
        # The kernel kills this process when the parent's end closes, even if a sample holds the
        # GIL. PR_SET_PDEATHSIG would fire as soon as the thread that forked it ends.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        with suppress(BlockingIOError):
            _exit_with_parent(lifeline, socket.MSG_DONTWAIT)  # it may have gone already
    else:
        threading.Thread(target=_exit_with_parent, args=(lifeline, 0), daemon=True).start()


_F_SETSIG = 10  # the fcntl module has the name only in some builds


def _exit_with_parent(lifeline: socket.socket, flags: int) -> None:
    with suppress(ConnectionError):
        lifeline.recv(1, flags)
    os._exit(1)


def become(info: WorkerInfo) -> None:
    """Seed the global generators as torch and Paddle do, and let frameworks know who this is."""
    of_process[:] = [info]
    base = info.seed - info.id
    random.seed(info.seed)
    np.random.seed(
        np.random.SeedSequence([info.id, base & 0xFFFFFFFF, base >> 32, 0]).generate_state(4)
    )
    if (torch := sys.modules.get("torch")) is not None:
        _adapt_torch(torch, info)
    if (paddle := sys.modules.get("paddle")) is not None:
        _adapt_paddle(paddle, info)


def _adapt_paddle(paddle: Any, info: WorkerInfo) -> None:
    paddle.seed(info.seed)
    home = paddle.io.dataloader.worker
    # Paddle's workers all report the run's seed.
    home._worker_info = home.WorkerInfo(**{**vars(info), "seed": info.seed - info.id})


def _adapt_torch(torch: Any, info: WorkerInfo) -> None:
    torch.set_num_threads(1)  # its thread pool does not survive a fork
    torch.manual_seed(info.seed)
    utils = torch.utils.data._utils
    utils.worker._worker_info = utils.worker.WorkerInfo(**vars(info))
    # Once it sees a worker, torch's collation stacks into new files in /dev/shm.
    table = utils.collate.default_collate_fn_map
    if table.get(torch.Tensor) is utils.collate.collate_tensor_fn:
        table[torch.Tensor] = utils.collate.collate_tensor_fn = collate_tensor_fn


def collate_tensor_fn(batch: Any, *, collate_fn_map: Any = None) -> Any:
    return sys.modules["torch"].stack(list(batch))
