"""Every snippet and link of the README and the docs."""

import configparser
import doctest
import inspect
import os
import re
import shlex
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest

from tests.helpers import LACKS_PADDLE, REPO, python_path
from tests.images import noise
from tests.storage.files import picture, write_parquet, write_shard

TUTORIAL = REPO / "docs/tutorial.md"
NEXT_GUIDE = REPO / "docs/guides/your-dataset.md"  # It goes on in the tutorial's folder.
PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/**/*.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STARTS_A_JOB = re.compile(r'"ray"|accelerate|transformers|dataloader (bench|run)|-m benchmarks')
SLOW = [pytest.mark.slow, pytest.mark.xdist_group("ray")]


def snippets(language):
    """Named snippets. The quick ones are one case, since torch takes longer to import than they."""
    quick = {}
    for page in (page for page in PAGES if page not in (TUTORIAL, NEXT_GUIDE)):
        jobs, name = {}, f"{page.parent.name}_{page.stem}"
        for number, (kind, code) in enumerate(FENCED.findall(page.read_text("utf-8")), 1):
            if kind == language and not (LACKS_PADDLE and "paddle" in code):
                (jobs if STARTS_A_JOB.search(code) else quick)[f"{name}_{number}"] = code
        if jobs:
            yield pytest.param(jobs, id=f"{name}-jobs", marks=SLOW)
    yield pytest.param(quick, id="quick")


@pytest.fixture
def run(tmp_path):
    """Runs a command beside the `Data` folder that the docs speak of."""
    for split, start in (("train", 0), ("val", 12)):
        rows = [(f"{split}/{i % 3}/{i}.png", i % 3) for i in range(start, start + 12)]
        for seed, (path, _) in enumerate(rows, start):
            (tmp_path / "Data" / path).parent.mkdir(parents=True, exist_ok=True)
            noise(28, 28, "L", seed).save(tmp_path / "Data" / path)
        (tmp_path / f"Data/{split}.txt").write_text("".join(f"{p} {n}\n" for p, n in rows))
    data, samples = tmp_path / "Data", [{"png": picture(n), "cls": n} for n in range(3)]
    with zipfile.ZipFile(data / "images.zip", "w") as archive:
        for path in data.glob("train/*/*"):
            archive.write(path, path.relative_to(data))
    for shard in range(2):
        write_shard(data / f"train-{shard}.tar", samples)
    write_parquet(data / "train.parquet", {"image": [picture()], "label": [0]})
    (tmp_path / "train.py").write_text(
        "from torch.utils.data import DataLoader\nDataLoader.cycle\n"
    )
    (tmp_path / "examples").symlink_to(REPO / "examples")
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": python_path(REPO),
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps it on loopback
    }

    def run(*words, cwd=tmp_path):
        done = subprocess.run(
            words, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("codes", list(snippets("python")))
def test_python(codes, run, tmp_path):
    """Each snippet is a script of its own, and sees no name of another."""
    for name, code in codes.items():
        (tmp_path / f"{name}.py").write_text(code, "utf-8")
    each = f"for name in {list(codes)}: runpy.run_path(name + '.py', run_name='__main__')"
    run(sys.executable, "-c", f"import runpy\n{each}")


@pytest.mark.parametrize("codes", list(snippets("sh")))
def test_shell(codes, run):
    """What installs, tests or measures takes minutes, so only its arguments are checked."""
    for line in "".join(codes.values()).splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "make":
            run(*words, "--dry-run", cwd=REPO)
        elif words[:2] == ["pip", "install"]:
            (setup := configparser.ConfigParser()).read(REPO / "setup.cfg")
            extras = re.findall(r"\w+", words[-1].partition("[")[2])
            assert all(extra in setup["options.extras_require"] for extra in extras)
        elif words[:3] == ["python", "-m", "benchmarks"]:
            usage = run(*words[:3], "--help").split()
            assert all(word in usage for word in words if word.startswith("--"))
            cases = [row.split()[0] for row in run(*words[:3]).splitlines()]
            assert all(word in cases for word in " ".join(words[3:]).split("--")[0].split())
        else:
            run(*words)


def follow(page, run, folder):
    """Save each file and run each command of a page, as a reader would. Return their outputs."""
    outputs = []
    for kind, code in FENCED.findall(page.read_text("utf-8")):
        if kind == "python":
            (folder / code.split()[1]).write_text(code, "utf-8")
        elif kind == "sh":
            outputs.append(run(*shlex.split(code), cwd=folder))
        else:  # Times and losses differ between machines.
            assert re.sub(r"\d+\.\d+", "", outputs[-1]) == re.sub(r"\d+\.\d+", "", code)
    return [output.splitlines() for output in outputs]


def test_the_tutorial_and_the_next_guide_work_word_for_word(run, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    *_, whole, stopped, resumed = follow(TUTORIAL, run, folder)
    assert whole == stopped[:-1] + resumed and (folder / "model.pt").exists()

    own_dataset, by_hand = follow(NEXT_GUIDE, run, folder)
    photos = len(list(folder.glob("photos/*/*.jpg")))
    assert photos > 0 and own_dataset[0] == f"loaded {photos} photos"
    assert by_hand == ["torch.Size([3, 224, 224])"]


def public_names():
    """Each class and function of the reference, and each method that this library gives them."""
    modules = [f"dataloader{end}" for end in ("", ".vision", ".integrations", ".paddle.reader")]
    modules += [] if LACKS_PADDLE else ["dataloader.paddle"]
    for module in map(import_module, modules):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", (value := getattr(module, name))
            if inspect.isclass(value) and name != "TrainerMixin":  # Its methods are the Trainer's.
                for key, method in inspect.getmembers(value, inspect.isfunction):
                    if key[0] != "_" and method.__module__.startswith("dataloader"):
                        yield f"{module.__name__}.{name}.{key}", method


def test_every_public_name_has_a_docstring_with_its_arguments():
    for name, value in public_names():
        assert value.__doc__, name
        call = value.__init__ if inspect.isclass(value) else value
        if inspect.isfunction(call) and name != "dataloader.Sampler":  # torch's once had one.
            arguments = inspect.getdoc(value).partition("Args:")[2].split("\n\n")[0]
            listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^    (\S.*?):", arguments)))
            wanted = [each for each in inspect.signature(call).parameters if each != "self"]
            assert sorted(listed) == sorted(wanted), name


def test_the_examples_in_the_docstrings(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for name, value in public_names():
        runner.run(parser.get_doctest(value.__doc__, {}, name, None, None))
    assert runner.tries > 20 and not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_fences_are_known_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert {kind for kind, _ in FENCED.findall(text)} <= {"diff", "python", "sh", "text"}
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", FENCED.sub("", text)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
