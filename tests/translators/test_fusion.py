"""Under one seed, fused batches are those of torch's loader with torchvision's transforms."""

import functools
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import default_collate
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from dataloader import ConcatDataset, DataLoader, ImageError, ImageListDataset, Preprocess, Subset
from dataloader.core.unsupported import Unsupported
from dataloader.pixels.choosing import choose_kernel
from dataloader.translators.torchvision import pipeline as fusion
from dataloader.translators.torchvision.draws import DirectDraws, PrivateDraws, private_draws
from tests.helpers import needs_lazy_images, resizes_bytes, run_python, slow
from tests.images import noise

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MODES = v1.InterpolationMode
# Elsewhere torchvision resizes uint8 tensors as floats, and the trial images refuse the fusion.
NATIVE = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@pytest.fixture(autouse=True)
def built(needs):
    needs(not isinstance(choose_kernel(), Unsupported), "the C extension")


def usual(t=v1):
    ending = [t.ToTensor()] if t is v1 else [t.ToImage(), t.ToDtype(torch.float32, scale=True)]
    return t.Compose(
        [t.RandomResizedCrop(16), t.RandomHorizontalFlip(), *ending, t.Normalize(MEAN, STD)]
    )


def epochs(kind, dataset, **options):
    torch.manual_seed(5)
    loader = kind(dataset, 4, shuffle=True, **options)
    return [batch for _ in range(2) for batch in loader], torch.get_rng_state(), loader


def compare(dataset, reference=None, **options):
    """Our loader's stats, after checking its batches and what it left of the generator."""
    ours, our_state, loader = epochs(DataLoader, dataset, **options)
    options.pop("backend", None)
    theirs, their_state, _ = epochs(torch.utils.data.DataLoader, reference or dataset, **options)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert [type(batch[0]) for batch in ours] == [type(batch[0]) for batch in theirs]
    assert torch.equal(our_state, their_state)
    with loader:
        return loader.stats()


def random_transform(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def size():
        return pick(int(rng.integers(4, 60)), tuple(rng.integers(4, 60, 2).tolist()))

    def step(last):
        t = v2 if on_tensors else pick(v1, v2)
        modes = [MODES.BILINEAR, MODES.BICUBIC]
        mode = pick(*modes, *([] if on_tensors else [MODES.NEAREST, MODES.LANCZOS, 2]))
        kind = pick("center", "random", "resized", "stretch", *([] if last else ["side", "flip"]))
        if kind == "center":
            return t.CenterCrop(size())
        if kind == "random":
            padding = pick(None, 3, (1, 2), (1, 2, 3, 4))
            fancy = {"fill": pick(0, 7, (1, 2, 3)), "padding_mode": pick("constant", "reflect")}
            fancy = pick({}, fancy, {"padding_mode": pick("edge", "symmetric")})
            return t.RandomCrop(size(), padding, True, **({} if on_tensors else fancy))
        if kind == "resized":
            scale, ratio = pick((0.08, 1.0), (0.9, 1.5)), pick((0.75, 4 / 3), (2, 3), (0.3, 0.5))
            return t.RandomResizedCrop(size(), scale, ratio, mode)
        if kind == "stretch":
            return t.Resize(rng.integers(4, 60, 2).tolist(), mode)
        if kind == "side":
            side = int(rng.integers(20, 60))
            longest = pick(None, side + 5)
            return t.Resize(None if longest and t is v2 and side % 2 else side, mode, longest)
        return t.RandomHorizontalFlip(pick(0.5, 0.1, 1.0))

    on_tensors = NATIVE and rng.random() < 0.3
    geometry = [step(False) for _ in range(rng.integers(3))] + [step(True)]
    ending = pick(
        [v2.ToImage()],
        [v2.ToImage(), v2.ToDtype(pick(torch.float32, torch.float16), scale=True)],
        [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120.0], [60.0])],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)],
        *([] if on_tensors else [[v1.ToTensor()], [v1.ToTensor(), v1.Normalize(0.5, 0.5, True)]]),
    )
    steps = [ending[0], *geometry, *ending[1:]] if on_tensors else geometry + ending
    late = pick([], [], [v1.RandomHorizontalFlip()], [v2.RandomCrop(4)])
    return pick(v1, v2).Compose(steps + late)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 6))])
