"""Datasets and options that change after the loader is made."""

import copy
import weakref
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torchvision import transforms as t

from dataloader import (
    ConcatDataset,
    DataLoader,
    ImageListDataset,
    Preprocess,
    StackDataset,
    Subset,
    TensorDataset,
)
from dataloader.engine import frozen
from tests.helpers import Holder, Made, children, values

PERSISTENT = {"num_workers": 1, "persistent_workers": True, "backend": "process"}


def steps(size):
    return t.Compose([t.Resize((size, size)), t.ColorJitter(0), t.ToTensor()])


CHANGES = {
    "a new transform": lambda data: setattr(data, "transform", steps(6)),
    "a Preprocess": lambda data: setattr(data, "transform", Preprocess(5)),
    "a step's size": lambda data: setattr(data.transform.transforms[0], "size", (6, 6)),
    "one more step": lambda data: data.transform.transforms.append(t.CenterCrop(2)),
    "new targets": lambda data: setattr(data, "targets", [7] * 10),
    "one target": lambda data: data.targets.__setitem__(3, 7),
    "a lookup": lambda data: setattr(data, "target_transform", dict.fromkeys(range(10), 1).get),
    "a target_transform": lambda data: setattr(data, "target_transform", lambda y: -y),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("wrap", [lambda data: ConcatDataset([Subset(data, range(10))]), Holder])
def test_changes_to_an_image_list_reach_persistent_workers(index, change, wrap):
    def epoch(loader):
        return [(x.shape, y.tolist()) for x, y in loader]

    images = ImageListDataset(index, transform=steps(4))
    with DataLoader(wrap(images), 5, **PERSISTENT) as loader:
        before, workers = epoch(loader), children()
        assert epoch(loader) == before and children() == workers
        CHANGES[change](images)
        assert epoch(loader) == epoch(DataLoader(images, 5)) != before


@pytest.mark.parametrize("size", [0, 10, 500])
def test_a_change_to_a_lookup_table_arrives(index, size):
    table = dict.fromkeys(range(size, 0, -1), 0)
    images = ImageListDataset(index, None, Preprocess(2), lambda y: table.get(y, 0))
    with DataLoader(images, 10, **PERSISTENT) as loader:
        list(loader)
        table[9] = 1
        assert [y.sum() for _, y in loader] == [1]


def test_a_label_that_is_corrected_behind_a_tensor_arrives():
    labels = np.zeros(5000)
    with DataLoader(TensorDataset(torch.from_numpy(labels)), 5000, **PERSISTENT) as loader:
        list(loader)
        labels[7] = 1
        assert [y.sum() for (y,) in loader] == [1]


def test_changes_to_our_other_datasets_arrive():
    rows = TensorDataset(torch.arange(4))
    with DataLoader(part := Subset(rows, [0, 1]), 4, **PERSISTENT) as loader:
        assert [x.tolist() for (x,) in loader] == [[0, 1]]
        part.indices[1] = 3
        assert [x.tolist() for (x,) in loader] == [[0, 3]]
        rows.tensors[0][3] = 9
        assert [x.tolist() for (x,) in loader] == [[0, 9]]


def test_new_workers_leave_the_order_as_torch_has_it():
    def orders(kind):
        torch.manual_seed(0)
        rows = TensorDataset(torch.arange(8))
        loader = kind(rows, 8, True, num_workers=1, persistent_workers=True, collate_fn=list)
        found = []
        for _ in range(3):
            found += [[int(x) % 8 for (x,) in batch] for batch in loader]
            rows.tensors = (rows.tensors[0] + 8,)
        return found

    assert orders(DataLoader) == orders(torch.utils.data.DataLoader)


class Own:
    size = 4

    def __init__(self):
        self.transform, self.targets, self.weights = steps(4), np.arange(3), np.ones(3)
        self.file, self.cache, self.tensor = None, [], torch.zeros(1)
        self.shared, self.settings = torch.zeros(1).share_memory_(), {"lr": 1, "crop": 1}
        self.images = [None]
        self.args = SimpleNamespace(lr=1, scale=1)

    def set_epoch(self, epoch):
        self.size = 4 + epoch

    def __len__(self):
        return 1

    def __getitem__(self, index):
        self.file = self.file or "opened"
        self.images[index] = object()
        self.cache.append((self.transform, self.targets, self.shared, self.tensor))
        return self.size * self.settings["crop"] * self.args.scale


@pytest.mark.parametrize("both", [False, True])
def test_set_epoch_reaches_through_wrappers(both):
    part = torch.utils.data.Subset(data := Own(), [0])
    with DataLoader(StackDataset(ConcatDataset([part, part])), 2, **PERSISTENT) as loader:
        for epoch in range(3):
            if both:
                data.set_epoch(epoch)
            loader.set_epoch(epoch)
            assert [x.tolist() for (x,) in loader] == [[4 + epoch] * 2]


def test_needless_changes_do_no_harm():
    with DataLoader(data := Own(), **PERSISTENT) as loader:
        list(loader)
        workers = children()
        data[0], data.shared.add_(1), data.settings.update(lr=2), data.tensor.share_memory_()
        data.weights, data.args.lr = np.zeros(3), 2
        data.transform, data.loader = steps(4), loader
        assert values(loader) == [[4]] and children() == workers


def test_a_model_whose_method_is_the_transform(index):
    class Model(torch.nn.Linear):
        size = 4

        def transform(self, image):
            return steps(self.size)(image)

    model = Model(2, 2)
    with DataLoader(ImageListDataset(index, transform=model.transform), 10, **PERSISTENT) as loader:
        list(loader)
        workers, model.accuracy = children(), 0.5
        model.eval().weight.data.add_(1)
        assert list(loader) and children() == workers
        model.size = 6
        assert [x.shape[-1] for x, _ in loader] == [6]


@pytest.mark.parametrize("seed", [None, 0])
def test_odd_attributes_keep_no_loop_from_starting(seed):
    class Unhashable(type):
        def __eq__(cls, other):
            return cls is other

    class Lazy:
        __class__ = property(lambda self: 1 / 0)

    class Odd(Made):
        def __getitem__(self, index):
            return len([self.dead, self.mock, self.lazy, self.unhashable])

    data = Odd(1, None)
    data.dead, data.mock = weakref.proxy(Lazy()), mock.MagicMock(spec=dict)
    data.lazy, data.unhashable = Lazy(), Unhashable("Thing", (), {})()
    with DataLoader(data, seed=seed, **PERSISTENT) as loader:
        assert values(loader) == values(loader) == [[4]]


@pytest.mark.parametrize("options", [{}, PERSISTENT])
def test_options_that_are_set_later(options):
    with DataLoader(Made(3, lambda i: 6 // i + torch.rand(1).item()), 3, **options) as loader:
        with pytest.raises(ZeroDivisionError):
            list(loader)
        loader.on_error, loader.seed, loader.batch_transform = "skip", 3, torch.neg
        later = {"on_error": "skip", "seed": 3, "batch_transform": torch.neg}
        (expected := DataLoader(loader.dataset, 3, **later)).set_epoch(1)
        with pytest.warns(UserWarning, match="skipped sample 0"):
            assert values(loader) == values(expected)


def test_a_subclass_keeps_attributes_of_its_own():
    class Mine(DataLoader):
        def __init__(self, *args):
            super().__init__(*args)
            self.device, self.on_error = "the step's", print

        def use(self, function):
            self.batch_transform = function

    loader = Mine([1])
    loader.device = "another"
    loader.use(torch.neg)
    assert values(loader) == [[1]]


@pytest.mark.parametrize("name", ["backend", "batch_transform", "device", "seed", "on_error"])
@pytest.mark.parametrize("way", ["class", "property", "outside"])
def test_no_attribute_of_a_subclass_is_an_option(name, way):
    members = {"class": {name: "skip"}, "property": {name: property(lambda _: "skip")}}
    loader = type("Mine", (DataLoader,), members.get(way, {}))(Made(2, lambda i: 1 // i))
    if way == "outside":
        setattr(loader, name, "skip")
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert getattr(loader, name) == "skip"


def test_a_subclass_gets_the_options_that_it_passes_on():
    class Mine(DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset, batch_transform=torch.neg)
            self.batch_transform = "its own"

    assert values(Mine([1])) == values(copy.copy(Mine([1]))) == [[-1]]


@pytest.mark.parametrize("kind", [Subset, torch.utils.data.Subset])
def test_a_transform_that_is_assigned_to_a_subset_is_refused(index, kind):
    part = kind(images := ImageListDataset(index, transform=Preprocess(4)), range(4))
    part.transform, part.classes = images.transform, ["copied for other code"]
    assert len(list(DataLoader(part))) == 4
    part.transform = Preprocess(6)
    for dataset in (part, ConcatDataset([part])):
        with pytest.raises(RuntimeError, match="transform was assigned to a Subset"):
            iter(DataLoader(dataset))
    assert len(list(DataLoader(Holder(part)))) == 4  # The user's wrapper may read it.


@pytest.mark.parametrize("backend", ["auto", "thread"])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_change_in_the_middle_of_a_loop_waits_for_the_next(index, backend, persistent):
    options = {"num_workers": 1, "backend": backend, "persistent_workers": persistent}
    rows, images = np.zeros(10), ImageListDataset(index, transform=Preprocess(2))
    part = Subset(images, list(range(10)))
    with DataLoader(StackDataset(TensorDataset(torch.from_numpy(rows)), part), **options) as loader:
        for epoch in range(2):
            expected = [(rows[0], images.targets[at]) for at in part.indices]
            found = []
            for (x,), (_, y) in loader:
                found.append((x.item(), y.item()))
                rows += 1
                images.targets[:] = epoch
                part.indices.append(part.indices.pop(0))
            assert found == expected and loader.stats().backend == "thread"


def test_tensors_that_are_too_large_to_copy_go_to_processes(monkeypatch):
    monkeypatch.setattr(frozen, "MOST_COPIED_BYTES", 16)
    for tensor, backend in (
        (torch.zeros(5), "process"),
        (torch.zeros(5).share_memory_(), "thread"),
    ):
        assert DataLoader(TensorDataset(tensor), num_workers=1).stats().backend == backend
