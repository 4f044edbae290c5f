"""The notes at the top of a list that the command has written."""

from pathlib import Path

import pytest

from dataloader import IndexFileError, read_index
from dataloader.index.notes import with_notes

VERSION_1 = Path(__file__).parent / "data" / "list-1.csv"
CLASSES = ["=sum", "ant", "sea lion, young"]


def test_version_1_opens_whole():
    rows = read_index(VERSION_1)
    assert (rows.classes, rows.targets.tolist()) == (CLASSES, [2, 0])


def test_version_1_is_what_is_written():
    text = 'path,label\na.png,"sea lion, young"\nb.png,=sum\n'
    assert with_notes(text, CLASSES) == VERSION_1.read_text()


def test_the_notes_outlast_a_spreadsheet(tmp_path):
    lines = VERSION_1.read_text().splitlines()
    saved = [line + "," * line.startswith("#") for line in lines]
    (tmp_path / "list.csv").write_bytes("\r\n".join(saved).encode("utf-8-sig"))
    assert read_index(tmp_path / "list.csv").classes == CLASSES


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "list.csv").write_text(VERSION_1.read_text().replace("list 1", "list 2"))
    with pytest.raises(IndexFileError, match="version 2: upgrade"):
        read_index(tmp_path / "list.csv")
