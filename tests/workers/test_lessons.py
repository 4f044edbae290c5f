"""Workers that are not persistent get the outcomes of earlier ones' trials."""

import io

import pytest
import torch
from PIL import Image
from torchvision import transforms as t

from dataloader import DataLoader
from dataloader.core import trials
from dataloader.core.extension import native
from tests.fusion.test_lazy_steps import photo
from tests.helpers import slow


class Trying:
    """Each sample says which trials its worker has run."""

    def __init__(self):
        self.transform = t.Compose([t.RandomResizedCrop(99), t.RandAugment(), t.ToTensor()])
        self.files = [photo(), photo(format="PNG")]
        self.tried = []

    def __len__(self):
        return 8

    def __getitem__(self, index):
        image = self.transform(Image.open(io.BytesIO(self.files[index % 2])).convert("RGB"))
        return image, " ".join(self.tried)

    def watch(self, worker):
        def run(trial, *args):
            self.tried += [trial._name] * (type(trial) is trials.Trial)
            return original(trial, *args)

        original = trials.Trial._run
        trials.Trial._run = run


@pytest.mark.parametrize("context", ["fork", slow("spawn")])
def test_a_loaders_later_workers_get_the_outcomes(context, untried, needs):
    def epoch(loader):
        torch.manual_seed(0)
        batches = list(loader)
        return torch.cat([images for images, _ in batches]), batches[-1][1][-1]

    def new_loader():
        options = {"worker_init_fn": dataset.watch, "multiprocessing_context": context}
        return DataLoader(dataset, 2, num_workers=1, **options)

    needs(native is not None, "the readers")
    dataset = Trying()
    loader = new_loader()
    first, tried = epoch(loader)
    second, tried_again = epoch(loader)
    assert "_verdict" in tried and not tried_again and torch.equal(first, second)
    assert loader.stats().fused_share == 1
    assert epoch(new_loader())[1] == tried  # Another loader's workers may be patched otherwise.
