"""The command loses no file, and what it prints stays text."""

import csv
import errno
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import read_index
from dataloader.cli import index as index_command
from dataloader.cli import main
from tests.helpers import examples, needs_posix
from tests.images import noise


def run(*words):
    return main(list(map(str, words)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", [("check", "--write-clean"), ("preview", "-o")])
@pytest.mark.parametrize("name", ["b.png", "mask.png", "link.png", "bare"])
def test_a_listed_image_is_never_overwritten(tmp_path, capsys, command, name):
    for each in ("a.png", "b.png", "mask.png", "bare"):
        noise(4, 4, "L").save(tmp_path / each, "PNG")
    os.link(tmp_path / "b.png", tmp_path / "link.png")
    (tmp_path / "list.csv").write_text("a.png,mask.png\nb.png,mask.png\nbare,mask.png\n")
    before = contents(tmp_path)
    assert run(command[0], tmp_path / "list.csv", "--label=image", command[1], tmp_path / name) == 2
    assert contents(tmp_path) == before and "choose another name" in capsys.readouterr().err


@pytest.fixture
def folder(tmp_path):
    for name in ("cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        noise(4, 4).save(tmp_path / name)
    return tmp_path


def test_a_failed_write_leaves_all_the_old_lists(folder, monkeypatch):
    def fill_the_disk(file, rows, write=index_command.write_list, calls=[]):  # noqa: B006
        calls.append(write(file, rows[:1]))
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    assert run("index", folder, "--val", 0.5) == 0
    before = contents(folder)
    monkeypatch.setattr(index_command, "write_list", fill_the_disk)
    assert run("index", folder, "--val", 0.5, "--seed", 1, "--force") == 2
    assert contents(folder) == before


@needs_posix
def test_a_replaced_list_keeps_its_link_and_its_mode(folder):
    (folder / "real").touch(0o600)
    (folder / "train.txt").symlink_to("real")
    os.mkfifo(folder / "cat/pipe.png")
    assert run("index", folder, "--force") == 1
    assert (folder / "train.txt").is_symlink() and len(read_index(folder / "train.txt")) == 4
    assert (folder / "real").stat().st_mode & 0o777 == 0o600


@needs_posix
def test_a_redirected_output_is_not_replaced(folder):
    assert run("index", folder) == 0
    with open(folder / "log", "w") as log:
        assert run("check", folder / "train.txt", "--write-clean", f"/dev/fd/{log.fileno()}") == 0
        assert os.fstat(log.fileno()).st_size == (folder / "log").stat().st_size > 0


def test_control_characters_are_printed_escaped(folder, capsys):
    rows = "cat/1.png,\x1b[41mdog\ncat/2.png,\x1b[41mDog\nno\x9b\x07.png,cat\n"
    (folder / "list.csv").write_text(rows, "utf-8")
    (folder / "names").write_text("\x1b[41mdog\n\x1b[41mDog\ncat\n")
    assert run("check", folder / "list.csv") == run("check", folder / "\x1b[2J") == 2
    assert run("check", folder / "list.csv", "--classes", folder / "names") == 1
    out, err = capsys.readouterr()
    assert (out + err).replace("\n", "").isprintable()
    assert r"\x1b[41mdog" in out and r"no\x9b\x07.png" in out and "two spellings" in err


def test_blank_labels(folder, capsys):
    (folder / "list.csv").write_text("path,kind\ncat/1.png,cat\ncat/2.png,\ndog/1.png,dog\n")
    clean, options = folder / "cat/clean.csv", (folder / "list.csv", "--missing=-1")
    assert run("check", *options, "--write-clean", clean) == 0
    assert run("preview", *options, "-o", folder / "sheet.png") == 0
    assert read_index(clean, missing=-1).targets.tolist() == [0, -1, 1]


NAMES = st.lists(
    st.sampled_from([*"\ufeff#\"', ;|{[=-1aé\x1a\x1b\x85\u2028\xa0", "x.png", " 3", "path"]),
    min_size=1,
    max_size=4,
).map("".join)


@needs_posix  # Windows forbids many of these names.
@settings(max_examples=examples(1200))
@given(st.dictionaries(NAMES, st.sets(NAMES, min_size=1, max_size=2), min_size=1, max_size=2))
def test_what_index_writes_reads_back_the_same(tmp_path_factory, classes):
    root, expected = tmp_path_factory.mktemp("names"), []
    for label, name in enumerate(sorted(classes)):
        (root / name).mkdir()
        expected += sorted((f"{root}/{name}/{stem}.png", label) for stem in classes[name])
    for path, _ in expected:
        open(path, "w").close()
    assert run("index", root, "--label=class") == 0
    assert list(read_index(root / "train.txt")) == expected
    shutil.rmtree(root)


@pytest.mark.parametrize("output", [".", "lists"])
def test_an_existing_list_is_split(tmp_path, capsys, output):
    rows = "".join(f'{n}.png,"{"cat" if n % 4 else "dog"}",note\n' for n in range(40))
    (tmp_path / "all.csv").write_text(f"path,label,more\n{rows}")
    assert run("index", tmp_path / "all.csv", "--val", 0.2, "-o", tmp_path / output) == 0
    train, val = (read_index(tmp_path / output / name) for name in ("train.txt", "val.txt"))
    both = [(os.path.normpath(path), label) for path, label in (*train, *val)]
    assert sorted(both) == sorted(read_index(tmp_path / "all.csv"))
    assert sorted(val.targets) == [0] * 6 + [1] * 2 and "val.txt: 8 rows" in capsys.readouterr().out
    assert (tmp_path / output / "classes.txt").read_text() == "cat\ndog\n"


def test_the_rows_of_one_image_stay_in_one_list(tmp_path):
    rows = "".join(f'{n % 10}.png,"caption {n},\nin two lines"\n' for n in range(30))
    (tmp_path / "all.csv").write_text(rows)
    assert run("index", tmp_path / "all.csv", "--val=0.2", "--test=0.1", "--label=text") == 0
    lists = [
        read_index(tmp_path / f"{name}.txt", label="text") for name in ("train", "val", "test")
    ]
    assert [len(set(each.paths)) for each in lists] == [7, 2, 1]
    assert len({text for each in lists for text in each.targets}) == 30


def test_a_list_is_not_split_onto_itself(tmp_path, capsys):
    (tmp_path / "train.txt").write_text("a.png 0\nb.png 1\n")
    before = contents(tmp_path)
    assert run("index", tmp_path / "train.txt", "--val=0.5", "--force") == 2
    assert contents(tmp_path) == before and "-o" in capsys.readouterr().err


RARE = ["ant", 'sea lion; or, 100% "seal"', *["bee"] * 4, *["cat"] * 4]


@pytest.mark.parametrize("output", [".", "lists"])
@pytest.mark.parametrize("label", ["auto", "boxes"])
@pytest.mark.parametrize("seed", range(3))
def test_each_new_list_numbers_its_classes_as_the_whole(tmp_path, output, label, seed):
    box = ["x1", "y1", "x2", "y2"] if label == "boxes" else []
    with open(tmp_path / "all.csv", "w", newline="") as file:
        rows = ([f"{n}.png", name, *[1, 1, 2, 2][: len(box)]] for n, name in enumerate(RARE))
        csv.writer(file).writerows([["path", "label", *box], *rows])
    label = "label:class" if label == "auto" else label
    words = "--val=0.3", "--test=0.2", f"--seed={seed}", f"--label={label}"
    assert run("index", tmp_path / "all.csv", *words, "-o", tmp_path / output) == 0
    whole = read_index(tmp_path / "all.csv", label=label)
    expected = {path: repr(target) for path, target in whole}
    for name in ("train", "val", "test"):
        # Under another name, a list has no other split to follow.
        alone = (tmp_path / output / f"{name}.txt").replace(tmp_path / output / "part.txt")
        part = read_index(alone, tmp_path / output, label=label)
        assert part.classes == whole.classes
        assert all(expected[os.path.normpath(path)] == repr(target) for path, target in part)


def test_a_list_that_needs_no_notes_is_plain_csv(folder):
    text = 'path,label,more\ncat/1.png,cat,-1.5\ndog/1.png,dog,"-1,-2"\n'
    (folder / "list.csv").write_text(text)
    assert run("check", folder / "list.csv", "--write-clean", folder / "clean.csv") == 0
    assert (folder / "clean.csv").read_text() == text


@pytest.mark.parametrize("clean", ["clean.csv", "cat/clean.csv"])
def test_tags_keep_their_places_in_a_clean_list(folder, clean):
    (folder / "list.csv").write_text("gone.png,a|b\ncat/1.png,No Finding\ncat/2.png,\ndog/1.png,b")
    assert run("check", folder / "list.csv", "--label=tags", "--write-clean", folder / clean) == 1
    rows = read_index(folder / clean, label="tags")
    assert rows.classes == ["No Finding", "a", "b"]
    assert rows.targets.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]


FORMULAS = [
    "=1+1",
    "+cmd|x!A0",
    "-2+3+cmd",
    "@SUM(A1)",
    "'=kept",
    "a;=b",
    "-2,5+cmd",
    "x\n=y",
    "'-'",
]


@pytest.mark.parametrize("clean", ["clean.csv", "cat/clean.csv"])
@pytest.mark.parametrize("label", ["text", "class"])
def test_a_formula_stays_text_and_reads_back_the_same(folder, clean, label):
    with open(folder / "list.csv", "w", newline="") as file:
        csv.writer(file).writerows([["path", "label"], *(["cat/1.png", f] for f in FORMULAS)])
    source = folder / "list.csv"
    for output in (folder / clean, (folder / clean).with_name("again.csv")):
        assert run("check", source, f"--label={label}", "--write-clean", output) == 0
        for delimiter in ",;":
            with open(output, newline="") as file:
                cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
            assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
        rows = read_index(source := output, label=label)
        assert [rows.classes[y] if rows.classes else y for _, y in rows] == FORMULAS


def test_a_json_array_gets_a_clean_list(folder, capsys):
    (folder / "list.json").write_text('[["cat/1.png", 3], ["gone.png", 4], ["dog/1.png", 5]]')
    assert run("check", folder / "list.json", "--write-clean", folder / "clean.csv") == 1
    assert read_index(folder / "clean.csv").targets.tolist() == [3, 5]
    assert "list.json, record 2: cannot load" in capsys.readouterr().out
