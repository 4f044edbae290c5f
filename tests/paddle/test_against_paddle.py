"""The same program with either import."""

import inspect
import random
from collections import OrderedDict

import numpy as np
import paddle
import paddle.io as theirs
import pytest

import dataloader.paddle as ours
from tests.paddle.reference import apart


def plain(value):
    if isinstance(value, paddle.Tensor):
        return str(value.dtype), list(value.shape), value.tolist(), value.stop_gradient
    if isinstance(value, paddle.base.core.DenseTensor):
        return "dense", str(np.array(value).dtype), np.array(value).tolist()
    if isinstance(value, dict):
        return type(value), {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return value


def same(program):
    """The results, and the state that the global generators are left in."""

    def outcome(io):
        np.random.seed(5)
        paddle.seed(5)
        return (
            plain(program(io)),
            np.random.rand(),
            paddle.in_dynamic_mode() and paddle.rand([1]).item(),
        )

    assert apart(lambda: outcome(theirs)) == outcome(ours)


def drain(loader):
    return [batch for batch in loader]  # noqa: C416, as Paddle's `len` may raise


class Made(theirs.Dataset):
    def __init__(self, make=np.float32, size=11):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.make(index)


class Sharded(theirs.IterableDataset):
    def __iter__(self):
        info = theirs.get_worker_info()
        start, step = (info.id, info.num_workers) if info else (0, 1)
        for i in range(start, 12, step):
            yield np.array([i, info.seed % 1000 if info else 0])


@pytest.fixture
def static():
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
        yield [paddle.static.data("x", [None, 1]), paddle.static.data("y", [None], "int64")]
    paddle.disable_static()


@pytest.mark.parametrize("name", theirs.__all__)
def test_every_name_has_paddles_signature(name):
    def parameters(io):
        found = inspect.signature(getattr(io, name)).parameters.values()
        return [(p.name, p.default) for p in found if p.kind is not p.KEYWORD_ONLY]

    assert name in ours.__all__
    assert parameters(ours) == parameters(theirs)
    if inspect.isclass(getattr(ours, name)):
        assert issubclass(getattr(ours, name), getattr(theirs, name))
        assert name == "DataLoader" or issubclass(getattr(theirs, name), getattr(ours, name))


SAMPLES = {
    "number": lambda i: i,
    "scalars": lambda i: (i / 2, np.float32(i), i % 2 == 0, np.uint8(i), f"name {i}"),
    "nested": lambda i: OrderedDict(a=np.full((2, 3), i, "f2"), b=[(i, b"x"), {"c": 1.0}]),
    "reversed": lambda i: [np.arange(i, i + 3)[::-1]],
}


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("num_workers", [0, 2])
def test_batches(kind, num_workers):
    options = {"batch_size": 4, "shuffle": True, "num_workers": num_workers}
    same(lambda io: drain(io.DataLoader(Made(SAMPLES[kind]), **options)()))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_samples_that_are_tensors(num_workers):
    """Paddle's own workers can hang on these."""
    data = Made(lambda i: (paddle.to_tensor([i, 1]), i))
    workers = {theirs: 0, ours: num_workers}
    same(
        lambda io: (
            drain(io.DataLoader(data, batch_size=4, num_workers=workers[io])),
            np.random.seed(0),
        )
    )


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": None},
        {"batch_size": 4, "drop_last": True, "places": "cpu", "return_list": False},
        {"batch_size": 4, "collate_fn": lambda b: (np.stack([s[0] for s in b]), 7, {"k": "v"})},
        {"batch_size": 4, "timeout": 9, "persistent_workers": True, "prefetch_factor": 3},
        {"batch_size": 4, "num_workers": 1, "use_shared_memory": False, "use_buffer_reader": False},
    ],
)
def test_options(options):
    def program(io):
        loader = io.DataLoader(Made(lambda i: (np.float32([i]), i)), **options)
        return len(loader), loader.batch_size, drain(loader)

    same(program)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_random_datasets_over_two_epochs(num_workers):
    def noisy(index):
        python = random.random() if num_workers else 0
        return index, np.random.rand(), python, paddle.rand([1]).item()

    def program(io):
        loader = io.DataLoader(Made(noisy), batch_size=3, shuffle=True, num_workers=num_workers)
        return drain(loader), drain(loader)

    same(program)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_streams_shard_by_paddles_worker_info(num_workers, drop_last):
    options = {"batch_size": 5, "num_workers": num_workers, "drop_last": drop_last}
    same(lambda io: drain(io.DataLoader(io.ChainDataset([Sharded(), Sharded()]), **options)))


