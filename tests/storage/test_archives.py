"""An image list whose root is a zip or tar file."""

import gzip
import os
import pickle
import re
import tarfile
import unicodedata
import zipfile

import pytest

from dataloader import DataLoader, ImageError, ImageListDataset, IndexFileError, Preprocess
from dataloader.storage import tars, zips
from dataloader.vision import ImageList, ShardDataset
from tests.storage.files import STEPS, assert_same, epoch, loose, picture, write_tar

ARCHIVES = ["stored.zip", "deflated.zip", "all.tar"]


def listing(folder, *names):
    (index := folder / "list.txt").write_text("".join(f"{name} 0\n" for name in names), "utf-8")
    return index


def write(path, members, **options):
    if path.suffix == ".tar":
        return write_tar(path, members)
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("archive", ARCHIVES)
def test_batches_are_those_of_the_loose_files(stored, archive, kernel):
    images = ImageListDataset(stored / "train.txt", stored / archive, STEPS)
    assert_same(epoch(images, num_workers=2), epoch(loose(stored)))
    assert_same(epoch(pickle.loads(pickle.dumps(images))), epoch(loose(stored)))
    assert images.paths[3] == str(stored / archive / "img/3.png")
    list(loader := DataLoader(images, 8, num_workers=1))
    if kernel != "pillow":
        assert (loader.stats().backend, loader.stats().read_share > 0.7) == ("thread", True)


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize("inside", ["", "/img", "/img/"])
def test_paths_may_start_in_a_folder_and_lack_their_extension(stored, tmp_path, archive, inside):
    images = ImageList(listing(tmp_path, 0, 2, 4), f"{stored / archive}{inside}")
    assert [images[n][0] for n in range(3)] == [loose(stored, None)[n][0] for n in (0, 2, 4)]


def test_masks_and_the_cache_of_decoded_images(stored, tmp_path):
    (index := tmp_path / "masks.txt").write_text("img/0.png img/0.png\nimg/5.png img/5.png\n")
    steps = Preprocess(8, crop="random_resized")
    images = ImageListDataset(index, stored / "stored.zip", steps, label="image", cache=tmp_path)
    for _ in range(2):
        found = list(loader := DataLoader(images, 2, seed=0))
        expected = DataLoader(ImageListDataset(index, stored, steps, label="image"), 2, seed=0)
        assert_same(found, list(expected))
    assert loader.stats().cached_share == 1


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_name_is_only_a_name(tmp_path, name):
    odd = ["../up.png", "a b/" + "long" * 40 + ".png", "é猫.png", "twice.png", "twice.png"]
    members = [(unicodedata.normalize("NFD", each), picture(n)) for n, each in enumerate(odd)]
    (folder := tmp_path / "inner").mkdir()
    with pytest.warns(match="Duplicate") if name == "a.zip" else open(os.devnull):
        archive = write(folder / name, members)
    images = ImageList(listing(folder, *odd[:4]), archive)
    for path, seed in zip(images.paths, (0, 1, 2, 4), strict=True):
        assert images._byte_source.open(path).read() == picture(seed)
    assert sorted(each.name for each in tmp_path.rglob("*")) == [name, "inner", "list.txt"]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_those_that_tarfile_finds(tmp_path, format):
    def special(name, kind, target=""):
        info = tarfile.TarInfo(name)
        info.type, info.linkname = kind, target
        return info, b""

    deep = "d" * 60 + "/" + "é" * 30 + "/x.png"
    members = [(f"{size}.bin", b"\0" * size) for size in (0, 1, 511, 512, 513)] + [(deep, b"x")]
    members += [special("dir", tarfile.DIRTYPE), special("pipe", tarfile.FIFOTYPE)]
    members += [special("hard", tarfile.LNKTYPE, "1.bin")]
    members += [special("dir/soft", tarfile.SYMTYPE, "../513.bin")]
    members += [special("chain", tarfile.SYMTYPE, "dir/soft")]
    path = write_tar(tmp_path / "a.tar", members, format=format)
    path.write_bytes(path.read_bytes() * 2)  # `cat` joins tar files.
    with tarfile.open(path, ignore_zeros=True) as archive, open(path, "rb") as file:
        wanted = [each for each in archive if not (each.isdir() or each.isfifo())]
        expected = [(each.name, len(archive.extractfile(each).read())) for each in wanted]
        found = tars._members(file, path.stat().st_size, lambda _: None)
    assert [(name, size) for name, (_, size, _) in found] == expected
    assert (found[5][1][0] + 1) * 512 == wanted[5].offset_data


