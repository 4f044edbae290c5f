"""Decode every image, and report bad rows and boxes, duplicates, classes and sizes."""

import argparse
import hashlib
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dataloader.cli import inputs
from dataloader.cli.clean import write_some_rows
from dataloader.cli.common import Findings
from dataloader.cli.flags import with_flags
from dataloader.cli.output import refuse_to_overwrite, replacing
from dataloader.core.errors import ImageError, IndexFileError
from dataloader.core.machine import count_cores
from dataloader.core.progress import progress
from dataloader.generic.loader import Loader
from dataloader.index.box_column import Boxes
from dataloader.index.columns import label_at
from dataloader.index.files import has_suffix
from dataloader.index.labels import Missing
from dataloader.index.read import read_rows, refuse_other_urls
from dataloader.index.result import Index
from dataloader.storage.folder import LOCAL_FILES
from dataloader.vision.image_list import ImageList
from dataloader.vision.shard_dataset import ShardDataset

_SHOWN = 20  # Each list shows this many entries, but all errors are shown.
_ROUNDING = 1  # A box may reach this many pixels beyond its image.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("--against", metavar="OTHER", help="find images that it lists too")
    parser.add_argument("--write-clean", metavar="FILE", help="write the good rows here")
    parser.add_argument("--keep-mode", action="store_true", help="accept images of any depth")
    parser.add_argument("--workers", type=int, default=count_cores())


class _GoodSample(NamedTuple):
    size: tuple[int, int]
    digest: bytes  # Images with equal pixels have the same.
    label: int | bytes | None  # Any label but a small integer comes as a digest.


def _describe_sample(
    load: Callable[[int], Any], row: int, with_label: bool
) -> _GoodSample | ImageError:
    try:
        sample = load(row)
    except ImageError as error:
        return error.with_traceback(None)
    image, label = sample if isinstance(sample, tuple) else (sample, None)
    digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()[:16]
    return _GoodSample(image.size, digest, label=_comparable(label) if with_label else None)


def _comparable(label: Any) -> int | bytes:
    if type(label) is int and label.bit_length() < 64:
        return label
    return hashlib.sha256(pickle.dumps(label)).digest()[:8]


class _ListInspection(ImageList):
    def __getitem__(self, row: int) -> Any:
        return _describe_sample(self._load_checked, row, with_label=False)

    def _load_checked(self, row: int) -> Any:
        sample = super().__getitem__(row)
        if not isinstance(self.targets, Boxes):
            return sample
        image, target = sample
        for box in target["boxes"].tolist():
            left, top, right, bottom = box
            if max(-left, -top, right - image.width, bottom - image.height) > _ROUNDING:
                path = self.paths[row]
                corners = ", ".join(f"{side:g}" for side in box)
                raise ImageError(
                    f"{self._index._place(row)}: the box {corners} reaches outside {path}, which "
                    f"is {image.width}x{image.height}",
                    index_file=self._index.file,
                    line=self._index.lines[row],
                    path=path,
                )
        return sample


class _ShardInspection(ShardDataset):
    def __getitem__(self, row: int) -> Any:
        return _describe_sample(super().__getitem__, row, with_label=True)


@dataclass
class _Inspected:
    images: inputs.Images
    index: Index
    bad: list[dict[str, Any]]
    good: list[int] = field(default_factory=list)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    copies: dict[bytes, list[int]] = field(default_factory=dict)  # Equal pixels share a key.

    @property
    def unit(self) -> str:
        return self.index._unit if isinstance(self.images, ImageList) else "sample"

    def lines(self, digest: bytes) -> list[int]:
        return [self.index.lines[row] for row in self.copies[digest]]

    def path(self, digest: bytes) -> str:
        return self.index.paths[self.copies[digest][0]]


