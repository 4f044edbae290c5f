"""What users of streams, mixtures and annotations have stored. Running this writes `streams-1`.

Those files must never be written again.
"""

import json
import tempfile
from pathlib import Path

import dataloader
from dataloader import DataLoader, Loader, SharedList, vision
from tests.helpers import values
from tests.index.test_annotations import annotation, with_coco
from tests.stored import cases
from tests.stored.sampler_cases import state_after

LABELS = [n * n % 5 for n in range(30)]


def stream(home):
    sources = [range(100 * number, 100 * number + size) for number, size in enumerate((19, 3, 8))]
    return home.ShardedStream(sources, shuffle=4, num_replicas=2, rank=1, seed=5)


def arguments(home):
    ranks = {"num_replicas": 2, "rank": 1, "seed": 5}
    mixed = [stream(home), SharedList(range(900, 905))]
    return {
        "stream": {"dataset": stream(home), "batch_size": 2},
        "mixture": {"dataset": home.MixedDataset([range(40), [90, 91]], [3, 1], length=12)},
        "mixed streams": {"dataset": home.MixedDataset(mixed, [2, 1], length=20), "batch_size": 2},
        "groups": {
            "dataset": range(30),
            "batch_sampler": home.GroupedBatchSampler(LABELS, 3, **ranks),
        },
        "classes": {
            "dataset": range(30),
            "batch_sampler": home.BalancedBatchSampler(LABELS, 2, 2, **ranks),
        },
    }


def make(name, state=None, kind=DataLoader, home=dataloader):
    loader = kind(**arguments(home)[name])
    loader.load_state_dict(state or {})
    return loader


def state_of(name):
    """It is from the second epoch."""
    loader = make(name)
    list(loader)
    return state_after(loader, 2)


def resumed(loader):
    return [values(loader), values(loader)]


def objects(folder):
    names = arguments(dataloader)
    return {
        "torch": {name: make(name, state_of(name)) for name in names},
        "numpy": {name: make(name, state_of(name), Loader, vision) for name in names},
        "rows": SharedList([None, ("a", 1)]),
        "boxes": with_coco(folder, annotations=[annotation(), annotation(2, iscrowd=1)]).targets,
    }


if __name__ == "__main__":
    states = {name: state_of(name) for name in arguments(dataloader)}
    results = {name: (state, resumed(make(name, state))) for name, state in states.items()}
    (cases.DATA / "streams-1.json").write_text(json.dumps(results) + "\n")
    with tempfile.TemporaryDirectory() as folder:
        (cases.DATA / "streams-1.pickle").write_bytes(
            cases.dumps(objects(Path(folder)), cases.DATA)
        )
