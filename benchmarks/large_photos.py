"""Photos of 4000x3000 pixels, with `draft=True` and without it, against torch with the same work.

Each is a mosaic of 64 of the listed photos, saved as a phone would. Every other one is on its side.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import transforms as t

from benchmarks.own_code import same, seconds, take_turns
from benchmarks.styles import Rows
from benchmarks.workloads import MEAN, SIZE, STD, WORKERS
from dataloader import DataLoader, ImageListDataset, Preprocess, read_index

BATCH = 16
TILE = 500, 375
# Each has the size of the draft, torchvision's steps and ours.
RECIPES = {
    "The whole photo": (SIZE, [t.Resize((SIZE, SIZE))], {}),
    "Its centre": (256, [t.Resize(256), t.CenterCrop(SIZE)], {"resize": 256, "crop": "center"}),
}


def write_mosaics(index, folder, count):
    tiles = [Image.open(path).convert("RGB").resize(TILE) for path in read_index(index).paths[:256]]
    rng = np.random.default_rng(0)
    for number in range(count):
        mosaic, exif = Image.new("RGB", (8 * TILE[0], 8 * TILE[1])), Image.Exif()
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
    side, steps, ours = RECIPES[recipe]
    images = ImageListDataset(
        index, None, Preprocess(SIZE, **ours, mean=MEAN, std=STD, draft=draft)
    )
    transform = t.Compose([*steps, t.ToTensor(), t.Normalize(MEAN, STD, inplace=True)])
    by_hand = Drafted(list(images.paths), images.targets.tolist(), transform)
    by_hand.side = side if draft else None
    options = {"batch_size": BATCH, "num_workers": WORKERS, "persistent_workers": True}
    loaders = [torch.utils.data.DataLoader(by_hand, prefetch_factor=p, **options) for p in (2, 4)]
    loaders += [DataLoader(by_hand, **options), DataLoader(images, **options)]
    expected, *others = map(list, loaders)
    times = list(take_turns(loaders, seconds, turns).values())
    theirs = min(times[:2], key=statistics.median)
    cells = [recipe, "Yes" if draft else "No", f"{len(images) / statistics.median(theirs):.0f}"]
    for own in times[:1:-1]:
        low, median, high = statistics.quantiles(np.divide(theirs, own))
        cells.append(f"{median:.2f}x ({low:.2f} to {high:.2f})")
    return [*cells, "Equal" if all(same(each, expected) for each in others) else "DIFFERENT"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="a text file that lists photos")
    parser.add_argument("--photos", type=int, default=4 * BATCH)
    parser.add_argument("--turns", type=int, default=7)
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        index = write_mosaics(arguments.index, Path(folder), arguments.photos)
        sizes = [path.stat().st_size for path in Path(folder).glob("*.jpg")]
        print(f"{len(sizes)} files of {statistics.mean(sizes) / 1e6:.1f} MB\n")
        print("| Output | Draft | torch, images/s | Preprocess | torch's dataset | Batches |")
        print("|---" * 6 + "|")
        for draft in (True, False):
            for recipe in RECIPES:
                cells = measure(index, recipe, draft, arguments.turns)
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
