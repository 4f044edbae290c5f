"""In a worker, other libraries' decoders use our readers, and give what they always did."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
import torchvision
from PIL import ImageFile

from dataloader.core.extension import native
from dataloader.pixels.decoder import Decoder
from tests.fusion.test_lazy_steps import photo
from tests.helpers import examples
from tests.in_a_worker import compare, in_a_worker
from tests.pixels import test_jpeg, test_png

FLAGS = [-1, 0, 1, 1, 1, 2, 3, 4, 17, 129, 256]
MODES = ["UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB", "RGB", "RGB_ALPHA"]


@pytest.fixture(autouse=True)
def built(needs, monkeypatch):
    monkeypatch.setattr(ImageFile, "MAXBLOCK", 1 << 20)  # Optimized noise needs the room.
    needs(native is not None, "the readers")


def random_jpeg(rng):
    kind = rng.integers(8)
    if kind == 0:
        return photo(mode="CMYK") if rng.random() < 0.5 else photo(progressive=True)
    data = test_jpeg.random_file(rng, 260)
    turned = 0xE1, test_jpeg.exif_bytes(int(rng.integers(10)))
    segments = [turned, *test_jpeg.METADATA]
    added = [segments[at] for at in rng.permutation(len(segments))[: rng.integers(3)]]
    data = test_jpeg.with_segments(data, *added)
    return test_jpeg.damage(data, rng, end=rng.choice([300, None])) if kind < 3 else data


def random_png(rng, is_sound):
    if is_sound or rng.random() < 0.5:
        return test_png.encode(
            test_png.random_chunks(rng, any_depth=rng.random() < 0.2, longest=260)
        )
    return test_png.fuzzed_file(rng, rng.choice([0, 1, 1, 1, 2, 3]), longest=260)


def test_opencv_gives_its_own_arrays(tmp_path):
    def check():
        rng, path, served = np.random.default_rng(0), tmp_path / "image", 0
        for round in range(rounds := examples(3000)):
            path.write_bytes(data := random_jpeg(rng) if round % 2 else random_png(rng, False))
            flags = int(rng.choice(FLAGS))
            calls = [
                partial(cv2.imdecode, np.frombuffer(data, np.uint8), flags),
                partial(cv2.imread, str(path), flags=flags),
                partial(cv2.imread, path),
            ]
            served += compare(calls[round % 3], about=round).read
        return served / rounds

    assert in_a_worker(check) > 0.15


def decode_with_torchvision(data, mode, turns):
    mode = torchvision.io.ImageReadMode[mode]
    return torchvision.io.decode_image(data, mode, apply_exif_orientation=turns)


def decode_with_torchcodec(data, mode, turns):
    from torchcodec.decoders import decode_image

    return decode_image(data, mode=mode, output_dtype=torch.uint16 if turns else torch.uint8)


@pytest.mark.parametrize("decode", [decode_with_torchvision, decode_with_torchcodec])
def test_torchs_decoders_give_their_own_tensors(decode):
    if decode is decode_with_torchcodec:
        pytest.importorskip("torchcodec.decoders")

    def check():
        rng, served = np.random.default_rng(1), 0
        for round in range(rounds := examples(2400)):
            # torchvision may crash on a damaged PNG file, and with a palette may write no pixels.
            data = random_jpeg(rng) if round % 2 else random_png(rng, is_sound=True)
            has_palette = not round % 2 and data[25] == 3
            mode = rng.choice(["RGB"] if has_palette else MODES)
            tensor = torch.frombuffer(bytearray(data), dtype=torch.uint8)
            served += compare(partial(decode, tensor, mode, rng.random() < 0.3), about=round).read
        return served / rounds

    assert in_a_worker(check) > 0.1


@pytest.mark.parametrize(
    ("options", "is_read"), [({}, 1), ({"orientation": 6}, 0), ({"mode": "CMYK"}, 0)]
)
def test_files_on_which_the_libraries_differ_are_left_to_them(options, is_read):
    data = np.frombuffer(photo(**options), np.uint8)
    assert (
        in_a_worker(lambda: compare(lambda: cv2.imdecode(data, cv2.IMREAD_COLOR)).read) == is_read
    )


def test_a_png_file_is_not_inflated_for_a_call_that_is_declined(monkeypatch):
    def check():
        decode = partial(cv2.imdecode, np.frombuffer(photo(format="PNG"), np.uint8), 0)
        decode()  # This runs the trial.
        monkeypatch.delattr(Decoder, "open")
        return compare(decode).read

    assert in_a_worker(check) == 0
