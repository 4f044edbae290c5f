import copy
import os
import pickle

import numpy as np
import psutil
import pytest
import torch

from dataloader import DataLoader, Loader, SharedList

ROWS = [("a.jpg", 1), {"boxes": [[1.5, 2]]}, None, b"", "é" * 300_000]


@pytest.mark.parametrize("rows", [[], ROWS[:4], ROWS], ids=["empty", "small", "large"])
@pytest.mark.parametrize(
    "duplicate", [lambda rows: rows, copy.deepcopy, lambda rows: pickle.loads(pickle.dumps(rows))]
)
def test_it_reads_as_the_list_does(rows, duplicate):
    shared = duplicate(SharedList(iter(rows)))
    assert (len(shared), list(shared), shared[::-2]) == (len(rows), rows, rows[::-2])
    assert [shared[np.int64(at)] for at in range(-len(rows), 0)] == rows
    with pytest.raises(IndexError):
        shared[len(rows)]


def test_it_cannot_be_changed():
    shared = SharedList([[1], torch.ones(2)])
    shared[0].append(2)
    shared[1].zero_()
    assert shared[0] == [1] and shared[1].tolist() == [1, 1]
    with pytest.raises(TypeError):
        shared[0] = 1


def test_the_rows_of_a_tensor_do_not_each_hold_all_of_it():
    table = torch.arange(64_000.0).reshape(1000, 64)
    shared = SharedList(enumerate(table))
    assert len(pickle.dumps(shared)) < 4 * table.nbytes
    assert torch.equal(torch.stack([row for _, row in shared]), table)


class Files:
    """A sample is a row, and the file that the worker has read it from."""

    def __init__(self, value):
        self.rows = SharedList([value] * 100_000)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.rows[index], os.fstat(self.rows._data._descriptor).st_ino


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_the_one_copy(method):
    dataset = Files(1)
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    with Loader(dataset, None, **options) as loader:
        assert list(loader) == [dataset[0]] * 2
        dataset.rows = Files(2).rows
        assert list(loader) == [dataset[0]] * 2


def test_it_is_a_dataset():
    assert [each.tolist() for each in DataLoader(SharedList(range(3)), 2)] == [[0, 1], [2]]


def test_its_file_goes_with_it():
    before = psutil.Process().num_fds()
    shared = SharedList(ROWS)
    assert psutil.Process().num_fds() == before + 1
    del shared
    assert psutil.Process().num_fds() == before


@pytest.mark.parametrize(
    ("rows", "message"),
    [(5, "rows must be"), ({"a": 1}, "rows must be"), ([1, lambda: 0], r"rows\[1\] cannot be")],
)
def test_a_bad_argument_is_named(rows, message):
    with pytest.raises(TypeError, match=message):
        SharedList(rows)
