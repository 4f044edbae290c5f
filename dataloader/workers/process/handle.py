"""One worker process, as its parent sees it.

The parent never blocks on a send, which rules out the deadlock of two full pipes. A worker answers
its tasks in order, so the oldest pending one names the samples when it dies or is stuck.
"""

import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from dataloader.core.errors import WorkerDiedError
from dataloader.core.spec import WorkerSpec
from dataloader.core.system import LONGEST_WAIT
from dataloader.core.tasks import Result, Task
from dataloader.workers import cuda, wire
from dataloader.workers.changes.patches import Update
from dataloader.workers.inherited import connections
from dataloader.workers.mailbox import SessionHandle, until
from dataloader.workers.process import deadlock
from dataloader.workers.process.child import Sockets, WorkerConfig
from dataloader.workers.process.environment import DISMISS_SIGNAL, STACK_SIGNAL
from dataloader.workers.process.launch import Launch
from dataloader.workers.transport import channel, outbound
from dataloader.workers.transport.codec import Encoder
from dataloader.workers.transport.shared import Borrower, Buffer

UNWINDING = 0.08  # A stuck worker is killed this many seconds after it was dismissed.
_CATCHING_UP = 0.3  # A worker that has just started has this many seconds to drop cancelled tasks.


class _Pending(NamedTuple):
    session: SessionHandle
    number: int
    task: Task


