"""Workers that are Ray actors, perhaps on other machines.

Each actor has a thread in the training process, which keeps two tasks with it and holds the rest
back, where they can be cancelled. Tasks are plain values, so those of a lost actor are sent again.
"""

import dataclasses
import os
import signal
import sys
import threading
from collections import deque
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from dataloader.core.errors import DataLoaderError, WorkerDiedError
from dataloader.core.imports import require
from dataloader.core.spec import WorkerSpec
from dataloader.core.tasks import Result, Task
from dataloader.workers import wire
from dataloader.workers.changes.patches import Update
from dataloader.workers.mailbox import MailboxSession, SessionHandle, take, until
from dataloader.workers.protocol import WorkerView
from dataloader.workers.ray.actor import DataLoaderWorker
from dataloader.workers.transport import outbound
from dataloader.workers.transport.buffers import BufferPool
from dataloader.workers.worker_thread import this_thread

_SENT = 2  # An actor has this many tasks. The rest wait here, where they can be cancelled.
_ATTEMPTS = 3
_CPU_SHARE = 0.01
_KILLING = 1.0  # Ray has this many seconds to end the actors.
_UPDATING = 10.0  # They have this many to take the dataset's changes.
_MOST_UPDATE_BYTES = 256 << 20


@dataclass
class _Pending:
    session: SessionHandle
    number: int
    task: Task
    request: wire.WireTask
    losses: int = 0
    reply: Any = None  # Without this reference, Ray would drop the result.
    future: Any = None


def _connect() -> Any:
    """Return Ray, joined to the user's cluster or else to a new one on this machine."""
    ray = require("ray", "ray", "backend='ray'")
    if ray.is_initialized():
        return ray
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Ray installs these, and it was not the user who asked for that.
    handler = signal.getsignal(signal.SIGTERM)
    hook = sys.excepthook
    try:
        ray.init(include_dashboard=False)
    finally:
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
    return ray


class RayPool:
    def __init__(self, size: int, buffers: BufferPool) -> None:
        self.stopped = False
        self.buffers = buffers
        self.workers = [_ActorHandle(self, id) for id in range(size)]
        self.ray: Any = None
        self._sessions: list[SessionHandle] = []
        self._updates: list[Update] = []  # An actor that replaces a lost one needs them all.
        self.deadline = 0.0
        self._opening = threading.Lock()

    def open(self, spec: WorkerSpec, seed: int) -> "RaySession":
        """Begin a session. Every actor has the dataset that the pool was started with."""
        with self._opening:
            if self.ray is None:
                data = outbound.dump_spec_for_ray(dataclasses.replace(spec, pinning=None))
                ray = _connect()
                self._spec = ray.put(data)
                self._seed = seed
                self._kind = ray.remote(DataLoaderWorker)
                self.ray = ray
                for worker in self.workers:
                    worker.thread.start()
            session = RaySession(self, spec)
            others = [each for each in self._sessions if not each.cancelled]
            self._sessions = [*others, session.stop]
            return session

    def new_actor(self, id: int) -> Any:
        size = len(self.workers)
        # A sliver of a CPU keeps actors off nodes that offer none. A whole one could wait for ever.
        free = self.ray.available_resources().get("CPU", 0) >= size * _CPU_SHARE
        kind = self._kind.options(num_cpus=_CPU_SHARE if free else 0, scheduling_strategy="SPREAD")
        return kind.remote(self._spec, id, size, self._seed, self._updates)

    def update(self, update: Update) -> bool:
        self._updates = [*self._updates, update]
        if sum(len(each.patches) for each in self._updates) > _MOST_UPDATE_BYTES:
            return False
        actors = [worker.actor for worker in self.workers if worker.actor is not None]
        if self.ray is None or not self.ray.is_initialized():
            return False
        try:
            return all(
                self.ray.get([each.update.remote(update) for each in actors], timeout=_UPDATING)
            )
        except self.ray.exceptions.RayError:  # One is lost, or still in a cancelled batch.
            return False

    def generator_states(self) -> dict[int, str]:
        return {}

    def views(self) -> list[WorkerView]:
        return []

    def signal(self, deadline: float) -> None:
        self.deadline = deadline
        self.stopped = True
        self.buffers.close()
        for worker in self.workers:
            worker.inbox.put(None)
        for session in self._sessions:
            session.post(None)

    def wait(self, latest: float = inf) -> None:
        for worker in self.workers:
            if worker.thread.ident not in (None, threading.get_ident()):
                worker.thread.join(until(min(self.deadline, latest) + _KILLING))


