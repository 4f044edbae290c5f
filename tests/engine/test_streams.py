import io
import tarfile
from itertools import islice

import pytest
import torch

from dataloader import (
    ChainDataset,
    DataLoader,
    DataLoaderError,
    IterableDataset,
    Loader,
    get_worker_info,
)
from tests.helpers import run_python, values


class Sharded(IterableDataset):
    def __init__(self, size=7, bad=None):
        self.size, self.bad = size, bad

    def __iter__(self):
        info = get_worker_info()
        for i in range(info.id, self.size, info.num_workers) if info else range(self.size):
            if i == self.bad:
                raise KeyError(i)
            yield i


class Safe(Sharded):
    thread_safe = True


@pytest.mark.parametrize("kind", [Loader, DataLoader])
@pytest.mark.parametrize("dataset", [Sharded(), Safe()])
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_take_turns_in_epochs_cycles_and_parallel_iterators(kind, dataset, persistent):
    epoch = [[0, 2], [1, 3], [4, 6], [5]]
    with kind(dataset, 2, num_workers=2, persistent_workers=persistent) as loader:
        for _ in loader:
            break
        assert values(loader) == epoch
        assert values(islice(loader.cycle(), 12)) == epoch * 3
        assert [values(pair) for pair in zip(loader, loader, strict=True)] == [
            [b, b] for b in epoch
        ]
    assert get_worker_info() is None


@pytest.mark.parametrize(
    ("chain", "backend"), [(ChainDataset, "thread"), (torch.utils.data.ChainDataset, "process")]
)
def test_only_our_chain_of_safe_streams_gets_threads(chain, backend):
    assert DataLoader(chain([Safe(), Safe()]), num_workers=2).stats().backend == backend


def test_several_threads_refuse_a_stream_that_is_not_thread_safe():
    with pytest.raises(ValueError, match=r"Sharded.*repeated or lost.*thread_safe"):
        DataLoader(Sharded(), num_workers=2, backend="thread")
    assert list(DataLoader(Sharded(3), None, num_workers=1, backend="thread")) == [0, 1, 2]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_cycle_over_an_empty_stream_is_an_error(num_workers):
    with pytest.raises(DataLoaderError, match="without batches"):
        next(Loader(Sharded(0), num_workers=num_workers).cycle())


def test_an_error_names_its_place_and_the_stream_does_not_silently_restart():
    batches = iter(Loader(Sharded(bad=3), None, num_workers=2))
    assert list(islice(batches, 3)) == [0, 1, 2]
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert caught.value.__notes__ == ["Raised while loading sample 1 of Sharded in worker 1."]
    with pytest.raises(DataLoaderError, match="cannot go on"):
        next(batches)


def test_without_workers_a_stream_goes_on_after_an_error():
    class Inverses:
        def __iter__(self):
            return map((1.0).__truediv__, [1, 0, 2])

    batches = iter(Loader(Inverses(), None))
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(batches) == [0.5]


def test_a_stream_that_is_longer_than_it_said_warns():
    class Sharded(IterableDataset):
        def __iter__(self):
            return iter(range(get_worker_info().id, 6, 2))

        def __len__(self):
            return 3

    loader = DataLoader(Sharded(), num_workers=2)
    with pytest.warns(UserWarning, match="reported to be 3.*get_worker_info"):
        assert len(loader) == 3 and len(list(loader)) == 6


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_webdataset_and_hugging_face_streams_shard(tmp_path):
    for shard in range(4):
        with tarfile.open(tmp_path / f"{shard}.tar", "w") as tar:
            for i in range(shard * 5, shard * 5 + 5):
                member = tarfile.TarInfo(f"{i}.txt")
                tar.addfile(member, io.BytesIO())
    done = run_python(
        """
        import datasets, torch, webdataset
        import dataloader

        def loader(data, library=dataloader, **options):
            return library.DataLoader(data, None, num_workers=2, **options)

        web = webdataset.WebDataset("{0..3}.tar", shardshuffle=False)
        web = web.map(lambda sample: {"i": int(sample["__key__"])})
        table = datasets.Dataset.from_dict({"i": list(range(20))}).to_iterable_dataset(4)
        for data, method in [(web, "fork"), (table, "fork"), (web, "spawn"), (table, "spawn")]:
            rows = loader(data, multiprocessing_context=method)
            assert sorted(row["i"] for row in rows) == list(range(20))

        shuffled = table.shuffle(seed=0, buffer_size=3)
        mine = loader(shuffled, persistent_workers=True)
        other = loader(shuffled, torch.utils.data, persistent_workers=True)
        for epoch in range(2):
            shuffled.set_epoch(epoch)
            assert list(mine) == list(other)
        """,
        cwd=tmp_path,
        env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)},
        timeout=290,
    )
    assert done.returncode == 0, done.stderr
