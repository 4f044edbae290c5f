"""A dataset that opens its own images gets lazy images and fused transforms in worker processes."""

import copy
import inspect
import io
import multiprocessing
import os
import pickle
import random
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from dataloader import (
    ConcatDataset,
    DataLoader,
    Preprocess,
    Subset,
    TensorDataset,
    fuse,
    open_image,
)
from dataloader.core.context import SampleContext
from dataloader.core.extension import native
from dataloader.fusion.slots import BatchSlots
from dataloader.workers import fusing
from tests.helpers import PILLOW, Made, needs_lazy_images, slow
from tests.images import noise
from tests.translators.test_fusion import random_transform

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture
def paths(tmp_path, needs):
    needs(native is not None, "the C extension")
    if native is None:
        pytest.skip("needs the JPEG reader")
    found = [str(tmp_path / f"{number}.jpg") for number in range(6)]
    for number, path in enumerate(found):
        noise(110 + number, 100, "RGB" if number else "L", seed=number).save(path)
    return found * 4


def usual(t=v1, side=64):
    ending = [t.ToTensor()] if t is v1 else [t.ToImage(), t.ToDtype(torch.float32, scale=True)]
    crop = t.RandomResizedCrop(side)
    return t.Compose([crop, t.RandomHorizontalFlip(), *ending, t.Normalize(MEAN, STD)])


class Usual:
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.make(Image.open(self.paths[row]).convert("RGB"), row)

    def make(self, image, row):
        return self.transform(image), row


class Guarded(Usual):
    def __getitem__(self, row):
        try:
            with open(self.paths[row], "rb") as file:
                image = Image.open(file).convert("RGB")
        except OSError:
            return self[(row + 1) % len(self)]
        return {"image": self.transform(image), "row": row, "width": image.width}


class InMemory(Usual):
    def __getitem__(self, row):
        with open(self.paths[row], "rb") as file:
            return self.make(Image.open(io.BytesIO(file.read())).convert("RGB"), row)


class TwoViews(Usual):
    def make(self, image, row):
        return [self.transform(image), self.transform(image)], torch.rand(1)


class Changing(Usual):
    """It changes its tensor in place, and now and then returns another one."""

    def make(self, image, row):
        tensor = self.transform(image).mul_(2)
        return tensor + 1 if row % 7 == 0 else tensor


class Remembering(Usual):
    """From its third batch on, it keeps its tensors and gives them again."""

    calls = 0

    def make(self, image, row):
        self.calls += 1
        if self.calls < 9:
            return self.transform(image)
        kept = vars(self).setdefault("kept", {})
        return kept.setdefault(row % 11, self.transform(image)[:])


class Mixing(Usual):
    def make(self, image, row):
        tensor = self.transform(image)
        return tensor, self.transform(image).add_(tensor) if row % 2 else tensor


def epochs(kind, dataset, between=lambda dataset: None, **options):
    dataset, generator = copy.deepcopy(dataset), torch.Generator().manual_seed(5)
    loader = kind(dataset, 4, True, generator=generator, **{"num_workers": 1, **options})
    batches = []
    for _ in range(2):
        # The loop writes to each batch and drops it, so that its memory is used again.
        for batch in loader:
            batches.append(copy.deepcopy(batch))
            torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.zero_, batch)
        between(dataset)
    return batches, loader


def compare(dataset, fuse=True, **options):
    """Check the batches against torch's, and return the loader's stats."""
    ours, loader = epochs(DataLoader, dataset, fuse=fuse, **options)
    with loader:
        stats = loader.stats()
    options.pop("multiprocessing_context", None)
    torch.testing.assert_close(
        ours, epochs(torch.utils.data.DataLoader, dataset, **options)[0], rtol=0, atol=0
    )
    return stats


def shares(stats):
    return stats.read_share, stats.fused_share


@pytest.mark.parametrize("style", [Usual, Guarded, InMemory, TwoViews, Changing, Mixing])
@pytest.mark.parametrize("t", [v1, v2])
def test_usual_styles_are_read_and_fused(paths, style, t):
    stats = compare(style(paths, usual(t)), num_workers=2)
    if PILLOW < (11, 0):
        assert shares(stats) == (0, 1) and "from Pillow 11 on" in stats.obstacle
    else:
        assert (*shares(stats), stats.obstacle) == (1, 1, "")
        assert "100% of those opened were read by our readers, and 100% of the" in str(stats)


@needs_lazy_images
def test_a_spawned_worker_does_the_same(paths):
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    assert shares(compare(Usual(paths, usual()), **options)) == (1, 1)


