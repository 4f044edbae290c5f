"""Each kind of server is read as it expects, and a file that it replaces is noticed."""

import asyncio
import gc
import os
import pickle
import time
from email.utils import formatdate
from itertools import count
from types import SimpleNamespace

import fsspec
import psutil
import pyarrow.parquet
import pytest

from benchmarks import hub_mock
from dataloader import BlockShuffleSampler, ImageError, ImageListDataset, ShardDataset
from dataloader.core import credentials
from dataloader.index.shards import groups
from dataloader.storage.remote import connections, downloads, faults, retries
from dataloader.storage.remote.filesystems import event_loop
from dataloader.storage.remote.versions import stamp_in
from dataloader.storage.spans import StoredFile
from tests.helpers import PATIENCE
from tests.storage import servers
from tests.storage.files import COUNT, PARQUET, STEPS, TARS, assert_same, epoch, loose, picture

only_s3, only_http = (pytest.mark.parametrize("remote", [p], indirect=True) for p in ("s3", "http"))


def replace(path, data, when):
    path.write_bytes(data)
    os.utime(path, (when, when))


@pytest.mark.parametrize("budget", [None, 4096])
def test_the_cache_notices_a_replaced_object_in_a_later_run(remote, versioned, tmp_path, budget):
    def run():
        how = {"storage_options": remote.options, "cache": tmp_path, "cache_size": budget}
        images = ImageListDataset(["a.bmp"], remote.url, **how)
        remote.proxy.requests.clear()
        first, second = images[0].tobytes(), images[0].tobytes()
        assert first == second
        return first

    found = []
    for seed in range(2):
        replace(remote.folder / "a.bmp", picture(seed, "BMP", (30, 30)), 1e9 + seed)
        found += [run(), run()]
        assert not remote.proxy.reads() or budget
    assert found[0] == found[1] != found[2] == found[3]


@only_http
def test_without_a_version_each_run_fetches_an_object_once(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "stamp_in", lambda about: "")
    found, sizes = [], []
    for seed in (0, 0, 1):
        replace(remote.folder / "a.bmp", picture(seed, "BMP"), 1e9)
        images = ImageListDataset(["a.bmp"], remote.url, cache=tmp_path)
        remote.proxy.requests.clear()
        found += [images[0].tobytes(), images[0].tobytes()]
        sizes += [each.stat().st_size for each in tmp_path.iterdir()]
        assert len(remote.proxy.reads()) == 1
    assert found[0] == found[3] != found[4] == found[5] and sizes[0] == sizes[1]


def test_a_time_of_a_moment_ago_is_no_stamp():
    assert not stamp_in({"Last-Modified": formatdate(usegmt=True)})
    assert stamp_in({"Last-Modified": formatdate(1e9, usegmt=True)})


def write_labels(path, labels, when):
    """Any order of the labels gives the same footer."""
    table = pyarrow.table({"image": [picture()] * 4, "label": labels})
    pyarrow.parquet.write_table(table, path, row_group_size=2, compression="none")
    os.utime(path, (when, when))


@pytest.mark.parametrize("has_cache", [False, True])
def test_parquet_notices_a_replaced_file_within_an_epoch(remote, versioned, tmp_path, has_cache):
    write_labels(path := remote.folder / "a.parquet", [0, 1, 0, 1], 1e9)
    how = {"storage_options": remote.options, "cache": tmp_path if has_cache else None}
    images = ShardDataset(f"{remote.url}/a.parquet", **how)
    assert images[0][1] == 0
    write_labels(path, [1, 0, 1, 0], 2e9)
    for _ in range(2):
        with pytest.raises(ImageError, match="has changed since"):
            images[2]
    assert [y for _, y in ShardDataset(f"{remote.url}/a.parquet", **how)] == [1, 0, 1, 0]


@only_http
def test_a_stored_dataset_reads_parquet_that_was_uploaded_again(remote, monkeypatch):
    write_labels(path := remote.folder / "a.parquet", [0, 1, 0, 1], 1e9)
    data = pickle.dumps(ShardDataset(f"{remote.url}/a.parquet"))
    os.utime(path, (2e9, 2e9))
    monkeypatch.setattr(credentials, "_pickled", {})
    assert [label for _, label in pickle.loads(data)] == [0, 1, 0, 1]


@only_http
def test_a_large_row_group_comes_in_parts(remote, stored, monkeypatch):
    monkeypatch.setattr(groups, "READ_AHEAD_BYTES", 500)
    monkeypatch.setattr(groups, "_REMOTE_WINDOW", 3000)
    assert_same(epoch(ShardDataset(f"{remote.url}/{PARQUET}", STEPS)), epoch(loose(stored)))


