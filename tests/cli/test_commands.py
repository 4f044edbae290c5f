import json
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import dataloader
from dataloader import read_index
from dataloader.cli import main
from tests.helpers import REPO
from tests.images import noise


@pytest.fixture
def run(capsys):
    """The exit code and the JSON result. The text form must come out too."""

    def run(*words):
        code = main([*map(str, words), "--json"])
        result = json.loads(capsys.readouterr().out)
        if code != 2 and words[0] != "index":
            assert main(list(map(str, words))) == code and capsys.readouterr().out
        return code, result

    return run


@pytest.fixture
def messy(index):
    shutil.copy(index.parent / "img/0.png", index.parent / "copy.png")
    (index.parent / "empty.jpg").touch()
    rows = ["img/0.png,cat", "img/1.png,dog", "gone.png,dog", "img/2.jpg", "# note", "copy.png,dog"]
    index.write_text("\n".join(["file,kind", *rows, "empty.jpg,emu"]))
    return index


def test_check_a_good_list(run, index):
    code, result = run("check", index)
    assert (code, result["good"], result["bad"], result["duplicates"]) == (0, 10, [], [])
    assert result["classes"] == dict.fromkeys("0123456789", 1) and result["sizes"]["30x50"] == 1


@pytest.mark.parametrize("clean", ["clean.csv", "img/clean.csv"])
def test_check_reports_every_bad_row_and_writes_the_rest(run, messy, clean):
    code, result = run("check", messy, "--write-clean", messy.parent / clean)
    assert code == 1 and [problem["line"] for problem in result["bad"]] == [4, 5, 8]
    assert [(d["lines"], d["labels_differ"]) for d in result["duplicates"]] == [([2, 7], True)]
    assert result["classes"] == {"cat": 1, "dog": 2, "emu": 0}
    code, result = run("check", messy.parent / clean)
    assert (code, result["classes"]) == (0, {"cat": 1, "dog": 2, "emu": 0})


def test_check_finds_an_image_in_both_splits_under_another_name(run, index):
    with Image.open(index.parent / "img/1.png") as image:
        image.save(index.parent / "same.bmp")
    (other := index.parent / "val.txt").write_text("\nsame.bmp 0\n")
    code, result = run("check", index, "--against", other)
    assert code == 1 and [(s["lines"], s["other_lines"]) for s in result["shared"]] == [([2], [2])]


def test_what_cannot_run_exits_with_2(run, index):
    assert run("check", index.parent / "absent.txt")[0] == 2
    assert run("check", index, "--write-clean", index)[0] == 2
    assert run("check", index, "--encoding", "nonsense")[0] == 2
    index.write_text("img/0.png img/1.png")
    assert "pass --label image" in run("preview", index)[1]["error"]


def test_preview(run, tmp_path):
    Image.new("RGB", (20, 20), (0, 99, 0)).save(tmp_path / "a.png")
    (tmp_path / "list.txt").write_text("a.png green\ngone.png lost\n")
    sheet = tmp_path / "sheet.png"
    for extra in ([], ["--augment"]):
        code, result = run("preview", tmp_path / "list.txt", "-o", sheet, "--size", 50, *extra)
        assert (code, result["lines"], result["bad"][0]["line"]) == (1, [1, 2], 2)
        with Image.open(sheet) as image:
            assert (np.asarray(image) == (0, 99, 0)).all(2).sum() == 2500
            assert np.asarray(image)[58:68, 6:56].min() < 100  # the caption


def test_index_splits_each_class(run, tmp_path):
    for name, count in (("#odd, name", 10), ("b/inner", 20), ("c", 1)):
        (tmp_path / name).mkdir(parents=True)
        for number in range(count):
            noise(2, 2).save(tmp_path / name / f"{number}.PNG")
    (tmp_path / "c/notes.txt").touch()
    code, result = run("index", tmp_path, "--val", 0.2)
    assert (code, result["ignored"]) == (0, [str(tmp_path / "c/notes.txt")])
    train, val = (read_index(tmp_path / f"{name}.txt") for name in ("train", "val"))
    assert [np.bincount(split.targets).tolist() for split in (train, val)] == [[8, 16, 1], [2, 4]]
    assert len({*train.paths, *val.paths}) == 31 and all(map(os.path.exists, train.paths))
    assert (tmp_path / "classes.txt").read_text().splitlines() == ["#odd, name", "b", "c"]
    assert run("index", tmp_path)[0] == 2
    assert run("index", tmp_path, "--val", 0.2, "--force")[0] == 0
    assert list(read_index(tmp_path / "val.txt")) == list(val)


