"""A state from between two epochs suits a loader with another batch size."""

import pytest
import torch

from dataloader import BucketBatchSampler, DataLoader, DataLoaderError, DistributedSampler

LOADERS = {
    "seed": lambda size: DataLoader(range(13), size, shuffle=True, seed=1, num_workers=1),
    "generator": lambda size: DataLoader(
        range(13), size, shuffle=True, generator=torch.Generator().manual_seed(1), drop_last=True
    ),
    "ranks": lambda size: DataLoader(
        range(13), size, sampler=DistributedSampler(range(13), 2, 1), seed=1
    ),
    "own sampler": lambda size: DataLoader(range(13), size, sampler=[5, 1, 2, 9, 3, 4, 7]),
    "buckets": lambda size: DataLoader(
        range(13), batch_sampler=BucketBatchSampler(range(1, 14), size), seed=1
    ),
}


def epoch(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("inside", [False, True])
def test_the_next_epochs_are_those_of_the_new_size(name, size, inside):
    old, new, expected = map(LOADERS[name], (3, size, size))
    for _ in range(2):
        states = [old.state_dict() for _ in old]
        epoch(expected)
    new.load_state_dict(states[-1] if inside else old.state_dict())
    new.load_state_dict(new.state_dict())
    assert not inside or epoch(new) == []
    assert [epoch(new), epoch(new)] == [epoch(expected), epoch(expected)]


def test_the_middle_of_an_epoch_is_refused():
    old, new = map(LOADERS["seed"], (3, 4))
    with pytest.raises(DataLoaderError, match=r"batch_size was 3.*between two epochs"):
        new.load_state_dict([old.state_dict() for _ in old][1])
