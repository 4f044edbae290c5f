"""The life of a worker process. It has one thread, which does tasks in order."""

import gc
import selectors
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from dataloader.core import cuda
from dataloader.core.errors import add_note
from dataloader.core.fetch import Fetcher, set_up
from dataloader.core.info import WorkerInfo
from dataloader.core.job import Job
from dataloader.core.task import Cancelled
from dataloader.transport.channel import Channel, adopt
from dataloader.transport.codec import Encoder
from dataloader.transport.outbound import load_job
from dataloader.transport.shared import Lender
from dataloader.workers import parcel
from dataloader.workers.process import environment, messages

# epoll would cost a descriptor, and share its state with forked children.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

_LOOK_EVERY = 0.001  # seconds; a look for cancellations costs more than the cheapest samples

unpickling = False  # whether this process is a worker that is loading its job


@dataclass(frozen=True)
class Seat:
    """What a worker is told when it starts."""

    id: int
    num_workers: int
    seed: int  # the run's; each worker adds its id
    prefetch: int
    linux: bool  # whether to use what only Linux has


class Ends(NamedTuple):
    """One side of the sockets between a worker and its parent."""

    line: socket.socket  # for messages
    lifeline: socket.socket  # carries nothing, and closes when the parent dies
    stacks: socket.socket


def main(seat: Seat, ends: Ends, job: Job | None) -> None:
    """`job` is None if it has to be pickled, and then comes as the first message."""
    for end in ends:
        adopt(end)
    environment.settle_in(ends.lifeline, ends.stacks, seat.linux)
    worker = _Worker(seat, Channel(ends.line))
    # Each of these means that the parent has no more use for this worker.
    with suppress(EOFError, ConnectionError, Cancelled):
        try:
            if environment.DISMISS_SIGNAL is not None:
                signal.signal(environment.DISMISS_SIGNAL, worker.dismiss)
            worker.start(job)
            worker.serve()
        finally:
            worker.leaving = True
    worker.close()


@dataclass
class _Session:
    fetcher: Fetcher | None = None
    cancelled: bool = False


class _Worker:
    def __init__(self, seat: Seat, channel: Channel) -> None:
        self._seat = seat
        self._channel = channel
        self._selector = Selector()
        self._selector.register(channel.socket, selectors.EVENT_READ)
        self._next_look = 0.0
        self._lender = Lender(self._announce if seat.linux else None, 16 + 2 * seat.prefetch)
        self._encoder = Encoder({}, None)
        self._pickled_job: bytes | None = None
        self._failure: tuple[bytes, str] | None = None
        self._sessions: dict[int, _Session] = {}
        self._tasks: deque[tuple[_Session, parcel.Order]] = deque()
        self._dismissed = self.leaving = False

    def dismiss(self, *_: object) -> None:
        if not self.leaving:
            self._dismissed = self.leaving = True
            raise Cancelled

    def close(self) -> None:
        """Let go of the streams, so that their `finally` blocks run."""
        self._sessions.clear()
        self._tasks.clear()
        gc.collect()  # only what is younger than the worker

    def start(self, job: Job | None) -> None:
        global unpickling
        self._forked = job is not None
        while job is None and self._pickled_job is None:
            self._read()
        seat, origins = self._seat, None
        try:
            if job is None:
                unpickling = True
                job, origins = load_job(self._pickled_job or b"")
                unpickling, self._pickled_job = False, None
                gc.freeze()
            self._job: Job = job
            self._encoder = Encoder(job.front.reducers, origins)
            self._info = WorkerInfo(seat.id, seat.num_workers, seat.seed + seat.id, job.dataset)
            environment.become(self._info)
            set_up(job, self._info)
        except BaseException as error:
            add_note(error, f"Raised while starting worker {seat.id}.")
            self._failure = self._encoder.error(self._explain(error))
        self._channel.send((messages.READY,))

    def serve(self) -> None:
        while not self._dismissed:
            if self._tasks:
                kind, payload = self._do(*self._tasks.popleft())
                self._channel.send((kind, payload, *self._lender.end_batch(kind == parcel.BATCH)))
            else:
                self._read()

    def _do(self, session: _Session, order: parcel.Order) -> parcel.Answer:
        def cancelled() -> bool:
            self._look()
            return session.cancelled or self._dismissed

        if self._failure is not None:
            return parcel.ERROR, self._failure
        if cancelled():
            return parcel.CANCELLED, None
        session.fetcher = session.fetcher or Fetcher(self._job, self._info)
        memory = self._lender.allocate, self._lender.lend
        return parcel.answer(
            session.fetcher, order, cancelled, *memory, self._encoder, self._explain
        )

    def _explain(self, error: BaseException) -> BaseException:
        return cuda.explain_fork(error) if self._forked else error

    def _look(self) -> None:
        """Take in what has arrived, without waiting."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY
        try:
            while not self._dismissed and self._selector.select(0):
                self._read()
        except EOFError:
            self._dismissed = True

    def _read(self) -> None:
        for kind, *body in self._channel.receive():
            if kind == messages.TASK:
                number, order, returned = body
                self._lender.take_back(returned)
                if number not in self._sessions:
                    self._sessions[number] = _Session()
                self._tasks.append((self._sessions[number], order))
            elif kind == messages.CANCEL:
                self._sessions.pop(body[0], _Session()).cancelled = True
            else:
                (self._pickled_job,) = body

    def _announce(self, number: int, size: int, descriptor: int) -> None:
        self._channel.send_descriptor((messages.BLOCK, number, size), descriptor)
