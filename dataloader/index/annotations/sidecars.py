"""Finding and reading the small files that YOLO and Pascal VOC keep for each image."""

import os
from pathlib import PurePath

from dataloader.core.messages import Option, option_error
from dataloader.storage.source import Source
from dataloader.storage.urls import joined, with_slashes

MOST_BYTES = 16 << 20  # One image's boxes take less, and so do a dataset's settings.

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "annotations")


class Sidecars:
    """Looks for a file with an image's name and another extension, in any letter case."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._listings: dict[str, dict[str, str]] = {}
        self._homes: dict[str, list[str]] = {}

    def of(self, image: str, suffix: str) -> str | None:
        folder, name = os.path.split(image)
        if folder not in self._homes:
            self._homes[folder] = [*counterparts(folder, IMAGE_FOLDERS, LABEL_FOLDERS), folder]
        wanted = os.path.splitext(name)[0] + suffix
        found = (self._listing(home).get(wanted) for home in self._homes[folder])
        return next(filter(None, found), None)

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self._listings:
            parts = map(os.path.splitext, self._source.list_files(folder))
            self._listings[folder] = {
                stem + suffix.lower(): os.path.join(folder, stem + suffix) for stem, suffix in parts
            }
        return self._listings[folder]


def counterparts(folder: str, own: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    """Put another name in the place of the last of `own` in a path, as `labels` for `images`."""
    names = [each for each in PurePath(folder).parts if each.lower() in own]
    if not names:
        return []
    before, _, after = f"{with_slashes(folder)}/".rpartition(f"/{names[-1]}/")
    spellings = [form for name in others for form in _spellings(name)]
    return [joined(f"{before}/", f"{name}/{after}".rstrip("/")) for name in spellings]


def _spellings(name: str) -> tuple[str, str]:
    return name, "JPEGImages" if name == "jpegimages" else name.capitalize()


def read_bytes(source: Source, file: str) -> bytes:
    try:
        with source.open(file) as opened:
            content = opened.read(MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror or error}") from None
    if len(content) > MOST_BYTES:
        raise ValueError(f"{file} has more than {MOST_BYTES:,} bytes")
    return content


def read_text(source: Source, file: str, encoding: str | None) -> str:
    try:
        return read_bytes(source, file).decode(encoding or "utf-8-sig")
    except UnicodeError:
        raise option_error(
            f"{file} is not {encoding or 'UTF-8'} text. Save it so, or pass its encoding, such as ",
            Option("encoding", "gbk"),
        ) from None
