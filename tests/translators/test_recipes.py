"""Augmentations of torchvision and timm keep their bits and their draws when they are fused."""

import random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from timm.data import create_transform
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from dataloader import DataLoader, ImageListDataset, fuse, open_image
from dataloader.core.extension import native
from dataloader.fusion import calling
from dataloader.pixels.kernel import Kernel
from dataloader.pixels.opened import SoundFile
from dataloader.translators.torchvision import blur, translate, trials
from tests.fusion.test_own_datasets import Usual, paths  # noqa: F401
from tests.helpers import examples, needs_lazy_images, slow
from tests.images import noise
from tests.pixels.test_operations import check, is_native

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODES = v1.InterpolationMode
# Elsewhere torch may sum a convolution in another order, and then does the blur itself.
IS_X86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the C extension")


@pytest.fixture(autouse=True)
def no_shapes_yet(monkeypatch):
    """Only so many shapes are blurred in C, and one test must not use them up for the next."""
    monkeypatch.setattr(blur._try_order, "outcomes", {})


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def described(value):
    if isinstance(value, list):
        return list(map(described, value))
    if isinstance(value, Image.Image):
        return value.mode, value.size, value.info, value.tobytes()
    strides = [step for step, side in zip(value.stride(), value.shape, strict=True) if side > 1]
    return type(value), value.dtype, value.shape, strides, value.numpy().tobytes()


def outcome(transform, image, seed):
    seed_all(seed)
    try:
        result = described(made := transform(image)), made is image
    except Exception as error:
        result = type(error), str(error)
    return result, random.random(), np.random.random(), torch.rand(1).item()


def batches(kind, dataset, **options):
    seed_all(3)
    loader = kind(dataset, 4, shuffle=True, **options)
    return [batch for _ in range(2) for batch in loader], loader


def compare(dataset, **options):
    ours, loader = batches(DataLoader, dataset, **options)
    theirs, _ = batches(torch.utils.data.DataLoader, dataset, **options)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    with loader:
        return loader.stats()


def known_step(rng, depth=0):
    pick, t = lambda *choices: rng.choice(choices), rng.choice([v1, v2])
    how = {"interpolation": pick(MODES.NEAREST, MODES.BILINEAR, MODES.BICUBIC)}
    how |= pick({}, {"fill": 128}, {"fill": (1, 200, 30)})
    centre, p = pick(None, None, (3, 4)), pick(0.5, 0.9)
    shear = pick(None, 20, (-9, 9, -30, 5))
    padding = pick(2, (1, 5), (1, 2, 3, 4)), pick(0, (9, 8, 7))
    choices = [
        lambda: t.ColorJitter(*(pick(0, 0.4, (1.1, 2.5)) for _ in range(3)), pick(0, 0.1, 0.5)),
        lambda: pick(t.RandomGrayscale(p), t.Grayscale(3), t.RandomVerticalFlip(p)),
        lambda: t.GaussianBlur(pick(3, (5, 9), 23), pick((0.1, 2), 4.0)),
        lambda: t.RandomRotation(pick(20, (90, 90), 0), expand=pick(0, 1), center=centre, **how),
        lambda: t.RandomAffine(15, pick(None, (0.1, 0.3)), pick(None, (0.5, 2)), shear, **how),
        lambda: t.Pad(*padding, pick("constant", "edge", "reflect", "symmetric")),
        lambda: t.RandAugment(pick(1, 3), pick(9, 30), **how),
        lambda: t.TrivialAugmentWide(pick(31, 7), **how),
        lambda: t.AutoAugment(pick(*v1.AutoAugmentPolicy), **how),
        lambda: pick(t.RandomInvert(p), t.RandomPosterize(3, p), t.RandomSolarize(99, p)),
        lambda: pick(t.RandomAutocontrast(p), t.RandomEqualize(p), t.RandomAdjustSharpness(2, p)),
        lambda: pick(t.RandomResizedCrop(24), t.Resize(30), t.CenterCrop(40)),
        lambda: pick(
            t.RandomHorizontalFlip(), t.RandomCrop(pick(20, (41, 50)), pick(None, 4), True)
        ),
    ]
    containers = [
        lambda: t.RandomApply(parts(), p),
        lambda: t.RandomApply(torch.nn.ModuleList([known_step(rng, 2)]), p),
        lambda: pick(t.RandomChoice, t.RandomOrder, t.Compose)(parts()),
        lambda: t.RandomChoice([known_step(rng, 2), known_step(rng, 2)], [1, 3]),
    ]

    def parts():
        return [known_step(rng, depth + 1) for _ in range(rng.randint(1, 3))]

    return rng.choice(choices + containers * (depth < 2))()


