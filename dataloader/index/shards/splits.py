"""Keeping a folder or a glob from mixing the test split into training."""

import os
import re
from collections.abc import Sequence

from dataloader.core.errors import IndexFileError
from dataloader.core.names import common_start
from dataloader.index.split_names import split_in, split_words
from dataloader.storage.urls import with_slashes

# On the Hugging Face Hub, any word in this place names a split.
_HUB_NAME = re.compile(r"(.+)-\d{5}-of-\d{5}")
_FIRST_WORD = re.compile(r"[^\W\d_]+")
_LAST_WORD = re.compile(r"[^\W\d_]+$")


def require_one_split(title: str, names: Sequence[str]) -> None:
    """`names` are the files that the user has not named one by one, but only as `title`."""
    # What all names share tells none apart, as in "dev/train-0.tar" and "dev/test-0.tar".
    shared = _LAST_WORD.sub("", common_start(names))
    examples: dict[str, str] = {}
    for name in names:
        examples.setdefault(_split_of(name.removeprefix(shared)), name)
    # Beside "val-0.tar", the shards without such a word are another split.
    unnamed = examples.pop("", None)
    if unnamed and any(_is_held_out(name.removeprefix(shared)) for name in examples.values()):
        examples[os.path.basename(_glob_like(unnamed))] = unnamed
    if len(examples) > 1:
        wanted = examples.get("train") or next(iter(examples.values()))
        raise IndexFileError(
            f"{title} has shards of several splits: {', '.join(sorted(examples))}. Name those of "
            f"one, as in {_glob_like(wanted)!r}. To mix them, pass a list with a glob for each",
            index_file=title,
        )


def _split_of(name: str) -> str:
    *folders, base = with_slashes(name).split("/")
    on_hub = _HUB_NAME.match(base)
    words = [word for folder in folders for word in split_words(folder)]
    words += [on_hub[1]] if on_hub else split_words(base)
    return "/".join(dict.fromkeys(words))


def _is_held_out(name: str) -> bool:
    """The word has to come first, since "n02-test_tube.tar" is named after a class."""
    first = _FIRST_WORD.match(name)
    return first is not None and split_in(first[0]) in ("validation", "test")


def _glob_like(name: str) -> str:
    folder, base = os.path.split(name)
    stem, extension = os.path.splitext(base)
    return os.path.join(folder, re.sub(r"\d+(-of-\d+.*)?$", "*", stem) + extension)
