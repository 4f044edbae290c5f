import configparser
import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import dataloader
from tests.helpers import FREE_THREADED, REPO, python_path, run_python, slow

MAIN_JOB = f"import runpy; runpy.run_path({str(REPO / 'tests/main_job.py')!r})['run']()"


def test_every_exported_name_exists():
    for name in dataloader.__all__:
        assert getattr(dataloader, name).__name__ == name
    assert set(dataloader.__all__) <= set(dir(dataloader))
    with pytest.raises(AttributeError, match="DataLoder"):
        _ = dataloader.DataLoder


def test_the_numpy_side_never_imports_torch():
    done = run_python(f"{MAIN_JOB}\nimport sys; assert 'torch' not in sys.modules")
    assert done.returncode == 0, done.stderr


def test_no_threads_on_import_and_no_signal_handlers_ever():
    done = run_python("""
        import signal, threading, torch
        handlers = lambda: [signal.getsignal(s) for s in signal.valid_signals()]
        before = handlers()
        from dataloader import *
        assert threading.active_count() == 1
        list(DataLoader(range(4), num_workers=2))
        assert handlers() == before
    """)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "error",
    [
        dataloader.ImageError("bad", index_file="a.txt", line=3, path="b.png"),
        dataloader.IndexFileError("bad", index_file="a.txt", line=3),
        dataloader.WorkerTimeoutError("late"),
    ],
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert isinstance(copy, dataloader.DataLoaderError)


def build(kind, source, monkeypatch):
    monkeypatch.chdir(source)
    call = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    done = subprocess.run([sys.executable, "-c", call], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return next((source / "dist").iterdir())


def copy_of_the_clone(folder):
    skipped = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "*venv*")
    return shutil.copytree(REPO, folder / "source", ignore=skipped)


