"""Comparing a call under a worker's stand-ins with the same call without them."""

import re
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from dataloader import DataLoader
from dataloader.core.switch import set_for_thread
from dataloader.core.tally import Tally
from tests.helpers import Made

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


def in_a_worker(check):
    """Run it as a worker's only sample, so that the stand-ins stay out of this process."""
    (result,) = DataLoader(Made(1, lambda _: check()), None, num_workers=1, collate_fn=lambda x: x)
    return result


def facts(value):
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.size, value.info.copy(), value.tobytes()
    if isinstance(value, torch.Tensor):
        return (
            type(value),
            value.dtype,
            value.shape,
            value.stride(),
            value.detach().numpy().tobytes(),
        )
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.strides, str(value.flags), value.tobytes()
    if hasattr(value, "keys"):
        return type(value), {key: facts(value[key]) for key in value}
    return list(map(facts, value)) if isinstance(value, list | tuple) else value


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = facts(call())
        except Exception as error:
            found = type(error), re.sub("0x[0-9a-f]+", "", str(error))
    return found, {str(each.message) for each in caught if each.category is not ResourceWarning}


def compare(call, about=""):
    """Return what was counted while the call ran on our routes. It has to be repeatable."""
    with set_for_thread(None):
        expected = outcome(call)
    with Tally() as tally:
        tally.images.gains = 1  # As in the middle of a batch.
        found = outcome(call)
        tally.images.gains -= 1
    assert found == expected, f"{about}: {str(found)[:300]} is not {str(expected)[:300]}"
    return tally.images
