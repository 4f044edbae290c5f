"""`ShardDataset` on local files."""

import multiprocessing
import os
import pickle
import shutil
import sys

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
import webdataset
from torchvision import transforms as t

import dataloader.vision
from dataloader import (
    BlockShuffleSampler,
    DataLoader,
    ImageError,
    IndexFileError,
    Loader,
    Preprocess,
    ShardDataset,
    Subset,
)
from dataloader.index.shards import parquet
from dataloader.index.shards.patterns import expand_braces
from dataloader.storage import scanning
from tests.helpers import PATIENCE, needs_paddle, run_python
from tests.storage.files import (
    COUNT,
    PARQUET,
    STEPS,
    TARS,
    assert_same,
    epoch,
    loose,
    picture,
    write_parquet,
    write_shard,
    write_tar,
)

both = pytest.mark.parametrize("shards", [TARS, PARQUET])


@both
def test_batches_are_those_of_the_loose_files(stored, shards, kernel):
    images = ShardDataset(stored / shards, STEPS)
    assert len(images) == COUNT
    assert_same(epoch(images, num_workers=2), epoch(loose(stored)))
    assert_same(epoch(pickle.loads(pickle.dumps(images))), epoch(loose(stored)))
    list(loader := DataLoader(images, 8, num_workers=1))
    stats = loader.stats()
    if kernel != "pillow":
        assert (stats.path, stats.backend, stats.fused_share) == ("tuned", "thread", 1)
        assert stats.read_share > 0.7


@both
def test_the_users_own_steps_run_in_processes_and_are_fused(stored, shards):
    steps = t.Compose([t.RandomResizedCrop(12), t.ToTensor(), t.Lambda(lambda x: x + 1)])
    images = ShardDataset(stored / shards, steps, lambda label: label)
    loader = DataLoader(images, 6, True, num_workers=2, seed=1)
    assert_same(list(loader), epoch(loose(stored, steps)))
    assert (loader.stats().backend, loader.stats().fused_share) == ("process", 1)


@both
def test_any_sample_and_any_loader(stored, shards):
    images = ShardDataset(stored / shards)
    assert [images[n] for n in (17, -1, 0)] == [loose(stored, None)[n] for n in (17, -1, 0)]
    with pytest.raises(IndexError, match="40 rows"):
        images[COUNT]
    images.transform = Preprocess(8)
    expected = list(DataLoader(loose(stored, Preprocess(8)), 7))
    assert_same(list(torch.utils.data.DataLoader(images, 7)), expected)
    plain = dataloader.vision.ShardDataset(stored / shards, Preprocess(8))
    assert np.array_equal(next(iter(Loader(plain, 7)))[0], expected[0][0])


