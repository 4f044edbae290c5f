"""What the commands share."""

import argparse
import re
from typing import Any

Findings = dict[str, Any]  # `--json` prints this, and its "ok" decides the exit code.


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)


def as_flags(message: str) -> str:
    """Rewrite the library's advice so that it names the command's flags."""
    message, lead, line = message.partition(". The line is ")  # The quoted line is not changed.
    message = message.replace("header=True or False", "--header or --no-header")
    message = message.replace("label=None", "--label none").replace("exif=False", "--no-exif")
    message = message.replace("label=False", "--label none")
    message = message.replace("mode=None", "--keep-mode to check")
    message = message.replace("mask_values=[0, 255]", "--mask-values 0,255")
    message = message.replace("classes=", "--classes")
    message = re.sub(r"label=\[([0-9, ]+)\]", _repeated_flag, message)
    message = re.sub(r'label="(\w+)"', r"--label \1", message)
    message = re.sub(r"label=\[('[^']*'(?:, '[^']*')*)\]", _repeated_flag, message)
    message = re.sub(
        r"\b(label|image|encoding|root|missing|exif)=(?:'([^' ]*)'|(\d+))?", _flag, message
    )
    return message + lead + line


def _repeated_flag(match: re.Match[str]) -> str:
    return " ".join(f"--label {name}" for name in re.findall("'[^']*'|[0-9]+", match[1]))


def _flag(match: re.Match[str]) -> str:
    value = "''" if match[2] == "" else match[2] or match[3] or ""
    return f"--{match[1]} {value}".rstrip()
