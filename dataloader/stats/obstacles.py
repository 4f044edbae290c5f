"""Why a dataset gains less from this library than others do."""

from collections.abc import Mapping

from dataloader.core.steps import DECODE, OTHER, READ, is_fused
from dataloader.core.unsupported import Unsupported
from dataloader.stats.collector import StatsCollector
from dataloader.stats.workload import STAGED
from dataloader.workers import fusing

_NOTABLE = 0.35  # With this share of the time out of our reach, the gain stays small.
_NOTABLE_FOR_WHOLE = 0.2  # What follows such a decoder gains less too.
_NAMED_STEPS = 3


def first_obstacle(totals: StatsCollector) -> str:
    images = totals.images
    options = totals.options
    if images.obstacle or images.transformed >= max(min(images.opened, totals.samples), 1):
        return images.obstacle
    if not (totals.stage_seconds and isinstance(totals.route, Unsupported)):
        return ""
    if not options.fuse:
        return "fuse is turned off"
    is_fusing_here = options.backend == "inline" and fusing.fuses_without_workers
    if options.shares_dataset and not is_fusing_here:
        if images.read:  # A cache has made them lazy.
            return "only worker processes fuse transforms unasked"
        return "if the dataset opens images, only worker processes read and fuse them unasked"
    unused = "the worker's thread calls no Compose or Preprocess that the dataset holds"
    return unused if images.opened and not images.whole_decoder else ""


def limits_of_gain(totals: StatsCollector, spent: Mapping[str, float]) -> tuple[str, ...]:
    """Name the large parts of the loading time that are no shorter than under torch's loader."""
    loading = sum(spent.values()) - spent.get(STAGED, 0.0)
    if not loading:
        return ()
    found = (
        _of_decoding(totals, spent.get(DECODE, 0.0) / loading),
        _of_code(totals, spent, loading),
    )
    return tuple(filter(None, found))


def _of_decoding(totals: StatsCollector, share: float) -> str:
    images = totals.images
    least = _NOTABLE_FOR_WHOLE if images.whole_decoder else _NOTABLE
    if share < least or images.hits + totals.cached_samples > images.opened / 2:
        return ""
    lead = f"decoding takes {share:.0%} of the loading time"
    if images.read <= images.opened / 2:
        return f"{lead}, and is left to another library"
    if images.whole_decoder:
        return (
            f"{lead}, since the decoder of {images.whole_decoder} has to give whole images, "
            "however little of them is used"
        )
    return ""


def _of_code(totals: StatsCollector, spent: Mapping[str, float], loading: float) -> str:
    written = {name: part for name, part in spent.items() if _runs_as_written(name, totals)}
    share = sum(written.values()) / loading
    if share < _NOTABLE:
        return ""
    lead = f"code that runs as written takes {share:.0%} of the loading time"
    steps = [name for name in written if name not in (OTHER, "dataset")][:_NAMED_STEPS]
    if steps:
        lead += f" ({', '.join(steps)})"
    if totals.images.whole_decoder == "OpenCV":
        return f"{lead}, as nothing is fused on OpenCV's arrays"
    if totals.images.whole_decoder:
        return f"{lead}, as only some of the steps on tensors are fused"
    return lead


def _runs_as_written(name: str, totals: StatsCollector) -> bool:
    if name == "dataset":  # Its steps are not known, and may have been ours.
        return not (totals.images.read or totals.images.fused)
    is_stage = name in totals.stage_seconds and name != "target_transform"
    return not (is_stage or is_fused(name) or name in (READ, DECODE))