def test_random_transforms(index, seed):
    rng = np.random.default_rng(seed)
    for round in range(30):
        transform = random_transform(rng)
        plain = ImageListDataset(index, transform=transform)
        cached = ImageListDataset(index, transform=transform, cache="memory")
        stats = compare(cached if round % 3 == 0 else plain, plain, num_workers=int(round == 0))
        assert stats.path == "tuned" or not resizes_bytes(), (stats, transform)


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("backend", ["auto", "process"])
def test_workers_draw_what_torchs_workers_draw(index, t, persistent, backend):
    images = Subset(ImageListDataset(index, transform=usual(t)), [*range(10)] * 3)
    stats = compare(images, num_workers=2, persistent_workers=persistent, backend=backend)
    assert (stats.path, stats.backend) == ("tuned", backend.replace("auto", "thread"))


@pytest.mark.parametrize("use", [float, lambda aspect: round(3000 * aspect)])
@pytest.mark.parametrize("reseed_every", [1, 1000])
def test_private_draws_equal_torchs(use, reseed_every):
    rng, both = np.random.default_rng(0), (private_draws(0), DirectDraws(torch.Generator()))
    assert type(both[0]) is PrivateDraws
    for round, seed in enumerate(rng.integers(2**63, size=1500).tolist()):
        low, high = sorted(rng.uniform(-2, 2, 2).tolist())
        for draws in both if round % reseed_every == 0 else ():
            draws.seed(seed)
        for name, *arguments in [
            ("uniform", low, high),
            ("of_exp_uniform", low, high, use),
            ("below", int(2 ** rng.uniform(0, 25))),
            ("uniform", 1.0, 1.0),
            ("uniform", 1.0, 1 + 2**-22),
            ("uniform", 0.0, 1.0),
        ]:
            assert len({getattr(draws, name)(*arguments) for draws in both}) == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_target_transform_draws_in_between(index, workers):
    images = ImageListDataset(index, None, usual(), lambda label: label + torch.rand(1))
    stats = compare(images, num_workers=workers)
    assert stats.path == "tuned" and stats.backend != "thread"


def test_unfused_draws_never_land_on_threads(index):
    images = ImageListDataset(index, transform=usual())
    flipped = ImageListDataset(index, transform=v1.Compose([v1.RandomPerspective(), usual()]))
    assert compare(ConcatDataset([images, flipped]), num_workers=2).backend == "process"
    collate = torch.utils.data._utils.collate.default_collate
    assert compare(images, num_workers=2, collate_fn=lambda b: collate(b)).backend == "process"


@pytest.fixture
def folder(index):
    """Classes with a photo that EXIF would turn, and 16 bits that Pillow clips."""
    root = index.parent / "classes"
    for name in ("cat", "dog"):
        shutil.copytree(index.parent / "img", root / name)
    exif = Image.Exif()
    exif[274] = 6
    noise(40, 20).save(root / "cat/turned.jpg", exif=exif)
    noise(40, 20).save(root / "cat/turned.png", exif=exif)
    Image.fromarray(np.arange(900, dtype=np.uint16).reshape(30, 30)).save(root / "dog/deep.png")
    return root


@pytest.mark.parametrize("workers", [0, 2])
def test_image_folder_keeps_its_own_semantics(folder, workers):
    stats = compare(datasets.ImageFolder(folder, usual()), num_workers=workers)
    assert (stats.path, stats.backend) == ("tuned", "thread" if workers else "inline")


def test_image_folder_takes_a_preprocess(folder):
    assert compare(datasets.ImageFolder(folder, Preprocess(9))).path == "tuned"


def test_a_bare_list_of_steps_fails_as_with_torch(folder):
    with pytest.raises(TypeError, match="'list' object is not callable"):
        list(DataLoader(datasets.ImageFolder(folder, usual().transforms), 4))


