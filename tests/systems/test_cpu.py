"""A build that fails to see the CPU's instructions still gives the right pixels, only slowly."""

import platform
from importlib import import_module

import numpy as np
import pytest

from dataloader.core.extension import native


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_the_kernel_finds_the_instructions_that_numpy_finds(needs):
    needs(native is not None, "the C extension")
    core = "core" if np.__version__.startswith("1.") else "_core"
    has = import_module(f"numpy.{core}._multiarray_umath").__cpu_features__
    assert len(native.VECTORS) == 1 + has["AVX2"] + (has["AVX512VBMI"] and has["AVX512VNNI"])
