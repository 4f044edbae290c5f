"""Finding the image files that an index names."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from PIL import Image

from dataloader.core.messages import Message, Option
from dataloader.core.wrappers import evenly
from dataloader.index.columns import Paths, for_system
from dataloader.index.text import Origin
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.source import SlowToList, Source
from dataloader.storage.urls import is_url, split_query

_T = TypeVar("_T")
_USUAL_SUFFIXES = (".jpg", ".JPG", ".jpeg", ".JPEG", ".png", ".webp", ".tif")


@functools.cache
def _suffixes() -> frozenset[str]:
    readable = (s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN)
    # Pillow does not read these four, but a plugin or an override of `load_image` may.
    return frozenset({*readable, ".heic", ".jxl", ".dcm", ".npy"} - {".h5", ".hdf"})


@functools.cache
def suffix_pattern() -> re.Pattern[str]:
    """Return a pattern for an image's extension at the end of a field."""
    choices = "|".join(suffix[1:] for suffix in sorted(_suffixes()))
    return re.compile(rf"(?<=\S)\.(?i:{choices})(?=[\s,;\"']|$)")


def has_suffix(path: str) -> bool:
    return path[path.rfind(".") :].lower() in _suffixes()


class ImageFinder:
    """Looks for images below `roots`."""

    def __init__(self, source: Source, *roots: str) -> None:
        self.source = source
        self.roots = roots
        self._listings: dict[str, dict[str, list[str]]] = {}

    def below(self, root: str) -> "ImageFinder":
        return ImageFinder(self.source, root)

    def has_exactly(self, path: str) -> bool:
        full_paths = (os.path.join(root, for_system(path)) for root in self.roots)
        return any(map(self.source.is_file, full_paths))

    def has(self, path: str) -> bool:
        """Also try slashes for backslashes, no leading slash, and an added extension."""
        slashed = path.replace("\\", "/")
        if slashed[:1] == "/" and self.has(slashed.lstrip("/")):
            return True
        if self.has_exactly(path) or (slashed != path and self.has_exactly(slashed)):
            return True
        if has_suffix(path):
            return False
        if isinstance(self.source, SlowToList):
            # This is also asked of labels, and a bucket of a million files takes minutes to list.
            stem = os.path.join(self.roots[0], slashed)
            return any(self.source.are_files([stem + suffix for suffix in _USUAL_SUFFIXES]))
        return bool(self.suffixes(slashed))

    def suffixes(self, path: str) -> list[str]:
        """Return the extensions that complete a path. One is empty if the file exists as it is."""
        for root in self.roots:
            folder, wanted = os.path.split(os.path.join(root, for_system(path)))
            if folder not in self._listings:
                stems = self._listings[folder] = {}
                for name in self.source.list_files(folder):
                    stem = name.rpartition(".")[0] if has_suffix(name) else name
                    stems.setdefault(stem, []).append(name[len(stem) :])
            found = self._listings[folder].get(wanted)
            if found:
                return found
        return []

    def best_root(self, paths: Paths, origin: Origin) -> str:
        """Take the first root that has any of the images. A missing one must not change it."""
        listed = _sample_paths(paths) if len(self.roots) > 1 else []
        # An absolute path that exists is found from every root.
        listed = [path for path in listed if not (os.path.isabs(path) and self.has_exactly(path))]
        found = {root: set(filter(self.below(root).has, listed)) for root in self.roots}
        first = next((root for root in self.roots if found[root]), self.roots[0])
        fullest = max(self.roots, key=lambda root: len(found[root]))
        if len(found[fullest]) > len(found[first]):
            lacking = min(found[fullest] - found[first])
            raise origin.refusal(
                Message(
                    f"the paths may start from {first}, which lacks {lacking}, or from {fullest}. "
                    "Pass ",
                    Option("root"),
                    " with one of them",
                )
            )
        return first