def ending(rng):
    t = rng.choice([v1, v2])
    floats = rng.choice(
        [
            [v1.ToTensor()],
            [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)],
            [v2.PILToTensor(), v2.ToDtype(torch.float32, scale=True)],
            [v2.ToImage(), v2.ConvertImageDtype(torch.float32)],
        ]
    )
    erasing = t.RandomErasing(0.7, value=rng.choice([0, "random", (1, 2, 3)]))
    maybe = [t.Normalize(MEAN, STD), erasing, v2.ToPureTensor()]
    return floats + [step for step in maybe if rng.random() < 0.6]


def drawn_on(image):
    image = image.copy()
    image.putpixel((0, 0), (len(image.info), random.randrange(256), 0))
    return image


def blurred(image):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


def unknown_step(rng):
    step = rng.choice(
        [drawn_on, blurred, ImageOps.solarize, v1.Grayscale(), v1.RandomPerspective()]
    )
    container = rng.choice([v1.RandomApply, v2.RandomApply, v1.RandomChoice, v2.RandomOrder])
    return rng.choice([step, container([known_step(rng, 1), step])])


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 8))])
def test_any_recipe_gives_the_same_results_draws_and_errors(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(calling, "LARGE_PIXELS", 1500 * (seed % 2))
    rng, files = random.Random(seed), []
    for number, (size, mode) in enumerate([((50, 41), "RGB"), ((30, 44), "L"), ((2, 1), "RGB")]):
        files.append(tmp_path / f"{number}.jpg")
        noise(*size, mode).save(files[-1], comment="kept")
    for _ in range(examples(120)):
        steps = [
            rng.choice([known_step] * 3 + [unknown_step])(rng) for _ in range(rng.randint(1, 5))
        ]
        steps += rng.choice([[], ending(rng), [*ending(rng), lambda x: x + 1]])
        transform = rng.choice([v1, v2]).Compose(steps)
        fused = fuse(transform)
        for number, path in enumerate(files * 3):
            opener = rng.choice([open_image, Image.open])
            ours = outcome(fused, opener(path).convert("RGB"), number)
            assert ours == outcome(transform, Image.open(path).convert("RGB"), number), transform


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_any_known_recipe_takes_the_tuned_path(index, seed):
    rng = random.Random(seed)
    for round in range(examples(90)):
        steps = [v1.Resize(36), *(known_step(rng) for _ in range(rng.randint(1, 3)))]
        transform = v1.Compose([*steps, v2.Resize((16, 16)), *ending(rng)])
        images = ImageListDataset(index, transform=transform)
        stats = compare(images, num_workers=2 * (round % 3 == 0))
        assert (stats.path, stats.turned_off) == ("tuned", ()), (stats, transform)


TIMM = [
    {},
    {"crop_mode": "border", "crop_pct": 1.0},
    {"crop_mode": "squash", "use_prefetcher": True},
    {"is_training": True, "no_aug": True},
    {"is_training": True, "interpolation": "random", "vflip": 0.5, "re_prob": 0.7, "re_count": 3},
    {"is_training": True, "color_jitter_prob": 0.5, "grayscale_prob": 0.3, "gaussian_blur_prob": 1},
    {"is_training": True, "train_crop_mode": "rkrc", "re_prob": 0.5, "re_mode": "rand"},
    {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 1, "re_mode": "pixel"},
    {"is_training": True, "auto_augment": "rand-m20-mmax30-n4-p1", "interpolation": "random"},
    {"is_training": True, "auto_augment": "rand-m7-t3aw"},
    {"is_training": True, "auto_augment": "3a"},
    {"is_training": True, "auto_augment": "v0"},
    {"is_training": True, "auto_augment": "originalr-mstd0.5"},
]


@pytest.mark.parametrize("options", TIMM, ids=str)
def test_timms_recipes_take_the_tuned_path(index, options):
    noise(1, 1).save(index.parent / "img/1.png")
    images = ImageListDataset(index, transform=create_transform(24, **options))
    for workers in (0, 2):
        stats = compare(images, num_workers=workers)
        assert (stats.path, stats.turned_off) == ("tuned", ())
    # Threads would have to share `random`.
    draws = options.get("is_training") and not options.get("no_aug")
    assert stats.backend == "process" or not draws


@pytest.mark.parametrize(
    "options",
    [TIMM[7], {"is_training": True, "auto_augment": "augmix-m3", "train_crop_mode": "rkrr"}],
    ids=["known", "partly known"],
)
def test_timms_recipes_are_fused_in_a_dataset_of_ones_own(paths, options):  # noqa: F811
    stats = compare(Usual(paths, create_transform(64, **options)), num_workers=2)
    assert stats.fused_share == 1 and not stats.turned_off


@pytest.mark.parametrize("transform", [create_transform(24, **TIMM[7]), v2.AutoAugment()])
def test_a_seed_gives_the_same_batches_with_any_workers(index, transform):
    steps = v1.Compose([v1.Resize((30, 30)), v1.ColorJitter(0.4, hue=0.1), transform])
    steps.transforms += [] if type(transform) is v1.Compose else [v1.ToTensor(), v1.RandomErasing()]
    tuned = ImageListDataset(index, transform=steps)
    plain = ImageListDataset(index, transform=lambda image: steps(image))
    expected = list(DataLoader(plain, 4, seed=1))
    for workers in (0, 1, 3):
        loader = DataLoader(tuned, 4, seed=1, num_workers=workers)
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
        assert loader.stats().path == "tuned"


class Views:
    """It holds transforms in a list, a lone step, and a part of a list under a second name."""

    def __init__(self):
        colour = v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1), blurred], 0.8)
        self.floats, self.jitter = v1.Compose([v1.ToTensor()]), v2.ColorJitter(0.5)
        self.crops = [v1.Compose([v1.RandomResizedCrop(s), colour, self.floats]) for s in (64, 32)]

    def __call__(self, image):
        whole = self.floats(self.jitter(image.resize((20, 20))))
        return [whole, *(crop(image) for crop in self.crops * 2)]


