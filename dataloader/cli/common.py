"""What the commands share."""

import argparse
from typing import Any

Findings = dict[str, Any]  # `--json` prints this, and its "ok" decides the exit code.


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)
