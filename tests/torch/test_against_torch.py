"""Differential tests: the same program, with torch's class and with ours."""

import enum
import inspect
import random
from collections import OrderedDict, UserDict, UserList, namedtuple
from types import MappingProxyType

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader as ours
from tests.helpers import examples

Pair = namedtuple("Pair", "a b")


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, torch.Tensor):
        assert a.dtype == b.dtype and torch.equal(a, b)
    elif hasattr(a, "keys"):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple | UserList):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert a == b


PUBLIC = [
    name
    for name in theirs.__all__
    if not name.startswith("_") and "datapipes" not in getattr(theirs, name).__module__
]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_is_our_own_with_torchs_arguments(name):
    mine, other = getattr(ours, name), getattr(theirs, name)
    assert mine.__module__.startswith("dataloader.")
    if isinstance(other, type):
        assert issubclass(mine, other)
        assert name == "DataLoader" or issubclass(other, mine)
    mine, other = (
        [(p.name, p.kind, p.default) for p in inspect.signature(c).parameters.values()]
        for c in (mine, other)
    )
    assert mine[: len(other)] == other


def test_type_tests_are_no_wider_than_torchs():
    import torchvision

    class Mine(ours.Dataset):
        pass

    fake = torchvision.datasets.FakeData()
    assert isinstance(fake, ours.Dataset) and len(PUBLIC) == 19
    assert not isinstance(fake, Mine | ours.IterableDataset | ours.Subset | ours.Sampler)
    assert not isinstance([1], ours.Dataset | ours.IterableDataset)


def draws(library):
    info = library.get_worker_info()
    who = (-1, 0, 0) if info is None else (info.id, info.num_workers, info.seed)
    return random.random(), np.random.rand(), torch.rand(2), *who


class Augmented:
    def __init__(self, library, size):
        self.library, self.size = library, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return np.full(2, index), *draws(self.library)


class Uneven(theirs.IterableDataset):
    """Each worker's share has another length, and the first draw is made in `iter`."""

    def __init__(self, library, size):
        self.library, self.size = library, size

    def __iter__(self):
        first = draws(self.library)
        return ((i, first, draws(self.library)) for i in range(self.size * (first[3] + 3) % 11))


class Eager:
    """A batch sampler that draws within `iter`."""

    def __iter__(self):
        return iter([[0] * n for n in (torch.randperm(3) + 1).tolist()])


@settings(max_examples=examples(200))
@given(
    kind=st.sampled_from(["map", "shuffled", "shuffled", "stream", "stream", "eager"]),
    size=st.integers(1, 20),
    batch_size=st.none() | st.integers(1, 6),
    drop_last=st.booleans(),
    num_workers=st.integers(0, 3),
    prefetch=st.sampled_from([None, 1, 3]),
    persistent=st.booleans(),
    own_generator=st.booleans(),
    init=st.sampled_from([None, lambda id: random.seed(torch.initial_seed() - id)]),
    stop=st.none() | st.integers(0, 3),
)
def test_same_batches_same_augmentation_and_same_generator_states(
    kind, size, batch_size, drop_last, num_workers, prefetch, persistent, own_generator, init, stop
):
    persistent = persistent and num_workers > 0
    order = {"batch_sampler": Eager()}
    if kind != "eager":
        drop_last = drop_last and batch_size is not None
        order = {"batch_size": batch_size, "shuffle": kind == "shuffled", "drop_last": drop_last}

    def run(library):
        torch.manual_seed(1), random.seed(2), np.random.seed(3)
        generator = torch.Generator().manual_seed(4) if own_generator else None
        loader = library.DataLoader(
            (Uneven if kind == "stream" else Augmented)(library, size),
            num_workers=num_workers,
            prefetch_factor=prefetch if num_workers else None,
            persistent_workers=persistent,
            generator=generator,
            worker_init_fn=init,
            **order,
        )
        seen = []
        for epoch in range(2):
            batches = iter(loader)
            seen.append(torch.rand(1, generator=generator))
            for step, batch in enumerate(batches):
                # The one exception: how far persistent workers got before a `break` is timing.
                compared = batch[0] if persistent and stop is not None and epoch else batch
                seen.append((compared, torch.rand(1, generator=generator)))  # as dropout would
                if step == stop:
                    break
            del batches
        states = torch.get_rng_state(), generator and generator.get_state()
        return [*seen, *states, random.random(), np.random.rand()]

    assert_same(run(ours), run(theirs))


