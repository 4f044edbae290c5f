import errno
import os
import re
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import torch.utils.data

from dataloader import DataLoader, Loader
from dataloader.workers.transport import shared
from dataloader.workers.transport.channel import Channel
from tests.helpers import FREE_THREADED, run_python

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the mappings under /proc")
LARGE = 40_000  # float32 values, enough for shared memory


class Filled:
    def __init__(self, size=40, length=lambda _: LARGE):
        self.size, self.length = size, length

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.full((self.length(index),), float(index)), index


def blocks():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if re.search("(memfd:|/dev/shm/)dataloader", line)}


def assert_intact(batches, count):
    assert [int(y) for _, y in batches] == list(range(count))
    assert all((x == y).all() for x, y in batches)


@pytest.mark.filterwarnings("ignore:Sparse .* beta")
@pytest.mark.parametrize("side", [4, 300])
def test_tensors_and_arrays_arrive_as_they_left(platform, side):
    square = torch.rand(side, side)
    tensors = [
        square,
        square.T,
        square[::2, 1:],
        square[0].expand(side, side),
        square.bfloat16().T,
        square.to(torch.float8_e4m3fn),
        square > 0.5,
        torch.complex(square, square).conj(),
        square.clone().requires_grad_(),
        torch.rand(2, 3, side, side).to(memory_format=torch.channels_last),
        torch.tensor(3),
        torch.empty(0, side),
        torch.nn.Parameter(square),
        square.to_sparse(),
        square.to_sparse_csr(),
        square.to_sparse_bsc(2),
    ]
    pixels = square.numpy()
    arrays = [
        np.frombuffer(pixels.tobytes()),
        pixels,
        pixels.T,
        pixels[::-1],
        pixels.astype(">f8"),
        np.array([None, "a"]),
    ]
    (found,) = DataLoader([0], num_workers=1, collate_fn=lambda _: (tensors, arrays))
    for new, old in zip(found[0], tensors, strict=True):
        assert (type(new), new.dtype, new.requires_grad) == (
            type(old),
            old.dtype,
            old.requires_grad,
        )
        assert torch.equal(new.to_dense().cdouble(), old.to_dense().cdouble())
    assert found[0][1].T.is_contiguous() and found[0][9].stride() == tensors[9].stride()
    for new, old in zip(found[1], arrays, strict=True):
        assert new.dtype == old.dtype and np.array_equal(new, old) and new.flags.writeable
    waiting = getattr(torch._utils, "_get_sparse_tensors_to_validate", None)  # It is new in torch.
    assert not (waiting() if waiting else torch._utils._sparse_tensors_to_validate)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_sample_may_hold_one_array_twice_and_reuse_it(platform, batch_size):
    buffer = np.zeros(LARGE, np.float32)

    class Refilled(Filled):
        def __getitem__(self, index):
            buffer.fill(index)
            return buffer, buffer, buffer[:]

    for index, batch in enumerate(list(DataLoader(Refilled(), batch_size, num_workers=2))):
        assert all((field == index).all() for field in batch)


@linux
@pytest.mark.parametrize("kind", [Loader, DataLoader])
def test_memory_is_reused_although_labels_are_kept(platform, kind, no_gc):
    seen, labels = set(), []
    for x, y in kind(Filled(200), num_workers=2):
        assert float(x[0, -1]) == y[0]
        labels.append(y)
        seen |= blocks()
    assert 2 <= len(seen) <= (16 if FREE_THREADED else 10)  # There, batches are freed later.
    del x
    assert blocks() == set()


@linux
def test_small_batches_travel_inline():
    assert not any(blocks() for _ in DataLoader(Filled(9, lambda _: 100), num_workers=2))


@linux
def test_growing_samples_do_not_pile_up_blocks(no_gc):
    growing = Filled(150, lambda index: int(LARGE * 1.03**index))
    assert max(len(blocks()) for _ in DataLoader(growing, num_workers=1)) < 25


def test_kept_batches_hold_no_descriptor_and_outlive_the_loader(platform):
    before = psutil.Process().num_fds()
    batches = list(DataLoader(Filled(600), num_workers=2))
    assert psutil.Process().num_fds() == before
    assert_intact(batches, 600)


@linux
def test_past_the_limit_of_mappings_kept_batches_are_copies(monkeypatch):
    monkeypatch.setattr(shared, "MAX_MAPPINGS", 12)
    batches = list(DataLoader(Filled(100), num_workers=2))
    assert len(blocks()) <= 12
    assert_intact(batches, 100)


@linux
def test_memory_that_a_forked_child_can_see_is_not_rewritten(platform):
    with DataLoader(Filled(), num_workers=1, persistent_workers=True) as first:
        data = torch.utils.data.TensorDataset(next(iter(first))[0])
        second = DataLoader(data, sampler=[0] * 4, num_workers=1, backend="process")
        with iter(second) as batches:
            data.tensors = (torch.empty(1),)  # the parent lets go, and the worker does not
            for _ in first:
                pass
            assert [bool((x == 0).all()) for (x,) in batches] == [True] * 4


@linux
@pytest.mark.parametrize("call", ["memfd_create", "pwritev", "posix_fallocate"])
def test_without_shared_memory_batches_travel_inline(platform, monkeypatch, call):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, call, full, raising=False)
    assert_intact(list(DataLoader(Filled(), num_workers=2)), 40)


def test_a_tensor_key_travels_without_the_tensor_that_it_is_a_view_of():
    class Sizes:
        def __getitem__(self, key):
            return key.untyped_storage().nbytes()

    assert list(DataLoader(Sizes(), None, sampler=torch.arange(1000)[:2], num_workers=1)) == [8, 8]


def test_torchs_collate_inside_a_collate_fn_needs_no_shared_memory():
    def collate(samples):
        return torch.utils.data.default_collate(samples)[0].is_shared()

    assert list(DataLoader(Filled(1), num_workers=1, collate_fn=collate)) == [False]


@linux
def test_running_out_of_descriptors_is_an_error():
    done = run_python("""
        import os, resource, numpy as np
        from dataloader import Loader

        # Taken before the loader starts, so none of them can come free behind the test's back.
        while os.dup(1) < 32: pass
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        loader = Loader([np.ones(10**5)] * 500, num_workers=1)
        print(len(list(loader)))
        batches = iter(loader)
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        list(batches)
    """)
    assert done.stdout == "500\n" and "too many open files" in done.stderr


def test_no_single_send_is_as_large_as_macos_refuses():
    sizes = []

    class Wide:
        def send(self, data, flags):
            sizes.append(len(data))
            return len(data)

    Channel(Wide()).send(bytes(5 << 20))
    assert sum(sizes) > 5 << 20 and max(sizes) <= 1 << 20


def test_messages_survive_being_cut_anywhere():
    class Trickle:
        def __init__(self):
            self.data = bytearray()

        def send(self, data, flags):
            self.data += data[:3]
            return len(data[:3])

        def recv_into(self, buffer):
            buffer[0] = self.data.pop(0)
            return 1

    channel, messages = Channel(Trickle()), [("a", b"x" * 50), (), ("b",)]
    for message in messages:
        channel.send(message)
    assert [m for _ in range(len(channel.socket.data)) for m in channel.receive()] == messages
