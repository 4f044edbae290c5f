"""Simple questions about a table's first rows, from which every guess is made."""

import re
from collections.abc import Iterable
from statistics import multimode

SplitLines = list[list[str]]


LABEL_LIKE = re.compile(r"(?i)mask|label|target|class|seg|annot|categor|(?<![a-z])gt")
ROW_NUMBER_NAME = re.compile(r"(?i)|#|id|idx|index|no\.?|row|unnamed: 0.*|序号")
PATH_NAME = re.compile(  # The lookahead rules out an empty name.
    r"(?i)(?=.)((image|img|file|photo|picture)s?[ _-]?)?(id|path|name|file|filename|)"
    r"|fname|文件名?|路径"
)


def column(rows: SplitLines, at: int) -> list[str]:
    return [row[at] if at < len(row) else "" for row in rows]


def usual_width(rows: SplitLines) -> int:
    return max(multimode(map(len, rows)), key=lambda width: width > 1, default=1)


def mostly(results: Iterable[object]) -> bool:
    """Return whether at least one result, and at least half of them, are true."""
    flags = list(map(bool, results))
    return any(flags) and 2 * sum(flags) >= len(flags)


def counts_up(values: list[str]) -> bool:
    """Row numbers count up from 0 or from 1."""
    return any(values == [str(n + first) for n in range(len(values))] for first in (0, 1))


def is_mxnet(file: str, rows: SplitLines) -> bool:
    return file.lower().endswith(".lst") or all(
        len(row) > 2 and re.fullmatch(r"-?\d+\.0{6}", row[1]) for row in rows
    )
