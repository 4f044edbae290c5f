"""`select`, `split` and `extra`."""

import pickle
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from torchvision import transforms as t

from dataloader import ConcatDataset, DataLoader, ImageError, ImageListDataset, Preprocess, Subset
from dataloader.index.splitting import split_rows
from dataloader.vision import ImageList


def listed(labels):
    return ImageList([(f"{n}.png", label) for n, label in enumerate(labels)])


def test_a_selection_is_a_dataset_of_its_own(index):
    class Mine(ImageListDataset):
        pass

    whole = Mine(index, transform=Preprocess(8), cache="memory")
    whole.targets[3] = 33
    part = whole.select([3, -1, 3])
    part.transform, part.targets[1] = Preprocess(4), 99
    assert type(part) is Mine and list(part.paths) == [whole.paths[n] for n in (3, 9, 3)]
    loader = DataLoader(part, 3, num_workers=1)
    ((images, labels),) = loader
    assert images.shape == (3, 3, 4, 4) and labels.tolist() == [33, 99, 33]
    assert loader.stats().path == "tuned" and whole[9][0].shape == (3, 8, 8) and whole[9][1] == 9


@pytest.mark.parametrize(
    "indices",
    [
        range(1, 4, 2),
        slice(1, 4, 2),
        torch.tensor([1, 3]),
        [False, True, False, True],
        iter([1, 3]),
    ],
)
def test_kinds_of_indices(indices):
    part = listed("abcd").select(indices)
    assert part.targets.tolist() == [1, 3] and part.classes == list("abcd")


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, pd.Series])
def test_replaced_labels_follow_their_rows(kind):
    (images := listed("abc")).targets = kind([7, 8, 9])
    part = images.select([2, 0])
    assert [part.targets[0], part.targets[1]] == [9, 7]


def test_a_method_as_transform_belongs_to_the_part(index):
    class Counted(ImageList):
        def count(self, image):
            return len(self)

    images = Counted(index, label=None)
    images.transform = images.count
    assert (images.select([1, 2])[0], images[0]) == (2, 10)


def test_bad_indices():
    images = listed("abcd")
    assert len(images.select([])) == 0
    for indices, error in (([4], IndexError), ([True], IndexError), ([0.5], TypeError)):
        with pytest.raises(error):
            images.select(indices)


def test_a_part_of_a_part_knows_its_lines(tmp_path):
    (tmp_path / "list.txt").write_text("a.png one\n\n# two\nb.png two\nc.png three\n")
    part = ImageList(tmp_path / "list.txt", label="text").select([2, 1]).select([1])
    assert list(part.targets) == ["two"]
    with pytest.raises(ImageError, match="line 4"):
        pickle.loads(pickle.dumps(part))[0]


WEIGHTS = list(range(10))


@pytest.mark.parametrize(
    "look_up",
    [
        lambda self, row: self.weights[row],
        lambda self, row: self.by_row[row],
        lambda self, row: WEIGHTS[row],
        lambda self, row: f"masks/{row}.png",
        lambda self, row: row % 2,
    ],
)
def test_a_subclass_that_uses_the_row_itself_is_not_split(index, look_up):
    class Weighted(ImageList):
        weights = np.arange(10)

        def __getitem__(self, row):
            return super().__getitem__(row), look_up(self, row)

    (images := Weighted(index)).by_row = dict(enumerate(WEIGHTS))
    for cut in (lambda: images.select([1]), lambda: images.split([0.5, 0.5])):
        with pytest.raises(TypeError, match=r"other rows' values.*Subset"):
            cut()


@pytest.mark.parametrize("values", [WEIGHTS, {"w": WEIGHTS}, pd.DataFrame({"w": WEIGHTS})])
def test_a_column_that_is_used_only_later_is_seen(index, values):
    class Later(ImageList):
        def __getitem__(self, row):
            return super().__getitem__(row)

    (images := Later(index)).values = values
    with pytest.raises(TypeError, match=r"values.* has an entry for each row"):
        images.select([1])


def test_a_subclass_that_uses_only_our_columns_is_split(index):
    class Named(ImageList):
        def __getitem__(self, row):
            super().__getitem__(row)
            return self.by_path[self.paths[row]], self.targets[row], random.random()

    images = Named(index)
    images.by_path = dict(zip(images.paths, WEIGHTS, strict=True))
    state = random.getstate()
    part = images.split([0.5, 0.5])[1]
    assert random.getstate() == state
    assert [part[row][0] for row in range(5)] == [part[row][1] for row in range(5)]


def test_a_subclass_may_cut_its_own_values(index):
    class Weighted(ImageList):
        def __getitem__(self, row):
            return super().__getitem__(row)[1], self.weights[row]

        def select(self, indices):
            part = super().select(indices)
            part.weights = self.weights[indices]
            return part

    (images := Weighted(index)).weights = np.arange(10)
    part = images.split([0.5, 0.5])[1]
    assert all(part[row][0] == part[row][1] for row in range(5))


def test_a_subclass_with_its_own_length_is_not_split(index):
    class Twice(ImageList):
        def __len__(self):
            return 20

    with pytest.raises(TypeError, match="picks its own rows"):
        Twice(index).split([0.5, 0.5])


