import pytest

from dataloader.core.dataset import Unsupported
from dataloader.vision.trials import choose_kernel


@pytest.fixture(params=["auto", "portable", "pillow"])
def kernel(request, monkeypatch, needs):
    """Runs a test on each of the three implementations."""
    monkeypatch.setenv("DATALOADER_KERNEL", request.param)
    if request.param != "pillow":
        needs(not isinstance(choose_kernel(), Unsupported), "the C extension")
    return request.param
