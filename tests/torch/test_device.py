import ctypes
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dataloader import DataLoader, DataLoaderError, ImageListDataset, Preprocess
from dataloader.torch import loader as torch_loader
from dataloader.torch.device import TorchPostprocessor, dense_parts
from tests.torch.holders import HOLDERS, image_transforms


def test_the_transform_gets_and_gives_batches_on_the_device():
    def teacher(batch):
        assert batch["x"].is_meta
        return batch, torch.ones(1)

    samples = [{"x": torch.ones(2), "name": "a"}]
    ((batch, added),) = DataLoader(samples, device="meta", batch_transform=teacher)
    assert batch["x"].is_meta and added.is_meta and batch["name"] == ["a"]


def test_a_batch_type_with_its_own_to():
    class Graph:
        def to(self, device):
            return f"on {device}"

    assert list(DataLoader([0], collate_fn=lambda _: Graph(), device="meta")) == ["on meta"]


def test_a_missing_device_is_named_before_any_worker_starts():
    with pytest.raises(ValueError, match="device='cuda:99' cannot be used"):
        iter(DataLoader([0], num_workers=1, device="cuda:99"))


def test_torchs_own_refusal_after_a_fork_names_the_remedies(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    with pytest.raises(DataLoaderError, match="batch_transform"):
        list(DataLoader([0], num_workers=1, collate_fn=lambda _: torch.ones(1).cuda()))


@pytest.mark.parametrize("buffer", [torch.zeros(1), np.zeros(1)])
def test_a_buffer_that_is_refilled_while_the_transform_runs(buffer):
    def collate(samples):
        buffer[0] = samples[0]
        return buffer

    loader = DataLoader(range(5), collate_fn=collate, batch_transform=lambda batch: batch)
    assert [batch.item() for batch in loader] == [0, 1, 2, 3, 4]


@pytest.fixture
def crossing(monkeypatch):
    """Has the CPU stand in for a device that gets levels. Returns the types that go there."""
    types, move = [], TorchPostprocessor._move

    def record(self, value):
        if isinstance(value, torch.Tensor) and value.ndim == 4:
            types.append(value.dtype)
        return move(self, value)

    monkeypatch.setattr(torch_loader, "LOOKS_UP_LEVELS", ("cpu",))
    monkeypatch.setattr(TorchPostprocessor, "_move", record)
    return types


@pytest.mark.parametrize("kernel", ["auto", "portable"], indirect=True)
@pytest.mark.parametrize("backend", ["thread", "process"])
@pytest.mark.parametrize("transform", image_transforms())
def test_images_cross_as_bytes_and_become_the_same_values(
    kernel, crossing, index, transform, backend
):
    images = ImageListDataset(index, transform=transform)
    options = {"batch_size": 4, "num_workers": 1, "backend": backend, "seed": 0}
    found, expected = (list(DataLoader(images, device=d, **options)) for d in ("cpu", None))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)
    assert crossing == [torch.uint8] * 3


def test_a_batch_with_a_skipped_sample_arrives_as_values(crossing, index):
    (index.parent / "img/1.png").write_bytes(b"")
    images = ImageListDataset(index, transform=Preprocess(8))
    with pytest.warns(UserWarning):
        found, expected = (
            list(DataLoader(images, 5, on_error="skip", device=d)) for d in ("cpu", None)
        )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_persistent_workers_follow_a_change_of_the_device(index):
    images = ImageListDataset(index, transform=Preprocess(8))
    options = {"num_workers": 1, "backend": "process", "persistent_workers": True}
    with DataLoader(images, 10, device="meta", batch_transform=list, **options) as loader:
        ((first, _),) = loader
        loader.device = None
        ((second, _),) = loader
    assert first.is_meta and (first.shape, first.dtype) == (second.shape, second.dtype)


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize("holder", HOLDERS)
def test_all_the_memory_of_a_batch_is_found(holder):
    wrap, unwrap = HOLDERS[holder]
    batch = wrap(torch.ones(1, 9))
    parts = list(dense_parts([{"a": batch}, torch.nn.Linear(2, 2), "text"]))
    assert unwrap(batch).data_ptr() in [part.data_ptr() for part in parts]
    assert all(type(p) is torch.Tensor and p.layout is torch.strided for p in parts)
    assert not any(part.is_nested for part in parts)


def test_our_threads_tell_the_driver_to_ignore_graph_captures(monkeypatch):
    calls = []

    def exchange(mode):
        calls.append((threading.current_thread().name, mode._obj.value))

    driver = SimpleNamespace(cuThreadExchangeStreamCaptureMode=exchange)
    monkeypatch.setattr(ctypes, "CDLL", lambda name, mode: driver)
    assert len(list(DataLoader(range(3), device="cpu"))) == 3
    assert calls == [("dataloader-stage", 2)]
