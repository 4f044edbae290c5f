"""A worker process as programs expect it in the `_workers` of torch's iterator."""

from dataloader.workers.process.handle import WorkerHandle


class ProcessView:
    def __init__(self, worker: WorkerHandle) -> None:
        self._worker = worker

    @property
    def pid(self) -> int:
        return self._worker.pid

    @property
    def exitcode(self) -> int | None:
        return self._worker.exitcode

    def is_alive(self) -> bool:
        return not self._worker.dead

    def terminate(self) -> None:
        self._worker.abandon()

    kill = terminate

    def join(self, timeout: float | None = None) -> None:
        self._worker.join(timeout)
