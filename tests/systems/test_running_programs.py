"""`dataloader run` stands between the user and a program only on Windows. That must not show."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.helpers import PATIENCE, REPO, WINDOWS, python_path, wait_for_end

WAITS = """
    import os, sys
    from dataloader import Loader

    class Stuck:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            print(os.getppid(), flush=True)
            import threading
            threading.Event().wait()

    if __name__ == "__main__":
        try:
            list(Loader(Stuck(), num_workers=1, multiprocessing_context="spawn"))
        except KeyboardInterrupt:
            sys.exit(7)
"""

# Only a process on the same console can press Ctrl-C there.
PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def start(folder, code, *words, options=()):
    (folder / "мой script.py").write_text(textwrap.dedent(code))
    command = [sys.executable, "-m", "dataloader", "run", *options, "мой script.py", *words]
    apart = {"start_new_session": True}
    if WINDOWS:
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW}  # It gets a console of its own.
    env = {**os.environ, "PYTHONPATH": python_path(REPO)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes, **apart)


def test_arguments_input_and_the_exit_status_pass_through(tmp_path):
    words = ["two words", "", 'a "quote"', "C:\\folder\\", "%PATH% & *", "写真", "--cache"]
    code = "import json, sys; print(json.dumps([input(), *sys.argv[1:]])); sys.exit(42)"
    with start(tmp_path, code, *words) as job:
        said, errors = job.communicate("typed\n", PATIENCE)
    assert job.returncode == 42, errors
    assert json.loads(said) == ["typed", *words]


def test_an_unedited_script_gets_our_loader_and_a_report(tmp_path):
    code = """
        from torch.utils.data import DataLoader
        batches = iter(DataLoader(range(4), 2))
        print(type(batches).__module__, [batch.tolist() for batch in batches])
    """
    with start(tmp_path, code, options=["--report", "отчёт.json"]) as job:
        said, errors = job.communicate(timeout=4 * PATIENCE)
    assert said.startswith("dataloader.") and said.endswith("[[0, 1], [2, 3]]\n"), errors
    assert len(json.loads((tmp_path / "отчёт.json").read_text())["loaders"]) == 1


@pytest.mark.parametrize("ending", ["Ctrl-C", "kill"])
def test_the_program_and_its_workers_end_with_the_command(ending, tmp_path):
    with start(tmp_path, WAITS) as job:
        program = psutil.Process(int(job.stdout.readline()))
        family = [program, *program.children()]
        try:
            if ending == "kill":
                job.kill()
            elif WINDOWS:
                subprocess.run([sys.executable, "-c", PRESS_CTRL_C, str(job.pid)], check=True)
            else:
                os.killpg(job.pid, signal.SIGINT)
            _, errors = job.communicate(timeout=PATIENCE)
        finally:
            job.kill()
    for process in family:
        wait_for_end(process)
    if ending == "Ctrl-C":
        assert (job.returncode, "Traceback" in errors) == (7, False), errors