def test_bench_prints_code_that_runs(run, index):
    code, result = run("bench", index, "--seconds", 0, "--size", 8, "--batch-size", 5)
    loader = eval(result["code"], {"DataLoader": dataloader.DataLoader, "images": range(10)})
    assert code == 0 and loader.num_workers == result["best"]["num_workers"]


def test_a_bar_on_a_terminal_only(index):
    command = [sys.executable, "-m", "dataloader", "check", index]
    done = subprocess.run(command, capture_output=True, cwd=REPO, check=True)
    assert b"10 good" in done.stdout and not done.stderr
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, cwd=REPO, check=True)
    assert b"10/10" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_check_goes_on_after_faults_that_show_late(run, index):
    noise(2, 2).save(index.parent / "img/0.jpg")
    index.write_text("img/0 0\n" + "img/1 1\n" * 5 + "img/2 2.5\nimg/3 label=x\n")
    code, result = run("check", index)
    assert (code, result["good"], [row["line"] for row in result["bad"]]) == (1, 5, [1, 7, 8])
    assert result["bad"][2]["error"].endswith("'img/3 label=x'")


def test_index_leaves_no_list_of_an_earlier_split(run, index):
    assert "pass --label class" in run("index", index.parent, "--force")[1]["error"]
    assert run("index", index.parent, "--test", 0.2, "--force", "--label=class")[0] == 0
    assert "test.txt could share" in run("index", index.parent, "--force")[1]["error"]


def test_advice_can_be_typed(run, index):
    index.write_text("img/0.png,pug,3")
    assert "as in --label 1." in run("preview", index)[1]["error"]


@pytest.fixture
def classes(tmp_path):
    for number in range(6):
        (tmp_path / "train" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        noise(9, 9, "RGBA", number).save(tmp_path / "train" / "ab"[number % 2] / f"{number}.png")
    return tmp_path / "train"


def test_the_commands_take_a_folder_of_classes(run, classes, tmp_path):
    (classes / "download.tar").touch()
    assert run("preview", classes, "-o", tmp_path / "sheet.png")[1]["lines"] == list(range(6))
    assert run("bench", classes, "--seconds", 0, "--size", 8)[0] == 0
    (classes / "b/empty.png").touch()
    clean = tmp_path / "clean.csv"
    code, result = run("check", classes, "--against", classes / "a", "--write-clean", clean)
    assert (code, result["classes"], len(result["shared"])) == (1, {"a": 3, "b": 3}, 3)
    assert result["bad"][0]["error"].startswith(f"cannot load {classes / 'b/empty.png'}")
    assert read_index(clean).targets.tolist() == [0, 0, 0, 1, 1, 1]


def test_images_beside_their_archive_are_no_shards(run, classes):
    (classes / "a/old.tar").touch()
    assert run("check", classes / "a")[1]["good"] == 3


def test_check_takes_a_folder_with_its_own_index(run, classes):
    (classes / "metadata.csv").write_text("file_name,label\na/0.png,x\nb/1.png,y\n")
    assert run("check", classes)[1]["classes"] == {"x": 1, "y": 1}


def test_preview_may_drop_alpha(run, tmp_path):
    Image.new("RGBA", (9, 9), (0, 99, 0, 0)).save(tmp_path / "a.png")
    sheet = tmp_path.with_suffix(".png")
    for alpha in ("white", "drop"):
        assert run("preview", tmp_path, "-o", sheet, "--alpha", alpha)[0] == 0
        with Image.open(sheet) as image:
            assert (image.getpixel((20, 20)) == (0, 99, 0)) == (alpha == "drop")
