"""Errors know the options that they advise, and the command says those as flags."""

import argparse
import ast
import json
import pickle
import re
import tarfile

import numpy as np
import pytest
from PIL import Image

from dataloader import DataLoaderError, ImageError, IndexFileError, Loader, read_index
from dataloader.cli import check, main
from dataloader.cli.flags import FLAGS, with_flags
from dataloader.core.messages import Message, Option, option_error
from dataloader.vision import ImageList
from tests.helpers import REPO
from tests.images import noise

AS_KEYWORD = re.compile(rf"\b({'|'.join(FLAGS)})=")
MANY_BOXES = "path,xmin,ymin,xmax,ymax,a b,c\na.png,1,1,5,5,x,y"

# Each has a list, the words for the command, and the advice that the command gives.
CASES = [
    (b"a.png b.png", [], "pass --label image"),
    (b"a.png,1\nb.png,", [], "with --missing, or pass --label none to"),
    (b"a.png \xff", [], "such as --encoding cp1252 or --encoding gbk"),
    (b"a.png 1\nb.png 2\nb.png\0 1", [], "needs --encoding"),
    (b"a.png Cats\nb.png cats", [], "list all classes in --classes"),
    (b"path,y\na.png,1\nb.png,1 2\na.png,3", ["--label=float"], "pass --label tags"),
    (b"path,y\na.png,1 2\nb.png,1 2\na.png,3 4 5", [], "pass --label tags. To keep"),
    (b"a.png 1\nb.png " + b"9" * 30, [], "pass --label class or --label text"),
    (b"a.png cat", ["--missing=-1", "--label=image"], "--missing -1 cannot stand"),
    (b"gone.png 1", [], "pass --root to change that"),
    (b"https://example.invalid/a.png 1", [], "as in --root https://example.invalid."),
    (b"path,fold\na.png,1", [], "as in --label fold, or pass --label none"),
    (b"path,width,height,y\na.png,1,2,3", [], "--label 'width' --label 'height' --label 'y'"),
    (b"path,kind\na.png,x|y\nb.png,x", [], "pass --label kind:tags"),
    (MANY_BOXES.encode(), ["--label=boxes"], "as in --label 'a b:boxes'"),
    (b"path,x1,y1,x2,y2\na.png,5,5,1,1\nb.png,1,1,5,5", ["--label=boxes"], "or --label cxcywh"),
    (b'[["a.png", "x"], ["b.png", ["x"]]]', [], "For tags, pass --label tags"),
    (b"deep.tif 1", [], "ValueError: it has floats"),
    (b"deep.tif 1", [], "pass --keep-mode to check"),
    (b"a.png lossy.jpg", ["--label=image"], "as in --mask-values 0,255"),
    (b"a.png turned.png", ["--label=image"], "pass --no-exif"),
]


@pytest.fixture
def folder(tmp_path):
    noise(8, 6).save(tmp_path / "a.png")
    noise(8, 6, seed=1).save(tmp_path / "b.png")
    Image.new("L", (8, 6)).save(tmp_path / "lossy.jpg")
    Image.new("L", (6, 8)).save(tmp_path / "turned.png")
    Image.fromarray(np.ones((6, 8), np.float32)).save(tmp_path / "deep.tif")
    return tmp_path


@pytest.fixture
def said(capsys):
    """What the command prints, which its JSON has to hold too."""

    def said(*words):
        assert main([*map(str, words), "--json"]) != 0
        result = json.loads(capsys.readouterr().out)
        errors = [problem["error"] for problem in result.get("bad", [result])]
        main(list(map(str, words)))
        printed = "".join(capsys.readouterr())
        assert errors and all(error in printed for error in errors)
        return printed

    return said


def error_of(folder, content, **options):
    (folder / "list.txt").write_bytes(content)
    with pytest.raises(DataLoaderError) as caught:
        ImageList(folder / "list.txt", **options)[0]
    return caught.value


@pytest.mark.parametrize(
    ("content", "options", "kind", "option"),
    [
        (b"a.png b.png", {}, IndexFileError, "label"),
        (b"a.png,1\nb.png,", {}, IndexFileError, "missing"),
        (b"a.png \xff", {}, IndexFileError, "encoding"),
        (b"a.png cat", {"classes": ["dog"], "label": "class"}, IndexFileError, "classes"),
        (b"", {}, IndexFileError, None),
        (b"gone.png 1", {}, ImageError, "root"),
        (b"deep.tif 1", {}, ImageError, "mode"),
        (b"a.png lossy.jpg", {"label": "image"}, ImageError, "mask_values"),
        (b"list.txt 1", {}, ImageError, None),
    ],
)
def test_an_error_names_its_option_also_after_pickling(folder, content, options, kind, option):
    error = error_of(folder, content, **options)
    assert (type(error), error.option) == (kind, option)
    assert [type(argument) for argument in error.args] == [str]
    stored = pickle.dumps(error)
    assert b"core.messages" not in stored
    copy = pickle.loads(stored)
    assert (copy.option, str(copy), with_flags(copy)) == (option, str(error), with_flags(error))


