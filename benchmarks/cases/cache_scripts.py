"""timm's `train.py` and ultralytics' detection dataset, under `dataloader run --cache`.

Each runs for three epochs, and the rate is that of the last. Their losses or batches must be the
same as without this library. Install ultralytics yourself, as its licence differs from ours.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.harness import ROOT, Table, take_turns
from benchmarks.workloads import listing

LAUNCHERS = {
    "torch": [],
    "run": ["-m", "dataloader", "run"],
    "run --cache": ["-m", "dataloader", "run", "--cache"],
}
TIMM_OPTIONS = (
    "--model test_vit --model-kwargs patch_size=32 depth=1 img_size=224 --img-size 224 "
    "--num-classes 2 --device cpu --epochs 3 --warmup-epochs 0 -b 50 -j 2 --lr 0.01"
)


@dataclass(frozen=True)
class Run:
    results: list[str]
    rate: float


def output_of(words, **variables):
    offline = {"YOLO_OFFLINE": "true", "HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1"}
    environment = {**os.environ, **offline, **variables}
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def run_timm(checkout, data, launcher):
    with tempfile.TemporaryDirectory() as output:
        places = ["--data-dir", str(data), "--output", output, "--experiment", "run"]
        words = [*launcher, str(Path(checkout, "train.py")), *places, *TIMM_OPTIONS.split()]
        log = output_of(words, OMP_NUM_THREADS="1")
        rows = csv.DictReader(Path(output, "run", "summary.csv").read_text().splitlines())
        losses = [row[name] for row in rows for name in ("train_loss", "eval_loss")]
    return Run(losses, float(re.findall(r"Train: .*\(\S+s, +([\d.]+)/s\)", log)[-1]))


def run_yolo(data, launcher):
    script = ROOT / "benchmarks" / "scripts" / "yolo_batches.py"
    log = output_of([*launcher, str(script), str(data / "images")], YOLO_CONFIG_DIR=str(data))
    return Run(re.findall(r"result (\d+)", log), float(re.findall(r"rate (\S+)", log)[-1]))


def lay_out(photos, count, data):
    """The same photos serve as timm's classes and as a YOLO folder with one box each."""
    from benchmarks.projects import write_files

    for name in ("images", "labels", "train/0", "train/1", "validation/0", "validation/1"):
        (data / name).mkdir(parents=True)
    for number, path in enumerate(map(Path, write_files("photos", photos, count, data / "images"))):
        (data / "labels" / f"{path.stem}.txt").write_text("0 0.5 0.5 0.4 0.3\n")
        for split in ("train", "validation") if number < 50 else ("train",):
            (data / split / str(number % 2) / path.name).write_bytes(path.read_bytes())


def run(settings):
    table = Table("Images per second", *LAUNCHERS, "Without the cache", "With it")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        lay_out(listing(settings.photos).paths, settings.rows or 2000, data)
        projects = {
            "timm": partial(run_timm, settings.timm, data),
            "ultralytics": partial(run_yolo, data),
        }
        for name in settings.chosen(projects):
            contenders = {how: partial(projects[name], words) for how, words in LAUNCHERS.items()}
            found = take_turns(contenders, settings.turns or 3)
            results = [each.results for runs in found.values() for each in runs.values]
            if not results[0] or results.count(results[0]) < len(results):
                sys.exit(f"{name}: the results differ: {results}")
            rates = [runs.field("rate") for runs in found.values()]
            ratios = [each.over(rates[0]).with_middle_half(".2f", "x") for each in rates[1:]]
            table.row(name, *(f"{each.median:,.0f}" for each in rates), *ratios)
