"""A hit cannot be told from a fresh decode, for each decoder and its flags."""

import inspect
import io
import pickle
import random
import tarfile
import threading
import warnings
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import pytest
import torch
from PIL import GifImagePlugin, Image, ImageFile
from torchvision import io as torchvision_io

from dataloader.storage import folder
from tests.caching.helpers import (
    FORMATS,
    encoded,
    in_a_batch,
    new_access,
    pixels_of,
    random_file,
    settled,
    write_photos,
)
from tests.fusion.test_lazy_image import story
from tests.helpers import examples, needs_lazy_images, slow
from tests.images import noise

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
SEEDS = [0, *map(slow, range(1, 5))]
OF_TORCH = ("JPEG", "JPEG", "PNG", "PNG", "WEBP", "GIF")


@pytest.fixture
def access(tmp_path):
    return new_access(tmp_path / "cache")


@pytest.fixture
def no_tick(monkeypatch):
    """Each file is written once, under a name of its own."""
    monkeypatch.setattr(folder, "_TICK", 0)


def attributes(data):
    """All that Pillow leaves in an image that it has loaded."""
    image = Image.open(io.BytesIO(data))
    image.load()
    plain = bool | int | str | bytes | tuple | dict | None
    names = ["info", "_text", "private_chunks", "tile", "filename", "n_frames", "custom_mimetype"]
    found = {name: repr(getattr(image, name, None)) for name in names}
    kinds = {name: isinstance(vars(image).get(name), plain) for name in ("fp", "png")}
    return type(image), found, kinds, dict(image.getexif()), image.getpalette(), image.tobytes()


def result_of(call):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return call()
        except Exception as error:
            return type(error), str(error).partition("0x")[0]


@needs_lazy_images
@pytest.mark.parametrize("seed", SEEDS)
def test_pillow_with_any_calls_on_any_file(seed, access, tmp_path):
    hits = dict.fromkeys(FORMATS, 0)
    errors = 0
    for number in range(seed * 10**6, seed * 10**6 + examples(900)):
        format = list(FORMATS)[number % len(FORMATS)]
        data = random_file(random.Random(number), [format])
        path = tmp_path / str(number)
        path.write_bytes(data)
        # A later story meets what an earlier one has stored for other calls.
        for calls in (number, number, number + 1, number + 2):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(folder, "_TICK", 0)
                expected, _ = story(Image.open, data, path, calls, patch)
                with in_a_batch(access) as counts:
                    found, _ = story(Image.open, data, path, calls, patch)
            for step, expected_step in zip(found, expected, strict=True):
                assert step == expected_step, (number, calls, [each[0] for each in expected])
            hits[format] += counts.hits
            errors += "OSError" in repr(expected)
        expected = result_of(partial(attributes, data))
        with in_a_batch(access):
            assert [result_of(partial(attributes, data)) for _ in range(2)] == [expected] * 2, (
                number
            )
    assert errors and not hits.pop("BMP") and all(hits.values()), hits


class Facts(NamedTuple):
    layout: tuple
    pixels: bytes


def array_facts(call):
    """Describe a result, and then spoil it, as a caller may."""
    found = result_of(call)
    if isinstance(found, np.ndarray):
        layout = type(found), found.dtype, found.shape, found.strides, str(found.flags)
        facts = Facts(layout, found.tobytes())
        found.fill(7)
        return facts
    if isinstance(found, torch.Tensor):
        layout = type(found), found.dtype, found.shape, found.stride(), found.storage_offset()
        facts = Facts(layout, found.clone().numpy().tobytes())
        found.zero_()
        return facts
    return found


def compare(access, call, data):
    """Return the number of hits."""
    expected = array_facts(call)
    with in_a_batch(access) as counts:
        for _ in range(3):
            hits = counts.hits
            found = array_facts(call)
            if counts.hits > hits or not isinstance(expected, Facts):
                assert found == expected, (call, data[:20])
            else:  # With some damage, a decoder leaves memory unwritten.
                assert found.layout == expected.layout
                expected = found
    return counts.hits


@pytest.mark.parametrize("seed", SEEDS)
def test_opencv_with_any_flags_on_any_file(seed, access, tmp_path, no_tick):
    flags = sorted({getattr(cv2, name) for name in dir(cv2) if name.startswith("IMREAD_")})
    rng = random.Random(seed)
    hits = failures = 0
    for number in range(count := examples(600)):
        data = random_file(rng, ("JPEG", "JPEG", "PNG", "PNG", "WEBP", "TIFF", "BMP"))
        if b"acTL" in data and cv2.__version__.startswith("4.11."):
            continue  # That release itself crashes on some animated PNG files.
        path = tmp_path / str(number)
        path.write_bytes(data)
        row = np.frombuffer(data, np.uint8)
        for flag in (*rng.sample(flags, 2), rng.choice(flags) | cv2.IMREAD_IGNORE_ORIENTATION):
            calls = [
                lambda: cv2.imread(str(path)),  # noqa: B023
                lambda: cv2.imread(filename=path, flags=flag),  # noqa: B023
                lambda: cv2.imdecode(row, flag),  # noqa: B023
                lambda: cv2.imdecode(row[:, None], flags=flag),  # noqa: B023
            ]
            hits += compare(access, rng.choice(calls), data)
        failures += result_of(partial(cv2.imread, str(path))) is None
    assert hits > count and failures


