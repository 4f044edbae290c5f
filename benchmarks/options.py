"""What `seed=` and `backend="ray"` cost on the photos. The loaders take turns, epoch by epoch."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.contenders import Files, our_loader, photo_steps
from benchmarks.harness import in_own_process, repeated
from benchmarks.scaling import rate
from benchmarks.workloads import BATCH, REPEATS, WORKERS, Work
from dataloader import DataLoader

# Whether the path is the tuned one, the options of the baseline, and what is added to them.
CASES = {
    "seed, tuned path": (True, {}, {"seed": 0}),
    "seed, own dataset": (False, {}, {"seed": 0}),
    "Ray against processes, tuned path": (True, {"backend": "process"}, {"backend": "ray"}),
    "Ray against processes, own dataset": (False, {"backend": "process"}, {"backend": "ray"}),
}
TURNS = {True: 60, False: 20}  # a tuned epoch is short, and so varies more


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
        turns = []
        for turn in range(TURNS[tuned]):
            rates = {loader: rate(loader) for loader in (before, after)[:: -1 if turn % 2 else 1]}
            turns.append((rates[before], rates[after]))
        return turns


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="of the photos")
    parser.add_argument("--only", default="", help="the cases with this in their name")
    arguments = parser.parse_args()
    print("| | Images/s without | With | Ratio | Middle half |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        index = repeated(arguments.index, REPEATS["photos"], Path(folder, "photos.txt"))
        for case in (case for case in CASES if arguments.only in case):
            turns = in_own_process(take_turns, index, case)
            before, after = map(statistics.median, zip(*turns, strict=True))
            low, ratio, high = statistics.quantiles(b / a for a, b in turns)
            spread = f"{low:.2f} to {high:.2f}"
            print(f"| {case} | {before:,.0f} | {after:,.0f} | {ratio:.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
