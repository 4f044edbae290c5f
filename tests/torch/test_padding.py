from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

from dataloader import DataLoader, DataLoaderError, pad_collate


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.sampled_from([(), (3,)]))
def test_equals_pad_sequence(lengths, item):
    rows = [torch.rand(length, *item) for length in lengths]
    for given_rows in (rows, [row.numpy() for row in rows]):
        batch, found = pad_collate(given_rows, padding_value=-1)
        assert torch.equal(batch, pad_sequence(rows, batch_first=True, padding_value=-1))
        assert found.tolist() == lengths


@pytest.mark.parametrize("num_workers", [0, 2])
def test_each_field_has_its_own_lengths_and_padding(num_workers):
    same = np.array([7, 8])
    data = [
        {"ids": [], "tags": same, "again": same, "words": [], "label": 1, "name": "a"},
        {
            "ids": [4, 5, 6],
            "tags": same[:1],
            "again": same,
            "words": ["x"],
            "label": 0,
            "name": "b",
        },
    ]
    collate = partial(pad_collate, padding_value={"tags": -100})
    ((batch, lengths),) = DataLoader(data, 2, collate_fn=collate, num_workers=num_workers)
    assert batch["ids"].tolist() == [[0, 0, 0], [4, 5, 6]] and batch["ids"].dtype == torch.int64
    assert batch["tags"].tolist() == [[7, 8], [7, -100]] and batch["again"].tolist() == [[7, 8]] * 2
    assert batch["words"] == [[], ["x"]] and batch["name"] == ["a", "b"]
    assert batch["label"].tolist() == [1, 0] and lengths["label"] is lengths["name"] is None
    assert [lengths[key].tolist() for key in ("ids", "tags", "words")] == [[0, 3], [2, 1], [0, 1]]


def test_tuples_are_fields_and_mixed_numbers_are_promoted():
    (x, y), (n, m) = pad_collate([([1], [2]), ([0.5, 1], [3])], padding_value=(9, 0))
    assert (x.tolist(), y.tolist()) == ([[1, 9], [0.5, 1]], [[2], [3]])
    assert (n.tolist(), m.tolist()) == ([1, 2], [1, 1])


def test_only_the_first_dimension_is_padded():
    with pytest.raises(DataLoaderError, match=r"sample\[0\]: its item shape is \(3,\)"):
        pad_collate([(torch.ones(2, 3),), (torch.ones(2, 4),)])


def test_a_padding_value_for_no_field_is_an_error():
    with pytest.raises(ValueError, match=r"sample\['tag'\]"):
        pad_collate([{"tags": [1]}], padding_value={"tag": -100})


@pytest.mark.parametrize("value", [-100, 256, 0.5, float("nan")])
def test_a_padding_value_must_fit_the_dtype(value):
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        pad_collate([np.ones(2, np.uint8)], padding_value=value)


def test_a_list_of_mixed_things_holds_fields():
    (names, labels, x), lengths = pad_collate([["a", 1, torch.ones(1)], ["b", 2, torch.ones(2)]])
    assert (names, labels.tolist(), x.tolist()) == (("a", "b"), [1, 2], [[1, 0], [1, 1]])
    assert lengths[:2] == [None, None]
    with pytest.raises(DataLoaderError, match="Make it a tensor"):
        pad_collate([[[1], [2]], [[1]]])
