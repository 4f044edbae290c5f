"""`--compare`, `--workers` and `--report` in whole scripts, and the loaders that bypass ours."""

import json
import re
import sys

import pytest

from dataloader import DataLoader
from dataloader.engine.base import loops_of
from dataloader.torch.takeover import report
from dataloader.torch.takeover.compare.outcome import Comparison
from tests.cli.commands import RUN, TORCHRUN
from tests.helpers import REPO, slow
from tests.images import noise

TRAIN = """
    import json, random, sys, torch
    from torch.utils.data import DataLoader

    class Noise:
        loads = 0

        def __len__(self):
            return 12

        def __getitem__(self, index):
            self.loads += 1
            return index + self.loads + torch.rand(()) + random.random()

    torch.manual_seed(0)
    random.seed(0)
    workers = int(sys.argv[1])
    more = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    loader = DataLoader(Noise(), 3, shuffle=True, num_workers=workers, **more)
    batches = [batch.tolist() for _ in range(2) for batch in loader]
    print(json.dumps([loader.num_workers, batches, torch.rand(()).item(), random.random()]))
"""


def loaders_in(file):
    report = json.loads(file.read_text())
    assert report["dataloader_report"] == 1
    return report["loaders"]


def test_a_script_goes_on_after_a_comparison_as_it_would_have(project, tmp_path):
    project.write("train.py", TRAIN)
    expected, _ = project.run(sys.executable, "train.py", "0")
    out, err = project.run(*RUN, "--report", "r.json", "--compare", "train.py", "0")
    assert out == expected
    assert err.count("compared with torch: equal.") == err.count("as fast as torch") == 2
    (found,) = loaders_in(tmp_path / "r.json")
    assert (found["dataset"], found["loops"], found["stats"]["samples"]) == ("Noise", 2, 12)
    assert found["comparison"]["result"] == "equal" and found["stats"]["verdict"] in err


@pytest.mark.parametrize(("written", "given"), [("2", "1"), ("2", "0")])
def test_workers_give_torchs_batches_for_that_number(written, given, project):
    project.write("train.py", TRAIN)
    expected, _ = project.run(sys.executable, "train.py", given)
    out, err = project.run(*RUN, "--workers", given, "train.py", written)
    assert out == expected and "changes the random numbers, as it does in torch" in err


def test_automatic_workers_neither_multiply_nor_repeat_a_stream(project):
    project.write(
        "train.py",
        """
        import multiprocessing; multiprocessing.set_start_method("fork")
        import random
        from torch.utils.data import DataLoader, IterableDataset
        from dataloader.core.ranks import cores_of_rank

        class Outer(list):
            def __getitem__(self, index):
                inner = DataLoader([0])
                list(inner)
                return inner.num_workers

        class Noisy(IterableDataset):
            def __iter__(self):
                return (random.random() for _ in range(9))

        assert len(list(DataLoader(Noisy()))) == 9

        loader = DataLoader(Outer([0]))
        assert list(loader) == [0] and loader.stats().num_workers == cores_of_rank()
        """,
    )
    project.run(*RUN, "--workers=auto", "train.py")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--workers", "-1"], "neither a number of workers nor auto"),
        (["--workers"], "'train.py' is neither"),
        (["--report", "train.py"], "would overwrite"),
        (["--report", "no/such.json"], "cannot write a report"),
    ],
)
def test_a_mistake_in_an_option_is_named(words, message, project, tmp_path):
    project.write("train.py", "pass")
    assert message in project.run(*RUN, *words, "train.py", status=2)[1]
    assert (tmp_path / "train.py").read_text() == "pass"


def test_a_report_keeps_the_keys_of_its_first_version():
    def keys(entry):
        return {*entry, *entry["stats"], *entry["comparison"]}

    loader = DataLoader(range(4))
    list(loader)
    entry = report._new_entry(1, loader.dataset)
    entry.begin_loop(loops_of(loader).collector)
    entry.comparison = Comparison("equal", "")
    (stored,) = loaders_in(REPO / "tests/cli/data/report-1.json")
    assert keys(stored) <= keys(report._as_dict(entry))


def test_a_report_replaces_an_earlier_one_and_has_every_rank(project, tmp_path):
    project.write("train.py", "import torch; list(torch.utils.data.DataLoader(range(3)))")
    earlier = {"dataloader_report": 1, "loaders": [{"rank": 7}]}
    (tmp_path / "r.json").write_text(json.dumps(earlier, indent=2))
    _, err = project.run(*RUN, "--quiet", "--report", "r.json", "--cache=c", *TORCHRUN, "train.py")
    assert [each["rank"] for each in loaders_in(tmp_path / "r.json")] == [0, 1]
    assert "The loop" not in err


def test_a_loop_without_workers_is_told_early_and_once(project):
    project.write(
        "train.py",
        """
        import sys, time
        from torch.utils.data import DataLoader
        from dataloader.core import pacing
        from dataloader.stats import collector, cores

        class Slow(list):
            def __getitem__(self, index):
                skipped[0] += 1
                return 0

        skipped = [0]
        now = time.perf_counter
        for module in (time, collector, cores, pacing):
            module.perf_counter = lambda: now() + skipped[0]
        for _ in range(2):
            list(DataLoader(Slow(range(9))))
            print("epoch", file=sys.stderr)
        """,
    )
    _, err = project.run(*RUN, "train.py")
    assert err.startswith("dataloader: loader 1 (Slow) has no workers\n  The loop waited for data")
    assert err.count("has no workers") == 1


