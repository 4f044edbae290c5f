"""Both image workloads against the peers, and how this library scales on them."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import chart, images, scaling
from benchmarks.harness import repeated
from benchmarks.workloads import REPEATS, Work

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
for name in REPEATS:
    parser.add_argument(f"--{name}", metavar="INDEX", help=f"the index file of the {name}")
parser.add_argument("--rounds", type=int, default=3, help="against the peers; 0 leaves them out")
parser.add_argument("--chart", metavar="PNG", help="where to draw the comparison")
arguments = parser.parse_args()

indexes = {name: index for name in REPEATS if (index := getattr(arguments, name))}
if not indexes:
    parser.error("name an index file with --digits or --photos")
results = {}
with tempfile.TemporaryDirectory() as folder:
    for name, index in indexes.items():
        work = Work(name, repeated(index, REPEATS[name], Path(folder, f"{name}.txt")))
        if arguments.rounds:
            results[name] = images.compare(work, arguments.rounds)
        scaling.report(work)
if arguments.chart and results:
    chart.draw(results, arguments.chart)