@only_http
@pytest.mark.parametrize("status", [202, 301, 307])
def test_only_200_and_206_are_data(remote, status):
    images = ImageListDataset(["img/0.png"], remote.url)
    remote.proxy.fault = lambda request: (status, {"x-amz-bucket-region": "eu-west-1"})
    with pytest.raises(ImageError, match=f"answers {status} and sends no data.*eu-west-1"):
        images[0]
    with pytest.raises(OSError, match=f"answers {status}"):
        ImageListDataset(f"{remote.url}/train.txt")


@only_s3
def test_s3fs_takes_over_from_a_url_that_was_signed_for_another_region(remote, stored):
    remote.proxy.fault = lambda request: 301 if "X-Amz-Signature" in request.path else None
    images = ShardDataset(f"{remote.url}/{TARS}", STEPS, storage_options=remote.options)
    assert_same(epoch(images), epoch(loose(stored)))


@only_http
def test_a_pause_that_the_server_asks_for_is_kept_and_is_no_silence(remote, impatient, monkeypatch):
    images, times = ShardDataset(f"{remote.url}/{TARS}"), []

    def fault(request):
        times.append(time.monotonic())
        return (429, {"Retry-After": "2"}) if len(times) == 1 else None

    remote.proxy.fault = fault
    monkeypatch.setattr(downloads, "SILENT_SECONDS", 1.5)
    assert images[0][1] == 0
    assert len(times) == 2 and times[1] - times[0] >= 2
    remote.proxy.fault = lambda request: (503, {"Retry-After": "86400"})
    with pytest.raises(ImageError, match="asks for a pause of 86,400 seconds"):
        images[1]


def test_a_whole_window_of_the_hub_is_waited_out(monkeypatch):
    clock, turns = SimpleNamespace(now=1.0), count()

    async def sleep(seconds):
        clock.now += seconds

    async def attempt():
        next(turns)
        if clock.now < 300:
            raise fault(429, {"RateLimit": '"resolvers";r=0;t=299'})
        return "data"

    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    assert asyncio.run(retries.Retries(1).run(attempt, 30)) == "data" and next(turns) == 2


def fault(status, headers=()):
    error = OSError()
    error.response = SimpleNamespace(status_code=status, headers=dict(headers))
    return error


def test_each_librarys_way_to_deny_access_is_lasting():
    of_gcsfs = type("HttpError", (Exception,), {"code": 401, "__module__": "gcsfs.retry"})
    for error in (fault(401), fault(403), of_gcsfs(), OSError("Forbidden: b/o\nno access")):
        assert faults.is_denied(error) and faults.is_lasting(error)
    in_a_minute = formatdate(time.time() + 60, usegmt=True)
    assert 0 < faults.asked_pause(fault(429, {"retry-after": in_a_minute})) <= 60


@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize("shards", [TARS, PARQUET])
def test_an_epoch_on_the_hub_downloads_its_shards_once(stored, shards, redirects):
    size = sum(each.stat().st_size for each in stored.glob(f"train-*{shards[-4:]}"))
    with hub_mock.hub_for(stored, redirects=redirects) as hub:
        images = ShardDataset(f"{hub_mock.URL}/{shards}", STEPS, storage_options=hub.options)
        hub.sent = 0
        hub.requests.clear()
        assert_same(epoch(images), epoch(loose(stored)))
    assert hub.sent <= 1.2 * size and not hub.logins_elsewhere
    assert len(hub.requests) <= 3 or not redirects


def test_the_hubs_rate_limit_and_its_loose_files(stored):
    with hub_mock.hub_for(stored, limit=2) as hub:
        images = ShardDataset(f"{hub_mock.URL}/{TARS}", STEPS, storage_options=hub.options)
        assert len(epoch(images, sampler=BlockShuffleSampler(images), num_workers=2)) == 7
        assert hub.refused
        hub.limit = 1000
        images = ImageListDataset(
            f"{hub_mock.URL}/train.txt", None, STEPS, storage_options=hub.options
        )
        assert_same(epoch(images), epoch(loose(stored)))


@pytest.mark.parametrize("status", [401, 403])
def test_the_hub_is_not_asked_again_after_it_has_denied_access(stored, status):
    with hub_mock.hub_for(stored) as hub:
        hub.denies = status
        with pytest.raises(PermissionError, match="access is denied"):
            ShardDataset(f"{hub_mock.URL}/train-00.tar", storage_options=hub.options)
        assert [method for method, route in hub.requests if "resolve" in route] == ["HEAD", "GET"]
        hub.requests.clear()
        with pytest.raises(PermissionError, match="access is denied"):
            ShardDataset(f"{hub_mock.URL}/*.tar", storage_options={**hub.options, "token": "old"})
        assert len(hub.requests) == 1


