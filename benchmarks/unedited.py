"""Three training scripts, with and without `dataloader run`. Their losses must be the same."""

import argparse
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
LAUNCHERS = {
    "timm_loader": [],
    "lightning_module": [],
    "two_ranks": [*TORCHRUN, "--nproc-per-node=2"],
}


def run(words):
    """Return the losses, and the seconds of the training and of the whole command."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    whole = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    losses = sorted(re.findall("^losses (.+)", done.stdout, re.MULTILINE))
    training = max(map(float, re.findall("^seconds (.+)", done.stdout, re.MULTILINE)))
    return losses, training, whole


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", help="of the photos")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name, launcher in LAUNCHERS.items():
        script = str(Path(__file__).parent / "scripts" / f"{name}.py")
        words = [*launcher, script, arguments.index, "--repeat=8", "--epochs=4"]
        patched = ["-m", "dataloader", "run", *words]
        rounds = [(run(words), run(patched)) for _ in range(arguments.rounds)]
        if not all(theirs[0] == ours[0] != [] for theirs, ours in rounds):
            sys.exit(f"{name}: the losses differ")
        print(f"{name}: the same {len(' '.join(rounds[0][0][0]).split())} losses")
        for column, what in ((1, "training"), (2, "whole command")):
            theirs, ours = (statistics.median(r[who][column] for r in rounds) for who in (0, 1))
            print(f"  {what}: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