def sample(values: Sequence[_T], size: int = 24) -> Sequence[_T]:
    """Return up to `size` evenly spaced values, because each look at the disk takes time."""
    return evenly(values, size)


def _sample_paths(paths: Paths) -> list[str]:
    return paths.as_listed(sample(range(len(paths)), 64))


def without_root_url(paths: Paths) -> Paths:
    """Rows may be whole URLs below the root."""
    if not is_url(paths.root) or first_url(paths) is None:
        return paths
    relative = Paths()
    start = f"{paths.root}/"
    relative.root = paths.root
    for row in range(len(paths)):
        path = paths.as_listed([row])[0]
        relative.append(path if split_query(path)[1] else path.removeprefix(start))
    return relative


def first_url(paths: Paths) -> int | None:
    """Return a row that is a URL, if a sample of the rows has one."""
    rows = sample(range(len(paths)), 64)
    return next((row for row in rows if is_url(paths.as_listed([row])[0])), None)


def complete_paths(paths: Paths, images: ImageFinder) -> tuple[Paths, dict[int, str]]:
    """Spell the paths as the disk does, and say what is wrong with rows that fit several files."""
    if not any("\\" in path and images.has_exactly(path) for path in _sample_paths(paths)):
        paths.turn_backslashes()
    strip = "/" if _slash_means_root(paths, images) else ""
    stripped = (path.lstrip(strip) for path in _sample_paths(paths))
    bare = (path for path in stripped if not has_suffix(path))
    add_suffix = any(not images.has_exactly(path) and images.has(path) for path in bare)
    if not strip and not add_suffix:
        return paths, {}
    completed = Paths()
    problems = {}
    for row in range(len(paths)):
        path = paths.as_listed([row])[0].lstrip(strip)
        suffixes = sorted(images.suffixes(path)) if add_suffix and not has_suffix(path) else []
        if len(suffixes) > 1 and suffixes[0]:
            problems[row] = f"{path} exists as {' and '.join(suffixes)}: list it with its extension"
        completed.append(path + "".join(suffixes[:1]))
    return completed, problems


def _slash_means_root(paths: Paths, images: ImageFinder) -> bool:
    """Places365 and others write "/a/b.jpg" for a path that starts from the root."""
    absolute = [path for path in _sample_paths(paths) if path[:1] == "/"]
    if not any(images.has(path.lstrip("/")) for path in absolute):
        return False
    return not any(images.has_exactly(path) or images.suffixes(path) for path in absolute)


def stray_rows(
    paths: Paths, images: ImageFinder, may_be_garbled: bool
) -> Iterator[tuple[int, str | Message]]:
    """Find rows that name no image for a reason that loading them would not give."""
    last = len(paths) - 1
    (path,) = paths.as_listed([last])
    others = paths.as_listed(sample(range(last)))
    is_bare = "." not in path and all(map(has_suffix, others))
    if is_bare and any(map(images.has, others)) and not images.has(path):
        yield last, f"{path!r} names no image. If this row is a total or a note, remove it"
    rows = paths.rows_beyond_ascii() if may_be_garbled and images.source is LOCAL_FILES else []
    listed = paths.as_listed(sample(rows))
    if listed and not any(map(images.has, listed)) and _has_other_name(images.roots[0], listed[0]):
        problem = Message(
            f"{listed[0]} does not exist, and nor do other paths beyond ASCII. "
            "Pass the file's encoding, such as ",
            Option("encoding", "gbk"),
            ", or ",
            Option("encoding", "utf-8"),
            " if it is that",
        )
        yield rows[0], problem


def _has_other_name(root: str, path: str) -> bool:
    """Whether the disk has a name beyond ASCII in the folder where this path first has one."""
    folders = takewhile(str.isascii, path.split("/"))
    try:
        return not all(map(str.isascii, os.listdir(os.path.join(root, "/".join(folders)))))
    except (OSError, ValueError):
        return False
