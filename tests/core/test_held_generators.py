"""Generators that a dataset or its transforms hold."""

import copy
import random
import types
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

import dataloader
from dataloader import ConcatDataset, DataLoader, ImageListDataset, Loader, Preprocess, Subset
from dataloader.core import references
from dataloader.core.held import find_generators
from tests.helpers import Made, slow, values

KINDS = {
    "random": lambda: random.Random(0),
    "Generator": lambda: np.random.default_rng(0),
    "Philox": lambda: np.random.Generator(np.random.Philox(0)),
    "RandomState": lambda: np.random.RandomState(0),
    "RandomState on PCG64": lambda: np.random.RandomState(np.random.PCG64(0)),
    "torch": lambda: torch.Generator().manual_seed(0),
}
MODULE_RNG = random.Random(0)


def draw(rng, *_):
    is_torch = isinstance(rng, torch.Generator)
    return torch.rand(1, generator=rng).item() if is_torch else rng.random()


class Noise:
    def __init__(self, rng):
        self.rng = rng

    def __call__(self, sample):
        return draw(self.rng)


@dataclass(slots=True)
class Slotted:
    rng: object

    def __call__(self, sample):
        return draw(self.rng)


def on_the_class(rng):
    return type("Shared", (), {"R": rng, "__call__": lambda self, sample: draw(self.R)})()


HOLDERS = {
    "attribute": Noise,
    "slot": Slotted,
    "class": on_the_class,
    "closure": lambda rng: lambda sample: draw(rng),
    "default": lambda rng: lambda sample, rng=rng: draw(rng),
    "partial": lambda rng: partial(draw, rng),
    "method": lambda rng: Noise(rng).__call__,
    "dict": lambda rng: partial(lambda steps, x: steps["train"][0](x), {"train": [Noise(rng)]}),
    "global": lambda rng: lambda sample: MODULE_RNG.random(),
}


class Augmented:
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(index)


def drawn(loader, epochs=2):
    with loader:
        return [x for _ in range(epochs) for batch in values(loader) for x in batch]


