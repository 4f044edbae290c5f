"""Choosing the rows of a dataset's parts."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dataloader.core.seeds import mix_seed

RowNumbers = NDArray[np.int64]

# Groups with this share of the rows go first, so that the others can even them out.
_LARGE_GROUP = 0.05


def chosen_rows(indices: Any, size: int) -> RowNumbers:
    """Take integers, a slice, or a flag for each row."""
    if isinstance(indices, slice):
        return np.arange(size, dtype=np.int64)[indices]
    needs_listing = isinstance(indices, Iterable) and not hasattr(indices, "shape")
    rows = np.asarray(list(indices) if needs_listing else indices)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError("indices must be a sequence of integers, a flag for each row or a slice")
    if rows.dtype == bool:
        if len(rows) != size:
            raise IndexError(f"there are {len(rows):,} flags for {size:,} rows")
        return np.flatnonzero(rows).astype(np.int64)
    outside = rows[(rows < -size) | (rows >= size)]
    if len(outside):
        raise IndexError(f"row {outside[0]} is out of range: there are {size} rows")
    return rows.astype(np.int64) % max(size, 1)


def split_rows(
    size: int, fractions: Sequence[float], seed: int, strata: Any = None, groups: Any = None
) -> list[RowNumbers]:
    """Each part keeps the order of its rows. Users rely on a seed's giving the same parts."""
    counts = _counts(size, fractions)
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, not {seed!r}")
    # NumPy has promised never to change what this older generator gives.
    rng = np.random.RandomState(mix_seed(int(seed)) % 2**32)
    kinds = np.zeros(size, np.int64) if strata is None else _numbered("stratify", strata, size)
    if groups is None:
        parts = _deal_rows(counts, kinds, rng)
    else:
        parts = _deal_groups(counts, kinds, _numbered("groups", groups, size), rng)
    return [np.flatnonzero(parts == part).astype(np.int64) for part in range(len(counts))]


def image_groups(paths: Sequence[str], groups: Any) -> Any:
    """Return groups that also keep the rows of each image together, or None if none are needed."""
    size = len(paths)
    images = _numbered("paths", [os.path.normpath(path) for path in paths], size)
    if images.max(initial=-1) + 1 == size:
        return groups
    if groups is None:
        return images
    numbers = _numbered("groups", groups, size).tolist()
    joined = list(range(size))  # Each group points to one that shares an image with it.

    def leader(group: int) -> int:
        while joined[group] != group:
            joined[group] = joined[joined[group]]
            group = joined[group]
        return group

    first_groups: dict[int, int] = {}
    for image, group in zip(images.tolist(), numbers, strict=True):
        joined[leader(group)] = leader(first_groups.setdefault(image, group))
    return list(map(leader, numbers))


def _counts(size: int, fractions: Sequence[float]) -> list[int]:
    shares = np.asarray(fractions)
    if shares.ndim == 1 and shares.dtype.kind in "iuf" and len(shares) and shares.min() >= 0:
        if shares.dtype.kind != "f" and shares.sum() == size:
            return [int(count) for count in shares]
        if abs(shares.sum() - 1) < 1e-6:
            exact = shares / shares.sum(dtype=np.float64) * size
            counts = np.floor(exact).astype(np.int64)
            counts[np.argsort(counts - exact, kind="stable")[: size - counts.sum()]] += 1
            for part in np.flatnonzero((counts == 0) & (shares > 0)):
                if counts.max() < 2:
                    raise ValueError(f"{size} rows are too few for {len(shares)} parts")
                counts[counts.argmax()] -= 1
                counts[part] = 1
            return [int(count) for count in counts]
    raise ValueError(
        f"fractions must add up to 1, as in [0.8, 0.2], or be counts that add up to {size}, and "
        f"not be {fractions!r}"
    )


def _numbered(name: str, values: Any, size: int) -> RowNumbers:
    """Give equal values equal numbers, in the order in which they first appear."""
    is_unordered = isinstance(values, str | bytes | Mapping | set) or hasattr(values, "columns")
    if is_unordered or not hasattr(values, "__len__"):
        raise TypeError(
            f"{name} needs a value for each row, in their order, such as frame['patient'], and not "
            f"a {type(values).__name__}"
        )
    if len(values) != size:
        raise ValueError(f"{name} has {len(values):,} values, but there are {size:,} rows")
    numbers: dict[Any, int] = {}
    found = []
    for row, value in enumerate(values.tolist() if hasattr(values, "tolist") else values):
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is None or (value == value) is not True:
            raise ValueError(f"{name} has no value for row {row}")
        found.append(
            numbers.setdefault(tuple(value) if type(value) is list else value, len(numbers))
        )
    return np.array(found, np.int64)


def _deal_rows(counts: list[int], kinds: RowNumbers, rng: np.random.RandomState) -> RowNumbers:
    """The parts take turns at even distances, which shares out each kind in proportion."""
    order = rng.permutation(len(kinds))
    order = order[np.argsort(rng.permutation(len(kinds))[kinds[order]], kind="stable")]
    moments = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    parts = np.empty(len(kinds), np.int64)
    parts[order] = np.repeat(np.arange(len(counts)), counts)[np.argsort(moments, kind="stable")]
    return parts


def _deal_groups(
    counts: list[int], kinds: RowNumbers, groups: RowNumbers, rng: np.random.RandomState
) -> RowNumbers:
    """Each group goes to the part that is furthest behind, in its kinds of rows and in all."""
    sizes = np.bincount(groups)
    wanted = [part for part, count in enumerate(counts) if count]
    if len(sizes) < len(wanted):
        raise ValueError(f"{len(wanted)} parts need as many groups, but there are {len(sizes)}")
    contents: list[list[tuple[int, int]]] = [[] for _ in sizes]
    for (group, kind), count in Counter(zip(groups.tolist(), kinds.tolist(), strict=True)).items():
        contents[group].append((kind, count))
    order = rng.permutation(len(sizes))
    order = order[np.argsort(sizes[order] < _LARGE_GROUP * len(groups), kind="stable")]
    # These say how many rows each part is owed, of each kind and, under -1, of all kinds.
    owed: dict[int, list[float]] = defaultdict(lambda: [0.0] * len(counts))
    shares = [count / max(len(groups), 1) for count in counts]
    parts = np.empty_like(sizes)
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        debts = [(owed[kind], count) for kind, count in (*contents[group], (-1, size))]
        for debt, count in debts:
            for part in wanted:
                debt[part] += shares[part] * count
        scores = [sum(debt[part] * count for debt, count in debts) for part in wanted]
        parts[group] = chosen = wanted[scores.index(max(scores))]
        for debt, count in debts:
            debt[chosen] -= count
    for part in set(wanted) - set(parts.tolist()):
        spare = order[np.bincount(parts)[parts[order]] > 1]
        parts[spare[sizes[spare].argmin()]] = part
    return parts[groups]
