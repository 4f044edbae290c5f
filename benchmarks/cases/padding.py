"""The share of padding in batches of sentences: buckets, a plain shuffle, and a plain sort."""

from itertools import combinations

import numpy as np

from dataloader.vision import BucketBatchSampler


def padding(lengths, batches):
    padded = sum(lengths[batch].max() * len(batch) for batch in batches)
    return 1 - sum(lengths[batch].sum() for batch in batches) / padded


def compare(name, lengths):
    print(f"{name}: {len(lengths):,} lengths, median {np.median(lengths):g}, most {lengths.max()}")
    mixed = np.random.default_rng(0).permutation(len(lengths))
    print(f"  shuffled, 64: {padding(lengths, np.array_split(mixed, len(mixed) // 64)):.1%}")
    in_order = list(BucketBatchSampler(lengths, 64, shuffle=False))
    print(f"  sorted, 64: {padding(lengths, in_order):.1%}")
    for limit in ({"batch_size": 64}, {"max_tokens": 4096}):
        sampler = BucketBatchSampler(lengths, **limit)
        epochs = [list(sampler) for _ in range(10)]
        pairs = combinations([set(map(frozenset, epoch)) for epoch in epochs], 2)
        shared = max(len(first & second) for first, second in pairs)
        print(
            f"  {limit}: at most {max(padding(lengths, epoch) for epoch in epochs):.1%}; "
            f"two of ten epochs share at most {shared} of {len(sampler):,} batches"
        )


def sentence_lengths(path):
    with open(path, "rb") as lines:
        lengths = [len(line.split()) for line in lines]
    return np.array([length for length in lengths if length])


def run(settings):
    rng = np.random.default_rng(0)
    for count in (10_000, 100_000):
        compare("log-normal", rng.lognormal(3, 0.7, count).astype(int) + 1)
    compare("Pareto", np.minimum((rng.pareto(2.5, 100_000) * 30).astype(int) + 3, 4096))
    for path in settings.texts:
        compare(path, sentence_lengths(path))
