import json
import pickle
import random
from collections import Counter
from functools import partial
from itertools import count, islice

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dataloader
from dataloader import DataLoader, DataLoaderError, Loader, ShardedStream, vision
from dataloader.core.passes import Pass
from dataloader.core.ranks import Job, StoreAddress
from dataloader.streams import board
from dataloader.streams.dealing import Seat
from tests.helpers import run_python
from tests.streams import sources
from tests.streams.sources import everything, files, flat, stopped_and_resumed

UNEVEN = (31, 2, 0, 17, 9)


def share(stream, seat, pads, job=None):
    return stream._loader_read(Pass(0, job=job), seat, 0, pads)


@settings(max_examples=150)
@given(
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=9),
    ranks=st.integers(1, 5),
    workers=st.integers(1, 4),
    shuffle=st.sampled_from([0, 1, 5]),
)
def test_each_sample_comes_once_and_only_padding_repeats(lengths, ranks, workers, shuffle):
    stream = ShardedStream([list(each()) for each in files(*lengths)], shuffle=shuffle)
    seats = [Seat(r, ranks, w, workers) for r in range(ranks) for w in range(workers)]
    exact = [sample for seat in seats for sample in share(stream, seat, pads=False)]
    assert sorted(exact) == everything(*lengths)
    padded = {seat: list(share(stream, seat, pads=True)) for seat in seats}
    assert sorted(set().union(*padded.values())) == everything(*lengths)
    for seat, samples in padded.items():
        assert len(samples) == len(set(samples)) == len(padded[seat._replace(rank=0)])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_ranks_get_equally_many_batches(workers, drop_last):
    streams = [ShardedStream(files(*UNEVEN), shuffle=4, num_replicas=3, rank=r) for r in range(3)]
    loaders = [DataLoader(each, 4, num_workers=workers, drop_last=drop_last) for each in streams]
    for _ in range(2):
        epochs = list(map(list, loaders))
        assert len({tuple(map(len, batches)) for batches in epochs}) == 1
        assert drop_last or sorted(set().union(*map(flat, epochs))) == everything(*UNEVEN)


def test_equal_sources_need_no_padding_even_if_they_do_not_go_round():
    streams = [ShardedStream(files(*[8] * 5), num_replicas=4, rank=rank) for rank in range(4)]
    assert sorted(sample for each in streams for sample in each) == everything(*[8] * 5)


def test_without_padding_a_rank_opens_only_its_own_sources():
    sources.opened.clear()
    stream = ShardedStream(files(*UNEVEN), num_replicas=2, rank=1, pad=False)
    assert list(stream) == [1000, 1001, *range(3000, 3017)]
    assert sources.opened == [1, 3]


def test_an_endless_source_is_never_counted():
    stream = ShardedStream([partial(count, 100), range(2)], num_replicas=2, rank=1)
    assert list(islice(stream, 4)) == [0, 1, 102, 103]


class Store(dict):
    set = dict.__setitem__

    def add(self, key, amount):
        self[key] = self.get(key, 0) + amount
        return self[key]


def test_the_marks_of_other_ranks_spare_reading_and_change_nothing(monkeypatch):
    store = Store()
    monkeypatch.setattr(board, "_connect", lambda *_: store)
    stream = ShardedStream(files(5, 5, 5, 5, 2, 9))
    job = Job(0, 2, StoreAddress("torch", "", 0))
    expected = list(share(stream, Seat(0, 2), pads=True))
    list(share(stream, Seat(1, 2), pads=True, job=job))
    sources.opened.clear()
    assert list(share(stream, Seat(0, 2), pads=True, job=job)) == expected
    assert sources.opened == [0, 2, 4, 5]


@pytest.mark.parametrize("first_runs", [[0, 1], [1]])
def test_the_marks_of_an_earlier_run_of_the_epoch_are_not_trusted(monkeypatch, first_runs):
    store = Store()
    monkeypatch.setattr(board, "_connect", lambda *_: store)
    rows = [list(each()) for each in files(*[2, 3] * 3)]
    stream = ShardedStream(rows)
    job = Job(0, 2, StoreAddress("torch", "", 0))
    for rank in first_runs:
        list(share(stream, Seat(rank, 2), pads=True, job=job))
    for each in rows:
        each *= 4
    if first_runs == [1]:  # That rank has begun again, and has not got far.
        next(share(stream, Seat(1, 2), pads=True, job=job))
    assert len(list(share(stream, Seat(0, 2), pads=True, job=job))) == 36


