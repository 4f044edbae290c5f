"""Four training scripts, with and without `dataloader run`. Their losses must be the same."""

import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

from benchmarks.harness import ROOT, Stopwatch, Table, take_turns

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
LAUNCHERS = {
    "timm_loader": [],
    "lightning_module": [],
    "hugging_face_trainer": [],
    "two_ranks": [*TORCHRUN, "--nproc-per-node=2"],
}
SPANS = {"training": "training_seconds", "whole command": "whole_seconds"}


@dataclass(frozen=True)
class Training:
    losses: list[str]
    training_seconds: float
    whole_seconds: float


def train(words):
    watch = Stopwatch()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, cwd=ROOT)
    whole = watch.seconds()
    if done.returncode:
        sys.exit(done.stderr)
    # Each rank prints these lines, in any order.
    lines = sorted(re.findall("^losses (.+)", done.stdout, re.MULTILINE))
    training = max(map(float, re.findall("^seconds (.+)", done.stdout, re.MULTILINE)))
    return Training(" ".join(lines).split(), training_seconds=training, whole_seconds=whole)


def run(settings):
    table = Table("Script", "Equal losses", "Seconds of", "Ours", "torch", "Ours is")
    for name in settings.chosen(LAUNCHERS):
        script = str(ROOT / "benchmarks" / "scripts" / f"{name}.py")
        words = [*LAUNCHERS[name], script, settings.photos]
        words += [f"--repeat={settings.repeats or 8}", "--epochs=4"]
        contenders = {
            "torch": partial(train, words),
            "ours": partial(train, ["-m", "dataloader", "run", *words]),
        }
        found = take_turns(contenders, settings.turns or 3)
        losses = found["torch"].field("losses").values
        if not all(losses) or losses != found["ours"].field("losses").values:
            sys.exit(f"{name}: the losses differ")
        for title, field in SPANS.items():
            ours = found["ours"].field(field).median
            theirs = found["torch"].field(field).median
            cells = [f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x"]
            table.row(name, len(losses[0]), title, *cells)
