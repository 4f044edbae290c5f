import numpy as np
import pytest
import torch
import torch.utils.data

from dataloader import (
    DataLoader,
    DataLoaderError,
    Dataset,
    ImageListDataset,
    Preprocess,
    Subset,
    TensorDataset,
    default_collate,
)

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
    assert torch.equal(first, epochs(0, backend="process"))
    assert torch.equal(first, epochs(0, collate_fn=lambda samples: default_collate(samples)))


@pytest.mark.parametrize(
    "mode",
    [{}]
    + [
        {"num_workers": 2, "persistent_workers": p, "backend": b}
        for p in (False, True)
        for b in ("thread", "process")
    ],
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


def test_ragged_samples_are_named_with_the_cure():
    data = [{"a": torch.zeros(3 if i == 7 else 2)} for i in range(9)]
    message = r"sample\['a'\].*\(2,\).*\(3,\).*pad_collate.*samples 6 and 7"
    with pytest.raises(DataLoaderError, match=message):
        list(DataLoader(data, 3, num_workers=2))


class Safe(Dataset):
    thread_safe = True

    def __len__(self):
        return 10


def test_auto_takes_threads_only_where_no_undeclared_code_runs(index):
    class Reparsed(ImageListDataset):
        def parse_line(self, line):
            return super().parse_line(line)

    class Reloaded(ImageListDataset):
        def load_image(self, path):
            return super().load_image(path)

    def backend(dataset, **options):
        return DataLoader(dataset, num_workers=2, **options).stats().backend

    images, tensors = ImageListDataset(index, transform=AUGMENT), TensorDataset(torch.ones(10))
    for dataset in (images, Reparsed(index), tensors, Safe(), Subset(images + Safe(), [0])):
        assert backend(dataset) == "thread"
    own_transform = ImageListDataset(index, transform=np.asarray)
    own_target = ImageListDataset(index, target_transform=abs)
    for dataset in ([1], Reloaded(index), own_transform, own_target, Subset(images + [1], [0])):  # noqa: RUF005
        assert backend(dataset) == "process"
    assert backend(images, collate_fn=list) == backend(images, worker_init_fn=abs) == "process"
    assert backend(Safe(), collate_fn=list) == backend([1], backend="thread") == "thread"
    assert DataLoader(images, backend="process").stats().backend == "inline"


def test_tensor_rows_are_looked_up_together():
    tensors = torch.rand(9, 2), torch.arange(9)
    for keys in ([[8, -1, 0]], [torch.tensor([1, 2])], [[slice(0, 2), slice(3, 5)]]):
        mine = DataLoader(TensorDataset(*tensors), batch_sampler=keys)
        other = torch.utils.data.DataLoader(mine.dataset, batch_sampler=keys)
        torch.testing.assert_close(list(mine), list(other), rtol=0, atol=0)
    assert mine.stats().path == "tuned"


def test_a_subclass_may_use_any_private_name_and_never_gets_torchs_iterator():
    class Mine(DataLoader):
        _epoch = _order = _start = _check = _job = _crew = None

        def __iter__(self):
            return self._get_iterator()

    with iter(Mine([1, 2], num_workers=1)) as batches:
        assert [int(batch) for batch in batches] == [1, 2]


def test_more_workers_than_cores_warn():
    with pytest.warns(UserWarning, match="10000 workers will share"):
        DataLoader([1], num_workers=10_000)