class WorkerHandle:
    """The loop starts it and sends to it. Only the pool's listener reads from it and reaps it."""

    def __init__(self, config: WorkerConfig) -> None:
        self.id = config.id
        self._config = config
        self._process: Any = None
        self.dead = False
        self.written_off = False  # Its death has been reported, or was intended.
        self._ready = False
        self.exitcode: int | None = None
        self._last_stack = ""
        self._sleepers: deadlock.Sleepers | None = None  # This is from the latest look.
        self._deadlock: str | None = None  # It holds the stack, once one has been found.
        self._last_heard = 0.0
        self._owes_answer = False
        self._answer: Any = None
        self._pending: deque[_Pending] = deque()
        self._borrower = Borrower()
        self._changed = threading.Condition()  # It guards sending, `dead` and `_pending`.
        ends: list[socket.socket] = []
        try:
            for _ in Sockets._fields:
                ends += channel.socket_pair()
        except BaseException:
            for end in ends:
                channel.close(end)
            raise
        self._ends = Sockets(*ends[::2])
        self._far_ends = Sockets(*ends[1::2])
        self._ends.line.setblocking(False)
        self.channel = channel.Channel(self._ends.line, takes_descriptors=sys.platform != "win32")

    def start(self, context: Any, spec: WorkerSpec) -> None:
        """Even if this raises, the worker must be reaped."""
        launch = Launch()
        self.written_off = True
        is_heir = self._config.num_workers == 1 and connections.claim(self)
        try:
            launch.run(context, self._config._replace(is_heir=is_heir), self._far_ends, spec)
        finally:
            self._process = launch.popen
        self._way = launch.way
        self._reducers = spec.adapter.reducers
        if launch.pickled_spec is not None:
            self.send((wire.SPEC, launch.pickled_spec))
        self.written_off = False

    def dump_keys(self, keys: Any) -> bytes:
        if keys is None or (type(keys) is list and set(map(type, keys)) <= {int, str}):
            return pickle.dumps(keys)
        if self._way is None:
            with suppress(Exception):
                return Encoder(self._reducers, None).batch(keys)
        return outbound.dump_keys(keys, self._way or outbound.BY_VALUE, self._reducers)

    def send(self, message: Any = None) -> None:
        """Send a message, or only the backlog, without ever blocking."""
        with self._changed, suppress(OSError):  # A death shows on the reading side.
            if message is None:
                self.channel.flush()
            elif not self.dead:
                self.channel.send(message)

    def submit(
        self, session: SessionHandle, number: int, task: Task, request: wire.WireTask
    ) -> None:
        with self._changed:
            self._pending.append(_Pending(session, number, task))
            if self.dead:
                self._fail_pending()
            else:
                self.send((wire.TASK, session.id, request, self._borrower.returned()))

    def is_stuck(self) -> bool:
        """Wait for it to leave cancelled work, and say whether the deadline passed first."""

        def is_free() -> bool:
            return not self._pending or not self._pending[0].session.cancelled

        with self._changed:
            if is_free():
                return False
            session = self._pending[0].session
            deadline = session.deadline
            if not self._ready:  # It may be in a sample already, and the listener may be behind.
                if not self._changed.wait_for(lambda: self._ready or is_free(), until(deadline)):
                    return False  # A worker that is still starting is not stuck.
                deadline = max(deadline, time.monotonic() + _CATCHING_UP)
            # It may be finishing the tasks of a loop that was left. Each sample has the same time.
            while not self._changed.wait_for(is_free, until(deadline)):
                deadline = self._last_heard + session.grace
                if not until(deadline):
                    return True
            return False

    def ask(self, update: Update | None) -> None:
        self._owes_answer = True
        self._answer = None
        self.send((wire.ASK, update))

    def answer(self) -> Any:
        """Return None if the worker has died."""
        with self._changed:
            while self._owes_answer and not self.dead:
                self._changed.wait(LONGEST_WAIT)
            return self._answer

    def stack(self) -> str:
        if STACK_SIGNAL is None or self.dead:
            return ""
        with suppress(OSError):
            os.kill(self._process.pid, STACK_SIGNAL)
        return self._read_stack(0.5)

    def dismiss(self) -> None:
        """Raise in the worker, so that its `with` and `finally` blocks run before it is killed."""
        if DISMISS_SIGNAL is not None and self._process is not None and not self.dead:
            with suppress(OSError):
                os.kill(self._process.pid, DISMISS_SIGNAL)

    def kill(self, deadline: float = 0) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self.dead, until(deadline)) and self._process:
                self._process.kill()

    def end_if_deadlocked(self) -> None:
        """Kill a worker that has not woken since the last call, and that nothing can wake."""
        before = self._sleepers
        is_awaited = self._pending or self._owes_answer
        self._sleepers = deadlock.find_sleepers(self._process.pid) if is_awaited else None
        if before is not None and before == self._sleepers:
            self._deadlock = self.stack()
            self.kill()

    def abandon(self) -> None:
        """End it now, and let the next loop start another."""
        self.written_off = True
        self.dismiss()
        self.kill(time.monotonic() + UNWINDING)

    def join(self, timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.dead, timeout)

    @property
    def pid(self) -> int:
        return int(self._process.pid)

    @property
    def is_starting(self) -> bool:
        return not self._ready

    def has_ended(self, deadline: float) -> bool:
        return self._process is None or self._process.wait(until(deadline)) is not None

    def read(self) -> None:
        """Pass on what has arrived, or raise EOFError if the worker has gone."""
        for kind, *body in self.channel.receive():
            self._last_heard = time.monotonic()
            if kind == wire.BLOCK:
                self._map(*body)
            elif kind == wire.READY:
                with self._changed:
                    self._ready = True
                    self._changed.notify_all()
            elif kind == wire.ANSWER:
                with self._changed:
                    self._owes_answer = False
                    self._answer = body[0]
                    self._changed.notify_all()
            elif kind != wire.ALIVE:
                self._deliver(kind, *body)

    def hang_up(self) -> None:
        """Close the socket, so that the worker leaves after its present sample."""
        with self._changed:
            self.channel.close()
        self._borrower.close()

    def reap(self, deadline: float) -> None:
        """Wait for the process to end, kill it at the deadline, and fail what it still owed."""
        self.hang_up()
        if not self.has_ended(deadline):
            self._process.kill()
        if self._process is not None:
            self.exitcode = self._process.wait()
            self._process.close()
        self._last_stack = self._read_stack(0)
        connections.release(self)
        with self._changed:
            self.dead = True
            for end in (*self._ends, *self._far_ends):
                channel.close(end)
            self._fail_pending()

    def _map(self, number: int, size: int, name: str | None) -> None:
        if name is None:
            self._borrower.add(number, size, self.channel.descriptors.popleft())
        else:
            self._borrower.add(number, size, name)
            self.send((wire.MAPPED,))

    def _deliver(self, kind: str, payload: Any, loans: list[Buffer], forgotten: list[int]) -> None:
        with self._changed:
            session, number, task = self._pending.popleft()
            self._changed.notify_all()
        if session.is_over():
            self._borrower.decline(loans)
        else:
            buffers = map(self._borrower.borrow, loans)
            session.post(wire.to_result(session, number, task, self.id, (kind, payload), buffers))
        self._borrower.forget(forgotten)

    def _fail_pending(self) -> None:
        """Report the death once to each session, naming its oldest task."""
        owed = [p for p in self._pending if not p.session.is_over()]
        told = set()
        self._pending.clear()
        self._changed.notify_all()
        for session, number, task in owed:
            if session not in told:
                told.add(session)
                self.written_off = True
                session.post(Result(number, error=self._death_error(task), urgent=True))

    def _death_error(self, task: Task) -> WorkerDiedError:
        code = self.exitcode
        if self._deadlock is not None:
            text = deadlock.explain(self.id, task, self._way is None)
            return WorkerDiedError(f"{text}\n{self._deadlock}".rstrip(), exitcode=code)
        how = "ended" if code is None else f"exited with code {code}"
        if code is not None and code < 0:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-code, f'signal {-code}')}"
        text = (
            f"DataLoader worker (pid(s) {self._process.pid}) exited unexpectedly: "
            f"worker {self.id} {how}, with {task} in flight."
        )
        if "SIGKILL" in how:
            text += " The system may have run out of memory."
        elif not self._ready:
            text += (
                " It was still starting. Unless workers are forked, a script must keep its "
                "work under `if __name__ == '__main__':`."
            )
        if self._way is None and how.endswith(("SIGABRT", "SIGSEGV")) and cuda.has_started():
            text += f" {cuda.REMEDIES}"
        return WorkerDiedError(f"{text}\n{self._last_stack}".rstrip(), exitcode=code)

    def _read_stack(self, timeout: float) -> str:
        text = b""
        with suppress(OSError):
            self._ends.stacks.settimeout(timeout)
            while chunk := self._ends.stacks.recv(1 << 16):
                text += chunk
                self._ends.stacks.settimeout(timeout / 5)  # A pause means that the stack is whole.
        return text.decode(errors="replace").rstrip()
