"""What a loader's worker processes have found out, for those that it starts later.

Workers that are not persistent start anew in each epoch, and would find it all out again.
"""

from typing import NamedTuple

from dataloader.core.trials import Outcomes


class Findings(NamedTuple):
    outcomes: Outcomes
    slots: frozenset[int]  # These calls in a sample were worth a slot in the batch.


class Lessons:
    """One thread adds to it while another starts workers, so its value is replaced whole."""

    findings = Findings({}, frozenset())

    def add(self, news: Findings) -> None:
        self.findings = Findings({**self.findings.outcomes, **news.outcomes}, news.slots)