@needs_lazy_images
def test_a_wrapper_is_fused_and_decodes_each_file_once(paths, monkeypatch):  # noqa: F811
    decodes, picture = [], Kernel.picture

    def counting(self, image, *rest):
        decodes.extend([1] * (type(getattr(image, "data", None)).__name__ == "PyCapsule"))
        return picture(self, image, *rest)

    class Counted(Usual):
        def make(self, image, row):
            decodes.clear()
            return self.transform(image), len(decodes)

    assert compare(Usual(paths, Views()), num_workers=2).fused_share == 1
    monkeypatch.setattr(Kernel, "picture", counting)
    counts = torch.cat(
        [count for _, count in DataLoader(Counted(paths, Views()), 4, num_workers=1)]
    )
    assert counts[1:].tolist() == [1] * (len(paths) - 1)


@needs_lazy_images
def test_a_single_view_is_decoded_only_under_its_crop_again(paths):  # noqa: F811
    def stays_undecoded(views):
        image = open_image(paths[1])
        for _ in range(views):
            np.asarray(image.crop((0, 0, 9, 9)))
        return isinstance(vars(image)["_lazy"][0].content, SoundFile)

    assert [stays_undecoded(views) for views in (2, 2, 1, 1)] == [False, False, False, True]


def test_an_unknown_step_costs_only_itself(monkeypatch):
    def spy(value):
        seen.append(type(value))
        return value

    seen, image = [], noise(40, 30)
    known = [v1.ColorJitter(0.4), v1.RandomRotation(9), v1.RandomInvert(), v1.ToTensor()]
    inner = v1.RandomApply([spy, known[2]], 1)
    transform = v1.Compose([known[0], spy, known[1], inner, known[3], spy])
    fused, expected = fuse(transform), outcome(transform, image, 0)
    assert outcome(fused, image, 0) == expected
    called, call = [], torch.nn.Module.__call__
    monkeypatch.setattr(torch.nn.Module, "__call__", lambda *a: called.append(a[0]) or call(*a))
    monkeypatch.setattr(v1.functional, "to_tensor", None)
    assert outcome(fused, image, 0) == expected
    assert list(map(type, called)) == [v1.RandomApply]
    assert seen == [Image.Image, Image.Image, torch.Tensor] * 3