def test_loaders_that_gain_nothing_are_named(project, tmp_path):
    project.write(
        "train.py",
        """
        import multiprocessing; multiprocessing.set_start_method("fork")
        from torch.utils.data import DataLoader, dataloader
        from torch.utils.data.datapipes.iter import IterableWrapper

        class Direct(DataLoader):
            def __iter__(self):
                return dataloader._SingleProcessDataLoaderIter(self)

        class Apart(DataLoader):
            def __iter__(self):
                return iter(self.dataset)

        class Served(DataLoader):
            def __iter__(self):
                yield from super().__iter__()

        for kind in (Direct, Apart, Served):
            list(kind(range(4), 2))
        assert len(list(DataLoader(IterableWrapper(range(4)), 2))) == 2
        """,
    )
    _, err = project.run(*RUN, "--workers", "1", "--report", "r.json", "train.py")
    assert [each["is_sped_up"] for each in loaders_in(tmp_path / "r.json")] == [False, True, False]
    assert err.count("does not speed this loader up") == 2 and "serves this Direct" in err
    assert err.count("--workers has left this loader alone") == 1
    assert re.findall(r"(\w+) has an __iter__ of its own", err) == ["Apart"]


STATEFUL = """
    import hashlib, json, pickle, sys, warnings
    import cv2, torch
    from PIL import Image
    from torchdata.stateful_dataloader import StatefulDataLoader
    from torchvision import transforms as t

    class Photos:
        transform = t.Compose([t.RandomResizedCrop(120), t.ToTensor()])

        def __len__(self):
            return 18

        def __getitem__(self, index):
            if index < 0:
                raise KeyError(index)
            image = self.transform(Image.open("a.jpg").convert("RGB"))
            return {"image": image, "array": cv2.imread("a.jpg")[:4], "index": index}

    class Stream(torch.utils.data.IterableDataset):
        def __init__(self):
            self.photos, self.done = Photos(), 0

        def __iter__(self):
            while self.done < 7:
                self.done += 1
                yield self.photos[self.done]
            self.done = 0

        def state_dict(self):
            return {"done": self.done}

        def load_state_dict(self, state):
            self.done = state["done"]

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        is_tensor = torch.is_tensor(value)
        return hashlib.sha1(value.numpy().tobytes()).hexdigest() if is_tensor else repr(value)

    def follow(make):
        torch.manual_seed(0)
        loader = make()
        next(iter(loader))
        kept = [(batch, plain(batch), loader.state_dict()) for _ in range(2) for batch in loader]
        assert all(plain(batch) == then for batch, then, _ in kept)
        seen = [plain(batch) for _ in range(3) for batch in loader]
        if hasattr(loader, "stats"):
            stats = loader.stats()
            shares.append([stats.path, stats.fused_share, stats.cached_share > 0.9])
        resumed = make()
        resumed.load_state_dict(pickle.loads(pickle.dumps(kept[1][2])))
        return [[then, plain(state)] for _, then, state in kept], seen, list(map(plain, resumed))

    if __name__ == "__main__":
        warnings.simplefilter("ignore")
        shares, results = [], []
        for options in json.loads(sys.argv[1]):
            results.append(follow(lambda: StatefulDataLoader(Photos(), 3, True, **options)))
            results.append(follow(lambda: StatefulDataLoader(Stream(), 3, **options)))
            try:
                list(StatefulDataLoader(Photos(), sampler=[0, -1], **options))
            except KeyError:
                results.append("raised")
        print(json.dumps([results, shares]))
"""
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}


@pytest.mark.parametrize(
    "options",
    [
        [{}, FORKED, FORKED | {"persistent_workers": True}],
        slow([{"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}]),
    ],
)
def test_torchdatas_loader_gains_and_keeps_its_batches_and_states(options, project, tmp_path):
    noise(150, 120).save(tmp_path / "a.jpg")
    project.write("train.py", STATEFUL)
    expected, _ = json.loads(project.run(sys.executable, "train.py", json.dumps(options))[0])
    out, err = project.run(*RUN, "--cache", "train.py", json.dumps(options))
    results, shares = json.loads(out)
    assert results == expected and results.count("raised") == len(options)
    assert shares == [["plain", 1, True]] * 2 * len(options)
    assert "torchdata's own iterator serves this StatefulDataLoader" in err


def test_torchdatas_loader_is_compared_and_gets_workers(project, tmp_path):
    project.write(
        "train.py",
        """
        import multiprocessing; multiprocessing.set_start_method("fork")
        import torch
        from torchdata.stateful_dataloader import StatefulDataLoader

        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(4))

        for dataset in (range(4), Stream()):
            loader = StatefulDataLoader(dataset, 2)
            assert loader.stats().path == "plain"
            assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3]
        """,
    )
    _, err = project.run(*RUN, "--compare", "--workers", "2", "--report", "r.json", "train.py")
    loaders = loaders_in(tmp_path / "r.json")
    found = [(each["stats"]["num_workers"], each["comparison"]["result"]) for each in loaders]
    assert found == [(2, "equal"), (1, "equal")] and "might each repeat its stream" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", ["timm_loader", "lightning_module", "hugging_face_trainer", "two_ranks"]
)
def test_real_scripts_are_equal_and_end_with_the_same_weights(script, project, index):
    words = [str(REPO / "benchmarks/scripts" / f"{script}.py"), str(index), "--batch-size=2"]
    words = [*TORCHRUN, *words] if script == "two_ranks" else [sys.executable, *words]
    (theirs, _), (ours, err) = project.run(*words), project.run(*RUN, "--compare", *words)
    results = [sorted(re.findall("^(?:losses|weights).*", out, re.M)) for out in (theirs, ours)]
    assert results[0] == results[1] != [] and "100% of the transform's calls were fused" in err
    assert set(re.findall(r"compared with torch: ([\w ]+)", err)) == {"equal"}
