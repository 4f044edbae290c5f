"""Differential tests: the same program, with torch's class and with ours."""

import inspect
from collections import OrderedDict, UserDict, UserList, namedtuple
from types import MappingProxyType

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader as ours

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork"
)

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


@pytest.mark.parametrize(
    "name",
    ["DataLoader", "Dataset", "Sampler", "SequentialSampler", "RandomSampler", "BatchSampler"],
)
def test_classes_derive_from_torchs_and_take_its_arguments(name):
    mine, other = getattr(ours, name), getattr(theirs, name)
    assert issubclass(mine, other) and mine is not other
    mine, other = (
        [(p.name, p.kind, p.default) for p in inspect.signature(c).parameters.values()]
        for c in (mine, other)
    )
    assert mine[: len(other)] == other


@settings(max_examples=60)
@given(
    size=st.integers(1, 20),
    batch_size=st.none() | st.integers(1, 6),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    num_workers=st.integers(0, 2),
    persistent=st.booleans(),
    own_generator=st.booleans(),
    stop=st.none() | st.integers(0, 3),
)
def test_same_batches_and_same_draws(
    size, batch_size, shuffle, drop_last, num_workers, persistent, own_generator, stop
):
    def run(library):
        torch.manual_seed(1)
        generator = torch.Generator().manual_seed(2) if own_generator else None
        loader = library.DataLoader(
            [(np.full(2, i), i) for i in range(size)],
            batch_size,
            shuffle,
            drop_last=drop_last and batch_size is not None,
            num_workers=num_workers,
            persistent_workers=persistent and num_workers > 0,
            generator=generator,
        )
        seen = [len(loader)]
        for _ in range(2):
            for step, batch in enumerate(loader):
                seen.append((batch, torch.rand(1, generator=generator)))  # as dropout would
                if step == stop:
                    break
        return [*seen, torch.get_rng_state(), generator and generator.get_state()]

    assert_same(run(ours), run(theirs))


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
