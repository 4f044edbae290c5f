"""The table of cases. Each is the function `run(settings)` of the module that has its name.

A module is imported only when its case runs, since most need torch or another large library.
"""

from dataclasses import dataclass, field, replace
from importlib import import_module


@dataclass(frozen=True)
class Case:
    summary: str
    needs: tuple[str, ...] = ()
    needs_one_of: tuple[str, ...] = ()
    is_in_all: bool = True
    # These defaults keep `all` to a few hours.
    defaults_in_all: dict = field(default_factory=dict)

    def missing(self, settings):
        """Return the options that the case needs and lacks, as they are typed."""
        missing = [f"--{name}" for name in self.needs if not getattr(settings, name)]
        if self.needs_one_of and not any(getattr(settings, name) for name in self.needs_one_of):
            missing.append(" or ".join(f"--{name}" for name in self.needs_one_of))
        return missing

    def settings_in_all(self, settings):
        defaults = self.defaults_in_all
        unset = {name: defaults[name] for name in defaults if getattr(settings, name) is None}
        return replace(settings, **unset)


PHOTOS = ("photos",)
BOTH = ("photos", "digits")

CASES = {
    "recipes": Case(
        "Whole recipes against torch, DALI and albumentations",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "own-code": Case(
        "Users' own datasets against torch, and `fuse` on against off",
        needs=BOTH,
        defaults_in_all={"turns": 3},
    ),
    "projects": Case(
        "Real projects' kinds of code against torch, with `cache=` and without",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "portable": Case(
        "The same with spawned workers and without what only Linux has",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "cache": Case(
        "The same on 4,000 images, with new workers in each epoch",
        needs=PHOTOS,
        defaults_in_all={"turns": 1},
    ),
    "unedited": Case(
        "Training scripts with and without `dataloader run`",
        needs=PHOTOS,
        defaults_in_all={"turns": 1},
    ),
    "compare": Case(
        "What `dataloader run --compare` says of those, and costs; takes --timm",
        needs=PHOTOS,
        defaults_in_all={"turns": 1},
    ),
    "advice": Case(
        "The gain that the report promises, and the one that comes",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "stateful": Case(
        "torchdata's loader with and without `dataloader run`",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "peers": Case("An index file against torch and four other loaders", needs_one_of=BOTH),
    "scaling": Case("More workers, more rows, and where the time goes", needs_one_of=BOTH),
    "large-photos": Case(
        "Photos of 4000x3000 pixels, with `draft` and without",
        needs=PHOTOS,
        defaults_in_all={"rows": 32, "turns": 3},
    ),
    "datasets": Case("The loader's own costs on worker processes, against torch"),
    "changes": Case("Looking for changes in a dataset of 1.3 million rows"),
    "paddle": Case("Paddle's readers, and with --digits its loader"),
    "resume": Case("Resuming late in a long epoch, against starting it"),
    "operations": Case("Each image operation against Pillow's", needs=PHOTOS),
    "padding": Case("The padding that buckets leave in batches of sentences"),
    "pipeline": Case("Loading, a teacher and a step, in series and overlapped"),
    "index": Case("Reading large index files"),
    "annotations": Case("Opening a large COCO file, against pycocotools"),
    "mixtures": Case("A mixture's speed against a plain list, and its shares", needs=PHOTOS),
    "shared-list": Case("What ten million rows cost each worker"),
    "everyday": Case("What `extra=` and `split` cost", needs=PHOTOS),
    "bottlenecks": Case("Whether `stats()` names a planted bottleneck", needs=PHOTOS),
    "timing": Case("What the timing of steps costs short and long loops; takes --other"),
    "storage": Case(
        "Archives, shards and a slow server, against loose files and peers",
        needs=PHOTOS,
        defaults_in_all={"turns": 3},
    ),
    "shards": Case("Parquet as it grows, and downloads from a mock of the Hub"),
    "gil": Case(
        "A worker thread's share of the GIL, by py-spy",
        needs=BOTH,
        defaults_in_all={"seconds": 8},
    ),
    "options": Case('What `seed=` and `backend="ray"` cost', needs=PHOTOS),
    "breaks": Case("What thousands of breaks leave behind", needs_one_of=BOTH, is_in_all=False),
    "cache-scripts": Case(
        "timm and ultralytics under `dataloader run --cache`",
        needs=("timm", *PHOTOS),
        is_in_all=False,
    ),
    "checkout": Case(
        "Throughput against another checkout", needs=("other", *BOTH), is_in_all=False
    ),
    "first-batch": Case(
        "The time to the first batch against another checkout", needs=("other",), is_in_all=False
    ),
    "gpu": Case("Photos onto a GPU and through ResNet-50", needs=PHOTOS, is_in_all=False),
}

# docs/performance.md has the figures of one run of these.
PUBLISHED = ("projects", "unedited", "portable", "peers")


def load(name):
    """Import a case, and return its function."""
    return import_module(f"{__name__}.{name.replace('-', '_')}").run


def run(name, settings):
    load(name)(settings)