def test_a_change_deep_inside_counts_from_the_next_call_on():
    jitter = v1.ColorJitter(0.4)
    transform = v1.Compose([v1.RandomApply(torch.nn.ModuleList([jitter]), 1), v1.ToTensor()])
    timms = create_transform(24, **TIMM[8])
    changes = [
        (transform, lambda: setattr(jitter, "hue", (0.2, 0.3))),
        (transform, lambda: transform.transforms[0].transforms.append(v1.RandomInvert(1))),
        (timms, lambda: [setattr(op, "magnitude", 1) for op in timms.transforms[2].ops]),
    ]
    for each, change in changes:
        fused, image = fuse(each), noise(40, 30)
        before = outcome(fused, image, 0)
        change()
        assert before != outcome(fused, image, 0) == outcome(each, image, 0)


def test_trials_leave_the_generators_alone(monkeypatch):
    monkeypatch.setattr(translate._try, "outcomes", {})
    steps = [
        v2.RandomChoice([v1.RandAugment(), v2.ColorJitter(1)]),
        create_transform(24, **TIMM[7]),
    ]
    image = noise(9, 9)
    assert outcome(lambda x: fuse(v1.Compose(steps)) and x, image, 0) == outcome(
        lambda x: x, image, 0
    )


@pytest.mark.parametrize("t", [v1, v2])
def test_the_image_itself_is_returned_where_torchvision_returns_it(t, monkeypatch):
    monkeypatch.setattr(calling, "LARGE_PIXELS", 0)
    steps = t.RandomRotation(0), t.Resize(9), t.RandomCrop(9), t.CenterCrop(9), t.Pad(0)
    for transform in (t.Compose([step]) for step in (*steps, t.RandAugment(1, 0))):
        fused, image = fuse(transform), noise(9, 9)
        for seed in range(40):
            assert outcome(fused, image, seed) == outcome(transform, image, seed), transform


def test_a_step_may_set_the_arguments_of_later_ones():
    def pick(image):
        turn.degrees, maybe.p = [random.choice([10, 20])] * 2, random.choice([0, 1])
        return image

    turn, maybe = v1.RandomRotation(0), v1.RandomApply([v1.RandomInvert(1), blurred])
    transform = v1.Compose([pick, turn, maybe, v1.ToTensor()])
    fused, image = fuse(transform), noise(30, 20)
    ours = [outcome(fused, image, seed) for seed in range(12)]
    assert ours == [outcome(transform, image, seed) for seed in range(12)]


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("where", ["beside", "in a Compose", "in a container", "with it"])
def test_a_step_may_replace_a_later_one(t, where):
    def pick(image):
        new = t.RandomSolarize(random.randint(1, 200), 1)
        if where == "in a Compose":
            holder.transforms = [new]
        else:
            holder.transforms[1] = new
        return image

    steps = [pick, t.RandomInvert(1)]
    holder = t.Compose(steps) if where in ("beside", "in a Compose") else t.RandomApply(steps, 1)
    first = [pick] if where.startswith("in") else []
    transform = t.Compose([*first, holder, t.RandomEqualize(1), t.PILToTensor()])
    fused, image = fuse(transform), noise(30, 20)
    ours = [outcome(fused, image, seed) for seed in range(12)]
    assert ours == [outcome(transform, image, seed) for seed in range(12)]


