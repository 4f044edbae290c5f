import numpy as np
import pytest
import torch

from dataloader.workers.transport.buffers import BufferPool

SHAPE, BYTE = (4, 256, 256), np.dtype(np.uint8)


def marked(pool, shape=SHAPE):
    """Fresh pages are zero, so finding the mark proves that memory was reused."""
    array = pool.allocate(shape, BYTE)
    reused = array.flat[0] == 7
    array.fill(7)
    return array, reused


def test_memory_is_reused_once_dropped(no_gc):
    pool = BufferPool(spare=2)
    assert [marked(pool)[1] for _ in range(3)] == [False, True, True]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1, :2],
        lambda a: a.T[3:][::2],
        lambda a: memoryview(a[2]),
        lambda a: torch.from_numpy(a)[1:].detach(),
        lambda a: torch.from_numpy(a)[0].numpy(),
        lambda a: torch.from_numpy(a).untyped_storage(),
        lambda a: torch.from_dlpack(a[1]),
    ],
)
def test_any_view_keeps_the_lease(view):
    pool = BufferPool(spare=2)
    kept = view(marked(pool)[0])
    other, reused = marked(pool)
    assert not reused
    del kept
    assert marked(pool)[1] and other.flags.writeable


def test_keeps_no_more_than_its_spares():
    pool = BufferPool(spare=2)
    held = [marked(pool) for _ in range(5)]
    del held
    assert [reused for _, reused in [marked(pool) for _ in range(4)]] == [True, True, False, False]


def test_a_smaller_batch_reuses_and_a_larger_one_does_not():
    pool = BufferPool(spare=2)
    marked(pool)
    assert marked(pool, (3, 256, 256))[1]
    assert not marked(pool, (5, 256, 256))[1]


def test_closing_spares_what_is_lent():
    pool = BufferPool(spare=2)
    kept, _ = marked(pool)
    pool.close()
    assert (kept == 7).all()
    del kept
    assert not marked(pool)[1]
