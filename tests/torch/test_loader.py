import threading

import numpy as np
import pytest
import torch
import torch.utils.data

from dataloader import DataLoader, DataLoaderError, ImageListDataset, Preprocess, default_collate

AUGMENT = Preprocess(16, crop="random_resized", flip=0.5)


def images_of(loader):
    return torch.cat([x for x, _ in loader])


def test_the_tuned_path_gives_what_torchs_loader_gives(index):
    images = ImageListDataset(index, transform=Preprocess(32, interpolation="lanczos"))
    pairs = zip(
        DataLoader(images, 4, num_workers=2), torch.utils.data.DataLoader(images, 4), strict=True
    )
    for mine, other in pairs:
        assert type(mine) is type(other)
        torch.testing.assert_close(mine, other, rtol=0, atol=0)


def test_splits_keep_the_tuned_path(index):
    images = ImageListDataset(index, transform=Preprocess(8))
    split = torch.utils.data.Subset(torch.utils.data.Subset(images, [9, 7, 5, 3]), [3, 0])
    loader = DataLoader(split, 2)
    ((x, y),) = loader
    assert loader.stats() == DataLoader(images).stats()
    assert y.tolist() == [3, 9] and np.array_equal(x, [images[3][0], images[9][0]])


@pytest.mark.parametrize("persistent", [False, True])
def test_augmentation_follows_torchs_seed_alone(index, persistent):
    def epochs(seed, batch_size=3, num_workers=2, **options):
        torch.manual_seed(seed)
        images = ImageListDataset(index, transform=AUGMENT)
        with DataLoader(
            images, batch_size, num_workers=num_workers, persistent_workers=persistent, **options
        ) as loader:
            return torch.stack([images_of(loader), images_of(loader)])

    first = epochs(0)
    assert not torch.equal(first[0], first[1]) and not torch.equal(first, epochs(1))
    assert torch.equal(first, epochs(0, batch_size=4, num_workers=3))
    assert torch.equal(first, epochs(0, collate_fn=lambda samples: default_collate(samples)))


@pytest.mark.parametrize(
    "mode", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_kept_batches_never_change_and_never_stall(index, mode):
    images = ImageListDataset(index, transform=Preprocess(128))
    expected = torch.tensor(np.array([images[i][0] for i in range(10)]))
    with DataLoader(images, 2, sampler=list(range(10)) * 6, **mode) as loader:
        whole = list(loader)
        slices = [x[1, :, 5:9].numpy() for x, _ in loader]
        for x, _ in loader:
            x.zero_()
    assert torch.equal(images_of(whole), expected.repeat(6, 1, 1, 1))
    assert np.array_equal(slices, expected[1::2, :, 5:9].repeat(6, 1, 1, 1))


def test_buffers_are_reused_although_labels_are_kept(index, no_gc):
    loader = DataLoader(ImageListDataset(index, transform=Preprocess(128)), sampler=[0] * 50)
    addresses, labels = zip(*((x.data_ptr(), y) for x, y in loader), strict=True)
    assert len(set(addresses)) <= 2 and len(labels) == 50


def test_collate_takes_reversed_and_read_only_arrays():
    frozen = np.frombuffer(b"\1\2", np.uint8)
    assert default_collate([frozen, np.array([3, 4], np.uint8)[::-1]]).tolist() == [[1, 2], [4, 3]]


def test_ragged_tensors_are_named():
    with pytest.raises(DataLoaderError, match=r"sample\[0\]: its shape is \(2,\)"):
        default_collate([(torch.zeros(2), 0), (torch.zeros(3), 1)])


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs no accelerator")
def test_pin_memory_without_an_accelerator_warns():
    with pytest.warns(UserWarning, match="pin_memory"):
        assert next(iter(DataLoader([4], pin_memory=True))).tolist() == [4]


def test_pin_memory_runs_on_the_worker_and_on_the_callers_device(monkeypatch):
    state = threading.local()
    state.device = 3
    fakes = {
        "is_available": lambda: True,
        "current_accelerator": lambda: torch.device("cuda"),
        "current_device_index": lambda: getattr(state, "device", 0),
        "set_device_index": lambda device: setattr(state, "device", device),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.accelerator, name, fake)

    class Custom:
        def pin_memory(self):
            return threading.current_thread().name, state.device

    loader = DataLoader([0], num_workers=1, pin_memory=True, collate_fn=lambda _: {"a": [Custom()]})
    assert list(loader) == [{"a": [("dataloader-worker-0", 3)]}]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pin_memory_on_a_gpu(index):
    images = ImageListDataset(index, transform=Preprocess(128))
    pinned = list(DataLoader(images, 2, num_workers=2, pin_memory=True))
    assert all(x.is_pinned() and y.is_pinned() for x, y in pinned)
    assert torch.equal(images_of(pinned), images_of(DataLoader(images, 2)))


def test_an_iterable_dataset_is_refused():
    with pytest.raises(TypeError, match="iterable datasets"):
        DataLoader(torch.utils.data.ChainDataset([]))
