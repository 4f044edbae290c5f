"""The same photos in each kind of storage, written by the packages that people use for that."""

import io
import shutil
import zipfile
from pathlib import Path

from PIL import Image

from dataloader import read_index

SHARDS = 8
ROW_GROUP = 100  # This is what Hugging Face writes for images.


def write_all(index, repeats, folder):
    """Every sample is a copy of its own, so that no storage is smaller than another."""
    rows = list(read_index(index)) * repeats
    rows = rows[: len(rows) // SHARDS * SHARDS]
    folder = Path(folder, "bucket")
    folder.mkdir()
    (folder / "loose").mkdir()
    names = [f"{number:07}.jpg" for number in range(len(rows))]
    for name, (path, _) in zip(names, rows, strict=True):
        shutil.copyfile(path, folder / "loose" / name)
    lines = (f"{name} {label}\n" for name, (_, label) in zip(names, rows, strict=True))
    (folder / "train.txt").write_text("".join(lines))
    for title, method in (("stored", zipfile.ZIP_STORED), ("deflated", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(folder / f"{title}.zip", "w", method) as archive:
            for name in names:
                archive.write(folder / "loose" / name, name)
    size = len(rows) // SHARDS
    for shard in range(SHARDS):
        part = list(enumerate(rows))[shard * size :][:size]
        write_tar(part, folder / f"{shard}.tar")
        write_parquet(part, folder / f"{shard}.parquet")
    return len(rows)


def write_tar(rows, file):
    import webdataset

    with webdataset.TarWriter(str(file)) as shard:
        for number, (path, label) in rows:
            shard.write({"__key__": f"{number:07}", "jpg": Path(path).read_bytes(), "cls": label})


def write_parquet(rows, file):
    import datasets

    datasets.disable_progress_bars()
    # Copies of a photo within one row group would be stored only once.
    assert len({path for _, (path, _) in rows[:ROW_GROUP]}) == min(len(rows), ROW_GROUP)
    columns = {
        "image": [{"bytes": Path(path).read_bytes(), "path": None} for _, (path, _) in rows],
        "label": [label for _, (_, label) in rows],
    }
    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    datasets.Dataset.from_dict(columns, features).to_parquet(file, batch_size=ROW_GROUP)


def as_bytes(row):
    return {"image": Path(row[0]).read_bytes(), "label": row[1]}


def as_jpeg(row):
    """litdata keeps the file's bytes, and later decodes them with torchvision."""
    image = Image.open(row[0])
    if image.format != "JPEG":
        file = io.BytesIO()
        image.convert("RGB").save(file, "JPEG")
        image = Image.open(file)
    return {"image": image, "label": row[1]}


def write_litdata(folder):
    import litdata

    rows = list(read_index(Path(folder, "bucket/train.txt"), Path(folder, "bucket/loose")))
    for name, make in (("bytes", as_bytes), ("jpeg", as_jpeg)):
        output = f"{folder}/bucket/litdata-{name}"
        litdata.optimize(make, rows, output, chunk_bytes="64MB", num_workers=1, start_method="fork")


def write_many_samples(folder, shards, size):
    """Write one shard of tiny samples, and link it under many names."""
    import webdataset

    file = io.BytesIO()
    Image.new("L", (1, 1)).save(file, "PNG")
    with webdataset.TarWriter(f"{folder}/many-0.tar") as shard:
        for number in range(size):
            shard.write({"__key__": f"{number:07}", "png": file.getvalue(), "cls": number % 1000})
    for number in range(1, shards):
        Path(folder, f"many-{number}.tar").hardlink_to(f"{folder}/many-0.tar")