def test_image_folder_raises_its_own_errors(folder):
    (folder / "cat/2.jpg").write_bytes((folder / "cat/2.jpg").read_bytes()[:900])
    with pytest.raises(OSError, match="truncated") as caught:
        list(DataLoader(datasets.ImageFolder(folder, usual()), 4))
    assert type(caught.value) is OSError and "2.jpg" in caught.value.__notes__[0]


def test_other_image_folders_run_as_written(folder):
    class Mine(datasets.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    assert "Mine" in compare(Mine(folder, usual())).detail
    grey = datasets.ImageFolder(folder, usual(), loader=lambda p: Image.new("RGB", (20, 20)))
    assert "own loader" in compare(grey).detail


@pytest.mark.parametrize("workers", [0, 2])
def test_subclasses_that_make_samples_as_before_are_tuned(folder, index, workers):
    class Cats(datasets.ImageFolder):
        def find_classes(self, directory):
            return ["cat"], {"cat": 7}

    class Named(ImageListDataset):
        def describe(self):
            return "mine"

    for images in (Cats(folder, usual()), Named(index, transform=usual())):
        assert compare(images, num_workers=workers).path == "tuned"


@needs_lazy_images
def test_a_subclass_that_adds_a_field_is_fused_in_its_workers(folder, index):
    class Numbered(ImageListDataset):
        def __getitem__(self, row):
            return *super().__getitem__(row), row

    class Indexed(datasets.ImageFolder):
        def __getitem__(self, row):
            return *super().__getitem__(row), row

    for images in (Numbered(index, transform=usual()), Indexed(folder, usual())):
        stats = compare(images, num_workers=2)
        assert stats.fused_share > 0.5 and stats.read_share > 0.5


def test_a_property_is_asked_for_each_sample(folder):
    class Fickle(datasets.ImageFolder):
        transform = property(lambda _: v1.Compose([usual(), v1.Normalize(torch.rand(1), 1)]))
        transform = transform.setter(lambda *_: None)

    assert "computes" in compare(Fickle(folder)).detail


def mix(samples):
    images, labels = default_collate(samples)
    samples[0][0].zero_()
    return [
        images * torch.rand(1),
        labels,
        samples[-1][0],
        int(type(samples[0][0]) is torch.Tensor),
    ]


@pytest.mark.parametrize("t", [v1, v2])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_collate_fn_gets_its_samples_from_the_tuned_path(index, t, workers):
    stats = compare(
        ImageListDataset(index, transform=usual(t)), num_workers=workers, collate_fn=mix
    )
    assert (stats.path, stats.fused_share) == ("tuned", 1)


def test_a_collate_fn_gets_the_types_that_it_would(index):
    def types(samples):
        return [torch.tensor([type(image) is torch.Tensor for image, _ in samples])]

    steps = v2.Compose([v2.ToImage(), v1.RandomHorizontalFlip()])
    assert compare(ImageListDataset(index, transform=steps), collate_fn=types).path == "plain"


def test_a_collate_fn_may_change_the_transform(index):
    def grow(samples):
        crop = torch.utils.data.get_worker_info().dataset.transform.transforms[0]
        crop.size = crop.size[0] + 1, crop.size[1]
        return default_collate(samples)

    images = ImageListDataset(index, transform=usual())
    assert compare(images, num_workers=1, collate_fn=grow).path == "tuned"


def test_a_collate_fn_may_get_images_of_different_sizes(index):
    images = ImageListDataset(index, transform=v1.Compose([v1.Resize(20), v1.ToTensor()]))
    assert compare(images, collate_fn=lambda samples: [x for x, _ in samples]).path == "tuned"


@pytest.mark.parametrize("workers", [0, 2])
def test_concatenations_are_tuned(folder, index, workers):
    centred = v1.Compose([v1.Resize(20), v1.CenterCrop(16), *usual().transforms[2:]])
    cached = ImageListDataset(index, transform=centred, cache="memory")
    inner = ConcatDataset([datasets.ImageFolder(folder, usual()), Subset(cached, [3, -1, 3])])
    both = torch.utils.data.ConcatDataset([inner, ImageListDataset(index, transform=usual())])
    stats = compare(Subset(both, range(2, len(both))), num_workers=workers)
    assert (stats.path, stats.backend) == ("tuned", "thread" if workers else "inline")


@pytest.mark.parametrize("workers", [0, 2])
def test_only_one_part_of_a_concatenation_runs_the_users_code(index, workers):
    parts = [ImageListDataset(index, None, usual(), shift) for shift in (None, lambda n: n + 10)]
    assert compare(ConcatDataset(parts * 2), num_workers=workers).path == "tuned"
    labels = [y for _, y in DataLoader(ConcatDataset(parts), 2, num_workers=workers)]
    assert torch.cat(labels).tolist() == list(range(20))


def test_threads_keep_their_transform_also_with_a_collate_fn(index):
    images, widths = ImageListDataset(index, transform=usual()), []
    for x, _ in DataLoader(images, 1, num_workers=1, backend="thread", collate_fn=mix_nothing):
        images.transform.transforms[0].size = (8, 8)
        widths.append(x.shape[-1])
    assert widths == [16] * 10


def mix_nothing(samples):
    return default_collate(samples)


def test_a_concatenation_of_different_scales_runs_as_written(index):
    unscaled = v1.Compose([v1.Resize((16, 16)), v1.ToTensor()])
    both = ConcatDataset([ImageListDataset(index, transform=each) for each in (usual(), unscaled)])
    assert "differently" in compare(both).detail


def test_an_error_in_a_concatenation_names_its_file(index):
    images = ImageListDataset(index, transform=usual())
    (index.parent / "img/2.jpg").write_bytes(b"")
    with pytest.raises(ImageError, match=r"2\.jpg"):
        list(DataLoader(ConcatDataset([Subset(images, [0, 1]), images]), 4))


@pytest.mark.parametrize("cache", [None, "memory"])
@pytest.mark.parametrize(
    "transform", [v1.Compose([v1.Resize(24), usual()]), Preprocess(9, resize=12, crop="center")]
)
def test_masks_follow_their_images_on_the_tuned_path(index, transform, cache):
    rows = [line.split()[0] for line in index.read_text().splitlines()]
    for number, row in enumerate(rows):
        with Image.open(index.parent / row) as image:
            noise(*image.size, "P", seed=number).save(index.parent / f"mask{number}.png")
    index.write_text("".join(f"{row} mask{number}.png\n" for number, row in enumerate(rows)))
    plain = ImageListDataset(index, transform=transform, label="image")
    images = ImageListDataset(index, transform=transform, label="image", cache=cache)
    stats = compare(images, plain)
    assert (stats.path, stats.cached_share) == ("tuned", 1 if cache else 0)
    torch.testing.assert_close(
        *(list(DataLoader(d, 4, seed=1)) for d in (images, plain)), rtol=0, atol=0
    )


def test_a_subclass_of_image_folder_may_skip_its_constructor():
    class Own(datasets.ImageFolder):
        def __init__(self):
            self.samples = [0, 1]

        def __getitem__(self, index):
            return torch.tensor([index]), index

    assert "Own" in compare(Own()).detail


class MyCrop(v1.CenterCrop):
    pass


def hooked():
    step = v1.CenterCrop(8)
    step.register_forward_hook(lambda _, __, image: image.rotate(90))
    return step


def patched():
    step = v1.CenterCrop(8)
    step.forward = lambda image: image.resize((8, 8))
    return step


SMALL, TENSOR = v1.Resize((8, 8)), v1.ToTensor()


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([SMALL, v1.AugMix(), TENSOR], "step 2 of the transform, AugMix"),
        ([SMALL, v1.RandomApply([MyCrop(8)]), TENSOR], "MyCrop in RandomApply"),
        ([SMALL, TENSOR, v1.ColorJitter(0.4)], "ColorJitter, works on a tensor"),
        ([MyCrop(8), TENSOR], "MyCrop"),
        ([SMALL, lambda image: image, TENSOR], "<lambda>"),
        ([hooked(), TENSOR], "CenterCrop, has hooks"),
        ([patched(), TENSOR], "CenterCrop, has hooks"),
        ([TENSOR, SMALL], "Resize, resizes a tensor"),
        ([v2.ToImage(), v2.Resize((8, 8), antialias=False)], "Resize, resizes a tensor"),
        ([v1.Resize((8, 8), MODES.BOX), TENSOR], "Resize, uses"),
        ([TENSOR, v1.Normalize(MEAN, STD), v1.CenterCrop(60)], "CenterCrop, may pad"),
        ([SMALL, v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True)], "bfloat16"),
        ([SMALL, v2.ToImage(), v2.ToDtype({"others": torch.float32})], "ToDtype"),
    ],
)
def test_anything_else_runs_as_written_and_is_named(index, steps, named):
    stats = compare(ImageListDataset(index, transform=v1.Compose(steps)))
    assert stats.path == "plain" and named in stats.detail