class RaySession(MailboxSession):
    def __init__(self, pool: RayPool, spec: WorkerSpec) -> None:
        super().__init__(spec)
        self._pool = pool
        self.stop = SessionHandle(pool, self)

    def submit(self, worker: int, number: int, task: Task) -> None:
        request = wire.make_request(self.stop, number, task, self._dump)
        if request:
            self._pool.workers[worker].inbox.put(_Pending(self.stop, number, task, request))

    def describe(self, worker: int) -> str:
        return "It is a Ray actor, which may still be starting. `ray stack` shows where it is."

    def _dump(self, keys: Any) -> bytes:
        return outbound.dump_keys(keys, outbound.BY_VALUE, self.spec.adapter.reducers)


class _ActorHandle:
    """Keeps one actor supplied, and replaces it when it is lost."""

    def __init__(self, pool: RayPool, id: int) -> None:
        self.inbox: SimpleQueue[_Pending | None] = SimpleQueue()  # None only wakes the thread.
        self.thread = threading.Thread(target=self._serve, name=f"dataloader-ray-{id}", daemon=True)
        self._pool = pool
        self._id = id
        self.actor: Any = None
        self._waiting: deque[_Pending] = deque()
        self._sent: deque[_Pending] = deque()
        self._served: set[SessionHandle] = set()

    def _serve(self) -> None:
        this_thread.is_ours = True
        try:
            while not self._pool.stopped:
                self._listen()
                try:
                    while self._sent and self._sent[0].future.done() and not self._pool.stopped:
                        self._collect()
                        self._supply()
                    self._supply()
                except Exception as error:
                    self._fail(DataLoaderError(f"Ray failed for worker {self._id}: {error!r}"))
            # An actor cannot stop between two samples, so it has time to finish its batches.
            futures.wait([each.future for each in self._sent], until(self._pool.deadline))
        finally:
            self._dismiss()
            self._waiting.clear()

    def _listen(self) -> None:
        """An actor cannot leave a cancelled batch, so it is replaced if another loop waits."""
        first = self._sent[0].session if self._sent else None
        held_up = any(not pending.session.cancelled for pending in (*self._sent, *self._waiting))
        try:
            patience = until(first.deadline) if first and first.cancelled and held_up else None
            pending = take(self.inbox, patience)
            if pending is not None:
                self._waiting.append(pending)
        except Empty:
            self._dismiss()

    def _supply(self) -> None:
        while self._waiting and len(self._sent) < _SENT and not self._pool.stopped:
            if self._sent and self._sent[0].losses:
                return  # It is tried alone, as the next task may kill the actor before it replies.
            pending = self._waiting[0]
            if pending.session.is_over():
                self._waiting.popleft()
                continue
            if not self._pool.ray.is_initialized():  # Any call would start a new cluster.
                raise RuntimeError("Ray has been shut down")
            if self.actor is None:
                if pending.task.keys is None and pending.session in self._served:
                    raise RuntimeError("an iterable dataset cannot go on without its actor")
                self.actor = self._pool.new_actor(self._id)
            over = [session for session in self._served if session.cancelled]
            self._served = {pending.session, *self._served.difference(over)}
            pending.reply = self.actor.do.remote(
                pending.session.id, pending.request, [session.id for session in over]
            )
            pending.future = pending.reply.future()
            inbox = self.inbox
            pending.future.add_done_callback(lambda _, inbox=inbox: inbox.put(None))
            self._sent.append(self._waiting.popleft())

    def _collect(self) -> None:
        pending = self._sent[0]
        errors = self._pool.ray.exceptions
        try:
            response, arrays = pending.future.result()
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            pending.losses += 1
            self._dismiss()
            if pending.task.keys is None or pending.losses >= _ATTEMPTS:
                how = "was lost" if pending.task.keys is None else f"was lost {_ATTEMPTS} times"
                problem = f"worker {self._id}, a Ray actor, {how} with {pending.task} in flight"
                self._fail(WorkerDiedError(f"{problem}: {error}"))
            return
        self._sent.popleft()
        self._supply()  # This comes first, so that the actor works during the copy.
        session = pending.session
        if not session.is_over():
            number = pending.number
            task = pending.task
            buffers = map(self._copy, arrays)
            session.post(wire.to_result(session, number, task, self._id, response, buffers))

    def _copy(self, array: Any) -> Any:
        """Ray's memory is read-only, and a kept batch would fill its store."""
        own = self._pool.buffers.allocate(array.shape, array.dtype)
        np.copyto(own, array)
        return own

    def _dismiss(self) -> None:
        """End the actor. What it had is to be done again."""
        actor = self.actor
        self.actor = None
        self._waiting.extendleft(reversed(self._sent))
        self._sent.clear()
        if actor is not None and self._pool.ray.is_initialized():
            with suppress(Exception):  # It has gone with its node or its cluster.
                self._pool.ray.kill(actor)

    def _fail(self, error: Exception) -> None:
        """End the actor, and report the error once to each session."""
        self._dismiss()
        owed = {pending.session: pending.number for pending in reversed(self._waiting)}
        self._waiting.clear()
        for session, number in owed.items():
            session.post(Result(number, error=error, urgent=True))
