"""Opening the pickles of format version 1. No other module depends on this one.

Those pickles name each class by the module that it had then, and hold its attributes as they were.
Unpickling imports the package before it looks for a module, and so finds a stand-in for each module
that has gone. The attributes come to `_upgrade`.
"""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pkgutil import resolve_name
from typing import Any

from dataloader.core.stored import new_value, upgrades

# These are the former modules, with the present home of each name in them.
_MOVED = {
    "core.collate": {"numpy_collate": "workers.collate:numpy_collate"},
    "core.epochs": {"Telling": "sampling.samplers:SamplerEpoch"},
    "core.info": {
        "get_worker_info": "core.worker_info:get_worker_info",
        "WorkerInfo": "core.worker_info:WorkerInfo",
    },
    "core.order": {
        "Indices": "sampling.samplers:IndexSampler",
        "Batches": "sampling.samplers:IndexBatchSampler",
    },
    "core.task": {"rng": "core.context:rng", "QuietSeeds": "core.generators:DerivedSeeds"},
    "core.unsaved": {"_recall": "core.credentials:recall"},
    "engine.activity": {"Activity": "_migrations:_Loops"},
    "engine.checkpoint": {"Checkpoint": "_migrations:_State"},
    "engine.loader": {"Loader": "generic.loader:Loader", "unchanged": "generic.loader:unchanged"},
    "engine.runs": {"LoaderRuns": "_migrations:_Loops"},
    "engine.stats": {"Stats": "stats.report:Stats"},
    "engine.timeline": {"Timeline": "_migrations:_State"},
    "sampling.checkpoint": {
        "Checkpoint": "_migrations:_State",
        "CheckpointError": "resume.checkpoint:CheckpointError",
    },
    "sampling.context": {
        "get_worker_info": "core.worker_info:get_worker_info",
        "rng": "core.context:rng",
        "WorkerInfo": "core.worker_info:WorkerInfo",
    },
    "sampling.generators": {"DerivedSeeds": "core.generators:DerivedSeeds"},
    "sampling.sharded": {
        "Place": "sampling.sharding:InnerStates",
        "ShardedSampler": "sampling.sharding:ShardedSampler",
    },
    "sampling.tracker": {"EpochTracker": "_migrations:_State"},
    "vision.boxes": {"Boxes": "index.box_column:Boxes"},
    "vision.cache": {},
    "vision.cache.files": {"FileCache": "storage.cache.downloads:FileCache"},
    "vision.cache.places": {
        "Folder": "storage.cache.locations:Folder",
        "Memory": "storage.cache.locations:in_memory",
        "Temporary": "storage.cache.locations:Temporary",
    },
    "vision.cache.session": {"Cache": "storage.cache.cache:Cache"},
    "vision.cache.visit": {"Cache": "storage.cache.cache:Cache"},
    "vision.columns": {
        "Lines": "index.columns:Lines",
        "Paths": "index.columns:Paths",
        "Strings": "core.rows:Strings",
    },
    "vision.dataset": {"ImageList": "vision.image_list:ImageList"},
    "vision.fusion": {
        "fuse": "translators.lookup:fuse",
        "FusedTransform": "translators.lookup:fuse_untried",
    },
    "vision.index": {"Index": "index.result:Index", "read_index": "index.read:read_index"},
    "vision.index.result": {"Index": "index.result:Index"},
    "vision.kernel": {"Output": "pixels.output:Output"},
    "vision.lazy": {},
    "vision.lazy.files": {"open_image": "fusion.lazy.files:open_image"},
    "vision.output": {"Output": "pixels.output:Output"},
    "vision.preprocess": {
        "Preprocess": "vision.preprocessing.transform:Preprocess",
        "_Steps": "vision.preprocessing.pipeline:PreprocessPipeline",
    },
    "vision.shards": {},
    "vision.shards.dataset": {"ShardDataset": "vision.shard_dataset:ShardDataset"},
    "vision.shards.parquet": {"ParquetTable": "index.shards.parquet:ParquetTable"},
    "vision.shards.tars": {"TarTable": "index.shards.tars:TarTable"},
    "vision.sources": {},
    "vision.sources.archive": {"ArchiveSource": "storage.archive:ArchiveSource"},
    "vision.sources.folder": {"FolderSource": "storage.folder:FolderSource"},
    "vision.sources.url": {"UrlSource": "storage.remote.source:UrlSource"},
    "vision.storage": {
        "StoredFile": "storage.spans:StoredFile",
        "_with_address": "storage.spans:file_from_stored",
    },
    "vision.storage.local": {"LocalStorage": "storage.local:LocalStorage"},
    "vision.storage.remote": {"RemoteStorage": "storage.remote.storage:RemoteStorage"},
}


class _State:
    """Takes the place of a loader's epochs or its checkpoint. Both were stored as dicts."""

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self.stored = stored


class _Loops:
    """It becomes what a loader keeps today, whichever class or subclass holds it."""

    def __setstate__(self, stored: dict[str, Any]) -> None:
        epochs = stored["timeline"].stored
        pending = epochs["pending"]
        state = {
            "next epoch": epochs["next"],
            "is chosen": epochs["_chosen"],
            "given epoch": epochs["given"],
            "checkpoint": pending and pending.stored,
            "by trainer": epochs["_driven"],
            "global states": epochs["_at_load"],
            "sampler epochs": epochs["_seen"],
            "dataset epoch": epochs["_dataset_epoch"],
            "unsent dataset epoch": epochs["_news"],
            "tells sampler": epochs.get("_tells", False),
        }
        loops = new_value("epochs of a loader", 2, state)
        self.__class__ = type(loops)
        vars(self).update(vars(loops))


def _upgrade(target: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(attributes)
    if "_loader_extras" in attributes:  # The first pickles list the attributes that are options.
        names = ["backend", *attributes.pop("_loader_extras")]
        options = {name: attributes[name] for name in names if name in attributes}
        attributes["_loader_options"] = _home("core.options:not_default")(options)
    if "_loader_activity" in attributes and "gradient_state" in attributes:
        attributes.pop("_delivered", None)  # A prepared loader kept a place in its open loop.
    if _is(target, "storage.remote.storage:RemoteStorage") and attributes.pop("_token", None):
        # The first pickles hold the credentials themselves.
        attributes |= vars(type(target)(attributes["_options"])) | {"cache": attributes["cache"]}
    if _is(target, "storage.remote.source:UrlSource") and isinstance(attributes["_root"], str):
        attributes["_root"] = _home("storage.secrets:secret_address")(attributes["_root"])
    return attributes


def _is(target: Any, home: str) -> bool:
    """This imports nothing, as most pickles need no remote code."""
    return f"{type(target).__module__}:{type(target).__name__}" == f"dataloader.{home}"


def _home(home: str) -> Any:
    return resolve_name(f"dataloader.{home}")


def _find(homes: dict[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return _home(homes[name])


def _install() -> None:
    upgrades.append(_upgrade)
    for name, homes in _MOVED.items():
        module = module_from_spec(ModuleSpec(f"dataloader.{name}", None))
        vars(module)["__getattr__"] = partial(_find, homes)
        sys.modules[module.__name__] = module


_install()
