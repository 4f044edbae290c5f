"""A loader's persistent workers, and keeping their copies of the dataset up to date."""

import os

from dataloader.core.options import LoaderOptions
from dataloader.core.spec import WorkerSpec
from dataloader.engine.lifecycle import Scope
from dataloader.resume.starting import PersistentSeed
from dataloader.workers.changes import pickling
from dataloader.workers.changes.patches import Update
from dataloader.workers.changes.snapshot import Snapshot
from dataloader.workers.pools import new_pool
from dataloader.workers.protocol import Pool


class PersistentPool:
    """The workers end when the loader and its unfinished loops have let go of this."""

    def __init__(self, options: LoaderOptions, seed: PersistentSeed | None = None) -> None:
        self.options = options
        self.scope = Scope(self)
        self.seed = seed or PersistentSeed()
        self._snapshot: Snapshot | None = None  # This is what the workers' copies were made of.
        self._pool: Pool | None = None
        self._pid = 0
        self._generator_states: dict[int, str] = {}

    @property
    def is_new(self) -> bool:
        return self._running() is None

    def get(self, spec: WorkerSpec) -> Pool:
        """Return the workers, or new ones if they were stopped or belong to a parent process."""
        pool = self._running()
        if pool is None:
            self.scope.close()
            self._snapshot = None  # This frees the old one's memory first.
            # After a fork, counting a reference to each row would copy all their memory.
            self._snapshot = None if self.options.shares_dataset else Snapshot(spec)
            pool = new_pool(self.options)
            self.scope.add(pool)
            self._pool = pool
            self._pid = os.getpid()
        return pool

    def catch_up(self, spec: WorkerSpec, epoch: int | None, is_busy: bool) -> bool:
        """Bring the changes and the dataset's epoch to the workers, or say that it takes new ones.

        Workers that are busy with another loop have to go on with what they have.
        """
        pool = self._running()
        snapshot = self._snapshot
        if pool is None or snapshot is None:
            return True
        try:
            if not snapshot.is_of(spec):
                return False
            # A worker's `set_epoch` or stream may reorder a list, so places would mean other rows.
            patches = snapshot.patches(whole=epoch is not None or spec.iterable)
            data = pickling.dump(patches, snapshot.paths, snapshot.script) if patches else b""
        except Exception:
            return False
        if not patches and epoch is None:
            return True
        if is_busy:
            return False
        try:
            if not pool.update(Update(data, epoch)):
                return False
            snapshot.renew()
        except BaseException:  # Ctrl-C has left some of the workers behind.
            self.scope.close()
            raise
        return True

    def successor(self, is_busy: bool) -> "PersistentPool":
        """Return new workers, whose global generators go on where those of these have got to."""
        following = PersistentPool(self.options, self.seed)
        if not is_busy:
            pool = self._running()
            following._generator_states = {} if pool is None else pool.generator_states()
            self.scope.close()
        return following

    def take_generator_states(self) -> dict[int, str]:
        states = self._generator_states
        self._generator_states = {}
        return states

    def _running(self) -> Pool | None:
        pool = self._pool
        return None if pool is None or pool.stopped or self._pid != os.getpid() else pool
