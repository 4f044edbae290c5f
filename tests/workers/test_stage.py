"""`batch_transform`, and a model in a worker."""

import gc
import os
import threading
import weakref

import pytest

from dataloader import DataLoaderError, Loader, WorkerTimeoutError, get_worker_info
from tests.helpers import PATIENCE, Numbers, children, raises, values, workers


@pytest.fixture(params=["inline", "thread", "process"])
def where(request):
    return {} if request.param == "inline" else {"num_workers": 2, "backend": request.param}


def test_each_batch_once_in_order_on_one_thread_of_this_process(where):
    calls = []

    def double(batch):
        calls.append((batch.tolist(), threading.current_thread().name, os.getpid()))
        return batch * 2

    loader = Loader(Numbers(9), 2, batch_transform=double, **where)
    assert values(loader) == [[0, 2], [4, 6], [8, 10], [12, 14], [16]]
    assert calls == [(b, "dataloader-stage", os.getpid()) for b in values(Loader(range(9), 2))]
    assert "batch_transform" in loader.stats().stages and not workers()


def test_streams_and_cycles(where):
    batches = Loader(Numbers(3), 2, batch_transform=sum, **where).cycle()
    assert [next(batches) for _ in range(5)] == [1, 2, 1, 2, 1]
    batches.close()

    class Stream:
        thread_safe = True

        def __iter__(self):
            info = get_worker_info()
            return iter(range(info.id, 5, 2) if info else range(5))

    assert list(Loader(Stream(), batch_transform=sum, **where)) == [0, 1, 2, 3, 4]


def test_loading_the_transform_and_the_step_overlap():
    together = threading.Barrier(3, timeout=PATIENCE)

    def teacher(batch):
        if batch == [1]:
            together.wait()
        return batch

    dataset = Numbers(4, {2: together.wait})
    with iter(Loader(dataset, num_workers=1, batch_transform=teacher)) as batches:
        next(batches)
        together.wait()
        assert values(batches) == [[1], [2], [3]]


def test_without_workers_the_loop_loads_and_the_transform_still_overlaps(gate):
    loaders = set()
    dataset = Numbers(3, dict.fromkeys(range(3), lambda: loaders.add(threading.get_ident())))
    with iter(Loader(dataset, batch_transform=lambda b: (b == [1] and gate(), b)[1])) as batches:
        next(batches)
        gate.wait()
        gate.opened.set()
        assert values(batches) == [[1], [2]]
    assert loaders == {threading.get_ident()}


def test_it_stays_two_batches_ahead():
    taken = []

    def teacher(batch):
        assert batch[0] <= len(taken) + 2
        return batch

    for batch in Loader(Numbers(300), num_workers=2, prefetch_factor=20, batch_transform=teacher):
        taken.append(batch)
    assert len(taken) == 300


def test_out_of_order(gate):
    loader = Loader(Numbers(6, {0: gate}), num_workers=2, in_order=False, batch_transform=sum)
    with iter(loader) as batches:
        first = next(batches)
        gate.opened.set()
        assert first == 1 and sorted(batches) == [0, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("error", "seen_as"),
    [(KeyError, KeyError), (StopIteration, DataLoaderError), (SystemExit, DataLoaderError)],
)
def test_an_error_names_the_batch_joins_the_threads_and_costs_one_batch(where, error, seen_as):
    def teacher(batch):
        return raises(error)() if batch == [1] else batch

    batches = iter(Loader(Numbers(4), batch_transform=teacher, **where))
    next(batches)
    with pytest.raises(seen_as, match=r"batch_transform.*samples \[1\]"):
        next(batches)
    assert not workers() and not children()
    assert values(batches) == [[2], [3]]


def test_a_datasets_error_passes_through(where):
    with pytest.raises(KeyError, match="sample 2"):
        list(Loader(Numbers(4, {2: raises(KeyError)}), batch_transform=sum, **where))


def test_mistakes():
    with pytest.raises(TypeError, match="returned None"):
        list(Loader([1], batch_transform=lambda batch: None))
    with pytest.raises(TypeError, match="must be callable"):
        Loader([1], batch_transform=3)
    with pytest.raises(ValueError, match="NumPy batches"):
        Loader([1], device="cuda")


def test_break_joins_and_frees(where, no_gc):
    loader = Loader(Numbers(50), batch_transform=sum, **where)
    for _ in loader:
        break
    gone = weakref.ref(loader.dataset)
    del loader
    assert not workers() and not children() and gone() is None


def test_a_transform_that_holds_the_iterator_is_collected(where):
    class Trainer:
        def teach(self, batch):
            return batch

    trainer = Trainer()
    trainer.batches = iter(Loader(Numbers(50), batch_transform=trainer.teach, **where))
    next(trainer.batches)
    stage = next(thread for thread in workers() if thread.name == "dataloader-stage")
    del trainer
    for _ in range(PATIENCE * 10):  # it holds the trainer for as long as it has work
        gc.collect()
        stage.join(0.1)
        if not stage.is_alive():
            break
    assert not stage.is_alive()


@pytest.mark.usefixtures("short_grace")
def test_a_timeout_shows_a_stuck_transform(gate):
    batches = iter(Loader([1], num_workers=1, timeout=0.05, batch_transform=lambda b: gate() or b))
    gate.wait()
    with pytest.raises(WorkerTimeoutError, match="batch_transform is not"):
        next(batches)


@pytest.mark.usefixtures("short_grace")
def test_close_wakes_a_loop_that_waits_for_the_transform(gate):
    batches = iter(Loader([1], batch_transform=lambda batch: gate() or batch))
    closer = threading.Thread(target=lambda: (gate.wait(), batches.close()))
    closer.start()
    assert list(batches) == []
    closer.join()


def test_a_subclasss_own_attributes_are_not_options():
    class Old(Loader):
        def __init__(self):
            self.device = "mine"
            super().__init__([1])
            self.batch_transform = str

    assert values(Old()) == [[1]] and Old().device == "mine"


def test_a_model_in_each_spawned_worker_is_built_once():
    class Labelled:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.model

    def build(worker):
        get_worker_info().dataset.model = os.urandom(8)

    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    with Loader(Labelled(), None, num_workers=2, worker_init_fn=build, **options) as loader:
        assert len({*loader, *loader}) == 2


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Cannot re-initialize CUDA in forked subprocess."),
        OSError("(External) CUDA error(3), initialization error."),
    ],
)
def test_cuda_in_a_forked_worker_names_the_remedies(error):
    options = {"num_workers": 1, "backend": "process", "multiprocessing_context": "fork"}
    with pytest.raises(DataLoaderError, match=r"(?s)batch_transform.*'spawn'.*'thread'.*sample 0"):
        list(Loader(Numbers(1, {0: raises(lambda: error)}), **options))
