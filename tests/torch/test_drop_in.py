"""torch's submodules, the words of its errors, and its profiler ranges."""

import re
from importlib import import_module

import numpy as np
import pytest
import torch
import torch.utils.data as theirs

import dataloader
from tests.helpers import run_python


@pytest.mark.parametrize(
    "name", ["distributed", "sampler", "dataset", "dataloader", "_utils", "_utils.collate"]
)
def test_each_submodule_has_all_of_torchs_names(name):
    ours, model = import_module(f"dataloader.{name}"), import_module(f"torch.utils.data.{name}")
    assert set(ours.__all__) == set(getattr(model, "__all__", ours.__all__))
    for key, value in vars(model).items():
        if key in dataloader.__all__:
            assert getattr(ours, key) is getattr(dataloader, key)
        elif not key.startswith("__") and key != "_utils" and (name, key) != ("_utils", "collate"):
            assert getattr(ours, key) is value
    with pytest.raises(AttributeError, match=f"dataloader.{name}"):
        _ = ours.absent


def test_replacing_the_text_is_the_whole_move():
    code = """
        import torch
        before = torch.utils.data.DataLoader, dict(vars(torch.utils.data._utils.collate))
        import @
        print(@.distributed.DistributedSampler.__module__, @.dataloader.default_collate([1]))
        print(@._utils.collate.default_convert(2), @.sampler.Sampler.__name__, @._DatasetKind.Map)
        from @._utils.pin_memory import pin_memory
        from @._utils.collate import default_collate_fn_map, np_str_obj_array_pattern
        from @.dataloader import _BaseDataLoaderIter, _collate_fn_t, Sampler
        assert before == (torch.utils.data.DataLoader, vars(torch.utils.data._utils.collate))
        default_collate_fn_map[complex] = lambda batch, collate_fn_map: sum(batch)
        print(list(@.DataLoader([1j, 2j], 2)))
    """
    done = run_python(code.replace("@", "dataloader"))
    expected = "dataloader.torch.samplers tensor([1])\n2 Sampler 0\n[3j]\n"
    assert done.stdout == expected, done.stderr


class Stream(theirs.IterableDataset):
    def __len__(self):
        return 1

    def __iter__(self):
        return iter(range(3))


FOUR = range(4)


@pytest.mark.parametrize(
    ("words", "mistake"),
    [
        ("num_workers option should be non-negative", lambda m: m.DataLoader(FOUR, num_workers=-1)),
        ("timeout option should be non-negative", lambda m: m.DataLoader(FOUR, timeout=-1)),
        (
            "prefetch_factor option could only be specified in multiprocessing",
            lambda m: m.DataLoader(FOUR, prefetch_factor=2),
        ),
        (
            "prefetch_factor option should be non-negative",
            lambda m: m.DataLoader(FOUR, num_workers=1, prefetch_factor=-1),
        ),
        (
            "persistent_workers option needs num_workers > 0",
            lambda m: m.DataLoader(FOUR, persistent_workers=True),
        ),
        ("batch_size should be a positive integer", lambda m: m.DataLoader(FOUR, 0)),
        (
            "disables auto-batching and is mutually",
            lambda m: m.DataLoader(FOUR, None, drop_last=True),
        ),
        ("is mutually exclusive with shuffle", lambda m: m.DataLoader(FOUR, 1, True, FOUR)),
        ("batch_sampler option is mutually", lambda m: m.DataLoader(FOUR, 2, batch_sampler=[])),
        ("expected unspecified shuffle option", lambda m: m.DataLoader(Stream(), 1, True)),
        ("expected unspecified sampler option", lambda m: m.DataLoader(Stream(), sampler=FOUR)),
        (
            "loading (num_workers > 0), but got",
            lambda m: m.DataLoader(FOUR, multiprocessing_context="fork"),
        ),
        (
            "should specify a valid start method in",
            lambda m: m.DataLoader(FOUR, num_workers=1, multiprocessing_context="x"),
        ),
        (
            "should be a valid context object",
            lambda m: m.DataLoader(FOUR, num_workers=1, multiprocessing_context=3),
        ),
        ("positive integer value, but got num_samples=0", lambda m: m.RandomSampler([])),
        ("boolean value, but got replacement=0", lambda m: m.RandomSampler(FOUR, 0)),
        ("drop_last should be a boolean value", lambda m: m.BatchSampler(FOUR, 1, 1)),
        ("weights should be a 1d sequence", lambda m: m.WeightedRandomSampler([[1]], 1)),
        ("Invalid rank 2", lambda m: m.DistributedSampler(FOUR, 2, 2)),
        ("Size mismatch between tensors", lambda m: m.TensorDataset(torch.ones(1), torch.ones(2))),
        ("Size mismatch between datasets", lambda m: m.StackDataset(FOUR, [])),
        ("At least one dataset should be passed", lambda m: m.StackDataset()),
        ("Supported either", lambda m: m.StackDataset(FOUR, b=FOUR)),
        ("should not be an empty iterable", lambda m: m.ConcatDataset([])),
        ("does not support IterableDataset", lambda m: m.ConcatDataset([Stream()])),
        ("index should not exceed dataset length", lambda m: m.ConcatDataset([FOUR])[-5]),
        ("Sum of input lengths does not equal", lambda m: m.random_split(FOUR, [2, 3])),
        ("is not between 0 and 1", lambda m: m.random_split(FOUR, [1.5, -0.5])),
        ("of batch should be of equal size", lambda m: m.default_collate([[1], [1, 2]])),
        (
            "stack expects each tensor to be equal size",
            lambda m: m.default_collate([np.ones(1), np.ones(2)]),
        ),
        ("batch must contain tensors, numpy arrays", lambda m: m.default_collate([object()])),
        ("batch must contain tensors, numpy arrays", lambda m: list(m.DataLoader([(1, None)]))),
        (
            "batch must contain tensors, numpy arrays",
            lambda m: m.default_collate([np.array(["a"])]),
        ),
        (
            "not currently supported by the default",
            lambda m: m.default_collate([torch.ones(1).to_sparse()]),
        ),
    ],
)
def test_errors_hold_the_words_that_programs_match_on(words, mistake):
    with pytest.raises(Exception, match=re.escape(words)) as model:
        mistake(theirs)
    with pytest.raises(model.type, match=re.escape(words)):
        mistake(dataloader)


@pytest.mark.parametrize("home", [theirs, dataloader])
def test_so_do_warnings(home):
    with pytest.warns(UserWarning, match="excessive worker creation might get DataLoader running"):
        home.DataLoader(FOUR, num_workers=5000)
    with pytest.warns(UserWarning, match="Length of split at index 0 is 0"):
        home.random_split(FOUR, [0.0, 0.25, 0.75])
    with pytest.warns(UserWarning, match="Length of IterableDataset .*have been fetched") as seen:
        assert len(loader := home.DataLoader(Stream())) < sum(1 for _ in loader)
    assert len(seen) == 2


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
@pytest.mark.parametrize("workers", [0, 1])
def test_batches_have_torchs_profiler_range(workers):
    def ranges(home):
        batches = iter(home.DataLoader(FOUR, num_workers=workers))
        next(batches)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            list(batches)
        return [event.name for event in profile.events() if "DataLoader" in event.name]

    assert ranges(dataloader) == ranges(theirs) != []


def test_a_subclass_that_never_calls_init_has_a_length():
    class Own(dataloader.DataLoader):
        def __init__(self):
            vars(self).update(vars(theirs.DataLoader(FOUR, 2)))

    assert len(Own()) == 2
