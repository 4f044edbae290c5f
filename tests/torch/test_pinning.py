import threading
from collections import UserDict

import pytest
import torch

from dataloader import DataLoader, ImageListDataset, Preprocess
from dataloader.torch import loader as torch_loader
from dataloader.torch.pinning import accelerator, find_pinner
from tests.helpers import Made


@pytest.fixture
def pinned(monkeypatch):
    """A pretend accelerator, on whose device 3 the test runs. Returns the pinned storages."""
    state, storages, empty = threading.local(), {}, torch.empty
    state.device = 3

    def fake_empty(*args, pin_memory=False, **options):
        tensor = empty(*args, **options)
        if pin_memory:
            assert accelerator.current_device_index() == 3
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
        monkeypatch.setattr(accelerator, name, fake)
    monkeypatch.setattr(torch, "empty", fake_empty)
    monkeypatch.setattr(torch.Tensor, "pin_memory", fake_pin)
    monkeypatch.setattr(torch.Tensor, "is_pinned", is_pinned)
    threads = torch.get_num_threads()
    yield storages
    torch.set_num_threads(threads)


class Custom:
    def pin_memory(self):
        return threading.current_thread().name, accelerator.current_device_index()


class Counting:
    def pin_memory(self):
        return torch.get_num_threads()


class Unpinnable:
    def pin_memory(self):
        raise MemoryError("full")


@pytest.mark.skipif(accelerator.is_available(), reason="needs no accelerator")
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
    later = DataLoader([0], batch_transform=lambda _: torch.get_num_threads())
    assert [torch.get_num_threads(), *later] == [2, 2]


def test_what_batch_transform_returns_is_pinned(pinned):
    def transform(x):
        return {"new": x * 2, "moved": x.to("meta"), "shape": x.shape}

    (batch,) = DataLoader([4], pin_memory=True, batch_transform=transform)
    assert batch["new"].is_pinned() and batch["new"].item() == 8 and batch["moved"].is_meta
    assert type(batch["shape"]) is torch.Size


def test_a_gpu_gets_ordinary_tensors_pinned_unasked(pinned):
    pinner = find_pinner(False, "", torch.device("cuda:3"), copies=False)
    others = [Unpinnable(), torch.ones(1).expand(3), torch.ones(4, 4)[:, 0]]
    others += [torch.ones(1, device="meta")]
    plain, *rest = pinner.pin([torch.ones(2), *others])
    assert plain.is_pinned() and list(map(id, rest)) == list(map(id, others))
    assert find_pinner(False, "", torch.device("cpu"), copies=False) is None


@pytest.fixture
def unasked(pinned, monkeypatch):
    """Any device is pinned for as the GPU of this number would be."""

    def pin_for(number):
        gpu = torch.device("cuda", number)
        pinner = lambda asked, name, _, copies: find_pinner(asked, name, gpu, copies)  # noqa: E731
        monkeypatch.setattr(torch_loader, "find_pinner", pinner)

    return pin_for


def test_the_loop_stays_on_its_own_device(unasked):
    unasked(1)
    assert len(list(DataLoader(range(4), 2, device="cpu"))) == 2
    assert accelerator.current_device_index() == 3


def test_an_object_with_its_own_to_is_left_to_that(unasked):
    class Batch(UserDict):
        def to(self, device):
            return self

    unasked(3)
    made, options = Batch(x=torch.ones(1)), {"num_workers": 1, "backend": "thread"}
    (found,) = DataLoader([0], collate_fn=lambda _: made, device="cpu", **options)
    assert found is made


@pytest.mark.parametrize(("pin_memory", "threads"), [(False, 2), (True, 1)])
def test_every_sample_on_a_thread_has_as_many_cores(unasked, pin_memory, threads):
    unasked(3)
    torch.set_num_threads(2)
    options = {"num_workers": 1, "backend": "thread", "pin_memory": pin_memory, "device": "cpu"}
    loader = DataLoader(Made(4, lambda _: torch.get_num_threads()), **options)
    assert [x.item() for x in loader] == [threads] * 4
