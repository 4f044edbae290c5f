"""The life of a worker process. It has one thread, which does tasks in order."""

import gc
import selectors
import signal
import socket
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.context import get_spawning_popen
from typing import Any, NamedTuple

from dataloader.core.cancellation import Cancelled
from dataloader.core.errors import add_note
from dataloader.core.spec import WorkerSpec
from dataloader.core.waiting import Selector, this_waiter
from dataloader.workers import cuda, wire
from dataloader.workers.changes.patches import Update
from dataloader.workers.fetch import Fetcher
from dataloader.workers.inherited import connections, files
from dataloader.workers.process import environment
from dataloader.workers.resident import Resident
from dataloader.workers.stand_ins import SEEK
from dataloader.workers.transport.blocks import Key
from dataloader.workers.transport.channel import Channel, adopt
from dataloader.workers.transport.codec import Encoder, PickledError
from dataloader.workers.transport.outbound import load_spec
from dataloader.workers.transport.shared import Lender

_SECONDS_BETWEEN_LOOKS = 0.001  # A look for cancellations costs more than the cheapest samples.

unpickling = False  # This is set while a worker process unpickles its dataset.


class WorkerConfig(NamedTuple):
    """What a worker is told when it starts."""

    id: int
    num_workers: int
    seed: int  # Each worker adds its id to this.
    prefetch: int
    linux: bool  # If so, the worker uses what only Linux has.
    is_heir: bool = False  # If so, no other worker has the parent's connections, so it keeps them.


class Sockets(NamedTuple):
    """One side of the sockets between a worker and its parent."""

    line: socket.socket  # This carries the messages.
    lifeline: socket.socket  # This carries nothing, and closes when the parent dies.
    stacks: socket.socket  # The worker writes its stack here when it is asked, or crashes.

    def __reduce__(self) -> tuple[Any, ...]:
        if sys.platform == "win32":
            # multiprocessing would keep a copy of each until it is fetched, if it ever is.
            pid = get_spawning_popen().pid
            return _from_shares, tuple(end.share(pid) for end in self)
        return Sockets, tuple(self)


if sys.platform == "win32":

    def _from_shares(*shares: bytes) -> Sockets:
        return Sockets(*map(socket.fromshare, shares))


def main(
    config: WorkerConfig,
    ends: Sockets,
    spec: WorkerSpec | None,
    inherited: list[files.OpenFile] | None,
) -> None:
    """`spec` is None if it has to be pickled, and then comes as the first message."""
    for end in ends:
        adopt(end)
    environment.prepare_process(ends.lifeline, ends.stacks, config.linux)
    worker = _Worker(config, Channel(ends.line))
    # Each of these means that the parent has no more use for this worker.
    with suppress(EOFError, ConnectionError, Cancelled):
        try:
            if environment.DISMISS_SIGNAL is not None:
                signal.signal(environment.DISMISS_SIGNAL, worker.dismiss)
            worker.start(spec, inherited)
            worker.serve()
        finally:
            worker.leaving = True
    worker.close()


@dataclass
class _Session:
    fetcher: Fetcher | None = None
    cancelled: bool = False


