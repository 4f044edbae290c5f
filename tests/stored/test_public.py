"""Each public class has a versioned form of plain values, and its earlier pickles open."""

import copy
import io
import pickle

import pytest
import torch
import yaml

import dataloader
from dataloader import DataLoaderError, ImageListDataset, Preprocess
from dataloader.core import stored
from dataloader.core.stored_classes import HOMES
from tests.helpers import needs_numpy_2, needs_paddle, run_python
from tests.stored import cases, public_cases

each_front = pytest.mark.parametrize(
    "kind", ["public", pytest.param("public-paddle", marks=needs_paddle)]
)
# torch's loader has these too, and frameworks read them.
OF_TORCH = {
    "_DataLoader__initialized", "_DataLoader__multiprocessing_context", "_dataset_kind",
    "_IterableDataset_len_called", "_length", "_num_samples",
}  # fmt: skip


@pytest.fixture
def folder(tmp_path):
    return public_cases.prepare(tmp_path)


def behaviours(objects):
    return {name: public_cases.behaviour(each) for name, each in objects.items()}


def public_classes():
    abstract = {"Dataset", "IterableDataset", "Sampler"}
    found = [getattr(dataloader, name) for name in set(dataloader.__all__) - abstract]
    return {kind for kind in found if isinstance(kind, type) and not issubclass(kind, Exception)}


def of_torch_front():
    kinds = {kind for kind in public_classes() if kind.__module__.startswith("dataloader.torch.")}
    return kinds | {type(dataloader.pad_collate([[1]]))}


def names_in(data):
    found = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Unpickler(io.BytesIO(data)).load()
    return {name for name in found if name.startswith("dataloader.")}


@needs_numpy_2
@each_front
@pytest.mark.parametrize("version", [1, 2])
def test_each_version_opens_and_can_be_stored_again(kind, version, folder):
    expected = behaviours(public_cases.KINDS[kind](folder))
    assert behaviours(cases.load(kind, folder, version)) == expected
    again = pickle.loads(pickle.dumps(cases.load(kind, folder, version)))
    assert behaviours(again) == expected


@each_front
def test_a_pickle_names_no_internal_class(kind, folder):
    objects = public_cases.KINDS[kind](folder)
    objects.pop("functions", None)
    collations = {
        "dataloader.torch.collate.default_collate",
        "dataloader.workers.collate.numpy_collate",
    }
    for_torch_load = {f"{kind.__module__}.{kind.__name__}" for kind in of_torch_front()}
    assert names_in(pickle.dumps(objects)) - collations - for_torch_load == {
        "dataloader.core.stored.new_object",
        "dataloader.core.stored.new_value",
    }


def private_attributes_in(objects):
    named = set()
    to_stored = stored._to_stored

    def watch(attributes, keys):
        state = to_stored(attributes, keys)
        named.update(name for name in state["attributes"] if name.startswith("_"))
        return state

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "_to_stored", watch)
        pickle.dumps(objects)
    return named


@each_front
def test_a_pickle_names_no_private_attribute_of_ours(kind, folder):
    assert private_attributes_in(public_cases.KINDS[kind](folder)) - OF_TORCH <= {"_caption"}


@pytest.mark.parametrize("name", HOMES)
def test_each_name_has_a_home(name):
    if name.startswith("paddle."):
        pytest.importorskip("paddle")
    assert callable(stored._find(name))


def test_each_other_public_class_has_a_name():
    for kind in public_classes() - of_torch_front():
        assert stored._find(kind.__name__) is kind


@pytest.mark.skipif(torch.__version__ < "2.6", reason="its safe unpickler takes fewer objects")
def test_torch_load_opens_the_classes_that_the_user_allows():
    part = dataloader.Subset(dataloader.TensorDataset(torch.arange(4)), [3, 1])
    saved = [part, dataloader.SequentialSampler(part), dataloader.pad_collate([[1], [2, 3]])]
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    with torch.serialization.safe_globals([dataloader.TensorDataset, *map(type, saved)]):
        loaded = torch.load(file, weights_only=True)
    assert list(map(public_cases.behaviour, loaded)) == list(map(public_cases.behaviour, saved))


def test_a_subclass_may_have_attributes_of_likely_names(index):
    class Own(ImageListDataset):
        def __init__(self):
            super().__init__(index, transform=Preprocess(4))
            self._abilities = self._image_files = self._files = self._pipeline = ["mine"]

    expected = dataloader.DataLoader(ImageListDataset(index, transform=Preprocess(4)), 4)
    assert repr(list(dataloader.DataLoader(Own(), 4))) == repr(list(expected))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda value: pickle.loads(pickle.dumps(value, 0)),
        lambda value: yaml.unsafe_load(yaml.dump(value)),
    ],
)
def test_shared_parts_stay_shared(duplicate, index):
    images = ImageListDataset(index, transform=Preprocess(4))
    first, second, paths = duplicate([images, copy.copy(images), images.paths])
    assert first.paths is second.paths is paths is not images.paths
    assert first.transform is second.transform and (first[1][0] == images[1][0]).all()


def test_a_dataset_may_refer_to_itself(index):
    images = ImageListDataset(index)
    images.target_transform = images.parse_line
    loaded = pickle.loads(pickle.dumps(images))
    assert loaded.target_transform.__self__ is loaded


class Slotted(dataloader.Subset):
    __slots__ = ("weight",)


def test_a_subclass_keeps_its_slots():
    part = Slotted(range(5), [3])
    part.weight = 2
    loaded = pickle.loads(pickle.dumps(part))
    assert (loaded.weight, loaded[0]) == (2, 3)


@pytest.mark.parametrize("value", [Preprocess(4), dataloader.Subset(range(3), [1])])
def test_a_later_version_is_refused(value, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", 3)
        data = pickle.dumps(value)
    with pytest.raises(DataLoaderError, match="version 3, and this release reads up to 2"):
        pickle.loads(data)


def test_nothing_else_needs_the_migrations():
    done = run_python("""
        import pickle, sys, types
        sys.modules["dataloader._migrations"] = types.ModuleType("left out")
        from dataloader import Loader, Preprocess
        loader, steps = pickle.loads(pickle.dumps((Loader(range(4), 2), Preprocess(4))))
        assert len(list(loader)) == 2 and repr(steps) == repr(Preprocess(4))
    """)
    assert done.returncode == 0, done.stderr


def test_a_module_that_has_gone_may_be_the_first_import():
    done = run_python("""
        import pickle
        print(pickle.loads(b"cdataloader.vision.cache.places\\nFolder\\n.").__name__)
    """)
    assert done.stdout == "Folder\n", done.stderr
