import pickle
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from dataloader import ImageError, Loader
from dataloader.vision import ImageList, Preprocess
from tests.helpers import workers
from tests.images import noise

SMALL = Preprocess(8)
RAW = {"dtype": "uint8", "layout": "hwc"}


def pillow(path):
    with Image.open(path) as image:
        return image.convert("RGB")


def one_batch(images, **options):
    (batch,) = Loader(images, len(images), **options)
    return batch


def test_without_a_transform_a_sample_is_an_rgb_image_and_a_label(index):
    images = pickle.loads(pickle.dumps(ImageList(index)))
    assert len(images) == 10 and images.targets.tolist() == list(range(10))
    for number, (image, label) in enumerate(images):
        assert image.mode == "RGB" and np.array_equal(image, pillow(images.paths[number]))
        assert type(label) is int and label == number
    assert images[-1][1] == 9


@pytest.mark.parametrize("num_workers", [0, 2])
def test_the_main_job_equals_plain_code(kernel, index, num_workers):
    images = ImageList(index, transform=Preprocess(224, interpolation="lanczos", channels="bgr"))
    keys = list(range(10)) * 8  # more than one call of the kernel takes
    loader = Loader(images, 80, sampler=keys, num_workers=num_workers)
    ((x, y),) = loader
    resized = [pillow(path).resize((224, 224), Image.Resampling.LANCZOS) for path in images.paths]
    expected = np.float32(resized).transpose(0, 3, 1, 2)[:, ::-1] / 255
    assert x.dtype == np.float32 and np.array_equal(x, expected[keys])
    assert y.dtype == np.int64 and y.tolist() == keys
    assert loader.stats().path == ("plain" if kernel == "pillow" else "tuned")
    assert kernel == "auto" or kernel in str(loader.stats())


@pytest.mark.parametrize(
    "options",
    [
        {"channels": "gray"},
        {"resize": 20},
        {"size": 60, "crop": "center"},
        {"resize": 20, "crop": "center"},
    ],
)
def test_steps_that_need_pillow_work_on_the_tuned_path(index, options):
    transform = Preprocess(**{"size": 16, **options})
    images = ImageList(index, transform=transform)
    assert np.array_equal(one_batch(images)[0], [transform(pillow(path)) for path in images.paths])


def test_changed_targets_and_transforms_are_used(index):
    images = ImageList(index, transform=SMALL, target_transform=lambda label: {"twice": 2 * label})
    with Loader(images, 10, num_workers=1, backend="thread", persistent_workers=True) as loader:
        assert next(iter(loader))[1]["twice"].tolist() == list(range(0, 20, 2))
        images.targets, images.transform = [1] * 10, Preprocess(5)
        x, y = next(iter(loader))
    assert x.shape == (10, 3, 5, 5) and y["twice"].tolist() == [2] * 10


def test_load_image_can_be_overridden_even_to_refill_one_image(kernel, index):
    frame = Image.new("L", (4, 4))

    class Drawn(ImageList):
        def load_image(self, path):
            frame.paste(self.paths.index(path), (0, 0, 4, 4))
            return frame

    x, _ = one_batch(Drawn(index, transform=Preprocess(4, **RAW)))
    assert x[:, 0, 0, 0].tolist() == list(range(10))


def test_other_overrides_run_as_written(index):
    class Relabelled(ImageList):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], -1

    class Blank(Preprocess):
        def __call__(self, image):
            return super().__call__(image) * 0

    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            return getattr(self.inner, name)

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return 5

    assert one_batch(Relabelled(index, transform=SMALL))[1].tolist() == [-1] * 10
    assert not one_batch(ImageList(index, transform=Blank(8)))[0].any()
    assert one_batch(Wrapper(ImageList(index, transform=SMALL))).tolist() == [5]
    assert one_batch(ImageList(index, transform=SMALL), collate_fn=len) == 10
    assert "Relabelled overrides" in Loader(Relabelled(index, transform=SMALL)).stats().detail


@pytest.mark.parametrize("transform", [SMALL, np.asarray])
@pytest.mark.parametrize("name", ["1.png", "2.jpg"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "no such file.*root="),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(b"<html>"), "cannot identify"),
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "[Tt]runcated"),
    ],
)
def test_a_bad_file_names_the_index_the_line_and_the_path(index, transform, name, damage, cause):
    path, line = index.parent / "img" / name, int(name[0]) + 1
    damage(path)
    with pytest.raises(ImageError, match=cause) as caught:
        one_batch(ImageList(index, transform=transform), num_workers=2)
    error = caught.value
    assert str(error).startswith(f"{index}, line {line}: cannot load {path}: ")
    assert (error.index_file, error.line, error.path) == (str(index), line, str(path))
    assert error.__notes__ == [f"Raised while loading sample {line - 1} of ImageList."]
    assert workers() == []


def test_a_transforms_error_keeps_its_type_and_names_the_image(index):
    with pytest.raises(ZeroDivisionError) as caught:
        ImageList(index, transform=lambda _: 1 / 0)[3]
    path = index.parent / "img/3.png"
    assert caught.value.__notes__ == [f"The image is {path} ({index}, line 4)."]


def test_an_index_out_of_range(index):
    with pytest.raises(IndexError, match="row 10 is out of range"):
        list(Loader(ImageList(index, transform=SMALL), sampler=[10]))


def both_paths(folder, name, size, **options):
    (folder / "one.txt").write_text(f"{name} 0")
    tuned = one_batch(ImageList(folder / "one.txt", transform=Preprocess(size, **RAW), **options))
    assert np.array_equal(tuned[0][0], ImageList(folder / "one.txt", **options)[0][0])
    return tuned[0][0]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    noise(6, 4).save(tmp_path / name, exif=exif)
    stored = np.asarray(pillow(tmp_path / name))
    assert np.array_equal(both_paths(tmp_path, name, (6, 4)), np.rot90(stored, -1))
    assert np.array_equal(both_paths(tmp_path, name, (4, 6), exif=False), stored)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_beside_a_malformed_tag(tmp_path, orientation):
    turn = struct.pack("<HHIHH", 274, 3, 1, orientation, 0)
    text_for_a_number = struct.pack("<HHI4s", 282, 2, 3, b"72")
    for name, tags in (("good.png", [turn]), ("odd.png", [turn, text_for_a_number])):
        block = b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + b"".join(tags) + bytes(4)
        noise(6, 4).save(tmp_path / name, exif=block)
    with Image.open(tmp_path / "good.png") as image:
        expected = ImageOps.exif_transpose(image)
    assert np.array_equal(both_paths(tmp_path, "odd.png", expected.size[::-1]), expected)
    assert ImageOps.exif_transpose(ImageList(tmp_path / "one.txt")[0][0]).size == expected.size


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.array([[0, 257, 32896, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert both_paths(tmp_path, "a.png", (1, 4))[0, :, 0].tolist() == [0, 1, 128, 255]


def test_a_palette_with_transparency_loads_without_a_warning(tmp_path):
    image = noise(6, 4, "P")
    image.save(tmp_path / "a.png", transparency=bytes(range(100)))
    assert np.array_equal(both_paths(tmp_path, "a.png", (4, 6), alpha="drop"), image.convert("RGB"))
