"""Two ranks under torchrun. A rank with a batch too few would hang the other."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.commands import TORCHRUN
from tests.helpers import REPO, python_path, slow
from tests.streams.jobs import EPOCHS, LENGTHS
from tests.streams.sources import everything

pytestmark = pytest.mark.timeout(600)


def run(folder, *calls):
    done = subprocess.run(
        [*TORCHRUN, Path(__file__).with_name("jobs.py"), folder, json.dumps(calls)],
        env={**os.environ, "PYTHONPATH": python_path(REPO)},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert bool(done.returncode) == ("stop" in calls[-1]), done.stderr[-6000:]


def seen(folder, name):
    files = [folder / f"{name}.{rank}" for rank in (0, 1)]
    return [list(map(json.loads, file.read_text().splitlines())) for file in files]


def check_epochs(ranks):
    for epoch in range(EPOCHS):
        shares = [[batch for number, batch in own if number == epoch] for own in ranks]
        assert len(shares[0]) == len(shares[1])
        samples = {sample for share in shares for batch in share for sample in batch}
        assert sorted(samples) == everything(*LENGTHS)


@pytest.mark.parametrize(("workers", "mixed"), [(2, False), slow(0, False), slow(2, True)])
def test_three_epochs_killed_and_resumed(tmp_path, workers, mixed):
    job = {"job": "plain", "num_workers": workers, "mixed": mixed}
    run(tmp_path, {**job, "name": "whole"}, {**job, "name": "killed", "stop": 17})
    run(tmp_path, {**job, "name": "resumed", "resume": "killed"})
    whole = seen(tmp_path, "whole")
    if not mixed:
        check_epochs(whole)
    parts = zip(seen(tmp_path, "killed"), seen(tmp_path, "resumed"), strict=True)
    assert [head + rest for head, rest in parts] == whole


def test_what_the_ranks_learn_of_each_other(tmp_path):
    jobs = ("marks", "disagreements", "epochs_apart", "without_variables")
    run(tmp_path, *({"job": job} for job in jobs))
    assert seen(tmp_path, "opened") == [[0, 3], [1, 4, 0, 3]]


@pytest.mark.parametrize("mixed", [slow(False), slow(True)])
def test_lightning_resumes_every_rank_from_the_first_ones_state(tmp_path, mixed):
    job = {"job": "lightning", "mixed": mixed}
    run(tmp_path, {**job, "name": "whole"})
    whole = seen(tmp_path, "whole")
    if not mixed:
        check_epochs(whole)
    first_epoch = sum(epoch == 0 for epoch, _ in whole[0])
    steps = [2, first_epoch, first_epoch + 3]
    files = {step: f"whole-steps/step={step}.ckpt" for step in steps}
    run(tmp_path, *({**job, "name": str(step), "resume": file} for step, file in files.items()))
    for step in steps:
        assert seen(tmp_path, step) == [own[step:] for own in whole]


@pytest.mark.parametrize("name", [slow("prepared")])
def test_accelerate_does_not_share_the_stream_out_again(tmp_path, name):
    run(tmp_path, {"job": "accelerate", "name": name})
    check_epochs(seen(tmp_path, name))
