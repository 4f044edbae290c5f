"""The variables of launchers, and `num_workers="auto"`."""

import math
import os
import pickle
import subprocess
import sys

import pytest
import torch

from dataloader import DataLoader, Loader, ShardedSampler, rng
from dataloader.core import machine as _machine
from dataloader.core import ranks
from tests.helpers import REPO, Made, values

SRUN = "SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_STEP_ID=0"
SBATCH = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_NTASKS_PER_NODE=4 ENVIRONMENT=BATCH"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=2"


@pytest.fixture
def launch(monkeypatch):
    def set_all(variables):
        for pair in variables.split():
            monkeypatch.setenv(*pair.split("="))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    return set_all


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("", (0, 1, 1)),
        ("RANK=2 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 LOCAL_RANK=0", (2, 8, 4)),
        ("PADDLE_TRAINER_ID=2 PADDLE_TRAINERS_NUM=8 PADDLE_LOCAL_SIZE=4", (2, 8, 4)),
        (SRUN, (5, 8, 4)),
        (f"{SRUN} ENVIRONMENT=BATCH", (5, 8, 4)),
        (f"{SRUN} WORLD_SIZE=8 LOCAL_RANK=1", (5, 8, 4)),
        (f"{SRUN} RANK=41 WORLD_SIZE=64 LOCAL_WORLD_SIZE=8", (41, 64, 8)),
        (f"{SRUN} {OPEN_MPI}", (3, 6, 2)),
        (f"{SRUN} PMI_RANK=5 PMI_SIZE=8", (5, 8, 4)),
        (f"{SRUN} SLURM_JOB_NAME=bash", (0, 1, 1)),
        (SBATCH, (0, 1, 1)),
        ("SLURM_NTASKS=8 SLURM_NTASKS_PER_NODE=8", (0, 1, 1)),
        (
            "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_TASKS_PER_NODE=1 WORLD_SIZE=4 LOCAL_RANK=3",
            (3, 4, 4),
        ),
        ("PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2", (1, 4, 2)),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_SIZE=2", (1, 4, 2)),
        ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_SIZE=2", (1, 4, 2)),
        ("RANK=-1 WORLD_SIZE= LOCAL_RANK=x LOCAL_WORLD_SIZE=0", (0, 1, 1)),
    ],
)
def test_what_launchers_say(variables, place, launch):
    launch(variables)
    assert (ranks.process_rank(), ranks.process_world_size(), ranks.ranks_on_machine()) == place
    sampler = ShardedSampler(range(640))
    assert len(sampler) == math.ceil(640 / place[1])
    sampler.num_replicas = place[1]
    assert next(iter(sampler)) == place[0]


@pytest.mark.parametrize(
    ("variables", "is_refused"),
    [
        (SRUN, True),
        (f"{SRUN} PMI_RANK=5 PMI_SIZE=8", True),
        ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=4", True),
        (f"{SRUN} RANK=5 WORLD_SIZE=8", False),
        (f"{SRUN} {OPEN_MPI}", False),
    ],
)
def test_a_scheduler_alone_does_not_share_the_data_out(variables, is_refused, launch):
    launch(variables)
    assert list(ShardedSampler(range(64), num_replicas=1)) == list(range(64))
    if is_refused:
        with pytest.raises(ValueError, match=r"no process group.*num_replicas=1"):
            list(ShardedSampler(range(64)))
    else:
        assert len(list(ShardedSampler(range(64)))) < 64


def test_unless_told_a_machine_has_a_rank_for_each_gpu(launch, monkeypatch):
    launch("WORLD_SIZE=16")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    assert ranks.ranks_on_machine() == 8


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"])
def test_ranks_without_a_group_augment_differently(variable, launch):
    def draws(rank):
        launch(f"{variable}={rank}")
        return values(Loader(Made(4, lambda _: rng().random()), 4, seed=0))

    assert draws(0) == draws(0) != draws(1)


