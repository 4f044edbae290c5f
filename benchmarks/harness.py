"""What the benchmarks share."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from dataloader import read_index

EPOCHS = 3


def in_own_process(function, *arguments, cwd=None):
    """Call a benchmark module's function in a new interpreter. Values travel as JSON."""
    module = Path(function.__code__.co_filename).stem
    code = (
        f"import json, sys; from benchmarks.{module} import {function.__name__} as f; "
        "print(json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", code, json.dumps(arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    if done.returncode:
        sys.exit(f"{function.__name__}{arguments} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def median_rate(work):
    """`work` returns how many things it did."""
    rates = []
    for _ in range(EPOCHS):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return statistics.median(rates)


def repeated(index, times, copy):
    """Write an index file's rows to `copy`, several times over."""
    rows = "".join(f"{path} {label}\n" for path, label in read_index(index))
    copy.write_text(rows * times, encoding="utf-8")
    return str(copy)
