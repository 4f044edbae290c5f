"""A pool of Ray actors. Each has a thread here, so that a finalizer only has to wake it."""

import dataclasses
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from dataloader.core.errors import DataLoaderError, WorkerDiedError
from dataloader.core.job import Job
from dataloader.core.task import Task
from dataloader.transport import outbound
from dataloader.transport.buffers import BufferPool
from dataloader.workers import parcel
from dataloader.workers.protocol import Link, Mailbox, Result, role, until
from dataloader.workers.ray import cluster
from dataloader.workers.ray.actor import DataLoaderWorker

_SENT = 2  # tasks that an actor has at once. The rest wait here, where they can be cancelled
_ATTEMPTS = 3
_KILLING = 1.0  # seconds


@dataclass
class _Pending:
    link: Link
    number: int
    task: Task
    order: parcel.Order
    losses: int = 0
    reply: Any = None  # the reference, without which Ray would drop the result
    future: Any = None


class RayPool:
    def __init__(self, size: int, buffers: BufferPool) -> None:
        self.stopped = False
        self.buffers = buffers
        self.workers = [_Agent(self, id) for id in range(size)]
        self.ray: Any = None
        self._links: list[Link] = []
        self._deadline = 0.0
        self._opening = threading.Lock()

    def open(self, job: Job, seed: int) -> "RaySession":
        """An actor keeps the job that the pool was started with."""
        with self._opening:
            if self.ray is None:
                data = outbound.dump_job_for_afar(dataclasses.replace(job, pinning=None))
                ray = cluster.connect()
                self._job, self._seed = ray.put(data), seed
                self._kind = ray.remote(DataLoaderWorker)
                self.ray = ray
                for worker in self.workers:
                    worker.thread.start()
            session = RaySession(self, job)
            self._links = [*(link for link in self._links if not link.cancelled), session.stop]
            return session

    def new_actor(self, id: int) -> Any:
        size = len(self.workers)
        kind = self._kind.options(**cluster.placement(self.ray, size))
        return kind.remote(self._job, id, size, self._seed)

    def signal(self, deadline: float) -> None:
        self._deadline, self.stopped = deadline, True
        self.buffers.close()
        for worker in self.workers:
            worker.inbox.put(None)
        for link in self._links:
            link.post(None)

    def wait(self) -> None:
        for worker in self.workers:
            if worker.thread.ident not in (None, threading.get_ident()):
                worker.thread.join(until(self._deadline + _KILLING))


class RaySession:
    def __init__(self, pool: RayPool, job: Job) -> None:
        self._pool, self._job = pool, job  # the link's reference is weak
        self._mailbox = Mailbox()
        self.stop = Link(pool, job, self._mailbox)

    def submit(self, worker: int, number: int, task: Task) -> None:
        try:
            order = parcel.make_order(task, self._dump)
        except DataLoaderError as error:
            self.stop.post(Result(number, error=error.with_traceback(None)))
        else:
            self._pool.workers[worker].inbox.put(_Pending(self.stop, number, task, order))

    def receive(self, timeout: float | None) -> Result | None:
        return self._mailbox.receive(self.stop, timeout)

    def describe(self, worker: int) -> str:
        return "It is a Ray actor, which may still be starting. `ray stack` shows where it is."

    def _dump(self, keys: Any) -> bytes:
        return outbound.dump_keys(keys, outbound.BY_VALUE, self._job.front.reducers)


class _Agent:
    """Keeps one actor supplied, and replaces it when it is lost."""

    def __init__(self, pool: RayPool, id: int) -> None:
        self.inbox: SimpleQueue[_Pending | None] = SimpleQueue()  # None only wakes the thread
        self.thread = threading.Thread(target=self._serve, name=f"dataloader-ray-{id}", daemon=True)
        self._pool, self._id = pool, id
        self._actor: Any = None
        self._waiting: deque[_Pending] = deque()
        self._sent: deque[_Pending] = deque()
        self._served: set[Link] = set()

    def _serve(self) -> None:
        role.is_worker = True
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
        finally:
            self._dismiss()
            self._waiting.clear()

    def _listen(self) -> None:
        """An actor cannot leave a cancelled batch, so one that holds up another run is replaced."""
        first = self._sent[0].link if self._sent else None
        held_up = any(not pending.link.cancelled for pending in (*self._sent, *self._waiting))
        try:
            patience = until(first.deadline) if first and first.cancelled and held_up else None
            if (pending := self.inbox.get(timeout=patience)) is not None:
                self._waiting.append(pending)
        except Empty:
            self._dismiss()

    def _supply(self) -> None:
        while self._waiting and len(self._sent) < _SENT and not self._pool.stopped:
            if (pending := self._waiting[0]).link.is_over():
                self._waiting.popleft()
                continue
            if not self._pool.ray.is_initialized():  # any call would start a new cluster
                raise RuntimeError("Ray has been shut down")
            if self._actor is None:
                if pending.task.keys is None and pending.link in self._served:
                    raise RuntimeError("an iterable dataset cannot go on without its actor")
                self._actor = self._pool.new_actor(self._id)
            over = [link for link in self._served if link.cancelled]
            self._served = {pending.link, *self._served.difference(over)}
            pending.reply = self._actor.do.remote(
                pending.link.id, pending.order, [link.id for link in over]
            )
            pending.future, inbox = pending.reply.future(), self.inbox
            pending.future.add_done_callback(lambda _, inbox=inbox: inbox.put(None))
            self._sent.append(self._waiting.popleft())

    def _collect(self) -> None:
        pending, errors = self._sent[0], self._pool.ray.exceptions
        try:
            answer, arrays = pending.future.result()
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            pending.losses += 1
            self._dismiss()
            if pending.task.keys is None or pending.losses >= _ATTEMPTS:
                how = "was lost" + f" {_ATTEMPTS} times" * (pending.task.keys is not None)
                problem = f"worker {self._id}, a Ray actor, {how} with {pending.task} in flight"
                self._fail(WorkerDiedError(f"{problem}: {error}"))
            return
        self._sent.popleft()
        self._supply()  # first, so that the actor works during the copy
        if not (link := pending.link).is_over():
            buffers = map(self._copy, arrays)
            link.post(parcel.unpack(link, pending.number, pending.task, self._id, answer, buffers))

    def _copy(self, array: Any) -> Any:
        """Ray's memory is read-only, and a kept batch would fill its store."""
        own = self._pool.buffers.allocate(array.shape, array.dtype)
        np.copyto(own, array)
        return own

    def _dismiss(self) -> None:
        """End the actor. What it had is to be done again."""
        actor, self._actor = self._actor, None
        self._waiting.extendleft(reversed(self._sent))
        self._sent.clear()
        if actor is not None and self._pool.ray.is_initialized():
            with suppress(Exception):  # it has gone with its node or its cluster
                self._pool.ray.kill(actor)

    def _fail(self, error: Exception) -> None:
        """Each run hears of it once."""
        self._dismiss()
        owed = {pending.link: pending.number for pending in reversed(self._waiting)}
        self._waiting.clear()
        for link, number in owed.items():
            link.post(Result(number, error=error, urgent=True))
