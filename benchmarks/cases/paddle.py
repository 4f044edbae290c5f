"""The digits workload into Paddle tensors, and `multiprocess_reader`, against Paddle's own."""

from functools import partial

import numpy as np

from benchmarks.harness import Table, best_settings, in_own_process, median_rate, take_turns
from benchmarks.workloads import BATCH, SIZE, WORKERS, Files, Work, digit_bytes, plain_digit

SETTINGS = {
    "dataloader": [{"persistent_workers": True}, {}],
    "paddle": [
        {"floats": floats, "persistent_workers": persistent, "prefetch_factor": 2}
        for floats in ("worker", "loop")
        for persistent in (False, True)
    ]
    + [{"floats": "loop", "prefetch_factor": 4}],
}
# Paddle's pipes carry JSON, and so no arrays.
READERS = [
    {"kind": "small", "use_pipe": True},
    {"kind": "small", "use_pipe": False},
    {"kind": "image", "use_pipe": False},
]


def loader_speed(work, who, setting):
    import paddle

    from dataloader import Preprocess
    from dataloader import paddle as ours

    options = dict(setting)
    floats = options.pop("floats", "worker")
    if who == "dataloader":
        io = ours
        transform = Preprocess(SIZE, interpolation="lanczos", channels="bgr")
        images = ours.ImageListDataset(work.index, transform=transform)
    else:
        io = paddle.io
        images = Files(work, plain_digit if floats == "worker" else digit_bytes)
    loader = io.DataLoader(images, batch_size=BATCH, shuffle=True, num_workers=WORKERS, **options)

    def epoch():
        for x, _ in loader:
            yield x if floats == "worker" else x.astype("float32").scale_(1 / 255)

    np.random.seed(0)
    sums = [x.numpy().sum(dtype="float64") for x in epoch()]
    expected = sum(plain_digit(path).sum(dtype="float64") for path in work.rows().paths)
    assert np.isclose(sum(sums), expected, rtol=1e-6)
    return median_rate(lambda: sum(x.shape[0] for x in epoch()))


def reader_speed(who, setting):
    import paddle

    from dataloader.paddle import reader

    if setting["kind"] == "small":
        count = 5000
        sample = [1, 2, 3]
    else:
        count = 300
        sample = np.ones((3, SIZE, SIZE), "f4")
    # Paddle compares each sample with a string, which a bare array cannot take.
    readers = [lambda: ((sample, 0) for _ in range(count))] * WORKERS
    library = reader if who == "dataloader" else paddle.reader
    read = library.multiprocess_reader(readers, setting["use_pipe"])
    return median_rate(lambda: sum(1 for _ in read()))


def compare_loaders(work, turns):
    found = best_settings(partial(in_own_process, loader_speed, work), SETTINGS, turns)
    ours = found["dataloader"].rates.median
    table = Table("Loader", "Images/s", "Range", "Ours is", "Best setting")
    for who, best in found.items():
        rate = best.rates.median
        table.row(
            who, f"{rate:,.0f}", best.rates.range(",.0f"), f"{ours / rate:.2f}x", best.setting
        )


def compare_readers(turns):
    table = Table("multiprocess_reader, samples/s", "use_pipe", *SETTINGS)
    for setting in READERS:
        contenders = {who: partial(in_own_process, reader_speed, who, setting) for who in SETTINGS}
        rates = take_turns(contenders, turns)
        cells = [f"{figures.median:,.0f}" for figures in rates.values()]
        table.row(setting["kind"], setting["use_pipe"], *cells)


def run(settings):
    turns = settings.turns or 3
    if settings.digits:
        compare_loaders(Work("digits", settings.digits), turns)
    compare_readers(turns)
