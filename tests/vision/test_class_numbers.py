"""One class has one number, and several tags are never one class."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from torchvision.datasets import ImageFolder

from dataloader import (
    ConcatDataset,
    DataLoader,
    ImageListDataset,
    IndexFileError,
    Subset,
    read_index,
)
from dataloader.cli import main
from dataloader.index import tags
from tests.helpers import needs_posix
from tests.images import noise


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def folders(parent, *names):
    for name in names:
        Path(parent, name).mkdir(parents=True)
        noise(2, 2).save(Path(parent, name, "0.png"))
    return parent


def listing(file, *names):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text("file_name,label\n" + "".join(f'0.png,"{name}"\n' for name in names))
    noise(2, 2).save(Path(file).parent / "0.png")
    return str(Path(file).parent) if "metadata" in file else file


def numbers(index, **options):
    rows = read_index(index, **options)
    return {rows.classes[label]: label for _, label in rows}


@pytest.mark.parametrize(
    ("make", "form"),
    [
        (folders, "{}"),
        (folders, "seg_{}2017"),
        (folders, "{}/images"),
        (folders, "seg_{0}/seg_{0}"),
        (folders, "{}Set"),
        (listing, "{}.csv"),
        (listing, "{0}/{0}.csv"),
        (listing, "{}labels.csv"),
        (listing, "{}/metadata.csv"),
    ],
)
def test_later_splits_follow_the_earlier(make, form):
    train = make(form.format("Train"), "bee", "cat", "dog")
    val = make(form.format("valid"), "ant", "dog")
    test = make(form.format("test"), "aardvark", "ant", "cat")
    assert numbers(train) == {"bee": 0, "cat": 1, "dog": 2}
    assert numbers(val) == {"dog": 2, "ant": 3}
    assert numbers(test) == {"cat": 1, "ant": 3, "aardvark": 4}
    assert numbers(val, classes=["ant", "dog"]) == {"ant": 0, "dog": 1}


def test_splits_with_other_names_are_followed_only_if_the_classes_fit():
    folders("train", "ant", "bee", "cat")
    assert numbers(folders("val_small", "cat")) == numbers(listing("val.csv", "cat")) == {"cat": 2}
    assert numbers(folders("pets_val", "cat", "pug")) == {"cat": 0, "pug": 1}
    folders("birds_train", "emu", "owl")
    assert numbers(folders("birds_val", "owl")) == {"owl": 1}


@pytest.mark.parametrize(
    ("train", "test"),
    [("train_set.csv", "test.csv"), ("train.csv", "test.txt"), ("train/metadata.csv", "test")],
)
def test_splits_in_other_kinds_of_file(train, test):
    listing(train, "ant", "bee", "cat")
    assert numbers((listing if "." in test else folders)(test, "cat")) == {"cat": 2}


@pytest.mark.parametrize("odd", ["", "Ant"])
def test_an_earlier_split_that_needs_other_options(odd):
    listing("train.csv", "ant", odd, "cat")
    with pytest.raises(IndexFileError, match=r"val\.csv: .*train\.csv.*same options.*classes="):
        read_index(listing("val.csv", "cat"))
    assert numbers("val.csv", classes=["ant", "bee", "cat"]) == {"cat": 2}


def test_metadata_that_would_mix_splits_or_may_be_no_index():
    folders("both", "train", "test")
    Path("both/metadata.csv").write_text("file_name,label\ntrain/0.png,a\ntest/0.png,b")
    with pytest.raises(IndexFileError, match=r"lists the splits.*Open this file itself"):
        read_index("both")
    assert len(read_index("both/metadata.csv")) == 2
    folders("pets", "cat", "dog")
    Path("pets/metadata.csv").write_text("image,owner\ncat/0.png,a\ndog/0.png,b")
    with pytest.raises(IndexFileError, match=r"'file_name'.*dataloader index"):
        read_index("pets")
    assert numbers("pets", label="owner") == numbers("pets/metadata.csv") == {"a": 0, "b": 1}


def test_classes_that_have_splits_of_their_own():
    with pytest.raises(IndexFileError, match="zebra holds the splits"):
        read_index(folders("late", *"abcde", "zebra/train", "zebra/test"))
    with pytest.raises(IndexFileError, match=r"cat holds the splits.*label='class'"):
        read_index(folders("data", "cat/train", "cat/test", "dog/train", "dog/test"))


def test_what_training_settles_is_no_doubt():
    names = [f"class{n}" for n in range(30)]
    listing("train.csv", *names * 2)
    assert numbers(listing("val.csv", *names[1:]))["class1"] == 1
    folders("train", "ant", "bee")
    Path("val/ant").mkdir(parents=True)
    assert numbers(folders("val", "bee")) == {"bee": 1}


@pytest.mark.parametrize(("make", "form"), [(folders, "{}"), (listing, "{}.csv")])
def test_another_spelling_in_a_later_split(make, form):
    make(form.format("train"), "cat", "dog")
    with pytest.raises(IndexFileError, match=r"spellings.*'Dog'.*'dog' of another split"):
        read_index(make(form.format("val"), "Dog"))


@pytest.mark.parametrize("digits", [1, 2])
def test_names_from_0_to_n_keep_their_numbers(digits):
    expected = {f"{number:0{digits}}": number for number in range(12)}
    assert numbers(folders("train", *expected)) == expected
    assert numbers(listing("all.csv", *expected), label="class") == expected
    assert numbers(folders("val", "10")) == {"10": 10}


def test_the_command_numbers_a_folder_as_the_dataset_does():
    folders("train", *map(str, range(12)))
    assert main(["index", folders("val", "2", "10"), "-o", "lists"]) == 0
    assert read_index("lists/train.txt").targets.tolist() == [10, 2]
    assert Path("lists/classes.txt").read_text().split() == [*map(str, range(12))]
    assert main(["index", ".", "-o", "other"]) == 2


@pytest.mark.parametrize(
    ("names", "says"),
    [
        (["train/ant", "val/ant"], "splits"),
        (["seg_train/ant", "seg_test/ant", "seg_pred"], "splits"),
        (["Training/ant"], "splits"),
        (["seg_train/ant"], "splits"),
        (["trainset/ant", "testset/ant"], "splits"),
        (["images"], "label=None"),
        (["JPEGImages", "masks"], "label=None"),
    ],
)
def test_subfolders_that_are_no_classes(names, says):
    with pytest.raises(IndexFileError, match=f"{says}.*label='class'"):
        read_index(folders("data", *names))
    assert len(read_index("data", label="class").classes) == len(names)


@needs_posix
def test_classes_that_only_sound_like_splits():
    names = ["bullet train", "test tube", "train", "Cardigan", "cardigan"]
    assert read_index(folders("data", *names)).classes == sorted(names)


def test_a_concatenation_has_one_number_for_each_class():
    old = ImageListDataset(folders("old", "cat", "dog"))
    new = ImageListDataset(folders("new", "dog", "fox"))
    for join in (
        lambda: old + new,
        lambda: ConcatDataset([ConcatDataset([old]), Subset(new, [0])]),
        lambda: iter(DataLoader(torch.utils.data.ConcatDataset([old, new]))),
    ):
        with pytest.raises(ValueError, match=r"0 is 'cat' in .* and 'dog' in .*classes="):
            join()
    shared = ImageListDataset("new", classes=["cat", "dog", "fox"])
    assert [label for _, label in old + shared] == [0, 1, 1, 2]
    new.target_transform = lambda label: label + 1
    assert [label for _, label in old + new] == [0, 1, 1, 2]


def test_target_transforms_that_keep_the_numbers_hide_no_clash():
    old = ImageListDataset(folders("old", "cat", "dog"), None, None, lambda y: torch.tensor(y))
    new = ImageListDataset(folders("new", "dog", "fox"), None, None, lambda y: torch.eye(2)[y])
    for other in (new, ImageFolder("new")):
        with pytest.raises(ValueError, match="number their classes differently"):
            old + other
    assert len(ConcatDataset([ImageFolder("old"), ImageFolder("new")])) == 4
    new.target_transform = lambda label: label + 2 + torch.rand(())
    state = torch.get_rng_state()
    assert len(old + new) == 4 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "names",
    [
        ["cat,dog", "bird,fish"],
        ["cat, indoor", "dog, outdoor", "cat", "dog"],
        ["cat, dog", "cat, bird", "dog, bird"],
        ["scab", "rust", "scab spot rust"],
    ],
)
def test_combinations_of_few_rows(names):
    with pytest.raises(IndexFileError, match="several tags"):
        read_index(listing("all.csv", *names))


TAGS = [["dry"], ["dry", "road"], ["lake", "road"], [], ["road"]]
VECTORS = [[1, 0, 0], [1, 0, 1], [0, 1, 1], [0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("write", [" ".join, "|".join, "; ".join, ",".join, repr, json.dumps])
def test_tags_in_a_cell(write):
    rows = read_index(
        listing("all.csv", *(write(each).replace('"', '""') for each in TAGS)), label="tags"
    )
    assert (rows.classes, rows.targets.tolist()) == (["dry", "lake", "road"], VECTORS)
    some = listing("some.csv", *(write(each).replace('"', '""') for each in TAGS if each))
    with pytest.raises(IndexFileError, match=r"several tags.*label='label:tags'"):
        read_index(some)
    assert len(read_index(some, label="class").classes) == 4


def test_tags_in_other_listings():
    Path("spaced.txt").write_text("".join(f"0.png {' '.join(each)}\n" for each in TAGS))
    Path("bare.csv").write_text("".join(f"0.png,{','.join(each)}\n" for each in TAGS))
    pairs = [("0.png", each) for each in TAGS]
    for index in ("spaced.txt", "bare.csv", pairs, pd.DataFrame(pairs, columns=["file", "y"])):
        assert read_index(index, label="tags").targets.tolist() == VECTORS
    with pytest.raises(IndexFileError, match="label='tags'"):
        read_index(pairs)


def test_tags_are_floats_in_a_batch():
    images = ImageListDataset(listing("all.csv", "10 2", "1"), None, lambda _: 0, label="tags")
    ((_, labels),) = DataLoader(images, 2)
    assert images.classes == ["1", "2", "10"] and labels.dtype == torch.float32
    assert labels.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_a_tag_may_hold_a_space():
    train = read_index(listing("train.csv", "No Finding", "Mass|Hernia"), label="tags")
    assert train.classes == ["Hernia", "Mass", "No Finding"]
    for file, options in (("val.csv", {}), ("other.csv", {"classes": train.classes})):
        rows = read_index(listing(file, "No Finding", "Mass"), label="tags", **options)
        assert rows.targets.tolist() == [[0, 0, 1], [0, 1, 0]]
    with pytest.raises(IndexFileError, match="line 2: the tag 'Edema' is not among"):
        read_index(listing("new.csv", "Mass|Edema"), label="tags", classes=train.classes)


def test_one_separator_among_spaces_makes_no_tag_of_a_combination():
    file = listing("all.csv", "dry", "dry road", "lake;road")
    with pytest.raises(IndexFileError, match=r"'dry road' \(line 3\) may be one tag.*classes="):
        read_index(file, label="tags")
    apart = read_index(file, label="tags", classes=["dry", "lake", "road"])
    assert apart.targets.tolist() == [[1, 0, 0], [1, 0, 1], [0, 1, 1]]
    whole = read_index(file, label="tags", classes=["dry", "dry road", "lake", "road"])
    assert whole.targets[1].tolist() == [0, 1, 0, 0]
    listed = listing("other.csv", "dog", "hot dog", "hot;hot dog")
    assert read_index(listed, label="tags").classes == ["dog", "hot", "hot dog"]


def test_names_of_several_words_are_classes():
    names = ["dog", "hot dog", "lion", "sea lion", "tench, Tinca tinca"]
    names = sorted([*names, "maillot", "maillot, tank suit", "oak, red", "oak, white"])
    assert read_index(listing("all.csv", *names)).classes == names


def test_too_many_tags_are_refused(monkeypatch):
    monkeypatch.setattr(tags, "MOST_VALUES", 5)
    with pytest.raises(IndexFileError, match="2 rows of 3 tags are over the limit"):
        read_index(listing("all.csv", "a|b", "c"), label="tags")
