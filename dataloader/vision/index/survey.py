"""What is usual among a file's first rows."""

from collections import Counter
from collections.abc import Iterable, Sequence

Rows = list[list[str]]

_LOOKS = 24  # lines that are looked up on the disk, for each way to cut them


def column(rows: Rows, at: int) -> list[str]:
    return [row[at] if at < len(row) else "" for row in rows]


def counts_up(values: list[str]) -> bool:
    """As row numbers do, from 0 or 1."""
    return any(values == [str(n + first) for n in range(len(values))] for first in (0, 1))


def spread(values: list[str]) -> list[str]:
    return values[:: -(-len(values) // _LOOKS) or 1]


def usual_width(rows: Sequence[Sequence[object]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1), default=1)


def mostly(flags: Iterable[bool]) -> bool:
    counts = Counter(flags)
    return counts[True] >= max(counts[False], 1)