def test_a_step_may_set_later_arguments_when_there_is_a_mask():
    def own_mean(image, mask):
        normalize.mean = (np.asarray(image).mean((0, 1)) / 255).tolist()
        return image, mask

    normalize, mask = v2.Normalize(MEAN, STD), tv_tensors.Mask(torch.ones(9, 9))
    transform = v2.Compose([own_mean, v2.ToImage(), v2.ToDtype(torch.float32, True), normalize])
    fused = fuse(transform)
    for image in (Image.new("RGB", (9, 9), colour) for colour in ("red", "red", "blue")):
        torch.testing.assert_close(fused(image, mask), transform(image, mask), rtol=0, atol=0)


@pytest.mark.parametrize("t", [v1, v2])
def test_a_patch_to_a_class_counts_when_it_comes_and_goes(index, t, monkeypatch):
    def fewer(space):
        return {name: each for name, each in space.items() if name != "Solarize"}

    def check_both():
        compare(ImageListDataset(index, transform=steps))
        assert all(outcome(fused, image, n) == outcome(steps, image, n) for n in range(20))

    steps = t.Compose([t.Resize((9, 9)), t.RandAugment(), t.PILToTensor()])
    fused, image = fuse(steps), noise(9, 9)
    name = "_augmentation_space" if t is v1 else "_AUGMENTATION_SPACE"
    old = getattr(t.RandAugment, name)
    check_both()
    with monkeypatch.context() as patch:
        patch.setattr(t.RandAugment, name, (lambda *a: fewer(old(*a))) if t is v1 else fewer(old))
        check_both()
    check_both()


@pytest.mark.parametrize(
    ("step", "share"),
    [
        (v1.Resize(16), 0),
        (v1.Resize(100), 1),
        (v1.RandomApply([v1.ColorJitter(0.4), lambda image: image], 1), 1),
    ],
)
def test_a_small_image_is_fused_where_the_work_is_not_cheap(step, share):
    class Small(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, row):
            return fused(noise(32, 32))

    fused = fuse(v1.Compose([v1.RandomHorizontalFlip(), step, np.array]))
    assert compare(Small()).fused_share == share


def test_an_operation_that_is_dropped_from_the_class_is_not_drawn(index, monkeypatch):
    steps = v2.Compose([v2.Resize((9, 9)), v2.RandAugment(), v2.ToImage()])
    fused, images, image = fuse(steps), ImageListDataset(index, transform=steps), noise(9, 9)
    for name in ("Solarize", "Rotate"):
        assert compare(images).path == "tuned"
        assert all(outcome(fused, image, n) == outcome(steps, image, n) for n in range(9))
        monkeypatch.delitem(v2.RandAugment._AUGMENTATION_SPACE, name)


class Picky(Usual):
    def make(self, image, row):
        for step in self.transform:
            image = step(image) if row % 2 or type(step) is not v1.ColorJitter else image
        return image


def test_a_dataset_may_test_the_exact_type_of_a_step(paths):  # noqa: F811
    steps = [v1.Resize((9, 9)), v1.ColorJitter(0.4), v1.ToTensor()]
    assert compare(Picky(paths, steps), num_workers=2).fused_share == 1


