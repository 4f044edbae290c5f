"""A loader's runs and workers."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from dataloader.core.errors import warn
from dataloader.core.generators import owned_by
from dataloader.core.options import Options
from dataloader.engine.crew import Crew
from dataloader.engine.recipe import Recipe
from dataloader.engine.run import Run
from dataloader.engine.skips import Skipped, Tally
from dataloader.engine.stats import Meter
from dataloader.engine.timeline import Timeline


class Activity:
    """A copy of the loader starts with only the timeline."""

    def __init__(self, timeline: Timeline | None = None) -> None:
        self.timeline = timeline or Timeline()
        self.crew: Crew | None = None
        self.promised: int | None = None
        self.skipped: dict[Any, Skipped] = {}
        self.meter: Meter | None = None  # the latest run's, like `tally`
        self.tally: Tally | None = None
        # Not a WeakSet, which cannot be read while another thread adds to it.
        self.runs: set[weakref.ref[Run]] = set()

    def start(
        self, recipe: Recipe, options: Options, max_errors: int | None, endless: bool, began: float
    ) -> Run:
        if self.meter is None:
            _warn_of_copies(recipe, options)
        # This also chooses the kernel and warns here, and not in every worker.
        meter = Meter(options, recipe.job.filler())
        crew, state = self.crew, self.timeline.pending
        if crew is None or crew.options != options:
            crew = self.crew = Crew(options) if options.persistent else None
        tally = self.tally = Tally(self.skipped, recipe.job.on_error, max_errors)
        last_seed = None if crew is None else crew.last_seed
        window, progress = self.timeline.open(recipe, options, last_seed, endless)
        if state is not None:
            recipe = replace(recipe, job=replace(recipe.job, resuming=True))
            if state.running and state.epoch == progress.mark.origin.number:
                tally.failed[0], tally.loaded = state.failed, state.batches > 0
        run = Run(recipe, window, options, crew, meter, tally, progress)
        self.runs.add(weakref.ref(run, self.runs.discard))
        run.start()
        self.timeline.look(recipe)
        self.meter, meter.startup = meter, perf_counter() - began
        return run

    def confirm(self, recipe: Recipe, start: Callable[[float], Run], run: Run) -> Run:
        """Before its first batch: the run, or another if the epoch has changed meanwhile."""
        if run.closed:
            return run
        recipe.before_first()
        if not self.timeline.confirm(recipe, run.progress):
            run.close()
            run = start(perf_counter())
            self.timeline.confirm(recipe, run.progress)
        return run


def _warn_of_copies(recipe: Recipe, options: Options) -> None:
    if options.backend not in ("process", "ray"):
        return
    if recipe.seed is None and (options.num_workers < 2 or recipe.job.worker_init_fn is not None):
        return
    if recipe.job.stream:  # there, equal generators are how workers agree on their shards
        return
    for source in recipe.sources:
        for name, _ in owned_by(source, depth=4):
            warn(
                f"every worker gets a copy of the generator {type(source).__name__}.{name}, and so "
                "draws the same numbers. Draw from dataloader.rng() instead"
            )
            return
