"""The digits workload into Paddle tensors, and `multiprocess_reader`, against Paddle's own."""

import argparse
import statistics
import sys

import numpy as np

from benchmarks.contenders import Files
from benchmarks.harness import in_own_process, median_rate
from benchmarks.workloads import BATCH, SIZE, WORKERS, Work, digit_bytes, plain_digit


def digits(index, who, floats="worker", **options):
    import paddle

    from dataloader import Preprocess
    from dataloader import paddle as ours

    if who == "dataloader":
        transform = Preprocess(SIZE, interpolation="lanczos", channels="bgr")
        io, images = ours, ours.ImageListDataset(index, transform=transform)
    else:
        load = plain_digit if floats == "worker" else digit_bytes
        io, images = paddle.io, Files(Work("digits", index), load)
    loader = io.DataLoader(images, batch_size=BATCH, shuffle=True, num_workers=WORKERS, **options)

    def epoch():
        for x, _ in loader:
            yield x if floats == "worker" else x.astype("float32").scale_(1 / 255)

    np.random.seed(0)
    sums = [x.numpy().sum(dtype="float64") for x in epoch()]
    expected = sum(plain_digit(path).sum(dtype="float64") for path in Work("", index).rows()[0])
    assert np.isclose(sum(sums), expected, rtol=1e-6)
    return median_rate(lambda: sum(x.shape[0] for x in epoch()))


def speed(index, who, setting):
    return digits(index, who, **setting)


def reader_speed(who, kind, use_pipe):
    import paddle

    from dataloader.paddle import reader

    count, sample = (5000, [1, 2, 3]) if kind == "small" else (300, np.ones((3, SIZE, SIZE), "f4"))
    # Paddle compares each sample with a string, which a bare array cannot take.
    readers = [lambda: ((sample, 0) for _ in range(count))] * WORKERS
    read = (reader if who == "dataloader" else paddle.reader).multiprocess_reader(readers, use_pipe)
    return median_rate(lambda: sum(1 for _ in read()))


SETTINGS = {
    "dataloader": [{"persistent_workers": True}, {}],
    "paddle": [
        {"floats": floats, "persistent_workers": persistent, "prefetch_factor": 2}
        for floats in ("worker", "loop")
        for persistent in (False, True)
    ]
    + [{"floats": "loop", "prefetch_factor": 4}],
}


def compare_loaders(arguments):
    entries = {who: [(setting, []) for setting in own] for who, own in SETTINGS.items()}
    for _ in range(arguments.rounds):
        for who, own in entries.items():
            for setting, rates in own:
                rates.append(in_own_process(speed, arguments.index, who, setting))
                print(f"{who} {setting}: {rates[-1]:,.0f}", file=sys.stderr)
            entries[who] = sorted(own, key=lambda entry: -statistics.median(entry[1]))[:2]
    best = {who: statistics.median(own[0][1]) for who, own in entries.items()}
    for who, ((setting, rates), *_) in entries.items():
        print(f"{who}: {best[who]:,.0f} images/s, {min(rates):,.0f} to {max(rates):,.0f} {setting}")
    print(f"ours is {best['dataloader'] / best['paddle']:.2f}x")


def compare_readers(arguments):
    # Paddle's pipes carry JSON, and so no arrays.
    for kind, pipe in (("small", True), ("small", False), ("image", False)):
        rounds = [
            [in_own_process(reader_speed, who, kind, pipe) for who in SETTINGS]
            for _ in range(arguments.rounds)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"multiprocess_reader, use_pipe={pipe}, {kind} samples/s: {ours:,.0f} against "
            f"{theirs:,.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", nargs="?", help="of the digits; without it only the readers run")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.index:
        compare_loaders(arguments)
    compare_readers(arguments)


if __name__ == "__main__":
    main()
