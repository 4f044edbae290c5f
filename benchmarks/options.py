"""What `seed=` and `backend="ray"` cost on the photos. The loaders take turns, epoch by epoch."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.contenders import Files, our_loader, photo_steps
from benchmarks.harness import in_own_process, repeated
from benchmarks.scaling import TURNS, rate
from benchmarks.workloads import BATCH, REPEATS, WORKERS, Work
from dataloader import DataLoader

# Whether the path is the tuned one, the options of the baseline, and what is added to them.
CASES = {
    "seed, tuned path": (True, {}, {"seed": 0}),
    "seed, own dataset": (False, {}, {"seed": 0}),
    "Ray against processes, tuned path": (True, {"backend": "process"}, {"backend": "ray"}),
    "Ray against processes, own dataset": (False, {"backend": "process"}, {"backend": "ray"}),
}


def make_loader(work, tuned, **options):
    if tuned:
        return our_loader(work, persistent_workers=True, **options)
    photos = Files(work, photo_steps(floats=True))
    return DataLoader(photos, BATCH, True, num_workers=WORKERS, persistent_workers=True, **options)


def take_turns(index, case):
    (tuned, usual, added), work = CASES[case], Work("photos", index)
    with (
        make_loader(work, tuned, **usual) as before,
        make_loader(work, tuned, **usual | added) as after,
    ):
        rate(before), rate(after)
        assert after.stats().path == ("tuned" if tuned else "plain")
        return [(rate(before), rate(after)) for _ in range(TURNS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="of the photos")
    index = parser.parse_args().index
    print("| | Images/s without | With | Ratio | Range |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        index = repeated(index, REPEATS["photos"], Path(folder, "photos.txt"))
        for case in CASES:
            turns = in_own_process(take_turns, index, case)
            before, after = map(statistics.median, zip(*turns, strict=True))
            ratios = [b / a for a, b in turns]
            print(
                f"| {case} | {before:,.0f} | {after:,.0f} | {statistics.median(ratios):.3f} | "
                f"{min(ratios):.2f} to {max(ratios):.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
