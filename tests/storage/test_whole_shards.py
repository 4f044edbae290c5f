"""Shards lose and mix nothing, and what other tools read is read."""

import os
import re
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib

import pytest

from dataloader import ImageError, ImageListDataset, IndexFileError, Loader, ShardDataset
from dataloader.index.shards import table
from dataloader.storage import scanning, sidecar
from dataloader.storage.local import LocalStorage
from tests.helpers import needs_posix
from tests.storage.files import picture, write_tar


def samples(numbers):
    """Each sample takes 2,048 bytes."""
    return [each for n in numbers for each in ((f"{n}.png", picture()), (f"{n}.cls", b"%d" % n))]


def shard(path, numbers=range(2), more=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_tar(path, [*samples(numbers), *more], format=tarfile.USTAR_FORMAT)


def labels(shards, **options):
    return [label for _, label in ShardDataset(shards, **options)]


def zeroed(data, start, end):
    return data[:start] + bytes(end - start) + data[end:]


@pytest.mark.parametrize(
    "names",
    [
        ("train-00000-of-00001.tar", "test-00000-of-00001.tar"),
        ("train-00000-of-00001.tar", "extra-00000-of-00001.tar"),
        ("dev-set-train0.tar", "dev-set-val0.tar"),
        ("train/0.tar", "test/0.tar"),
        ("test-00000-of-00001.tar", "test_hard-00000-of-00001.tar"),
        ("train-0.tar", "trainval-0.tar"),
        ("trainset-0.tar", "testset-0.tar"),
        ("val-0.tar", "shard-0.tar"),
    ],
)
def test_a_folder_or_a_glob_of_several_splits_is_refused(tmp_path, names):
    paths = [shard(tmp_path / name, [number]) for number, name in enumerate(names)]
    for way in [tmp_path / "**/*.tar", *[tmp_path] * ("/" not in names[0])]:
        with pytest.raises(IndexFileError, match="several splits") as raised:
            ShardDataset(way)
        assert labels(re.search("as in '(.*)'", str(raised.value))[1]) == [0]
    assert labels(paths) == labels(f"{tmp_path}/{{{','.join(names)}}}") == [0, 1]


def test_words_that_all_shards_share_are_no_split(tmp_path):
    for number in range(2):
        shard(tmp_path / f"test/train-{number:05}-of-00002.tar", [number])
    assert labels(tmp_path / "test") == labels(tmp_path / "*/*.tar") == [0, 1]
    shard(tmp_path / "classes/n1-tench.tar", [0])
    shard(tmp_path / "classes/n2-test_tube.tar", [1])
    assert labels(tmp_path / "classes") == [0, 1]


DAMAGES = {
    "cut between samples": lambda data: data[: 6 * 2048],
    "zeros from a header on": lambda data: zeroed(data, 6 * 2048, len(data)),
    "zeros from within a member on": lambda data: zeroed(data, 6 * 2048 + 600, len(data)),
    "a hole of whole samples": lambda data: zeroed(data, 4096, 8192),
    "a hole of one block": lambda data: zeroed(data, 4096, 4608),
    "a hole that ends in a member": lambda data: zeroed(data, 4096, 8192 + 512),
    "a hole that ends in the last member": lambda data: zeroed(data, 19 * 2048, 20 * 2048 - 512),
    "a hole at the start": lambda data: zeroed(data, 0, 4096),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_tar_that_is_cut_or_has_a_hole_is_refused(tmp_path, damage):
    path = shard(tmp_path / "a.tar", range(20))
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    with pytest.raises(IndexFileError, match=r"a\.tar .*cut short.* If no member is missing"):
        ShardDataset(path)


def test_a_last_member_of_zeros_is_no_end_and_the_message_gives_one(tmp_path):
    path = shard(tmp_path / "a.tar", more=[("padding", bytes(1024))])
    os.truncate(path, 2 * 2048 + 1536)
    with pytest.raises(IndexFileError, match="cut short") as raised:
        ShardDataset(path)
    os.truncate(path, int(re.search(r"truncate -s (\d+)", str(raised.value))[1]))
    assert labels(path) == [0, 1]


@pytest.mark.parametrize("count", range(1, 6))
def test_a_tar_may_have_data_or_another_tar_behind_its_end(tmp_path, count):
    data = (path := shard(tmp_path / "a.tar", range(count))).read_bytes()
    for behind, times in ((b"signature", 1), (b"signature" * 999, 1), (data, 2)):
        path.write_bytes(data + behind)
        assert labels(path) == [*range(count)] * times


@pytest.mark.parametrize("lost", [range(6, 20), range(2, 4)])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_sidecar_of_the_first_revision_lets_no_damage_through(tmp_path, lost, is_cut):
    left = [number for number in range(20) if number not in lost]
    ShardDataset(path := shard(tmp_path / "a.tar", left))
    offsets = sidecar.read(sidecar.sidecar_path(LocalStorage().find([str(path)])[0]))
    blocks = sidecar.narrowed([4 * number + half for number in left for half in (0, 2)])
    data = zeroed(shard(path, range(20)).read_bytes(), lost.start * 2048, lost.stop * 2048)
    path.write_bytes(data[: (left[-1] + 1) * 2048] if is_cut else data)
    del offsets.facts["revision"]
    offsets.facts["unfinished"] = False  # It looked only at the last block, which may be data.
    offsets.arrays["blocks"] = blocks
    sidecar.write(sidecar.sidecar_path(LocalStorage().find([str(path)])[0]), offsets)
    with pytest.raises(IndexFileError, match="cut short"):
        ShardDataset(path)


def test_a_label_without_its_image_is_refused(tmp_path):
    path = shard(tmp_path / "a.tar", more=[("7.cls", b"7")])
    for shards in (path, [shard(tmp_path / "b.tar"), path]):
        with pytest.raises(IndexFileError, match=r"a\.tar has 7\.cls without its image"):
            ShardDataset(shards)
    assert len(ShardDataset(path, label=False)) == 2
    write_tar(path, [("images/0.png", picture()), ("labels/0.txt", b"a cat")])
    with pytest.raises(IndexFileError, match=r"labels/0\.txt without its image"):
        ShardDataset(path)
    write_tar(path, [("0.png", picture()), ("1.jpg", picture())])
    with pytest.raises(IndexFileError, match="Add 'jpg' to image="):
        ShardDataset(path, image="png")


def test_documents_in_a_shard_are_no_samples(tmp_path):
    documents = [(name, b"{}") for name in ("README.md", "README.txt", "LICENSE", "stats.json")]
    members = [*documents, ("0.png", picture()), ("0.txt", b"a cat")]
    assert labels(write_tar(tmp_path / "a.tar", members)) == ["a cat"]


def test_webdatasets_colons_and_names_with_brackets(tmp_path, monkeypatch):
    for number in range(3):
        shard(tmp_path / f"[v1]/a[x]{number}.tar", [number])
    shard(tmp_path / "[v1]/b0.tar", [9])
    monkeypatch.chdir(tmp_path)
    for start in ("[v1]", tmp_path / "[v1]"):
        assert labels(f"{start}/a[x]*.tar") == [0, 1, 2]
        assert labels(f"{start}/[b-c]0.tar::{start}/a[x]{{0..2..2}}.tar") == [9, 0, 2]


def test_a_pattern_cannot_steer_the_terminal(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no file matches .*\\x1b\[2J\*"):
        ShardDataset(tmp_path / "\x1b[2J*")


def test_a_zip_with_data_before_it_and_names_in_its_unicode_field(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        for stored, checked, name in ((b"?.png", b"?.png", "猫.png"), (b"b.png", b"old", "c.png")):
            field = struct.pack("<BI", 1, zlib.crc32(checked)) + name.encode()
            entry = zipfile.ZipInfo(stored.decode())
            entry.extra = struct.pack("<HH", 0x7075, len(field)) + field
            archive.writestr(entry, picture())
    path.write_bytes(b"#!/bin/sh\n" * 99 + path.read_bytes())
    images = ImageListDataset(["猫.png", "b.png"], path)
    assert images[0].size == images[1].size == (9, 7)


@pytest.mark.parametrize("depth", [101, 900, 100_000])
def test_a_label_that_is_nested_too_deep_is_a_bad_sample(tmp_path, depth):
    members = []
    for number, levels in enumerate((100, depth)):
        members += [(f"{number}.png", picture()), (f"{number}.json", b"[" * levels + b"]" * levels)]
    images = ShardDataset(write_tar(tmp_path / "a.tar", members))
    assert str(images[0][1]) == "[" * 100 + "]" * 100
    with pytest.raises(ImageError, match=r"1\.json: .*nested more than 100 deep"):
        images[1]


def test_bad_samples_read_their_sidecar_once(tmp_path, monkeypatch):
    images = ShardDataset(write_tar(tmp_path / "a.tar", [(f"{n}.png", b"?") for n in range(9)]))
    reads, read = [], sidecar.read
    monkeypatch.setattr(sidecar, "read", lambda path: reads.append(path) or read(path))
    for row in range(9):
        with pytest.raises(ImageError, match=rf"cannot load {row}\.png"):
            images[row]
    assert len(reads) == 1


def test_a_state_hashes_the_shards_once(tmp_path, monkeypatch):
    loader = Loader(ShardDataset(shard(tmp_path / "a.tar")))
    state = loader.state_dict()
    monkeypatch.setattr(table, "zlib", None)
    assert loader.state_dict() == state


@needs_posix
def test_sidecars_are_private(tmp_path, monkeypatch):
    def modes():
        return sorted(stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.iterdir()))

    monkeypatch.delenv("DATALOADER_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder, while_locked, scan = tmp_path / "dataloader", [], scanning.scan
    monkeypatch.setattr(scanning, "scan", lambda *a: while_locked.extend(modes()) or scan(*a))
    ShardDataset(path := shard(tmp_path / "a.tar"))
    assert modes() == while_locked == [0o600, 0o700]
    for each in (folder, *folder.iterdir()):
        each.chmod(0o755)
    ShardDataset([path, shutil.copy(path, tmp_path / "b.tar")])
    assert not any(mode & 0o077 for mode in modes())
