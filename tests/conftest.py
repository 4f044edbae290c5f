import gc
import multiprocessing
import os
import signal
import sys
import warnings
from functools import partial
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from dataloader.core.system import PORTABLE, uses_linux
from dataloader.core.trials import TRIALS
from dataloader.core.unsupported import Unsupported
from dataloader.engine import lifecycle
from dataloader.pixels.choosing import choose_kernel
from dataloader.workers.process.pool import ProcessPool
from tests.helpers import LACKS_PADDLE, REPO, WINDOWS, Gate, children, join_workers, python_path
from tests.images import write_images

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Importing it would ask PyPI for news.

# From Python 3.14 on, workers are not forked unasked. Tests of the other ways ask for those.
if sys.platform == "linux":
    multiprocessing.set_start_method("fork", force=True)


def _fork_quietly(fork):
    """The test runner has threads, of which newer Pythons warn. Tests count warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return fork()


if sys.version_info >= (3, 12) and hasattr(os, "fork"):
    os.fork = partial(_fork_quietly, os.fork)

collect_ignore_glob = ["paddle/*"] if LACKS_PADDLE else []

# A shell starts background jobs with Ctrl-C ignored, and tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hides what the frameworks import from the collector, which would need half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="session")
def quick_interpreters():
    """Spawned workers and commands find `tests/startup` too, and get the usual allocator."""
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", python_path(*inherited))
        patch.delenv("GLIBC_TUNABLES", raising=False)
        yield


@pytest.fixture(autouse=True)
def no_worker_outlives_its_test():
    yield
    join_workers()
    assert children() == set()


@pytest.fixture(autouse=True)
def few_workers_on_windows(request, monkeypatch):
    """Under Wine a worker process takes ten seconds to start, and most tests need it forked."""
    if WINDOWS and request.path.parent.name != "systems":
        monkeypatch.setattr(ProcessPool, "open", lambda *_: pytest.skip("starts processes"))


@pytest.fixture(autouse=True)
def sidecars(tmp_path_factory, monkeypatch):
    """No test reads or writes the user's own cache folder."""
    folder = tmp_path_factory.getbasetemp() / f"sidecars-{os.urandom(6).hex()}"
    monkeypatch.setenv("DATALOADER_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def short_grace(monkeypatch):
    """For a test whose sample never ends, so that it need not sit out the whole deadline."""
    monkeypatch.setattr(lifecycle, "GRACE", 0.5)


@pytest.fixture
def untried(monkeypatch):
    """Every trial runs again, and its outcome is forgotten after the test."""
    for trial in TRIALS.values():
        monkeypatch.setattr(trial, "outcomes", {})


@pytest.fixture
def no_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture
def index(tmp_path):
    return write_images(tmp_path)


@pytest.fixture(scope="session")
def needs():
    """Skips a test that lacks something, except in CI, where nothing may go untested."""

    def check(available, what):
        if not available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(params=["linux", "portable"])
def platform(request, monkeypatch):
    """Runs a test with and without what only Linux has."""
    if request.param == "portable":
        monkeypatch.setenv(PORTABLE, "1")
    elif not uses_linux():
        pytest.skip("needs Linux")
    return request.param


@pytest.fixture(scope="module")
def cluster():
    """Ray on loopback: a head without CPUs, as a GPU machine would be, and one more node."""
    if sys.version_info >= (3, 14) and not find_spec("ray"):
        pytest.skip("Ray has no build for this Python")
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it on loopback
        patch.setenv("PYTHONPATH", python_path(REPO))
        patch.setattr(sys, "excepthook", sys.excepthook)
        handler = signal.getsignal(signal.SIGTERM)
        import ray
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        small = {"node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
        try:
            nodes.add_node(num_cpus=0, include_dashboard=False, **small)
            nodes.add_worker = partial(nodes.add_node, num_cpus=1, **small)
            nodes.add_worker()
            ray.init(nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)


@pytest.fixture(params=["auto", "portable", "pillow"])
def kernel(request, monkeypatch, needs):
    """Runs a test on each of the three implementations."""
    monkeypatch.setenv("DATALOADER_KERNEL", request.param)
    if request.param != "pillow":
        needs(not isinstance(choose_kernel(), Unsupported), "the C extension")
    return request.param
