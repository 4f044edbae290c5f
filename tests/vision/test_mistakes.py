"""Lists, images and assignments that could go wrong without a word."""

import io
import os
import unicodedata

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from dataloader import ImageError, IndexFileError, Loader, read_index
from dataloader.pixels import png_metadata
from dataloader.vision import ImageList, Preprocess
from tests.helpers import needs_posix
from tests.images import noise


@pytest.fixture
def listing(tmp_path):
    for name in "abc":
        noise(4, 6).save(tmp_path / f"{name}.png")

    def write(content):
        (tmp_path / "list.csv").write_bytes(content if type(content) is bytes else content.encode())
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("path,u,v\na.png,1.0,\nb.png,,-1.0\nc.png,,", {"missing": 0}, [[1, 0], [0, -1], [0, 0]]),
        ("path;u;v\na.png;1;\nb.png;;", {"missing": -1, "label": ["v", "u"]}, [[-1, 1], [-1, -1]]),
        ("path,y\na.png,\nb.png,3", {"missing": -1}, [-1, 3]),
        ("path,y\na.png,\nb.png,", {"missing": 2}, [2, 2]),
        ("a.png 3\nb.png\nc.png 4", {"missing": -1}, [3, -1, 4]),
        ("a.png,1\nb.png,\nc.png,2", {"missing": np.nan}, [1, np.nan, 2]),
        ('path,y\na.png,"0,1,1"\nb.png,', {"missing": 0}, [[0, 1, 1], [0, 0, 0]]),
        ("path,y\na.png,dog\nb.png,\nc.png,cat", {"missing": -100}, [1, -100, 0]),
        ("path,y\na.png,dog\nb.png,\nc.png,cat", {"missing": "clear"}, [2, 1, 0]),
        ("path,y\na.png,dog\nb.png,", {"missing": -1, "classes": ["emu", "dog"]}, [1, -1]),
    ],
)
def test_blank_cells(listing, content, options, expected):
    np.testing.assert_array_equal(ImageList(listing(content), **options).targets, expected)


def test_blank_cells_that_are_not_explained(listing):
    with pytest.raises(IndexFileError, match=r"line 3.*missing="):
        read_index(listing("path,u,v\na.png,1,0\nb.png,,1"))
    for options in (
        {"missing": "x"},
        {"missing": 0.5, "label": "int"},
        {"missing": 0, "label": None},
    ):
        with pytest.raises(IndexFileError, match="missing"):
            read_index(listing("a.png,1\nb.png,"), **options)
    with pytest.raises(TypeError, match="missing must be"):
        read_index(listing("a.png,1"), missing=[0])


@pytest.mark.parametrize(
    "extra", ["fold", "KFold", "is_valid", "patient_id", "Split", "val_fold", "id"]
)
def test_a_bookkeeping_column_is_no_label_unasked(listing, extra):
    file = listing(f"path,y,{extra}\na.png,1,0\nb.png,0,1")
    with pytest.raises(IndexFileError, match=f"'{extra}'.*label='y'"):
        read_index(file)
    assert read_index(file, label=["y", extra]).targets.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(IndexFileError, match="label='y'"):
        read_index(file, label="float")
    assert read_index(listing(f"path,label,{extra}\na.png,5,0")).targets.tolist() == [5]


def test_columns_that_may_be_labels(listing):
    assert read_index(listing("Training split\na.png 7")).targets.tolist() == [7]
    with pytest.raises(IndexFileError, match="label='y'"):
        read_index(listing("path y fold\na.png 1 0"))
    assert read_index(listing("path,subject_id\na.png,7")).targets.tolist() == [7]
    with pytest.raises(IndexFileError, match="label='fold', or pass label=None"):
        read_index(listing("path,fold\na.png,1"))
    for sizes in ("width,height", "W,H", "image_width,image_height"):
        file = listing(f"path,age,{sizes}\na.png,1,4,6")
        with pytest.raises(IndexFileError, match=r"image's size.*label='age'"):
            read_index(file)
        assert read_index(file, label=["age", *sizes.split(",")]).targets.shape == (1, 3)
    with pytest.raises(IndexFileError, match=r"image's size.*label=None"):
        read_index(listing("path,width,height\na.png,4,6"))
    with pytest.raises(IndexFileError, match=r"describe a box.*label='breed'"):
        read_index(listing("path,x1,y1,x2,y2,breed\na.png,1,1,2,2,7"))
    assert read_index(listing("path,x,y,width,height\na.png,1,1,2,2")).targets.shape == (1, 4)