def assert_seeded(make, count=16, **options):
    alone = drawn(DataLoader(make(), 2, seed=1, **options))
    assert len(set(alone)) == count
    for persistent in (False, True):
        workers = {"num_workers": 2, "persistent_workers": persistent}
        assert drawn(DataLoader(make(), 2, seed=1, **workers, **options)) == alone
    assert not set(alone) & set(drawn(DataLoader(make(), 2, seed=2, **options)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("own", [False, True])
def test_each_kind_is_seeded(kind, own):
    def make():
        rng = KINDS[kind]()
        return Made(8, partial(draw, rng)) if own else Augmented(Noise(rng))

    assert_seeded(make)


@pytest.mark.parametrize("holder", HOLDERS)
def test_wherever_it_is_held(holder):
    assert_seeded(lambda: Augmented(HOLDERS[holder](random.Random(0))))


def test_in_wrappers_batches_and_collation():
    class Batched(Augmented):
        def __getitems__(self, keys):
            return list(map(self.transform, keys))

    def parts():
        return ConcatDataset([Subset(Augmented(Noise(random.Random(0))), [0]) for _ in range(300)])

    assert_seeded(lambda: Subset(parts(), range(292, 300)))
    assert_seeded(lambda: Batched(Noise(random.Random(0))))
    noise = Noise(random.Random(0))
    assert_seeded(lambda: range(8), 8, collate_fn=lambda batch: np.array([noise(batch)]))


def test_a_target_transform_on_the_tuned_path(index):
    def labels(**options):
        images = ImageListDataset(index, None, Preprocess(4), Noise(random.Random(0)))
        return [y.tolist() for _, y in DataLoader(images, 5, seed=0, **options)]

    assert labels() == labels(num_workers=2) and len({*labels()[0], *labels()[1]}) == 10


@pytest.mark.parametrize("method", [slow("spawn")])
def test_in_workers_that_are_not_forked(method):
    made = {"num_workers": 1, "multiprocessing_context": method}
    rng = random.Random(0)
    dataset = Made(4, lambda index: rng.random())
    assert drawn(Loader(dataset, seed=0, **made), 1) == drawn(Loader(dataset, seed=0), 1)


def test_two_generators_draw_apart_and_get_their_states_back():
    first, second = random.Random(0), random.Random(1)
    pairs = drawn(Loader(Made(4, lambda _: np.array([first.random(), second.random()])), seed=0))
    assert len(np.unique(pairs)) == 16
    assert [first.random(), second.random()] == [random.Random(n).random() for n in (0, 1)]


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("is_stream", [False, True])
def test_generators_that_are_seeded_alike_stay_in_step(seed, is_stream):
    def pair(_=None):
        return np.array([of_image(0), of_mask(0)])

    of_image, of_mask = Noise(random.Random(7)), Noise(random.Random(7))
    stream = type("Pairs", (), {"__iter__": lambda _: map(pair, range(4))})()
    pairs = drawn(Loader(stream if is_stream else Made(8, pair), num_workers=2, seed=seed))
    assert all(image == mask for image, mask in pairs) and len(np.unique(pairs)) == 16


def test_so_do_those_of_two_loaders_that_run_side_by_side():
    def loader(transform):
        return DataLoader(Augmented(transform), 2, num_workers=2)

    def pairs(first, second):
        return [values(pair) for _ in range(2) for pair in zip(first, second, strict=True)]

    alike = pairs(loader(Noise(random.Random(7))), loader(Noise(random.Random(7))))
    assert all(a == b for a, b in alike) and len(np.unique(alike)) == 16
    shared = Noise(random.Random(7))
    assert len(np.unique(pairs(loader(shared), loader(shared)))) == 32


class LateSplit:
    def __init__(self):
        self.rng, self.rows = np.random.default_rng(42), None

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if self.rows is None:
            self.rows = self.rng.permutation(100)[:8]
        return self.rows[index]


@pytest.mark.parametrize("seed", [None, 5])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_split_that_is_made_on_first_use_stays(seed, workers):
    split = np.random.default_rng(42).permutation(100)[:8].tolist()
    assert drawn(Loader(LateSplit(), 2, num_workers=workers, seed=seed)) == split * 2


@pytest.mark.parametrize("workers", [0, 2])
def test_several_such_splits_in_a_wrapper_of_the_users(workers):
    parts, split = [LateSplit(), LateSplit()], LateSplit()
    both = Made(16, lambda index: parts[index // 8][index % 8])
    assert drawn(Loader(both, 3, num_workers=workers, seed=1)) == [split[i] for i in range(8)] * 4


@pytest.mark.filterwarnings("ignore:skipped sample")
def test_samples_that_fail_by_chance_are_the_same_with_any_workers():
    rng = random.Random(1)
    data = Made(30, lambda index: index // (rng.random() > 0.3))
    found = [drawn(Loader(data, num_workers=n, on_error="skip", seed=0), 1) for n in (0, 2)]
    assert found[0] == found[1] and 10 < len(found[0]) < 30


def test_annotations_do_not_hide_a_generator():
    def make():
        dataset = Augmented(partial(lambda steps, x: steps[0][0](x), [[Noise(random.Random(0))]]))
        notes = {i: [{"box": [i, 1, 2, 3], "id": i} for _ in range(20)] for i in range(200)}
        vars(dataset).update(
            notes=notes, more=copy.deepcopy(notes), transform=vars(dataset).pop("transform")
        )
        return dataset

    assert_seeded(make)


def test_a_generator_in_a_module_of_the_users():
    module = types.ModuleType("augmentations")
    module.rng = random.Random(0)
    assert_seeded(lambda: Augmented(eval("lambda _: own.rng.random()", {"own": module})))


def test_a_generator_that_no_sample_uses_costs_no_second_load():
    loaded, unused = [], random.Random(0)
    list(Loader(Made(3, lambda i: loaded.append(i) or (unused and i)), seed=0))
    assert loaded == [0, 1, 2]


class Stream:
    def __init__(self):
        self.rng, self.transform = random.Random(0), Noise(random.Random(0))

    def __iter__(self):
        rows, info = self.rng.sample(range(8), 8), dataloader.get_worker_info()
        return (row + self.transform(row) for row in rows[info.id :: info.num_workers])


def test_a_stream_keeps_its_shards_and_gets_new_augmentation():
    first = drawn(Loader(Stream(), num_workers=2, seed=0))
    assert sorted(map(int, first)) == sorted([*range(8)] * 2)
    assert len({round(x % 1, 9) for x in first}) == 16
    assert first == drawn(Loader(Stream(), num_workers=2, seed=0))


def seed_globals(worker):
    np.random.seed(torch.initial_seed() % 2**32)


def repeatable(make, epochs=2, **options):
    found = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        found.append(drawn(DataLoader(make(), 2, **options), epochs))
    assert found[0] == found[1] != found[2]
    return found[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 1},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 2, "worker_init_fn": seed_globals},
    ],
)
def test_without_seed_each_worker_and_epoch_has_its_own_numbers(kind, options):
    assert len(set(repeatable(lambda: Augmented(Noise(KINDS[kind]())), **options))) == 16


@pytest.mark.parametrize("holder", HOLDERS)
def test_without_seed_wherever_it_is_held(holder):
    def make():
        return Augmented(HOLDERS[holder](random.Random()))

    assert len(set(repeatable(make, num_workers=2))) == 16


def test_without_seed_in_parts_collation_and_labels(index):
    def parts():
        return ConcatDataset([Subset(Augmented(Noise(random.Random(n))), [0]) for n in range(40)])

    assert len(set(repeatable(parts, num_workers=2))) == 80
    noise = Noise(random.Random(0))
    collate = {"collate_fn": lambda batch: np.array([noise(batch)]), "num_workers": 2}
    assert len(set(repeatable(lambda: range(8), **collate))) == 8
    images = ImageListDataset(index, None, Preprocess(4), noise)
    loader = DataLoader(images, 5, num_workers=2)
    assert len({y for _ in range(2) for _, labels in loader for y in labels.tolist()}) == 20
    assert loader.stats().path == "tuned"


def test_albumentations(index):
    a = pytest.importorskip("albumentations")
    images = ImageListDataset(index, transform=a.Compose([a.RandomCrop(8, 8)], seed=1))
    loader = DataLoader(Subset(images, [1] * 8), 4, num_workers=2)
    assert len({x.numpy().tobytes() for _ in range(2) for x, _ in loader}) == 4


def as_with_torch(make, **options):
    def epochs(kind):
        torch.manual_seed(0)
        loader = kind(make(), 2, **options)
        return values(loader) + values(loader)

    assert epochs(DataLoader) == epochs(torch.utils.data.DataLoader)


def seed_own(worker):
    info = torch.utils.data.get_worker_info()
    info.dataset.transform.rng.seed(info.seed)


def make_own(worker):
    torch.utils.data.get_worker_info().dataset.transform.rng = random.Random(worker)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1, "persistent_workers": True},
        {"num_workers": 2, "worker_init_fn": seed_own},
        {"num_workers": 2, "worker_init_fn": make_own},
    ],
)
def test_where_nothing_repeats_by_accident_the_numbers_are_torchs(options):
    as_with_torch(lambda: Augmented(Noise(random.Random(0))), **options)


