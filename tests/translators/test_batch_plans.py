"""The C code draws a batch's crops as the steps in Python do, and in few calls."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as t
from torchvision.datasets import ImageFolder

from dataloader import DataLoader, ImageListDataset, Preprocess
from dataloader.core.context import SampleContext
from dataloader.core.extension import native
from dataloader.pixels.crops import draw_crops
from dataloader.pixels.ops.geometry import HorizontalFlip
from dataloader.pixels.plan import Plan
from dataloader.translators.torchvision import steps
from dataloader.translators.torchvision.draws import float32, private_draws
from dataloader.vision import batch_builder
from dataloader.vision.preprocessing.pipeline import _try_draws
from tests.images import noise

pytestmark = pytest.mark.parametrize("kernel", ["auto"], indirect=True)


def random_step(rng):
    size, kind = tuple(rng.choice([8, 16, 30], 2).tolist()), int(rng.integers(4))
    if kind == 0:
        return steps.Maybe(float32(rng.random()), (HorizontalFlip(),))
    if kind == 1:
        margins = tuple(rng.integers(4, size=4).tolist()) if rng.random() < 0.5 else (0,) * 4
        return steps.RandomCrop(size, margins, True, "constant", (0, 0, 0), rng.random() < 0.5)
    scale = tuple(sorted(rng.uniform(0.05, 1.1, 2).tolist()))
    logs = tuple(sorted(map(float32, rng.uniform(-0.5, 0.5, 2))))
    return steps.RandomResizedCrop(size, scale, np.exp(logs), logs, int(rng.integers(4)), kind == 3)


def first_plan(rng):
    plan = Plan(size := tuple(rng.choice([8, 16, 30, 31, 500, 4000], 2).tolist()), "L")
    if rng.random() < 0.3:
        rng.choice([steps.FixedResize(30, None, 2), steps.CenterCrop((30, 30))]).add_to(plan)
    return plan, (size, 1, plan.view, (), plan.size)


def test_any_steps_of_torchvision(kernel):
    rng, ours, theirs, taken = np.random.default_rng(0), private_draws(1), private_draws(1), 0
    for _ in range(20_000):
        chosen = [random_step(rng) for _ in range(rng.integers(1, 4))]
        plan, layout = first_plan(rng)
        if drawn := draw_crops(tuple(step.in_c for step in chosen), ours.twister, (), [layout]):
            for step in chosen:
                step(plan, theirs)
            assert not plan.earlier and drawn == [
                (*layout[:2], plan.view.as_bytes(), (), plan.size)
            ]
            taken += 1
        assert ours.below(2**24) == theirs.below(2**24)
    assert 4000 < taken < 16_000


@pytest.mark.parametrize("crop", [None, "random", "random_resized"])
def test_any_stream_of_a_preprocess(kernel, crop):
    assert _try_draws() is None
    rng, pipeline, taken = (
        np.random.default_rng(0),
        Preprocess(16, crop=crop, flip=0.4)._pipeline,
        0,
    )
    for _ in range(2000):
        stream = (int(rng.integers(2 ** int(rng.integers(1, 63)))) for _ in range(3))
        with SampleContext(*stream) as context:
            plans, layouts = zip(*(first_plan(rng) for _ in range(3)), strict=True)
            drawn = pipeline.draws_in_c(context)(list(layouts))
            for layout, plan in zip(drawn, context.walk(plans), strict=False):
                pipeline.apply_random(plan)
                assert not plan.earlier and layout[2] == plan.view.as_bytes()
            taken += len(drawn)
    assert taken > 500


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cats").mkdir()
    for at in range(40):
        image = noise(*((200, 5) if at % 17 == 5 else (40 + at, 50)), seed=at)
        image.save(tmp_path / f"cats/{at}.{'png' if at % 3 else 'jpg'}", progressive=at == 9)
    (tmp_path / "a.txt").write_text("".join(f"cats/{p.name} 0\n" for p in tmp_path.glob("*/*")))
    return tmp_path


USUAL = t.Compose([t.RandomResizedCrop(16), t.RandomHorizontalFlip(), t.ToTensor()])


@pytest.mark.parametrize("budget", [1, 10_000, 1 << 24])
def test_odd_files_and_crops_come_back_to_python(kernel, folder, budget, monkeypatch):
    monkeypatch.setattr(batch_builder, "_BYTES_PER_CALL", budget)
    parts = [ImageListDataset(folder / "a.txt", transform=USUAL), ImageFolder(folder, USUAL)]
    for images in (*parts, torch.utils.data.ConcatDataset(parts)):
        found = []
        for kind in (DataLoader, torch.utils.data.DataLoader):
            torch.manual_seed(0)
            found.append(list(kind(images, 32, shuffle=True, num_workers=2)))
        torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("transform", [USUAL, Preprocess(16, crop="random_resized", flip=0.5)])
@pytest.mark.parametrize("seed", [None, 0])
def test_a_batch_is_opened_in_one_call_and_rendered_in_another(kernel, tmp_path, transform, seed):
    noise(40, 40).save(tmp_path / "a.jpg")
    (tmp_path / "a.txt").write_text("a.jpg 0\n" * 100)
    images, calls = ImageListDataset(tmp_path / "a.txt", transform=transform), Counter()
    loader = DataLoader(images, 100, num_workers=1, seed=seed)
    torch.manual_seed(0)
    list(loader)

    def counted(owner, name):
        real = getattr(owner, name)
        return mock.patch.object(owner, name, lambda *a: calls.update([name]) or real(*a))

    with counted(native, "open_files"), counted(native, "render"), counted(Plan, "add"):
        list(loader)
    assert calls == {"open_files": 1, "render": 1}


def test_an_image_folder_is_drafted(kernel, folder):
    images = ImageFolder(folder, transform := Preprocess(8, draft=True))
    ((found, _),) = DataLoader(images, 40)
    assert np.array_equal(found, [transform(Image.open(path)) for path, _ in images.samples])


@pytest.mark.parametrize("num_workers", [0, 1])
def test_labels_are_collated_as_the_user_has_registered(kernel, folder, monkeypatch, num_workers):
    def as_int32(labels, collate_fn_map):
        return torch.tensor(labels, dtype=torch.int32)

    monkeypatch.setitem(torch.utils.data._utils.collate.default_collate_fn_map, int, as_int32)
    ((_, labels),) = DataLoader(ImageFolder(folder, USUAL), 40, num_workers=num_workers)
    assert labels.dtype == torch.int32
