"""A new operation needs nothing but its own definition."""

import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image, ImageOps
from torchvision import transforms as v1

import dataloader
from dataloader import DataLoader, ImageListDataset, Preprocess
from dataloader.vision import ops
from dataloader.vision.decode import as_image
from dataloader.vision.ops.geometry import Crop, HorizontalFlip, Resize
from dataloader.vision.ops.warps import Pad
from dataloader.vision.plan import Plan
from dataloader.vision.trials import choose_kernel
from tests.helpers import noise, read_ahead

needs_kernel = pytest.mark.parametrize("kernel", ["auto"], indirect=True)


@dataclass(frozen=True)
class Invert(ops.Operation):
    kind = ops.Kind.PER_LEVEL

    def apply(self, image):
        return ImageOps.invert(image)


def run(image, *operations):
    plan = Plan(image.size, image.mode)
    plan.extend(operations)
    return as_image(choose_kernel().run(image, plan))


@needs_kernel
def test_an_operation_runs_as_defined_until_a_native_one_is_registered(kernel, monkeypatch):
    image, calls = noise(20, 12), []
    steps = Crop((1, 2, 9, 8)), Invert(), HorizontalFlip()
    expected = ImageOps.mirror(ImageOps.invert(image.crop((1, 2, 10, 10))))
    assert run(image, *steps) == expected

    def invert(operation, size):
        calls.append(size)
        return [ops.Effect("table", size, data=bytes(range(256))[::-1])]

    monkeypatch.setitem(ops.EFFECTS, Invert, None)  # This takes the registration back afterwards.
    ops.effect(Invert())(invert)
    assert run(image, *steps) == expected and calls[-1] == (9, 8)


@needs_kernel
@pytest.mark.parametrize(
    "operation",
    [Crop((-2, 3, 9, 30)), Resize((7, 31), 3), HorizontalFlip(), Pad((1, 2, 3, 4), "edge")],
)
def test_an_operation_declares_its_size_and_the_kernel_agrees(kernel, operation):
    expected = operation.apply(image := noise(20, 12))
    assert expected.size == operation.output_size(image.size)
    assert run(image, operation) == expected


def test_a_mask_follows_by_kind():
    class Rotate(Invert):
        kind = ops.Kind.SPATIAL

    mask = noise(4, 4, "L")
    assert Invert().apply_to_mask(mask) is mask
    with pytest.raises(ValueError, match="cannot follow Rotate"):
        Rotate().apply_to_mask(mask)


@needs_kernel
def test_files_keep_their_memory_until_they_are_dropped(kernel, tmp_path):
    paths = [str(tmp_path / f"{n}.jpg") for n in range(3)]
    for n, path in enumerate(paths):
        noise(40, 30, seed=n).save(path)
    kept = []
    for path in paths * 2:
        read_ahead(paths)
        kept += read_ahead([path])
    assert [run(image).tobytes() for image in kept] == [Image.open(p).tobytes() for p in paths * 2]


@needs_kernel
@pytest.mark.parametrize(
    "transform",
    [
        Preprocess(128, crop="random_resized", flip=0.5),
        v1.Compose([v1.RandomResizedCrop(128), v1.RandomHorizontalFlip(), v1.ToTensor()]),
    ],
)
def test_one_batch_runs_code_from_at_most_15_files(kernel, index, transform):
    noise(40, 30).save(index.parent / "a.png")
    index.write_text("a.png 0\n" * 200)
    home, files, watching = str(Path(dataloader.__file__).parent), set(), False

    def record(frame, event, _):
        if watching and event == "call" and frame.f_code.co_filename.startswith(home):
            files.add(frame.f_code.co_filename.removeprefix(home))

    loader = DataLoader(ImageListDataset(index, transform=transform), 2, True, num_workers=1)
    threading.setprofile(record), sys.setprofile(record)
    try:
        for number, _ in enumerate(loader):
            watching = 2 <= number < 10
    finally:
        threading.setprofile(None), sys.setprofile(None)
    assert "/vision/kernel.py" in files and len(files) <= 15, sorted(files)
