"""No credential reaches a stored pickle or an error, while workers and copies have them all."""

import base64
import copy
import gc
import io
import pickle
import traceback
from urllib.parse import quote

import cloudpickle
import pytest
import torch
import yaml

from dataloader import DataLoader, ImageError, ImageListDataset, ShardDataset, Subset
from dataloader.core import credentials
from dataloader.storage.secrets import without_secrets
from dataloader.storage.urls import as_address, shown, without_logins
from dataloader.workers.changes import pickling
from tests.helpers import slow
from tests.storage import servers
from tests.storage.files import STEPS, assert_same, epoch, loose

only_s3, only_http = (pytest.mark.parametrize("remote", [p], indirect=True) for p in ("s3", "http"))
SECRET = "dummy-secret"
PLACES = ["options", "login", "query"]


def guarded(remote, place):
    """Return datasets of each kind, on a server that wants the secret."""
    url, query, options = remote.url, "", None
    if place == "options":
        options = {"headers": {"Authorization": f"Bearer {SECRET}"}}
    elif place == "login":
        url = url.replace("://", f"://me:{SECRET}@")
    else:
        query = f"?sig={SECRET}"
    known = (SECRET, base64.b64encode(f"me:{SECRET}".encode()).decode())

    def fault(request):
        sent = f"{request.path} {request.headers['Authorization']}"
        return None if any(each in sent for each in known) else 401

    remote.proxy.fault, how = fault, {"transform": STEPS, "storage_options": options}
    index = f"{url}/train.txt{query}"
    return [
        ImageListDataset(index, **how),
        ImageListDataset(index, f"{url}/stored.zip{query}", **how),
        ShardDataset(f"{url}/train-00.tar{query}", **how),
        ShardDataset(f"{url}/train-00.parquet{query}", **how),
    ]


def in_another_process(data, load=pickle.loads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(credentials, "_pickled", {})
        return load(data)


@only_http
@pytest.mark.parametrize("place", PLACES)
def test_a_pickle_holds_no_credential(remote, place):
    for images in guarded(remote, place):
        assert images[3][1] == 3
        torch.save({"hyper_parameters": {"loader": DataLoader(images)}}, saved := io.BytesIO())
        stored = [saved.getvalue(), yaml.dump(images).encode(), cloudpickle.dumps(images)]
        stored += [pickle.dumps(images, protocol) for protocol in (2, 5)]
        assert not any(SECRET.encode() in each for each in stored)
        for _ in range(2):  # A pickle of such a dataset still knows what it lacks.
            images = in_another_process(pickle.dumps(images))
            with pytest.raises(ImageError, match=r"denied.*from a pickle.*Make it again"):
                images[9]


@only_http
@pytest.mark.parametrize("place", PLACES)
def test_copies_patches_and_pickles_in_the_same_process_have_the_credentials(remote, place):
    sets = guarded(remote, place)
    copies = [how(images) for images in sets for how in (copy.copy, copy.deepcopy)]
    copies += [sets[0].select(range(5)), *copy.deepcopy(sets[1]).split([0.5, 0.5])]
    patches = pickling._dump(sets, {})
    copies += in_another_process(patches, lambda data: pickling.load(data, None))
    assert all(images[3][0].shape == (3, 12, 12) for images in copies)
    data = pickle.dumps(sets)
    del sets, copies
    gc.collect()
    assert [images[3][1] for images in pickle.loads(data)] == [3] * 4


@only_http
@pytest.mark.parametrize(
    ("kind", "method"),
    [(DataLoader, "spawn"), slow(DataLoader, "forkserver"), (torch.utils.data.DataLoader, "spawn")],
)
def test_workers_get_the_credentials(remote, kind, method):
    parts = [Subset(images, [3]) for place in PLACES for images in guarded(remote, place)]
    options = {"backend": "process"} if kind is DataLoader else {}
    images = torch.utils.data.ConcatDataset(parts)
    loader = kind(images, 12, num_workers=1, multiprocessing_context=method, **options)
    assert [labels.tolist() for _, labels in loader] == [[3] * 12]


@only_s3
def test_an_unpickled_dataset_takes_its_credentials_from_the_environment(
    remote, stored, monkeypatch
):
    images = ShardDataset(f"{remote.url}/*.parquet", STEPS, storage_options=remote.options)
    data = pickle.dumps(images)
    assert servers.SECRET.encode() not in data and servers.KEY.encode() not in data
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET)
    assert_same(epoch(in_another_process(data)), epoch(loose(stored)))


@only_http
def test_a_lost_query_that_may_choose_the_file_is_never_left_out(remote):
    def unpickled(query):
        return in_another_process(pickle.dumps(ImageListDataset(["img/0.png"], remote.url + query)))

    assert unpickled("?sig=abc")[0].size
    shards = pickle.dumps(ShardDataset(f"{remote.url}/train-00.tar?v=2", STEPS))
    for images in (unpickled("?v=2"), in_another_process(shards)):
        for load in (lambda images: images[0], epoch):
            with pytest.raises(ImageError, match=r"the query of .* is missing.*Make it again"):
                load(images)


ODD = ["left/right", "left'right", 'left"right', "left right", "left?right", "left#@right"]


@only_http
@pytest.mark.parametrize("secret", ODD)
def test_an_odd_secret_reaches_no_error(remote, impatient, secret):
    login, sent = remote.url.replace("://", f"://me:{secret}@"), []
    remote.proxy.fault = lambda request: sent.append(request.headers["Authorization"]) or 400
    ways = [(f"{login}/a.tar", None), (f"{login}/*.tar", None)]
    ways += [(f"{remote.url}/a.tar?{key}{secret}", None) for key in ("", "sig=")]
    ways += [(f"{remote.url}/a.tar", {"params": {"key": secret}})]
    ways += [(f"memory://a/a.tar?{secret}", None), (f"nosuch://me:{secret}@host/a.tar", None)]
    for url, options in ways:
        for make in (ShardDataset, ImageListDataset):
            with pytest.raises(OSError) as raised:
                make(url, storage_options=options)
            said = "".join(traceback.format_exception(raised.value))
            assert "left" not in said and "right" not in said
    assert sent[0] == "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()


@pytest.mark.parametrize("secret", ODD)
def test_each_spelling_of_a_secret_is_cleaned(secret):
    text = f"{secret!r} {quote(secret)} {quote(secret, '')} {[secret, 1]}"
    assert "left" not in without_secrets(text, "s3://a/b", {"secret": secret})
    assert without_logins(f"ftp://me:{secret}@host/a.png 1") == "ftp://host/a.png 1"


@pytest.mark.parametrize(
    "url",
    [
        "http://host:8080/a@2x.png",
        "http://[::1]:80/a@2x.png",
        "hf://datasets/me/set@main/a.tar",
        "abfs://container@account.dfs.core.windows.net/a.tar",
        "s3://arn:aws:s3:us-east-1:1:accesspoint/name/a@2x.png",
        "s3://bucket/train-0?.tar",
    ],
)
def test_what_only_looks_like_a_secret_stays(url):
    assert shown(url) == as_address(url) == url
