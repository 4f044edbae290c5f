"""Loading, a teacher and a training step that take equally long, in series and overlapped.

Each stage sleeps, which releases the GIL as a read or a GPU does and needs no third core.
"""

import time
from functools import partial

from benchmarks.harness import Table, rate, take_turns
from dataloader import DataLoader

BATCHES = 100


class Slow:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return BATCHES

    def __getitem__(self, index):
        return self.stage(index)

    def stage(self, batch):
        time.sleep(self.seconds)
        return batch


def contender(slow, **options):
    loader = DataLoader(slow, **options)

    def train():
        for batch in loader:
            if "batch_transform" not in options:
                slow.stage(batch)  # This is the teacher.
            slow.stage(batch)
        return len(loader)

    return partial(rate, train)


def run(settings):
    slow = Slow(settings.seconds or 0.01)
    overlapped = partial(contender, slow, num_workers=1, batch_transform=slow.stage)
    contenders = {
        "Serial": contender(slow),
        "One worker, teacher in the loop": contender(slow, num_workers=1),
        "One process, batch_transform": overlapped(),
        "One thread, batch_transform": overlapped(backend="thread"),
    }
    rates = take_turns(contenders, settings.turns or 3)
    table = Table("Setting", "Batches/s", "Times serial")
    for name, own in rates.items():
        table.row(name, f"{own.median:.1f}", f"{own.median / rates['Serial'].median:.2f}x")
