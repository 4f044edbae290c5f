from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from PIL import Image

from dataloader import DataLoaderError
from dataloader.workers.collate import numpy_collate

Point = namedtuple("Point", "x y")


def test_keeps_the_structure_and_the_dtypes():
    samples = [
        OrderedDict(a=np.full(2, i, np.float32), b=Point(i, i / 2), c=[f"n{i}", True])
        for i in range(3)
    ]
    batch = numpy_collate(samples)
    assert type(batch) is OrderedDict and type(batch["b"]) is Point
    assert batch["a"].dtype == np.float32 and batch["a"].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert batch["b"].x.dtype == np.int64 and batch["b"].y.tolist() == [0, 0.5, 1]
    assert list(batch["c"][0]) == ["n0", "n1", "n2"] and batch["c"][1].dtype == bool


@pytest.mark.parametrize(
    ("samples", "kind", "message"),
    [
        (
            [{"a": np.zeros(2)}, {"a": np.zeros(3)}],
            DataLoaderError,
            r"sample\['a'\].*\(2,\).*\(3,\) at position 1",
        ),
        ([(0, [1]), (0, [1, 2])], DataLoaderError, r"sample\[1\]: its length is 1"),
        ([1, None], DataLoaderError, "its type is number"),
        ([1, "2"], DataLoaderError, "its type is number"),
        ([{"a": 1}, {"b": 1}], KeyError, "missing at position 1"),
        ([(Image.new("L", (1, 1)), 0)], TypeError, r"sample\[0\], which is a PIL.*transform"),
        ([], DataLoaderError, "without samples"),
    ],
)
def test_says_which_field_is_wrong(samples, kind, message):
    with pytest.raises(kind, match=message):
        numpy_collate(samples)
