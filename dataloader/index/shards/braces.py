"""Braces in a pattern, as a shell and WebDataset read them."""

import re
import string

MOST_NAMES = 1_000_000  # Braces may stand for this many files.

_DEEPEST = 32
_RANGE = re.compile(
    r"(?:(?P<first>-?\d+)\.\.(?P<last>-?\d+)"
    r"|(?P<first_letter>[A-Za-z])\.\.(?P<last_letter>[A-Za-z]))"
    r"(?:\.\.-?(?P<step>\d+))?"
)
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def expand(text: str, depth: int = 0) -> list[str]:
    """Expand `{000..127}`, `{0..8..2}`, `{a..f}` and `{train,val}`, also within each other."""
    if depth > _DEEPEST:
        raise ValueError(f"has braces that are nested more than {_DEEPEST} deep")
    names = [""]
    done = 0
    for start, end in _outer_pairs(text):
        choices = _choices(text[start + 1 : end], depth + 1)
        _require_few(len(names) * len(choices))
        names = [name + text[done:start] + choice for name in names for choice in choices]
        done = end + 1
    return [name + text[done:] for name in names]


def _outer_pairs(text: str) -> list[tuple[int, int]]:
    """A brace without its partner is only a character."""
    opened: list[int] = []
    pairs: list[tuple[int, int]] = []
    for brace in re.finditer("[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            start = opened.pop()
            while pairs and pairs[-1][0] > start:
                pairs.pop()
            pairs.append((start, brace.start()))
    return pairs


def _choices(inside: str, depth: int) -> list[str]:
    found = _RANGE.fullmatch(inside)
    if found:
        if found["first"] is not None:
            return _numbers(found["first"], found["last"], found["step"])
        first = _LETTERS.index(found["first_letter"])
        last = _LETTERS.index(found["last_letter"])
        return [_LETTERS[place] for place in _steps(first, last, found["step"])]
    parts = _between_commas(inside)
    if len(parts) == 1:
        return ["{" + each + "}" for each in expand(inside, depth)]
    choices: list[str] = []
    for part in parts:
        choices += expand(part, depth)
        _require_few(len(choices))
    return choices


def _between_commas(text: str) -> list[str]:
    parts = []
    start = 0
    depth = 0
    for mark in re.finditer("[{},]", text):
        depth += {"{": 1, "}": -1, ",": 0}[mark[0]]
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]


def _numbers(first: str, last: str, step: str | None) -> list[str]:
    is_padded = any(re.match(r"-?0\d", end) for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    return [str(number).zfill(width) for number in _steps(int(first), int(last), step)]


def _steps(first: int, last: int, step: str | None) -> range:
    size = int(step or 1) or 1
    _require_few(abs(last - first) // size + 1)
    return range(first, last + 1, size) if first <= last else range(first, last - 1, -size)


def _require_few(count: int) -> None:
    if count > MOST_NAMES:
        raise ValueError(f"stands for more than {MOST_NAMES:,} files")
