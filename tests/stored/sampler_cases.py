"""What users of the sharded and bucket samplers have stored. Running this file writes `samplers-1`.

Those files must never be written again.
"""

import json
from itertools import islice

from dataloader import BatchSampler, BucketBatchSampler, DataLoader, RandomSampler, ShardedSampler
from tests.helpers import values
from tests.stored import cases

LENGTHS = [n * 7 % 23 + 1 for n in range(30)]

ORDERS = {
    "keys": lambda ranks: {"sampler": ShardedSampler(RandomSampler(range(30)), ranks, 1, seed=5)},
    "batches": lambda ranks: {
        "batch_sampler": ShardedSampler(BatchSampler(range(30), 2, False), ranks, 1)
    },
    "stateful": lambda ranks: {"sampler": ShardedSampler(cases.Countdown(), 2, 1)},
    "buckets": lambda ranks: {
        "batch_sampler": BucketBatchSampler(LENGTHS, 2, num_replicas=ranks, rank=1, seed=5)
    },
    "tokens": lambda ranks: {
        "batch_sampler": BucketBatchSampler(LENGTHS, max_tokens=40, num_replicas=ranks, rank=1)
    },
}


def make(name, ranks=2, state=None):
    loader = DataLoader(range(30), **ORDERS[name](ranks))
    loader.load_state_dict(state or {})
    return loader


def state_after(loader, count):
    with iter(loader) as batches:
        list(islice(batches, count))
    return loader.state_dict()


def states(name):
    """One from two ranks, and one from three that have taken over from those."""
    first = state_after(make(name), 2)
    return [first, state_after(make(name, 3, first), 1)]


def resumed(name, state):
    loaders = [make(name, ranks, state) for ranks in (2, 3)]
    return [[values(loader), values(loader)] for loader in loaders]


def loaders():
    about_to_resume = {name: make(name, state=states(name)[0]) for name in ORDERS}
    return {**about_to_resume, "auto": DataLoader(range(30), 15, num_workers="auto")}


if __name__ == "__main__":
    results = {name: [(state, resumed(name, state)) for state in states(name)] for name in ORDERS}
    (cases.DATA / "samplers-1.json").write_text(json.dumps(results) + "\n")
    (cases.DATA / "samplers-1.pickle").write_bytes(cases.dumps(loaders(), cases.DATA))
