"""A user's `collate_fn` stacks straight into the memory that travels, and cannot tell."""

import sys

import pytest
import torch
from torch.autograd import forward_ad
from torchvision.transforms.functional import normalize

from dataloader import DataLoader
from dataloader.workers.transport.shared import Lender
from tests.helpers import Made
from tests.in_a_worker import facts, needs_torchscript

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares batches")

SIDE = 128


def sample(number):
    return torch.arange(3.0 * SIDE * SIDE).view(3, SIDE, SIDE) + number


def batches(collate_fn, get=sample, library=DataLoader):
    return list(library(Made(24, get), 4, num_workers=1, collate_fn=collate_fn))


@pytest.mark.parametrize(
    "stack", [lambda x: torch.stack(x, dim=0), torch.utils.data.default_collate]
)
def test_the_stack_is_not_copied_again(stack, monkeypatch):
    def counting(lender, size):
        taken.append(size)
        return take(lender, size)

    taken, take = [], Lender._take
    monkeypatch.setattr(Lender, "_take", counting)
    found = batches(lambda samples: (stack(samples).add_(1), len(taken)))
    assert [count for _, count in found] == [1, 2, 3, 4, 5, 6]
    assert torch.equal(
        torch.cat([images for images, _ in found]), torch.stack(list(map(sample, range(1, 25))))
    )


def test_a_function_that_keeps_its_stack_changes_no_batch():
    def collate(samples):
        for earlier in kept:
            assert (earlier.fill_(-1) == -1).all()
        kept.append(torch.stack(samples))
        return kept[-1]

    kept = []
    assert torch.equal(torch.cat(batches(collate)), torch.stack(list(map(sample, range(24)))))


def test_a_stack_that_is_only_kept_is_never_overwritten():
    def collate(samples):
        kept.append(torch.stack(samples))
        return [float(each[0, 0, 0, 0]) for each in kept]

    kept = []
    assert batches(collate)[-1] == [0, 4, 8, 12, 16, 20]


def test_stacks_that_are_only_steps_share_one_block(monkeypatch):
    def counting(lender, size):
        made.append(size)
        return new_block(lender, size)

    def collate(samples):
        sums = [torch.stack([each, each]).sum() for each in samples * 9]
        return torch.stack(sums), len(made)

    made, new_block = [], Lender._new_block
    monkeypatch.setattr(Lender, "_new_block", counting)
    assert [count for _, count in batches(collate)] == [1] * 6


def with_tangents(samples):
    with forward_ad.dual_level():
        stack = torch.stack([forward_ad.make_dual(each, each + 1) for each in samples])
        return forward_ad.unpack_dual(normalize(stack, [0.5], [0.25])).tangent


class Comparing(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func is torch.stack


def scripted(samples: list[torch.Tensor]):
    return torch.stack(samples)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "collate_fn",
    [
        lambda x: torch.stack(x, 1),
        lambda x: torch.stack(tensors=x),
        with_tangents,
        lambda x: torch.stack([each.permute(1, 2, 0) for each in x]),
        lambda x: torch.stack([each.view(SIDE, SIDE, 3).permute(2, 0, 1) for each in x]),
        lambda x: torch.stack([each[:1] for each in x] * 3),
        lambda x: torch.stack([x[0].double(), *x]),
        lambda x: torch.stack([each.requires_grad_() for each in x]).requires_grad,
        lambda x: torch.stack([each.as_subclass(Comparing) for each in x]),
        lambda x, held=torch.stack: held is torch.stack,
        pytest.param(lambda x: torch.jit.script(scripted)(x), marks=needs_torchscript),
        lambda x: torch.compile(scripted, backend="eager")(x),
    ],
)
def test_any_use_gives_torchs_results(collate_fn):
    assert facts(batches(collate_fn)) == facts(
        batches(collate_fn, library=torch.utils.data.DataLoader)
    )


def test_a_kept_stack_changes_no_batch_when_memory_runs_out(monkeypatch):
    def only_one(lender, size):
        is_first = not lender._taken
        return new_block(lender, size) if is_first else None

    new_block = Lender._new_block
    monkeypatch.setattr(Lender, "_new_block", only_one)
    test_a_function_that_keeps_its_stack_changes_no_batch()