def test_a_new_lone_persistent_worker_does_not_repeat_the_last():
    dataset = Augmented(Noise(random.Random(0)))
    options = {"num_workers": 1, "persistent_workers": True}
    assert len({x for _ in range(2) for x in drawn(DataLoader(dataset, **options), 1)}) == 16


def test_the_second_load_leaves_the_global_generators_as_torch_has_them():
    def make():
        idle = random.Random(0)
        return Made(8, lambda _: 0 * idle.random() + torch.rand(()).item() + random.random())

    as_with_torch(make, num_workers=2)


class MadeOnFirstUse:
    rng = None

    def __init__(self, seed):
        self.seed = seed

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.rng = self.rng or np.random.default_rng(self.seed())
        return self.rng.random()


def test_a_generator_that_is_made_on_first_use():
    assert len(set(repeatable(lambda: MadeOnFirstUse(lambda: 0), num_workers=2))) == 16
    by_worker = partial(MadeOnFirstUse, lambda: torch.utils.data.get_worker_info().seed)
    as_with_torch(by_worker, num_workers=2)


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("is_stream", [False, True])
def test_no_name_decides_a_number(seed, is_stream):
    def numbers(kind, attribute):
        def get(self, _):
            return vars(self)[attribute](0)

        members = {"__iter__": lambda self: (get(self, at) for at in range(4))}
        members = members if is_stream else {"__len__": lambda _: 8, "__getitem__": get}
        dataset = type(f"{kind}s", (), members)()
        vars(dataset)[attribute] = type(kind, (Noise,), {})(random.Random(0))
        np.random.seed(0)
        return drawn(Loader(dataset, 2, num_workers=2, seed=seed))

    found = numbers("Augment", "transform")
    assert found == numbers("Trainer", "preprocess") and len(set(found)) == 16


def test_without_seed_a_stream_keeps_its_shards_and_gets_new_orders_and_augmentation():
    found = drawn(Loader(Stream(), num_workers=2), 3)
    orders = [tuple(map(int, found[at : at + 8])) for at in (0, 8, 16)]
    assert all(sorted(order) == list(range(8)) for order in orders) and len(set(orders)) == 3
    assert len({round(x % 1, 9) for x in found}) == 24


def test_a_new_loader_for_each_epoch_gets_a_new_order_too():
    stream = Stream()
    assert len({tuple(map(int, drawn(Loader(stream, num_workers=2), 1))) for _ in range(3)}) == 3


