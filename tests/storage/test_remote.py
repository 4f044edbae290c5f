"""Datasets behind URLs, on a real S3 and HTTP server."""

import pickle
import random
import threading
import traceback
from itertools import count

import fsspec
import pytest
from torchvision import transforms as t

from dataloader import (
    BlockShuffleSampler,
    ConcatDataset,
    DataLoader,
    ImageError,
    ImageListDataset,
    ShardDataset,
    Subset,
    read_index,
)
from dataloader.storage.remote import client, downloads
from dataloader.storage.remote.storage import RemoteStorage
from dataloader.storage.spans import StoredFile
from dataloader.storage.urls import origin
from dataloader.vision.listed_files import ListAbilities
from dataloader.workers import ahead
from tests.helpers import FREE_THREADED, PATIENCE, Made, run_python, slow
from tests.storage import servers
from tests.storage.files import COUNT, PARQUET, STEPS, TARS, assert_same, epoch, loose, picture

ROOTS = {"loose": "", "zip": "/deflated.zip", "tar": "/all.tar"}
KINDS = [*ROOTS, "shards", "parquet"]
only_s3, only_http = (pytest.mark.parametrize("remote", [p], indirect=True) for p in ("s3", "http"))


def open_remote(remote, kind="shards", transform=STEPS, **options):
    options["storage_options"] = remote.options
    if kind in ROOTS:
        root = remote.url + ROOTS[kind] if ROOTS[kind] else None
        return ImageListDataset(f"{remote.url}/train.txt", root, transform, **options)
    return ShardDataset(
        f"{remote.url}/{TARS if kind == 'shards' else PARQUET}", transform, **options
    )


def when_reading(fault):
    return lambda request: fault if request.headers["Range"] else None


@pytest.mark.parametrize("kind", KINDS)
def test_batches_are_those_of_the_loose_files(remote, stored, kind):
    images, expected = open_remote(remote, kind), epoch(loose(stored))
    # The parent has used its connections before the fork, and goes on using them.
    for options in ({}, {"num_workers": 2}, {"num_workers": 2, "backend": "thread"}, {}):
        assert_same(epoch(images, **options), expected)
    stats = DataLoader(images, 4, num_workers=2).stats()
    assert (stats.path, stats.backend) == ("tuned", "thread" if kind == "parquet" else "process")


def test_threads_agree_on_the_loop_that_replaces_a_dead_one():
    done = run_python("""
        import contextlib, threading
        from concurrent.futures import ThreadPoolExecutor
        import fsspec.asyn
        from dataloader.storage.remote.filesystems import event_loop

        both, replaced = threading.Barrier(2), threading.Event()

        class ParentsThread:
            def is_alive(self):
                # If both threads get here, one goes on only when the other has its new loop.
                with contextlib.suppress(threading.BrokenBarrierError):
                    if both.wait(0.2):
                        replaced.wait()
                return False

        def find(_):
            loop = event_loop()
            replaced.set()
            return loop

        fsspec.asyn.iothread[0] = ParentsThread()
        first, second = ThreadPoolExecutor(2).map(find, range(2))
        assert first is second
    """)
    assert done.returncode == 0, done.stderr


@only_s3
@pytest.mark.parametrize("kind", ["shards", slow("parquet"), slow("zip"), slow("loose")])
def test_spawned_workers(remote, stored, kind):
    options = {"num_workers": 1, "backend": "process", "multiprocessing_context": "spawn"}
    assert_same(epoch(open_remote(remote, kind), **options), epoch(loose(stored)))


@only_s3
@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_each_ray_actor_reads_the_store_itself(cluster, remote, stored, monkeypatch):
    both = ConcatDataset([open_remote(remote, kind) for kind in ("shards", "parquet", "zip")])
    monkeypatch.setattr(client.Client, "read", None)  # This process can read no more.
    expected = epoch(ConcatDataset([loose(stored)] * 3))
    assert_same(epoch(both, num_workers=2, backend="ray"), expected)


def test_a_filesystem_without_an_event_loop(stored):
    memory = fsspec.filesystem("memory")
    memory.put(f"{stored}/", "/photos", recursive=True)
    try:
        assert_same(epoch(ShardDataset("memory://photos/t*.tar", STEPS)), epoch(loose(stored)))
        images = ImageListDataset("memory://photos/train.txt", transform=STEPS)
        assert_same(epoch(images), epoch(loose(stored)))
    finally:
        memory.rm("/photos", recursive=True)