@pytest.mark.parametrize(
    "make",
    [
        lambda io: io.SequenceSampler(range(9)),
        lambda io: io.RandomSampler(range(9)),
        lambda io: io.RandomSampler(range(9), num_samples=4),
        lambda io: io.RandomSampler(range(9), True, 20),
        lambda io: io.RandomSampler(range(9), True, 4, (i * i for i in range(6))),
        lambda io: io.WeightedRandomSampler(np.array([1, 0, 3, 2.0]), 9),
        lambda io: io.WeightedRandomSampler(np.array([[1, 5, 3, 2.0]]), 3, False),
        lambda io: io.SubsetRandomSampler([4, 8, 15, 16, 23]),
        lambda io: io.BatchSampler(Made(), shuffle=True, batch_size=4),
        lambda io: io.BatchSampler(sampler=theirs.RandomSampler(Made()), batch_size=4),
        lambda io: io.BatchSampler(sampler=[3, 1, 2], batch_size=2, drop_last=True),
        lambda io: io.DistributedBatchSampler(Made(), 4, shuffle=True),
    ],
)
def test_samplers(make):
    same(lambda io: (len(sampler := make(io)), list(sampler), list(sampler)))


@pytest.mark.parametrize("size", [1, 2, 12, 23])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks(size, shuffle, drop_last):
    def program(io):
        ranks = [
            io.DistributedBatchSampler(range(size), 2, 3, r, shuffle, drop_last) for r in (0, 2)
        ]
        ranks[1].set_epoch(7)
        return [(len(rank), list(rank), list(rank), rank.epoch) for rank in ranks]

    same(program)


@pytest.mark.parametrize(
    "make",
    [
        lambda io: io.TensorDataset([paddle.arange(6).reshape([3, 2]), paddle.ones([3])]),
        lambda io: io.ComposeDataset([Made(), Made(lambda i: (i, [i, 2]))]),
        lambda io: io.ConcatDataset([Made(size=2), Made(size=0), Made(size=3)]),
        lambda io: io.Subset(Made(), [7, 2, 2]),
        lambda io: io.random_split(Made(), [0.3, 0.7])[0],
        lambda io: io.random_split(Made(), [5, 6])[1],
    ],
)
def test_datasets(make):
    same(lambda io: ((data := make(io))[-1], drain(io.DataLoader(data, batch_size=2))))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda io: io.DataLoader(Made(), num_workers=-1),
        lambda io: io.DataLoader(Made(), batch_size=0),
        lambda io: io.DataLoader(Made(), batch_sampler=[[0]], batch_size=2),
        lambda io: io.DataLoader(Sharded(), shuffle=True),
        lambda io: io.DataLoader(Made(), places="nowhere"),
        lambda io: len(io.DataLoader(Sharded())),
        lambda io: io.BatchSampler(),
        lambda io: io.RandomSampler(range(3), num_samples=4),
        lambda io: list(io.WeightedRandomSampler(np.array([1, -1]), 1)),
        lambda io: io.ComposeDataset([Made(), Made(size=2)]),
        lambda io: io.ChainDataset([Made()]),
        lambda io: io.ConcatDataset([]),
        lambda io: io.random_split(Made(), [1, 2]),
    ],
)
def test_mistakes_raise_the_same_type(mistake):
    with pytest.raises((AssertionError, ValueError)) as caught:
        mistake(theirs)
    with pytest.raises(caught.type):
        mistake(ours)


@pytest.mark.parametrize("places", [1, 2])
@pytest.mark.parametrize("return_list", [False, True])
def test_static_mode(static, places, return_list):
    data, where = Made(lambda i: (np.float32([i]), i)), paddle.static.cpu_places(places)
    same(lambda io: drain(io.DataLoader(data, static, where, return_list, batch_size=3)))


def test_an_executor_takes_the_feeds(static):
    total, executor = static[0].sum(), paddle.static.Executor(paddle.CPUPlace())
    data = Made(lambda i: (np.float32([i]), i))
    loader = ours.DataLoader(data, static, return_list=False, batch_size=6, num_workers=1)
    assert [executor.run(feed=feed, fetch_list=[total])[0] for feed in loader()] == [15, 40]
    with pytest.raises(ValueError, match=r"\['x', 'y'\], but a batch has 1"):
        next(ours.DataLoader(Made(), static, return_list=False)())


def test_a_second_base_class_hides_no_method():
    def contents(library):
        other = type("Other", (library.Dataset,), dict.fromkeys(["__len__", "__getitem__"]))
        subset = type("Both", (library.Subset, other), {})(range(9), [3, 4])
        return len(subset), subset[1]

    assert contents(ours) == contents(theirs) == (2, 4)


def test_a_random_sampler_draws_num_samples_whatever_its_length():
    for library in (ours, theirs):
        short = type("Short", (library.RandomSampler,), {"__len__": lambda self: 3})
        assert sorted(short(range(6))) == list(range(6))
