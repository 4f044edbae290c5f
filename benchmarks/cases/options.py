"""What `seed=` and `backend="ray"` cost on the photos. The loaders take turns, epoch by epoch."""

import os
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import Table, in_own_process, rate, take_turns
from benchmarks.workloads import (
    BATCH,
    WORKERS,
    Files,
    count_images,
    given_works,
    our_loader,
    photo_steps,
)
from dataloader import DataLoader


@dataclass(frozen=True)
class Option:
    is_tuned: bool
    usual: dict
    added: dict


SEED = {"usual": {}, "added": {"seed": 0}}
RAY = {"usual": {"backend": "process"}, "added": {"backend": "ray"}}
OPTIONS = {
    "seed, tuned path": Option(is_tuned=True, **SEED),
    "seed, own dataset": Option(is_tuned=False, **SEED),
    "Ray against processes, tuned path": Option(is_tuned=True, **RAY),
    "Ray against processes, own dataset": Option(is_tuned=False, **RAY),
}


def make_loader(work, is_tuned, **options):
    if is_tuned:
        return our_loader(work, persistent_workers=True, **options)
    photos = Files(work, photo_steps(floats=True))
    return DataLoader(photos, BATCH, True, num_workers=WORKERS, persistent_workers=True, **options)


def measure(work, option, turns):
    # The loader starts a Ray of its own, which these keep quiet and on loopback.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with (
        make_loader(work, option.is_tuned, **option.usual) as before,
        make_loader(work, option.is_tuned, **option.usual | option.added) as after,
    ):
        count_images(before)
        count_images(after)
        assert after.stats().path == ("tuned" if option.is_tuned else "plain")
        contenders = {
            "without": partial(rate, partial(count_images, before)),
            "with": partial(rate, partial(count_images, after)),
        }
        return take_turns(contenders, turns)


def run(settings):
    table = Table("", "Images/s without", "With", "Ratio", "Middle half")
    with given_works(settings) as works:
        for title in settings.chosen(OPTIONS):
            option = OPTIONS[title]
            turns = 60 if option.is_tuned else 20  # A tuned epoch is short, and so varies more.
            rates = in_own_process(measure, works["photos"], option, settings.turns or turns)
            ratios = rates["with"].over(rates["without"])
            cells = [f"{figures.median:,.0f}" for figures in rates.values()]
            table.row(title, *cells, f"{ratios.median:.2f}", ratios.middle_half(".2f"))
