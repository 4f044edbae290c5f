import pickle
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

import dataloader
from tests.helpers import REPO, run_python, slow

MAIN_JOB = """
    import numpy as np
    from PIL import Image
    import dataloader
    from dataloader.vision import ImageList, Preprocess

    images = ImageList("train.txt", transform=Preprocess(24, interpolation="lanczos"))
    loader = dataloader.Loader(images, batch_size=10, num_workers=2)
    (x, y), = loader
    plain = [Image.open(p).convert("RGB").resize((24, 24), Image.LANCZOS) for p in images.paths]
    assert np.array_equal(x, np.float32(plain).transpose(0, 3, 1, 2) / 255)
    print(dataloader.__file__, loader.stats())
"""


def test_every_exported_name_exists():
    for name in dataloader.__all__:
        assert getattr(dataloader, name).__name__ == name
    assert set(dataloader.__all__) <= set(dir(dataloader))
    with pytest.raises(AttributeError, match="DataLoder"):
        _ = dataloader.DataLoder


def test_the_numpy_side_never_imports_torch(index):
    done = run_python(
        MAIN_JOB + "    import sys; assert 'torch' not in sys.modules", cwd=index.parent
    )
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


@pytest.mark.parametrize(
    ("compiler", "zlib"), [(True, True), slow(True, False), slow(False, False)]
)
def test_a_wheel_built_from_the_sdist_runs_the_main_job(compiler, zlib, index, monkeypatch, needs):
    needs(not compiler or shutil.which("cc"), "a C compiler")
    if not compiler:
        monkeypatch.setenv("CC", "false")
    folder = index.parent
    if not zlib:
        monkeypatch.setenv("CFLAGS", """-DZLIB_FILE='"missing"'""")
    skipped = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "*venv*")
    shutil.copytree(REPO, folder / "source", ignore=skipped)
    with tarfile.open(build("sdist", folder / "source", monkeypatch)) as sdist:
        sdist.extraction_filter = lambda member, _: member
        sdist.extractall(folder / "unpacked")
    unpacked = next((folder / "unpacked").iterdir())
    with zipfile.ZipFile(build("wheel", unpacked, monkeypatch)) as wheel:
        wheel.extractall(folder / "site")
    assert (folder / "site/dataloader/py.typed").exists()

    # An editable install would otherwise lend its own extension to this copy.
    alone = (
        "\n    import sys; sys.meta_path = [f for f in sys.meta_path if 'Editable' not in repr(f)]"
    )
    done = run_python(alone + MAIN_JOB, env={"PYTHONPATH": str(folder / "site")}, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert str(folder / "site") in done.stdout
    assert ("tuned path (C kernel" in done.stdout) == compiler
    assert ("zlib was not found" in done.stdout) == (compiler and not zlib)
    assert ("the C extension is missing" in done.stdout) != compiler
    assert ("slower Pillow and NumPy path" in done.stderr) != compiler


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
        slow("teacher_student.py", r"agrees with the teacher on (9\d|100)%"),
        slow(
            "tag_sequences.py", r"identical batches with 0, 1 and 4 workers\n.*accuracy (9\d|100)%"
        ),
        slow(
            "influence.py", r"threads after each 2,000 draws: (\d+)(, \1){4}\n.*off by [0-4]\.\d%"
        ),
        slow("reuse_iterator.py", r"after both: 1 thread"),
    ],
)
def test_examples_run(example, says, tmp_path):
    path = str(REPO / "examples" / example)
    done = run_python(
        f"import runpy; runpy.run_path({path!r}, run_name='__main__')",
        cwd=tmp_path,
        env={"PYTHONPATH": f"{REPO}:{REPO / 'examples'}"},
    )
    assert done.returncode == 0, done.stderr
    assert re.search(says, done.stdout)
