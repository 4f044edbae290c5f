"""Where the members of a tar file lie, and the samples that they form in WebDataset's layout."""

import posixpath
import zlib
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from dataloader.storage.sidecar import Offsets, narrowed, packed
from dataloader.storage.spans import MAX_MEMBER_BYTES, Content, Member, StoredFile, changed
from dataloader.storage.tar_headers import BLOCK, Extended, headers

PLACE = ("blocks", "sizes", "marks")  # These arrays say where a member lies.

MemberPosition = tuple[int, int, int]
Reached = Callable[[int], None]  # This is told how far a scan has got.

_FILES = b"0\x007"
_LINKS = b"12"
_SYMBOLIC = b"2"
_MOST_LINKS = 8


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "surrogateescape")


def _name(header: bytes, extended: Extended) -> str:
    if b"path" in extended:
        return _text(extended[b"path"])
    name = _text(header[:100])
    has_prefix = header[345] and header[257:263] == b"ustar\0"
    return f"{_text(header[345:500])}/{name}" if has_prefix else name


def _members(file: BinaryIO, size: int, reached: Reached) -> list[tuple[str, MemberPosition]]:
    """List each file's name and place. Links to files are followed."""
    members: list[tuple[str, MemberPosition]] = []
    places: dict[str, MemberPosition] = {}
    links: dict[str, str] = {}
    for at, length, header, extended in headers(file, size):
        reached(at)
        kind = header[156:157]
        name = _name(header, extended)
        if kind == b"S" or b"GNU.sparse.major" in extended or b"GNU.sparse.size" in extended:
            raise ValueError(f"has the sparse member {name}: pack it again without --sparse")
        if kind not in _FILES + _LINKS or name.endswith("/"):
            continue
        name = _plain(name)
        place = (at // BLOCK, length, _mark(header))
        if kind in _LINKS:
            target = _text(extended.get(b"linkpath", header[157:257]))
            if kind == _SYMBOLIC:
                links[name] = _plain(posixpath.join(posixpath.dirname(name), target))
            elif _plain(target) == name:  # GNU tar writes this for a file that is named twice.
                continue
            else:
                place = places.get(_plain(target), place)
        members.append((name, place))
        places[name] = place

    def followed(name: str, place: MemberPosition) -> MemberPosition:
        for _ in range(_MOST_LINKS):
            name = links.get(name, name)
        return places.get(name, place)  # A link to a file elsewhere stays an empty member.

    return [(name, followed(name, place) if name in links else place) for name, place in members]


def _mark(header: Content) -> int:
    return zlib.crc32(header) & 0xFFFF


def _plain(name: str) -> str:
    return posixpath.normpath(name).lstrip("/") if "./" in name or name[:1] == "/" else name


def scan(file: BinaryIO, size: int, reached: Reached) -> Offsets:
    """A sample is the members whose names agree up to the first dot. The rest is the extension."""
    members = _members(file, size, reached)
    extensions: dict[str, int] = {"": 0}  # Members that belong to no sample get this one.
    open_samples: dict[str, tuple[int, set[str]]] = {}
    samples = []
    kinds = []
    count = 0
    for name, _ in members:
        folder, _, base = name.rpartition("/")
        stem, _, extension = base.partition(".")
        top = name.partition("/")[0]
        is_metadata = not stem or top == "__MACOSX" or (top[:2] == top[-2:] == "__")
        extension = "" if is_metadata else extension.lower()
        number = 0
        if extension:
            key = f"{folder}/{stem}"
            if key not in open_samples or extension in open_samples[key][1]:
                open_samples[key] = (count, set())
                count = count + 1
            number, seen = open_samples[key]
            seen.add(extension)
        samples.append(number)
        kinds.append(extensions.setdefault(extension, len(extensions)))
    arrays = {
        **{key: narrowed([place[at] for _, place in members]) for at, key in enumerate(PLACE)},
        "samples": narrowed(samples),
        "extensions": narrowed(kinds),
        "names": packed([name for name, _ in members]),
    }
    return Offsets("tar", {"samples": count, "extensions": list(extensions)}, arrays)


def member(file: StoredFile, block: int, size: int, mark: int) -> Member:
    """The header is read too, as its mark shows whether the member is still there."""
    if size > MAX_MEMBER_BYTES:
        return Member.oversized(file, size)
    return Member((file, block * BLOCK, BLOCK + size), size, partial(_content, mark))


def _content(mark: int, data: Content) -> Content:
    view = memoryview(data)
    if _mark(view[:BLOCK]) != mark:
        raise changed()
    return view[BLOCK:]
