import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from dataloader.workers.process import pool
from tests.helpers import Gate, children, join_workers, write_images

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_worker_outlives_its_test():
    yield
    join_workers()
    assert children() == set()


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
        monkeypatch.setattr(pool, "LINUX", False)
    elif not pool.LINUX:
        pytest.skip("needs Linux")
    return request.param
