"""Index files as people save them."""

import csv
import io
import os
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader import IndexFileError, read_index
from dataloader.cli.output import relative_path
from dataloader.index import bulk, text
from dataloader.index.fields import parse_line
from dataloader.vision import ImageList
from tests.helpers import examples, run_python
from tests.images import noise

FILES = [
    "a.png",
    "b.png",
    "c.png",
    "my cat 2.png",
    "café.png",
    "猫.png",
    "7.jpg",
    "8.png",
    "x,y.png",
]
AB = [("a.png", 0), ("b.png", 1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dialects")
    for name in [*FILES, "d/a.png", "2019 trip/a.png", "two.png", "two.jpg"]:
        (folder / name).parent.mkdir(exist_ok=True)
        noise(4, 4).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def read(folder):
    def listed(path):
        return Path(relative_path(path, folder)).as_posix()

    def read(content, name="list.txt", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        index = read_index(folder / name, **options)
        names = None if options.get("label") == "tags" else index.classes
        return [
            (listed(path), names[label] if names else np.asarray(label).tolist())
            for path, label in index
        ]

    return read


SAME = {
    "tabs": "a.png\t0\nb.png\t1",
    "commas": "a.png, 0\nb.png ,1",
    "semicolons": "a.png;0;;\n;;;\nb.png;1;;",
    "quotes": '"a.png","0"\n"b.png","1"',
    "quotes and spaces": '"a.png" 0\n"b.png" "1"',
    "a title": "Training set 2024\n\na.png 0\nb.png 1",
    "a title with a date": "Exported 01/02/2024;\nFile;Label\na.png;0\nb.png;1",
    "Excel's sep line": "sep=;\nbild;klasse\na.png;0\nb.png;1",
    "a header with spaces": "path label\na.png 0\nb.png 1",
    "a repeated header": "path,label\na.png,0\npath,label\nb.png,1",
    "pandas": ",path,label\n0,a.png,0\n1,b.png,1",
    "pandas without names": ",0,1\n0,a.png,0\n1,b.png,1",
    "row numbers": "1 a.png 0\n2 b.png 1",
    "the label first": "0 a.png\n1 b.png",
    "the label first, with commas": "0,a.png\n1,b.png",
    "more columns": "width,Label,file,note\n4,0,a.png,\n4,1,b.png,nice",
    "MXNet": "9\t0.000000\ta.png\n4\t1.000000\tb.png",
    "comments": "#path,label\na.png,0\n# b.png,5\n#c.png,2\nb.png,1",
    "no extensions": "a 0\nb 1",
    "Kaggle": "id,target\na,0\nb,1",
    "aligned with tabs": "a.png\t\t0\nb.png \t 1",
    "comments that name images": "#old.jpg\na.png 0\n#x.jpg 1 # blurry\n#x.jpg,1\nb.png 1",
    "a header in a comment": "# file,age,label\na.png,7,0\nb.png,9,1",
    "a header over words": "file kind label\na.png pug 0\nb.png cat 1",
    "joined files": "\ufeffa.png 0\n\ufeffb.png 1\n\x1a",
}


@pytest.mark.parametrize("kind", SAME)
def test_one_table_in_many_dialects(read, kind):
    assert read(SAME[kind]) == AB


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("my cat 2.png 5", {}, [("my cat 2.png", 5)]),
        ("my cat 2 5", {}, [("my cat 2.png", 5)]),
        ("2019 trip/a.png 3", {}, [("2019 trip/a.png", 3)]),
        ("3 my cat 2.png", {}, [("my cat 2.png", 3)]),
        ("x,y.png 1", {}, [("x,y.png", 1)]),
        ('"x,y.png",1', {}, [("x,y.png", 1)]),
        ("d\\a.png 1\n.\\d\\a.png 2", {}, [("d/a.png", 1), ("d/a.png", 2)]),
        ("7,0\n8,1", {}, [("7.jpg", 0), ("8.png", 1)]),
        ("a.png\nmy cat 2.png", {}, [("a.png", None), ("my cat 2.png", None)]),
        ("id,path\n5,a.png", {}, [("a.png", None)]),
        ("a.png 1\nb.png", {"label": None}, [("a.png", None), ("b.png", None)]),
        ("a.png 1\nb.png 2.5e0", {}, [("a.png", 1.0), ("b.png", 2.5)]),
        ("a.png;0,5\nb.png;2", {"label": "float"}, [("a.png", 0.5), ("b.png", 2.0)]),
        ("a.png 3.0", {"label": "int"}, [("a.png", 3)]),
        ("a.png\t0,1,0", {}, [("a.png", [0, 1, 0])]),
        ("a.png 0 1.5", {}, [("a.png", [0.0, 1.5])]),
        ('a.png,"[1, 2]"', {}, [("a.png", [1, 2])]),
        ("a.png,1,0\nb.png,0,1", {}, [("a.png", [1, 0]), ("b.png", [0, 1])]),
        ("1\nBald Young\na.png -1  1", {}, [("a.png", [-1, 1])]),
        ("1\nBald Young\na.png -1  1", {"label": "Young"}, [("a.png", 1)]),
        ("file,x,y,z\na.png,1,2,3", {"label": ["z", "x"]}, [("a.png", [3, 1])]),
        ("a.png,pug,7", {"label": 2}, [("a.png", 7)]),
        ("a.png sea lion\nb.png pug", {}, [("a.png", "sea lion"), ("b.png", "pug")]),
        ("a.png 7\nb.png A", {"label": "class"}, [("a.png", "7"), ("b.png", "A")]),
        (
            "a.png 007\nb.png see c.png",
            {"label": "text"},
            [("a.png", "007"), ("b.png", "see c.png")],
        ),
        ('a.png\t"Hi\nb.png\t', {"label": "text"}, [("a.png", '"Hi'), ("b.png", "")]),
        ("a.png,one, two\nb.png,3", {"label": "text"}, [("a.png", "one, two"), ("b.png", "3")]),
        ('file,n,say\na.png,1,"x\n\n""y"""', {"label": "say:text"}, [("a.png", 'x\n\n"y"')]),
        ("Tier,Rasse\na,pug\nb,cat", {"header": True}, [("a.png", "pug"), ("b.png", "cat")]),
        ("gone,pug\nb,cat", {"header": False}, [("gone", "pug"), ("b.png", "cat")]),
        ("1 1\n2 1", {}, [("1", 1), ("2", 1)]),
        ("image 1\nscan 1 0", {}, [("image", 1), ("scan 1", 0)]),
        ("scan 1 0\nscan 2 1", {}, [("scan 1", 0), ("scan 2", 1)]),
        ("a 1 0\nb 2 1", {}, [("a.png", [1, 0]), ("b.png", [2, 1])]),
        ("1 0 1 a.png\n1 1 0 b.png", {}, [("a.png", [1, 0, 1]), ("b.png", [1, 1, 0])]),
        ("a.jgp,cat\nb.png,pug", {}, [("a.jgp", "cat"), ("b.png", "pug")]),
        ("IMG 1.jgp,3\nb.png,1", {}, [("IMG 1.jgp", 3), ("b.png", 1)]),
        ("IMG 1.jgp 3\nb.png 1", {}, [("IMG 1.jgp", 3), ("b.png", 1)]),
        ("Id,Image\nw,a.png\nw,b.png", {}, [("a.png", "w"), ("b.png", "w")]),
        ("id,label\n7,7\n9,7\n8,7", {}, [("7.jpg", 7), ("9", 7), ("8.png", 7)]),
        ("7,8\n8,7", {"label": 0}, [("8.png", 7), ("7.jpg", 8)]),
        (
            "file kind coat\na.png pug black\nb.png cat red",
            {"label": "coat"},
            [("a.png", "black"), ("b.png", "red")],
        ),
        (
            "#f00,a\n#0f0,b\n#00f,gone\n#f00,c",
            {},
            [("a.png", "#f00"), ("b.png", "#0f0"), ("gone", "#00f"), ("c.png", "#f00")],
        ),
        ("a.png 2\nb.png 1", {"classes": ["1", "2", "3"]}, [("a.png", "2"), ("b.png", "1")]),
        ("d/a.pgn 0\nb.png 1", {}, [("d/a.pgn", 0), ("b.png", 1)]),
    ],
)
def test_paths_and_labels(read, content, options, rows):
    assert repr(read(content, **options)) == repr(rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_text_is_utf_8_or_what_its_mark_says(read, encoding):
    assert read("a.png 0\r\n猫.png 1\r\n".encode(encoding)) == [("a.png", 0), ("猫.png", 1)]


@pytest.mark.parametrize(
    ("name", "label", "encoding"),
    [
        ("café.png", "cat", "cp1252"),
        ("a.png", "哈士奇", "gbk"),
        ("a.png", "고양이", "euc-kr"),
        ("a.png", "łoś", "cp1250"),
    ],
)
def test_any_other_encoding_is_asked_for_however_late_it_shows(read, name, label, encoding):
    content = ("a.png,dog\n" * 40_000 + f"{name},{label}\n").encode(encoding)
    with pytest.raises(IndexFileError, match=r"line 40001: .*encoding="):
        read(content)
    assert read(content, encoding=encoding)[-1] == (name, label)


@pytest.mark.parametrize("content", ["a.png 0".encode("utf-16-le"), b"caf\xe9,label\na.png,0"])
def test_other_signs_of_an_encoding(read, content):
    with pytest.raises(IndexFileError, match="encoding="):
        read(content)


def test_an_ascii_locale(folder):
    (folder / "cat.txt").write_bytes("猫.png 1".encode())
    done = run_python(
        "from dataloader.vision import ImageList; print(ImageList('cat.txt')[0][0].size)",
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        cwd=folder,
    )
    assert done.stdout == "(4, 4)\n", done.stderr


@pytest.mark.parametrize(
    ("content", "line", "says"),
    [
        ("a.png 0\nb.png\nc.png 2", 2, "label=None"),
        ("a.png\nb.png 1\nc.png 2", 1, "label=None"),
        ("a.png\nb.png 1\nc.png", 2, "label=None"),
        ("a.png,0\nb.png,\nc.png,2", 2, "label is missing"),
        ("a.png,0\nb.png;1\nc.png,2", 2, "separated as on the other lines"),
        ("a.png,0\nb.png,1,2\nc.png,2", 2, "3 fields"),
        ("a.png 0\nb.png l\nc.png 2", 2, "label='class'"),
        ("a.png O\nb.png 1\nc.png 2", 1, "label='class'"),
        ("a.png 1\n" * 5 + "b.png 1.2", 6, "label='float'"),
        ("a.png 0.5\nb.png nan", 2, "label='float'"),
        ("a.png\t0,1,0\nb.png\t1,0\nc.png\t0,0,1", 2, "2 values"),
        ("a.png;0,5\nb.png;1,5", 1, "label='float' or label='vector'"),
        ("file,kind,age\na.png,pug,3", 2, r"\['kind', 'age'\].*label='kind'"),
        ("file,label,class\na.png,pug,3", 2, "label='label'"),
        ("file,class,target\na.png,3,pug", 2, "label='class:auto'"),
        ("a.png cat\nb.png dogc.png cat\na.png dog", 2, "two rows"),
        ("a.png 0\nb.png 1c.png 0\na.png 1", 2, "two rows"),
        ("a.png pug 3\nb.png cat 4", 1, "label=1"),
        ("a.png b.png", 1, "label='image'"),
        ('a.png,"pug\nb.png,cat"\nc.png,cat', 1, "never closed"),
        ("a 0\ntwo 1", 2, "exists as .jpg and .png"),
        ("0a1,?\na,1\nb,2", 1, "header=True"),
        ("cat,a.png\n#N/A,my cat 2.png\npug,b.png", 2, "comment or a row"),
        pytest.param("file,y\n" + "a.png,\n" * 300 + "b.png,1", 2, "is missing", id="late labels"),
        ("a.png;1.234,50\nb.png;2.000,00", 1, "digit groups"),
        ("a.png\t1,234,500\nb.png\t12", 1, "digit groups"),
        ("a.png,50%\nb.png,\u22123", 1, "plain numbers"),
        ("a.png,0.5\nb.png,(2.0)\nc.png,1.5", 2, "not an integer or a decimal"),
        ("a.png,(0.5)\nb.png,(2.0)\nc.png,1.5", 1, "plain numbers"),
        ("".join(f"{n},a.png\n" for n in range(10)), 1, "label=0 or label=None"),
        ("a.png|0\nb.png|1", 1, "parse_line"),
        ('{"images": [\n{"file": "a.png", "label": 0}]}', 1, "parse_line"),
        pytest.param("a.png 1\nb.png " + "1" * 200_000 + "x", 2, "not an integer", id="long"),
        ("Tier,Rasse\na,pug\nb,cat", 1, "header=True"),
        ("a.png,é\n".encode() + b"b.png,\xe9", 2, "encoding="),
        ("a.png,狗".encode("gbk"), 1, "encoding='gbk'"),
    ],
)
def test_doubt_names_the_line_and_the_option(read, content, line, says):
    with pytest.raises(IndexFileError, match=rf"list\.txt, line {line}: .*{says}"):
        read(content)


def test_splits_share_their_classes(read, folder):
    read("a.png pug\nb.png cat\nc.png emu", "train.txt")
    train = ImageList(folder / "train.txt")
    assert (train.classes, train.targets.tolist()) == (["cat", "emu", "pug"], [2, 0, 1])
    read("a.png pug", "val.txt")
    assert ImageList(folder / "val.txt", classes=train.classes)[0][1] == 2
    assert read("a.png 2", classes=train.classes) == [("a.png", "pug")]
    for label, problem in (("dog", "'dog' is not among"), (3, "no class 3")):
        with pytest.raises(IndexFileError, match=f"line 1: .*{problem}"):
            read(f"a.png {label}", classes=train.classes)


def test_a_missing_image_does_not_swap_images_and_masks(read):
    rows = read("a.png,b.png\ngone.png,c.png\nb.png,a.png", label="image")
    assert [path for path, _ in rows] == ["a.png", "gone.png", "b.png"]


def test_a_subclass_may_add_the_extension_itself(read, folder):
    class Own(ImageList):
        def load_image(self, path):
            return super().load_image(path + ".png")

    read("a 0\ntwo 1", "own.txt", root="/nowhere")
    assert [image.size for image, _ in Own(folder / "own.txt")] == [(4, 4)] * 2


@settings(max_examples=300)
@given(st.data())
def test_every_list_of_paths_and_integers_reads_as_parse_line_does(read, data):
    names = st.sampled_from(["x.png", "x y.png", "12", "scan 1", "#5.png", "id", "x/y", "x.raw"])
    row = st.tuples(names, st.sampled_from([" ", "\t", "\t\t", " \t"]), st.integers(-1, 3))
    comment = st.sampled_from(["", "#", "#x.png", "# x.png 1", "#x.png 1 # no", "#x.png,1", "#a;b"])
    line = st.one_of(row.map(lambda row: "".join(map(str, row))), comment)
    lines = ["x.png 0", *data.draw(st.lists(line, max_size=6))]
    assert read("\n".join(lines)) == [r for n in lines if n and (r := parse_line(n))]


def test_mistaken_options(read):
    with pytest.raises(IndexFileError, match="column of the paths"):
        read("path,breed\na.png,pug", label="path")
    with pytest.raises(IndexFileError, match=r"'bred' is neither.*\['path', 'breed'\]"):
        read("path,breed\na.png,pug", label="bred")
    with pytest.raises(IndexFileError, match="spreadsheet"):
        read(b"PK\3\4...")
    with pytest.raises(TypeError, match="classes must list"):
        read("a.png pug", classes="pug")


LABELS = {
    "int": st.integers(-5, 10**12),
    "float": st.integers(-999, 999).map(lambda n: n / 8 + 1 / 16),
    "vector": st.lists(st.integers(-1, 9), min_size=3, max_size=3),
    "class": st.sampled_from(["pug", "sea lion", "tench, Tinca", "thé", "哈士奇", 'the "one"']),
    "text": st.text("ab 0,;\"'#.é", min_size=1).map(lambda s: s.lstrip(" ,;").strip()).filter(bool),
}


@settings(max_examples=examples(500))
@given(st.data())
def test_a_random_table_reads_back_or_is_refused(read, data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    kind, delimiter = pick(*LABELS), pick(" ", "\t", ",", ";")
    table = data.draw(
        st.lists(st.tuples(st.sampled_from(FILES), LABELS[kind]), min_size=1, max_size=6)
    )
    bare, flipped = pick(False, False, True), pick(False, False, True) and kind in ("int", "float")
    rows = [
        [path[:-4] if bare else path, *(label if kind == "vector" else [label])]
        for path, label in table
    ]
    if pick(False, True):
        rows.insert(0, ["path", *(["p", "q", "r"] if kind == "vector" else ["label"])])
    out = io.StringIO()
    ending, quoting = pick("\n", "\r\n", "\r"), pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    out.write(pick("", ending, f"# a comment{ending}", f"The training set{ending}{ending}"))
    writer = csv.writer(out, delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows(row[::-1] if flipped else row for row in rows)
    try:
        content = out.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))
    except UnicodeError:
        content = out.getvalue().encode()
    try:
        assert read(content, label="text" if kind == "text" else "auto") == table
    except IndexFileError as error:
        # Only what lacks the usual evidence may be refused.
        assert error.line and (bare or "encoding=" in str(error) or "is a title" in str(error))


def test_a_title_that_could_name_the_label_columns_is_asked_about(read):
    with pytest.raises(IndexFileError, match="If 'The training set' is a title, begin it with #"):
        read(b"The training set\n\na.png 0 0 1\n")
    assert read(b"# The training set\n\na.png 0 0 1\n") == [("a.png", [0, 0, 1])]


def outcome(read, content, **options):
    try:
        return repr(read(content, **options))
    except IndexFileError as error:
        return str(error)


def test_fuzzed_files_raise_nothing_else_and_both_readers_agree(read, monkeypatch):
    rng, spice = random.Random(0), b' \t\n\r,;"#\\-+.0129ae\0\xa0\xc2\xff'
    seeds = [*SAME.values(), "a.png 0\nmy cat 2.png -1\nb.png 12", "a.png,0\nb.png,1"]
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 1000))):
        content = bytearray(((rng.choice(seeds) + "\n") * rng.randint(1, 3)).encode())
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.randint(0, 2)] = rng.choices(spice, k=rng.randint(0, 2))
        label = rng.choice(
            ["auto"] * 6 + [None, "text", "image", "vector", "int", "class", "tags", 1]
        )
        with monkeypatch.context() as patch:
            patch.setattr(text, "_CHUNK", rng.choice([1, 20, 1000]))
            fast = outcome(read, bytes(content), label=label)
            patch.setattr(bulk, "read", lambda *_: None)
            assert outcome(read, bytes(content), label=label) == fast, content


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Where every small number names an image."""
    folder = tmp_path_factory.mktemp("numbered")
    for number in range(100):
        (folder / f"{number}.jpg").touch()

    def read(head, row, name="list.txt", **options):
        rows = [
            row.format(n=n, id=id, y=y) for n, (id, y) in enumerate([(57, 3), (12, 5), (33, 7)])
        ]
        (folder / name).write_text("\n".join([head, *rows]))
        return [(os.path.basename(path), y) for path, y in read_index(folder / name, **options)]

    return read


@pytest.mark.parametrize("delimiter", ",\t ")
@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("index,id,label", "{n},{id},{y}"),
        ("row,img_no,label", "{n},{id},{y}"),
        ("id,image_id,label", "{n},{id},{y}"),
        ("age,id", "{y},{id}"),
        ("id,age", "{id},{y}"),
        ("category,number", "{y},{id}"),
        ("", "{id},{y}"),
        ("", "{n},{y}.000000,{id}"),
    ],
)
def test_row_numbers_and_labels_do_not_pass_for_numbered_images(numbered, head, row, delimiter):
    rows = numbered(head.replace(",", delimiter), row.replace(",", delimiter))
    assert rows == [("57.jpg", 3), ("12.jpg", 5), ("33.jpg", 7)]


def test_numbered_images_after_the_index_of_pandas(numbered):
    assert numbered(",id,label", "{n},{id},{y}")[0] == ("57.jpg", 3)


@pytest.mark.parametrize("head", ["id,img_no,label", "first,second,label", ""])
def test_two_columns_that_may_name_the_images(numbered, head):
    with pytest.raises(IndexFileError, match=r"may name the images.*'path'"):
        numbered(head, "{n},{id},{y}")


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("id,label\na,0\n#NAME?,1\nb,1", {}, [("a.png", 0), ("#NAME?", 1), ("b.png", 1)]),
        ("my photo,1\nb.png,1", {}, [("my photo", 1), ("b.png", 1)]),
        ("a.png cat train\nb.png pug val", {"label": 1}, [("a.png", "cat"), ("b.png", "pug")]),
        ("text\tfile\n#\ta.png\nx\tb.png", {"label": "text"}, [("a.png", "#"), ("b.png", "x")]),
        ('a.png, "x\\"y"\nb.png, "\\""', {"label": "text"}, [("a.png", 'x"y'), ("b.png", '"')]),
        ("/d/a.png 0\n/b.png 1", {}, [("d/a.png", 0), ("b.png", 1)]),
        ("/d/a 0\n/b 1", {}, [("d/a.png", 0), ("b.png", 1)]),
    ],
)
def test_habits_of_public_datasets(read, content, options, rows):
    assert read(content, **options) == rows


@pytest.mark.parametrize("line", ["/a.png /b.png", "a.png b.png 518.86"])
def test_habits_of_lists_of_masks(folder, line):
    (folder / "masks.txt").write_text(line)
    rows = read_index(folder / "masks.txt", label="image")
    assert rows[:] == [(str(folder / "a.png"), str(folder / "b.png"))] == random.sample(rows, 1)


CELLS = {
    "integers": ["0", "1", "-1", "12"],
    "floats": ["0.5", "-1.25", "3", "1e-3"],
    "names": ["pug", "sea lion", "thé", "a,b"],
}
ODD_CELLS = ["", " ", "-0", "+1", "nan", "1e999", "1_0", "9" * 19, '"', '""', "x ", "#", "b.png x"]


def test_tables_read_the_same_in_bulk(read, monkeypatch):
    rng, taken, in_bulk = random.Random(0), set(), bulk.read
    for _ in range(examples(3000)):
        kind, delimiter, quote = rng.choice(list(CELLS)), rng.choice(" \t,;"), rng.choice(['"', ""])
        width, at = rng.choice([1, 1, 3]), rng.choice([0, 0, 1])
        rows = [rng.choices(CELLS[kind], k=width) for _ in range(rng.randint(2, 8))]
        for row in rows:
            row.insert(at, rng.choice(FILES[:5]))
        if rng.random() < 0.5:
            rng.choice(rows)[rng.randrange(width + 1)] = rng.choice(ODD_CELLS)
        if rng.random() < 0.5:
            rows.insert(0, [*"pqr"[:at], "path", *"pqr"[at:width]])
        content = "".join(delimiter.join(quote + c + quote for c in row) + "\n" for row in rows)
        label = rng.choice(["auto"] * 4 + ["float", "int", "text", "class", 2, [3, 2], [2, 2]])

        def watched(*arguments, case=(kind, delimiter, quote, width)):
            if found := in_bulk(*arguments):
                taken.add(case)
            return found

        with monkeypatch.context() as patch:
            patch.setattr(text, "_CHUNK", rng.choice([1, 30, 1000]))
            patch.setattr(bulk, "read", watched)
            fast = outcome(read, content, label=label)
            patch.setattr(bulk, "read", lambda *_: None)
            assert outcome(read, content, label=label) == fast, (content, label)
    assert taken >= {("integers", " ", "", 3), ("floats", ",", "", 3), ("names", ",", '"', 1)}


def test_captions_do_not_pass_for_classes(read):
    rows = "".join(f"a.png,a photo of {n} cats\n" for n in range(30))
    for content in (rows, "a.png,a boat on a lake\nb.png,two dogs in the snow"):
        with pytest.raises(IndexFileError, match=r"different labels.*label='text'"):
            read(content)
    with pytest.raises(IndexFileError, match="label='about:text'"):
        read(f"path,about\n{rows}", label="about")
    assert read(rows, label="class") == read(rows, label="text") == read(f"path,Caption\n{rows}")


@pytest.mark.parametrize(
    ("head", "row", "first", "count", "without", "kept"),
    [
        ("", "a.png {}", 1, 20, None, 1),
        ("", "a.png {}", 0, 1001, None, 1),
        ("path,index\n", "a.png,{}", 0, 3, None, 1),
        ("", "a.png,{},7", 0, 10, 2, [1, 2]),
    ],
)
def test_a_column_that_counts_the_rows(read, head, row, first, count, without, kept):
    content = head + "\n".join(row.format(first + n) for n in range(count))
    with pytest.raises(IndexFileError, match=f"counts up from {first}") as caught:
        read(content)
    assert f"label={without}. To keep it, pass label={kept}" in str(caught.value)
    assert np.ravel(read(content, label=kept)[2][1])[0] == first + 2
    assert read(content, label=without)[0][1] == (without and 7)


def test_one_image_of_each_class_is_no_count(read):
    assert read("".join(f"a.png {n}\n" for n in range(1000)))[-1][1] == 999
    assert read("path,label\n" + "".join(f"a.png,{n + 1}\n" for n in range(2000)))[-1][1] == 2000


def test_a_missing_file_does_not_move_the_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "val").mkdir()
    (tmp_path / "val/list.txt").write_text("a.png 0\nb.png 1\n")
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    assert read_index("val/list.txt").root == str(tmp_path)
    (tmp_path / "val/a.png").touch()
    with pytest.raises(IndexFileError, match=r"lacks b\.png.*root="):
        read_index("val/list.txt")
    assert read_index("val/list.txt", "val").root == str(tmp_path / "val")
    (tmp_path / "val/b.png").touch()
    assert read_index("val/list.txt").root == str(tmp_path / "val")
