"""Sources of unknown length, whose samples say where they are from."""

import random
from functools import partial
from itertools import islice

import numpy as np

import dataloader

opened = []  # This lists the sources that this process has opened.


def read(number, length):
    opened.append(number)
    yield from range(1000 * number, 1000 * number + length)


def files(*lengths):
    return [partial(read, number, length) for number, length in enumerate(lengths)]


def everything(*lengths):
    return [1000 * number + at for number, length in enumerate(lengths) for at in range(length)]


def read_with_noise(number, length):
    """It shuffles itself, and draws for each sample in two ways."""
    samples = list(read(number, length))
    random.shuffle(samples)
    for sample in samples:
        yield np.array([sample, np.random.randint(10**6), dataloader.rng().integers(10**6)])


def flat(batches):
    return [sample for batch in batches for sample in batch.tolist()]


def stopped_and_resumed(make, stop, epochs):
    """Return the epochs of a run that a new loader takes over after `stop` batches of epoch 1."""
    loader = make()
    seen = [flat(loader)]
    with iter(loader) as batches:
        head = flat(islice(batches, stop))
    state = loader.state_dict()
    loader.close()
    with make() as loader:
        loader.load_state_dict(state)
        seen.append(head + flat(loader))
        return seen + [flat(loader) for _ in range(epochs - 2)]