def outcome(program, library):
    """What the program gives, or the builtin type of what it raises."""
    torch.manual_seed(0)
    try:
        return [program(library), torch.get_rng_state()]
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")


def load(library, dataset, **options):
    return [len(dataset), *library.DataLoader(dataset, 2, **options)]


class Stream(theirs.IterableDataset):
    def __iter__(self):
        return iter(range(3))

    def __len__(self):
        return 3


class Bulk(list):
    def __getitems__(self, keys):
        return [-self[key] for key in keys if key != 3]


class Table(list):
    def __getitems__(self, keys):
        return [(type(keys).__name__, row) for row in torch.arange(12).view(4, 3)[keys * 1]]


def relengthed(kind, length):
    return type("Sub", (kind,), {"__len__": lambda _: length})


class Split(enum.Enum):
    A = 1


FIVE = list(range(5))
PROGRAMS = [
    lambda d: load(d, d.TensorDataset(torch.rand(5, 2), torch.arange(5))),
    lambda d: d.TensorDataset(torch.ones(2), torch.ones(3)),
    lambda d: d.TensorDataset(torch.arange(4))[1:3],
    lambda d: load(d, d.StackDataset([1, 2, 3], Bulk([4, 5, 6]))),
    lambda d: load(d, d.StackDataset(a=[1, 2, 3], b=Bulk([4, 5, 6]))),
    lambda d: load(d, d.StackDataset(Bulk(FIVE))),
    lambda d: [d.StackDataset(a=FIVE)[1], d.StackDataset(FIVE, FIVE)[2]],
    lambda d: d.StackDataset(),
    lambda d: d.StackDataset([1], a=[1]),
    lambda d: d.StackDataset([1], [1, 2]),
    lambda d: [d.ConcatDataset([[], [1], [], [2, 3]])[i] for i in range(-3, 3)],
    lambda d: d.ConcatDataset(iter([[1], [2]])).cumulative_sizes,
    lambda d: d.ConcatDataset([[1]])[1],
    lambda d: d.ConcatDataset([[1]])[-2],
    lambda d: d.ConcatDataset([]),
    lambda d: d.ConcatDataset([Stream()]),
    lambda d: load(d, d.Subset(FIVE, [1]) + d.Subset(FIVE, [3, 4])),
    lambda d: load(d, d.ChainDataset([Stream(), Stream()]) + Stream()),
    lambda d: list(d.ChainDataset([[1]])),
    lambda d: len(d.ChainDataset([[1]])),
    lambda d: load(d, d.Subset(Bulk(FIVE), torch.tensor([4, 2, 1]))),
    lambda d: d.Subset(torch.arange(5), [4, 2, 1])[[0, 2]],
    lambda d: d.Subset(FIVE, [4, 2]).__getitems__([1, 0]),
    lambda d: [part.indices for part in d.random_split(FIVE, [2, 0, 3])],
    lambda d: [part.indices for part in d.random_split(range(11), [0.3, 0.3, 0.4])],
    lambda d: d.random_split(FIVE, [1, 1]),
    lambda d: d.random_split(FIVE, [1.5, -0.5]),
    lambda d: list(d.SubsetRandomSampler([5, 7, 9, 11])),
    lambda d: list(d.WeightedRandomSampler([1, 0, 5, 2], 20)),
    lambda d: list(d.WeightedRandomSampler(np.array([1, 3, 5, 2]), 3, False)),
    lambda d: d.WeightedRandomSampler([[1]], 1),
    lambda d: d.WeightedRandomSampler([1], 0),
    lambda d: d.WeightedRandomSampler([1], 1, 1),
    lambda d: d.RandomSampler([]),
    lambda d: d.RandomSampler([1], 1),
    lambda d: d.BatchSampler([1], 0, False),
    lambda d: d.BatchSampler([1], 1, 0),
    lambda d: d.DistributedSampler(FIVE, 2, 2),
    lambda d: d.DistributedSampler(FIVE),
    lambda d: [len(d.DataLoader(Stream(), b, drop_last=b == 2)) for b in (None, 2, 4)],
    lambda d: len(d.DataLoader(Uneven(d, 1))),
    lambda d: d.DataLoader(Stream(), shuffle=True),
    lambda d: d.DataLoader(Stream(), sampler=[0]),
    lambda d: d.DataLoader(Stream(), batch_sampler=[[0]]),
    lambda d: d.DataLoader(FIVE, sampler=[0], shuffle=True),
    lambda d: d.DataLoader(FIVE, 2, batch_sampler=[[0]]),
    lambda d: d.DataLoader(FIVE, None, drop_last=True),
    lambda d: d.DataLoader(FIVE, num_workers=-1),
    lambda d: d.DataLoader(FIVE, timeout=-1),
    lambda d: d.DataLoader(FIVE, prefetch_factor=2),
    lambda d: d.DataLoader(FIVE, num_workers=1, prefetch_factor=-1),
    lambda d: d.DataLoader(FIVE, persistent_workers=True),
    lambda d: d.DataLoader(FIVE, multiprocessing_context="fork"),
    lambda d: d.DataLoader(FIVE, num_workers=1, multiprocessing_context="clone"),
    lambda d: d.DataLoader(FIVE, num_workers=1, multiprocessing_context=1),
    lambda d: (
        d.DataLoader(FIVE, num_workers=1, multiprocessing_context="spawn").multiprocessing_context
    ),
    lambda d: d.default_convert({"a": np.ones(2), "b": (np.int8(1), "s", np.array(["x"]))}),
    lambda d: d.default_collate([np.array(["x"])]),
    lambda d: d.default_collate([object()]),
    lambda d: d.default_collate([[1], [1, 2]]),
    lambda d: d.default_collate([torch.eye(2).to_sparse()]),
    lambda d: d.get_worker_info(),
    lambda d: list(d.DataLoader(Table(), batch_sampler=torch.arange(4).split(2), num_workers=1)),
    lambda d: list(d.DataLoader(Table(), batch_sampler=np.arange(4).reshape(2, 2))),
    lambda d: list(d.DataLoader(FIVE, batch_sampler=[iter([1, 2]), {3}, range(2)])),
    lambda d: list(d.DataLoader({Split.A: 7}, sampler=[Split.A], num_workers=True)),
    lambda d: [x.view(-1) for (x,) in d.DataLoader(d.TensorDataset(torch.rand(3, 4, 5).mT), 2)],
    lambda d: [*iter(relengthed(d.SubsetRandomSampler, 2)(FIVE))],
    lambda d: [*iter(relengthed(d.SequentialSampler, 2)(FIVE))],
    lambda d: relengthed(d.ConcatDataset, 2)([FIVE])[4],
    lambda d: len(d.RandomSampler([], num_samples=3)),
    lambda d: [s := d.DistributedSampler([1], 1, 0), s.dataset.append(2), list(s)],
    lambda d: list(type("Sub", (d.DataLoader,), {"_get_iterator": lambda _: iter("ab")})(FIVE)),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_same_results_and_same_refusals(program):
    assert_same(outcome(program, ours), outcome(program, theirs))


@given(st.integers(0, 20), st.integers(1, 7), st.booleans(), st.booleans(), st.integers(0, 3))
def test_distributed_sampler(size, ranks, shuffle, drop_last, epoch):
    def run(library, rank):
        sampler = library.DistributedSampler(range(size), ranks, rank, shuffle, 9, drop_last)
        sampler.set_epoch(epoch)
        return list(sampler), len(sampler), sampler.total_size

    assert [run(ours, rank) for rank in range(ranks)] == [
        run(theirs, rank) for rank in range(ranks)
    ]


def test_functions_registered_with_torch_are_used(monkeypatch):
    table = theirs._utils.collate.default_collate_fn_map
    monkeypatch.setitem(table, set, lambda batch, *, collate_fn_map: set().union(*batch))
    assert ours.default_collate([({1}, 1), ({2}, 2)])[0] == {1, 2}


def test_our_worker_info_answers_in_torchs_workers():
    loader = theirs.DataLoader(Augmented(ours, 2), None, num_workers=2)
    assert [sample[4] for sample in loader] == [0, 1]


@given(st.integers(1, 40), st.booleans(), st.none() | st.integers(1, 100), st.booleans())
def test_random_sampler(size, replacement, num_samples, own_generator):
    def run(library):
        generator = torch.manual_seed(5)
        given = generator if own_generator else None
        sampler = library.RandomSampler(range(size), replacement, num_samples, given)
        return [len(sampler), list(sampler), list(sampler), generator.get_state()]

    assert_same(run(ours), run(theirs))


leaves = st.sampled_from(
    [
        lambda i: i,
        lambda i: i / 3,
        lambda i: i == 1,
        lambda i: f"s{i}",
        lambda i: b"x" * i,
        lambda i: np.float32(i),
        lambda i: np.float64(i),
        lambda i: np.uint8(i),
        lambda i: np.bool_(i),
        lambda i: np.full((2, 1), i, np.int16),
        lambda i: np.array(i),
        lambda i: torch.full((3,), i, dtype=torch.bfloat16),
        lambda i: range(i, i + 2),
    ]
)
containers = st.sampled_from(
    [
        lambda a, b: (a, b),
        lambda a, b: [a, b],
        lambda a, b: UserList([a, b]),
        Pair,
        lambda a, b: {"a": a, 2: b},
        lambda a, b: OrderedDict(z=a, y=b),
        lambda a, b: UserDict(a=a, b=b),
        lambda a, b: MappingProxyType({"a": a, "b": b}),
    ]
)
samples = st.recursive(
    leaves,
    lambda inner: st.builds(lambda box, a, b: lambda i: box(a(i), b(i)), containers, inner, inner),
    max_leaves=5,
)


@settings(max_examples=200)
@given(samples, st.sampled_from([None, 3]))
def test_collation(sample, batch_size):
    data = [sample(i) for i in range(3)]
    assert_same(list(ours.DataLoader(data, batch_size)), list(theirs.DataLoader(data, batch_size)))


@pytest.mark.parametrize(
    "options", [{}, {"batch_size": None}, {"batch_sampler": [[0]], "num_workers": 1}]
)
def test_attributes(options):
    mine, other = ours.DataLoader([1], **options), theirs.DataLoader([1], **options)
    for name, value in vars(other).items():
        if not name.startswith("_") and name not in ("sampler", "batch_sampler", "collate_fn"):
            assert getattr(mine, name) == value
    with pytest.raises(ValueError, match="batch_size"):
        mine.batch_size = 3


@pytest.mark.parametrize(
    ("name", "root", "make"),
    [
        ("Subset", "Dataset", lambda library: (range(9), [3, 4])),
        ("TensorDataset", "Dataset", lambda library: (torch.arange(3),)),
        ("StackDataset", "Dataset", lambda library: (range(3), range(3))),
        ("ConcatDataset", "Dataset", lambda library: ([range(2), range(3)],)),
        ("ChainDataset", "IterableDataset", lambda library: ([library.ChainDataset([])],)),
        ("SequentialSampler", "Sampler", lambda library: (range(3),)),
        ("SubsetRandomSampler", "Sampler", lambda library: ([7],)),
        ("RandomSampler", "Sampler", lambda library: (range(1),)),
        ("BatchSampler", "Sampler", lambda library: (range(3), 2, False)),
    ],
)
def test_a_second_base_class_hides_no_method(name, root, make):
    def contents(library):
        hiding = dict.fromkeys(["__len__", "__getitem__"])
        other = type("Other", (getattr(library, root),), hiding)
        value = type("Both", (getattr(library, name), other), {})(*make(library))
        return len(value), repr(list(value))

    assert contents(ours) == contents(theirs)


def test_a_samplers_iterator_is_of_torchs_kind():
    assert type(iter(ours.SequentialSampler("ab"))) is type(iter(theirs.SequentialSampler("ab")))
    keys = iter(ours.RandomSampler(range(9)))
    keys.close()
    assert list(keys) == []
