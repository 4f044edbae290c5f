"""Run an unedited script, module or launcher with this library's DataLoader in place of torch's."""

import argparse
import os
import re
import shutil
import signal
import sys

from dataloader import _startup

USAGE = "%(prog)s [--quiet] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quiet", action="store_true", help="print no stats at exit")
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
    path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
    program = shutil.which(words[0], path=path)
    if program is None:
        return f"cannot run {words[0]}: there is no such script or command"
    # Every Python that the program starts finds `sitecustomize` there, and so does every rank.
    folders = [*_startup.__path__, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.environ[_startup.QUIET] = "1" if arguments.quiet else ""
    for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and a program would inherit that.
        signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        os.execv(program, [program, *words[1:]])
    except OSError as error:
        return f"cannot run {words[0]}: {error.strerror}"


def _is_for_python(name: str) -> bool:
    if os.path.isdir(name):
        return os.path.exists(os.path.join(name, "__main__.py"))
    return os.path.exists(name) and (name.endswith(".py") or not os.access(name, os.X_OK))


def _python_flags() -> list[str]:
    """Find those that this command was started with, such as the `-u` that torchrun gives."""
    if sys.flags.ignore_environment or sys.flags.no_site:  # These would undo the patch.
        return []
    flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if flags and re.fullmatch("-[A-Za-z]*[cm]", flags[-1]):
        flags[-1] = flags[-1][:-1]
    return [flag for flag in flags if flag != "-"]
