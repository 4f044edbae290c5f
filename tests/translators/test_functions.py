"""In a worker, torchvision's functions run on our kernel, and nothing else about them changes."""

import inspect
import io
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as f1
from torchvision.transforms.functional import to_tensor
from torchvision.transforms.v2 import functional as f2

from dataloader.core.extension import native
from tests.fusion.test_lazy_steps import photo
from tests.helpers import PILLOW, examples, resizes_bytes, slow
from tests.images import noise
from tests.in_a_worker import compare, in_a_worker, needs_torchscript

FILTERS = [*InterpolationMode, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC, 2, 3]
PADDING = ["constant", "edge", "reflect", "symmetric", "wrong"]


@pytest.fixture(autouse=True)
def built(needs):
    needs(native is not None, "the C extension")


def factor(rng):
    return rng.choice([0, 1, 2, -0.1, rng.uniform(0, 2), rng.uniform(0, 2), round(rng.random(), 1)])


def numbers(rng):
    count = rng.choice([1, 3, 3, 3, 2])
    return rng.choice([list, tuple])(rng.choice([0, 2, *[rng.random()] * 9]) for _ in range(count))


def resize(f, image, rng):
    sides = [rng.choice([1, 2, 120, rng.randint(3, 260)]) for _ in range(rng.choice([1, 2, 2]))]
    longest = rng.choice([None, None, None, 150])
    return f.resize(image, sides, rng.choice(FILTERS), longest, rng.random() < 0.9)


def pad(f, image, rng):
    sides = [
        rng.choice([0, -2, 130, *[rng.randint(1, 30)] * 6]) for _ in range(rng.choice([1, 2, 4]))
    ]
    return f.pad(image, sides, rng.choice([0, 0, 9, (1, 2, 3)]), rng.choice(PADDING))


def normalize(f, image, rng):
    floats = image.float() if isinstance(image, torch.Tensor) else f1.to_tensor(image)
    return f.normalize(floats, numbers(rng), numbers(rng), rng.random() < 0.1), floats


CALLS = {
    "brightness": lambda f, image, rng: f.adjust_brightness(image, factor(rng)),
    "contrast": lambda f, image, rng: f.adjust_contrast(image, factor(rng)),
    "saturation": lambda f, image, rng: f.adjust_saturation(image, factor(rng)),
    "sharpness": lambda f, image, rng: f.adjust_sharpness(image, factor(rng)),
    "hue": lambda f, image, rng: f.adjust_hue(image, rng.choice([0, 0.5, rng.uniform(-0.6, 0.6)])),
    "autocontrast": lambda f, image, rng: f.autocontrast(image),
    "equalize": lambda f, image, rng: f.equalize(image),
    "grey": lambda f, image, rng: f.rgb_to_grayscale(image, rng.choice([1, 3, 3])),
    "channels": lambda f, image, rng: f2.permute_channels(image, rng.choices(range(3), k=3)),
    "to_tensor": lambda f, image, rng: to_tensor(image),
    "of an array": lambda f, image, rng: to_tensor(np.array(image)[:: rng.choice([1, 2, -1])]),
    "pil_to_tensor": lambda f, image, rng: f.pil_to_tensor(image),
    "to_image": lambda f, image, rng: f2.to_image(image),
    "resize": resize,
    "pad": pad,
    "normalize": normalize,
}
ON_TENSORS = ["saturation", "hue", "resize", "pad", "normalize"]


def random_image(rng):
    mode = rng.choice(["RGB", "RGB", "RGB", "L", "L", "RGBA", "P"])
    size = rng.randint(80, 150), 120
    if rng.random() < 0.3:
        return noise(*size, mode)
    options = rng.choice([{}, {"icc_profile": b"profile"}])
    data = photo(size, mode, "JPEG" if mode in ("L", "RGB") else "PNG", **options)
    image = Image.open(io.BytesIO(data[: rng.choice([None] * 9 + [-500])]))
    return image.convert("RGB") if rng.random() < 0.4 else image


def random_tensor(rng):
    count = rng.choice([1, 1, 2])
    shape = count, rng.choice([1, 3, 3, 3, 4]), rng.choice([120, 127]), rng.randint(80, 150)
    levels = np.random.default_rng(rng.randrange(99)).integers(-60, 316, shape).clip(0, 255)
    tensor = torch.from_numpy(levels.astype(np.uint8))
    if rng.random() < 0.5:
        tensor = tensor.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    if rng.random() < 0.6:
        tensor = tensor[0]
    tensor = tensor[
        ..., rng.choice([0, 0, 7]) :, rng.choice([0, 0, 5]) :: rng.choice([1] * 9 + [2])
    ]
    tensor = tensor[None] if rng.random() < 0.2 else tensor
    return tv_tensors.Image(tensor) if rng.random() < 0.2 else tensor


def served_share(name, make, rounds):
    def call(seed):
        rng = random.Random(seed)
        image = make(rng)
        made = CALLS[name](rng.choice([f1, f2]), image, rng)
        return made, made is image, image

    def gains(seed):
        counts = compare(partial(call, seed), about=seed)
        assert not counts.turned_off
        return counts.gains > counts.read

    return in_a_worker(lambda: sum(map(gains, range(rounds))) / rounds)


