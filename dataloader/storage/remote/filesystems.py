"""Making an fsspec filesystem, with the settings that many small reads need."""

import asyncio
import os
import re
import threading
from collections.abc import Mapping
from types import MethodType
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies

from dataloader.core.imports import require
from dataloader.storage.remote.faults import ServerRefusal
from dataloader.storage.spans import MAX_MEMBER_BYTES, too_large
from dataloader.storage.urls import login_of, options_for, server_of, shown

CONNECTIONS = 96  # aiohttp would queue a hundred or more, and shuffle them with `random`.
ONE_CONNECTION = ("ftp", "sftp", "ssh")  # Threads cannot share a filesystem of these.
NO_RANGES = (
    "the server ignores the Range header, so no part of a file can be read alone. Download the "
    "file, or use a server that has range requests"
)

_finding_loop = threading.Lock()


def is_async(protocol: str) -> bool:
    if "::" in protocol:
        raise ValueError("a chained URL cannot be read: pass the plain one, and cache=FOLDER")
    if protocol in ("s3", "s3a"):
        require("s3fs", "remote", "An S3 URL")
    elif protocol in ("http", "https"):
        require("aiohttp", "remote", "An HTTP URL")
    return bool(require("fsspec", "remote", "A URL").get_filesystem_class(protocol).async_impl)


def make_filesystem(url: str, options: Mapping[str, Any]) -> Any:
    fsspec = require("fsspec", "remote", "A URL")
    protocol = server_of(url)[0]
    defaults: dict[str, Any] = {}
    if protocol in ("http", "https"):
        defaults = _http_defaults()
    elif protocol in ("s3", "s3a"):
        # s3fs has retries of its own. botocore's would draw from the `random` module, at moments
        # that depend on the network, and so change the transforms that draw from it too.
        config = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
        defaults = {"config_kwargs": {**config, "signature_version": "s3v4"}}
    elif protocol in ONE_CONNECTION and ":" in (login := login_of(url)):
        name, password = map(unquote, login.split(":", 1))  # fsspec would leave them quoted.
        url = shown(url)
        defaults = {"username": name, "password": password}
    settings = _merged(
        _merged(defaults, fsspec.config.conf.get(protocol, {})), options_for(url, options)
    )
    # fsspec's own instances and listings could be stale, or have come through a fork.
    settings["skip_instance_cache"] = True
    if protocol not in ONE_CONNECTION:  # SFTP would pass it to paramiko, and FTP needs listings.
        settings["use_listings_cache"] = False
    event_loop()  # The filesystem takes whichever loop fsspec has.
    files = fsspec.core.url_to_fs(url, **settings)[0]
    if protocol in ("gs", "gcs"):
        _without_own_retries(files)
    return files


def _without_own_retries(gcs: Any) -> None:
    """gcsfs tries a wrong token for half a minute, and its pauses draw from `random`."""
    once = getattr(getattr(type(gcs), "_request", None), "__wrapped__", None)
    if once is not None:
        gcs._request = MethodType(once, gcs)


def event_loop() -> asyncio.AbstractEventLoop:
    asyn = require("fsspec.asyn", "remote", "A URL")
    with _finding_loop:  # Two threads could otherwise each replace the loop.
        # Older releases of fsspec leave a forked child with the parent's loop, which nobody runs.
        thread = asyn.iothread[0]
        if thread is not None and not thread.is_alive():
            asyn.reset_lock()
        loop: asyncio.AbstractEventLoop = asyn.get_loop()
    return loop


def _renew_lock() -> None:
    global _finding_loop
    _finding_loop = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    both = (key for key in defaults if isinstance(defaults[key], dict) and given.get(key))
    return {**defaults, **given, **{key: {**defaults[key], **given[key]} for key in both}}


def _http_defaults() -> dict[str, Any]:
    aiohttp = require("aiohttp", "remote", "An HTTP URL")
    session = {
        "timeout": aiohttp.ClientTimeout(sock_connect=5, sock_read=15),
        "headers": {"Accept-Encoding": "identity"},
        "raise_for_status": _check_reply,
        # This would cost each request a call on another thread, so it is off without a proxy.
        "trust_env": not getproxies().keys().isdisjoint(("http", "https")),
        "read_bufsize": 1 << 20,  # With less, the reading of one photo is paused and resumed.
    }
    return {"encoded": True, "client_kwargs": session}  # A signature holds for one spelling.


async def _check_reply(response: Any) -> None:
    """fsspec takes any reply below 400 for data, such as S3's XML for a bucket's other region."""
    if response.status < 400 and response.status not in (200, 206):
        response.close()
        region = response.headers.get("x-amz-bucket-region")
        cure = f". The bucket lies in {region}: use that region's address" if region else ""
        raise ServerRefusal(f"the server answers {response.status} and sends no data{cure}")
    if response.status < 400 and (wanted := response.request_info.headers.get("Range")):
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        _check_range(response, first, last)


def _check_range(response: Any, first: int, last: int) -> None:
    """Stop before the body if the server is about to send a whole shard for one sample."""
    # Some servers, such as rclone's, send a range with the status of a whole file.
    sent = re.search(r"(\d+)-", response.headers.get("Content-Range", ""))
    if sent:
        is_wrong = int(sent[1]) != first
    else:
        is_longer = (response.content_length or 0) > last + 1
        is_wrong = response.status == 200 and (first > 0 or is_longer)
    if is_wrong:
        response.close()
        if not sent and not first and last == MAX_MEMBER_BYTES:
            raise ServerRefusal(*too_large().args)
        raise ServerRefusal(NO_RANGES)
