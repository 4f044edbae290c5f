"""Runs Paddle's own loader apart, since it installs signal handlers and can hang when it ends."""

import os
import pickle
import signal
import traceback

from paddle.io.dataloader.dataloader_iter import _DataLoaderIterMultiProcess


def apart(function):
    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            _DataLoaderIterMultiProcess._try_shutdown_all = lambda *_: None
            try:
                result = function()
            except BaseException:
                result = traceback.format_exc()
            with open(write, "wb") as pipe:
                pickle.dump(result, pipe)
        finally:
            os._exit(0)
    os.close(write)
    try:
        with open(read, "rb") as pipe:
            return pickle.load(pipe)
    finally:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
