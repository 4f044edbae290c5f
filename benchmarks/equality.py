"""Whether loaders give the same batches."""

import torch


def same(a, b):
    if isinstance(a, torch.Tensor):
        return a.dtype == b.dtype and torch.equal(a, b)
    if isinstance(a, dict):
        return list(a) == list(b) and same(list(a.values()), list(b.values()))
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return a == b


def give_the_same_epoch(loaders):
    """Every loader runs to its end, even after a difference, since this also warms them up."""
    differing = 0
    for first, *others in zip(*loaders, strict=True):
        differing += sum(not same(first, other) for other in others)
    return not differing


def verdict(is_equal):
    return "Equal" if is_equal else "DIFFER"