def test_an_override_of_load_image_keeps_its_mode(index):
    class Grey(ImageListDataset):
        def load_image(self, path):
            return Image.open(path).convert("L")

    assert compare(Grey(index, transform=v1.Compose([SMALL, TENSOR]))).path == "plain"


def test_an_unknown_torchvision_costs_speed_not_pixels(index, monkeypatch, untried):
    monkeypatch.setattr(
        v1.functional, "resized_crop", lambda image, *_, **__: image.resize((16, 16))
    )
    assert "trial images" in compare(ImageListDataset(index, transform=usual())).detail


def test_a_changed_step_counts_from_the_next_loop_on(index):
    images = ImageListDataset(index, transform=usual())
    loader = DataLoader(images, 10, num_workers=1)
    for side in (8, 12):
        images.transform.transforms[0].size = (side, side)
        assert next(iter(loader))[0].shape == (10, 3, side, side)


def test_a_change_inside_a_loop_counts_where_it_does_with_torch(folder):
    def sides(kind, workers):
        images = datasets.ImageFolder(folder, usual())
        batches = iter(kind(images, 4, num_workers=workers))
        images.transform = v1.Compose([SMALL, TENSOR])
        first = next(batches)
        images.transform.transforms[0] = v1.Resize((5, 5))
        return [x.shape[3] for x, _ in [first, *batches]]

    for workers in (0, 2):
        assert sides(DataLoader, workers) == sides(torch.utils.data.DataLoader, workers)