def test_a_store_that_has_gone_is_no_error():
    job = Job(0, 2, StoreAddress("a framework that is not imported", "", 0))
    assert list(share(ShardedStream(files(1, 2)), Seat(0, 2), True, job)) == [0, 1001]


class Doubling(dataloader.IterableDataset):
    def __init__(self, stream):
        self.stream = stream

    def __iter__(self):
        for sample in self.stream:
            yield 2 * sample


@pytest.mark.parametrize("wrap", [lambda stream: stream, Doubling])
def test_each_epoch_has_a_new_order_however_it_is_run(wrap):
    def make(**options):
        return DataLoader(
            wrap(ShardedStream(files(*UNEVEN), shuffle=8)), 4, num_workers=2, **options
        )

    plain = make()
    expected = [flat(plain) for _ in range(3)]
    assert len(set(map(tuple, expected))) == 3
    with make(persistent_workers=True) as persistent:
        assert [flat(persistent) for _ in range(3)] == expected
    whole = [sample for epoch in expected for sample in epoch]
    with make().cycle() as batches:
        cycled = []
        while len(cycled) < len(whole):
            cycled += next(batches).tolist()
    assert cycled == whole
    chosen = make()
    getattr(chosen.dataset, "stream", chosen.dataset).set_epoch(2)
    assert flat(chosen) == expected[2]
    chosen.set_epoch(1)
    assert [flat(chosen), flat(chosen)] == expected[1:]
    dataset = make().dataset
    assert [flat(DataLoader(dataset, 4, num_workers=2)) for _ in range(3)] == expected


def test_a_peek_on_one_rank_is_no_epoch():
    def make():
        return DataLoader(ShardedStream(files(*UNEVEN), shuffle=8, num_replicas=2, rank=0), 4)

    peeked = make()
    next(iter(peeked))
    assert flat(peeked) == flat(make())


def test_either_seed_changes_the_order_and_the_loaders_never_the_deal():
    def order(seed=0, loaders=None, **ranks):
        stream = ShardedStream(files(*UNEVEN), shuffle=8, seed=seed, pad=False, **ranks)
        return flat(Loader(stream, 4, seed=loaders))

    assert order() == order() != order(seed=1)
    assert order(loaders=1) == order(loaders=1) != order(loaders=2)
    both = [order(loaders=rank, num_replicas=2, rank=rank) for rank in (0, 1)]
    assert sorted(both[0] + both[1]) == everything(*UNEVEN)


@pytest.mark.parametrize("shuffle", [0, 7])
@pytest.mark.parametrize(("workers", "stops"), [(0, range(14)), (2, [0, 1, 6, 13])])
@pytest.mark.parametrize("seed", [None, 3])
def test_a_resumed_run_has_the_same_bits(shuffle, workers, stops, seed):
    def make():
        noisy = [partial(sources.read_with_noise, *each) for each in enumerate(UNEVEN)]
        stream = ShardedStream(noisy, shuffle=shuffle, num_replicas=2, rank=1)
        return DataLoader(stream, 3, num_workers=workers, seed=seed)

    loader = make()
    expected = [flat(loader) for _ in range(3)]
    for stop in stops:
        if 3 * stop < len(expected[1]):
            assert stopped_and_resumed(make, stop, epochs=3) == expected


