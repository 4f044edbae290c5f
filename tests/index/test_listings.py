"""Datasets from rows in memory, DataFrames, JSON Lines and folders."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torchvision.datasets import ImageFolder

from dataloader import ImageError, IndexFileError, Loader, Preprocess, read_index
from dataloader.index import records
from dataloader.vision import ImageList
from tests.helpers import run_python
from tests.images import noise

NAMES = ["a.png", "b.png", "c.png"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for seed, name in enumerate(NAMES):
        noise(6, 6, seed=seed).save(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def jsonl(rows, name="list.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def json_array(rows, **options):
    Path("list.json").write_text(json.dumps(rows, **options))
    return "list.json"


def dicts(labels):
    return [{"label": y, "file_name": x} for x, y in zip(NAMES, labels, strict=True)]


FORMS = {
    "pairs": lambda labels: list(zip(NAMES, labels, strict=True)),
    "generator": lambda labels: zip(map(Path, NAMES), labels, strict=True),
    "dicts": dicts,
    "frame": lambda labels: pd.DataFrame(dicts(labels), index=[7, 3, 5]),
    "indexed frame": lambda labels: pd.DataFrame(dicts(labels)).set_index("file_name"),
    "jsonl": lambda labels: jsonl(dicts(labels)),
    "json": lambda labels: json_array(dicts(labels), indent=2),
    "json of pairs": lambda labels: json_array([*zip(NAMES, labels, strict=True)]),
    "jsonl as text": lambda labels: jsonl(dicts(labels), "list.txt"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("labels", "options", "targets", "classes"),
    [
        ([2, 0, 1], {}, [2, 0, 1], None),
        ([True, False, True], {}, [1, 0, 1], None),
        ([0.1, 1 / 3, 2.0], {}, [0.1, 1 / 3, 2.0], None),
        ([[0, 1], [1, 1], [1, 0]], {}, [[0, 1], [1, 1], [1, 0]], None),
        (["pug", "cat", " pug "], {}, [1, 0, 1], ["cat", "pug"]),
        (["pug", "cat", "pug"], {"classes": ["pug", "cat"]}, [0, 1, 0], ["pug", "cat"]),
        ([0, None, 1], {"missing": -100}, [0, -100, 1], None),
        (["pug", None, "pug"], {"missing": -100}, [0, -100, 0], ["pug"]),
        ([" 007", 'a "b",\nc', ""], {"label": "text"}, [" 007", 'a "b",\nc', ""], None),
    ],
)
def test_each_form_reads_like_a_table(folder, form, labels, options, targets, classes):
    images = ImageList(FORMS[form](labels), transform=Preprocess(4), **options)
    assert list(images.paths) == [str(folder / name) for name in NAMES]
    found = [np.asarray(label).tolist() for _, label in map(images.__getitem__, range(3))]
    assert (repr(found), images.classes) == (repr(targets), classes)
    loader = Loader(images, 3)
    assert len(next(iter(loader))[0]) == 3 and loader.stats().path == "tuned"


@pytest.mark.parametrize("make", [list, np.array, pd.Series, lambda x: pd.DataFrame({"file": x})])
def test_paths_alone(make):
    images = ImageList(make(NAMES))
    assert images.targets is None and images[1].tobytes() == noise(6, 6, seed=1).tobytes()


def test_arrays_and_tensors_keep_every_digit(monkeypatch):
    values = np.random.default_rng(0).random((3, 2000), np.float32)
    for in_bulk in (True, False):
        if not in_bulk:
            monkeypatch.setattr(records._RecordTable, "_read_numbers", lambda *_: False)
        for labels in (values, torch.from_numpy(values)):
            assert (read_index(zip(NAMES, labels, strict=True)).targets == values).all()


def test_columns_of_a_frame():
    frame = pd.DataFrame({"id": ["a", "b", "c"], "fold": [0, 1, 0], "p": [1, 0, 1], "q": [2, 3, 4]})
    with pytest.raises(IndexFileError, match="'fold' does not look like a label"):
        read_index(frame)
    assert read_index(frame, label=["q", "p"])[1][1].tolist() == [3, 0]
    assert read_index(frame.set_axis(list("xyz")), label=2).targets.tolist() == [1, 0, 1]
    assert read_index(frame, label="q")[2] == (os.path.abspath("c.png"), 4)


@pytest.mark.parametrize(
    ("rows", "error", "says"),
    [
        ([], IndexFileError, "the list lists no images"),
        (set(NAMES), TypeError, "sorted"),
        ({"a.png": 1}, TypeError, "items"),
        (7, TypeError, "a DataFrame or a sequence"),
        ([7], IndexFileError, "row 0: expected a path"),
        ([("a.png", 1), ("b.png", 1), "c.png"], IndexFileError, "row 2: the label is missing"),
        (["a.png", "b.png", ("c.png", 1)], IndexFileError, "row 2: there are 2"),
        ([("a.png", 1), ("b.png", 1), ("c.png", 1, 2)], IndexFileError, "row 2: there are 3"),
        ([("a.png", 1), (None, 2)], IndexFileError, "row 1: the path is missing"),
        ([("a.png", {"x": 1})], IndexFileError, "row 0: .* is not a number, a list"),
        ([("a.png", [[1], [2]])], IndexFileError, "row 0: .* is not a number, a list"),
        ([{"file": "a.png"}] * 200 + dicts([1, 2, 3]), IndexFileError, "row 200: the first 200"),
        (pd.DataFrame(dicts([1, None, 2])), IndexFileError, "DataFrame, row 1: the label is miss"),
        (pd.DataFrame(dicts([1, None, 2])).convert_dtypes(), IndexFileError, "row 1: the label is"),
    ],
)
def test_bad_rows_are_named(rows, error, says):
    with pytest.raises(error, match=says):
        ImageList(rows)


@pytest.mark.parametrize("line", ['{"file_name": "b.png", "label": ', "[" * 100_000, "3"])
def test_a_bad_line_of_json_is_named(line):
    Path("list.jsonl").write_text(f'{{"file_name": "a.png", "label": 1}}\n\n{line}\n')
    with pytest.raises(IndexFileError, match=r"list\.jsonl, line 3: "):
        ImageList("list.jsonl")


def test_a_json_array_may_be_one_long_line():
    assert len(read_index(json_array(dicts([1, 0, 1]) * 20_000))) == 60_000


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('[{"file": "a.png", "label": 1},\n{"file": ', "line 2: this is not valid JSON"),
        ('[{"file": "a.png", "label": 1}, {"file": "b.png"}]', "record 2: the label is missing"),
        ("[]", "lists no images"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_json_array_is_named(text, says):
    Path("list.json").write_text(text)
    with pytest.raises(IndexFileError, match=says):
        read_index("list.json")


@pytest.mark.parametrize("label", ["auto", "vector", "tags", "text"])
def test_a_deeply_nested_label_is_refused(label):
    Path("list.jsonl").write_text('{"file": "a.png", "label": %s}' % ("[" * 900 + "]" * 900))
    with pytest.raises(IndexFileError, match="line 1"):
        read_index("list.jsonl", label=label)


@pytest.mark.parametrize("second", [{"file": "b.png"}, {"file": "b.png", "txt": "a dog"}])
def test_a_record_without_its_text(second):
    file = jsonl([{"file": "a.png", "text": "a boat"}, second])
    with pytest.raises(IndexFileError, match=r"line 2: the row has no 'text'.*missing=''"):
        read_index(file, label="text")
    assert list(read_index(file, label="text", missing="").targets) == ["a boat", ""]
    assert list(read_index(file, label="text", missing="none").targets) == ["a boat", "none"]


def test_a_row_without_its_text():
    with pytest.raises(IndexFileError, match="row 2: the row has no label"):
        read_index([("a.png", "x"), ("b.png", "y"), "c.png"], label="text")


def test_a_missing_image_names_its_row():
    with pytest.raises(ImageError, match=r"the list, row 1: cannot load .*gone\.png"):
        ImageList(["a.png", "gone.png"])[1]


def test_what_read_index_returns_keeps_its_archive(folder):
    with zipfile.ZipFile("images.zip", "w") as archive:
        archive.write("b.png", "in/b.png")
    rows = read_index([("in/b.png", "pug")], "images.zip")
    for index in (rows, pickle.loads(pickle.dumps(rows))):
        images = ImageList(index)
        assert images[0][0].tobytes() == noise(6, 6, seed=1).tobytes() and images.classes == ["pug"]
        images.targets[0] = 5
        assert index[0][1] == 0
    with pytest.raises(ValueError, match="have been read"):
        ImageList(rows, label=None)


def test_lists_in_memory_have_cache_files_of_their_own(folder):
    for names in (NAMES[:1], NAMES[1:], NAMES[1:]):
        ImageList(names, cache="cache")
    assert len(list(folder.glob("cache/*.cache"))) == 2


def test_pandas_is_not_imported(folder):
    code = (
        "import sys, dataloader.vision as v; v.ImageList(['a.png']); print('pandas' in sys.modules)"
    )
    assert run_python(code, cwd=folder).stdout == "False\n"


def tree(*names):
    for name in names:
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        noise(4, 4).save(Path("tree", name), "PNG")
    return os.path.abspath("tree")


def test_a_folder_is_listed_as_by_torchvision():
    root = tree("10/z.png", "10/d/a.PNG", "10/b.jpg", "2/a.png", "2 b/a.png", "2/notes.txt")
    theirs = ImageFolder(root)
    tree("2/._a.png", ".cache/a.png")
    ours = read_index(root)
    assert (list(ours), ours.classes) == (theirs.samples, theirs.classes)
    assert ImageList(root, label=None).targets is None
    with pytest.raises(IndexFileError, match=r"2 b.a\.png: "):
        read_index(root, label="int")


def test_a_flat_folder_has_no_labels():
    images = ImageList(tree("b.png", "a.png"))
    assert images.targets is None and [Path(p).name for p in images.paths] == ["a.png", "b.png"]
    with pytest.raises(IndexFileError, match=r"2 of 3 images.*label=None"):
        ImageList(tree("small/a.png"))
    with pytest.raises(IndexFileError, match=r"2 of 5 images.*leave those out, pass label='class'"):
        ImageList(tree("small/b.png", "small/c.png"))
    assert len(ImageList("tree", label="class")) == 3
    assert len(ImageList("tree", label=None)) == 5


def test_a_subfolder_without_images_is_refused():
    os.makedirs("tree/cat")
    with pytest.raises(IndexFileError, match="lists no images"):
        ImageList("tree")
    with pytest.raises(IndexFileError, match=r"cat is empty of images.*classes="):
        ImageList(tree("dog/a.png"))
    assert ImageList("tree", classes=["cat", "dog"])[0][1] == 1


@pytest.mark.parametrize("name", ["metadata.jsonl", "Metadata.CSV"])
def test_a_folders_metadata_is_its_index(name):
    root = tree("images/a.png", "images/b.png", "images/unlisted.png")
    rows = pd.DataFrame({"file_name": ["images/b.png", "images/a.png"], "label": ["dog", "cat"]})
    text = rows.to_json(orient="records", lines=True) if "json" in name else rows.to_csv()
    Path(root, name).write_text(text)
    assert list(read_index(root)) == [
        (str(Path(root, "images/b.png")), 1),
        (str(Path(root, "images/a.png")), 0),
    ]
    Path(root, name).write_text(text.replace(".png", "x.png"))
    with pytest.raises(IndexFileError, match=r"folder's index.*do not exist.*dataloader index"):
        read_index(root)