@pytest.mark.parametrize("name", CALLS)
def test_on_pil_images(name):
    needs_lazy_images = name in ("pil_to_tensor", "to_image", "resize")
    share = served_share(name, random_image, examples(360))
    assert share > 0.05 or (needs_lazy_images and PILLOW < (11,))


@pytest.mark.parametrize("kernel", ["auto", slow("narrow"), slow("portable")], indirect=True)
@pytest.mark.parametrize("name", ON_TENSORS)
def test_on_tensors_of_any_layout(name, kernel):
    assert served_share(name, random_tensor, examples(900)) > 0.03 * resizes_bytes()


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("f", [f1, f2])
def test_every_colour_of_a_tensor(f):
    colours = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(16, 1024, 1024, 4)[..., :3]

    def check():
        for part in torch.from_numpy(colours).permute(0, 3, 1, 2):
            for call in (
                partial(f.adjust_hue, hue_factor=0.137),
                partial(f.adjust_hue, hue_factor=-1 / 3),
                partial(f.adjust_saturation, saturation_factor=0.7),
            ):
                assert compare(partial(call, part.contiguous())).gains

    in_a_worker(check)


class Subclass(v2.Compose):
    pass


def test_a_subclass_of_compose_gains_with_a_mask_and_boxes():
    moves = [
        v2.RandomZoomOut(fill={Image.Image: (9, 8, 7), "others": 0}),
        v2.RandomHorizontalFlip(),
        v2.Resize((130, 140)),
    ]
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])]
    steps = Subclass([v2.RandomPhotometricDistort(p=0.7), *moves, *floats])
    data = photo()

    def call(seed):
        torch.manual_seed(seed)
        boxes = tv_tensors.BoundingBoxes([[5, 5, 40, 40]], format="XYXY", canvas_size=(120, 150))
        mask = tv_tensors.Mask(torch.randint(9, (120, 150), dtype=torch.uint8))
        return steps(Image.open(io.BytesIO(data)).convert("RGB"), {"boxes": boxes, "mask": mask})

    assert in_a_worker(
        lambda: min(compare(partial(call, seed)).gains for seed in range(20))
    ) >= 3 + (PILLOW >= (11,))


def test_a_function_keeps_its_identity_and_its_signature():
    held = {
        "function": to_tensor,
        "signature": inspect.signature(to_tensor),
        "source": inspect.getsource(to_tensor),
    }

    def check():
        assert compare(lambda: held["function"](pic=noise(100, 100))).gains
        assert pickle.loads(pickle.dumps(f1.to_tensor)) is held["function"]
        assert inspect.signature(f1.to_tensor) == held["signature"]
        assert inspect.getsource(f1.to_tensor) == held["source"]
        compare(lambda: f1.to_tensor(1, 2))

    in_a_worker(check)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda steps, image: torch.jit.script(steps), marks=needs_torchscript),
        pytest.param(
            lambda steps, image: torch.jit.trace(steps, 255 - image), marks=needs_torchscript
        ),
        lambda steps, image: torch.compile(
            steps, backend="eager", fullgraph=torch.__version__ >= "2.9"
        ),
    ],
    ids=["script", "trace", "compile"],
)
def test_torch_can_still_record_them(wrap):
    class Steps(torch.nn.Module):
        def forward(self, image):
            image = f2.adjust_saturation(f1.adjust_saturation(image, 0.7), 1.2)
            return f2.normalize(f2.resize(image, [110, 100], 3).float(), [0.5], [0.2])

    def check():
        image = f1.pil_to_tensor(noise(120, 130))[None]
        assert torch.equal(wrap(Steps(), image)(image), Steps()(image))

    in_a_worker(check)


def test_vmap_still_maps_over_them():
    images = f1.to_tensor(noise(120, 130))[None]
    normalize = torch.vmap(lambda image: f2.normalize(image, [0.5], [0.2]))
    assert in_a_worker(lambda: compare(partial(normalize, images)).gains) == 0


def test_gradients_still_flow_through_normalize():
    def call():
        image = torch.ones(3, 100, 100, requires_grad=True)
        f1.normalize(image, [0.5], [0.25]).sum().backward()
        return image.grad

    assert in_a_worker(lambda: compare(call).gains) == 0


PROCESSORS = {
    "CLIPImageProcessor": {},
    "SiglipImageProcessor": {},
    "ViTImageProcessor": {"do_normalize": False},
    "BitImageProcessor": {"size": {"shortest_edge": 99}, "crop_size": {"height": 97, "width": 98}},
    "DeiTImageProcessor": {"do_resize": False, "crop_size": {"height": 99, "width": 98}},
    "LlavaImageProcessor": {"do_pad": True},
    "Qwen2VLImageProcessor": {},
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_hugging_faces_processors(name):
    process = getattr(pytest.importorskip("transformers"), name)(**PROCESSORS[name])

    def call(seed):
        rng = random.Random(seed)
        images = [random_image(rng) for _ in range(rng.choice([1, 1, 3]))]
        given = images[0] if rng.random() < 0.5 else images
        return process(given, return_tensors=rng.choice(["pt", "pt", "np", None]))

    counted = in_a_worker(
        lambda: [compare(partial(call, seed), seed) for seed in range(examples(180))]
    )
    is_stock = name not in ("LlavaImageProcessor", "Qwen2VLImageProcessor")
    assert any(counts.fused if is_stock else counts.gains > counts.read for counts in counted)
