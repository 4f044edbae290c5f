"""The former homes of classes and functions that users' pickles name.

Unpickling imports the package before it looks for a module, and then finds these stand-ins.
"""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pkgutil import resolve_name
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


def _find(homes: dict[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return resolve_name(f"dataloader.{homes[name]}")


for _name, _homes in _MOVED.items():
    _module = module_from_spec(ModuleSpec(f"dataloader.{_name}", None))
    vars(_module)["__getattr__"] = partial(_find, _homes)
    sys.modules[_module.__name__] = _module
