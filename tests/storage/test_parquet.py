"""What Parquet's row groups hold, however they were written, and what reading them costs."""

import os
import random
import tracemalloc

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from dataloader import ImageError, ShardDataset
from dataloader.index.shards import groups as fetching
from dataloader.index.shards import parquet
from dataloader.storage import sidecar
from dataloader.storage.local import LocalStorage
from dataloader.storage.parquet import groups, unpacking
from tests.storage.files import picture, write_parquet


def write(path, columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options)
    return path


def contents(images):
    table = images._table
    return table.read_many(table.paths(range(len(table))), 1 << 30)


def blobs(count, size):
    """Some repeat, some shrink, and some are empty or missing."""
    draw = random.Random(0)
    pool = [draw.randbytes(size) + bytes(draw.randrange(size)) for _ in range(count // 2)]
    return [draw.choice([*pool, b"", None]) for _ in range(count)]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_images_are_read_in_their_pages(tmp_path, monkeypatch, compression, version, dictionary):
    monkeypatch.setattr(groups, "_copy_images", None)
    monkeypatch.setattr(fetching, "_LOCAL_WINDOW", 1000)
    monkeypatch.setattr(unpacking, "LARGE_BYTES", 2000)
    data = blobs(700, 40)
    structs = [{"path": "a", "bytes": each} if n % 9 else None for n, each in enumerate(data)]
    required = pyarrow.schema([pyarrow.field("image", pyarrow.binary(), nullable=False)])
    cases = [
        ({"image": data}, data),
        ({"image": structs}, [each and each["bytes"] for each in structs]),
        (pyarrow.table({"image": [b"a", b"b", b"a"]}, required), [b"a", b"b", b"a"]),
        ({"image": pyarrow.array([None] * 3, pyarrow.large_binary())}, [None] * 3),
    ]
    how = {"compression": compression, "data_page_version": version, "use_dictionary": dictionary}
    how |= {"data_page_size": 3000, "dictionary_pagesize_limit": 5000, "write_batch_size": 50}
    for number, (columns, expected) in enumerate(cases):
        path = write(tmp_path / f"{number}.parquet", columns, write_page_checksum=True, **how)
        assert contents(ShardDataset(path)) == expected


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_other_encodings_are_left_to_pyarrow(tmp_path, encoding):
    columns = {"image": (data := blobs(50, 9)), "text": ["a"] * 50}
    path = write(tmp_path / "a.parquet", columns, use_dictionary=False, column_encoding=encoding)
    assert contents(ShardDataset(path)) == data


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_a_row_group_takes_little_more_than_its_size(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(unpacking, "LARGE_BYTES", 1 << 20)
    draw = random.Random(0)
    data = [draw.randbytes(200_000) + bytes(300) for _ in range(150)]
    images = ShardDataset(write(tmp_path / "a.parquet", {"image": data}, compression=compression))
    before = pyarrow.total_allocated_bytes()
    tracemalloc.start()
    try:
        images._table.open(images._table.paths([0])[0])
        peak = tracemalloc.get_traced_memory()[1] + pyarrow.total_allocated_bytes() - before
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * sum(map(len, data)) and contents(images) == data


def test_a_snappy_page_of_many_tags_is_unpacked_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "LARGE_BYTES", 0)
    data = [np.random.default_rng(n).integers(0, 4, 10**6, np.uint8).tobytes() for n in range(4)]
    assert contents(ShardDataset(write(tmp_path / "a.parquet", {"image": data}))) == data


def test_a_damaged_page_is_an_error_and_never_a_crash(tmp_path):
    data, path = [picture(n % 3) for n in range(6)], tmp_path / "a.parquet"
    sound = write(path, {"image": data}, write_page_checksum=True).read_bytes()
    end = 4 + pyarrow.parquet.read_metadata(path).row_group(0).column(0).total_compressed_size
    for at in [*range(4, 40), *range(end - 60, end)]:
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        found = contents(ShardDataset(path))
        assert all(each in (None, right) for each, right in zip(found, data, strict=True))


def test_a_repeated_image_counts_towards_the_limit_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_GROUP_BYTES", 100_000)
    images = ShardDataset(write(tmp_path / "a.parquet", {"image": [bytes(10_000)] * 11}))
    with pytest.raises(ImageError, match="row group of 110,000 bytes, over the limit"):
        images[0]


def test_a_repeated_label_takes_its_memory_once(tmp_path):
    columns = {"image": [picture()] * 9, "text": ["long" * 99] * 9, "tags": [["a", None]] * 9}
    images = ShardDataset(write(tmp_path / "a.parquet", columns), label=["text", "tags"])
    assert images[0][1]["text"] is images[8][1]["text"] and images[3][1]["tags"] == ["a", None]


def test_the_footer_is_read_once(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"image": [picture()] * 50}, row_group_size=1)
    images, spans, read = ShardDataset(path), [], LocalStorage.read
    monkeypatch.setattr(LocalStorage, "read", lambda *a: spans.extend(a[1]) or read(*a))
    assert len(list(images)) == 50
    assert sum(size for _, _, size in spans) <= path.stat().st_size


def test_lists_of_numbers_keep_their_precision(tmp_path):
    kinds = {"f4": pyarrow.float32(), "f8": pyarrow.float64(), "i8": pyarrow.int32()}
    rows = [[1, 2], [], None, [1, None]]
    columns = {name: pyarrow.array(rows, pyarrow.list_(kind)) for name, kind in kinds.items()}
    columns["fixed"] = pyarrow.array([[1, 2]] * 4, pyarrow.list_(pyarrow.float32(), 2))
    path = write(tmp_path / "a.parquet", {"image": [picture()] * 4, **columns})
    for name in kinds:
        full, empty, *others = (label for _, label in ShardDataset(path, label=name))
        assert (full.tolist(), full.dtype, empty.dtype, others) == ([1, 2], name, name, rows[2:])
    images = ShardDataset(path, label="fixed")
    images[1][1][0] = 9
    assert (images[1][1].tolist(), images[1][1].dtype) == ([1, 2], np.float32)


def test_an_array_of_hugging_face_is_a_label(tmp_path):
    columns = {"image": [picture()], "grid": [[[1.0, 2.0]]]}
    path = write_parquet(tmp_path / "a.parquet", columns, grid=datasets.Array2D((1, 2), "float32"))
    assert ShardDataset(path)[0][1] == [[1, 2]]


def test_a_field_called_names_gives_no_classes_even_in_an_old_sidecar(tmp_path):
    columns = {"image": [picture()], "objects": [{"names": "cat"}]}
    path = write_parquet(tmp_path / "a.parquet", columns)
    assert ShardDataset(path).classes is None
    offsets = sidecar.read(stored := sidecar.sidecar_path(LocalStorage().find([str(path)])[0]))
    del offsets.facts["revision"]
    offsets.facts["classes"] = {"objects": ["dtype", "_type"]}
    sidecar.write(stored, offsets)
    assert ShardDataset(path).classes is None


def test_a_row_with_only_a_path_names_it(tmp_path):
    rows = [{"bytes": picture(), "path": None}, {"bytes": None, "path": "b.png"}]
    table = datasets.Dataset.from_dict({"image": rows}).data.table
    images = ShardDataset(write(tmp_path / "a.parquet", table))
    with pytest.raises(ImageError, match=r"the row has only the path 'b\.png'"):
        images[1]


def test_a_file_that_is_replaced_under_the_same_footer_is_noticed(tmp_path):
    def rewrite(labels):
        columns = {"image": [picture()] * 4, "label": labels}
        write(path, columns, row_group_size=2, compression="none")

    path = tmp_path / "a.parquet"
    rewrite([0, 1, 0, 1])
    os.utime(path, (1e9, 1e9))
    images, linked = ShardDataset(path), ShardDataset(path)
    assert images[0][1] == linked[0][1] == 0
    os.link(path, tmp_path / "link")
    assert linked[2][1] == 0
    rewrite([1, 0, 1, 0])
    with pytest.raises(ImageError, match="has changed since"):
        images[2]
