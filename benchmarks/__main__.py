"""Measure this library. Without a case, this lists the cases."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import cases
from benchmarks.cases import CASES, PUBLISHED
from benchmarks.harness import Stopwatch, own_process
from benchmarks.settings import STORAGE_PARTS, Settings

GROUPS = {"all": [name for name in CASES if CASES[name].is_in_all], "published": PUBLISHED}


def existing_file(text):
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return os.path.abspath(text)


def checkout(text):
    if not Path(text, "dataloader", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} holds no package `dataloader`")
    return os.path.abspath(text)


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def make_parser():
    # An option that is not given is left out, so that `Settings` alone has the defaults.
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add("cases", nargs="*", default=[], metavar="CASE", help="a name from the list")
    add("--photos", type=existing_file, metavar="INDEX", help="an index file of JPEG files")
    add("--digits", type=existing_file, metavar="INDEX", help="an index file of small PNG files")
    add("--other", type=checkout, metavar="CHECKOUT", help="another checkout, with its C built")
    add("--charts", type=os.path.abspath, metavar="FOLDER", help="where projects and peers draw")
    add("--turns", type=count, metavar="N", help="how often each contender is measured")
    add("--only", metavar="TEXT", help="measure only the rows whose name contains this")

    add = parser.add_argument_group("options of single cases").add_argument
    add("--pairs", type=count, metavar="N", help="first-batch: the pairs of processes")
    add("--seconds", type=float, help="gil, gpu: for each figure; pipeline: for each stage")
    add("--rows", type=count, metavar="N", help="the size of the data that a case makes up")
    add("--repeats", type=count, metavar="N", help="how often the images of an index are listed")
    add("--batch-size", type=count, metavar="N", help="breaks, gpu")
    add("--workers", type=count, nargs="+", metavar="N", help="gpu: by default 1 to all cores")
    add("--backend", choices=["thread", "process"], help="breaks")
    add("--device", help="gpu: `cpu` only checks that the case works")
    add("--parts", nargs="+", choices=STORAGE_PARTS, help="storage")
    add("--no-peers", action="store_true", help="storage: only this library; gpu: no DALI")
    add("--timm", type=os.path.abspath, metavar="CHECKOUT", help="cache-scripts: has train.py")
    add("--texts", type=existing_file, nargs="+", metavar="FILE", help="padding: more sentences")
    return parser


def read_settings(options):
    lists = {name: tuple(value) for name, value in options.items() if isinstance(value, list)}
    return Settings(**(options | lists))


def list_cases():
    for name, case in CASES.items():
        needs = ", ".join(case.missing(Settings()))
        print(f"{name:14}{case.summary}" + (f" (needs {needs})" if needs else ""))
    left_out = ", ".join(name for name, case in CASES.items() if not case.is_in_all)
    print(f"{'all':14}Every case except {left_out}, some with fewer turns")
    print(f"{'published':14}Those of docs/performance.md: {', '.join(PUBLISHED)}")


def plan(names, settings):
    """Return the settings of each case that is to run."""
    planned = {}
    for name in names:
        if name in GROUPS:
            planned |= {each: CASES[each].settings_in_all(settings) for each in GROUPS[name]}
        else:
            planned[name] = settings
    return planned


def run_several(planned):
    """Each case gets a process, since cases set threads and variables, and since one may fail."""
    failed = []
    for name, settings in planned.items():
        print(f"\n## {name}\n", flush=True)
        watch = Stopwatch()
        with own_process(cases.run, name, settings) as child:
            if child.process.wait():
                failed.append(name)
        print(f"\nThat took {watch.seconds():.0f} seconds.", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


def main(words=None):
    parser = make_parser()
    options = vars(parser.parse_intermixed_args(words))
    names = options.pop("cases")
    settings = read_settings(options)
    if not names:
        list_cases()
        return
    for name in names:
        if name not in GROUPS and name not in CASES:
            parser.error(f"there is no case {name}; `{parser.prog}` lists them")
    planned = plan(names, settings)
    for name in planned:
        missing = CASES[name].missing(settings)
        if missing:
            parser.error(f"the case {name} needs {' and '.join(missing)}")
    if settings.charts:
        os.makedirs(settings.charts, exist_ok=True)
    if len(planned) == 1:
        cases.run(names[0], settings)
    else:
        run_several(planned)


if __name__ == "__main__":
    main()