def test_a_file_that_tar_was_given_twice_is_one_member(tmp_path):
    link = tarfile.TarInfo("a.png")
    link.type, link.linkname = tarfile.LNKTYPE, "a.png"
    archive = write_tar(tmp_path / "a.tar", [("a.png", picture()), (link, b"")])
    assert ImageList(listing(tmp_path, "a.png"), archive)[0][0].size == (9, 7)
    assert len(ShardDataset(archive)) == 1


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_bad_member_is_named_and_obeys_on_error(tmp_path, name, monkeypatch):
    members = [("0.png", picture()), ("empty.png", b""), ("large.png", picture(size=(40, 40)))]
    archive = write(tmp_path / name, members)
    for module in (tars, zips):
        monkeypatch.setattr(module, "MAX_MEMBER_BYTES", 1000)
    index = listing(tmp_path, "0.png", "gone.png", "empty.png", "large.png")
    images = ImageListDataset(index, archive, Preprocess(4))
    for row, says in enumerate(["no such file", "the file is empty", "over the limit"], 1):
        with pytest.raises(ImageError, match=rf"line {row + 1}: cannot load .*{name}.+{says}"):
            list(DataLoader(images, sampler=[row]))
    with pytest.warns(match="skipped"):
        assert [len(x) for x, _ in epoch(images, on_error="skip")] == [1]


def test_a_zip_member_cannot_hide_damage_or_its_size(tmp_path):
    data = picture(format="JPEG", size=(60, 60))
    archive = write(tmp_path / "a.zip", [("a.jpg", data)])
    archive.write_bytes(archive.read_bytes().replace(data[-40:-30], bytes(10)))
    with pytest.raises(ImageError, match=r"a\.zip.a\.jpg: .*damaged"):
        epoch(ImageListDataset(listing(tmp_path, "a.jpg"), archive, Preprocess(4)))
    write(archive, [("a.jpg", bytes(10**7))], compression=zipfile.ZIP_DEFLATED)
    stated = (10**7).to_bytes(4, "little")
    archive.write_bytes(archive.read_bytes().replace(stated, (10).to_bytes(4, "little")))
    with pytest.raises(ImageError, match="damaged"):
        ImageList(listing(tmp_path, "a.jpg"), archive)[0]
    write(archive, [("a.jpg", data)], compression=zipfile.ZIP_BZIP2)
    with pytest.raises(ImageError, match="method 12: pack the files again"):
        ImageList(listing(tmp_path, "a.jpg"), archive)[0]


@pytest.mark.parametrize(
    ("source", "change", "says"),
    [
        ("all.tar", gzip.compress, "is compressed, .* Run gunzip"),
        ("all.tar", lambda data: data[:9001], "cut short at byte"),
        ("all.tar", lambda data: b"", "is empty"),
        ("stored.zip", lambda data: data[:-30], "damaged or cut short"),
        ("train.txt", bytes, "not a tar, zip or Parquet file"),
    ],
)
def test_an_archive_that_cannot_be_read_says_why(stored, tmp_path, source, change, says):
    (archive := tmp_path / "archive").write_bytes(change((stored / source).read_bytes()))
    with pytest.raises(IndexFileError, match=f"{re.escape(str(archive))} .*{says}"):
        ImageList(stored / "train.txt", archive)


def test_an_override_may_still_have_any_file_as_its_root(stored):
    class Own(ImageList):
        def load_image(self, path):
            return path

    for root in (stored / "train.txt", stored / "stored.zip"):
        assert Own(stored / "train.txt", root)[1][0] == str(root / "img/1.png")
