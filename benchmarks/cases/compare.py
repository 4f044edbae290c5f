"""Whether `dataloader run --compare` tells the truth about four scripts, and what it costs them.

Its ratio is set beside that of whole epochs of the same loader, with and without the command.
"""

import json
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.cases.cache_scripts import TIMM_OPTIONS, lay_out, output_of
from benchmarks.cases.unedited import LAUNCHERS
from benchmarks.harness import ROOT, Stopwatch, Table, take_turns
from benchmarks.workloads import listing

SCRIPTS = ROOT / "benchmarks" / "scripts"
RUN = ["-m", "dataloader", "run"]


@dataclass(frozen=True)
class Script:
    launcher: list[str]
    words: list[str]
    output: Path | None = None  # timm saves its weights here, and the others print their digest.


@dataclass(frozen=True)
class Run:
    seconds: float
    weights: list[str]
    results: set[str]
    ratio: float | None


def loading_seconds(script, command):
    words = [*command, *script.launcher, str(SCRIPTS / "only_loading.py"), *script.words]
    log = output_of(words, OMP_NUM_THREADS="1")
    return max(map(float, re.findall("^seconds (.+)", log, re.MULTILINE)))


def saved_weights(folder):
    import torch

    from benchmarks.scripts.common import digest_of

    (file,) = folder.glob("*/last.pth.tar")
    digest = digest_of(torch.load(file, weights_only=False)["state_dict"])
    for each in file.parent.iterdir():
        each.unlink()
    file.parent.rmdir()
    return [digest]


def train(script, command):
    watch = Stopwatch()
    log = output_of([*command, *script.launcher, *script.words], OMP_NUM_THREADS="1")
    seconds = watch.seconds()
    printed = sorted(re.findall("^weights (.+)", log, re.MULTILINE))
    weights = printed if script.output is None else saved_weights(script.output)
    if "--report" not in command:
        return Run(seconds, weights, results=set(), ratio=None)
    loaders = json.loads(Path(command[command.index("--report") + 1]).read_text())["loaders"]
    comparisons = [each["comparison"] for each in loaders if each["comparison"]]
    return Run(seconds, weights, {each["result"] for each in comparisons}, comparisons[0]["ratio"])


def scripts_in(data, settings):
    options = [settings.photos, f"--repeat={settings.repeats or 8}", "--epochs=1"]
    found = {
        name: Script(launcher, [str(SCRIPTS / f"{name}.py"), *options])
        for name, launcher in LAUNCHERS.items()
        if not (settings.timm and name == "timm_loader")
    }
    if settings.timm:
        lay_out(listing(settings.photos).paths, 2000, data)
        words = [str(Path(settings.timm, "train.py")), "--data-dir", str(data)]
        words += ["--output", str(data / "output"), *TIMM_OPTIONS.split(), "--epochs", "1"]
        found["timm's train.py"] = Script([], words, data / "output")
    return found


def run(settings):
    titles = ["It says", "Its ratio", "Measured apart", "Off by", "It adds", "Final weights"]
    table = Table("Script", *titles)
    with tempfile.TemporaryDirectory() as folder:
        scripts = scripts_in(Path(folder), settings)
        comparing = [*RUN, "--compare", "--report", str(Path(folder, "report.json"))]
        for name in settings.chosen(scripts):
            script = scripts[name]
            contenders = {
                "torch alone": partial(loading_seconds, script, []),
                "compare": partial(train, script, comparing),
                "ours alone": partial(loading_seconds, script, RUN),
                "run": partial(train, script, RUN),
            }
            found = take_turns(contenders, settings.turns or 3)
            runs = [train(script, []), *found["run"].values, *found["compare"].values]
            if not runs[0].weights or any(each.weights != runs[0].weights for each in runs):
                sys.exit(f"{name}: the weights differ")
            apart = found["torch alone"].over(found["ours alone"]).median
            ratios = found["compare"].field("ratio")
            seconds = [found[each].field("seconds").median for each in ("compare", "run")]
            table.row(
                name,
                ", ".join(sorted(set().union(*(each.results for each in runs)))),
                f"{ratios.median:.2f}x ({ratios.range('.2f')})",
                f"{apart:.2f}x",
                f"{ratios.median / apart - 1:+.0%}",
                f"{seconds[0] - seconds[1]:.0f} s",
                "Equal",
            )
