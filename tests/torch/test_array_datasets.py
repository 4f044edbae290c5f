"""torchvision's CIFAR and MNIST families take the tuned path, and give torch's batches."""

import numpy as np
import pytest
import torch
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from dataloader import DataLoader
from dataloader.core.extension import native
from dataloader.engine import frozen
from dataloader.translators.torchvision.draws import DirectDraws
from tests.helpers import resizes_bytes, slow
from tests.in_a_worker import facts

COUNT = 23


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the C extension")


def make(name, transform, **changes):
    """These are the attributes that the class reads from its files."""
    rng = np.random.default_rng(0)
    colour = rng.integers(0, 256, (COUNT, 3, 32, 32), np.uint8)
    grey = rng.integers(0, 256, (COUNT, 28, 28), np.uint8)
    labels = np.arange(COUNT) % 10
    held = {
        "CIFAR": {"data": colour.transpose(0, 2, 3, 1), "targets": labels.tolist()},
        "QMNIST": {
            "data": torch.tensor(grey),
            "targets": torch.tensor(labels).repeat(8, 1).T,
            "compat": True,
        },
        "MNIST": {"data": torch.tensor(grey), "targets": torch.tensor(labels)},
        "SVHN": {"data": colour, "labels": labels},
        "STL10": {"data": colour, "labels": labels.astype(np.uint8)},
        "USPS": {"data": grey, "targets": labels.tolist()},
    }
    dataset = object.__new__(getattr(datasets, name))
    vars(dataset).update(next(each for family, each in held.items() if family in name))
    vars(dataset).update({"transform": transform, "target_transform": None} | changes)
    return dataset


def usual(*steps):
    floats = [v1.ToTensor(), v1.Normalize([0.5], [0.25])]
    return v1.Compose([v1.RandomCrop(26, padding=4), v1.RandomHorizontalFlip(), *steps, *floats])


def compare(dataset, num_workers=2, **options):
    def epochs(loader):
        torch.manual_seed(0)
        return facts([*loader, *loader])

    options = {
        "batch_size": 5,
        "shuffle": "sampler" not in options,
        "num_workers": num_workers,
    } | options
    ours = DataLoader(dataset, **options)
    assert epochs(ours) == epochs(torch.utils.data.DataLoader(dataset, **options))
    return ours.stats()


NAMES = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "KMNIST",
    "EMNIST",
    "QMNIST",
    "SVHN",
    "STL10",
    "USPS",
]


@pytest.mark.parametrize("name", NAMES)
def test_each_family(name):
    stats = compare(make(name, usual()))
    assert (stats.path, stats.backend) == ("tuned", "thread")


RECIPES = {
    "bare": v1.ToTensor(),
    "resized": v1.Compose([v1.Resize(40), v1.CenterCrop(36), v1.ToTensor()]),
    "turned": usual(
        v1.RandomRotation(15, fill=9), v1.ColorJitter(0.3, 0.3), v1.Pad(2, padding_mode="reflect")
    ),
    "policy": usual(v1.RandAugment(), v1.AutoAugment(v1.AutoAugmentPolicy.CIFAR10)),
    "erased": v1.Compose([v1.ToTensor(), v1.RandomErasing(value="random")]),
    "v2": v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(20), v2.ToDtype(torch.float32, scale=True)]
    ),
}


@pytest.mark.parametrize("name", ["CIFAR10", "MNIST"])
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("num_workers", [0, slow(2)])
def test_each_recipe(name, recipe, num_workers):
    stats = compare(make(name, RECIPES[recipe]), num_workers)
    assert stats.path == "tuned" or (recipe == "v2" and not resizes_bytes())


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"sampler": [-1, 0, np.int64(3), torch.tensor(4), -COUNT]}, {}),
        ({"collate_fn": facts}, {}),
        ({}, {"target_transform": lambda label: label + float(torch.rand(()))}),
        ({}, {"targets": np.linspace(0, 9, COUNT)}),
    ],
    ids=["keys", "collate_fn", "target_transform", "labels"],
)
@pytest.mark.parametrize("name", ["CIFAR10", "MNIST"])
def test_the_users_own_parts(name, options, changes):
    assert compare(make(name, usual(), **changes), **options).path == "tuned"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("MNIST", {"transform": usual(v1.Grayscale(3))}),
        ("QMNIST", {"compat": False}),
        ("CIFAR10", {"targets": torch.arange(COUNT)}),
        ("CIFAR10", {"data": np.zeros((COUNT, 32, 32, 4), np.uint8)}),
        ("CIFAR10", {"data": list(np.zeros((COUNT, 32, 32, 3), np.uint8))}),
    ],
)
def test_anything_else_loads_as_written(name, changes):
    assert compare(make(name, **{"transform": usual()} | changes), 0).path != "tuned"


def test_a_change_between_epochs_counts():
    dataset = make("MNIST", v1.ToTensor())
    loader = DataLoader(dataset, COUNT, num_workers=1, persistent_workers=True)
    with loader:
        list(loader)
        dataset.data = torch.zeros_like(dataset.data)
        dataset.targets[:] = 7
        ((images, labels),) = loader
    assert not images.any() and set(labels.tolist()) == {7}


@pytest.mark.parametrize("name", ["CIFAR10", "MNIST", "SVHN"])
def test_a_change_during_a_loop_waits_for_the_next(name):
    def loop(library):
        dataset, found = make(name, v1.ToTensor()), []
        for batch in library(dataset, 2, num_workers=2):
            found.append(batch)
            dataset.data[:] = 0
            getattr(dataset, "labels", vars(dataset).get("targets"))[-1] = 7
        return facts(found)

    assert loop(DataLoader) == loop(torch.utils.data.DataLoader)


def test_many_images_get_processes_and_are_not_copied(monkeypatch):
    monkeypatch.setattr(frozen, "_MOST_COPIED_IMAGES", 1000)
    stats = compare(make("SVHN", usual()))
    assert (stats.path, stats.backend) == ("tuned", "process")


def test_the_global_generator_is_drawn_from_a_batch_at_a_time(monkeypatch):
    dataset = make("CIFAR10", usual())
    compare(dataset, num_workers=0)
    monkeypatch.delattr(DirectDraws, "below")
    compare(torch.utils.data.ConcatDataset([dataset] * 20), num_workers=0)


@pytest.mark.parametrize("name", ["CIFAR10", "MNIST"])
def test_errors_keep_their_types(name):
    dataset = make(name, usual())
    with pytest.raises(IndexError, match=f"index {COUNT} is out of bounds"):
        list(DataLoader(dataset, 2, sampler=[0, COUNT]))
    with pytest.raises(ValueError):
        list(DataLoader(make(name, v1.Compose([v1.RandomCrop(99), v1.ToTensor()])), 2))