def test_the_option_comes_from_a_worker_process(folder):
    (folder / "list.txt").write_text("deep.tif 1")
    loader = Loader(ImageList(folder / "list.txt"), num_workers=1, backend="process")
    with pytest.raises(ImageError, match="pass mode=None and") as caught:
        list(loader)
    assert caught.value.option == "mode" and "pass --keep-mode" in with_flags(caught.value)


def test_an_error_that_was_pickled_without_the_field_has_no_option():
    stored = b"cdataloader.core.errors\nIndexFileError\n(Vpass label=None\ntR(dVline\nI3\nsb."
    error = pickle.loads(stored)
    assert (error.option, error.line, with_flags(error)) == (None, 3, "pass label=None")


def test_a_plain_value_error_keeps_its_type(folder):
    with pytest.raises(ValueError, match=r"so pass label='image' too$") as caught:
        ImageList([("a.png", 1)], folder, mask_values=[0, 1])
    assert (type(caught.value), caught.value.option) == (ValueError, "label")


def test_an_error_that_quotes_another_keeps_its_options(folder):
    (folder / "train.txt").write_bytes(b"a.png \xff")
    (folder / "val.txt").write_text("a.png cat")
    with pytest.raises(IndexFileError) as caught:
        read_index(folder / "val.txt")
    names = [option.name for option in Message(caught.value).options]
    assert (caught.value.option, names) == ("classes", ["classes", "encoding", "encoding"])
    (folder / "metadata.csv").write_text("file_name,mask\na.png,b.png")
    with pytest.raises(IndexFileError, match="its folder's index") as caught:
        read_index(folder)
    assert "pass --label image" in with_flags(caught.value)


def test_a_text_that_was_replaced_wins_over_the_parts():
    error = option_error("pass ", Option("label", None))
    error.args = ("something else",)
    assert with_flags(error) == "something else"


def test_control_characters_are_escaped_in_both_wordings():
    error = IndexFileError(Message("a\x1b ", Option("label", "b\x1b", "label='b\x1b'")))
    assert str(error) == r"a\x1b label='b\x1b'"
    assert with_flags(error) == r"a\x1b --label 'b\x1b'"


@pytest.mark.parametrize(("content", "words", "advice"), CASES)
def test_the_command_advises_flags(folder, said, content, words, advice):
    (folder / "list.txt").write_bytes(content)
    printed = said("check", folder / "list.txt", *words)
    assert advice in printed and not AS_KEYWORD.search(printed)


def test_the_command_advises_flags_for_a_sample_in_a_shard(folder, said):
    with tarfile.open(folder / "shard.tar", "w") as shard:
        shard.add(folder / "deep.tif", "deep.tif")
    assert "pass --keep-mode to check" in said("check", folder / "shard.tar")


@pytest.mark.parametrize("command", ["check", "preview"])
def test_a_path_that_looks_like_advice_stays_as_it_is(folder, said, command, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "list.txt").write_text("label=x/classes=1.png 1")
    printed = said(command, folder / "list.txt")
    assert f"{folder}/label=x/classes=1.png" in printed and "pass --root to" in printed


def sources(*names):
    for name in names:
        for path in (REPO / "dataloader").glob(name):
            yield path, list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def test_no_text_that_the_commands_can_reach_spells_an_option_itself():
    # These two are about arguments that no command passes, and about the keys of the cache.
    unreached = ("vision/image_dataset.py", "pixels/cache.py")
    packages = ("cli", "index", "storage", "vision", "pixels")
    for path, nodes in sources(*(f"{package}/**/*.py" for package in packages)):
        if path.as_posix().endswith(unreached):
            continue
        allowed = [node for node in nodes if isinstance(node, ast.Expr)]
        allowed = [node for node in allowed if isinstance(node.value, ast.Constant)]
        allowed += [node for node in nodes if getattr(node, "arg", None) == "wording"]
        exempt = {inner for node in allowed for inner in ast.walk(node)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in exempt:
                assert not AS_KEYWORD.search(str(node.value)), f"{path}:{node.lineno}"


def test_every_option_in_a_message_has_a_flag_that_exists():
    named = set()
    for _, nodes in sources("**/*.py"):
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        firsts = [call.args[0] for call in calls if getattr(call.func, "id", "") == "Option"]
        named |= {first.value for first in firsts if isinstance(first, ast.Constant)}
    assert named == set(FLAGS)
    parser = argparse.ArgumentParser()
    check.add_arguments(parser)
    existing = set(re.findall(r"--[\w-]+", parser.format_help()))
    values = {"mask_values": [0], "storage_options": {"s3": ...}, "exif": False}
    for name, spell in FLAGS.items():
        assert set(re.findall(r"--[\w-]+", spell(values.get(name, ...)))) <= existing
