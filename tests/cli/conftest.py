import json
import os
import subprocess
import textwrap

import pytest


@pytest.fixture
def project(tmp_path):
    class Project:
        def write(self, name, code):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(code))

        def start(self, *words, **env):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            env = {**os.environ, "PYTHONUNBUFFERED": "", **env}
            return subprocess.Popen(words, cwd=tmp_path, env=env, text=True, **pipes)

        def run(self, *words, status=0, **env):
            with self.start(*words, **env) as process:
                out, err = process.communicate("typed", timeout=200)
            assert process.returncode == status, err
            return out, err

        def results(self):
            return [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]

    return Project()
