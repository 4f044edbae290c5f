"""Pickles and checkpoints of streams, mixtures and the samplers by label give the same batches."""

import json
import pickle

import pytest

from dataloader import DataLoaderError
from tests.helpers import needs_numpy_2
from tests.stored import cases, stream_cases
from tests.stored.test_public import OF_TORCH, names_in, of_torch_front, private_attributes_in

RESULTS = json.loads((cases.DATA / "streams-1.json").read_text())


@pytest.mark.parametrize("name", RESULTS)
def test_states_resume_as_before(name):
    state, batches = RESULTS[name]
    assert stream_cases.resumed(stream_cases.make(name, state)) == batches


@needs_numpy_2
def test_pickles():
    loaded = cases.load("streams", cases.DATA)
    for front in ("torch", "numpy"):
        for name, (_, batches) in RESULTS.items():
            assert stream_cases.resumed(loaded[front][name]) == batches
    assert list(loaded["rows"]) == [None, ("a", 1)]
    boxes = loaded["boxes"]
    assert (boxes[0]["labels"].tolist(), boxes.ignored[0]["labels"].tolist()) == ([1], [2])
    assert boxes.sizes.tolist() == [[100, 80]] * 2


def test_a_pickle_names_nothing_that_may_change(tmp_path):
    objects = stream_cases.objects(tmp_path)
    assert private_attributes_in(objects) <= OF_TORCH
    names = names_in(pickle.dumps(objects))
    for_torch_load = {f"{kind.__module__}.{kind.__name__}" for kind in of_torch_front()}
    assert {name.rpartition(".")[2] for name in names - for_torch_load} == {
        "new_object", "new_value", "default_collate", "numpy_collate", "MixedStream"
    }  # fmt: skip


def test_a_later_version_of_a_streams_state_is_refused():
    samples = iter(stream_cases.stream(stream_cases.vision))
    with pytest.raises(DataLoaderError, match="version 2, and this release reads up to 1"):
        samples.load_state_dict({**samples.state_dict(), "version": 2})
