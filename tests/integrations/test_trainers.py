"""The real trainers, in processes of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import REPO, python_path, slow

pytestmark = pytest.mark.timeout(900)
needs_transformers = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="the releases of transformers that we support need 3.11"
)


@pytest.fixture
def run(tmp_path):
    def run(job, *calls, ranks=1):
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        torchrun += ["--standalone", "--local-addr=127.0.0.1"]
        script = [Path(__file__).with_name("jobs.py"), job, tmp_path, json.dumps(calls)]
        done = subprocess.run(
            [sys.executable, *torchrun * (ranks > 1), *script],
            env={**os.environ, "PYTHONPATH": python_path(REPO), "HF_HUB_OFFLINE": "1"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == ("kill" in calls[-1]), done.stderr[-6000:]

    return run


@pytest.fixture
def seen(tmp_path):
    def seen(name, rank=0):
        return [json.loads(line) for line in (tmp_path / f"{name}.{rank}").read_text().splitlines()]

    return seen


@pytest.mark.parametrize(
    ("ranks", "awkward"), [slow(1, False), (1, True), slow(2, False), slow(2, True)]
)
def test_lightning_killed_and_resumed(run, seen, ranks, awkward):
    epoch = 8 // ranks
    starts = {
        "middle": ("steps", epoch + 2),
        "cycled": ("steps", 3),
        "last-batch": ("steps", epoch),
        "between": ("epochs", epoch),
    }
    resumes = [
        {"name": name, "resume": f"killed-{kind}/step={step}.ckpt", "workers": 1, "ranks": ranks}
        for name, (kind, step) in starts.items()
    ]
    killed = {"name": "killed", "kill": epoch + 2, "workers": 2, "ranks": ranks}
    for calls in ([{"name": "whole", "ranks": ranks}, killed], resumes):
        run("lightning", *({**call, "awkward": awkward} for call in calls), ranks=ranks)
    for rank in range(ranks):
        whole = seen("whole", rank)
        assert len(whole) == 3 * epoch and whole[:epoch] != whole[epoch : 2 * epoch]
        assert seen("killed", rank) == whole[: epoch + 2]
        for name, (_, step) in starts.items():
            assert seen(name, rank) == whole[step:], name


def test_lightning_resumes_streams_without_a_length_and_epochs_that_max_steps_has_cut(run):
    both = (False, True)
    run("lightning_exact", *({"stream": a, "estimates": b} for a in both for b in both))


def test_prepare_gives_each_sample_of_a_stream_once_and_resumes_it(run):
    run("accelerate_streams", {}, ranks=2)


def test_an_evaluation_that_was_left_early_starts_again_and_a_missing_state_is_refused(run):
    cases = [(True, True), (True, False), (False, False)]
    run("accelerate_left_early", *({"trains": a, "evaluation_first": b} for a, b in cases))


def test_a_prepared_loader_stores_nothing_of_a_loop_that_was_left_early(run):
    run("accelerate_pickled", {})


@pytest.mark.slow
def test_lightning_resumes_from_the_last_step_of_a_stream_and_another_loader(run):
    run("lightning_last_step", {"stream_first": False}, {"stream_first": True})


@needs_transformers
@pytest.mark.parametrize("ranks", [1, slow(2)])
def test_the_hugging_face_trainer_killed_and_resumed(run, seen, ranks):
    epoch = 4 // ranks  # steps of two batches
    starts = {"middle": epoch + 1, "between": epoch}
    resumes = [
        {"name": name, "resume": f"killed-steps/checkpoint-{step}", "workers": 1}
        for name, step in starts.items()
    ]
    killed = {"name": "killed", "kill": epoch + 1, "workers": 2}
    run("hugging_face", {"name": "whole"}, killed, ranks=ranks)
    run("hugging_face", *resumes, ranks=ranks)
    for rank in range(ranks):
        whole = seen("whole", rank)
        assert len(whole) == 6 * epoch and seen("killed", rank) == whole[: 2 * epoch + 2]
        for name, step in starts.items():
            assert seen(name, rank) == whole[2 * step :], name
    first = [
        row[0] for r in range(ranks) for batch in seen("whole", r)[: 2 * epoch] for row in batch
    ]
    assert set(first) == set(range(22))


@pytest.mark.slow
@needs_transformers
def test_the_hugging_face_trainer_resumes_a_later_pass_over_a_stream(run, seen):
    resumes = [{"name": str(step), "resume": f"whole-steps/checkpoint-{step}"} for step in (2, 3)]
    run("hugging_face", *({**call, "stream": True} for call in [{"name": "whole"}, *resumes]))
    whole = seen("whole")
    assert [batch[0][1] for batch in whole] == [0] * 4 + [1] * 4 + [2] * 2
    assert (seen("2"), seen("3")) == (whole[4:], whole[6:])


def test_accelerate_resumes_also_with_another_number_of_ranks(run, seen):
    again = {"name": "again", "resume": "whole-state", "workers": 1}
    run("accelerate", {"name": "whole", "stop": 2}, again, ranks=2)
    assert all(seen("again", rank) == seen("whole", rank)[2:] for rank in (0, 1))
    run("accelerate", {"name": "alone", "resume": "whole-state"})
    first = seen("whole", 0)[:2] + seen("whole", 1)[:2] + seen("alone")[:4]
    assert sorted(row[0] for batch in first for row in batch) == list(range(22))


def test_lightning_resumes_a_subclass_with_a_state_of_its_own(run):
    steps = [{"resume": step, "every_n_train_steps": 2} for step in (2, 4)]
    run("lightning_subclass", *steps, {"resume": 4})


@pytest.mark.slow
@needs_transformers
def test_ranks_that_share_a_model_get_the_same_batches(run):
    run("tensor_parallel", {"kind": "tp"}, {"kind": "cp"}, ranks=2)


@pytest.mark.parametrize("trainer", [slow("lightning"), slow("accelerate")])
def test_samplers_that_share_themselves_out_are_not_split_again(trainer, run, seen):
    kinds = ("keys", "batches", "buckets")
    run(f"{trainer}_shared_out", *({"kind": kind} for kind in kinds), ranks=2)
    for kind in kinds:
        epochs = [[seen(f"{kind}-{epoch}", rank) for rank in (0, 1)] for epoch in (0, 1)]
        assert epochs[0] != epochs[1]
        for first, second in epochs:
            assert len(first) == len(second)
            assert sorted(key for batch in first + second for key in batch) == list(range(22))


@pytest.mark.slow
def test_lightning_predicts_on_the_shares_inside_a_batch_sampler(run, seen):
    run("lightning_predicting", {}, ranks=2)
    assert [seen("predicted", rank) for rank in (0, 1)] == [[[4, 6]], [[5, 7]]]
