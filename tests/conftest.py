import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers import Gate, join_workers, write_images

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_worker_outlives_its_test():
    yield
    join_workers()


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
