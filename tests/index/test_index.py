import os
import pickle
import tracemalloc

import numpy as np
import pytest

from dataloader import IndexFileError, read_index
from dataloader.vision import ImageList


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "list.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_and_their_lines(write, tmp_path, encoding, end):
    lines = [
        ".//a.png 0",
        "",
        "# old.png 9",
        "  my cat 2.png\t-1  ",
        "#note",
        "#5.png +2",
        "/x/猫.png   007",
    ]
    index = read_index(write(end.join(lines).encode(encoding)))
    assert list(index) == [
        (str(tmp_path / "a.png"), 0),
        (str(tmp_path / "my cat 2.png"), -1),
        (str(tmp_path / "#5.png"), 2),
        (str(tmp_path / "/x/猫.png"), 7),
    ]
    assert list(index.lines) == [1, 4, 6, 7]
    assert index.targets.dtype == np.int64 and type(index[-1][1]) is int
    assert index.paths[1:3] == [index[1][0], index[2][0]]
    assert list(pickle.loads(pickle.dumps(index))) == list(index)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"b.png", "expected a path"),
        (b"b.png,1", "expected a path"),
        (b"b.png 1O", "'1O' is not an integer"),
        (b"b.png 1_0", "not an integer"),
        (b"b.png 0 1 0", "several"),
        (b"b.png " + b"9" * 30, "too large"),
        (b"\xc3\xa8\xd2\xbb\x81.png 1", "not utf-8 text.*encoding="),
        (b"b.png 1.5.", "not an integer"),
        (b"b\0.png 1", "zero byte"),
        pytest.param(b"b" * 2**21, "characters or more", id="long"),
    ],
)
def test_a_bad_line_is_named(write, line, problem):
    path = write(b"a.png 0\n\n" + line + b"\nc.png 2\n")
    with pytest.raises(IndexFileError, match=rf"list\.txt, line 3: .*{problem}") as caught:
        read_index(path)
    assert (caught.value.index_file, caught.value.line) == (str(path), 3)


def test_files_without_rows(write, tmp_path):
    with pytest.raises(IndexFileError, match="lists no images"):
        read_index(write("\n# nothing\n"))
    with pytest.raises(IndexFileError, match="not utf-16 text"):
        read_index(write("a.png 1".encode("utf-16")[:-1]))
    with pytest.raises(FileNotFoundError, match=r"absent\.txt"):
        read_index(tmp_path / "absent.txt")


def test_a_named_encoding(write):
    index = read_index(write("猫.png 1".encode("gbk")), "/x", encoding="gbk")
    assert index[0] == (os.path.abspath("/x/猫.png"), 1)


def test_the_root_is_given_or_the_files_folder_or_the_working_directory(
    write, tmp_path, monkeypatch
):
    path, elsewhere = write("gone.png 0\na.png 1\n"), tmp_path / "elsewhere"
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    assert read_index(path).root == str(tmp_path)
    (elsewhere / "a.png").touch()
    found = read_index(path)
    (tmp_path / "a.png").touch()
    assert read_index(path).root == str(tmp_path)
    assert read_index(path, "sub").paths[1] == str(elsewhere / "sub/a.png")
    monkeypatch.chdir("/")
    assert found.paths[1] == str(elsewhere / "a.png")


def test_text_beyond_32_bit_offsets(write, monkeypatch):
    monkeypatch.setattr("dataloader.core.rows.NARROW", 8)
    for quote in ("", '"'):
        index = read_index(write(f"{quote}a.png{quote} 0\nb.png 1\nc.png 2\n"), "/")
        assert list(index.paths) == [os.path.abspath(f"/{name}.png") for name in "abc"]
        assert index.paths._bounds.itemsize == 8


def test_no_python_object_for_each_row(write):
    path = write("".join(f"img/{i:06}.png {i // 2}\n" for i in range(20_000)))
    tracemalloc.start()
    index = read_index(path)
    blocks = tracemalloc.take_snapshot().traces
    tracemalloc.stop()
    assert len(blocks) < 1000 and sum(block.size for block in blocks) < 45 * len(index)


class Evaluated(ImageList):
    def parse_line(self, line):
        return eval(line)


@pytest.mark.parametrize("labels", [[1, 2.5], [[0, 1], [1, 0]], ["two words", "007"], [3, True]])
def test_parse_line_may_give_other_labels(write, labels):
    images = Evaluated(write("None\n" + "".join(f"'a.png', {label!r}\n" for label in labels)))
    assert [np.asarray(label).tolist() for label in images.targets] == labels


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ("'a', 1", "'a', 'x'", "is text"),
        ("'a', 'x'", "'a', 1", "is a number"),
        ("'a', [1, 2]", "'a', 1", "shape"),
        ("'a', 1", "'a', {}", "not a number"),
        ("'a', 1", "'ab'", r"must return \(path, label\)"),
        ("'a', 1", "[][0]", "IndexError"),
    ],
)
def test_parse_line_errors_name_the_line(write, first, second, problem):
    with pytest.raises(IndexFileError, match=f"line 2: .*{problem}"):
        Evaluated(write(f"{first}\n{second}\n"))