@pytest.mark.parametrize("groups", [None, [row // 3 for row in range(60)]])
def test_the_rows_of_one_image_stay_together(groups):
    rows = [("./" * (row % 2) + f"{row // 2}.png", row % 7) for row in range(60)]
    images = ImageList(rows, extra="path")
    for seed in range(20):
        train, val = images.split([0.8, 0.2], seed=seed, groups=groups)
        assert set(train.paths).isdisjoint(val.paths) and len(train) + len(val) == 60
        assert groups is None or len(val) % 6 == 0
    train, val = images.split([0.8, 0.2], groups=False)
    assert len(val) == 12 and not set(train.paths).isdisjoint(val.paths)


def test_a_seed_always_gives_the_same_parts():
    images = listed(range(10))
    found = [
        images.split([0.7, 0.3], **options)[1].targets.tolist()
        for options in ({}, {"seed": 1}, {"stratify": [0, 1] * 5}, {"groups": [*range(5)] * 2})
    ]
    assert found == [[0, 4, 5], [1, 5, 6], [5, 8, 9], [0, 1, 5, 6]]


def test_parts_are_disjoint_and_in_proportion():
    rng = random.Random(0)
    for seed in range(200):
        size, fractions = rng.randint(40, 300), rng.choice([[0.8, 0.2], [0.7, 0.15, 0.15]])
        kinds = rng.choices(range(count := rng.randint(1, 30)), range(1, count + 1), k=size)
        parts = split_rows(size, fractions, seed, kinds)
        assert sorted(np.concatenate(parts)) == list(range(size))
        for part, share in zip(parts, fractions, strict=True):
            assert abs(len(part) - share * size) < 1
            found = Counter(kinds[row] for row in part)
            assert all(abs(found[k] - share * n) < 2 for k, n in Counter(kinds).items())


@pytest.mark.parametrize("stratify", [False, True])
def test_a_group_is_never_in_two_parts(stratify):
    rng = random.Random(0)
    for seed in range(50):
        groups = np.array(rng.choices(range(200), k=1000))
        kinds = groups % 10 == 0
        parts = split_rows(1000, [0.6, 0.2, 0.2], seed, kinds if stratify else None, groups)
        assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
        for part, share in zip(parts, [0.6, 0.2, 0.2], strict=True):
            assert abs(len(part) - 1000 * share) < 15
            assert not stratify or abs(kinds[part].sum() - kinds.sum() * share) < 15


def test_no_part_is_left_empty():
    images = listed(range(6))
    assert [*map(len, images.split([0.99, 0.01]))] == [5, 1]
    assert [*map(len, images.split([0.9, 0.1], groups=list("aaabbb")))] == [3, 3]
    assert [*map(len, images.split([4, 0, 2]))] == [4, 0, 2]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"fractions": 0.2}, "add up to 1"),
        ({"fractions": [0.5, 0.4]}, "add up to 1"),
        ({"groups": "patient"}, "a value for each row"),
        ({"groups": dict.fromkeys("abc", 1)}, "not a dict"),
        ({"groups": [1, 2]}, "2 values, but there are 3"),
        ({"groups": [1, 1, 1]}, "need as many groups"),
        ({"groups": [1, float("nan"), 2]}, "no value for row 1"),
        ({"stratify": True}, "classes or integers"),
    ],
)
def test_a_split_that_cannot_be_made(options, says):
    with pytest.raises((ValueError, TypeError), match=says):
        listed([0.5, 1.5, 2.5]).split(**{"fractions": [0.5, 0.5]} | options)


@pytest.mark.parametrize("label", ["auto", None])
@pytest.mark.parametrize("extra", ["path", ("index", "path")])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 1, "backend": "process"}, {"on_error": "skip"}],
)
def test_extras_are_on_the_tuned_path(index, label, extra, options):
    steps = t.Compose([t.Resize((8, 8)), t.ToTensor()])
    images = ImageListDataset(index, transform=steps, label=label, extra=extra)
    assert images[-1][-1] == images.paths[9] and (extra == "path" or images[-1][-2] == 9)
    both = ConcatDataset([Subset(images, [4, 2, 7]), images.select([5, 1])])
    for collate_fn in (None, lambda samples: torch.utils.data.default_collate(samples)):
        loader = DataLoader(both, 4, sampler=[0, 3, 1, 4, 2], collate_fn=collate_fn, **options)
        theirs = torch.utils.data.DataLoader(both, 4, sampler=[0, 3, 1, 4, 2])
        for ours, expected in zip(loader, theirs, strict=True):
            assert ours[-1] == expected[-1]
            torch.testing.assert_close(ours[:-1], expected[:-1], rtol=0, atol=0)
        assert loader.stats().path == "tuned"


def test_extras_stay_with_their_images_when_one_fails(index):
    images = ImageListDataset(index, transform=Preprocess(4), extra=("index", "path"))
    (index.parent / "img/1.png").write_bytes(b"")
    with pytest.warns(UserWarning):
        _, labels, rows, paths = next(iter(DataLoader(images, 3, on_error="skip")))
    assert labels.tolist() == rows.tolist() == [0, 2] and paths[1] == images.paths[2]
    with pytest.raises(ValueError, match="extra"):
        ImageListDataset(index, extra="name")