@pytest.fixture
def machine(monkeypatch):
    def make(own, launchers=None, quota=math.inf):
        cores = {0: own, os.getppid(): launchers or own}
        monkeypatch.setattr(ranks, "allowed_cores", lambda pid=0: frozenset(range(cores[pid])))
        monkeypatch.setattr(ranks, "cpu_quota", lambda: quota)

    return make


@pytest.mark.parametrize(
    ("cores", "on_machine", "workers"),
    [
        ((16,), 1, 16),
        ((16,), 4, 4),
        ((8, 64), 1, 8),
        ((16, 64), 4, 16),  # The launcher has pinned each rank.
        ((64, 64, 6.5), 1, 6),
        ((64, 64, 8), 4, 2),
        ((2, 2, 0.5), 8, 1),
    ],
)
@pytest.mark.parametrize("kind", [DataLoader, Loader])
def test_auto_is_the_ranks_share_of_the_cores(kind, cores, on_machine, workers, machine, launch):
    machine(*cores)
    launch(f"WORLD_SIZE=64 LOCAL_WORLD_SIZE={on_machine}")
    assert kind(range(4), num_workers="auto", persistent_workers=True).num_workers == workers


def test_auto_trusts_the_cores_that_slurm_gives_a_task(machine, launch):
    machine(12)
    launch(f"{SRUN} SLURM_CPUS_PER_TASK=12")
    assert ranks.cores_of_rank() == 12
    launch("RANK=0 WORLD_SIZE=32 LOCAL_WORLD_SIZE=4")  # The task is torchrun.
    assert ranks.cores_of_rank() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("of_script", "of_rank", "workers"),
    [
        (SRUN, "", 12),
        (SRUN, "RANK=5 WORLD_SIZE=8", 12),
        (OPEN_MPI, "", 12),
        (SRUN, "RANK=0 WORLD_SIZE=32 LOCAL_WORLD_SIZE=4", 3),  # The script is a launcher itself.
    ],
)
def test_auto_looks_past_a_wrapper_script(of_script, of_rank, workers):
    code = f"""
from dataloader.core import ranks
ranks.allowed_cores = lambda pid=0: frozenset(range(96 if pid == {os.getpid()} else 12))
ranks.cpu_quota = lambda: 999
print(ranks.cores_of_rank())
"""
    words = ["env", *of_script.split(), "sh", "-c", f'{of_rank} "$0" -c "$1"; true']
    done = subprocess.run([*words, sys.executable, code], capture_output=True, cwd=REPO)
    assert int(done.stdout) == workers


@pytest.mark.parametrize("folder", ["cpuacct,cpu", "cpu,cpuacct", "cpu"])
def test_the_quota_is_found_whatever_the_order_of_the_controllers(tmp_path, monkeypatch, folder):
    (group := tmp_path / folder / "job").mkdir(parents=True)
    (tmp_path / "groups").write_text("3:cpuacct,cpu:/job\n")
    (group / "cpu.cfs_quota_us").write_text("150000\n")
    (group / "cpu.cfs_period_us").write_text("100000\n")
    monkeypatch.setattr(_machine, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(_machine, "_GROUP_ROOT", tmp_path)
    monkeypatch.setattr(_machine, "_group_folders", _machine._group_folders.__wrapped__)
    assert _machine.cpu_quota() == 1.5


def test_auto_is_chosen_again_for_a_rebuilt_loader(machine, launch):
    machine(4)
    loader = pickle.loads(pickle.dumps(DataLoader(range(4), num_workers="auto")))
    launch("WORLD_SIZE=2")
    assert (
        loader.num_workers,
        DataLoader(range(4), num_workers=loader.num_workers).num_workers,
    ) == (4, 2)
    loader.num_workers = "auto"
    assert loader.num_workers == 2


def test_with_seed_the_batches_do_not_depend_on_the_choice(machine):
    def batches(cores):
        machine(cores)
        noise = Made(12, lambda _: torch.rand(()))
        return values(DataLoader(noise, 2, shuffle=True, num_workers="auto", seed=3))

    assert batches(1) == batches(3)


def test_any_other_word_is_refused():
    with pytest.raises(ValueError, match="or 'auto', not 'all'"):
        DataLoader(range(4), num_workers="all")
