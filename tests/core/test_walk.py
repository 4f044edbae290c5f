"""The one walk over users' objects, and the one way through wrappers."""

import torch.utils.data as theirs

from dataloader import ChainDataset, ConcatDataset, StackDataset, Subset
from dataloader.core import wrappers
from dataloader.core.walk import WalkBudget, walk


def entries(reference):
    return enumerate(reference.value)


def test_each_object_is_entered_once_and_the_nearest_first():
    shared = [[]]
    root = [[shared, 5], shared]
    root.append(root)
    assert [each.path for each in walk(root, entries)] == ["", ".0", ".1", ".2", ".0.0", ".1.0"]


def test_an_object_that_raises_has_no_parts():
    root = [object(), [[]]]
    assert [each.depth for each in walk(root, entries)] == [0, 1, 1, 2]


def test_data_cannot_use_up_the_budget_of_another_queue():
    step = [[]]
    root = [*([[], []] for _ in range(50)), step]
    budget = WalkBudget(shares=(100, 4), queue_of=lambda value: int(value is not step))
    found = [each.path for each in walk(root, entries, budget) if each.depth == 2]
    assert found == [".50.0", ".0.0", ".0.1", ".1.0", ".1.1"]


class Shifted(Subset):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


def test_keys_are_followed_through_stock_wrappers_only():
    first, second = range(3), range(10, 14)
    own = Shifted(second, [0, 1])
    both = theirs.Subset(ConcatDataset([first, Subset(second, [3, 1]), own]), [4, 0, 6])
    assert [wrappers.follow_key(both, key) for key in range(3)] == [
        (second, 1),
        (first, 0),
        (own, 1),
    ]
    assert wrappers.sources_of(both) == [first, second, own]
    assert wrappers.follow_key(both, 0, "paddle") == (both, 0)
    assert wrappers.find_sample(both, 9) == (both, 9)


def test_every_kind_of_wrapper_shows_its_parts():
    part = range(2)
    for wrapper in (Shifted(part, [0]), StackDataset(name=part), ChainDataset([part])):
        assert list(wrappers.datasets_in(wrapper)) == [wrapper, part]
    once = (each for each in [part])
    assert wrappers.parts_of(ChainDataset(once)) == [] and next(once) is part
