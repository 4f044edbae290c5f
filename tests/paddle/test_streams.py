"""Sharded streams and mixtures in the Paddle front."""

import os
import socket
import subprocess
import sys
import textwrap

import numpy as np
import paddle
import pytest

from dataloader import Loader, vision
from dataloader import paddle as ours
from tests.helpers import REPO, python_path
from tests.paddle.reference import apart
from tests.streams.sources import files, flat, stopped_and_resumed


class ShardsItself(paddle.io.IterableDataset):
    def __iter__(self):
        info = paddle.io.get_worker_info()
        return iter(np.arange(12) if info is None else np.arange(info.id, 12, info.num_workers))


def stream(home):
    return home.ShardedStream([*files(31, 2, 9), ShardsItself()], shuffle=4, num_replicas=2, rank=1)


DATASETS = {
    "stream": stream,
    "mixture": lambda home: home.MixedDataset(
        [range(50), home.SharedList([99])], [3, 1], length=20
    ),
    "both": lambda home: home.MixedDataset([stream(home), [9000]], [3, 1], length=40),
}


@pytest.mark.parametrize("name", DATASETS)
def test_it_gives_the_numpy_fronts_samples_and_resumes(name):
    numpy = Loader(DATASETS[name](vision), 3, num_workers=2)
    expected = [flat(numpy) for _ in range(3)]

    def make():
        return ours.DataLoader(DATASETS[name](ours), batch_size=3, num_workers=2)

    assert stopped_and_resumed(make, 3, epochs=3) == expected


def test_paddles_own_loader_takes_a_stream():
    def samples():
        return flat(paddle.io.DataLoader(ours.ShardedStream([ShardsItself()]), num_workers=2))

    assert sorted(apart(samples)) == list(range(12))


@pytest.mark.timeout(300)
def test_two_real_ranks_take_equally_many_steps(tmp_path):
    script = """
        import paddle
        from dataloader.paddle import DataLoader, ShardedStream
        from tests.streams import sources
        paddle.distributed.init_parallel_env()
        stream = ShardedStream(sources.files(20, 2, 20, 3))
        for batch in DataLoader(stream, batch_size=4):
            paddle.distributed.all_reduce(paddle.ones([1]))
        print("opened", sources.opened, flush=True)
        paddle.distributed.barrier()
    """
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        ends = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    shared = {
        "PYTHONPATH": python_path(REPO),
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(ends),
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", textwrap.dedent(script)],
            env={
                **os.environ,
                **shared,
                "PADDLE_TRAINER_ID": str(rank),
                "PADDLE_CURRENT_ENDPOINT": end,
            },
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, end in enumerate(ends)
    ]
    try:
        outputs = [each.communicate(timeout=200)[0] for each in ranks]
    finally:
        for each in ranks:
            each.kill()
            each.wait()
    assert "opened [0, 2]\n" in outputs[0] and "opened [1, 3, 0, 2]\n" in outputs[1]