@pytest.mark.parametrize("redirects", [True, False])
def test_a_file_that_is_replaced_on_the_hub_is_noticed(tmp_path, redirects):
    write_labels(tmp_path / "a.parquet", [0, 1, 0, 1], 1e9)
    with hub_mock.hub_for(tmp_path, redirects=redirects) as hub:
        images = ShardDataset(f"{hub_mock.URL}/a.parquet", storage_options=hub.options)
        assert images[0][1] == 0
        write_labels(tmp_path / "a.parquet", [1, 0, 1, 0], 1e9)
        with pytest.raises(ImageError, match="has changed since"):
            images[2]
        assert ShardDataset(f"{hub_mock.URL}/a.parquet", storage_options=hub.options)[2][1] == 1


def test_the_hubs_gaps_are_fetched_only_if_they_are_small_beside_the_samples():
    file = StoredFile("hf://datasets/a/b/c.tar")
    spans = [(file, 0, 9000), (file, 10_000, 9000), (file, 40_000, 9000)]
    assert [span[1:] for span, _ in downloads.merged(spans)] == [(0, 19_000), (40_000, 9000)]


@pytest.mark.parametrize("protocol", ["ftp", "sftp"])
def test_a_server_with_a_connection_for_each_login(stored, tmp_path, needs, protocol):
    needs(servers.RCLONE, "rclone, which `make test` installs")
    options = {}
    if protocol == "sftp":
        pytest.importorskip("paramiko")
        options = {"allow_agent": False, "look_for_keys": False}
    how = {"transform": STEPS, "storage_options": options}
    login = "--user=me", "--pass=a/b c", f"--cache-dir={tmp_path}"
    with servers.rclone(protocol, stored, *login) as (port, _):
        url = f"{protocol}://me:a/b c@127.0.0.1:{port}"
        sets = [ShardDataset(f"{url}/{shards}", **how) for shards in (TARS, PARQUET)]
        sets += [ImageListDataset(f"{url}/train.txt", **how)]
        for images in sets:
            assert_same(epoch(images), epoch(loose(stored)))
        assert_same(epoch(sets[0], num_workers=2), epoch(loose(stored)))
        with pytest.raises(PermissionError, match="access is denied"):
            ShardDataset(f"{protocol}://me:wrong@127.0.0.1:{port}/all.tar", **how)


@only_http
def test_the_proxy_of_the_environment_is_used(remote, served, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", remote.proxy.url)
    url = f"http://127.0.0.1:{served[1]['http']}/{remote.bucket}"
    # Options of its own keep the dataset from sharing an earlier test's connections.
    images = ShardDataset(f"{url}/{TARS}", storage_options={"headers": {"Test": remote.bucket}})
    assert images[COUNT - 1][1] == COUNT - 1
    assert remote.proxy.reads()[-1][1] == f"{url}/train-02.tar"


def test_a_name_with_brackets(remote):
    (remote.folder / "train-02.tar").rename(remote.folder / "a[1].tar")
    names = ["a[1].tar", "train-0[1-2].tar", *["a[1]*.tar"] * bool(remote.options)]
    images = ShardDataset(
        "::".join(f"{remote.url}/{n}" for n in names), storage_options=remote.options
    )
    assert [images[row][1] for row in (0, 8)] == [32, 16]


def test_a_dataset_that_is_gone_leaves_no_connection(remote):
    def connected():
        gc.collect()
        for _ in range(20):  # Closing takes some turns of the loop.
            asyncio.run_coroutine_threadsafe(asyncio.sleep(0), event_loop()).result(PATIENCE)
        sockets = psutil.Process().net_connections()
        return [each for each in sockets if each.raddr[1:] == (remote.proxy.server_port,)]

    before = set(connections._open_clients)
    for number in range(3):
        own = {"default_block_size": 1 + number} if remote.options else {"block_size": 1 + number}
        options = {**(remote.options or {}), **own}
        images = ShardDataset(f"{remote.url}/train-00.tar", storage_options=options)
        assert images[0] and connected()
    del images
    assert not connected() and connections._open_clients <= before


def test_a_blocking_filesystem_reads_nothing_ahead(stored):
    asked = []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            asked.append(end - start)
            return (stored / self.path).read_bytes()[start:end]

    class Files(fsspec.AbstractFileSystem):
        protocol = "blocking"

        def info(self, path):
            size = (stored / self._strip_protocol(path)).stat().st_size
            return {"size": size, "type": "file", "etag": "a"}

        def _open(self, path, **options):
            return File(self, path, **options)

    fsspec.register_implementation("blocking", Files, clobber=True)
    images = ShardDataset("blocking://train-00.tar")
    asked.clear()
    assert images[0] and sum(asked) < 10_000
