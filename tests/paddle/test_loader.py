import threading
from itertools import islice

import numpy as np
import paddle
import pytest
from paddle.vision import transforms as t
from PIL import Image

from dataloader import Loader, Preprocess, get_worker_info, open_image
from dataloader import paddle as ours
from dataloader.core.extension import native
from dataloader.paddle import DataLoader, ImageListDataset, IterableDataset, random_split
from dataloader.vision import ImageList
from tests.caching.helpers import Reading, epoch, pixels_of, without_cache, write_photos
from tests.helpers import Numbers, children, needs_lazy_images, raises, run_python, values, workers


class Points(paddle.io.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        x = np.float32([index / 32 - 1])
        return x, 3 * x - 1


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("way", ["loop", "fit"])
def test_a_network_learns(way):
    paddle.seed(0)
    net = paddle.nn.Linear(1, 1)
    optimizer = paddle.optimizer.SGD(0.3, parameters=net.parameters())
    loader = DataLoader(Points(), batch_size=8, shuffle=True, num_workers=2)
    if way == "fit":
        model = paddle.Model(net)
        model.prepare(optimizer, paddle.nn.MSELoss())
        model.fit(loader, loader, epochs=5, eval_freq=5, verbose=0)
    else:
        for x, y in (batch for _ in range(5) for batch in loader()):
            paddle.nn.functional.mse_loss(net(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
    assert [net.weight.item(), net.bias.item()] == pytest.approx([3, -1], abs=0.02)


def test_images_take_the_tuned_path_and_kept_batches_stay(index):
    transform = Preprocess(128)
    images, _ = random_split(ImageListDataset(index, transform=transform), [9, 1])
    loader = DataLoader(images, batch_size=1, num_workers=2)
    kept = [x.reshape([-1])[1:] for x, _ in loader]
    assert (loader.stats().path, loader.stats().backend) == ("tuned", "thread")
    expected = Loader(ImageList(index, transform=transform), sampler=images.indices)
    for view, (x, _) in zip(kept, expected, strict=True):
        assert np.array_equal(view.numpy(), x.ravel()[1:])


def test_inline_crops_change_with_each_epoch(index):
    images = ImageListDataset(index, transform=Preprocess(8, crop="random"))
    loader = DataLoader(images, batch_size=10)
    assert next(loader())[0].tolist() != next(loader())[0].tolist()


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_break_and_errors_join_the_workers(backend):
    loader = DataLoader(Numbers(hooks={5: raises(KeyError)}), num_workers=2, backend=backend)
    for _ in loader:
        break
    assert not workers() and not children()
    with pytest.raises(KeyError, match="sample 5"):
        list(loader)
    assert not workers() and not children()


def test_a_tensor_never_shares_the_datasets_memory():
    data = [np.zeros(2), np.ones(2)]
    for batch in DataLoader(data, batch_size=None):
        batch.add_(paddle.ones_like(batch))
    assert values(data) == [[0, 0], [1, 1]]


def test_nothing_is_dropped_where_paddle_drops():
    assert list(DataLoader(["a", "b"], batch_size=2)) == [["a", "b"]]
    assert values(DataLoader(range(3), places=[paddle.CPUPlace()] * 2)) == [[0], [1], [2]]


def test_spawned_workers_know_who_they_are():
    class Who(IterableDataset):
        def __iter__(self):
            yield paddle.io.get_worker_info().id, paddle.ones([2], "bfloat16")

    batches = list(DataLoader(Who(), num_workers=2, multiprocessing_context="spawn"))
    assert [(who.item(), x.dtype) for who, x in batches] == [(i, paddle.bfloat16) for i in (0, 1)]


def test_a_teacher_gets_tensors_on_its_own_thread():
    def teacher(x):
        return x, x * 2, np.ones(1), threading.current_thread().name

    loader = DataLoader(range(4), batch_size=2, batch_transform=teacher, device="cpu")
    _, (x, y, ones, thread) = loader
    assert (x.tolist(), y.tolist(), thread) == ([2, 3], [4, 6], "dataloader-stage")
    assert isinstance(ones, paddle.Tensor)


def test_it_never_imports_torch(index):
    done = run_python(f"""
        import sys
        from dataloader import Preprocess
        from dataloader.paddle import *
        images = ImageListDataset({str(index)!r}, transform=Preprocess(8))
        assert len(list(DataLoader(images, batch_size=5, num_workers=2, backend="process"))) == 2
        assert "torch" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr


def test_without_paddle_readers_work_and_the_rest_says_what_to_install():
    done = run_python("""
        import sys
        sys.modules["paddle"] = sys.modules["torch"] = None
        from dataloader.paddle import batch, reader
        print(list(batch(reader.multiprocess_reader([lambda: range(3)]), 2)()))
        from dataloader.paddle import DataLoader
    """)
    assert done.stdout == "[[0, 1], [2]]\n"
    assert "pip install 'dataloader[paddle]'" in done.stderr


def test_no_gradient_reaches_the_dataset():
    weight = paddle.to_tensor([1.0], stop_gradient=False)
    for size in (1, None):
        assert next(iter(DataLoader([weight * 2], batch_size=size))).stop_gradient


def test_errors_speak_of_paddle():
    with pytest.raises(ValueError, match=r"'cuda' is no place.*'gpu:0'"):
        DataLoader([0], device="cuda")
    with pytest.raises(RuntimeError, match="pad with a collate_fn"):
        list(DataLoader([np.ones(1), np.ones(2)], batch_size=2))


def test_worker_info_in_paddles_own_workers(monkeypatch):
    monkeypatch.setattr(paddle.io.dataloader.worker, "_worker_info", info := object())
    assert get_worker_info() is info


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("home", [paddle.io, ours])
def test_cycle_gives_a_distributed_samplers_epochs_in_turn(home, num_workers):
    def sampler():
        return home.DistributedBatchSampler(range(8), 2, num_replicas=2, rank=0, shuffle=True)

    plain = sampler()
    loader = DataLoader(range(8), batch_sampler=sampler(), num_workers=num_workers)
    assert values(islice(loader.cycle(), 8)) == [batch for _ in range(4) for batch in plain]


ORDERS = {
    "shuffled": lambda: {"batch_size": 2, "shuffle": True},
    "distributed": lambda: {
        "batch_sampler": ours.DistributedBatchSampler(range(12), 2, 2, 1, shuffle=True)
    },
}


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("stop", [0, 2, 3])
@pytest.mark.parametrize("order", ORDERS)
def test_resuming(order, stop, seed):
    loader = DataLoader(range(12), seed=seed, **ORDERS[order]())
    list(loader)
    with iter(loader) as batches:
        list(islice(batches, stop))
        state = loader.state_dict()
        expected = [values(batches), values(loader), values(loader)]
    np.random.seed(stop)
    resumed = DataLoader(range(12), seed=seed, num_workers=2, **ORDERS[order]())
    resumed.load_state_dict(state)
    assert [values(resumed) for _ in range(3)] == expected


def test_resuming_with_another_number_of_ranks():
    def ranks(world):
        shares = [ours.DistributedBatchSampler(range(16), 2, world, r, True) for r in range(world)]
        return [DataLoader(range(16), batch_sampler=share) for share in shares]

    before = ranks(2)
    seen = [next(iter(loader)).tolist() for loader in before]
    for loader in ranks(3):
        loader.load_state_dict(before[0].state_dict())
        seen += values(loader)
    assert sorted(np.concatenate(seen)) == list(range(16))


class Photos(paddle.io.Dataset):
    def __init__(self, path, steps):
        self.path, self.transform = path, steps

    def __len__(self):
        return 16

    def __getitem__(self, index):
        return self.transform(Image.open(self.path).convert("RGB")), index


@pytest.mark.parametrize(
    "ending",
    [
        [t.ToTensor(), t.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])],
        [t.Transpose(), t.Normalize(127.5, 127.5)],
        [t.Normalize(127.5, 127.5, "HWC"), t.Transpose()],
    ],
)
@needs_lazy_images
def test_a_dataset_of_ones_own_is_fused_in_worker_processes(index, ending, needs):
    needs(native is not None, "the C extension")
    steps = t.Compose([t.RandomResizedCrop(64), t.RandomHorizontalFlip(), *ending])
    photos = Photos(index.parent / "img/1.png", steps)
    on, off = (
        DataLoader(photos, batch_size=4, num_workers=2, seed=0, fuse=each) for each in (1, 0)
    )
    assert [x.numpy().tobytes() for x, _ in on] == [x.numpy().tobytes() for x, _ in off]
    assert [(each.stats().read_share, each.stats().fused_share) for each in (on, off)] == [
        (1, 1),
        (0, 0),
    ]
    assert ours.fuse(steps) is not steps and ours.open_image is open_image


@needs_lazy_images
def test_a_cache_serves_the_second_epoch(tmp_path):
    dataset = Reading(write_photos(tmp_path), pixels_of)
    loader = DataLoader(dataset, batch_size=4, num_workers=1, cache=tmp_path / "cache")
    assert [epoch(loader) for _ in range(2)] == [
        (without_cache(dataset), share) for share in (0, 1)
    ]
