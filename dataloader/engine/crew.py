"""Workers that outlive an epoch."""

import os
from dataclasses import dataclass

from dataloader.core.options import Options
from dataloader.engine.lifecycle import Scope
from dataloader.workers import new_pool
from dataloader.workers.protocol import Pool


@dataclass
class LastSeed:
    """Persistent workers draw a seed for their first epoch only, as in torch."""

    seed: int | None = None
    since: int = 0  # epochs


class Crew:
    """A loader's persistent workers. They end when it and its unfinished runs have let go."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.scope = Scope(self)
        self.last_seed = LastSeed()
        self._pool: Pool | None = None
        self._pid = 0

    def pool(self) -> Pool:
        pool = self._pool
        if pool is None or pool.stopped or self._pid != os.getpid():
            self.scope.close()
            pool = new_pool(self.options)
            self.scope.add(pool)
            self._pool, self._pid = pool, os.getpid()
        return pool
