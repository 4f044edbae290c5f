"""This process's place among the ranks of a job, as its process group or its launcher has it."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dataloader.core.machine import allowed_cores, cpu_quota


class _Launcher(NamedTuple):
    """The names of the variables that a launcher sets."""

    rank: str
    world_size: str
    local_sizes: tuple[str, ...]  # The first that is set counts the ranks on this machine.


_SLURM = _Launcher(
    "SLURM_PROCID",
    "SLURM_NTASKS",
    ("SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"),
)
_PMI = _Launcher("PMI_RANK", "PMI_SIZE", ("MPI_LOCALNRANKS",))
_LSF = _Launcher("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", ("JSM_NAMESPACE_LOCAL_SIZE",))
# A launcher comes before those that may have started it, as srun starts torchrun or mpirun.
_LAUNCHERS = (
    _Launcher("RANK", "WORLD_SIZE", ("LOCAL_WORLD_SIZE",)),
    _Launcher("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", ("PADDLE_LOCAL_SIZE",)),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("OMPI_COMM_WORLD_LOCAL_SIZE",)),
    _Launcher("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", ("MV2_COMM_WORLD_LOCAL_SIZE",)),
    _PMI,
    _SLURM,
    _LSF,
    # Lightning's own launcher gives no other rank until it has made its group.
    _Launcher("LOCAL_RANK", "WORLD_SIZE", ()),
)


class StoreAddress(NamedTuple):
    """Where the key-value store is through which the ranks of a job have found each other."""

    framework: str
    host: str
    port: int


class Job(NamedTuple):
    """What a worker has to be told of the job, since it need not have the process group."""

    rank: int = 0
    world_size: int = 1
    store: StoreAddress | None = None

    @classmethod
    def of_process(cls) -> "Job":
        return cls(process_rank(), process_world_size(), _store_address())


def _store_address() -> StoreAddress | None:
    group = process_group()
    if group is not None:
        store = group.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        return StoreAddress("torch", store.host, store.port) if hasattr(store, "host") else None
    if getattr(sys.modules.get("paddle.distributed.collective"), "_default_store", None) is None:
        return None
    endpoints = os.environ.get("PADDLE_MASTER") or os.environ.get("PADDLE_TRAINER_ENDPOINTS", "")
    host, _, port = endpoints.partition(",")[0].rpartition(":")
    return StoreAddress("paddle", host, int(port)) if port.isdecimal() else None


def process_rank() -> int:
    group = process_group()
    if group is not None:
        return int(group.get_rank())
    return _number(*(launcher.rank for launcher in _launchers(process_world_size()))) or 0


def process_world_size() -> int:
    group = process_group()
    if group is not None:
        return int(group.get_world_size())
    return _number(*(launcher.world_size for launcher in _launchers())) or 1


def schedulers_variable() -> str | None:
    """Name the variable that counts the ranks, if only a scheduler says that there are several.

    A scheduler starts the ranks of one job just as it starts separate experiments.
    """
    if process_group() is not None or (size := process_world_size()) == 1:
        return None
    counting = [each for each in _launchers() if _number(each.world_size) == size]
    if counting[0] is _PMI and _SLURM in counting:  # srun sets these too.
        return _SLURM.world_size
    return counting[0].world_size if counting[0] in (_SLURM, _LSF) else None


def ranks_on_machine() -> int:
    world_size = process_world_size()
    told = _number(*(name for each in _launchers(world_size) for name in each.local_sizes))
    if told:
        return told
    # Lightning and `torch.multiprocessing.spawn` do not say, and start a rank for each GPU.
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch is not None and world_size > 1 else 0
    return min(world_size, gpus or world_size)


def cores_of_rank() -> int:
    """Count the cores that are this rank's share of what the job may use on this machine."""
    own = shared = allowed_cores()
    with suppress(OSError):  # A launcher that has pinned each rank still has the cores of all.
        shared = own | allowed_cores(_launching_process())
    ranks = ranks_on_machine()
    cores = len(shared)
    if _SLURM in _launchers(process_world_size()):
        cores = max(cores, ranks * (_number("SLURM_CPUS_PER_TASK") or 0))
    share = int(min(cores, cpu_quota()) / ranks)
    return max(min(len(own), share), 1)


def _launching_process() -> int:
    """Look past wrapper scripts. Unlike the launcher, they started with this rank's number."""
    names = [each.rank for each in _launchers(process_world_size()) if _number(each.world_size)]
    marks = {os.fsencode(f"{name}={os.environ[name]}") for name in names if name in os.environ}
    process = os.getppid()
    with suppress(OSError):  # The launcher may be another user's.
        while marks.intersection(Path(f"/proc/{process}/environ").read_bytes().split(b"\0")):
            status = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2]
            parent = int(status.split()[1])
            if not parent:  # A container's first process has none.
                break
            process = parent
    return process


def process_group() -> Any:
    group = sys.modules.get("torch.distributed")
    return group if group is not None and group.is_available() and group.is_initialized() else None


def _launchers(world_size: int | None = None) -> list[_Launcher]:
    """List those that may have started this process. One with another `world_size` has not."""
    found = [each for each in _LAUNCHERS if each is not _SLURM or _is_slurm_task()]
    if world_size is None:
        return found
    return [each for each in found if _number(each.world_size) in (None, world_size)]


def _is_slurm_task() -> bool:
    """A batch script and a shell also see the job's number of tasks, though they run alone."""
    env = os.environ
    is_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    is_shell = env.get("SLURM_JOB_NAME") in ("bash", "interactive")  # This is Lightning's test.
    return "SLURM_PROCID" in env and not is_script and not is_shell


def _number(*variables: str) -> int | None:
    """Read the first that is set. SLURM writes the tasks of several nodes as in `4(x2),3`."""
    found = (re.match(r"[0-9]+", os.environ.get(name, "")) for name in variables)
    return next((int(match[0]) for match in found if match), None)
