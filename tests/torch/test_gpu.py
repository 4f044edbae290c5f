"""What only a GPU can show. `_sleep` holds a stream up, so that a race is always lost.

These use unittest, since `make gpu-check` runs them where there may be no pytest.
"""

import multiprocessing
import sys
import tempfile
import threading
import unittest
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from dataloader import DataLoader, DataLoaderError, ImageListDataset, Preprocess, TensorDataset
from dataloader.paddle.reader import multiprocess_reader
from tests.images import write_images
from tests.torch.holders import HOLDERS, image_transforms

PATIENCE = 30  # seconds
LONG = 50_000_000  # cycles


def filled_late(size, samples):
    batch = torch.zeros(size, device="cuda")
    torch.cuda._sleep(LONG)
    return batch.add_(samples[0])


def rows(count=12):
    return TensorDataset(torch.arange(float(count))[:, None].repeat(1, 100_000))


def use_cuda(*_):
    return [torch.ones(1, device="cuda").item()]


def for_each(**choices):
    """Make a test run once for each value of an argument."""
    ((name, values),) = choices.items()

    def decorate(test):
        def run(self, **chosen):
            for value in values:
                with self.subTest(**{name: str(value)}):
                    test(self, **chosen, **{name: value})

        return run

    return decorate


@unittest.skipUnless(torch.cuda.is_available(), "no GPU")
class TestGpu(unittest.TestCase):
    def setUp(self):
        if sys.platform == "linux":
            multiprocessing.set_start_method("fork", force=True)
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.index = write_images(Path(folder.name))

    @for_each(pin_memory=[False, True])
    def test_the_transform_has_a_stream_and_the_step_sees_whole_batches(self, pin_memory):
        def teacher(batch):
            assert torch.cuda.current_stream() != torch.cuda.default_stream()
            torch.cuda._sleep(10_000_000)
            return batch[0] * 2

        data, sums = torch.arange(40.0)[:, None].repeat(1, 100_000), []
        options = {"num_workers": 2, "pin_memory": pin_memory, "batch_transform": teacher}
        for x in DataLoader(TensorDataset(data), device="cuda", **options):
            torch.cuda._sleep(LONG)  # so that `x` is dropped before it is read
            sums.append(x.max() + x.min())
        assert torch.stack(sums).tolist() == [4 * i for i in range(40)]

    def test_forks_are_explained(self):
        use_cuda()
        with self.assertRaisesRegex(DataLoaderError, "batch_transform"):
            list(
                DataLoader([0], num_workers=1, collate_fn=use_cuda, multiprocessing_context="fork")
            )

    @unittest.skipUnless(find_spec("cloudpickle"), "needs cloudpickle")
    def test_readers_spawn(self):
        use_cuda()
        assert list(multiprocess_reader([use_cuda])()) == [1]

    def test_the_transform_waits_for_what_the_loop_has_loaded(self):
        collate = partial(filled_late, 1)
        loader = DataLoader(
            range(5), collate_fn=collate, batch_transform=torch.clone, device="cuda"
        )
        assert [batch.item() for batch in loader] == [0, 1, 2, 3, 4]

    @for_each(backend=["thread", "process"])
    def test_no_batch_is_reused_during_its_copy(self, backend):
        images = ImageListDataset(self.index, transform=Preprocess(512))
        order = {"batch_size": 5, "sampler": list(range(10)) * 20}
        copies = []
        for x, y in DataLoader(images, num_workers=2, pin_memory=True, backend=backend, **order):
            assert x.is_pinned() and y.is_pinned()
            torch.cuda._sleep(LONG)  # so that the copy is still queued when `x` is dropped
            copies.append(x.cuda(non_blocking=True))
        for copy, (x, _) in zip(copies, DataLoader(images, **order), strict=True):
            assert torch.equal(copy.cpu(), x)

    @for_each(backend=["thread", "process"])
    @for_each(transform=image_transforms())
    def test_levels_become_the_same_values(self, transform, backend):
        images = ImageListDataset(self.index, transform=transform)
        options = {"batch_size": 4, "num_workers": 2, "backend": backend, "seed": 0}
        found = [
            [part.cpu() for part in batch] for batch in DataLoader(images, device=0, **options)
        ]
        torch.testing.assert_close(found, list(DataLoader(images, **options)), rtol=0, atol=0)

    def test_the_copy_does_not_wait_for_the_step(self):
        images = ImageListDataset(self.index, transform=Preprocess(64))
        batches = DataLoader(images, 2, num_workers=1, device="cuda").cycle()
        for _ in range(20):  # A new allocation might wait for the whole device.
            next(batches)
        torch.cuda._sleep(100 * LONG)
        for _ in range(5):
            next(batches)
        assert not torch.cuda.current_stream().query()
        batches.close()

    @for_each(pin_memory=[False, True])
    @for_each(num_workers=[0, 1])
    def test_a_collate_fn_may_refill_a_pinned_buffer(self, num_workers, pin_memory):
        buffer = torch.zeros(100_000).pin_memory()
        options = {"num_workers": num_workers, "backend": "thread", "pin_memory": pin_memory}
        loader = DataLoader(range(9), collate_fn=lambda s: buffer.fill_(s[0]), device=0, **options)
        assert [x.unique().item() for x in loader] == list(range(9))

    def test_a_pinning_thread_takes_one_core(self):
        class Batch:
            def pin_memory(self):
                return torch.get_num_threads()

        before, options = torch.get_num_threads(), {"num_workers": 1, "backend": "thread"}
        assert list(DataLoader([0], collate_fn=lambda _: Batch(), pin_memory=True, **options)) == [
            1
        ]
        assert torch.get_num_threads() == before

    def test_no_batch_is_reused_during_the_copy_of_a_slice(self):
        images = ImageListDataset(self.index, transform=Preprocess(512))
        order, copies = {"batch_size": 4, "sampler": list(range(10)) * 20}, []
        for x, _ in DataLoader(images, num_workers=2, pin_memory=True, **order):
            torch.cuda._sleep(LONG)
            copies.append(x[2:].cuda(non_blocking=True))
        for copy, (x, _) in zip(copies, DataLoader(images, **order), strict=True):
            assert torch.equal(copy.cpu(), x[2:])

    @for_each(holder=HOLDERS)
    def test_memory_inside_objects_lasts_until_the_step_has_read_it(self, holder):
        warnings.filterwarnings("ignore", ".*(prototype|beta)")
        wrap, unwrap = HOLDERS[holder]
        loader = DataLoader(rows(), device="cuda", batch_transform=lambda batch: wrap(batch[0] + 1))
        found = []
        for batch in loader:
            values = unwrap(batch)
            torch.cuda._sleep(LONG)
            found.append(values.max() + values.min())
        assert torch.stack(found).tolist() == [2 * (i + 1) for i in range(12)]

    def test_what_batch_transform_returns_is_pinned(self):
        loader = DataLoader(rows(), pin_memory=True, batch_transform=lambda batch: batch[0] * 2)
        assert [x.is_pinned() for x in loader] == [True] * 12

    def test_a_loop_on_a_stream_of_its_own(self):
        collate = partial(filled_late, 100_000)
        loader = DataLoader(
            range(9), collate_fn=collate, batch_transform=torch.clone, device="cuda"
        )
        batches, found = iter(loader), []
        with torch.cuda.stream(torch.cuda.Stream()):
            for x in batches:
                torch.cuda._sleep(LONG)
                found.append(x.max() + x.min())
            assert torch.stack(found).tolist() == [2 * i for i in range(9)]

    def test_a_graph_is_captured_while_batches_are_copied(self):
        capturing, copied = threading.Event(), threading.Event()

        class Growing:  # Each batch needs new memory, pinned and on the device.
            thread_safe = True

            def __len__(self):
                return 3

            def __getitem__(self, index):
                assert not index or capturing.wait(PATIENCE)
                return torch.full((1 << (18 + 3 * index),), float(index))

        def note(batch):
            if batch.numel() == 1 << 24:  # The batch before has been waited for, too.
                copied.set()
            return batch

        batches = iter(DataLoader(Growing(), num_workers=1, device="cuda", batch_transform=note))
        first, graph = next(batches), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = first + 5
            capturing.set()
            assert copied.wait(PATIENCE)
        graph.replay()
        assert [x.unique().item() for x in (result, *batches)] == [5, 1, 2]
