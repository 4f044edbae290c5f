"""From what a user gives as `index` and `root` to an open file and a source."""

import io
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from dataloader.core.messages import Option, option_error
from dataloader.storage.archive import ArchiveSource
from dataloader.storage.folder import LOCAL_FILES
from dataloader.storage.local import LocalStorage
from dataloader.storage.source import Source
from dataloader.storage.spans import Storage
from dataloader.storage.urls import is_by_protocol, is_url, server_of, shown, split_query

if TYPE_CHECKING:
    from dataloader.storage.remote.storage import RemoteStorage

Options = Mapping[str, Any] | None

_ARCHIVE = re.compile(r"(.*?://[^/]*/.*?\.(?:zip|tgz|tar(?:\.\w{2,4})?))(/.*)?", re.IGNORECASE)


def storage_for(addresses: Sequence[str], options: Options) -> Storage:
    require_fitting_options(addresses, options)
    return _remote_storage(options) if any(map(is_url, addresses)) else LocalStorage()


def require_fitting_options(addresses: Sequence[str], options: Options) -> None:
    """One store's credentials must not be handed to another."""
    protocols = sorted({server_of(address)[0] for address in addresses if is_url(address)})
    if len(protocols) > 1 and isinstance(options, Mapping) and not is_by_protocol(options):
        last = protocols[-1]
        raise option_error(
            f"there are {' and '.join(protocols)} URLs, so say whose the options are, as in ",
            Option(
                "storage_options", {last: ...}, wording=f"storage_options={{{last!r}: {{...}}}}"
            ),
        )


def open_index(address: str, options: Options) -> BinaryIO:
    if not is_url(address):
        return open(address, "rb")
    return io.BytesIO(_remote_storage(options).read_whole(address))


def find_roots(
    index: str, root: str | None, options: Options, own_loading: bool
) -> tuple[Source, list[str]]:
    """Return the source, and the folders in it that the paths may start from."""
    if root is None and not is_url(index):
        return LOCAL_FILES, [os.path.dirname(index), os.getcwd()]
    if root is None:
        url, query = split_query(index)
        root = posixpath.dirname(url) + query
    archive, inside = _split_archive(root)
    if archive is None:
        if is_url(root):
            return _url_source(root, options), [shown(root).rstrip("/")]
        return LOCAL_FILES, [root]
    try:
        storage = storage_for([archive], options)
        source = ArchiveSource(storage, storage.find([archive], globs=False)[0])
    except (OSError, ValueError):
        if own_loading and not is_url(root):  # The user's code may read any kind of file.
            return LOCAL_FILES, [root]
        raise
    roots = [shown(archive) + inside]
    if source.top_folder and not inside and not own_loading:  # Packing a folder keeps its name.
        roots.append(f"{roots[0]}/{source.top_folder}")
    return source, roots


def _split_archive(root: str) -> tuple[str | None, str]:
    """A root may be a folder inside an archive, such as photos.zip/train."""
    if is_url(root):
        url, query = split_query(root)
        found = _ARCHIVE.fullmatch(url)
        return (found[1] + query, (found[2] or "").rstrip("/")) if found else (None, "")
    file = next(
        (str(each) for each in (Path(root), *Path(root).parents) if os.path.isfile(each)), None
    )
    return file, root.removeprefix(file or root)


# The remote code, with asyncio, is imported only for a URL.
def _remote_storage(options: Options) -> "RemoteStorage":
    from dataloader.storage.remote.storage import RemoteStorage

    return RemoteStorage(options)


def _url_source(root: str, options: Options) -> Source:
    from dataloader.storage.remote.source import UrlSource

    return UrlSource(_remote_storage(options), root)
