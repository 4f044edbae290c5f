"""Try worker settings on this machine, and print the best."""

import argparse
import time
from collections.abc import Iterator
from typing import Any

from dataloader.cli import common, inputs
from dataloader.cli.common import Findings
from dataloader.core.abilities import abilities_of
from dataloader.core.machine import count_cores
from dataloader.core.progress import progress
from dataloader.generic.loader import Loader
from dataloader.index.box_column import Boxes
from dataloader.vision import BlockShuffleSampler, Preprocess

_WORTH_IT = 1.05  # A costlier setting must be this much faster.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_arguments(parser)
    parser.add_argument("--batch-size", type=common.positive, default=64)
    parser.add_argument("--size", type=common.positive, default=224, help="of the output images")
    parser.add_argument("--augment", action="store_true", help="a random resized crop and a flip")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each setting")


def run(arguments: argparse.Namespace) -> Findings:
    if not 0 <= arguments.seconds < 1e6:
        raise ValueError(f"--seconds must be a duration, not {arguments.seconds}")
    steps: dict[str, Any] = {"crop": "random_resized", "flip": 0.5} if arguments.augment else {}
    images = inputs.open_images(arguments, Preprocess(arguments.size, **steps))
    cores = count_cores()
    counts = sorted({cores, 2 * cores, *(2**power for power in range(cores.bit_length()))})
    settings: list[dict[str, Any]] = [{"num_workers": 0}]
    settings += [{"num_workers": n, "backend": b} for n in counts for b in ("thread", "process")]
    # This run warms the file cache, so that the first setting does not pay for cold files.
    _rate(images, arguments, {"num_workers": cores})
    trials = [
        {**setting, "images_per_second": _rate(images, arguments, setting)}
        for setting in progress(([s] for s in settings), len(settings), "timing")
    ]
    top = max(trial["images_per_second"] for trial in trials)
    best = next(t for t in trials if t["images_per_second"] * _WORTH_IT >= top)
    order = (
        "shuffle=True"
        if abilities_of(images).row_groups() is None
        else "sampler=BlockShuffleSampler(images)"
    )
    code = f"batch_size={arguments.batch_size}, {order}, num_workers={best['num_workers']}"
    if best["num_workers"]:
        code += f", backend={best['backend']!r}, persistent_workers=True"
    return {"ok": True, "trials": trials, "best": best, "code": f"DataLoader(images, {code})"}


def _rate(images: inputs.Images, arguments: argparse.Namespace, setting: dict[str, Any]) -> float:
    sampler = None if abilities_of(images).row_groups() is None else BlockShuffleSampler(images)
    loader = Loader(images, arguments.batch_size, sampler is None, sampler, **setting)
    if isinstance(inputs.index_of(images).targets, Boxes):
        loader.collate_fn = list  # Images have different numbers of boxes.
    turn = max(setting["num_workers"], 1)  # Batches arrive in bursts of this many.

    def take(count: int) -> int:
        for _ in range(count):
            next(batches)
        return loader.stats().samples

    with loader.cycle() as batches:
        before = take(2 * turn)
        start = time.perf_counter()
        while True:
            after = take(turn)
            spent = time.perf_counter() - start
            if spent >= arguments.seconds:
                return (after - before) / spent


def describe(result: Findings) -> Iterator[str]:
    yield "workers  backend  images/s"
    for trial in result["trials"]:
        backend = trial.get("backend", "")
        rate = trial["images_per_second"]
        yield f"{trial['num_workers']:>7}  {backend:<7}  {rate:>8,.0f}"
    yield result["code"]