@pytest.mark.parametrize(
    "box", ["xmin,ymin,xmax,ymax", "x,y,w,h", "Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "xtl,ytl,xbr,ybr"]
)
def test_boxes_that_are_left_out(listing, box):
    file = listing(f"image,{box},class\na.png,0,0,2,2,cat\na.png,1,1,3,3,dog")
    with pytest.raises(IndexFileError, match=r"label='boxes'.*label='class:auto'"):
        read_index(file)
    assert read_index(file, label="class:auto").classes == ["cat", "dog"]
    assert read_index(file, label=box.split(",")).targets.shape == (2, 4)


@pytest.mark.parametrize(
    "other",
    [
        "Sea lión",
        "sea_lión",
        "sea lion",
        "sea lión.",
        "sea li\u200bón",
        "sea  lión",
        "sea lión\x7f",
    ],
)
def test_a_second_spelling_of_a_class(listing, other):
    file = listing(f"a.png,sea lión\nb.png,{other}\nc.png,zoo")
    with pytest.raises(IndexFileError, match=r"two spellings.*line 2.*line 1.*classes="):
        read_index(file)
    classes = ["sea lión", other, "zoo"]
    assert read_index(file, classes=classes).classes == classes


@pytest.mark.parametrize("classes", [None, ["lión", "zoo"]])
def test_an_accent_as_a_character_of_its_own_is_the_same_text(listing, classes):
    file = listing(f"a.png,lión\nb.png,{unicodedata.normalize('NFD', 'lión')}\nc.png,zoo")
    assert read_index(file, classes=classes).targets.tolist() == [0, 0, 1]


def test_a_total_below_the_rows(listing):
    with pytest.raises(IndexFileError, match="line 3: 'Total' names no image"):
        read_index(listing("a.png,1\nb.png,2\nTotal,3"))


def test_another_encoding_that_is_valid_utf_8(listing, tmp_path):
    noise(4, 4).save(tmp_path / "猫.png")
    file = listing("a.png 0\n猫.png 1".encode("gbk"))
    with pytest.raises(IndexFileError, match=r"line 2: .*encoding='gbk'"):
        read_index(file)
    assert ImageList(file, encoding="gbk")[1][1] == 1
    with pytest.raises(ImageError, match=r"no such file.*encoding="):
        ImageList(file, encoding="utf-8")[1]


def test_names_that_are_alike_but_differ(listing):
    names = ["a", "A", "á", "C", "C++", "C#", "AB+", "AB-", "はし", "ばし", "1.5 mm", "15 mm"]
    assert len(read_index(listing("".join(f"a.png,{n}\n" for n in names))).classes) == len(names)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "npy", "noise", "zeros"])
def test_a_binary_index(listing, kind):
    file = io.BytesIO()
    if kind == "npy":
        np.save(file, np.arange(99))
    elif kind.isupper():
        noise(30, 30).save(file, kind)
    else:
        file.write(np.random.default_rng(0).bytes(999) if kind == "noise" else bytes(999))
    with pytest.raises(IndexFileError, match="not a text file"):
        read_index(listing(file.getvalue()))


@pytest.mark.parametrize("options", [{}, {"transform": Preprocess(4), "cache": "memory"}])
@pytest.mark.parametrize("name", ["pipe.png", "/dev/zero"])
@needs_posix
def test_a_row_that_names_no_regular_file(listing, tmp_path, options, name):
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(ImageError, match=r"line 1.*not a regular file"):
        list(Loader(ImageList(listing(f"{name} 0\na.png 1"), **options)))


def test_control_characters_in_errors_are_escaped(listing):
    with pytest.raises(ImageError, match=r"no\\x1b\[41m\\u202e\.png") as caught:
        ImageList(listing("a.png,0\nno\x1b[41m\u202e.png,1"))[1]
    assert "\x1b" in caught.value.path


@pytest.mark.parametrize("chunk", ["iCCP", "zTXt", "iTXt"])
def test_a_png_with_much_metadata(listing, tmp_path, monkeypatch, chunk):
    info, large = PngImagePlugin.PngInfo(), " " * 2_000_000
    turned = '<x tiff:Orientation="6"/>' + large * (chunk == "iTXt")
    info.add_itxt("XML:com.adobe.xmp", turned, zip=True)
    info.add_text("Comment", large * (chunk == "zTXt"), zip=True)
    profile = large.encode() if chunk == "iCCP" else None
    noise(4, 6).save(tmp_path / "b.png", pnginfo=info, icc_profile=profile)
    images = ImageList(listing("a.png 0\nb.png 1"))
    assert np.array_equal(images[1][0], np.rot90(images[0][0], -1))
    assert images[1][0].info.get("icc_profile") == profile
    images.transform = Preprocess(4)
    assert np.array_equal(next(iter(Loader(images, 2)))[0][1], images[1][0])
    monkeypatch.setattr(png_metadata, "MAX_METADATA", 1 << 20)
    with pytest.raises(ImageError, match=r"line 2.*more than 1 MiB"):
        images[1]


def test_targets_of_the_wrong_length(listing):
    class FirstOnly(ImageList):
        def __len__(self):
            return 1

    images = ImageList(file := listing("a.png 0\nb.png 1"))
    with pytest.raises(ValueError, match="2 images, but has 3"):
        images.targets = [1, 2, 3]
    assert images[1][1] == 1
    (first := FirstOnly(file)).targets = [7]
    assert first[0][1] == 7


def test_a_preprocess_cannot_be_changed():
    class Mine(Preprocess):
        def __init__(self, size):
            super().__init__(size)
            self.size = size

    for transform, name in ((Preprocess(4), "size"), (Preprocess(4), "flip"), (Mine(4), "crop")):
        with pytest.raises(AttributeError, match=f"setting {name} would do nothing"):
            setattr(transform, name, 1)
    (mine := Mine(4)).size, mine.note = 5, "kept"
    assert (mine.size, mine.note) == (5, "kept")

    class Resizable(Preprocess):
        size = property(None, Preprocess.__init__)

    (resizable := Resizable(4)).size = 2
    assert resizable(noise(5, 5)).shape == (3, 2, 2)


def test_a_mask_follows_a_preprocess_or_is_refused(listing, tmp_path):
    class Same(Preprocess):
        pass

    class Other(Preprocess):
        def __call__(self, image):
            return super().__call__(image)

    noise(8, 8, "L").save(tmp_path / "a.png")
    file, flip = listing("a.png a.png\n" * 20), {"flip": 0.5, "dtype": "uint8"}
    for x, mask in Loader(ImageList(file, None, Same(8, **flip), np.array, label="image")):
        assert np.array_equal(x[:, 0], mask)
    for transform in (Other(8, **flip), lambda image: Preprocess(8, **flip)(image)):
        with pytest.raises(TypeError, match="mask cannot follow"):
            ImageList(file, None, transform, np.array, label="image")[0]
    assert type(ImageList(file, None, Same(8), lambda m: m, label="image")[0][1]) is Image.Image