def test_tensors_that_the_dataset_keeps_are_never_overwritten(paths, platform):
    assert compare(Remembering(paths, usual()), persistent_workers=True).fused_share == 1


@pytest.mark.parametrize("transform", [usual(), Preprocess(64)])
def test_samples_with_other_fields_are_written_straight_into_the_batch(
    paths, transform, monkeypatch
):
    def stack(tensors, **options):
        assert tensors[0].ndim < 3 or not stacked, "the images were copied"
        stacked.append(1)
        return original(tensors, **options)

    original, stacked = torch.stack, []
    expected = list(DataLoader(Guarded(paths, transform), 4, seed=0))
    monkeypatch.setattr(torch, "stack", stack)
    found = list(DataLoader(Guarded(paths, transform), 4, seed=0, num_workers=1))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("lenient", [False, True])
@needs_lazy_images
def test_a_damaged_file_is_caught_where_it_was(paths, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    with open(paths[2], "r+b") as file:
        file.truncate(4000)
    stats = compare(Guarded(paths, usual()))
    assert 0.5 < stats.read_share < 1 and "damaged" in stats.obstacle


def test_an_uncaught_error_is_pillows(paths):
    with open(paths[2], "r+b") as file:
        file.truncate(4000)
    with pytest.raises(OSError, match="image file is truncated"):
        list(DataLoader(Usual(paths, usual()), 4, num_workers=1))


@needs_lazy_images
def test_a_transform_is_found_behind_wrappers_and_in_closures(paths):
    steps = usual()
    inner = Usual(paths, lambda image: steps(image))
    dataset = ConcatDataset([Subset(Usual(paths, usual()), range(9)), Made(9, inner.__getitem__)])
    assert shares(compare(dataset)) == (1, 1)


def test_a_transform_that_is_swapped_between_epochs(paths):
    def swap(dataset):
        dataset.transform = usual(side=20)

    assert compare(Usual(paths, usual()), between=swap).fused_share == 1


class Growing(Usual):
    """In the worker, it changes its transform in each way that there is."""

    calls = 0

    def make(self, image, row):
        self.calls, steps = self.calls + 1, self.transform.transforms
        if self.calls == 5:
            steps[0].size = (30, 30)
        elif self.calls == 9:
            steps[-1].mean = [0.1, 0.2, 0.3]
        elif self.calls == 13:
            steps[-1].mean[0] = 0.9
        elif self.calls == 17:
            steps.insert(1, v1.RandomVerticalFlip())
        elif self.calls == 21:
            self.transform = usual(side=12)
        return self.transform(image)


def test_a_transform_that_changes_in_the_worker(paths):
    assert compare(Growing(paths, usual()), persistent_workers=True).fused_share == 1


def looks_at_itself(dataset, row):
    steps = dataset.transform
    again = [pickle.loads(pickle.dumps(steps)), copy.deepcopy(steps)]
    assert [type(each) for each in again] == [v1.Compose] * 2 and repr(steps) == repr(again[0])
    assert isinstance(steps, v1.Compose) and len(steps.transforms) == 4
    assert inspect.signature(steps) == inspect.signature(again[0])
    return Image.open(dataset.paths[row]).convert("RGB").crop((0, 0, 9, 9))


def test_images_and_transforms_leave_a_worker_as_plain_ones(paths):
    dataset = Made(4, partial(looks_at_itself, Usual(paths, usual())))
    for row, image in enumerate(DataLoader(dataset, None, num_workers=1)):
        assert type(image) is Image.Image and image == dataset[row]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "backend": "thread"}, {"num_workers": 1}]
)
def test_the_users_process_is_never_touched(paths, options):
    dataset = Usual(paths, usual())
    with Image.open(paths[0]) as before:
        plugins = dict(Image.OPEN)
        list(loader := DataLoader(dataset, 4, **options))
        with Image.open(paths[0]) as after:
            assert type(after) is type(before) and plugins == Image.OPEN
    assert type(dataset.transform) is v1.Compose
    assert ("only worker processes" in loader.stats().obstacle) == (options != {"num_workers": 1})


@pytest.mark.parametrize("value", [None, "0", " Off"])
def test_it_can_be_turned_off(paths, value, monkeypatch):
    if value is not None:
        monkeypatch.setenv("DATALOADER_FUSE", value)
    stats = compare(Usual(paths, usual()), fuse=value is not None)
    assert (*shares(stats), stats.obstacle) == (0, 0, "fuse is turned off")


