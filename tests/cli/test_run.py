"""`dataloader run`: what it patches, where, and what passes through it."""

import json
import re
import signal
import sys

import pytest

from tests.cli.commands import BIN, RUN, TORCHRUN
from tests.helpers import PILLOW, slow
from tests.images import noise

TRAIN = """
    import json, os, sys, torch
    from torch.utils.data import DataLoader, Dataset

    class Noise(Dataset):
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return index + torch.rand(())

    def main(rank):
        torch.manual_seed(rank)
        loader = DataLoader(Noise(), 3, shuffle=True, num_workers=2)
        batches = [batch.tolist() for _ in range(2) for batch in loader]
        with open(f"{rank}.json", "w") as file:
            json.dump([type(loader).__module__, batches, sys.stdout.write_through], file)

    if __name__ == "__main__":
        if sys.argv[1:]:
            torch.multiprocessing.start_processes(main, nprocs=2, start_method=sys.argv[1])
        else:
            main(int(os.environ.get("RANK", 0)))
"""


@pytest.mark.parametrize(
    "how", [["show.py"], ["-m", "show"], ["--", "show.py"], ["python", "show.py"]]
)
def test_the_program_sees_what_it_would_under_python(how, project):
    project.write("site/sitecustomize.py", "import sys; sys.customized = True")
    project.write(
        "show.py",
        """
        import sys
        loaded = [name for name in ("torch", "numpy", "dataloader") if name in sys.modules]
        print(sys.argv, sys.path, __name__, __spec__ and __spec__.name, sys.customized, loaded)
        print(input())
        sys.exit(7)
        """,
    )
    arguments = ["--", "--quiet", "-m", "two words", "-h", "--json", "", "--ver"]
    options = {"status": 7, "PYTHONPATH": "site", "PATH": str(BIN)}
    plain = [word for word in how if word not in ("--", "python")]
    expected = project.run(str(BIN / "python"), *plain, *arguments, **options)
    assert project.run(*RUN, *how, *arguments, **options) == expected


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_program(number, project):
    project.write(
        "wait.py",
        """
        import os, signal, sys
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit(9))
        print(os.getpid(), flush=True)
        input()
        """,
    )
    with project.start(*RUN, "wait.py") as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait(30) == (9 if number == signal.SIGUSR1 else -number)


def test_the_signature_still_names_the_options(project):
    project.write(
        "options.py",
        """
        import inspect, torch

        class Own(torch.utils.data.DataLoader): ...

        for kind in (torch.utils.data.DataLoader, Own):
            print(*list(inspect.signature(kind).parameters)[:2])
        """,
    )
    assert project.run(*RUN, "options.py")[0] == "dataset batch_size\n" * 2


def test_what_cannot_be_run(project):
    assert "cannot run absent.py" in project.run(*RUN, "absent.py", status=2)[1]
    assert "name what to run" in project.run(*RUN, "--quiet", status=2)[1]


@pytest.mark.parametrize(
    "words",
    [
        [*RUN, "train.py", "fork"],
        slow([*RUN, "train.py", "spawn"]),
        slow([*RUN, *TORCHRUN, "train.py"]),
        [*TORCHRUN, "-m", "dataloader", "run", "train.py"],
    ],
)
def test_every_rank_is_patched_and_reports(words, project):
    project.write("train.py", TRAIN)
    project.run(sys.executable, "train.py", "fork")
    expected = project.results()
    _, err = project.run(*words)
    is_torchrun = TORCHRUN[0] in words
    for theirs, ours in zip(expected, project.results(), strict=True):
        assert theirs[0] == "torch.utils.data.dataloader"
        assert ours == ["dataloader.torch.loader", theirs[1], is_torchrun]
    titles = re.findall(
        r"^dataloader: (.*)\n  The loop .*\n.*\n  plain .* process backend", err, re.MULTILINE
    )
    ranks = ["rank 0, ", "rank 1, "] if is_torchrun else ["", ""]
    assert sorted(titles) == [f"{rank}loader 1 (Noise)" for rank in ranks]


def test_the_report_keeps_no_loader_and_survives_an_error(project):
    project.write(
        "train.py",
        """
        import gc, weakref, torch
        from torch.utils.data.dataloader import DataLoader
        from torch.utils.data.datapipes.iter import IterableWrapper

        class Big(list):
            pass

        data = Big(range(9))
        options = {"persistent_workers": True, "multiprocessing_context": "fork"}
        data.loader = DataLoader(data, num_workers=1, **options)
        assert len(list(data.loader)) == len(list(data.loader)) == 9
        gone = weakref.ref(data)
        del data
        gc.collect()
        assert gone() is None
        assert len(list(DataLoader(IterableWrapper(range(4)), 2))) == 2
        for _ in range(60):
            list(torch.utils.data.DataLoader(range(2)))
        import dataloader
        assert dataloader.DataLoader is DataLoader and dataloader.__spec__.loader.get_data
        raise KeyError("the end")
        """,
    )
    _, err = project.run(*RUN, "train.py", status=1)
    assert "KeyError: 'the end'\ndataloader: loader 1 (Big)\n" in err
    assert err.count("dataloader: loader") == 50 and "12 loops with fewer samples" in err