@pytest.mark.parametrize("shuffle", [0, 4])
def test_a_resume_opens_no_source_that_was_done(shuffle):
    loader = Loader(ShardedStream(files(*[10] * 6), shuffle=shuffle), 5)
    with iter(loader) as batches:
        seen = Counter(sample // 1000 for sample in flat(islice(batches, 7)))
    state = json.loads(json.dumps(loader.state_dict()))
    loader = Loader(ShardedStream(files(*[10] * 6), shuffle=shuffle), 5)
    loader.load_state_dict(state)
    sources.opened.clear()
    assert len(flat(loader)) == 25
    assert sorted(sources.opened) == [number for number in range(6) if seen[number] < 10]


def state_after(loader, batches):
    with iter(loader) as running:
        list(islice(running, batches))
    return loader.state_dict()


def test_a_state_that_does_not_fit_is_refused():
    def ranges(*lengths):
        return list(map(range, lengths))

    state = state_after(Loader(ShardedStream(ranges(9, 9), num_replicas=2, rank=0), 2), 3)
    with pytest.raises(DataLoaderError, match=r"dataset was .*2 sources.* is now .*3 sources"):
        Loader(ShardedStream(ranges(9, 9, 9), num_replicas=2, rank=0), 2).load_state_dict(state)
    with pytest.raises(DataLoaderError, match="number of ranks must be 2 again"):
        Loader(ShardedStream(ranges(9, 9)), 2).load_state_dict(state)
    shorter = Loader(ShardedStream(ranges(4, 9), num_replicas=2, rank=0), 2)
    shorter.load_state_dict(state)
    with pytest.raises(DataLoaderError, match=r"sources\[0\] now ends after 4 samples"):
        list(shorter)


class Shard:
    def __init__(self, path):
        self.path = path
        self.fingerprint = str(id(self))

    def __iter__(self):
        return iter(range(5))


@pytest.mark.parametrize(
    "source",
    [
        Shard,
        lambda path: partial(Shard, path),
        lambda path: partial(Shard, path=path),
        lambda path: lambda: Shard(path),
        lambda path: lambda path=path: Shard(path),
    ],
)
def test_a_state_fits_files_that_have_moved_but_none_in_another_order(source):
    def make(*paths):
        return Loader(ShardedStream(list(map(source, paths))), 2)

    state = state_after(make("/old/a", "/old/b"), 3)
    moved = make("https://new/a?signature=1", "https://new/b?signature=2")
    moved.load_state_dict(state)
    assert flat(moved) == [1, 2, 3, 4]
    with pytest.raises(DataLoaderError, match="whose names hash to"):
        make("/old/b", "/old/a").load_state_dict(state)


def test_another_ranks_state_gives_this_ranks_samples():
    def make(rank):
        return Loader(ShardedStream(files(*UNEVEN), shuffle=5, num_replicas=2, rank=rank), 2)

    loader = make(1)
    loader.load_state_dict(state_after(make(0), 3))
    with pytest.warns(UserWarning, match="reads 3 batches"):
        assert flat(loader) == flat(make(1))[6:]


class ShardsItself(torch.utils.data.IterableDataset):
    def __init__(self, ask):
        self.ask = ask

    def __iter__(self):
        info = self.ask()
        return iter(range(12) if info is None else range(info.id, 12, info.num_workers))


@pytest.mark.parametrize("ask", [torch.utils.data.get_worker_info, dataloader.get_worker_info])
@pytest.mark.parametrize("loader", [DataLoader, torch.utils.data.DataLoader])
def test_a_source_that_shards_itself_loses_nothing(ask, loader):
    stream = ShardedStream([ShardsItself(ask)] * 2)
    assert sorted(flat(loader(stream, 4, num_workers=2))) == sorted([*range(12)] * 2)


def test_a_stream_within_a_source_is_not_shared_out_twice(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    seen = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        seen += ShardedStream([ShardedStream(files(4, 4))], pad=False)
    assert sorted(seen) == everything(4, 4)


def test_a_source_that_shuffles_itself_is_split_without_loss():
    stream = ShardedStream([partial(sources.read_with_noise, 0, 40)])
    assert sorted(row[0] for row in flat(DataLoader(stream, 4, num_workers=2))) == [*range(40)]


def test_so_is_one_that_begins_to_draw_late():
    def late():
        yield from range(2000)
        yield from random.sample(range(2000, 2100), 100)

    assert sorted(flat(DataLoader(ShardedStream([late]), 50, num_workers=2))) == [*range(2100)]


@pytest.mark.parametrize("mixed", [False, True])
def test_a_source_that_shuffles_by_its_epoch_is_told_the_epoch(mixed):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"x": range(24)}).to_iterable_dataset(4).shuffle(seed=1)
    stream = dataloader.MixedDataset([rows], [1]) if mixed else ShardedStream([rows])
    loader = DataLoader(stream, 3, num_workers=2)
    first, second = (flat(batch["x"] for batch in loader) for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == [*range(24)]
    assert rows.epoch == 0


def test_a_stream_in_a_wrappers_dict_takes_its_epoch():
    class Named(dataloader.IterableDataset):
        def __init__(self):
            self.parts = {"text": ShardedStream(files(*UNEVEN), shuffle=8)}

        def __iter__(self):
            yield from self.parts["text"]

    plain, chosen = (DataLoader(Named(), 4) for _ in range(2))
    chosen.dataset.parts["text"].set_epoch(2)
    assert flat(chosen) == [flat(plain) for _ in range(3)][2]


def test_threads_are_refused_until_the_sources_are_said_to_suit_them():
    stream = ShardedStream(files(*UNEVEN))
    with pytest.raises(ValueError, match=r"random numbers from dataloader.rng\(\) alone"):
        list(Loader(stream, 4, num_workers=2, backend="thread"))
    stream.thread_safe = True
    assert sorted(flat(Loader(stream, 4, num_workers=2, backend="thread"))) == everything(*UNEVEN)


class DrawsForSome:
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return random.randrange(10**9) if index % 7 == 6 else index


def test_a_dataset_that_draws_for_only_some_samples_resumes_exactly():
    def make():
        return Loader(ShardedStream([DrawsForSome()], shuffle=8), 2)

    loader = make()
    expected = [flat(loader) for _ in range(3)]
    assert stopped_and_resumed(make, 5, epochs=3) == expected


class Refilled:
    def __init__(self):
        self.row = [None]

    def __len__(self):
        return 5

    def __getitem__(self, index):
        self.row[0] = range(5)[index]
        return self.row


@pytest.mark.parametrize("source", [Refilled, lambda: iter(Refilled())])
def test_without_batches_a_source_may_reuse_its_sample(source):
    assert [row[0] for row in Loader(ShardedStream([source]), None)] == [0, 1, 2, 3, 4]


def test_files_are_closed_when_the_loop_is_left(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\nthree\n")
    handles = []

    def open_file():
        handles.append(open(tmp_path / "a.txt"))  # noqa: SIM115
        return handles[-1]

    for batch in Loader(ShardedStream([open_file]), 2):
        assert list(batch) == ["one\n", "two\n"]
        break
    assert [each.closed for each in handles] == [True]


def test_a_change_to_a_source_reaches_persistent_workers():
    rows = [1, 2]
    with DataLoader(ShardedStream([rows]), 4, num_workers=1, persistent_workers=True) as loader:
        assert flat(loader) == [1, 2]
        rows.append(3)
        assert flat(loader) == [1, 2, 3]


def test_a_spawned_worker_and_a_pickle_give_the_same():
    stream = vision.ShardedStream(files(*UNEVEN), shuffle=3, num_replicas=2, rank=1)
    copy = pickle.loads(pickle.dumps(stream))
    spawned = Loader(stream, 4, num_workers=1, multiprocessing_context="spawn")
    assert flat(spawned) == flat(DataLoader(copy, 4))


def test_an_error_names_the_source():
    def broken():
        yield 1
        raise OSError("cut off")

    with pytest.raises(OSError, match="cut off") as caught:
        list(Loader(ShardedStream([[0], broken]), 4))
    assert "Raised at item 1 of sources[1]." in caught.value.__notes__


def test_an_error_comes_once_and_in_its_place():
    def cut_off():
        yield 1
        raise OSError("cut off")

    samples = iter(ShardedStream([cut_off, partial(open, "no such file"), [2]]))
    assert next(samples) == 1
    for message in ("cut off", "no such file"):
        with pytest.raises(OSError, match=message):
            next(samples)
    assert list(samples) == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sources": []}, "sources is empty"),
        ({"sources": "a.txt"}, "sources must be a list"),
        ({"sources": {range(2)}}, "sources must be a list"),
        ({"sources": [[1], "a.txt"]}, r"sources\[1\] is 'a.txt'.*partial\(open, path\)"),
        ({"sources": [iter([1])]}, r"sources\[0\] .* only once"),
        ({"sources": [1]}, r"sources\[0\] .* neither iterable"),
        ({"sources": [lambda: None]}, r"sources\[0\] must return an iterable"),
        ({"sources": [{"text": "a"}]}, r"sources\[0\] is a dict, which would give its keys"),
        ({"sources": [lambda: pd.DataFrame({"a": [1]})]}, "of samples, not a DataFrame"),
        ({"shuffle": True}, "shuffle is the size of a buffer"),
        ({"shuffle": -1}, "shuffle must be"),
        ({"pad": "no"}, "pad must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"num_replicas": 0}, "num_replicas must be"),
        ({"num_replicas": 2, "rank": 2}, "rank must be below"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(ShardedStream(**{"sources": [[1]], **arguments}))


def test_the_numpy_front_needs_no_torch():
    done = run_python("""
        import sys
        from dataloader import Loader, SharedList
        from dataloader.vision import MixedDataset, ShardedStream
        mixture = MixedDataset([ShardedStream([range(4)]), SharedList([7])], [1, 1], length=8)
        print(sorted(int(sample) for sample in Loader(mixture, None, num_workers=2)))
        assert "torch" not in sys.modules
    """)
    assert done.stdout == "[0, 1, 2, 3, 7, 7, 7, 7]\n", done.stderr
