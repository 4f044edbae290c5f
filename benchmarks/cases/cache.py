"""The cases of `projects` with a cache of gigabytes, and with new workers in each epoch."""

import tempfile

from benchmarks.cases.projects import report


def run(settings):
    with tempfile.TemporaryDirectory() as folder:
        report(settings.rows or 4000, False, settings.turns or 3, folder, settings)