def test_quiet_and_a_script_that_imports_the_library_first(project):
    project.write(
        "train.py",
        """
        from dataloader.translators.torchvision import translator
        from dataloader import DataLoader
        import torch
        assert torch.utils.data.DataLoader is DataLoader and len(list(DataLoader(range(3)))) == 3
        """,
    )
    assert project.run(*RUN, "--quiet", "train.py") == ("", "")


@pytest.mark.parametrize(
    ("file", "imports", "method"),
    [
        ("dataloader.py", "from dataloader import make", "fork"),
        slow("dataloader.py", "from dataloader import make", "spawn"),
        slow("dataloader/dataset.py", "import torch; from dataloader.dataset import make", "spawn"),
        (
            "lib/dataloader.py",
            "import sys, torch; sys.path.insert(0, 'lib'); from dataloader import make",
            "fork",
        ),
    ],
)
def test_a_project_with_a_dataloader_of_its_own(file, imports, method, project, index):
    if file.startswith("dataloader/"):
        project.write("dataloader/__init__.py", "")
    project.write(
        file,
        """
        from PIL import Image
        from torch.utils.data import DataLoader
        from torchvision import transforms

        STEPS = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])

        class Photos:
            def __len__(self):
                return 8

            def __getitem__(self, index):
                return STEPS(Image.open("img/2.jpg").convert("RGB"))

        def make(method):
            return DataLoader(Photos(), 2, num_workers=1, multiprocessing_context=method)
        """,
    )
    project.write(
        "train.py", f"{imports}\nif __name__ == '__main__': print(len(list(make({method!r}))))"
    )
    out, err = project.run(*RUN, "train.py")
    assert out == "4\n" and "100% of the transform's calls were fused" in err


CACHED = """
    import sys
    import cv2
    from torch.utils.data import DataLoader

    class Photos:
        def __len__(self):
            return 1

        def __getitem__(self, index):
            return cv2.imread("photo.png")

    for epoch in range(2):
        loader = DataLoader(Photos())
        print(int(next(iter(loader)).sum()), loader.stats().cached_share, sys.argv[1:])
        del loader
"""


@pytest.mark.parametrize("option", ["--cache", slow("--cache=kept here")])
def test_every_loader_gets_a_cache_that_lasts_as_long_as_the_script(option, project, tmp_path):
    photo = noise(64, 64)
    photo.save(tmp_path / "photo.png")
    project.write("train.py", CACHED)
    out, _ = project.run(*RUN, option, "train.py", "--cache=theirs")
    total = sum(photo.tobytes())
    assert out.splitlines() == [f"{total} {share} ['--cache=theirs']" for share in (0.0, 1.0)]
    assert len(list(tmp_path.glob("kept here/*.cache"))) == (option != "--cache")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cache="], "needs a folder"),
        (["--cache=train.py/cache"], "cannot keep a cache in"),
        (["--cache", "folder"], "written --cache=FOLDER"),
    ],
)
def test_a_mistake_in_the_cache_option_is_named(words, message, project):
    project.write("train.py", "")
    _, err = project.run(*RUN, *words, "train.py", status=2)
    assert message in err


WITHOUT_WORKERS = """
    import gc, hashlib, json, pickle, threading, weakref
    import cv2, torch
    from PIL import Image
    from torch.utils.data import DataLoader
    from torchvision import transforms as t

    def is_lazy():
        return "_lazy" in vars(Image.open("a.jpg").convert("RGB"))

    class Photos:
        def __init__(self):
            steps = [t.RandomResizedCrop(99), lambda image: self and image, t.ToTensor()]
            self.transform = t.Compose(steps)

        def __len__(self):
            return 12

        def __getitem__(self, index):
            beside = threading.Thread(target=lambda: lazy.update(beside=is_lazy()))
            beside.start()
            beside.join()
            lazy["inside"] = is_lazy()
            return self.transform(Image.open("a.jpg").convert("RGB")), cv2.imread("a.jpg")

    torch.manual_seed(0)
    lazy, digest, dataset = {}, hashlib.sha256(), Photos()
    for images, arrays in DataLoader(dataset, 3, shuffle=True):
        for tensor in (images, arrays, torch.rand(9)):
            digest.update(tensor.numpy().tobytes())
        lazy["between"] = is_lazy()
        assert type(cv2.imread) is type(len) and pickle.dumps(t.functional.to_tensor)
    alive = weakref.ref(dataset)
    del dataset
    gc.collect()
    print(json.dumps([digest.hexdigest(), lazy, alive() is None]))
"""


def test_without_workers_only_the_loading_thread_gets_lazy_images(project, tmp_path):
    noise(150, 120).save(tmp_path / "a.jpg")
    project.write("train.py", WITHOUT_WORKERS)
    expected, *_ = json.loads(project.run(sys.executable, "train.py")[0])
    out, err = project.run(*RUN, "train.py")
    digest, lazy, is_freed = json.loads(out)
    assert digest == expected and is_freed
    assert lazy == {"inside": PILLOW >= (11,), "beside": False, "between": False}
    assert "only worker processes" not in err
