"""Photos of 4000x3000 pixels, with `draft=True` and without it, against torch with the same work.

Each is a mosaic of 64 of the listed photos, saved as a phone would. Every other one is on its side.
"""

import statistics
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms as t

from benchmarks.equality import same, verdict
from benchmarks.harness import Table, epoch_seconds, take_turns
from benchmarks.styles import Rows
from benchmarks.workloads import MEAN, SIZE, STD, WORKERS
from dataloader import DataLoader, ImageListDataset, Preprocess, read_index

BATCH = 16
TILE = (500, 375)


@dataclass(frozen=True)
class Recipe:
    draft_side: int
    steps: list
    preprocess: dict


RECIPES = {
    "The whole photo": Recipe(draft_side=SIZE, steps=[t.Resize((SIZE, SIZE))], preprocess={}),
    "Its centre": Recipe(
        draft_side=256,
        steps=[t.Resize(256), t.CenterCrop(SIZE)],
        preprocess={"resize": 256, "crop": "center"},
    ),
}


def write_mosaics(index, folder, count):
    tiles = [Image.open(path).convert("RGB").resize(TILE) for path in read_index(index).paths[:256]]
    rng = np.random.default_rng(0)
    for number in range(count):
        mosaic = Image.new("RGB", (8 * TILE[0], 8 * TILE[1]))
        exif = Image.Exif()
        for at, tile in enumerate(rng.integers(len(tiles), size=64)):
            mosaic.paste(tiles[tile], (at % 8 * TILE[0], at // 8 * TILE[1]))
        exif[274] = 6 if number % 2 else 1
        mosaic.save(folder / f"{number}.jpg", quality=90, exif=exif)
    (folder / "index.txt").write_text("".join(f"{number}.jpg 0\n" for number in range(count)))
    return folder / "index.txt"


class Drafted(Rows):
    side = None

    def __getitem__(self, row):
        image = Image.open(self.paths[row])
        if self.side:
            image.draft("RGB", (self.side, self.side))
        ImageOps.exif_transpose(image, in_place=True)
        return self.transform(image), self.labels[row]


def measure(index, recipe, draft, turns):
    """Return the cells of the figures."""
    preprocess = Preprocess(SIZE, **recipe.preprocess, mean=MEAN, std=STD, draft=draft)
    images = ImageListDataset(index, transform=preprocess)
    transform = t.Compose([*recipe.steps, t.ToTensor(), t.Normalize(MEAN, STD, inplace=True)])
    by_hand = Drafted(list(images.paths), images.targets.tolist(), transform)
    by_hand.side = recipe.draft_side if draft else None
    options = {"batch_size": BATCH, "num_workers": WORKERS, "persistent_workers": True}
    loaders = {
        "torch, 2": torch.utils.data.DataLoader(by_hand, prefetch_factor=2, **options),
        "torch, 4": torch.utils.data.DataLoader(by_hand, prefetch_factor=4, **options),
        "torch's dataset": DataLoader(by_hand, **options),
        "Preprocess": DataLoader(images, **options),
    }
    expected, *others = map(list, loaders.values())
    contenders = {name: partial(epoch_seconds, loader) for name, loader in loaders.items()}
    seconds = take_turns(contenders, turns)
    theirs = min(seconds["torch, 2"], seconds["torch, 4"], key=lambda each: each.median)
    return [
        f"{len(images) / theirs.median:.0f}",
        theirs.over(seconds["Preprocess"]).with_middle_half(".2f", "x"),
        theirs.over(seconds["torch's dataset"]).with_middle_half(".2f", "x"),
        verdict(all(same(each, expected) for each in others)),
    ]


def run(settings):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        index = write_mosaics(settings.photos, Path(folder), settings.rows or 4 * BATCH)
        sizes = [path.stat().st_size for path in Path(folder).glob("*.jpg")]
        print(f"{len(sizes)} files of {statistics.mean(sizes) / 1e6:.1f} MB")
        table = Table(
            "Output", "Draft", "torch, images/s", "Preprocess", "torch's dataset", "Batches"
        )
        for draft in (True, False):
            for title in settings.chosen(RECIPES):
                cells = measure(index, RECIPES[title], draft, settings.turns or 7)
                table.row(title, "Yes" if draft else "No", *cells)
