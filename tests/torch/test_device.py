import numpy as np
import pytest
import torch

from dataloader import DataLoader, DataLoaderError, TensorDataset
from dataloader.paddle.reader import multiprocess_reader


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")(test))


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


@on_gpu
@pytest.mark.parametrize("pin_memory", [False, True])
def test_on_a_gpu_the_transform_has_a_stream_and_the_step_sees_whole_batches(pin_memory):
    def teacher(batch):
        assert torch.cuda.current_stream() != torch.cuda.default_stream()
        torch.cuda._sleep(10_000_000)
        return batch[0] * 2

    data, sums = torch.arange(40.0)[:, None].repeat(1, 100_000), []
    options = {"num_workers": 2, "pin_memory": pin_memory, "batch_transform": teacher}
    for x in DataLoader(TensorDataset(data), device="cuda", **options):
        torch.cuda._sleep(50_000_000)  # so that `x` is dropped before it is read
        sums.append(x.max() + x.min())
    assert torch.stack(sums).tolist() == [4 * i for i in range(40)]


@on_gpu
def test_on_a_gpu_forks_are_explained_and_readers_spawn():
    def use_cuda(*_):
        return [torch.ones(1, device="cuda").item()]

    use_cuda()
    with pytest.raises(DataLoaderError, match="batch_transform"):
        list(DataLoader([0], num_workers=1, collate_fn=use_cuda, multiprocessing_context="fork"))
    assert list(multiprocess_reader([use_cuda])()) == [1]


@pytest.mark.parametrize("buffer", [torch.zeros(1), np.zeros(1)])
def test_a_buffer_that_is_refilled_while_the_transform_runs(buffer):
    def collate(samples):
        buffer[0] = samples[0]
        return buffer

    loader = DataLoader(range(5), collate_fn=collate, batch_transform=lambda batch: batch)
    assert [batch.item() for batch in loader] == [0, 1, 2, 3, 4]


@on_gpu
def test_on_a_gpu_the_transform_waits_for_what_the_loop_has_loaded():
    def collate(samples):
        batch = torch.zeros(1, device="cuda")
        torch.cuda._sleep(50_000_000)
        return batch.add_(samples[0])

    loader = DataLoader(range(5), collate_fn=collate, batch_transform=torch.clone, device="cuda")
    assert [batch.item() for batch in loader] == [0, 1, 2, 3, 4]
