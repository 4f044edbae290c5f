"""Runs a model over every image in a folder, and writes each prediction beside its file's name."""

import csv
import sys
import tempfile

from draw_shapes import draw_shapes

from dataloader import DataLoader, ImageListDataset, Preprocess


def model(images):
    """This stands in for a trained network, and picks the brightest channel."""
    return images.mean((2, 3)).argmax(1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        photos = draw_shapes(folder, 8) / "photos/blue"
        images = ImageListDataset(photos, transform=Preprocess(64), extra="path")
        output = csv.writer(sys.stdout)
        # A damaged file is left out with a warning, and the others keep their names.
        for x, paths in DataLoader(images, 64, num_workers=2, on_error="skip"):
            output.writerows(zip(paths, model(x).tolist(), strict=True))
