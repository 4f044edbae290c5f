"""Images listed in a text file, without a framework. This package never imports torch."""

from dataloader.vision.dataset import ImageList
from dataloader.vision.fusion import fuse
from dataloader.vision.index import read_index
from dataloader.vision.lazy.files import open_image
from dataloader.vision.preprocess import Preprocess

__all__ = ["ImageList", "Preprocess", "fuse", "open_image", "read_index"]
