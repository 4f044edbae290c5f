import json
import sys

import pytest

from tests.helpers import FREE_THREADED, REPO, run_python, slow


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("backend", "case", "breaks"),
    [
        ("thread", "new loaders", 200),
        ("process", "one persistent loader", 500),
        slow("thread", "one loader", 10_000),
        slow("thread", "one persistent loader", 10_000),
        slow("thread", "new loaders", 1200),
        slow("thread", "new persistent loaders", 1200),
        # Forks are slow, so where each break costs two, only the benchmark does the full count.
        slow("process", "one loader", 300),
        slow("process", "one persistent loader", 10_000),
        slow("process", "new loaders", 300),
        slow("process", "new persistent loaders", 300),
    ],
)
def test_breaks_leave_nothing_behind(backend, case, breaks, index):
    # A batch is 192 KiB, which is enough for it to go into reused memory.
    done = run_python(
        f"""
        import json
        from benchmarks.cases.breaks import measure
        print(json.dumps(measure({case!r}, {str(index)!r}, {backend!r}, 64, 4, {breaks})))
        """,
        cwd=REPO,
        timeout=890,
    )
    assert done.returncode == 0, done.stderr
    grown = json.loads(done.stdout)
    assert [grown[kind] for kind in ("threads", "children", "descriptors")] == [0] * 3
    # Without the GIL, a few objects wait for the thread that made them, however many breaks.
    assert grown["garbage"] <= (50 if FREE_THREADED else 0)
    # Living workers hold a few blocks, of which one or two may be spare at any moment.
    assert grown["shared blocks"] <= (4 if case == "one persistent loader" else 0)
    assert grown["MiB"] < 2
