import json
import sys

import pytest

from tests.helpers import REPO, run_python


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "case", ["one loader", "one persistent loader", "new loaders", "new persistent loaders"]
)
def test_breaks_leave_threads_descriptors_and_memory_level(case, index):
    # A batch is 192 KiB, so one leaked in a hundred would show.
    done = run_python(
        f"""
        import json
        from benchmarks.breaks import measure
        print(json.dumps(measure({case!r}, {str(index)!r}, size=64, batch_size=4)))
        """,
        cwd=REPO,
    )
    assert done.returncode == 0, done.stderr
    grown = json.loads(done.stdout)
    assert grown["breaks"] == (1200 if case.startswith("new") else 10_000)
    assert (grown["threads"], grown["descriptors"], grown["garbage"]) == (0, 0, 0)
    assert grown["MiB"] < 2