def test_opencv_with_other_arguments(access, tmp_path):
    (path,) = write_photos(tmp_path, 1)
    row = np.fromfile(path, np.uint8)
    calls = [
        lambda: cv2.imread(str(tmp_path / "missing.jpg")),
        lambda: cv2.imread(str(tmp_path)),
        lambda: cv2.imread("a\0b"),
        lambda: cv2.imread(path, 1.0),
        lambda: cv2.imread(path, 1, flags=1),
        lambda: cv2.imread(path, np.zeros((64, 96, 3), np.uint8), 1),
        lambda: cv2.imread(),
        lambda: cv2.imdecode(row),
        lambda: cv2.imdecode(row[:0], 1),
        lambda: cv2.imdecode(row[::2], 1),
        lambda: cv2.imdecode(row.tobytes(), 1),
    ]
    assert compare(access, lambda: cv2.imread(path, 1), b"") == 2
    assert compare(access, lambda: cv2.imdecode(row, 1), b"") == 2
    assert [compare(access, call, b"") for call in calls] == [0] * len(calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_torchvision_with_any_mode_on_any_file(seed, access, tmp_path):
    names = ["decode_jpeg", "decode_png", "decode_webp", "decode_gif"]
    rng = random.Random(seed)
    hits = 0
    for _ in range(count := examples(600)):
        data = random_file(rng, OF_TORCH, always_sound=["PNG"])  # torchvision crashes on others.
        path = tmp_path / "image"
        path.write_bytes(data)
        row = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        for _ in range(2):
            mode = rng.choice(list(torchvision_io.ImageReadMode))
            if b"PLTE" in data and "ALPHA" in mode.name:  # torchvision leaves memory unwritten.
                continue
            turns = {"apply_exif_orientation": rng.random() < 0.5}
            named = getattr(torchvision_io, rng.choice(names), torchvision_io.decode_png)
            calls = [
                partial(torchvision_io.read_image, str(path), mode, **turns),
                partial(torchvision_io.decode_image, row, mode, **turns),
                partial(named, row),
            ]
            hits += compare(access, rng.choice(calls), data)
    assert hits > count / 2


@pytest.mark.parametrize("seed", SEEDS)
def test_torchcodec_with_any_mode_on_any_file(seed, access, tmp_path):
    decoders = pytest.importorskip("torchcodec.decoders")
    rng = random.Random(seed)
    hits = 0
    for _ in range(count := examples(600)):
        data = random_file(rng, (*OF_TORCH, *{"AVIF"} & FORMATS.keys()))
        path = tmp_path / "image"
        path.write_bytes(data)
        for _ in range(2):
            options = {
                "mode": rng.choice(list(decoders.ImageReadMode)),
                "output_dtype": rng.choice([torch.uint8, torch.uint16, "auto"]),
            }
            call = partial(decoders.decode_image, rng.choice([data, path]), **options)
            hits += compare(access, call, data)
    assert hits > count


def test_each_decoder_has_its_own_pixels(access, tmp_path):
    """OpenCV turns a photo upright and gives BGR, and Pillow does neither."""
    exif = Image.Exif()
    exif[274] = 6
    (path,) = write_photos(tmp_path, 1, exif=exif)
    calls = [
        lambda: cv2.imread(path),
        partial(pixels_of, path),
        partial(torchvision_io.read_image, path),
    ]
    expected = list(map(array_facts, calls))
    with in_a_batch(access):
        assert [list(map(array_facts, calls)) for _ in range(2)] == [expected] * 2


@needs_lazy_images
def test_pillows_sources(access, tmp_path):
    (path,) = write_photos(tmp_path, 1, suffix="webp")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(path, "member")
    expected = pixels_of(path)
    with tarfile.open(tmp_path / "a.tar") as archive, open(path, "rb", 0) as raw:
        for _ in range(2):
            with in_a_batch(access) as counts, open(path, "rb") as buffered:
                sources = [path, raw, buffered, archive.extractfile("member")]
                assert all(np.array_equal(pixels_of(each), expected) for each in sources)
                assert not buffered.closed
    assert counts.hits == counts.looked_up == 4


@needs_lazy_images
@pytest.mark.parametrize("format", ["WEBP", "PNG"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_source_that_changes_between_open_and_load_leaves_nothing_wrong(
    format, in_memory, access, tmp_path
):
    old, new = (encoded(noise(64, 64, seed=seed), format) for seed in range(2))
    path = tmp_path / "image"
    path.write_bytes(old)
    settled(path)
    with in_a_batch(access), io.BytesIO(old) if in_memory else open(path, "rb") as file:
        image = Image.open(file)
        if in_memory:
            file.__init__(new)
        path.write_bytes(new)
        settled(path)
        result_of(image.tobytes)
    expected = pixels_of(io.BytesIO(new))
    with in_a_batch(access), open(path, "rb") as file:
        assert np.array_equal(pixels_of(io.BytesIO(new) if in_memory else file), expected)


@needs_lazy_images
def test_an_image_may_be_saved_over_its_own_file(access, tmp_path):
    """The cache has only the small form, so the file is needed after it has been emptied."""
    (path,) = write_photos(tmp_path, 1, suffix="png")
    expected = pixels_of(path)
    with in_a_batch(access):
        Image.open(path).resize((40, 40)).tobytes()
    with in_a_batch(access) as counts:
        image = Image.open(path).convert("RGB")
        assert counts.hits == 1
        with open(path, "wb") as file:
            image.save(file, "PNG")
    assert np.array_equal(pixels_of(path), expected)


@needs_lazy_images
def test_pillows_settings_are_in_the_key(access, monkeypatch):
    cut = encoded(noise(64, 64))[:-2000]
    gif = encoded(noise(64, 64, "P"), "GIF")
    with in_a_batch(access):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        pixels_of(io.BytesIO(cut))
        pixels_of(io.BytesIO(gif))
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
        with pytest.raises(OSError, match="truncated"):
            pixels_of(io.BytesIO(cut))
        pixels_of(io.BytesIO(gif))
        strategy = GifImagePlugin.LoadingStrategy.RGB_ALWAYS
        monkeypatch.setattr(GifImagePlugin, "LOADING_STRATEGY", strategy)
        image = Image.open(io.BytesIO(gif))
        image.load()
        assert image.mode == "RGB"


@needs_lazy_images
def test_what_load_returns_outlives_the_image(access):
    data = encoded(noise(64, 64))
    expected = noise(64, 64).getpixel((3, 4))
    for _ in range(2):
        with in_a_batch(access):
            closed, shrunk, drawn = (Image.open(io.BytesIO(data)) for _ in range(3))
            pixels = [image.load() for image in (closed, shrunk, drawn)]
            closed.close()
            shrunk.thumbnail((8, 8))
            assert [each[3, 4] for each in pixels] == [expected] * 3
            pixels[2][0, 0] = (1, 2, 3)
            assert drawn.crop((0, 0, 1, 1)).tobytes() == b"\1\2\3"


def test_other_threads_and_later_code_do_not_use_the_cache(access, tmp_path):
    (path,) = write_photos(tmp_path, 1)
    imread = cv2.imread

    def read():
        return cv2.imread(path), pixels_of(path), torchvision_io.read_image(path)

    with in_a_batch(access):
        thread = threading.Thread(target=read)
        thread.start()
        thread.join()
    read()
    assert access.store.used_bytes() == 0
    assert cv2.imread is imread


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_stand_ins_pass_for_the_originals(access, tmp_path):
    (path,) = write_photos(tmp_path, 1)
    row = torchvision_io.read_file(path)
    expected = torchvision_io.decode_jpeg(row)
    signatures = list(map(inspect.signature, (ImageFile.ImageFile, Image.Image.save)))
    with in_a_batch(access) as counts:
        assert pickle.loads(pickle.dumps(cv2.imread)) is cv2.imread
        assert list(map(inspect.signature, (ImageFile.ImageFile, Image.Image.save))) == signatures
        torchvision_io.decode_jpeg(row)
        if not hasattr(torch.jit, "script"):  # torch 2.16 has no TorchScript.
            return
        scripted = torch.jit.script(torchvision_io.decode_jpeg)
        traced = torch.jit.trace(
            lambda data: torchvision_io.decode_jpeg(data), row, check_trace=False
        )
        assert torch.equal(scripted(row), expected)
        assert "decode_jpeg" in str(traced.graph) and not counts.hits


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_stand_ins_under_torch_compile(access, tmp_path):
    (path,) = write_photos(tmp_path, 1)

    def load():
        arrays = [pixels_of(path), cv2.imread(path)]
        return sum(map(torch.from_numpy, arrays))

    expected = load()
    compiled = torch.compile(load, backend="eager")
    with in_a_batch(access):
        assert all(torch.equal(compiled(), expected) for _ in range(3))
