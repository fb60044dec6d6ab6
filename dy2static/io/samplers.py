"""Which samples make up each batch."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..distributed.world import get_rank, get_world_size
from ..tensor.random import randint
from .datasets import Indexable, IterableDataset

T = TypeVar("T")


def at_least(least: int, name: str, value: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, but got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but got {value}")
    return int(value)


def drawn_seed() -> int:
    """From the library's generator, so that `ds.seed` and `ds.set_rng_state` decide it."""
    return int(randint(0, 2**32))


def in_batches(items: Iterable[T], size: int, drop_last: bool) -> Iterator[list[T]]:
    remaining = iter(items)
    while (batch := list(itertools.islice(remaining, size))) and (len(batch) == size or not drop_last):
        yield batch


class BatchSampler:
    """Yields lists of indices: of all of `dataset`, or those that the iterable `sampler` gives."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None):
            raise ValueError("give either a dataset or a sampler")
        if sampler is not None and shuffle:
            raise ValueError("the sampler decides the order, so shuffle must be False")
        if isinstance(dataset, IterableDataset):
            raise TypeError("an IterableDataset has no indices to sample")
        self.dataset, self.sampler, self.shuffle = dataset, sampler, bool(shuffle)
        self.batch_size, self.drop_last = at_least(1, "batch_size", batch_size), bool(drop_last)

    def _indices(self) -> Iterable[int]:
        if self.sampler is not None:
            return self.sampler  # type: ignore[no-any-return]
        return _shuffled(len(self.dataset), drawn_seed()) if self.shuffle else range(len(self.dataset))

    def _count(self) -> int:
        return len(self.dataset if self.sampler is None else self.sampler)

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self._indices(), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (self._count() + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


def _shuffled(count: int, seed: int) -> Iterable[int]:
    return map(int, np.random.RandomState(seed).permutation(count))  # This generator's numbers never change.


class DistributedBatchSampler(BatchSampler):
    """This rank's part of each batch of `batch_size * num_replicas` samples.

    The first samples are repeated until every rank has as many. A shuffle depends only on `epoch`,
    which each shuffled pass advances.
    """

    def __init__(
        self,
        dataset: Indexable,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        self.nranks = get_world_size() if num_replicas is None else at_least(1, "num_replicas", num_replicas)
        self.local_rank = get_rank() if rank is None else at_least(0, "rank", rank)
        if self.local_rank >= self.nranks:
            raise ValueError(f"there is no rank {self.local_rank} among {self.nranks}")
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's shuffle."""
        self.epoch = at_least(0, "epoch", epoch)

    def _count(self) -> int:
        return -(-len(self.dataset) // self.nranks)

    def _indices(self) -> Iterator[int]:
        total, stride = self._count() * self.nranks, self.batch_size * self.nranks
        order = np.arange(total) % max(len(self.dataset), 1)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for start in range(0, total, stride):
            yield from order[start : start + stride].reshape(self.nranks, -1)[self.local_rank].tolist()
