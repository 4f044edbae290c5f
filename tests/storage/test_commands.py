"""`check`, `preview` and `bench` on archives, shards and URLs."""

import json
import shutil

import pytest
from PIL import Image

from dataloader import ImageListDataset
from dataloader.cli import main
from tests.storage import servers
from tests.storage.files import COUNT, PARQUET, TARS, picture, write_shard


@pytest.fixture
def run(capsys):
    def run(*words):
        code = main([*map(str, words), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run


def ways(place):
    yield from ([f"{place}/{shards}"] for shards in (TARS, PARQUET))
    yield [f"{place}/train-0{n}.tar" for n in range(3)]  # The shell has expanded a glob.
    yield from (
        [f"{place}/train.txt", f"--root={place}/{a}"] for a in ("stored.zip", "all.tar", "")
    )


def try_all(run, words, folder):
    code, found = run("check", *words)
    assert (code, found["good"], len(found["classes"])) == (0, COUNT, COUNT), found
    code, found = run("preview", *words, "-o", folder / "sheet.png", "-n", 4, "--augment")
    with Image.open(folder / "sheet.png") as sheet:
        assert code == 0 and sheet.width > 160


def test_local_files(run, stored, tmp_path):
    for words in ways(stored):
        try_all(run, words, tmp_path)


def test_urls(run, remote, tmp_path):
    values = {k: v if type(v) is str else json.dumps(v) for k, v in (remote.options or {}).items()}
    options = [f"--storage-option={key}={value}" for key, value in values.items()]
    for words in ways(remote.url):
        try_all(run, words + options, tmp_path)
    code, found = run("check", f"{remote.url}/gone.tar", *options)
    assert code == 2 and "gone.tar: no such file" in found["error"]
    assert servers.SECRET not in found["error"]


@pytest.mark.parametrize("remote", ["http"], indirect=True)
@pytest.mark.parametrize(("shards", "says"), [(TARS, "shuffle=True"), (PARQUET, "BlockShuffle")])
def test_bench(run, remote, shards, says):
    code, found = run(
        "bench", f"{remote.url}/{shards}", "--seconds=0", "--size=8", "--batch-size=4"
    )
    assert code == 0 and says in found["code"]


def test_check_reports_on_shards(run, tmp_path, capsys):
    samples = [{"png": data, "cls": n, "txt": "a"} for n, data in enumerate([picture(), b"?"] * 2)]
    shard = write_shard(tmp_path / "a.tar", samples)
    assert (
        "Pass --label with one of them or a list, or --label none"
        in run("check", shard)[1]["error"]
    )
    assert main(["check", str(shard), "--label=cls"]) == 1
    said = capsys.readouterr().out
    assert f"{shard}, sample 3: cannot load s3.png: Pillow cannot identify it\n" in said
    assert f"{shard}, sample 0: samples 0, 2, with different labels\n" in said
    found = run("check", shard, "--label=txt", "--against", shard)[1]
    assert not found["duplicates"][0]["labels_differ"] and len(found["shared"]) == 1
    assert run("preview", shard, "--label=cls", "--label=txt", "-o", tmp_path / "a.png")[0] == 1
    for words in (["--root=x"], ["--write-clean", tmp_path / "b.txt"], ["train.txt"]):
        assert run("check", shard, *words, "--label=none")[0] == 2


def test_a_clean_list_keeps_its_root_and_never_replaces_it(run, stored, tmp_path):
    archive, index = shutil.copy(stored / "stored.zip", tmp_path), stored / "train.txt"
    assert run("check", index, "--root", archive, "--write-clean", tmp_path / "clean.csv")[0] == 0
    assert ImageListDataset(tmp_path / "clean.csv", archive)[3] == ImageListDataset(index)[3]
    code, found = run("check", index, "--root", archive, "--write-clean", archive)
    assert code == 2 and "is an input" in found["error"]