def test_wrong_switches(monkeypatch):
    with pytest.raises(ValueError, match="fuse"):
        DataLoader([1], fuse="no")
    monkeypatch.setenv("DATALOADER_FUSE", "maybe")
    with pytest.raises(ValueError, match="DATALOADER_FUSE"):
        DataLoader([1])


class Exacting(Usual):
    def make(self, image, row):
        kind, wanted = type(image), vars(Image)["Image"]
        file = Image.open(self.paths[row])
        opened = id(type(file))
        file.convert("RGB")
        return self.transform(image), kind is wanted, type(self.transform) is v1.Compose, opened


@needs_lazy_images
def test_no_test_of_a_type_tells_lazy_images_or_fused_transforms(paths):
    assert shares(compare(Exacting(paths, usual()))) == (1, 1)


@needs_lazy_images
def test_a_fill_that_is_looked_up_by_the_type_of_the_image(paths):
    steps = v2.Compose([v2.Pad(3, {Image.Image: (124, 116, 104)}), v2.Resize((9, 9)), v2.ToImage()])
    assert shares(compare(Usual(paths, steps))) == (1, 1)
    image = open_image(paths[1]).convert("RGB")
    assert type(image) in (list, Image.Image) and type(image) not in (list, ImageFile.ImageFile)


class Forking(Usual):
    def make(self, image, row):
        if (child := os.fork()) == 0:
            self.is_ready.acquire()
            self.transform(image.rotate(90))
            os._exit(0)
        tensor = self.transform(image)
        self.is_ready.release()
        os.waitpid(child, 0)
        return tensor

    @cached_property
    def is_ready(self):
        return multiprocessing.Semaphore(0)

    def __getitem__(self, row):
        assert self.is_ready
        return super().__getitem__(row)


def test_a_process_that_the_dataset_forks_cannot_write_into_the_batch(paths):
    assert compare(Forking(paths, usual())).fused_share == 1


def test_a_call_whose_result_was_kept_gets_no_more_slots():
    slots, kept, allocated = BatchSlots(abandon=lambda batch: None, worthwhile=frozenset()), [], []
    for batch in range(8):
        context = SampleContext(seed=0)
        slots.begin(context, 1, lambda *spec: allocated.append(batch) or np.empty(*spec))  # noqa: B023
        sample = slots.take(0, (4,), np.dtype(np.uint8))
        slots.stacked([sample.ctypes.data], 4)
        kept += [sample] * (batch == 2)
        del sample
        slots.end(context)
    assert allocated == [1, 2]


class Shared(Usual):
    def make(self, image, row):
        self.transform.transforms[0].scale[:] = [0.1 + row / 50] * 2
        return self.transform(image)

    def __deepcopy__(self, memo):
        return self


@needs_lazy_images
def test_a_setting_in_shared_memory_is_read_for_each_sample(paths):
    (steps := usual()).transforms[0].scale = multiprocessing.RawArray("d", [0.5, 1])
    assert "may change unseen" in compare(Shared(paths, steps)).obstacle


@pytest.mark.parametrize(
    ("kind", "name"), [(v1.Compose, "__call__"), (v1.RandomHorizontalFlip, "forward")]
)
def test_a_patched_class_runs_as_patched(paths, kind, name, monkeypatch):
    def patched(self, image):
        return original(self, image.rotate(random.randrange(90)))

    original = getattr(kind, name)
    monkeypatch.setattr(kind, name, patched)
    assert compare(Usual(paths, usual())).obstacle


def test_stats_do_not_speak_of_images_where_there_are_none():
    list(loader := DataLoader(TensorDataset(torch.arange(9)), 4, fuse=False))
    assert loader.stats().obstacle == "" and "images" not in str(loader.stats())
    cheap = replace(loader.stats(), obstacle="fuse is turned off", stages={"dataset": 2e-6})
    assert "images" not in str(cheap) and "images" in str(replace(cheap, stages={"dataset": 1}))


@needs_lazy_images
def test_stats_name_the_first_obstacle(paths):
    jitter = v1.Compose([v1.Resize((9, 9)), v1.Lambda(ImageOps.invert), v1.ToTensor()])
    assert "step 2 of the transform, Lambda" in compare(Usual(paths, jitter)).obstacle
    noise(99, 99).save(paths[0], progressive=True)
    stats = compare(Usual(paths, usual()))
    assert shares(stats) == (5 / 6, 1) and f"{paths[0]}: it is progressive" in stats.obstacle
    noise(99, 99).save(paths[0], "TIFF")
    assert "neither JPEG nor PNG" in compare(Usual(paths, usual())).obstacle