class _Worker:
    def __init__(self, config: WorkerConfig, channel: Channel) -> None:
        self._config = config
        self._channel = channel
        self._selector = Selector()
        self._selector.register(channel.socket, selectors.EVENT_READ)
        this_waiter.mail = channel.socket, self._take_in
        self._next_look = 0.0
        self._lender = Lender(self._announce, 16 + 2 * config.prefetch)
        self._encoder = Encoder({}, None)
        self._pickled_spec: bytes | None = None
        self._failure: PickledError | None = None
        self._sessions: dict[int, _Session] = {}
        self._tasks: deque[tuple[_Session, wire.WireTask]] = deque()
        self._dismissed = self.leaving = False
        self._questions: deque[Update | None] = deque()  # They wait for the tasks before them.
        self._awaits_mapping = False
        self._still_shared: list[files.OpenFile] = []
        self._cut: list[str] = []  # These are the far ends of the connections that it has lost.

    def dismiss(self, *_: object) -> None:
        if not self.leaving:
            self._dismissed = self.leaving = True
            raise Cancelled

    def close(self) -> None:
        """Let go of the streams, so that their `finally` blocks run."""
        self._sessions.clear()
        self._tasks.clear()
        gc.collect()  # What the worker has inherited is frozen, and is left alone.

    def start(self, spec: WorkerSpec | None, inherited: list[files.OpenFile] | None) -> None:
        global unpickling
        self._forked = spec is not None
        while spec is None and self._pickled_spec is None:
            self._read()
        config = self._config
        origins = None
        try:
            if self._config.linux:
                self._still_shared = files.reopen(inherited)
                if files.has_possible_logs():
                    SEEK.install()
                if not self._config.is_heir:
                    self._cut = connections.cut_inherited(self._forked)
            if spec is None:
                unpickling = True
                spec, origins = load_spec(self._pickled_spec or b"")
                unpickling = False
                self._pickled_spec = None
                gc.freeze()
                # The script, imported anew, may have made generators that the parent has not seen.
                spec = replace(spec, may_hold_generators=True)
            self._spec: WorkerSpec = spec
            self._encoder = Encoder(spec.adapter.reducers, origins)
            info = environment.become_worker(
                spec, config.id, config.num_workers, config.seed, self._forked
            )
            self._resident = Resident(spec, info, self._lender.abandon)
        except BaseException as error:
            add_note(error, f"Raised while starting worker {config.id}.")
            self._failure = self._encoder.error(self._explain(error))
        self._channel.send((wire.READY,))

    def serve(self) -> None:
        while not self._dismissed:
            if self._tasks:
                kind, payload = self._do(*self._tasks.popleft())
                if self._dismissed:  # A loop that still waits must see a death, and not an end.
                    return
                self._channel.send((kind, payload, *self._lender.end_batch(kind == wire.BATCH)))
            elif self._questions:
                self._channel.send((wire.ANSWER, self._answer(self._questions.popleft())))
            else:
                self._read()

    def _answer(self, update: Update | None) -> bool | str:
        if self._failure is not None:
            return False
        return (
            self._resident.generator_states() if update is None else self._resident.update(update)
        )

    def _do(self, session: _Session, request: wire.WireTask) -> wire.WireResult:
        def cancelled() -> bool:
            has_looked = self._look()
            if self._dismissed or not session.cancelled:
                return self._dismissed
            if not self._finishes(session):
                return True
            if has_looked:
                with suppress(ConnectionError):  # The next look will find that the parent has gone.
                    self._channel.send((wire.ALIVE,))
            return False

        if self._failure is not None:
            return wire.ERROR, self._failure
        if cancelled():
            return wire.CANCELLED, None
        if session.fetcher is None:
            session.fetcher = self._resident.new_fetcher()
        memory = self._lender.allocate, self._lender.lend
        response = wire.respond(
            session.fetcher, request, cancelled, *memory, self._encoder, self._explain
        )
        if self._still_shared and (error := files.find_shared_use(self._still_shared)):
            return wire.ERROR, self._encoder.error(error)
        return response

    def _finishes(self, session: _Session) -> bool:
        """As in torch, a loop's tasks are finished, or later numbers would depend on timing."""
        may_draw = session.fetcher is None or session.fetcher.may_draw
        return self._spec.is_persistent and not self._spec.seeded and may_draw

    def _explain(self, error: BaseException) -> BaseException:
        if self._cut and connections.may_have_caused(error):
            add_note(error, connections.explain(self._cut))
        return cuda.explain_fork(error) if self._forked else error

    def _look(self) -> bool:
        now = time.monotonic()
        if now < self._next_look:
            return False
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self._take_in()
        return True

    def _take_in(self) -> None:
        """Take in what has arrived, without waiting."""
        try:
            while not self._dismissed and self._selector.select(0):
                self._read()
        except EOFError:
            self._dismissed = True

    def _read(self) -> None:
        for kind, *body in self._channel.receive():
            if kind == wire.TASK:
                number, request, returned = body
                self._lender.take_back(returned)
                if number not in self._sessions:
                    self._sessions[number] = _Session()
                self._tasks.append((self._sessions[number], request))
            elif kind == wire.CANCEL:
                self._sessions.pop(body[0], _Session()).cancelled = True
            elif kind == wire.ASK:
                self._questions += body
            elif kind == wire.MAPPED:
                self._awaits_mapping = False
            else:
                (self._pickled_spec,) = body

    def _announce(self, number: int, size: int, key: Key) -> None:
        if isinstance(key, int):
            self._channel.send_descriptor((wire.BLOCK, number, size, None), key)
            return
        # A name would end with this process, and with it a batch that has been sent.
        self._awaits_mapping = True
        self._channel.send((wire.BLOCK, number, size, key))
        try:
            while self._awaits_mapping:
                self._read()
        except EOFError:
            self._dismissed = True