def test_ranks_with_different_seeds_agree_on_a_streams_order():
    def orders(seed):
        np.random.seed(seed)
        return list(map(int, drawn(Loader(Stream(), num_workers=2), 3)))

    assert orders(0) == orders(1)


class Shuffler(Noise):
    def __call__(self, rows):
        return self.rng.sample(rows, len(rows))


class ShuffledByHelper:
    def __init__(self):
        self.augment = Shuffler(random.Random(0))

    def __iter__(self):
        info = dataloader.get_worker_info()
        yield from self.augment(range(12))[info.id :: info.num_workers]


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_callable_that_decides_the_shards_is_no_transform(seed, size, persistent):
    options = {"num_workers": 2, "seed": seed, "persistent_workers": persistent}
    found = drawn(Loader(ShuffledByHelper(), size, **options))
    assert sorted(found[:12]) == sorted(found[12:]) == list(range(12))
    assert found[:12] != found[12:]


class Stage(Noise):
    """Like WebDataset's stages, its call returns before it draws."""

    def __call__(self, rows):
        return (row for row in rows if self.rng.random() < 0.8)


class Filtered:
    def __init__(self, is_stage):
        self.stage, self.coin = Stage(random.Random(0)), Noise(random.Random(0))
        self.is_stage = is_stage

    def __iter__(self):
        kept = (row for row in range(99) if self.coin(row) < 0.8)
        kept = self.stage(range(99)) if self.is_stage else kept
        info = dataloader.get_worker_info()
        return islice(kept, info.id, None, info.num_workers) if info else kept


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("is_stage", [False, True])
def test_nor_is_a_stage_or_a_filter_before_the_sharding(seed, is_stage):
    found = drawn(Loader(Filtered(is_stage), 4, num_workers=3, seed=seed), 1)
    assert sorted(found) == list(Filtered(is_stage))


def test_several_tables_that_are_made_on_first_use_stay():
    def make():
        def get(index):
            if index // 4 not in tables:
                tables[index // 4] = rng.sample(range(99), 4)
            return tables[index // 4][index % 4]

        rng, tables = random.Random(0), {}
        return Made(16, get)

    as_with_torch(make, num_workers=2)


def test_a_generator_that_a_transform_makes_on_first_use():
    class Late(Noise):
        def __call__(self, sample):
            self.rng = self.rng or random.Random(0)
            return draw(self.rng)

    assert len(set(repeatable(lambda: Augmented(Late(None)), num_workers=2))) == 16


@pytest.mark.parametrize("seed", [None, 0])
def test_albumentations_needs_no_second_load(seed):
    a = pytest.importorskip("albumentations")

    def get(index):
        flip(image=np.zeros((2, 2, 3), np.uint8))
        loaded.append(index)
        return len(loaded)

    flip, loaded = a.Compose([a.HorizontalFlip()]), []
    assert drawn(Loader(Made(3, get), num_workers=1, seed=seed), 1) == [1, 2, 3]


def test_a_streams_split_on_first_use_stays():
    class Split(LateSplit):
        __getitem__ = property()

        def __iter__(self):
            info = dataloader.get_worker_info()
            return (LateSplit.__getitem__(self, at) for at in range(info.id, 8, 2))

    split = np.random.default_rng(42).permutation(100)[:8].tolist()
    assert drawn(Loader(Split(), num_workers=2), 3) == split * 3


def test_the_search_does_not_grow_with_the_data():
    def references_in(size):
        dataset = Augmented(Noise(random.Random(0)))
        dataset.rows = [{"path": "a", "box": [1, 2]}] * size
        dataset.by_id = dict.fromkeys(range(size), dataset.rows)
        assert [held.path for held in find_generators(dataset)] == [".transform.rng"]
        return len(list(references.walk(references.Reference("", dataset), lambda _: True)))

    assert references_in(16_000) == references_in(160_000) < 200


class SeededOnFirstUse(torch.utils.data.Dataset):
    """It is right under torch's loader, as ultralytics' use of albumentations is."""

    seed = None

    def __init__(self, make):
        self.make = make
        self.rng = make(0)
        self.loads = 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if self.seed != torch.initial_seed():
            self.seed = torch.initial_seed()
            self.rng = self.make(self.seed)
        self.loads += 1
        return self.rng.random() + self.loads


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng])
def test_a_generator_that_is_made_from_torchs_seed_gives_torchs_numbers(make):
    def epochs(kind):
        loader = kind(SeededOnFirstUse(make), 2, num_workers=2, generator=torch.manual_seed(0))
        return [values(loader) for _ in range(2)]

    assert epochs(DataLoader) == epochs(torch.utils.data.DataLoader)
