"""With Apple's GPU, only the loop's thread may touch a device. The CPU stands in for it here."""

import threading

import pytest
import torch

import dataloader
from dataloader import DataLoader, DataLoaderError, Loader, TensorDataset
from dataloader.torch.device import TorchPostprocessor
from tests.helpers import Numbers, raises, values

ways = pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "backend": "thread"}, {"num_workers": 2}], ids=str
)


@pytest.fixture
def use_mps(monkeypatch):
    return lambda: monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


@ways
def test_copies_to_the_device_are_made_by_the_loop(options, use_mps, monkeypatch):
    threads = set()
    move = TorchPostprocessor._move

    def record(self, value):
        threads.add(threading.current_thread())
        return move(self, value)

    monkeypatch.setattr(TorchPostprocessor, "_move", record)
    use_mps()
    assert [batch.is_meta for batch in DataLoader(range(4), device="meta", **options)] == [True] * 4
    assert threads == {threading.current_thread()}


@ways
@pytest.mark.parametrize("kind", [DataLoader, Loader])
def test_a_seeded_transform_gives_the_same_on_the_loops_thread(kind, options, use_mps):
    def transform(batch):
        threads.add(threading.current_thread())
        return batch.tolist(), torch.rand(1).item(), dataloader.rng().random()

    def epoch():
        return list(kind(range(9), 2, True, seed=1, batch_transform=transform, **options))

    threads = set()
    expected = epoch()
    assert threading.current_thread() not in threads
    threads = set()
    use_mps()
    assert epoch() == expected
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_loops_modes_do_not_reach_the_transform(mode, use_mps):
    def transform(_):
        product = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
        return product.dtype, product.requires_grad

    use_mps()
    with mode(), torch.autocast("cpu"):
        assert list(DataLoader([0], batch_transform=transform)) == [(torch.float32, True)]
        assert torch.is_autocast_enabled("cpu") and not torch.is_grad_enabled()


def test_a_collate_fn_is_not_put_on_a_thread_unasked(use_mps):
    use_mps()
    assert DataLoader(Numbers(), num_workers=1).stats().backend == "thread"
    assert DataLoader(Numbers(), num_workers=1, collate_fn=list).stats().backend == "process"


def test_an_error_in_the_transform_names_its_batch(use_mps):
    use_mps()
    with pytest.raises(KeyError) as caught:
        list(DataLoader(Numbers(), batch_transform=lambda _: raises(KeyError)(), num_workers=1))
    assert "Raised in batch_transform" in caught.value.__notes__[0]


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True, "prefetch_factor": 4}])
@pytest.mark.parametrize("kind", [TensorDataset, torch.utils.data.TensorDataset])
def test_tensors_that_are_on_the_device_are_read_by_the_loop(kind, options, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    loader = DataLoader(kind(torch.arange(4)), 2, num_workers=2, **options)
    for _ in range(2):
        before = threading.active_count()
        batches = iter(loader)
        assert threading.active_count() == before
        assert values(x for (x,) in batches) == [[0, 1], [2, 3]]
    assert loader.stats().samples == 4


class Derived(torch.Tensor):
    pass


@pytest.mark.parametrize("kind", [torch.Tensor, Derived])
def test_a_worker_process_cannot_send_a_tensor_that_is_on_the_device(kind):
    samples = [torch.ones(1).as_subclass(kind)]

    def move_all_tensors(_):
        torch.Tensor.is_mps = True

    with pytest.raises(DataLoaderError, match="give the loader device='mps'"):
        list(DataLoader(samples, None, num_workers=1, worker_init_fn=move_all_tensors))