def test_a_trial_neither_uses_nor_moves_the_global_generators(monkeypatch, untried):
    def rendered(*given):
        stolen.append((random.random(), np.random.random()))  # as another thread would draw
        return render(*given)

    def seed():
        random.seed(3)
        np.random.seed(3)

    stolen, render = [], trials._rendered
    recipe = create_transform(24, is_training=True, auto_augment="rand-m9-mstd0.5", re_prob=0.5)
    either = v1.RandomChoice([v1.RandomHorizontalFlip(), v1.ColorJitter(0.4)])
    monkeypatch.setattr(trials, "_rendered", rendered)
    seed()
    for step in (*recipe.transforms[:3], either):
        assert not isinstance(translate.translate_step(step, "RGB"), translate.Refusal)
    assert not isinstance(
        translate.translate_ending(recipe.transforms[3:], "RGB"), translate.Refusal
    )
    stolen.append((random.random(), np.random.random()))
    seed()
    assert len(stolen) > 9 and stolen == [(random.random(), np.random.random()) for _ in stolen]


def test_too_large_a_blur_raises_torchs_error(index):
    steps = v1.Compose([v1.Resize(40), v1.CenterCrop(8), v1.GaussianBlur(23), v1.ToTensor()])
    with pytest.raises(RuntimeError, match="Padding size should be less") as caught:
        list(DataLoader(ImageListDataset(index, transform=steps)))
    assert "line 1" in caught.value.__notes__[0]


def test_a_step_that_differs_turns_itself_off(paths, index, monkeypatch, untried):  # noqa: F811
    monkeypatch.setattr(v1.functional, "rgb_to_grayscale", lambda image, **_: image.rotate(180))
    steps = v1.Compose([v1.Resize((9, 9)), v1.RandomGrayscale(0.05), v1.ToTensor()])
    for dataset in (Usual(paths, steps), ImageListDataset(index, transform=steps)):
        stats = compare(dataset, num_workers=2)
        assert [name.partition(" ")[0] for name in stats.turned_off] == ["RandomGrayscale"]
        assert stats.fused_share == 1 and "torchvision" in stats.turned_off[0]


def test_a_target_transform_still_gets_the_mask_beside_new_steps(index):
    rows = [line.split()[0] for line in index.read_text().splitlines()]
    index.write_text("".join(f"{row} {row}\n" for row in rows[::5]))
    steps = v1.Compose([v1.Resize((8, 8)), v1.ColorJitter(0.4), v1.ToTensor()])
    images = ImageListDataset(index, None, steps, lambda mask: mask.size[0], label="image")
    assert next(iter(DataLoader(images, 2)))[1].tolist() == [30, 45]


@pytest.mark.parametrize("kernel", ["auto", "portable"], indirect=True)
def test_torchvisions_blur_on_many_pixels(kernel, monkeypatch):
    rng = random.Random(0)
    for _ in range(examples(60)):
        monkeypatch.setattr(blur._try_order, "outcomes", {})
        taps = rng.choice([(23, 23), (1, 1), (3, 3), (5, 9), (1, 7), (41, 3)])
        size = [rng.choice([side // 2 + 1, 150]) for side in taps]
        operation = blur.TorchBlur(
            taps, rng.choice([0.1, 30, rng.uniform(0.1, 2)]), rng.random() < 0.5
        )
        image = noise(*size, rng.choice(["RGB", "L"]), rng.randrange(99))
        check(image, operation)
        assert is_native(operation, image.size) or not IS_X86


def test_a_convolution_in_another_order_is_left_to_torch(monkeypatch):
    def in_doubles(image, kernel, groups):
        return convolve(image.double(), kernel.double(), groups=groups).float()

    convolve, operation = torch.conv2d, blur.TorchBlur((5, 5), 1.0, False)
    assert is_native(operation, (20, 20)) or not IS_X86
    monkeypatch.setattr(blur._try_order, "outcomes", {})
    monkeypatch.setattr(torch, "conv2d", in_doubles)
    assert not is_native(operation, (20, 20))
