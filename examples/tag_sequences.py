"""Feeds sentences of different lengths to a Paddle tagger that takes its tokens twice.

The batches are the same with any number of workers. Needs the `paddle` extra.
"""

import numpy as np
import paddle
from paddle import nn

from dataloader.paddle import DataLoader, Dataset

WORDS, TAGS = 30, 3


class Sentences(Dataset):
    def __len__(self):
        return 512

    def __getitem__(self, index):
        rng = np.random.default_rng(index)
        tokens = rng.integers(1, WORDS, rng.integers(3, 20))
        return tokens, tokens % TAGS


def pad(samples):
    longest = max(len(tokens) for tokens, _ in samples)
    tokens = np.zeros((len(samples), longest), "int64")
    tags = np.full_like(tokens, -100)
    for row, (words, labels) in enumerate(samples):
        tokens[row, : len(words)], tags[row, : len(words)] = words, labels
    return tokens, tokens, tags


class Tagger(nn.Layer):
    """One input goes to a fixed embedding, and the other to one that learns."""

    def __init__(self):
        super().__init__()
        self.fixed, self.learnt = nn.Embedding(WORDS, 8), nn.Embedding(WORDS, 8)
        self.fixed.weight.stop_gradient = True
        self.out = nn.Linear(16, TAGS)

    def forward(self, first, second):
        return self.out(paddle.concat([self.fixed(first), self.learnt(second)], axis=-1))


def epoch(num_workers):
    np.random.seed(0)
    order = paddle.io.BatchSampler(Sentences(), shuffle=True, batch_size=16)
    return DataLoader(
        Sentences(), batch_sampler=list(order), collate_fn=pad, num_workers=num_workers
    )


if __name__ == "__main__":
    runs = [[[field.tolist() for field in batch] for batch in epoch(n)] for n in (0, 1, 4)]
    assert runs[0] == runs[1] == runs[2]
    print("identical batches with 0, 1 and 4 workers")

    paddle.seed(0)
    model = Tagger()
    optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters())
    for first, second, tags in epoch(2):
        scores = model(first, second)
        nn.functional.cross_entropy(scores, tags).backward()
        optimizer.step()
        optimizer.clear_grad()
    accuracy = (scores.argmax(-1) == tags).sum().item() / (tags >= 0).sum().item()
    print(f"last batch: accuracy {accuracy:.0%}")
