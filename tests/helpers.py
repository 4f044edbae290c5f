"""Datasets and checks that several test files share. Nothing here imports torch."""

import multiprocessing
import os
import subprocess
import sys
import sysconfig
import textwrap
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import dataloader
from dataloader.core.system import uses_linux
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.decoder import decoder_for
from dataloader.pixels.readers import ReadOptions
from dataloader.storage.folder import LOCAL_FILES

PATIENCE = 30  # seconds; reached only when a test is failing
REPO = Path(__file__).parent.parent
LINUX = uses_linux()
WINDOWS = sys.platform == "win32"
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
PILLOW = tuple(map(int, Image.__version__.split(".")[:2]))

needs_linux = pytest.mark.skipif(not LINUX, reason="uses what only Linux has")
needs_posix = pytest.mark.skipif(WINDOWS, reason="uses what Windows lacks")
needs_numpy_2 = pytest.mark.skipif(
    np.__version__.startswith("1."), reason="NumPy 1 cannot read the arrays that NumPy 2 pickled"
)
# Paddle has no build for the newest Pythons, and the tests on Windows do without it.
LACKS_PADDLE = (WINDOWS or sys.version_info >= (3, 14)) and not find_spec("paddle")
needs_paddle = pytest.mark.skipif(LACKS_PADDLE, reason="Paddle has no build for this Python")
needs_lazy_images = pytest.mark.skipif(PILLOW < (11, 0), reason="images are lazy from Pillow 11 on")


def workers():
    return [t for t in threading.enumerate() if t.name.startswith("dataloader-")]


def join_workers():
    for thread in workers():
        thread.join(PATIENCE)
    assert workers() == []


def children():
    """The pids of the children, zombies included, but not the servers that tests share."""
    found = set()
    for process in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if process.status() == psutil.STATUS_ZOMBIE or not any(
                server in " ".join(process.cmdline())
                for server in ("resource_tracker", "forkserver", "/ray/", "rclone serve")
            ):
                found.add(process.pid)
    return found


def wait_for_end(process):
    """Wait for a process that is no child. It stays a zombie where nothing reaps it."""
    for _ in range(PATIENCE * 20):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE and psutil.wait_procs([process], 0.05)[1]:
                continue
        return
    pytest.fail(f"{process} goes on")


def values(batches):
    return [batch.tolist() for batch in batches]


def python_path(*folders):
    """The `PYTHONPATH` of an interpreter that a test starts."""
    return os.pathsep.join(map(str, [*folders, REPO / "tests" / "startup"]))


def run_python(code, *, env=None, cwd=None, timeout=100):
    home = python_path(Path(dataloader.__file__).parent.parent)
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": home, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class Numbers:
    """Sample i is i. `hooks[i]` is called first."""

    thread_safe = True

    def __init__(self, size=12, hooks=None):
        self.size = size
        self.hooks = hooks or {}
        self.loaded = []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if index in self.hooks:
            self.hooks[index]()
        self.loaded.append(index)
        return index


class Made:
    """Sample i is `get(i)`."""

    def __init__(self, size, get):
        self.size, self.get = size, get

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.get(index)


class Gate:
    """A hook that holds its first caller until it is opened."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.opened.wait(PATIENCE)

    def wait(self):
        assert self.reached.wait(PATIENCE)


class SharedGate:
    """A `Gate` for processes. Semaphores, because a killed waiter would break an Event."""

    def __init__(self, method="fork"):
        context = multiprocessing.get_context(method)
        self.first, self.reached, self.opened = map(context.Semaphore, (1, 0, 0))

    def __call__(self):
        if self.first.acquire(False):
            self.reached.release()
            assert self.opened.acquire(timeout=PATIENCE)

    def wait(self):
        assert self.reached.acquire(timeout=PATIENCE)


def raises(make_error):
    def hook():
        raise make_error()

    return hook


def read_ahead(paths, budget=1, upright=True, draft=None):
    """What the C readers make of some files."""
    options = ReadOptions(max_pixels=Image.MAX_IMAGE_PIXELS, upright=upright, budget=budget)
    if draft is not None:
        options = options._replace(most_shrink=8, draft=draft)
    decoder, images = decoder_for(choose_kernel()), []
    while len(images) < len(paths):
        files = decoder.fetch(LOCAL_FILES, paths[len(images) :])
        images += decoder.open_many(files, options).images
    return images


def apply_view(view, image):
    """What one pass of the kernel must give."""
    (left, top, width, height), (x, y) = view.box, view.corner
    image = image.crop((left, top, left + width, top + height)).resize(view.scaled, view.filter)
    image = image.crop((x, y, x + view.size[0], y + view.size[1]))
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if view.flip else image


def resizes_bytes():
    """On a CPU with AVX-512, an old torchvision resizes uint8 tensors as floats."""
    import torch
    import torchvision

    is_old = torchvision.__version__.startswith("0.19.")
    return not (is_old and torch.backends.cpu.get_cpu_capability() == "AVX512")


def examples(count):
    """For a property test that takes long: `make test` tries only the first of its examples."""
    return count // 6 if os.environ.get("QUICK_TESTS") else count


def slow(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


class Holder:
    """A user's own wrapper of a map-style dataset."""

    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]
