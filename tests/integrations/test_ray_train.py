"""Ray Train's `prepare_data_loader` keeps this library's loader and its options."""

import json
import sys
from importlib.util import find_spec

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 14) and not find_spec("ray"), reason="Ray has no build for this Python"
)

CHECK = """
import json, torch
from dataloader import DataLoader

class Noisy:
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return 1 // (index != 5) * index + torch.rand(())

def epoch(loader):
    import ray.train.torch

    return torch.cat(list(ray.train.torch.prepare_data_loader(loader))).tolist()

def check(loader):
    first = epoch(loader)
    assert first == epoch(loader), "the seed was lost"
    return first

loader = DataLoader(Noisy(), 2, shuffle=True, seed=3, on_error="skip")
"""

WITHOUT_A_CLUSTER = """
import os, pickle, warnings
from unittest import mock

import ray.train.torch
from ray.train.torch import train_loop_utils

warnings.simplefilter("ignore")
loader = pickle.loads(pickle.dumps(loader))
place = mock.Mock(get_world_size=lambda: 2, get_world_rank=lambda: 0)
place.get_accelerator = lambda kind: kind()
ray.train.get_context = lambda: place
ray.train.torch.get_device = train_loop_utils.get_device = lambda: torch.device("cpu")
train_loop_utils.session = place
train_loop_utils.get_accelerator = place.get_accelerator
torch.distributed.get_world_size = lambda: 2
samples = []
for rank in range(2):
    torch.distributed.get_rank = lambda: rank
    samples += check(loader)
theirs = torch.utils.data.DataLoader(loader.dataset)
assert type(ray.train.torch.prepare_data_loader(theirs, move_to_device=False)) is type(theirs)
print(json.dumps(samples))
"""

ON_A_CLUSTER = """
import os, ray, ray.train
from ray.train.torch import TorchTrainer

def train(config):
    rank = ray.train.get_context().get_world_rank()
    with open(os.path.join(config["folder"], f"{rank}.json"), "w") as file:
        json.dump(check(config["loader"]), file)

ray.init(num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
TorchTrainer(
    train,
    train_loop_config={"loader": loader, "folder": os.getcwd()},
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=os.getcwd()),
).fit()
print(json.dumps([each for rank in range(2) for each in json.load(open(f"{rank}.json"))]))
"""


def indices_from(code, **options):
    done = run_python(CHECK + code, timeout=280, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return sorted(map(int, json.loads(done.stdout.splitlines()[-1])))


@pytest.mark.parametrize("is_new", ["0", "1"])
def test_the_rebuilt_loader_has_the_options(is_new):
    found = indices_from(WITHOUT_A_CLUSTER, env={"RAY_TRAIN_V2_ENABLED": is_new})
    assert found == [index for index in range(12) if index != 5]


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_two_real_ranks_keep_the_options(tmp_path):
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    found = indices_from(ON_A_CLUSTER, env={**local, "RAY_ADDRESS": "local"}, cwd=tmp_path)
    assert found == [index for index in range(12) if index != 5]
