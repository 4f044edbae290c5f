import os
import random
import threading
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from dataloader import DataLoader, ImageListDataset, Loader, Preprocess, WorkerDiedError
from tests.helpers import PATIENCE, REPO, Made, Numbers, run_python, values, workers

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.xdist_group("ray")]
RAY = {"num_workers": 2, "backend": "ray"}


def noisy(size, hook=lambda index: None):
    class Noisy:
        def __len__(self):
            return size

        def __getitem__(self, index):
            hook(index)
            return np.array([index, random.random(), os.getpid()])

    return Noisy()


def without_pids(batches):
    return [batch[:, :2].tolist() for batch in batches]


def test_the_tuned_path_gives_the_same_tensors(index):
    images = ImageListDataset(index, transform=Preprocess(128, crop="random_resized"))
    loader = DataLoader(images, 4, True, seed=0, num_workers=1, backend="ray")
    batches = list(loader)
    torch.testing.assert_close(batches, list(DataLoader(images, 4, True, seed=0)), rtol=0, atol=0)
    assert (loader.stats().path, loader.stats().backend) == ("tuned", "ray")
    batches[0][0].zero_()


def test_break_releases_the_actors_and_the_state_resumes_elsewhere():
    loader, pids = Loader(noisy(20), 2, True, seed=0, **RAY), set()
    for number, batch in enumerate(loader):
        pids.add(int(batch[0, 2]))
        if number == 2:
            actors = [psutil.Process(pid) for pid in pids]
            break
    assert len(actors) == 2 and not workers()
    assert psutil.wait_procs(actors, PATIENCE)[1] == []
    resumed = Loader(noisy(20), 2, True, seed=0)
    resumed.load_state_dict(loader.state_dict())
    assert without_pids(resumed) == without_pids(Loader(noisy(20), 2, True, seed=0))[3:]


def test_a_lost_actors_work_is_redone(tmp_path):
    def die_once(index):
        if index == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    found = without_pids(Loader(noisy(12, die_once), 2, seed=0, **RAY))
    assert found == without_pids(Loader(noisy(12), 2, seed=0)) and (tmp_path / "died").exists()


@pytest.mark.slow
def test_a_lost_nodes_work_is_redone(cluster):
    (node,) = cluster.worker_nodes
    with iter(Loader(noisy(40), 2, seed=0, **RAY)) as batches:
        found = list(islice(batches, 2))
        actors = [psutil.Process(int(batch[0, 2])) for batch in found]
        cluster.add_worker()
        cluster.remove_node(node, allow_graceful=False)
        # They outlive their node for a moment, which would do for the whole epoch.
        assert psutil.wait_procs(actors, PATIENCE)[1] == []
        found += batches
    assert without_pids(found) == without_pids(Loader(noisy(40), 2, seed=0))
    assert found[0][0, 2] != found[-2][0, 2]


def test_a_sample_that_always_kills_its_actor_is_named():
    with pytest.raises(WorkerDiedError, match=r"lost 3 times with samples \[1\]"):
        list(Loader(noisy(2, lambda i: i and os._exit(1)), num_workers=1, backend="ray"))


def test_persistent_actors_are_kept_and_skip_failures():
    options = {"persistent_workers": True, "on_error": "skip", **RAY}
    with Loader(noisy(6, lambda i: 1 / i), 2, **options) as loader:
        with pytest.warns(UserWarning, match="skipped sample 0"):
            first = np.concatenate(list(loader))
        assert first[:, 2].tolist() == np.concatenate(list(loader))[:, 2].tolist()


def test_a_stuck_actor_does_not_hold_up_the_next_loop(tmp_path):
    def stick_once(index):
        if index == 1 and not (tmp_path / "stuck").exists():
            with open(tmp_path / "fifo", "w"):
                (tmp_path / "stuck").touch()
            threading.Event().wait()

    os.mkfifo(tmp_path / "fifo")
    with Loader(
        noisy(3, stick_once), num_workers=1, backend="ray", persistent_workers=True
    ) as loader:
        with iter(loader):
            (tmp_path / "fifo").read_text()
        assert len(list(loader)) == 3


@pytest.mark.slow
def test_it_starts_a_cluster_if_there_is_none():
    done = run_python(
        """
        import signal
        from dataloader import Loader
        from tests.helpers import Numbers, values
        print(values(Loader(Numbers(4), 2, num_workers=1, backend="ray")))
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        """,
        env={"RAY_ADDRESS": "local"},
        cwd=REPO,
    )
    assert done.returncode == 0 and str(values(Loader(Numbers(4), 2))) in done.stdout, done.stderr


def test_an_actor_fuses_a_dataset_of_ones_own(index):
    from torchvision import transforms as t

    steps = t.Compose([t.RandomResizedCrop(128), t.ToTensor()])
    path = index.parent / "img/2.jpg"
    images = Made(12, lambda _: steps(Image.open(path).convert("RGB")))
    batches = list(loader := DataLoader(images, 4, seed=0, num_workers=1, backend="ray"))
    torch.testing.assert_close(batches, list(DataLoader(images, 4, seed=0)), rtol=0, atol=0)
    assert loader.stats().fused_share == 1
