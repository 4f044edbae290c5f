"""A worker as a Ray actor. It does its tasks in order, on one thread."""

import pickle
from typing import Any

import numpy as np

from dataloader.core.errors import add_note
from dataloader.core.fetch import Fetcher, set_up
from dataloader.core.info import WorkerInfo
from dataloader.transport.buffers import BufferPool
from dataloader.transport.codec import Encoder
from dataloader.transport.outbound import load_job
from dataloader.workers import parcel
from dataloader.workers.process.environment import become


class DataLoaderWorker:
    def __init__(self, pickled_job: bytes, id: int, num_workers: int, seed: int) -> None:
        self._fetchers: dict[int, Fetcher] = {}
        self._buffers = BufferPool(spare=2)
        self._encoder = Encoder({}, {})
        self._failure: tuple[bytes, str] | None = None
        try:
            self._job, origins = load_job(pickled_job)
            self._encoder = Encoder(self._job.front.reducers, origins)
            self._info = WorkerInfo(id, num_workers, seed + id, self._job.dataset)
            become(self._info)
            set_up(self._job, self._info)
        except BaseException as error:
            add_note(error, f"Raised while starting worker {id}, a Ray actor.")
            if isinstance(error, ImportError):
                add_note(error, "Install it on every node, or name it in Ray's runtime_env.")
            self._failure = self._encoder.error(error)

    def do(self, session: int, order: parcel.Order, over: list[int]) -> tuple[Any, list[Any]]:
        """The answer, and its arrays' memory apart, which Ray then copies only once."""
        if self._failure is not None:
            return (parcel.ERROR, self._failure), []
        for number in over:
            self._fetchers.pop(number, None)
        if session not in self._fetchers:
            self._fetchers[session] = Fetcher(self._job, self._info)
        arrays: list[Any] = []

        def lend(buffer: pickle.PickleBuffer) -> bool:
            arrays.append(np.frombuffer(buffer.raw(), np.uint8))
            return False

        fetcher, allocate = self._fetchers[session], self._buffers.allocate
        return parcel.answer(fetcher, order, lambda: False, allocate, lend, self._encoder), arrays