def test_a_patched_image_folder_runs_as_written(folder, monkeypatch):
    stock = datasets.ImageFolder.__getitem__
    with_index = functools.wraps(stock)(lambda self, at: (*stock(self, at), at))
    monkeypatch.setattr(datasets.ImageFolder, "__getitem__", with_index)
    assert "replaced" in compare(datasets.ImageFolder(folder, usual())).detail


def test_sizes_may_follow_the_images(index):
    images = ImageListDataset(index, transform=TENSOR)
    assert [x.shape[3] for x, _ in DataLoader(images)] == list(range(30, 60, 3))
    with pytest.raises(RuntimeError, match=r"\(3, 50, 30\).*\(3, 49, 33\).*samples 0 and 1"):
        next(iter(DataLoader(images, 2)))


def test_errors_keep_their_type_and_name_the_line(index):
    images = ImageListDataset(index, transform=v1.Compose([v1.RandomCrop((45, 30)), TENSOR]))
    with pytest.raises(ValueError, match="RandomCrop needs") as caught:
        list(DataLoader(images, 5))
    assert "line 7" in caught.value.__notes__[0]
    (index.parent / "img/2.jpg").unlink()
    with pytest.raises(ImageError, match="line 3"):
        list(DataLoader(images, 5))


def test_version_1_caches_describe_transforms_in_these_words():
    steps = v1.Compose([v1.Resize(9), v1.CenterCrop((8, 6)), v1.RandomCrop(4), SMALL, TENSOR])
    assert fusion.as_pipeline(steps).cache_key == (
        "Resize(size=9, longest=None, filter=2, coarse=False);CenterCrop(size=(6, 8))"
    )


def test_torchvision_is_optional(index):
    done = run_python(f"""
        import sys
        sys.modules["torchvision"] = None
        from dataloader import DataLoader, ImageListDataset

        loader = DataLoader(ImageListDataset({str(index)!r}, transform=lambda image: 1), 5)
        print(len(list(loader)), loader.stats().path)
    """)
    assert done.stdout == "2 plain\n", done.stderr
