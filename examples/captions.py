"""Loads images with their captions from JSON Lines, and turns each batch's texts into tokens."""

import tempfile

import torch
from draw_shapes import draw_shapes
from torch.nn.utils.rnn import pad_sequence

from dataloader import DataLoader, ImageListDataset, Preprocess


def tokenize(batch):
    """The tokens are bytes here. A real tokenizer also takes the whole tuple of texts."""
    images, texts = batch
    return images, pad_sequence([torch.tensor([*text.encode()]) for text in texts], True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        index = draw_shapes(folder) / "captions.jsonl"
        pairs = ImageListDataset(index, label="text", transform=Preprocess(64))
        # With several captions for each image, this keeps all of them on one side.
        train, val = pairs.split([0.9, 0.1], groups=pairs.paths)
        loader = DataLoader(train, 32, shuffle=True, num_workers=2, batch_transform=tokenize)
        images, tokens = next(iter(loader))
        text = bytes(tokens[0].tolist()).rstrip(b"\0").decode()
        print(f"{loader.stats().path} path, {len(images)} images, the first of {text}")
