"""A worker as a Ray actor. It does its tasks in order, on one thread."""

import pickle
from typing import Any

import numpy as np

from dataloader.core.errors import DataLoaderError, add_note
from dataloader.workers import wire
from dataloader.workers.changes.patches import Update
from dataloader.workers.fetch import Fetcher
from dataloader.workers.process.environment import become_worker
from dataloader.workers.resident import Resident
from dataloader.workers.transport.buffers import BufferPool
from dataloader.workers.transport.codec import Encoder, PickledError
from dataloader.workers.transport.outbound import load_spec


class DataLoaderWorker:
    def __init__(
        self, pickled_spec: bytes, id: int, num_workers: int, seed: int, updates: list[Update]
    ) -> None:
        self._fetchers: dict[int, Fetcher] = {}
        self._buffers = BufferPool(spare=2)
        self._encoder = Encoder({}, {})
        self._failure: PickledError | None = None
        try:
            self._spec, origins = load_spec(pickled_spec)
            self._encoder = Encoder(self._spec.adapter.reducers, origins)
            info = become_worker(self._spec, id, num_workers, seed)
            # Ray copies each batch, and the pool reuses no memory that a dataset has kept.
            self._resident = Resident(self._spec, info, abandon=lambda batch: None)
            if not all(map(self._resident.update, updates)):
                raise DataLoaderError("the dataset's changes do not fit the lost actor's successor")
        except BaseException as error:
            add_note(error, f"Raised while starting worker {id}, a Ray actor.")
            if isinstance(error, ImportError):
                add_note(error, "Install it on every node, or name it in Ray's runtime_env.")
            self._failure = self._encoder.error(error)

    def update(self, update: Update) -> bool:
        return self._failure is None and self._resident.update(update)

    def do(self, session: int, request: wire.WireTask, over: list[int]) -> tuple[Any, list[Any]]:
        """Return the response and, apart from it, its arrays, which Ray then copies only once."""
        if self._failure is not None:
            return (wire.ERROR, self._failure), []
        for number in over:
            self._fetchers.pop(number, None)
        if session not in self._fetchers:
            self._fetchers[session] = self._resident.new_fetcher()
        arrays: list[Any] = []

        def lend(buffer: pickle.PickleBuffer) -> bool:
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return False

        fetcher = self._fetchers[session]
        allocate = self._buffers.allocate
        return wire.respond(fetcher, request, lambda: False, allocate, lend, self._encoder), arrays
