"""The former homes of classes and functions that users' pickles name.

Unpickling imports the package before it looks for a module, and then finds these stand-ins.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_MOVED = {
    "core.collate": {"numpy_collate": "workers.collate:numpy_collate"},
    "core.epochs": {"Telling": "sampling.samplers:SamplerEpoch"},
    "core.info": {
        "get_worker_info": "sampling.context:get_worker_info",
        "WorkerInfo": "sampling.context:WorkerInfo",
    },
    "core.order": {
        "Indices": "sampling.samplers:IndexSampler",
        "Batches": "sampling.samplers:IndexBatchSampler",
    },
    "core.task": {"rng": "sampling.context:rng", "QuietSeeds": "sampling.generators:DerivedSeeds"},
    "engine.activity": {"Activity": "engine.runs:LoaderRuns"},
    "engine.checkpoint": {"Checkpoint": "sampling.checkpoint:Checkpoint"},
    "engine.loader": {"Loader": "generic.loader:Loader", "unchanged": "generic.loader:unchanged"},
    "engine.timeline": {"Timeline": "sampling.tracker:EpochTracker"},
    "vision.cache.visit": {"Cache": "vision.cache.session:Cache"},
    "vision.output": {"Output": "vision.kernel:Output"},
}


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if (home := _MOVED[self.__name__.removeprefix("dataloader.")].get(name)) is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return resolve_name(f"dataloader.{home}")


sys.modules.update({f"dataloader.{name}": _FormerModule(f"dataloader.{name}") for name in _MOVED})
