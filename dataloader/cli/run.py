"""Run an unedited script, module or launcher with this library's DataLoader in place of torch's."""

import argparse
import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from dataloader import _startup
from dataloader.core.options import RUN_CACHE, refuse_unlikely_folder
from dataloader.stats import report_file

if sys.platform == "win32":
    from dataloader.core import windows

USAGE = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"
_CACHE_FOLDER = "--with-cache-in"
_TAKING_A_VALUE = ("--workers", "--report")


def spell_out(words: Sequence[str]) -> list[str]:
    """An optional value would swallow the script's name, so `=` makes another option."""
    spelled = list(words)
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] != "--":
        spelled[at] = re.sub("^--cache=", f"{_CACHE_FOLDER}=", words[at])
        at += 2 if words[at] in _TAKING_A_VALUE else 1
    return spelled


def _count_or_auto(text: str) -> str:
    if text != "auto" and not (text.isascii() and text.isdecimal() and len(text) < 5):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number of workers nor auto")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "first load some batches with torch's loader too, and compare their bits and speed"
    parser.add_argument("--compare", action="store_true", help=about)
    about = "give every loader this many workers, or with auto one for each core"
    parser.add_argument("--workers", type=_count_or_auto, metavar="N", help=about)
    parser.add_argument("--report", metavar="FILE", help="also write the report here, as JSON")
    parser.add_argument("--quiet", action="store_true", help="print no report and no advice")
    about = "keep decoded images for later epochs, in memory or with --cache=FOLDER on disk"
    parser.add_argument("--cache", action="store_const", const="memory", help=about)
    parser.add_argument(_CACHE_FOLDER, dest="cache", help=argparse.SUPPRESS)
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module by name")
    about = "a script, a module, or a command such as torchrun, and its own arguments"
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="PROGRAM", help=about)


def become_program(arguments: argparse.Namespace) -> str:
    """Replace this process, so that the signals and the exit status are the program's own.

    This returns only if it cannot, and says why.
    """
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        return f"name what to run: {USAGE % {'prog': 'dataloader run'}}"
    if arguments.is_module or _is_for_python(words[0]):
        words = [sys.executable, *_python_flags(), *["-m"] * arguments.is_module, *words]
    # A command that was installed beside this one need not be on the PATH.
    beside = [os.path.dirname(sys.executable), sysconfig.get_path("scripts")]
    path = os.pathsep.join([*os.get_exec_path(), *beside])
    program = shutil.which(words[0], path=path)
    if program is None:
        hint = ". A cache's folder is written --cache=FOLDER" if arguments.cache else ""
        return f"cannot run {words[0]}: there is no such script or command{hint}"
    problem = _set_cache(arguments.cache) or _set_report(arguments.report)
    if problem:
        return problem
    # Every Python that the program starts finds `sitecustomize` there, and so does every rank.
    folders = [*_startup.__path__, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ[_startup.QUIET] = "1" if arguments.quiet else ""
    os.environ[_startup.COMPARE] = "1" if arguments.compare else ""
    os.environ[_startup.WORKERS] = arguments.workers or ""
    try:
        _replace_process([program, *words[1:]])
    except OSError as error:
        return f"cannot run {words[0]}: {error.strerror}"


def _replace_process(command: list[str]) -> NoReturn:
    if sys.platform == "win32":
        # There `execv` returns to the shell at once, and splits arguments at their spaces.
        # The console sends Ctrl-C to the program too, which would inherit SIG_IGN.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        program = subprocess.Popen(command)
        with suppress(OSError):  # It has ended already, or a scheduler's job forbids this.
            windows.end_with_this_process(program.pid)
        sys.exit(ctypes.c_int32(program.wait()).value)  # A crash's status has its top bit set.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # A program would inherit Python's SIG_IGN.
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)


def _set_cache(place: str | None) -> str | None:
    """Return what is wrong with the folder, before the script has spent any time."""
    if place == "":
        return "--cache= needs a folder. For a cache in memory, write --cache"
    if place is not None and place != "memory":
        try:
            refuse_unlikely_folder(place)
            place = os.path.abspath(os.path.expanduser(place))  # The script may change its folder.
            os.makedirs(place, 0o700, exist_ok=True)
        except ValueError as error:
            return str(error)
        except OSError as error:
            return f"cannot keep a cache in {place}: {error.strerror}"
    os.environ[RUN_CACHE] = place or ""
    return None


def _set_report(file: str | None) -> str | None:
    """Return what is wrong with the file, before the script has spent any time."""
    if file is not None:
        file = os.path.abspath(os.path.expanduser(file))  # The script may change its folder.
        try:
            report_file.begin(file)
        except ValueError as error:
            return str(error)
        except OSError as error:
            return f"cannot write a report to {file}: {error.strerror or error}"
    os.environ[_startup.REPORT] = file or ""
    return None


def _is_for_python(name: str) -> bool:
    if os.path.isdir(name):
        return os.path.exists(os.path.join(name, "__main__.py"))
    return os.path.exists(name) and (name.lower().endswith(".py") or not _is_executable(name))


def _is_executable(path: str) -> bool:
    if sys.platform == "win32":  # There every file has the permission.
        return path.lower().endswith((".exe", ".com", ".bat", ".cmd"))
    return os.access(path, os.X_OK)


def _python_flags() -> list[str]:
    """Find those that this command was started with, such as the `-u` that torchrun gives."""
    if sys.flags.ignore_environment or sys.flags.no_site:  # These would undo the patch.
        return []
    flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if flags and re.fullmatch("-[A-Za-z]*[cm]", flags[-1]):
        flags[-1] = flags[-1][:-1]
    return [flag for flag in flags if flag != "-"]