def is_lazy(path):
    with Image.open(path) as image:
        return "_lazy_class" in vars(image)


@needs_lazy_images
def test_a_worker_rests_while_it_gains_nothing_and_then_tries_again(paths, monkeypatch):
    monkeypatch.setattr(fusing, "_REST", 3)
    loader = DataLoader(Made(32 * 10, lambda _: is_lazy(paths[0])), 32, num_workers=1)
    assert [int(batch.sum()) for batch in loader] == [32, 32, *[0] * 6, 32, 32]
    assert "too little is done" in loader.stats().obstacle


def by_hand(paths, row):
    image = Image.open(paths[row % len(paths)]).convert("RGB")
    left = random.randrange(9)
    return np.array(image.crop((left, 0, 90, 90)).resize((32, 32), Image.LANCZOS))


@needs_lazy_images
def test_a_worker_that_gains_never_rests(paths):
    assert shares(compare(Made(160, partial(by_hand, paths)))) == (1, 0)


def run(transform, *inputs):
    torch.manual_seed(3)
    try:
        result = transform(*inputs)
    except Exception as error:
        result = type(error), str(error)
    return result, torch.get_rng_state()


def assert_same(found, expected):
    assert type(found[0]) is type(expected[0]) and torch.equal(found[1], expected[1])
    if isinstance(found[0], torch.Tensor):
        torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0, check_stride=True)
    else:
        assert found[0] == expected[0]


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
def test_a_fused_transform_has_the_same_draws_bits_and_errors(paths, seed):
    rng = np.random.default_rng(seed)
    strangers = [v1.ColorJitter(0.3), v1.RandomVerticalFlip(), v1.Lambda(lambda x: x)]
    for _ in range(40):
        transform = random_transform(rng)
        if rng.random() < 0.5:
            place = rng.integers(len(transform.transforms) + 1)
            transform.transforms.insert(place, strangers[rng.integers(3)])
        fused = fuse(transform)
        assert fused is not transform
        for path in paths[:2]:
            for mode in ("RGB", "L", "RGBA"):
                expected = run(transform, Image.open(path).convert(mode))
                assert_same(run(fused, open_image(path).convert(mode)), expected)
                assert_same(run(fused, Image.open(path).convert(mode)), expected)
            assert_same(run(fused, open_image(path)), run(transform, Image.open(path)))


@pytest.mark.parametrize("given", [None, np.zeros((9, 9, 3), np.uint8), Image.new("RGB", (3, 3))])
def test_a_fused_transform_takes_whatever_the_transform_takes(paths, given):
    for steps in ([v1.ToTensor()], [v1.RandomHorizontalFlip(), v1.RandomCrop(5), v1.ToTensor()]):
        assert_same(run(fuse(v1.Compose(steps)), given), run(v1.Compose(steps), given))


def test_an_image_with_a_mask_and_boxes(paths):
    mask = tv_tensors.Mask(torch.arange(100 * 111).reshape(100, 111) % 7)
    boxes = tv_tensors.BoundingBoxes([[5, 5, 60, 70]], format="XYXY", canvas_size=(100, 111))
    target, transform = {"masks": mask, "boxes": boxes, "label": 3}, usual(v2)
    found = run(fuse(transform), open_image(paths[1]).convert("RGB"), target)
    expected = run(transform, Image.open(paths[1]).convert("RGB"), target)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@needs_lazy_images
def test_stats_say_that_the_crops_of_a_pair_are_not_fused(paths):
    steps, mask = usual(v2), tv_tensors.Mask(torch.zeros(100, 111))
    stats = compare(Made(8, lambda _: steps(Image.open(paths[1]).convert("RGB"), mask)))
    assert stats.fused_share == 1 and "with a mask or boxes" in stats.obstacle


def test_with_nothing_to_gain_the_transform_itself_is_returned():
    for transform in (len, v1.Compose([v1.AugMix()]), Preprocess(8), fuse(usual())):
        assert fuse(transform) is transform
    with pytest.raises(TypeError, match="callable"):
        fuse(None)


@needs_lazy_images
def test_the_two_functions_work_without_workers(paths):
    steps = fuse(usual())
    dataset = Made(8, lambda row: steps(open_image(paths[row]).convert("RGB")))
    list(loader := DataLoader(dataset, 4))
    assert (*shares(loader.stats()), loader.stats().obstacle) == (1, 1, "")
