"""The one driver of translations: from a user's transform to the stretches that can be fused.

It knows no library. A `Translator` says what each transform is, and the driver finds the stretches
of known ones, each of which may end in a conversion to a tensor. The tuned path needs one stretch
that covers the whole transform. The user's own dataset takes whatever stretches there are, and runs
the steps between them as written.
"""

import copy
import functools
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from dataloader.core.unsupported import Unsupported
from dataloader.fusion.translator import Ending, Refusal, Role, Translator, title_of
from dataloader.pixels.output import Form
from dataloader.pixels.plan import Plan

# These are the user's own lists that lead to a step, innermost first, each with an index.
HeldAt = tuple[tuple[Iterable[Any], int], ...]


class Stretch(NamedTuple):
    """Transforms in a row that have all been translated."""

    start: int
    end: int
    steps: tuple[Any, ...]  # There is one for each transform before the ending.
    ending: Ending | None = None


class Run(NamedTuple):
    """Steps that are fused, from an image in `mode` up to the step at `end`."""

    end: int
    # This draws and adds the operations. If it returns False, it has drawn nothing.
    add_to: Callable[[Plan], bool]
    form: Form | None  # Without one, the run makes an image.
    mode: str
    draws_first: bool = False  # If so, its steps may draw before they use any pixel.
    is_light: bool = False  # If so, its steps are quicker as written on a small image.


class Translation(NamedTuple):
    """How to call a transform, if some of its steps may have to run as written."""

    steps: Sequence[Callable[..., Any]] = ()  # Without any, the transform runs as written.
    held_at: Sequence[HeldAt] = ()  # There is one for each step.
    runs: Mapping[int, Run] = {}  # They go by the index of their first step.
    # This gives the runs for a grey image, which most programs never need.
    grey_runs: Callable[[], Mapping[int, Run]] = dict
    # This index and run suit an image that comes with a mask or boxes.
    among_others: tuple[int, Run] | None = None
    obstacle: str = ""  # This names the first step that runs as written, if any does.
    turned_off: frozenset[str] = frozenset()
    has_fused_parts: bool = False  # If so, a step is the copy of a container with fused parts.

    def written_after(self, at: int) -> Iterator[Any]:
        """Yield the steps that follow this one now, whatever has changed since translating."""
        for held, index in self.held_at[at]:
            yield from islice(held, index + 1, None)


def translate_whole(transform: Any, translator: Translator) -> Ending | Unsupported:
    """Translate for the tuned path. The result has the steps before the conversion too."""
    obstacle = translator.obstacle()
    if obstacle is not None:
        return Unsupported(obstacle)
    flat = flatten(transform, translator)
    first = next(_scan(flat, translator, for_batches=True))
    if isinstance(first, Refusal):
        return _explain(first, flat, translator)
    if first.ending is None:
        return Unsupported("the transform makes no tensor", "end the transform with ToTensor")
    return first.ending._replace(steps=first.steps + first.ending.steps)


def translate_runs(transform: Any, translator: Translator) -> Translation:
    """Translate for calls on single images."""
    obstacle = translator.obstacle()
    if obstacle is not None:
        return Translation(obstacle=obstacle)
    held = list(_held_steps(transform, translator))
    flat = [step for step, _ in held]
    runs, refusals = _find_runs(flat, translator)
    steps = [
        each if at in runs else translator.with_fused_parts(each) for at, each in enumerate(flat)
    ]
    has_fused_parts = any(map(operator.is_not, steps, flat))
    # A step that is the whole transform would call its own fused form.
    steps = [copy.copy(each) if each is transform else each for each in steps]
    unfused = [copy.copy(each) if each is transform else each for each in flat]
    obstacle = "" if runs else translator.nothing_to_fuse
    if refusals:
        obstacle = _explain(refusals[0], flat, translator).reason
    return Translation(
        steps=steps if runs or has_fused_parts else (),
        held_at=[held_at for _, held_at in held],
        runs=runs,
        grey_runs=functools.cache(lambda: _find_runs(unfused, translator.for_grey())[0]),
        among_others=_among_others(transform, flat, translator),
        obstacle=obstacle,
        turned_off=frozenset(each.turned_off for each in refusals if each.turned_off),
        has_fused_parts=has_fused_parts,
    )