def _problem(error: ImageError | IndexFileError) -> dict[str, Any]:
    text = with_flags(error)
    for unit in ("line", "record", "image"):
        text = text.removeprefix(f"{error.index_file}, {unit} {error.line}: ")
    return {
        "line": error.line,
        "path": getattr(error, "path", None),
        "error": text,
    }


def _inspect(given: list[str], arguments: argparse.Namespace) -> _Inspected:
    bad: list[dict[str, Any]] = []
    images: inputs.Images
    mode = None if arguments.keep_mode else "RGB"
    are_shards = inputs.are_shards(given)
    if are_shards:
        images = _ShardInspection(given, mode=mode, **inputs.shard_options(arguments))
    else:
        options = inputs.index_options(arguments)
        options["on_bad"] = lambda error: bad.append(_problem(error))
        rows, _ = read_rows(given[0], **options)
        refuse_other_urls(rows)
        images = _ListInspection(rows, mode=mode, **inputs.image_options(arguments))
    if arguments.write_clean:
        refuse_to_overwrite(arguments.write_clean, inputs.files_of(images))
    found = _Inspected(images, inputs.index_of(images), bad)
    labels = []
    with iter(Loader(images, 16, num_workers=arguments.workers, collate_fn=list)) as batches:
        for row, outcome in enumerate(progress(batches, len(images), "checking")):
            if isinstance(outcome, ImageError):
                in_shard = {"line": row, "error": with_flags(outcome)} if are_shards else {}
                bad.append(_problem(outcome) | in_shard)
            else:
                found.good.append(row)
                found.sizes[outcome.size] += 1
                found.copies.setdefault(outcome.digest, []).append(row)
            labels.append(0 if isinstance(outcome, ImageError) else outcome.label)
    if are_shards:
        are_numbers = all(type(label) is int for label in labels)
        found.index.targets = np.array(labels) if are_numbers else labels
    bad.sort(key=lambda problem: problem["line"])
    return found


def run(arguments: argparse.Namespace) -> Findings:
    clean = arguments.write_clean
    if clean:
        _check_output(clean, arguments)
    found = _inspect(arguments.inputs, arguments)
    index = found.index
    result = {
        "ok": not found.bad,
        "index": index.file,
        "rows": len(found.good) + len(found.bad),
        "good": len(found.good),
        "bad": found.bad,
        "duplicates": [
            {"path": found.path(d), "lines": found.lines(d), "labels_differ": _differ(index, rows)}
            for d, rows in found.copies.items()
            if len(rows) > 1
        ],
        "classes": _count_classes(found),
        "sizes": {f"{w}x{h}": count for (w, h), count in found.sizes.most_common()},
    }
    if found.unit != "line":
        result["unit"] = found.unit
    if arguments.against:
        other = _inspect([arguments.against], arguments)
        result |= _comparison(found, other)
    if clean:
        _write_clean(found, clean, arguments.missing)
        result["clean"] = clean
    return result


def _check_output(clean: str, arguments: argparse.Namespace) -> None:
    if inputs.are_shards(arguments.inputs):
        raise ValueError(
            "--write-clean is for an index file or a folder. For shards, use on_error='skip'"
        )
    refuse_to_overwrite(clean, [*arguments.inputs, arguments.against])
    # A row that cannot be read may name an image too.
    if os.path.exists(clean) and (has_suffix(clean) or has_suffix(os.path.realpath(clean))):
        raise ValueError(f"{clean} is an image: choose another name")


def _comparison(found: _Inspected, other: _Inspected) -> Findings:
    shared = [
        {
            "path": found.path(digest),
            "lines": found.lines(digest),
            "other_lines": other.lines(digest),
        }
        for digest in found.copies
        if digest in other.copies
    ]
    result = {
        "ok": not (found.bad or shared or other.bad),
        "against": other.index.file,
        "shared": shared,
        "other_bad": other.bad,
    }
    if other.unit != "line":
        result["other_unit"] = other.unit
    return result


