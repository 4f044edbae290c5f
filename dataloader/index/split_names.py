"""The words that name the parts of a dataset, such as "train" and "val"."""

import re

_WORDS = {
    "train": "train|training|trainval",
    "validation": "val|valid|validation|dev",
    "test": "test|testing|eval|evaluation",
}
_LETTER = r"[^\W\d_]"
_JOINED = "(?:data)?set|data|images?|imgs?|labels?|list|split"
# A word may stand between separators or digits, as in "train-00001", "val2017" or "seg_test". It
# may also be joined to one of a few others, as in "trainset".
_PATTERNS = {
    split: re.compile(rf"(?i)(?<!{_LETTER})({words})(?=(?:{_JOINED})?(?!{_LETTER}))")
    for split, words in _WORDS.items()
}


def split_in(name: str) -> str | None:
    """Return "train", "validation" or "test", if the name of a file or a folder has one."""
    found = [split for split, pattern in _PATTERNS.items() if pattern.search(name)]
    return found[0] if len(found) == 1 else None


def split_words(name: str) -> list[str]:
    """Return each such word as it is written, so "train" and "trainval" stay apart."""
    return [word.casefold() for pattern in _PATTERNS.values() for word in pattern.findall(name)]


def without_split(name: str) -> str:
    """Return what the splits of one dataset have alike, such as "2017" for "val2017"."""
    for pattern in _PATTERNS.values():
        name = pattern.sub("", name)
    return name.casefold()
