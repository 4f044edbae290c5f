"""Images in arrays, on their way into the kernel and out of it."""

import numpy as np
import pytest

from dataloader.core.extension import native
from dataloader.pixels.arrays import ImageStack
from dataloader.pixels.choosing import choose_kernel
from dataloader.pixels.images import Pixels, as_image
from dataloader.pixels.output import Output
from dataloader.pixels.plan import Plan
from tests.images import noise

pytestmark = pytest.mark.parametrize("kernel", ["auto", "narrow", "portable"], indirect=True)


def test_any_strides_give_the_arrays_pixels(kernel):
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = np.array([3, *rng.integers(1, 80, 2), rng.choice([1, 3])])
        order = rng.permutation(4)
        steps = rng.choice([1, 1, 1, 2], 4)
        stored = rng.integers(0, 256, (shape * steps)[order], np.uint8)
        array = stored.transpose(np.argsort(order))[tuple(slice(None, None, n) for n in steps)]
        for number, pixels in zip((2, 0), ImageStack.of(array).pixels([2, 0]), strict=True):
            assert as_image(pixels).tobytes() == array[number].tobytes()


def test_any_strides_of_the_output_hold_the_levels(kernel):
    rng = np.random.default_rng(1)
    for _ in range(300):
        image = noise(*rng.integers(1, 80, 2), mode=rng.choice(["L", "RGB"]))
        output = Output.of_bytes(3, planar=rng.random() < 0.3, bgr=rng.random() < 0.5)
        made = choose_kernel().array(image, Plan(image.size, image.mode), output)
        assert np.array_equal(made, output.convert(image))


def test_any_strides_are_normalized_as_numpy_does(kernel):
    rng = np.random.default_rng(2)
    for planar in [True, False] * 30:
        values = rng.normal(size=(2, 3, *rng.integers(2, 40, 2))).astype(np.float32)
        mean, std = rng.uniform(0.1, 2, (2, 3, 1, 1)).astype(np.float32)
        axes = (0, 1, 2, 3) if planar else (0, 2, 3, 1)
        source = np.ascontiguousarray(values.transpose(axes))
        out = np.empty_like(source)
        plane = values[0, 0].size if planar else 1
        native.normalize(source, plane, mean.ravel().tolist(), std.ravel().tolist(), out)
        assert np.array_equal(out, ((values - mean) / std).transpose(axes))


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [
        (1, (2, 2, 3), (6, 3, 1)),
        (-1, (1, 1, 1), (1, 1, 1)),
        (6, (2, 1, 1), (-6, 1, 1)),
        (0, (1, 1, 2), (1, 1, 1)),
        (0, (3, 1, 1), (2**62, 1, 1)),
    ],
)
def test_it_refuses_sizes_that_leave_the_array(kernel, offset, shape, strides):
    with pytest.raises(ValueError, match="outside its array"):
        native.array_pixels(Pixels, bytes(12), (offset,), shape, strides)