def _write_clean(found: _Inspected, output: str, missing: Missing) -> None:
    with replacing(output) as file:
        write_some_rows(
            found.index,
            good=found.good,
            bad_lines={problem["line"] for problem in found.bad},
            file=file,
            output=output,
            missing=missing,
            is_loose=getattr(found.images, "_byte_source", None) is LOCAL_FILES,
        )


def _differ(index: Index, rows: list[int]) -> bool:
    return len({repr(label_at(index.targets, row)) for row in rows}) > 1


def _count_classes(found: _Inspected) -> dict[str, int] | None:
    targets = found.index.targets
    names = found.index.classes
    if found.index._has_tags and names is not None:
        return dict(zip(names, np.count_nonzero(targets[found.good], axis=0).tolist(), strict=True))
    if isinstance(targets, Boxes):
        shown = Counter(n for row in found.good for n in set(targets[row]["labels"].tolist()))
        return {names[label] if names else str(label): shown[label] for label in sorted(shown)}
    if not isinstance(targets, np.ndarray) or targets.ndim != 1 or targets.dtype.kind != "i":
        return None
    counts = Counter(targets[found.good].tolist())
    if names is not None:
        named = {name: counts.pop(number, 0) for number, name in enumerate(names)}
        return named | {f"(blank, {label})": count for label, count in counts.items()}
    return {str(label): counts[label] for label in sorted(counts)}


def describe(result: Findings) -> Iterator[str]:
    unit = result.get("unit", "line")
    other_unit = result.get("other_unit", "line")
    yield from _bad_rows(result["bad"], result["index"], unit)
    if "against" in result:
        yield from _bad_rows(result["other_bad"], result["against"], other_unit)
    yield f"{result['rows']:,} rows: {result['good']:,} good, {len(result['bad']):,} bad"
    classes = result["classes"]
    if classes:
        least = min(classes.values())
        most = max(classes.values())
        yield f"classes: {len(classes):,}, of {least:,} to {most:,} images"
        yield from _some([f"{name}: {count:,}" for name, count in classes.items()])
    sizes = result["sizes"]
    if sizes:
        by_area = sorted(sizes, key=lambda size: int(np.prod(list(map(int, size.split("x"))))))
        yield f"sizes: {len(sizes):,}, from {by_area[0]} to {by_area[-1]}"
        yield from _some([f"{size}: {count:,}" for size, count in sizes.items()], 5)
    yield f"images listed more than once: {len(result['duplicates']):,}"
    yield from _some([_duplicate(each, unit) for each in result["duplicates"]])
    if "shared" in result:
        yield f"images shared with {result['against']}: {len(result['shared']):,}"
        yield from _some(
            [
                f"{s['path']}: {_lines(s['lines'], unit)} here, "
                f"{_lines(s['other_lines'], other_unit)} there"
                for s in result["shared"]
            ]
        )
    if "clean" in result:
        yield f"wrote the good rows to {result['clean']}"


def _bad_rows(problems: list[dict[str, Any]], file: str, unit: str) -> Iterator[str]:
    for problem in problems:
        if unit == "sample":  # An error in a shard names its own place.
            yield problem["error"]
        else:
            yield f"{file}, {unit} {problem['line']}: {problem['error']}"


def _duplicate(found: dict[str, Any], unit: str) -> str:
    text = f"{found['path']}: {_lines(found['lines'], unit)}"
    return f"{text}, with different labels" if found["labels_differ"] else text


def _lines(numbers: list[int], unit: str) -> str:
    units = f"{unit}s" if len(numbers) > 1 else unit
    more = " and more" if len(numbers) > 8 else ""
    return f"{units} {', '.join(map(str, numbers[:8]))}{more}"


def _some(entries: list[str], limit: int = _SHOWN) -> Iterator[str]:
    yield from (f"  {entry}" for entry in entries[:limit])
    if len(entries) > limit:
        yield f"  and {len(entries) - limit:,} more, which --json lists"