def _find_runs(flat: Sequence[Any], translator: Translator) -> tuple[dict[int, Run], list[Refusal]]:
    runs: dict[int, Run] = {}
    refusals: list[Refusal] = []
    for found in _scan(flat, translator, for_batches=False):
        if isinstance(found, Refusal):
            refusals.append(found)
        else:
            runs |= _runs_of(found, flat, translator)
    return runs, refusals


def flatten(transform: Any, translator: Translator) -> list[Any]:
    """List the steps of a `Compose` and of those in it."""
    return [step for step, _ in _held_steps(transform, translator)]


def _held_steps(
    transform: Any, translator: Translator, held_at: HeldAt = ()
) -> Iterator[tuple[Any, HeldAt]]:
    if not translator.is_compose(transform):
        yield transform, held_at
        return
    for index, part in enumerate(translator.parts_of(transform)):
        yield from _held_steps(part, translator, ((transform.transforms, index), *held_at))


def _scan(
    flat: Sequence[Any], translator: Translator, for_batches: bool
) -> Iterator[Stretch | Refusal]:
    """A refusal comes before the stretch that it has ended. A stretch may be empty."""
    steps: tuple[Any, ...] = ()
    start = at = 0
    is_tensor = False
    while at < len(flat):
        role = translator.role_of(flat[at])
        stretch = Stretch(start, at, steps)
        if role is Role.CONVERSION:
            stretch = yield from _with_ending(stretch, flat, translator, for_batches)
            is_tensor = True
        elif is_tensor and role is not Role.UNKNOWN:
            yield Refusal(flat[at], "works on a tensor")
        else:
            step = translator.translate_step(flat[at])
            if isinstance(step, Refusal):
                yield step
            elif step is not None:
                steps += (step,)
                at += 1
                continue
            is_tensor = False  # Any other step may make an image again.
        yield stretch
        steps = ()
        start = at = max(stretch.end, at + 1)
    yield Stretch(start, at, steps)


def _with_ending(
    stretch: Stretch, flat: Sequence[Any], translator: Translator, for_batches: bool
) -> Generator[Refusal, None, Stretch]:
    """Add as much as can be fused from the conversion on, and yield why it is no more."""
    at = stretch.end
    ends = [len(flat)] if for_batches else range(_end_of_values(flat, at, translator), at, -1)
    refusal = None
    for end in ends:
        ending = translator.translate_ending(flat[at:end])
        if not isinstance(ending, Refusal):
            stretch = stretch._replace(end=end, ending=ending)
            break
        refusal = ending  # The shortest ending that fails shows which step is at fault.
    if refusal is not None:
        yield refusal
    return stretch


def _end_of_values(flat: Sequence[Any], start: int, translator: Translator) -> int:
    for at in range(start, len(flat)):
        if translator.role_of(flat[at]) not in (Role.CONVERSION, Role.ON_VALUES):
            return at
    return len(flat)


def _runs_of(stretch: Stretch, flat: Sequence[Any], translator: Translator) -> dict[int, Run]:
    """A run may begin at each step, as an earlier one may be what gives the image its mode."""
    ending = stretch.ending
    last_steps = () if ending is None else ending.steps
    runs = {}
    for skipped in range(len(stretch.steps) + (ending is not None)):
        first = stretch.start + skipped
        runs[first] = Run(
            end=stretch.end,
            add_to=translator.planner(stretch.steps[skipped:] + last_steps),
            form=None if ending is None else ending.form,
            mode=translator.mode,
            draws_first=skipped < len(stretch.steps),
            is_light=all(map(translator.is_light, flat[first : stretch.end])),
        )
    return runs


def _among_others(
    transform: Any, flat: Sequence[Any], translator: Translator
) -> tuple[int, Run] | None:
    found = translator.beside_labels(transform, flat)
    if found is None:
        return None
    run = Run(found.end, translator.planner(()), form=found.ending.form, mode=translator.mode)
    return found.start, run


def _explain(refusal: Refusal, flat: Sequence[Any], translator: Translator) -> Unsupported:
    holds = [any(part is refusal.transform for part in translator.within(each)) for each in flat]
    at = holds.index(True)
    where = "" if flat[at] is refusal.transform else f" in {title_of(flat[at])}"
    title = f"step {at + 1} of the transform, {title_of(refusal.transform)}{where},"
    return Unsupported(f"{title} {refusal.reason}", refusal.remedy)