def run_main_job(path, cwd):
    # An editable install would otherwise lend its own extension to this copy.
    alone = "import sys; sys.meta_path = [f for f in sys.meta_path if 'Editable' not in repr(f)]"
    done = run_python(f"{alone}\n{MAIN_JOB}", env={"PYTHONPATH": python_path(path)}, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("compiler", [True, slow(False)])
def test_a_wheel_built_from_the_sdist_runs_the_main_job(compiler, tmp_path, monkeypatch, needs):
    needs(not compiler or shutil.which("cc"), "a C compiler")
    if not compiler:
        monkeypatch.setenv("CC", "false")
    with tarfile.open(build("sdist", copy_of_the_clone(tmp_path), monkeypatch)) as sdist:
        sdist.extraction_filter = lambda member, _: member
        sdist.extractall(tmp_path / "unpacked")
    unpacked, site = next((tmp_path / "unpacked").iterdir()), tmp_path / "site"
    with zipfile.ZipFile(built := build("wheel", unpacked, monkeypatch)) as wheel:
        wheel.extractall(site)
    assert (site / "dataloader/py.typed").exists()
    assert ("cp310-abi3" in built.name) != FREE_THREADED
    if compiler and not FREE_THREADED:  # Older Pythons need these names, whichever built it.
        extension = site / "dataloader/_native.abi3.so"
        assert b"_PyArg_ParseTuple_SizeT" in extension.read_bytes()

    done = run_main_job(site, tmp_path)
    assert str(site) in done.stdout
    assert ("tuned path (C kernel" in done.stdout) == compiler
    assert "libdeflate was not found" not in done.stdout
    assert ("the C extension is missing" in done.stdout) != compiler
    assert ("slower Pillow and NumPy path" in done.stderr) != compiler


def test_a_wheel_for_others_is_never_built_without_its_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("DATALOADER_REQUIRE_EXTENSION", "1")
    with pytest.raises(AssertionError, match="false"):
        build("wheel", copy_of_the_clone(tmp_path), monkeypatch)


def test_a_clone_without_the_extension_says_what_to_do(tmp_path):
    clone = copy_of_the_clone(tmp_path)
    said = run_main_job(tmp_path, clone).stderr
    assert f"has not been built in the clone at {clone}" in said and "shadows" not in said

    extension = f"dataloader/_native{EXTENSION_SUFFIXES[0]}"
    (installed := tmp_path / "site" / extension).parent.mkdir(parents=True)
    installed.write_bytes(b"damaged")
    said = run_python("import dataloader", env={"PYTHONPATH": str(tmp_path / "site")}, cwd=clone)
    assert f"the clone at {clone} shadows the copy installed in {tmp_path}/site" in said.stderr
    assert "compiler" not in run_main_job(tmp_path / "site", clone).stderr

    installed.rename(clone / extension)
    assert "the C extension cannot be loaded" in run_main_job(tmp_path, clone).stderr


@pytest.mark.parametrize(
    ("options", "kernel", "warnings"),
    [
        ("num_workers=1", "", 1),
        ("num_workers=0", "", 0),
        ("num_workers=1, fuse=False", "", 0),
        ("num_workers=1", "pillow", 0),
    ],
)
def test_a_users_own_dataset_is_told_once_that_the_extension_is_missing(options, kernel, warnings):
    code = f"""
        import sys, warnings
        sys.modules["dataloader._native"] = None
        from dataloader import Loader
        warnings.simplefilter("always")
        for _ in range(2):
            assert len(list(Loader([1, 2], {options}))) == 2
    """
    done = run_python(code, env={"DATALOADER_KERNEL": kernel})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("slower Pillow and NumPy path: the C extension") == warnings


def test_the_oldest_versions_that_are_tested_are_the_stated_floors():
    (setup := configparser.ConfigParser()).read(REPO / "setup.cfg")
    extras = dict(setup["options.extras_require"])
    stated = [setup["options"]["install_requires"]]
    stated += [extras[name] for name in extras.keys() - {"test", "dev", "bench", "transformers"}]
    floors = [Requirement(line) for line in "\n".join(stated).split("\n") if ">=" in line]
    tested = dict(re.findall(r"(?m)^(\w+)==(.+)", (REPO / "tests/oldest.txt").read_text()))
    assert len(floors) > 4
    for floor in floors:
        assert Version(tested[floor.name]) == Version(next(iter(floor.specifier)).version)


@pytest.mark.parametrize(
    ("example", "says"),
    [
        ("train_image_list.py", r"[\d,]+ images per second"),
        ("own_dataset.py", r"slope 3\.0, intercept -1\.0"),
        ("fine_tune.py", r"tuned path, accuracy (9\d|100)% on 48 images"),
        ("masks_and_boxes.py", r"segment: loss \d+\.\d+\ndetect: loss \d+\.\d+"),
        ("captions.py", r"tuned path, 32 images, the first of a \w+ disc at \d+, \d+"),
        ("predict_folder.py", r"blue/2\.jpg,2\n.*blue/6\.jpg,2\n"),
        ("find_the_slow_step.py", r"in dataset: denoise [\d,]+ us"),
        slow("plain_torch.py", r"epoch 2: loss 0\.0\d+"),
        slow("teacher_student.py", r"agrees with the teacher on (9\d|100)%"),
        slow(
            "tag_sequences.py", r"identical batches with 0, 1 and 4 workers\n.*accuracy (9\d|100)%"
        ),
        slow(
            "influence.py", r"threads after each 2,000 draws: (\d+)(, \1){4}\n.*off by [0-4]\.\d%"
        ),
        ("aspect_ratio_buckets.py", r"60 photos in 3 shapes"),
        slow("reuse_iterator.py", r"after both: 1 thread"),
    ],
)
def test_examples_run(example, says, tmp_path):
    path = str(REPO / "examples" / example)
    done = run_python(
        f"import runpy; runpy.run_path({path!r}, run_name='__main__')",
        cwd=tmp_path,
        env={"PYTHONPATH": python_path(REPO, REPO / "examples")},
    )
    assert done.returncode == 0, done.stderr
    assert re.search(says, done.stdout)


def test_importing_and_a_local_job_load_no_remote_code():
    done = run_python(f"""
import sys
{MAIN_JOB}
assert not {{"asyncio", "fsspec", "aiohttp", "ssl", "ray"}} & sys.modules.keys()
from dataloader import *
assert not [name for name in sys.modules if name.startswith("dataloader.storage.remote")]
""")
    assert done.returncode == 0, done.stderr
