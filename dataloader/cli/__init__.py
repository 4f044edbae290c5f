"""Internal: the `dataloader` command. It needs no framework."""

import argparse
import json
import os
import sys
import warnings
from collections.abc import Sequence

from dataloader.cli import bench, check, index, preview, run
from dataloader.cli.flags import with_flags
from dataloader.core.errors import DataLoaderError, escaped
from dataloader.core.version import __version__

_CODES = "exit codes: 0 all is well, 1 problems were found, 2 the command could not run"


def main(argv: Sequence[str] | None = None) -> int:
    purpose = "Run a script on this library's loader, or work with images in lists and shards."
    parser = argparse.ArgumentParser(prog="dataloader", description=purpose, epilog=_CODES)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser("run", help=run.__doc__, description=run.__doc__, usage=run.USAGE)
    run.add_arguments(command)
    command.set_defaults(module=run)
    for module in (check, preview, index, bench):
        name = module.__name__.rpartition(".")[2]
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, epilog=_CODES)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(module=module)
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:
        words[1:] = run.spell_out(words[1:])
    arguments = parser.parse_args(words)
    if arguments.module is run:
        _tell(run.become_program(arguments))
        return 2
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_: _tell(f"warning: {message}")
            result = arguments.module.run(arguments)
    except (DataLoaderError, OSError, ValueError, LookupError) as error:
        _tell(with_flags(error))
        if arguments.json:
            print(json.dumps({"ok": False, "error": with_flags(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        _print(json.dumps(result))
    else:
        _print("\n".join(map(escaped, arguments.module.describe(result))))
    return 0 if result["ok"] else 1


def _tell(message: str) -> None:
    print(f"dataloader: {escaped(message)}", file=sys.stderr)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # A reader such as `head` has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
