"""A file that other processes can open by its name, and that goes even if its owner is killed."""

import functools
import glob
import os
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress

from dataloader.storage.descriptors import open_descriptor

# The shell leaves a job behind that waits for the end of a pipe. The job is no child of ours, and
# it ignores the signals that a terminal or a scheduler sends to all.
_REMOVE_LATER = 'trap "" HUP INT TERM; exec 3<&0; (read _ <&3; rm -f -- "$1") &'

_owned: "weakref.WeakValueDictionary[str, ScratchFile]" = weakref.WeakValueDictionary()


class ScratchFile:
    """The file lasts as long as this object."""

    def __init__(self) -> None:
        name = f"dataloader-{os.urandom(16).hex()}.cache"
        self.path = os.path.join(tempfile.gettempdir(), name)
        if sys.platform == "win32":
            tie = open_descriptor(self.path, os.O_RDWR | os.O_CREAT | os.O_TEMPORARY)
            weakref.finalize(self, os.close, tie)
        else:
            weakref.finalize(self, _remove, self.path, os.getpid(), _remove_later(self.path))
            os.close(open_descriptor(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL))
        _owned[self.path] = self


def find_scratch_file(path: str) -> ScratchFile | None:
    """Return the owner of a path, if it is in this process."""
    return _owned.get(path)


@functools.lru_cache(1)
def all_scratch_files(period: int) -> frozenset[str]:
    """Find those of any job. The argument only shows that time has passed."""
    pattern = f"dataloader-{'?' * 32}.cache"
    return frozenset(glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), pattern)))


def _remove_later(path: str) -> int:
    """The file is removed once every copy of the descriptor that this returns has been closed."""
    reader, writer = os.pipe()
    try:
        subprocess.run(
            ["/bin/sh", "-c", _REMOVE_LATER, "sh", path],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,
        )
    except BaseException:
        os.close(writer)
        raise
    finally:
        os.close(reader)
    return writer


def _remove(path: str, owner: int, tie: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.remove(path)
    os.close(tie)