@needs_paddle
def test_paddle_has_both_names_without_torch(stored):
    done = run_python(f"""
        import sys
        from dataloader import Preprocess, paddle as io
        images = io.ShardDataset({str(stored / TARS)!r}, Preprocess(4))
        batches = io.BatchSampler(sampler=io.BlockShuffleSampler(images, 4), batch_size=8)
        labels = [n for _, y in io.DataLoader(images, batch_sampler=batches) for n in y.tolist()]
        assert labels != sorted(labels) == list(range(40)) and "torch" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr


def test_ways_to_name_the_shards(stored, tmp_path):
    names = [stored / f"train-0{n}.tar" for n in range(3)]
    for name in names:
        shutil.copy(name, tmp_path)
    ways = [
        names,
        iter(names),
        set(names),
        stored / "train-0[0-2].tar",
        f"file://{stored}/t*.tar",
        tmp_path,
    ]
    for way in [*ways, [names[0], stored / "train-0{1,2}.tar"]]:
        assert [label for _, label in ShardDataset(way)] == list(range(COUNT))
    for way, says in (("train-{00..03}.tar", "train-03.tar"), ("*.tgz", "no file matches")):
        with pytest.raises(FileNotFoundError, match=says):
            ShardDataset(stored / way)
    with pytest.raises(IndexFileError, match="is a parquet file, unlike"):
        ShardDataset([names[0], stored / PARQUET])
    with pytest.raises(ValueError, match="more than 1,000,000 files"):
        ShardDataset("{0..9999}{0..9999999999}.tar")


@pytest.mark.parametrize(
    "pattern",
    [
        *("a{8..11}", "{008..011}-{a,b}.tar", "{3..1}", "{x}", "{0..10}", "{00..10..3}"),
        *("{9..0..-4}", "{-02..2}", "{a..f..2}", "{Y..b}", "{a{1..2},b{,c}}x", "{{1..2}}"),
    ],
)
def test_braces_are_read_as_webdataset_reads_them(pattern):
    assert expand_braces(pattern) == webdataset.shardlists.expand_urls(pattern)


def test_labels_in_a_tar_shard(tmp_path):
    labels = {"cls": 3, "txt": "a café", "json": {"box": [1, 2]}, "npy": np.arange(3), "pyd": [1]}
    shard = write_shard(tmp_path / "a.tar", [{"png": picture(), **labels}] * 2)
    with pytest.raises(IndexFileError, match=r"several labels: 'cls', 'json'.* Pass label="):
        ShardDataset(shard)
    with pytest.raises(IndexFileError, match=r"no label 'label'\. It has 'cls'"):
        ShardDataset(shard, label="label")
    assert ShardDataset(shard, label=".CLS")[0][1] == 3
    assert ShardDataset(shard, label=False)[0].size == (9, 7)
    assert ShardDataset(shard, label="pyd")[0][1] == pickle.dumps([1])
    images = ShardDataset(shard, Preprocess(4), label=["txt", "json", "npy"])
    assert (images[1][1]["txt"], images[1][1]["json"]) == ("a café", {"box": [1, 2]})
    ((_, found),) = epoch(images)
    assert list(found["txt"]) == ["a café"] * 2 and found["npy"].tolist() == [[0, 1, 2]] * 2


def test_labels_in_parquet(tmp_path):
    columns = {"img": [{"bytes": picture(), "path": None}] * 2, "kind": [1, 0], "text": ["a", "b"]}
    columns |= {"box": [[1.5, 2], [3, 4]], "meta": [{"n": [1]}] * 2}
    kind = datasets.ClassLabel(names=["cat", "dog"])
    file = write_parquet(tmp_path / "a.parquet", columns, img=datasets.Image(), kind=kind)
    with pytest.raises(IndexFileError, match="several labels"):
        ShardDataset(file)
    assert ShardDataset(file, label="kind").classes == ["cat", "dog"]
    images = ShardDataset(file, Preprocess(4), label=["text", "box", "meta"])
    images[0][1]["meta"]["n"].append(2)
    ((_, found),) = epoch(images, shuffle=False)
    assert list(found["text"]) == ["a", "b"] and found["box"].tolist() == [[1.5, 2], [3, 4]]
    assert images[0][1]["meta"] == {"n": [1]}
    kind = datasets.ClassLabel(names=["dog", "cat"])
    other = write_parquet(tmp_path / "b.parquet", columns, img=datasets.Image(), kind=kind)
    with pytest.raises(IndexFileError, match=r"b\.parquet numbers its classes in another way"):
        ShardDataset([file, other], label="kind")


@pytest.mark.skipif(not hasattr(pyarrow, "json_"), reason="pyarrow has JSON columns from 19 on")
def test_parquet_from_other_writers(tmp_path):
    notes = pyarrow.array(['{"a": 1}', "[]", "2"], pyarrow.json_())
    table = pyarrow.table({"a.jpg": [picture(), None, b"?"], "a": notes})
    pyarrow.parquet.write_table(table, file := tmp_path / "a.parquet", compression="zstd")
    images = ShardDataset(file)
    assert images[0][1] == {"a": 1}
    for row, says in ((1, "the row has no image"), (2, "Pillow cannot identify it")):
        with pytest.raises(ImageError, match=f"sample {row}: cannot load column 'a.jpg': {says}"):
            images[row]


def test_several_images_in_a_sample_need_a_choice(tmp_path):
    shard = write_shard(tmp_path / "a.tar", [{"jpg": picture(), "seg.png": picture(1), "cls": 1}])
    with pytest.raises(IndexFileError, match=r"several images.*Pass image="):
        ShardDataset(shard)
    with pytest.raises(IndexFileError, match="no member 'webp'"):
        ShardDataset(shard, image="webp")
    with pytest.raises(IndexFileError, match="For masks, use ImageListDataset"):
        ShardDataset(shard, image="jpg", label="seg.png")
    first, second = (ShardDataset(shard, image=name)[0] for name in ("jpeg;jpg", "seg.png"))
    assert first[0] != second[0] and first[1] == second[1] == 1


def test_a_folder_that_was_packed_by_hand(tmp_path):
    members = [
        ("./d/b.cls", b"2\n"),
        ("./d/._a.JPG", b"?"),
        ("./d/a.JPG", picture()),
        ("LICENSE", b""),
    ]
    members += [("./d/b.png", picture()), ("./d/a.cls", b"1"), ("README.md", b"Hello")]
    images = ShardDataset(write_tar(tmp_path / "a.tar", members))
    assert [label for _, label in images] == [2, 1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_sample_names_its_shard_and_member_and_obeys_on_error(tmp_path, workers):
    samples = [{"png": picture(), "cls": 0}, {"png": b"?", "cls": 1}, {"png": picture()}]
    shard = write_shard(tmp_path / "a.tar", [*samples, {"png": picture(), "cls": b"cat"}])
    images = ShardDataset(shard, Preprocess(4))
    problems = ["s1.png: Pillow cannot", "s2.png: .* no cls member", "s3.cls: ValueError.*'cat'"]
    for row, says in enumerate(problems, 1):
        with pytest.raises(ImageError, match=f"a.tar, sample {row}: cannot load {says}") as raised:
            epoch(images, sampler=[0, row], num_workers=workers)
        assert (raised.value.index_file, raised.value.line) == (str(shard), row)
    with pytest.warns(match="skipped"):
        assert [y.tolist() for _, y in epoch(images, on_error="skip", num_workers=workers)] == [[0]]


@both
def test_a_changed_shard_is_noticed(stored, tmp_path, shards):
    first, second, _ = ShardDataset(stored / shards)._table.files
    before = ShardDataset(shard := shutil.copy(first.address, tmp_path))
    times = os.stat(shard)
    shutil.copy(second.address, shard)
    os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert ShardDataset(shard)[9][1] == 25
    with pytest.raises(ImageError, match="has changed since the dataset was made"):
        before[9]


def test_members_of_equal_size_cannot_change_places_unnoticed(tmp_path):
    members = [(f"{n}.bmp", picture(n, "BMP")) for n in range(2)]
    images = ShardDataset(write_tar(tmp_path / "a.tar", members))
    write_tar(tmp_path / "a.tar", members[::-1])
    with pytest.raises(ImageError, match="has changed"):
        images[0]


def test_a_state_knows_its_shards_wherever_they_lie(stored, tmp_path):
    def loader(*folders):
        for folder in folders:
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        return Loader(
            ShardDataset([shutil.copy(stored / "train-00.tar", tmp_path / f) for f in folders])
        )

    state = loader("x", "y").state_dict()
    loader("moved/x", "moved/y").load_state_dict(state)
    with pytest.raises(ValueError, match="saved with another"):
        loader("y", "x").load_state_dict(state)


def test_layouts_that_would_lose_samples_or_labels_are_explained(stored, tmp_path):
    for count in (2, 40):
        shard = write_tar(tmp_path / "a.tar", [(f"cat.{n}.png", picture()) for n in range(count)])
        with pytest.raises(IndexFileError, match=r"the first dot.*make the tar file its root"):
            ShardDataset(shard)
    with pytest.raises(IndexFileError, match="has labels, unlike the first shard"):
        ShardDataset([write_tar(shard, [("a.png", picture())]), stored / TARS])


def test_a_damaged_sidecar_is_made_again_and_a_sound_one_is_used(stored, sidecars, monkeypatch):
    ShardDataset(stored / TARS)
    saved = sorted(sidecars.iterdir())
    data = [each.read_bytes() for each in saved]
    saved[0].write_bytes(data[0][:30])
    saved[1].write_bytes(data[1].replace(b"]]}\n", b"]]}\n\7"))
    saved[2].write_bytes(data[2].replace(b'"samples": ', b'"samples": 1'))
    assert ShardDataset(stored / TARS)[39][1] == 39
    assert [each.read_bytes() for each in saved] == data
    monkeypatch.setattr(scanning, "scan", None)
    assert len(ShardDataset(stored / TARS)) == COUNT


def test_without_a_cache_folder_it_scans_and_warns(stored, monkeypatch):
    monkeypatch.setenv("DATALOADER_CACHE_DIR", str(stored / "train.txt/inside"))
    with pytest.warns(match="Cannot keep the offsets"):
        assert ShardDataset(stored / TARS)[20][1] == 20


def test_ranks_that_start_together_scan_once(stored, monkeypatch):
    context = multiprocessing.get_context("fork")
    scans, waiting, scan, locked = (
        context.Value("i"),
        context.Barrier(9),
        scanning.scan,
        scanning.locked,
    )

    def counted(*arguments):
        with scans.get_lock():
            scans.value += 1
        return scan(*arguments)

    def together(*arguments):
        waiting.wait(PATIENCE)  # All three ranks have found all three sidecars missing.
        return locked(*arguments)

    monkeypatch.setattr(scanning, "scan", counted)
    monkeypatch.setattr(scanning, "locked", together)
    ranks = [context.Process(target=ShardDataset, args=(stored / TARS,)) for _ in range(3)]
    for step in ("start", "join"):
        for rank in ranks:
            getattr(rank, step)()
    assert ([rank.exitcode for rank in ranks], scans.value) == ([0] * 3, 3)


def test_a_terminal_sees_the_scan(stored, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for shows in (True, False):
        ShardDataset(stored / TARS)
        assert ("scanning, in MB [" + "#" * 24 + "] 3/3" in capsys.readouterr().err) == shows


@both
def test_the_cache_keeps_decoded_images(stored, tmp_path, shards):
    for share in (0, 1):
        loader = DataLoader(ShardDataset(stored / shards, STEPS, cache=tmp_path), 6, True, seed=1)
        assert_same(list(loader), epoch(loose(stored)))
        assert loader.stats().cached_share == share
    plain = ShardDataset(stored / shards, cache="memory")
    assert plain[7][0].tobytes() == plain[7][0].tobytes() == loose(stored, None)[7][0].tobytes()


def test_stats_ask_for_blocks_only_where_parquet_is_shuffled(stored):
    def asks(images, **order):
        loader = DataLoader(images, 4, **order)
        before = "BlockShuffleSampler" in str(loader.stats())
        list(loader)
        assert ("BlockShuffleSampler" in loader.stats().advice) == before
        return before

    images = ShardDataset(stored / PARQUET, STEPS)
    assert asks(images, shuffle=True) and asks(Subset(images, range(9)), shuffle=True)
    assert not asks(images) and not asks(images, sampler=BlockShuffleSampler(images))
    assert not asks(ShardDataset(stored / TARS, STEPS), shuffle=True)


def test_with_blocks_each_row_group_is_read_once(stored, monkeypatch):
    images, reads, read = ShardDataset(stored / PARQUET, STEPS), [], parquet.parquet.read_group
    monkeypatch.setattr(parquet, "KEPT_BYTES", 4 * int(images._table._arrays["sizes"].max()))
    monkeypatch.setattr(parquet.parquet, "read_group", lambda *a: reads.append(a) or read(*a))
    part = Subset(images, np.random.default_rng(0).permutation(COUNT).tolist())
    epoch(part, sampler=BlockShuffleSampler(part), batch_size=2)
    assert len(reads) == 10 > len(images._table._reader.groups)


def test_a_row_group_past_the_limit_is_refused(stored, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_GROUP_BYTES", 100)
    with pytest.raises(IndexFileError, match=r"over the limit.*row_group_size"):
        ShardDataset(stored / PARQUET)
