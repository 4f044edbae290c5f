"""A worker with its own copy of the dataset: what it keeps from one loop to the next."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from numpy.typing import NDArray

from dataloader.core import generators
from dataloader.core.spec import WorkerSpec
from dataloader.core.worker_info import WorkerInfo
from dataloader.workers.changes.merge import Merger
from dataloader.workers.changes.patches import Update
from dataloader.workers.draws import WorkerDraws
from dataloader.workers.fetch import Fetcher, call_worker_init_fn
from dataloader.workers.fusing import WorkerFusing


class Resident:
    def __init__(
        self, spec: WorkerSpec, info: WorkerInfo, abandon: Callable[[NDArray[Any]], None]
    ) -> None:
        self._spec = spec
        self._info = info
        self._draws = None if spec.seeded else WorkerDraws(spec, info)
        self._merger = Merger(spec)
        watching_draws = nullcontext() if self._draws is None else self._draws.watching_init()
        with watching_draws, self._merger.watching_init():
            call_worker_init_fn(spec, info)
        states = generators.decode(spec.generator_states.get(info.id, ""))
        generators.set_states(generators.global_generators(), states)
        self._fusing = WorkerFusing(spec, abandon, has_process=True)

    def new_fetcher(self) -> Fetcher:
        return Fetcher(self._spec, self._info, self._fusing, self._draws)

    def generator_states(self) -> str:
        return generators.encode(generators.get_states(generators.global_generators()))

    def update(self, update: Update) -> bool:
        """Return False if it has failed. A new worker will have the changes from its start."""
        try:
            with nullcontext() if self._draws is None else self._draws.watching_changes():
                self._merger.apply(update)
        except Exception:
            return False
        if update.patches:
            self._fusing.search_again()
        return True
