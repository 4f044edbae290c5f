"""What is too large is refused at once, with its size."""

import numpy as np
import pytest
import torch
from PIL import Image

from dataloader import DataLoader, DataLoaderError, ImageError, Loader, Preprocess
from dataloader.vision import ImageList
from dataloader.workers.transport import buffers
from tests.helpers import Made, values


@pytest.mark.parametrize("kernel", ["auto", "pillow"])
@pytest.mark.parametrize("crop", [None, "center"])
def test_a_resize_that_would_fill_the_memory(tmp_path, monkeypatch, kernel, crop):
    monkeypatch.setenv("DATALOADER_KERNEL", kernel)
    Image.new("RGB", (1, 30_000)).save(tmp_path / "thin.png")
    (tmp_path / "list.txt").write_text("thin.png 0\n")
    images = ImageList(tmp_path / "list.txt", transform=Preprocess(224, resize=256, crop=crop))
    with pytest.raises(ImageError, match=r"line 1.*thin.png.*256 x 7,680,000 pixels.*7\.9 GB"):
        list(Loader(images))


def test_a_preprocess_that_is_too_large():
    with pytest.raises(ValueError, match="100,000 x 100,000 pixels"):
        Preprocess(100_000)
    with pytest.raises(ValueError, match=r"resize.*100,000 x 100,000"):
        Preprocess(224, resize=100_000)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("backend", ["thread", "process"])
def test_a_batch_that_cannot_fit(index, monkeypatch, on_error, backend):
    monkeypatch.setattr(buffers, "total_memory", lambda: 1e9)
    options = {"on_error": on_error, "backend": backend, "num_workers": 1}
    with pytest.raises(DataLoaderError, match=r"7\.7 GB.*1\.0 GB.*batch_size"):
        list(Loader(ImageList(index, transform=Preprocess(8000)), 10, **options))
    only_first = Made(1000, lambda i: (torch.zeros(1).expand(10**6), 1 / (i == 0)))
    with pytest.raises(DataLoaderError, match=r"4\.0 GB"):
        list(DataLoader(only_first, 1000, **options))
    assert len(list(DataLoader(Made(1000, lambda i: np.zeros(1)), 10**9, **options))) == 1


def test_a_prefetch_that_no_epoch_bounds():
    loader = Loader(range(2), num_workers=2, prefetch_factor=10**12)
    assert values(loader) == [[0], [1]]
    loader.prefetch_factor = 10**6
    with pytest.raises(ValueError, match="2,000,000 batches"):
        loader.cycle()
    with pytest.raises(ValueError, match="at most 10,000"):
        iter(Loader(iter([1]), num_workers=1, prefetch_factor=10**6))
