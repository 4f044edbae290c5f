import os
import shutil
from types import SimpleNamespace

import fsspec
import pytest

from dataloader.storage.remote import client
from dataloader.storage.remote.versions import version_in
from tests.storage import files, servers


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """A folder that no test may change."""
    return files.write_all(tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="session")
def served(tmp_path_factory, needs):
    needs(servers.RCLONE, "rclone, which `make test` installs")
    folder = tmp_path_factory.mktemp("served")
    with servers.rclone("s3", folder) as (s3, _), servers.rclone("http", folder) as (http, _):
        yield folder, {"s3": s3, "http": http}


@pytest.fixture(params=["s3", "http"])
def remote(request, served, stored):
    """A bucket of the test's own, with the stored files, behind a proxy of its own."""
    (root, ports), bucket = served, f"bucket-{os.urandom(4).hex()}"
    folder = shutil.copytree(stored, root / bucket)
    with servers.proxy_for(ports[request.param]) as proxy:
        url, options = f"{proxy.url}/{bucket}", None
        if request.param == "s3":
            keys = {"key": servers.KEY, "secret": servers.SECRET, "endpoint_url": proxy.url}
            url, options = f"s3://{bucket}", {**keys, "client_kwargs": {"region_name": "us-east-1"}}
        yield SimpleNamespace(url=url, options=options, folder=folder, proxy=proxy, bucket=bucket)


@pytest.fixture
def versioned(remote):
    """Older releases of fsspec do not tell the time of a file behind HTTP, which has no ETag."""
    if not remote.options and not version_in(
        fsspec.filesystem("http").info(f"{remote.url}/all.tar")
    ):
        pytest.skip("this fsspec tells no version")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", 0.2)
    monkeypatch.setattr(client, "LOOKUP_SECONDS", 0.2)
