"""Pickles and checkpoints of the sharded and bucket samplers still give the same batches."""

import json

import pytest

from dataloader.core.options import AutoWorkers
from tests.helpers import needs_numpy_2, values
from tests.stored import cases, sampler_cases

RESULTS = json.loads((cases.DATA / "samplers-1.json").read_text())


@pytest.mark.parametrize("name", sampler_cases.ORDERS)
def test_states_resume_as_before(name):
    for state, batches in RESULTS[name]:
        assert sampler_cases.resumed(name, state) == batches


@needs_numpy_2
def test_pickles():
    loaders = cases.load("samplers", cases.DATA)
    auto = loaders.pop("auto")
    assert isinstance(auto.num_workers, AutoWorkers)
    assert values(auto) == [list(range(15)), list(range(15, 30))]
    assert loaders.keys() == RESULTS.keys()
    for name, loader in loaders.items():
        (_, (with_two_ranks, _)), _ = RESULTS[name]
        assert [values(loader), values(loader)] == with_two_ranks
