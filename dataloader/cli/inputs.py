"""The images that a command is given: a folder, an index file with its root, or shards."""

import argparse
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from dataloader.core.rows import Rows
from dataloader.index import folder
from dataloader.index.columns import Paths
from dataloader.index.files import has_suffix
from dataloader.index.result import Index
from dataloader.storage.archive import ArchiveSource
from dataloader.storage.urls import shown
from dataloader.vision import ImageList, ShardDataset

Images = ImageList | ShardDataset

_INDEX_OPTIONS = ("root", "classes", "header", "encoding", "missing")
_SHARD = re.compile(r"\.(parquet|tgz|tar(\.\w{2,4})?)$", re.IGNORECASE)


def _number_or_name(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _option(text: str) -> tuple[str, Any]:
    key, mark, value = text.partition("=")
    if not mark:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    with suppress(ValueError):
        if value.lower() in ("true", "false") or value[:1] == "{":
            return key, json.loads(value if value[:1] == "{" else value.lower())
    return key, value


def _integers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def _lines_in(file: str) -> list[str]:
    try:
        with open(file, encoding="utf-8-sig") as lines:
            return [line.rstrip("\n") for line in lines if line.strip()]
    except (OSError, UnicodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {file!r}: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INDEX",
        help="a folder of images, a file that lists them, or .tar or .parquet shards",
    )
    add_index_arguments(parser)
    parser.add_argument("--image", help="in shards, the image's extension or column")
    parser.add_argument("--no-exif", dest="exif", action="store_false", help="do not turn photos")
    parser.add_argument(
        "--exif",
        choices=["each"],
        default=True,
        help="turn an image and its mask each by its own orientation",
    )
    parser.add_argument(
        "--alpha",
        choices=["white", "drop"],
        default="white",
        help="lay transparent pixels on white, or ignore their alpha",
    )
    parser.add_argument(
        "--mask-values",
        type=_integers,
        metavar="0,255",
        help="the values that masks in a lossy format were meant to have",
    )


def add_index_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root", help="the folder, archive or URL that its paths start from")
    parser.add_argument(
        "--label",
        action="append",
        help="auto, int, float, vector, class, tags, text, image, boxes, xyxy, xywh, cxcywh, none, "
        "a column or a member's extension; repeat for several",
    )
    parser.add_argument(
        "--classes", type=_lines_in, metavar="FILE", help="it has the name of a class on each line"
    )
    parser.add_argument("--header", action=argparse.BooleanOptionalAction)
    parser.add_argument("--encoding")
    parser.add_argument("--missing", type=_number_or_name, help="what a blank label stands for")
    parser.add_argument(
        "--storage-option",
        action="append",
        type=_option,
        metavar="KEY=VALUE",
        help="for fsspec, such as anon=true or endpoint_url=URL; repeat for several",
    )


def are_shards(inputs: Sequence[str]) -> bool:
    if all(map(_names_shards, inputs)):
        return True
    if len(inputs) > 1:
        raise ValueError(
            "name one folder of images or one index file, or shards that all end in .tar or "
            ".parquet"
        )
    return False


def _names_shards(address: str) -> bool:
    path = os.path.expanduser(address)
    if not os.path.isdir(path):
        return bool(_SHARD.search(shown(address)))
    shards = sum(bool(_SHARD.search(entry.name)) for entry in folder.visible(path))
    # Images may lie beside the archive that they came from, and shards beside a picture of them.
    images = islice(filter(has_suffix, folder.files_below(path)), shards + 1)
    return bool(shards) and len(list(images)) <= shards


def _shared_options(arguments: argparse.Namespace) -> dict[str, Any]:
    labels = arguments.label or ["auto"]
    label = labels[0] if len(labels) == 1 else labels
    return {"label": label, "storage_options": dict(arguments.storage_option or ())}


def index_options(arguments: argparse.Namespace) -> dict[str, Any]:
    if getattr(arguments, "image", None) is not None:
        raise ValueError("--image is for shards, and not for an index file")
    own = {name: getattr(arguments, name) for name in _INDEX_OPTIONS}
    return _shared_options(arguments) | own


def image_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"exif": arguments.exif, "mask_values": arguments.mask_values, "alpha": arguments.alpha}


def shard_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = [name for name in (*_INDEX_OPTIONS, "mask_values") if vars(arguments)[name] is not None]
    if arguments.exif is not True:
        given.append("exif" if arguments.exif else "no-exif")
    if given:
        raise ValueError(f"--{given[0].replace('_', '-')} is for an index file, and not for shards")
    options = _shared_options(arguments) | {"image": arguments.image, "alpha": arguments.alpha}
    if options["label"] in ("auto", "none"):
        options["label"] = None if options["label"] == "auto" else False
    return options


def open_images(arguments: argparse.Namespace, transform: Any) -> Images:
    if are_shards(arguments.inputs):
        return ShardDataset(arguments.inputs, transform, **shard_options(arguments))
    options = index_options(arguments) | image_options(arguments)
    return ImageList(arguments.inputs[0], transform=transform, **options)


def index_of(images: Images) -> Index:
    """Shards have no lines, so the numbers of their samples stand in."""
    if isinstance(images, ImageList):
        return images._index
    return Index(
        file=images._table.title,
        root="",
        paths=_Places(images),
        targets=None,
        lines=range(len(images)),
        classes=images.classes,
    )


class _Places(Rows[str]):
    def __init__(self, shards: ShardDataset) -> None:
        self._table = shards._table

    def __len__(self) -> int:
        return len(self._table)

    def _row(self, row: int) -> str:
        return str(self._table.paths([row])[0])


def files_of(images: Images) -> Iterator[str]:
    """Name the files that no output may replace."""
    if isinstance(images, ShardDataset):
        yield from (file.address for file in images._table.files)
    elif isinstance(images._byte_source, ArchiveSource):
        yield images._byte_source.file.address
    else:
        yield from images.paths
        yield from images.targets if isinstance(images.targets, Paths) else ()
