"""Datasets, samplers and the loader."""

import multiprocessing
import os
import random
import threading

import numpy as np
import pytest

import dy2static as ds
from dy2static import io

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Records(io.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, i):
        return np.full(2, i, "float32"), {"label": i, "name": f"n{i}", "half": i / 2, "row": ds.full([1], i, "int32")}


class Noisy(Records):
    def __getitem__(self, i):
        return np.array([i, float(ds.rand([])), *([np.random.rand(), random.random()] if io.get_worker_info() else [])])


class Stream(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return iter(range(info.id, 7, info.num_workers) if info else range(7))


def values(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("num_workers", [0, 2])
def test_fields_are_stacked(num_workers):
    loader = io.DataLoader(Records(), batch_size=3, num_workers=num_workers)
    _, (x, rest) = loader()
    assert (len(loader), x.tolist(), x.dtype) == (2, [[3, 3], [4, 4]], ds.float32)
    assert rest.pop("name") == ["n3", "n4"]
    assert {key: (value.tolist(), value.dtype) for key, value in rest.items()} == {
        "label": ([3, 4], ds.int64),
        "half": ([1.5, 2], ds.float64),
        "row": ([[3], [4]], ds.int32),
    }


def test_options():
    assert values(io.DataLoader(range(5), batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert values(io.DataLoader(range(5), batch_size=3, collate_fn=lambda rows: np.array(sum(rows)))) == [3, 7]
    assert values(io.DataLoader(np.eye(2), batch_size=None)) == [[1, 0], [0, 1]]
    assert values(io.DataLoader(range(5), batch_sampler=io.BatchSampler(sampler=[4, 0, 2], batch_size=2))) == [
        [4, 0],
        [2],
    ]
    assert values(io.DataLoader(Stream(), batch_size=3)) == [[0, 1, 2], [3, 4, 5], [6]]
    assert values(io.DataLoader(Stream(), batch_size=3, num_workers=2)) == [[0, 2, 4], [1, 3, 5], [6]]


def test_the_seed_decides_a_shuffle_that_keeps_rows_together():
    loader = io.DataLoader(io.TensorDataset([ds.arange(20), ds.arange(20) * 2]), batch_size=20, shuffle=True)
    orders = []
    for seed in (1, None, 1):
        if seed:
            ds.seed(seed)
        ((x, y),) = loader
        assert sorted(x.tolist()) == list(range(20)) and (y == x * 2).all()
        orders.append(x.tolist())
    assert orders[0] == orders[2] != orders[1]


def test_ranks_share_out_each_joined_batch():
    samplers = [io.DistributedBatchSampler(range(7), 2, 2, rank) for rank in range(2)]
    assert [list(each) for each in samplers] == [[[0, 1], [4, 5]], [[2, 3], [6, 0]]]
    assert [list(io.DistributedBatchSampler(range(1), 2, 3, rank)) for rank in range(3)] == [[[0]]] * 3
    shuffled = [io.DistributedBatchSampler(range(9), 3, 3, rank, shuffle=True) for rank in range(3)]
    first, second = ([i for sampler in shuffled for batch in sampler for i in batch] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(9)) and first != second
    shuffled[0].set_epoch(0)
    assert list(shuffled[0]) == [first[:3]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: io.DataLoader(Noisy(), batch_size=2, shuffle=True),
        lambda: io.DataLoader(Noisy(), batch_size=2, shuffle=True, num_workers=2),
        lambda: io.DataLoader(Noisy(), batch_sampler=io.DistributedBatchSampler(Noisy(), 1, 2, 1, shuffle=True)),
        lambda: io.DataLoader(Stream(), batch_size=3),
    ],
    ids=["shuffled", "workers", "distributed", "stream"],
)
def test_loading_goes_on_from_any_point(make):
    ds.seed(0)
    loader, seen, points = make(), [], []
    for epoch in range(2):
        points.append((epoch, len(seen), loader.state_dict(), ds.get_rng_state()))
        for batch in loader:
            seen.append(batch.tolist())
            points.append((epoch, len(seen), loader.state_dict(), ds.get_rng_state()))
    for epoch, count, state, random_state in points:
        (loader := make()).set_state_dict(state)
        ds.set_rng_state(random_state)
        assert [batch for _ in range(epoch, 2) for batch in values(loader)] == seen[count:]


class Failing(Records):
    def __init__(self, how):
        self.how = how

    def __getitem__(self, i):
        if i == 3:
            {"raises": lambda: {}["absent"], "dies": lambda: os._exit(9), "hangs": threading.Event().wait}[self.how]()
        return i


@pytest.mark.parametrize(
    ("how", "timeout", "error", "complaint"),
    [
        ("raises", 0, KeyError, r"(?s)absent.*worker 1.*__getitem__"),
        ("dies", 0, RuntimeError, "worker 1 of a DataLoader died with code 9"),
        ("hangs", 0.3, TimeoutError, "gave no batch"),
    ],
)
def test_a_failing_worker_is_reported_and_none_is_left(how, timeout, error, complaint):
    with pytest.raises(error, match=complaint):
        list(io.DataLoader(Failing(how), num_workers=2, timeout=timeout))
    assert not multiprocessing.active_children()


def test_leaving_a_loop_ends_the_workers():
    for _ in io.DataLoader(range(100), num_workers=2):
        assert len(multiprocessing.active_children()) == 2
        break
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("use", "error", "complaint"),
    [
        (lambda: io.TensorDataset([ds.ones([2]), ds.ones([3])]), ValueError, r"have \[2, 3\]"),
        (lambda: io.DataLoader(range(3), batch_size=0), ValueError, "batch_size must be at least 1"),
        (lambda: io.DataLoader(range(3), batch_sampler=[[0]], shuffle=True), ValueError, "leave out"),
        (lambda: io.DataLoader(Stream(), shuffle=True), ValueError, "its own order"),
        (lambda: io.DataLoader(range(3), persistent_workers=True), NotImplementedError, "persistent_workers"),
        (lambda: io.DistributedBatchSampler(range(3), 1, 2, 2), ValueError, "no rank 2"),
        (lambda: list(io.DataLoader([np.ones(1), np.ones(2)], batch_size=2)), ValueError, r"\[1\] and \[2\]"),
        (lambda: list(io.DataLoader([[1], [1, 2]], batch_size=2)), ValueError, "as many fields"),
    ],
)
def test_misuse_is_named(use, error, complaint):
    with pytest.raises(error, match=complaint):
        use()


def test_a_converted_function_never_freezes_the_data():
    @ds.to_static(full_graph=True)
    def last(loader):
        return loader.dataset[len(loader) - 1][0] + 0

    loaders = [
        io.DataLoader(io.TensorDataset([ds.arange(6) * scale]), batch_size=size) for scale, size in [(1, 1), (2, 2)]
    ]
    assert [last(loader).item() for loader in loaders] == [5, 4]
    with pytest.raises(ds.ConversionError, match="loop over a DataLoader"):
        ds.to_static(lambda loader: [x for (x,) in loader], full_graph=True)(loaders[0])


def test_batches_of_a_reader():
    reader = ds.batch(lambda: range(5), 2)
    assert list(reader()) == list(reader()) == [[0, 1], [2, 3], [4]]
    assert list(ds.batch(lambda: range(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="batch_size"):
        ds.batch(list, 0)