def test_loose_files_with_odd_names_and_faults(remote):
    (remote.folder / "lists").mkdir()
    (remote.folder / "é #1%20+.png").write_bytes(picture())
    (remote.folder / "empty.png").touch()
    rows = "../é #1%20+.png\t0\n../empty.png\t1\n../gone.png\t2\n"
    (remote.folder / "lists/a.tsv").write_text(rows, "utf-8")
    (remote.folder / "bare.txt").write_text("img/0 0\nimg/2 1\n")
    images = ImageListDataset(f"{remote.url}/lists/a.tsv", storage_options=remote.options)
    assert images[0][0].size == (9, 7)
    for row, says in ((1, "the file is empty"), (2, "no such file")):
        with pytest.raises(ImageError, match=f"a.tsv, line {row + 1}: cannot load .*{says}"):
            images[row]
    bare = read_index(f"{remote.url}/bare.txt", storage_options=remote.options)
    assert bare.paths[1] == f"{remote.url}/img/2.jpg"


@only_s3
def test_reading_an_index_lists_no_folder(remote):
    open_remote(remote, "loose")
    assert all("max-keys=1&" in f"{path}&" for _, path, _ in remote.proxy.requests if "?" in path)


@only_s3
def test_a_listing_of_several_pages(remote):
    for number in range(1001):
        (remote.folder / f"{number:04}.bin").write_bytes(b"x")
    found = RemoteStorage(remote.options).find([f"{remote.url}/*.bin"])
    assert [file.name for file in found] == [f"{remote.url}/{n:04}.bin" for n in range(1001)]
    assert any("continuation-token" in path for _, path, _ in remote.proxy.requests)


def test_a_sidecar_saves_the_scan_until_the_shard_changes(remote):
    open_remote(remote)
    remote.proxy.requests.clear()
    assert len(open_remote(remote)) == COUNT
    # Older releases of fsspec tell only the size of a file, whose start then stands for a version.
    told = remote.url.startswith("s3") or "Last-Modified" in fsspec.filesystem("http").info(
        f"{remote.url}/train-00.tar"
    )
    assert len(remote.proxy.reads()) == (0 if told else 3)
    (remote.folder / "train-00.tar").write_bytes((remote.folder / "train-02.tar").read_bytes())
    assert open_remote(remote)[0][1] == 32


def test_neighbours_are_one_request(remote):
    images = open_remote(remote)
    remote.proxy.requests.clear()
    epoch(images, sampler=BlockShuffleSampler(images, 8, mix=1), batch_size=8)
    assert len(remote.proxy.reads()) == COUNT // 8
    images[3]
    assert len(remote.proxy.reads()) == COUNT // 8 + 1


def test_only_ranges_that_are_near_and_small_are_merged():
    one, other, large = StoredFile("a"), StoredFile("b"), client.PIECE_BYTES
    spans = [(one, 10, 5), (other, 0, 1), (one, 0, 99), (one, 10**6, 1), (one, 10**6 + 1, large)]
    merged = [whole for whole, _ in downloads.merged(spans)]
    assert merged == [(one, 0, 99), (one, 10**6, 1), (one, 10**6 + 1, large), (other, 0, 1)]


@only_http
def test_a_long_range_comes_in_pieces(remote):
    (remote.folder / "large").write_bytes(data := random.Random(0).randbytes(9 << 20))
    (file,) = (storage := RemoteStorage(None)).find([f"{remote.url}/large"])
    remote.proxy.requests.clear()
    assert storage.read([(file, 5, len(data) - 9)]) == [data[5:-4]]
    assert len(remote.proxy.reads()) == 3
    assert storage.open(file, sequential=True).read() == data


@only_http
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("own_steps", [False, True])
def test_the_reads_of_later_batches_are_in_flight_together(remote, workers, own_steps):
    """No read is answered until all have been asked for, which takes a look ahead."""
    steps = t.Compose([STEPS, t.Lambda(lambda x: x)]) if own_steps else STEPS
    images = Subset(ConcatDataset([open_remote(remote, "loose", steps)]), range(1, COUNT))
    everyone = threading.Barrier(len(images))
    remote.proxy.fault = lambda request: None if everyone.wait(PATIENCE) >= 0 else 500
    remote.proxy.requests.clear()
    assert len(epoch(images, batch_size=3, num_workers=workers)) == 13
    assert len(remote.proxy.requests) == len(images) and not everyone.broken


