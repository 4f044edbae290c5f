"""Images per second from an index file, for this library and its peers.

Every setting of every loader runs in a process of its own.
"""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from benchmarks import chart
from benchmarks.harness import Table, best_settings, in_own_process, median_rate
from benchmarks.peers import installed
from benchmarks.peers.images import CONTENDERS, torch_loader
from benchmarks.workloads import (
    BATCH,
    DESCRIPTIONS,
    SIZE,
    STD,
    WORKERS,
    count_images,
    given_works,
    plain_digit,
)
from dataloader import read_index


def as_array(images):
    return images.as_array() if hasattr(images, "as_array") else np.asarray(images)


def speed(work, name, setting):
    """The median of three epochs, after one that warms up and checks the batches."""
    epoch = CONTENDERS[name].make(work, **setting)
    seen = 0
    for images, _ in epoch():
        images = as_array(images)
        assert images.shape[1:] == (3, SIZE, SIZE) and images.dtype == np.float32, images.shape
        seen += len(images)
    assert 0 <= seen - len(read_index(work.index)) < BATCH, seen
    return median_rate(lambda: count_images(epoch()))


def difference(work, name, setting):
    """The largest distance from the plain code over all images, in 8-bit levels."""
    work = replace(work, shuffle=False)
    make = CONTENDERS[name].make
    epoch = make(work, **setting)
    if "cache" in setting:  # A twin warms the cache, so that this loader's seed is still to come.
        count_images(make(work, **setting)())
    if work.name == "digits":
        images = (image for batch, _ in epoch() for image in as_array(batch))
        pairs = zip(work.rows().paths, images, strict=False)
        return max(float(np.abs(image - plain_digit(path)).max()) for path, image in pairs) * 255
    import torch

    def seeded(start):
        torch.manual_seed(0)
        return iter(start())

    theirs = seeded(torch_loader(work, "worker", 2))
    expected = [next(theirs)]  # This draws its seed.
    pairs = zip(seeded(epoch), chain(expected, theirs), strict=True)
    return max(float((a[0] - b[0]).abs().max()) for a, b in pairs) * 255 * max(STD)


def describe_pixels(work, name, setting):
    if work.name == "digits" or name.startswith("dataloader"):
        levels = in_own_process(difference, work, name, setting)
        return f"off by up to {levels:.3g} levels" if levels else "equal"
    return "the reference" if name == "torch" else "its own crops"


def compare(work, names, turns):
    """Print the table, and return each loader's rates in its best setting."""
    able = [name for name in names if work.name == "photos" or CONTENDERS[name].reads_png]
    settings = {name: CONTENDERS[name].settings for name in able}
    found = best_settings(partial(in_own_process, speed, work), settings, turns)
    print(f"\n{work.name}: {DESCRIPTIONS[work.name]}")
    print(f"{len(read_index(work.index)):,} rows, batches of {BATCH}, {WORKERS} workers")
    table = Table("Loader", "Images/s", "Range", "Ours is", "Pixels", "Best setting")
    ours = found["dataloader"].rates.median
    for name, best in found.items():
        table.row(
            name,
            f"{best.rates.median:,.0f}",
            best.rates.range(",.0f"),
            f"{ours / best.rates.median:.2f}x",
            describe_pixels(work, name, best.setting),
            ", ".join(f"{key}={value}" for key, value in best.setting.items()),
        )
    return {name: best.rates for name, best in found.items()}


def run(settings):
    names = installed(CONTENDERS)
    with given_works(settings) as works:
        results = {name: compare(work, names, settings.turns or 3) for name, work in works.items()}
    if settings.charts:
        chart.draw_peers(results, f"{settings.charts}/peers.png")
