import threading

import pytest
import torch

from dataloader import DataLoader, ImageListDataset, Preprocess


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
        assert tensor.untyped_storage()._cdata in storages or tensor.numel() < 100, "copied"
        return tensor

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
    return storages


class Custom:
    def pin_memory(self):
        return threading.current_thread().name, torch.accelerator.current_device_index()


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
    assert {x.untyped_storage()._cdata for x, _ in batches} == set(pinned)
    torch.testing.assert_close(batches, list(DataLoader(images, 2)), rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("backend", ["thread", "process"])
def test_on_a_gpu_no_batch_is_reused_during_its_copy(index, backend):
    images = ImageListDataset(index, transform=Preprocess(512))
    order = {"batch_size": 5, "sampler": list(range(10)) * 20}
    copies = []
    for x, y in DataLoader(images, num_workers=2, pin_memory=True, backend=backend, **order):
        assert x.is_pinned() and y.is_pinned()
        torch.cuda._sleep(50_000_000)  # so that the copy is still queued when `x` is dropped
        copies.append(x.cuda(non_blocking=True))
    for copy, (x, _) in zip(copies, DataLoader(images, **order), strict=True):
        assert torch.equal(copy.cpu(), x)
