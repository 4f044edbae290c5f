"""Images listed in a text file, without a framework. This package never imports torch."""

from dataloader.vision.dataset import ImageList
from dataloader.vision.index import read_index
from dataloader.vision.preprocess import Preprocess

__all__ = ["ImageList", "Preprocess", "read_index"]