@only_http
def test_reading_ahead_stops_at_its_budget(remote, monkeypatch):
    images, started, start = open_remote(remote, "loose"), [], ListAbilities.start_reads
    monkeypatch.setattr(ahead, "READ_AHEAD_BYTES", 5 * downloads._USUAL_BYTES)
    monkeypatch.setattr(
        ListAbilities, "start_reads", lambda self, keys: started.extend(keys) or start(self, keys)
    )
    with iter(DataLoader(images, 2)) as batches:
        assert [next(batches) and len(started) for _ in range(3)] == [6, 8, 10]


@only_http
def test_a_samplers_error_waits_for_its_turn(remote):
    def keys():
        yield from range(4)
        raise KeyError("no more")

    batches = iter(DataLoader(open_remote(remote), 2, sampler=keys()))
    assert [next(batches)[1].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(KeyError, match="no more"):
        next(batches)


@only_http
def test_cycling_unordered_and_resumed_loops(remote, stored):
    found = []
    for images in (open_remote(remote), loose(stored)):
        first, second = (DataLoader(images, 6, True, num_workers=n, seed=1) for n in (2, 0))
        with first.cycle() as batches:
            taken = [next(batches) for _ in range(9)]
            second.load_state_dict(first.state_dict())
        found.append(taken + list(second))
    assert_same(*found)
    unordered = epoch(open_remote(remote), num_workers=2, in_order=False)
    assert sorted(n for _, labels in unordered for n in labels.tolist()) == list(range(COUNT))


@pytest.mark.parametrize("kind", ["loose", "zip", "shards", "parquet"])
def test_passing_faults_change_nothing(remote, stored, kind):
    turns, faults = count(), {0: 503, 3: "cut", 5: "drop", 8: 500}
    remote.proxy.fault = lambda request: faults.get(next(turns) % 11)
    images, state = open_remote(remote, kind), random.getstate()
    assert_same(epoch(images), epoch(loose(stored)))
    assert next(turns) > 11 and random.getstate() == state


@pytest.mark.parametrize(
    ("fault", "says"),
    [(503, "tries have failed"), (403, "access is denied"), (404, "no such file")],
)
def test_a_lasting_fault_names_shard_and_member_and_obeys_on_error(remote, impatient, fault, says):
    images = open_remote(remote)
    remote.proxy.fault = lambda request: fault if "train-02" in request.path else None
    with pytest.raises(ImageError, match=f"train-02.tar, sample 1: cannot load k33.png: .*{says}"):
        epoch(images, sampler=[3, 33], num_workers=2)
    with pytest.warns(match="skipped"):
        batches = epoch(images, on_error="skip", shuffle=False)
    assert [n for _, labels in batches for n in labels.tolist()] == list(range(32))


@only_http
@pytest.mark.parametrize("own_steps", [False, True])
def test_skipping_does_not_wait_for_each_failed_sample_again(remote, own_steps):
    images = open_remote(remote, transform=(lambda image: STEPS(image)) if own_steps else STEPS)
    remote.proxy.fault = lambda request: 403 if "train-02" in request.path else None
    remote.proxy.requests.clear()
    with pytest.warns(match="skipped"):
        epoch(images, on_error="skip", shuffle=False, batch_size=8)
    assert len(remote.proxy.requests) == COUNT // 8


@only_http
def test_a_batch_waits_for_a_failing_server_only_once(remote, impatient):
    images = open_remote(remote)
    remote.proxy.fault = lambda request: 503 if "train-02" in request.path else None
    loader = DataLoader(
        Made(COUNT, images.__getitem__), 4, sampler=[32, 33, 34, 3], on_error="skip"
    )
    with pytest.warns(match="skipped"):
        assert [labels.tolist() for _, labels in loader] == [[3]]
    assert ["tries have" in str(each.error) for each in loader.skipped] == [True, False, False]


@pytest.mark.parametrize("kind", ["shards", "parquet"])
def test_a_server_that_is_gone_or_silent_gives_an_error(served, stored, kind, request):
    with servers.rclone("http", stored) as (port, _):
        images = ShardDataset(f"http://127.0.0.1:{port}/{TARS if kind == 'shards' else PARQUET}")
    with servers.rclone("http", stored) as (port, _), servers.proxy_for(port) as proxy:
        held = ShardDataset(f"{proxy.url}/{TARS if kind == 'shards' else PARQUET}")
        request.getfixturevalue("impatient")
        proxy.fault = when_reading("hold")
        # A slow machine takes over a second for a real answer, so no other read has this limit.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(downloads, "SILENT_SECONDS", 1.0)
            with pytest.raises(ImageError, match=r"train-00.*has not answered for 1 seconds"):
                held[0]
    with pytest.raises(ImageError, match=r"train-00.*tries have failed.*Cannot connect"):
        images[0]
    with pytest.raises(OSError, match=r"cannot read http://.*/a\.tar: .*Cannot connect"):
        ShardDataset(f"http://127.0.0.1:{port}/a.tar")


@only_http
@pytest.mark.parametrize("backend", ["thread", "process"])
@pytest.mark.parametrize("persistent", [False, True])
def test_break_cancels_the_reads_in_flight(remote, backend, persistent, monkeypatch):
    if FREE_THREADED and persistent and backend == "thread":
        pytest.skip("without the GIL, an idle thread frees its downloads late")
    images, proxy, cancelled = open_remote(remote, "loose"), remote.proxy, threading.Event()
    proxy.fault = lambda request: None if request.path.endswith(("/0.png", "/1.png")) else "hold"
    with DataLoader(
        images, 2, num_workers=1, backend=backend, persistent_workers=persistent
    ) as loader:
        for _ in loader:
            proxy.wait_until(lambda: proxy.held == COUNT - 2)
            break
        timer = threading.Timer(10, cancelled.set)  # The reads' own timeout would come after this.
        timer.start()
        proxy.wait_until(lambda: proxy.hung_up >= COUNT - 2)
        timer.cancel()
        assert not cancelled.is_set()
        proxy.fault = lambda request: None
        assert len(list(loader)) == COUNT // 2


@only_http
def test_a_server_that_ignores_ranges_is_refused_for_archives_alone(remote, stored):
    remote.proxy.fault = lambda request: "whole"
    with pytest.raises(OSError, match=r"train-0.\.tar: the server ignores the Range header"):
        open_remote(remote)
    assert_same(epoch(open_remote(remote, "loose")), epoch(loose(stored)))


@only_s3
def test_s3fs_takes_over_where_signed_urls_do_not_work(remote, stored):
    def signed_reads():
        return sum("X-Amz-Signature" in path for _, path, _ in remote.proxy.requests)

    remote.proxy.fault = lambda request: 403 if "X-Amz-Signature" in request.path else None
    images = open_remote(remote)
    assert_same(epoch(images), epoch(loose(stored)))
    before = signed_reads()
    epoch(images)
    assert signed_reads() == before > 0


@only_s3
def test_signed_urls_serve_all_reads_of_a_shard(remote):
    epoch(open_remote(remote))
    assert all("X-Amz-Signature" in path for _, path, _ in remote.proxy.reads())


@pytest.mark.parametrize("kind", KINDS)
def test_with_a_cache_the_second_epoch_is_local(remote, versioned, stored, tmp_path, kind):
    images = open_remote(remote, kind, cache=tmp_path)
    epoch(images, num_workers=2, backend="process", seed=2)
    later = open_remote(remote, kind, cache=tmp_path)
    remote.proxy.requests.clear()
    for each in (images, later):
        loader = DataLoader(each, 6, True, seed=1)
        assert_same(list(loader), epoch(loose(stored)))
        assert loader.stats().cached_share > 0
    epoch(later, num_workers=2, backend="process")
    # A later dataset asks once whether each loose object is still the same.
    assert [method for method, *_ in remote.proxy.requests] == ["HEAD"] * COUNT * (kind == "loose")


@only_http
@pytest.mark.parametrize("kind", ["loose", "zip", "shards", "parquet"])
def test_a_bad_answer_does_not_stay_in_the_cache(remote, stored, tmp_path, kind, request):
    if kind == "loose":
        request.getfixturevalue("versioned")
    images = open_remote(remote, kind, cache=tmp_path)
    remote.proxy.fault = when_reading("garble")
    with pytest.raises(ImageError):
        images[7]
    remote.proxy.fault = lambda request: None
    for requests in (True, False):
        images = open_remote(remote, kind, None, cache=tmp_path)
        remote.proxy.requests.clear()
        assert images[7] == loose(stored, None)[7] and bool(remote.proxy.reads()) == requests


def test_files_are_told_apart_by_query_and_endpoint_but_not_by_signature():
    assert origin("http://a/get?f=1", {}) != origin("http://a/get?f=2", {})
    assert origin("http://a/b?X-Amz-Date=1&sig=2", {}) == origin("http://a/b", {})
    assert origin("s3://a/b", {"endpoint_url": "x"}) != origin("s3://a/b", {"endpoint_url": "y"})
    assert origin("s3://a/b", {"key": "x"}) == origin("s3://a/b", {"s3": {"key": "y"}})


@only_http
def test_a_cache_holds_what_each_query_gave(remote, tmp_path):
    for query, requests in (("?v=1&sig=a", 1), ("?v=2&sig=a", 1), ("?v=1&sig=b", 0)):
        images = ShardDataset(f"{remote.url}/train-00.tar{query}", cache=tmp_path)
        remote.proxy.requests.clear()
        images[0]
        assert len(remote.proxy.requests) == requests


def test_rows_that_are_urls(remote, stored, tmp_path):
    (index := tmp_path / "urls.txt").write_text(f"{remote.url}/img/3.png 3\n")
    found = ImageListDataset(index, remote.url, storage_options=remote.options)[0]
    assert found == loose(stored, None)[3]
    index.write_text(f"\n{remote.url}/img/3.png?sig=secret 3\n")
    for root in (None, remote.url):
        with pytest.raises(ValueError, match=r"line 2: \S*/3\.png is a URL\. Pass the start"):
            ImageListDataset(index, root, storage_options=remote.options)
    index.write_text(f"a.png 1\nb.png 2\n{remote.url}/3.png?sig=secret x\n")
    with pytest.raises(ValueError, match=r"The line is '\S*/3\.png x'"):
        read_index(index, label="int")


@only_s3
def test_options_for_one_of_two_protocols(remote, served):
    index, root = f"{remote.url}/train.txt", f"http://127.0.0.1:{served[1]['http']}/{remote.bucket}"
    with pytest.raises(ValueError, match="say whose the options are"):
        ImageListDataset(index, root, storage_options=remote.options)
    assert ImageListDataset(index, root, storage_options={"s3": remote.options})[3][1] == 3


@only_http
@pytest.mark.parametrize("fault", [None, "whole"])
def test_a_large_index_comes_in_pieces_if_it_can(remote, fault):
    (remote.folder / "long.txt").write_text("img/0.png 0\n" * 400_000)
    remote.proxy.fault = lambda request: fault
    assert len(read_index(f"{remote.url}/long.txt")) == 400_000
    assert any(wanted for _, _, wanted in remote.proxy.reads())


def test_no_credential_is_shown_or_stored(remote, impatient, sidecars, tmp_path):
    secrets = [servers.KEY, servers.SECRET, "hunter22", "sig-of-the-tests", "X-Amz-"]
    url, query, options = remote.url, "", remote.options
    if options is None:
        url, query = url.replace("://", "://me:hunter22@"), "?sig=sig-of-the-tests"
    more = {"storage_options": options, "cache": tmp_path}
    sets = [ShardDataset(f"{url}/{each}{query}", STEPS, **more) for each in (TARS, PARQUET)]
    sets += [ImageListDataset(f"{url}/train.txt{query}", None, STEPS, **more)]
    sets += [ImageListDataset(f"{url}/train.txt{query}", f"{url}/all.tar{query}", STEPS, **more)]
    shown = []
    for images in sets:
        with iter(loader := DataLoader(Subset(images, [0]))) as batches:
            next(batches)
        shown += [images, loader.stats(), loader.state_dict(), list(getattr(images, "paths", ()))]
    remote.proxy.fault = lambda request: 500
    failing = [lambda images=images: images[39] for images in sets]
    failing += [lambda: ShardDataset(f"{url}/a.tar{query}", storage_options=options)]
    failing += [lambda: read_index(f"{url}/train.txt{query}", storage_options=options)]
    for fail in failing:
        with pytest.raises(OSError, match="Internal Server Error") as raised:
            fail()
        shown += [traceback.format_exception(raised.value), pickle.dumps(raised.value)]
        error = raised.value
        while error := error.__context__:
            shown.append(error)
    shown += [file.read_bytes() for folder in (sidecars, tmp_path) for file in folder.iterdir()]
    assert not [secret for secret in secrets if secret in repr(shown)]


@only_s3
def test_wrong_credentials_are_a_quick_and_clear_error(remote):
    remote.options["secret"] = "a-wrong-secret"
    with pytest.raises(PermissionError, match=r"train-00\.tar: access is denied"):
        open_remote(remote)


@only_s3
def test_a_program_ends_quietly(remote):
    done = run_python(f"""
        from dataloader import Loader, Preprocess
        from dataloader.vision import ShardDataset
        options = {remote.options}
        images = ShardDataset("{remote.url}/{TARS}", Preprocess(4), storage_options=options)
        list(Loader(images, 4, num_workers=2))
        next(batches := iter(Loader(images, 1, True)))
    """)
    assert (done.returncode, done.stderr) == (0, "")
