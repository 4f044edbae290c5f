"""Finding the files that an index names."""

import functools
import os
import re

from PIL import Image

from dataloader.vision.columns import for_system


@functools.cache
def suffixes() -> frozenset[str]:
    readable = (s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN)
    # Not Pillow's, but a plugin or an override of `load_image` may read these.
    return frozenset({*readable, ".heic", ".jxl", ".dcm", ".npy"} - {".h5", ".hdf"})


@functools.cache
def name_end() -> re.Pattern[str]:
    """An image's extension that ends a field."""
    choices = "|".join(suffix[1:] for suffix in sorted(suffixes()))
    return re.compile(rf"(?<=\S)\.(?i:{choices})(?=[\s,;\"']|$)")


def has_suffix(path: str) -> bool:
    return path[path.rfind(".") :].lower() in suffixes()


class Places:
    """The folders that paths may start from."""

    def __init__(self, *roots: str) -> None:
        self.roots = roots
        self._listings: dict[str, dict[str, list[str]]] = {}

    def has_exactly(self, path: str) -> bool:
        return any(os.path.isfile(os.path.join(root, for_system(path))) for root in self.roots)

    def has(self, path: str) -> bool:
        """Also with slashes for backslashes, without a leading one, or with an extension added."""
        turned = path.replace("\\", "/")
        if turned[:1] == "/" and self.has(turned.lstrip("/")):
            return True
        if self.has_exactly(path) or (turned != path and self.has_exactly(turned)):
            return True
        return not has_suffix(path) and bool(self.endings(turned))

    def endings(self, path: str) -> list[str]:
        """The extensions that complete a path. One is empty if the file exists as it is."""
        for root in self.roots:
            folder, stem = os.path.split(os.path.join(root, for_system(path)))
            if folder not in self._listings:
                self._listings[folder] = _list(folder)
            if found := self._listings[folder].get(stem):
                return found
        return []


def _list(folder: str) -> dict[str, list[str]]:
    stems: dict[str, list[str]] = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if has_suffix(entry.name):
                    stem, dot, suffix = entry.name.rpartition(".")
                    stems.setdefault(stem, []).append(dot + suffix)
                elif not entry.is_dir():
                    stems.setdefault(entry.name, []).append("")
    except (OSError, ValueError):  # the load of each image will say what is wrong
        pass
    return stems
