"""How every case measures: the clock, taking turns, processes of their own, and tables.

A shared machine changes its speed from one second to the next. So whatever is compared takes
turns, in an order that changes, and a figure is the median over the turns.
"""

import pickle
import reprlib
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EPOCHS = 3


class Stopwatch:
    """It runs from the moment when it is made."""

    _clock = staticmethod(time.perf_counter)

    def __init__(self):
        self._start = self._clock()

    def seconds(self):
        return self._clock() - self._start


class ThreadStopwatch(Stopwatch):
    """It counts only the time in which this thread has a core."""

    _clock = staticmethod(time.thread_time)


class ProcessStopwatch(Stopwatch):
    """It adds up the time in which any thread of this process has a core."""

    _clock = staticmethod(time.process_time)


def timed(work, *arguments):
    """Return the seconds of one call."""
    watch = Stopwatch()
    work(*arguments)
    return watch.seconds()


def epoch_seconds(batches):
    watch = Stopwatch()
    for _ in batches:
        pass
    return watch.seconds()


def rate(work):
    """`work` returns how many things it did."""
    watch = Stopwatch()
    count = work()
    return count / watch.seconds()


def median_rate(work):
    return statistics.median(rate(work) for _ in range(EPOCHS))


@dataclass(frozen=True)
class Figures:
    """What one contender gave in each turn: numbers, or records from which `field` takes some."""

    values: list

    @property
    def median(self):
        return statistics.median(self.values)

    def field(self, name):
        return Figures([getattr(value, name) for value in self.values])

    def over(self, other):
        """Return the ratio in each turn, in which both met the same machine."""
        return Figures([a / b for a, b in zip(self.values, other.values, strict=True)])

    def range(self, style):
        return f"{min(self.values):{style}} to {max(self.values):{style}}"

    def middle_half(self, style):
        if len(self.values) == 1:
            return self.range(style)
        quartiles = statistics.quantiles(self.values)
        return f"{quartiles[0]:{style}} to {quartiles[-1]:{style}}"

    def with_middle_half(self, style, unit=""):
        return f"{self.median:{style}}{unit} ({self.middle_half(style)})"


def mirrored(names, turn):
    """Every other turn is reversed, which cancels a drift."""
    return names[::-1] if turn % 2 else names


def rotated(names, turn):
    """Each contender has each place equally often, for when one warms a cache for the next."""
    first = turn % len(names)
    return names[first:] + names[:first]


def take_turns(contenders, turns, *, warm_up=0, order=mirrored, narrow=None):
    """Call each of the named contenders once in each turn, and return the `Figures` of each.

    The first `warm_up` turns are extra, and do not count. After each other turn, `narrow` may
    choose from the figures so far the names that go on.
    """
    found = {name: Figures([]) for name in contenders}
    for turn in range(-warm_up, turns):
        for name in order(list(found), turn):
            value = contenders[name]()
            if turn >= 0:
                found[name].values.append(value)
        if narrow and turn >= 0:
            staying = narrow(found)
            found = {name: figures for name, figures in found.items() if name in staying}
    return found


@dataclass(frozen=True, eq=False)
class Entry:
    """One loader in one of its settings, as a contender's name."""

    loader: str
    setting: dict

    def __str__(self):
        return f"{self.loader} {self.setting}"


@dataclass(frozen=True)
class Best:
    setting: dict
    rates: Figures


def best_settings(measure, settings, turns):
    """Return each loader's `Best`. Only its two fastest settings go on after the first turn.

    `settings` has a list for each loader, and `measure(loader, setting)` gives a rate.
    """

    def measure_aloud(entry):
        speed = measure(entry.loader, entry.setting)
        print(f"{entry}: {speed:,.0f}", file=sys.stderr)
        return speed

    def fastest_first(found, loader):
        own = [entry for entry in found if entry.loader == loader]
        return sorted(own, key=lambda entry: found[entry].median, reverse=True)

    def two_fastest(found):
        return [entry for loader in settings for entry in fastest_first(found, loader)[:2]]

    entries = [Entry(loader, setting) for loader in settings for setting in settings[loader]]
    contenders = {entry: partial(measure_aloud, entry) for entry in entries}
    found = take_turns(contenders, turns, narrow=two_fastest)
    winners = [fastest_first(found, loader)[0] for loader in settings]
    return {entry.loader: Best(entry.setting, found[entry]) for entry in winners}


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen
    result_file: Path


@contextmanager
def own_process(function, *arguments, checkout=ROOT, **streams):
    """Start a call in a new interpreter, with these benchmarks and the library of `checkout`.

    Each checkout has both packages, so no order of paths would do. The interpreter starts in a
    folder with a link to each.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "benchmarks").symlink_to(ROOT / "benchmarks")
        (folder / "dataloader").symlink_to(Path(checkout, "dataloader"))
        (folder / "call").write_bytes(pickle.dumps(partial(function, *arguments)))
        code = f"import benchmarks.harness as h; h.answer_call({name!r}, {str(checkout)!r})"
        command = [sys.executable, "-c", code]
        with subprocess.Popen(command, cwd=folder, text=True, **streams) as process:
            yield Child(process, folder / "result")


def answer_call(folder, checkout):
    """This is what a process of `own_process` runs."""
    import dataloader

    imported = Path(dataloader.__file__).resolve().parent
    assert imported == Path(checkout, "dataloader").resolve(), f"{imported} was imported"
    call = pickle.loads(Path(folder, "call").read_bytes())
    Path(folder, "result").write_bytes(pickle.dumps(call()))


def in_own_process(function, *arguments, checkout=ROOT):
    """Return the result of a call in a new interpreter. Its output is shown only if it fails."""
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with own_process(function, *arguments, checkout=checkout, **streams) as child:
        errors = child.process.stderr.read()
        if child.process.wait():
            sys.exit(f"{function.__name__}{reprlib.repr(arguments)} failed:\n{errors}")
        return pickle.loads(child.result_file.read_bytes())


class Table:
    """A table in Markdown. Each row is printed at once, since the next may take minutes."""

    def __init__(self, *titles):
        self._columns = len(titles)
        print()
        self.row(*titles)
        print("|---" * self._columns + "|", flush=True)

    def row(self, *cells):
        blanks = [""] * (self._columns - len(cells))
        print(f"| {' | '.join(map(str, [*cells, *blanks]))} |", flush=True)
