import threading

import pytest
import torch

from dataloader import DataLoader, ImageListDataset, Preprocess
from dataloader.torch.pinning import find_pinner


@pytest.fixture
def pinned(monkeypatch):
    """A pretend accelerator, on whose device 3 the test runs. Returns the pinned storages."""
    state, storages, empty = threading.local(), {}, torch.empty
    state.device = 3

    def fake_empty(*args, pin_memory=False, **options):
        tensor = empty(*args, **options)
        if pin_memory:
            assert torch.accelerator.current_device_index() == 3
            storages[tensor.untyped_storage()._cdata] = tensor
        return tensor

    def fake_pin(tensor):
        if is_pinned(tensor):
            return tensor
        assert tensor.numel() < 100, "a large batch is copied"
        return fake_empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor)

    def is_pinned(tensor):
        return tensor.untyped_storage()._cdata in storages

    fakes = {
        "is_available": lambda: True,
        "current_accelerator": lambda: torch.device("cuda"),
        "current_device_index": lambda: getattr(state, "device", 0),
        "set_device_index": lambda device: setattr(state, "device", device),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.accelerator, name, fake)
    monkeypatch.setattr(torch, "empty", fake_empty)
    monkeypatch.setattr(torch.Tensor, "pin_memory", fake_pin)
    monkeypatch.setattr(torch.Tensor, "is_pinned", is_pinned)
    threads = torch.get_num_threads()
    yield storages
    torch.set_num_threads(threads)


class Custom:
    def pin_memory(self):
        return threading.current_thread().name, torch.accelerator.current_device_index()


class Counting:
    def pin_memory(self):
        return torch.get_num_threads()


class Unpinnable:
    def pin_memory(self):
        raise MemoryError("full")


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs no accelerator")
def test_without_an_accelerator_it_only_warns():
    with pytest.warns(UserWarning, match="pin_memory") as caught:
        assert next(iter(DataLoader([4], pin_memory=True))).tolist() == [4]
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("backend", "thread"), [("thread", "worker-0"), ("process", "listener")])
def test_nested_custom_types_are_pinned_ahead_of_the_loop(pinned, backend, thread):
    options = {"num_workers": 1, "pin_memory": True, "backend": backend}
    loader = DataLoader([0], collate_fn=lambda _: {"a": (Custom(), "text")}, **options)
    assert list(loader) == [{"a": ((f"dataloader-{thread}", 3), "text")}]
    with pytest.raises(MemoryError, match="full"):
        list(DataLoader([0], collate_fn=lambda _: Unpinnable(), **options))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_images_are_written_straight_into_pinned_memory(pinned, index, num_workers):
    images = ImageListDataset(index, transform=Preprocess(32))
    batches = list(DataLoader(images, 2, num_workers=num_workers, pin_memory=True))
    assert {part.untyped_storage()._cdata for batch in batches for part in batch} == set(pinned)
    torch.testing.assert_close(batches, list(DataLoader(images, 2)), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"num_workers": 1, "backend": "thread"}])
def test_a_collate_fn_may_refill_a_pinned_buffer(pinned, options):
    buffer = torch.zeros(1).pin_memory()
    loader = DataLoader(
        range(5), collate_fn=lambda s: buffer.fill_(s[0]), pin_memory=True, **options
    )
    assert [x.item() for x in list(loader) if x.is_pinned()] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_only_the_pinning_thread_is_held_to_one_core(pinned, backend):
    torch.set_num_threads(2)
    options = {"num_workers": 1, "pin_memory": True, "backend": backend}
    options["batch_transform"] = lambda pinning: (pinning, torch.get_num_threads())
    for _ in range(2):
        assert list(DataLoader([0], collate_fn=lambda _: Counting(), **options)) == [(1, 2)]
    assert torch.get_num_threads() == 2


def test_what_batch_transform_returns_is_pinned(pinned):
    def transform(x):
        return {"new": x * 2, "moved": x.to("meta")}

    (batch,) = DataLoader([4], pin_memory=True, batch_transform=transform)
    assert batch["new"].is_pinned() and batch["new"].item() == 8 and batch["moved"].is_meta


def test_a_gpu_gets_ordinary_tensors_pinned_unasked(pinned):
    pinner = find_pinner(False, "", torch.device("cuda:3"), copies=False)
    others = [Unpinnable(), torch.ones(1).expand(3), torch.ones(1, device="meta")]
    plain, *rest = pinner.pin([torch.ones(2), *others])
    assert plain.is_pinned() and list(map(id, rest)) == list(map(id, others))
    assert find_pinner(False, "", torch.device("cpu"), copies=False) is None
