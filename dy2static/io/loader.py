"""`DataLoader`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from dy2static.executor import places as devices

from ..core.tracer import is_tracing
from ..runtime.objects.purity import untraceable
from ..tensor.box import Tensor
from ..tensor.random import get_rng_state, set_rng_state
from ..tensor.typing import DeviceLike
from . import workers
from .batches import as_tensors, collate
from .datasets import Indexable, IterableDataset, TensorDataset
from .samplers import BatchSampler, at_least, drawn_seed, in_batches

T = TypeVar("T")
Collate: TypeAlias = Callable[[Any], Any]
WorkerInit: TypeAlias = Callable[[int], None]


class _Reader:
    """Makes batches, here or in a worker. With `batch_size` None, a sample is a batch."""

    def __init__(
        self, dataset: Any, batch_size: int | None, drop_last: bool, collate_fn: Collate | None, init: WorkerInit | None
    ) -> None:
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.collate_fn, self.init = collate_fn, init

    def joined(self, samples: list[Any]) -> Any:
        if self.batch_size is None:
            return samples[0] if self.collate_fn is None else self.collate_fn(samples[0])
        return (self.collate_fn or collate)(samples)

    def fetch(self, indices: list[int]) -> Any:
        dataset = self.dataset
        is_table = type(dataset) is TensorDataset and all(isinstance(each, Tensor) for each in dataset.tensors)
        if is_table and self.collate_fn is None and self.batch_size is not None:
            return [tensor[list(indices)].detach() for tensor in dataset.tensors]  # One gather, not one for each row.
        return self.joined([dataset[index] for index in indices])

    def stream(self) -> Iterator[Any]:
        return map(self.joined, in_batches(self.dataset, self.batch_size or 1, self.drop_last))

    def start_worker(self, seed: int, info: workers.WorkerInfo) -> Callable[..., list[Any]]:
        if self.init is not None:
            self.init(info.id)
        if isinstance(self.dataset, IterableDataset):
            batches = self.stream()
            return lambda _: list(itertools.islice(batches, 1))

        def fetch(task: tuple[int, list[int]]) -> list[Any]:
            workers.seed_everything(seed, task[0])  # By the batch, so that a resumed pass draws the same numbers.
            return [self.fetch(task[1])]

        return fetch


class DataLoader:
    """Yields a dataset's samples in batches, stacked into tensors or else joined by `collate_fn`.

    With `num_workers`, processes make `prefetch_factor` batches each ahead of time; `timeout` limits the wait
    for one, in seconds. `ds.seed` decides the shuffle, and the workers' random numbers.
    """

    def __init__(
        self,
        dataset: Indexable,
        feed_list: None = None,
        places: DeviceLike | list[DeviceLike] | tuple[DeviceLike, ...] | None = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: WorkerInit | None = None,
        persistent_workers: bool = False,
    ) -> None:
        # `use_buffer_reader` and `use_shared_memory` only permit what we never do, so either value is honoured.
        unsupported = {
            "feed_list": feed_list is not None,
            "return_list": not return_list,
            "reader_buffer_size": reader_buffer_size != 2,
            "persistent_workers": persistent_workers,
            "places": isinstance(places, (list, tuple)) and len(places) != 1,
        }
        for name, is_used in unsupported.items():
            if is_used:
                raise NotImplementedError(f"DataLoader does not support this value of {name}")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("batch_sampler decides the batches, so leave out batch_size, shuffle and drop_last")
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError("an IterableDataset decides its own order, so leave out shuffle and batch_sampler")
        elif batch_sampler is None:
            batch_sampler = BatchSampler(dataset, None, shuffle, 1 if batch_size is None else batch_size, drop_last)
        held = dataset.tensors if num_workers and isinstance(dataset, TensorDataset) else ()
        if any(isinstance(each, Tensor) and each.place.is_gpu_place() for each in held):
            raise ValueError("worker processes cannot read tensors on a GPU; leave out num_workers")
        if not timeout >= 0:
            raise ValueError(f"timeout must be at least 0, but got {timeout}")
        place = places[0] if isinstance(places, (list, tuple)) else places
        self.dataset, self.batch_sampler = dataset, batch_sampler
        self.batch_size = getattr(batch_sampler, "batch_size", batch_size) if batch_size is not None else None
        self.num_workers, self._timeout = at_least(0, "num_workers", num_workers), timeout
        self._ahead = at_least(1, "prefetch_factor", prefetch_factor)
        self._place = None if place is None else devices.as_place(place)
        size = None if batch_size is None else at_least(1, "batch_size", batch_size)
        self._reader = _Reader(dataset, size, drop_last, collate_fn, worker_init_fn)
        self._pass: dict[str, Any] | None = None  # How the unfinished pass began, and how far it has come.
        self._resumes = False

    def __len__(self) -> int:
        if self.batch_sampler is None:
            raise TypeError("the length of an IterableDataset is not known")
        return len(self.batch_sampler)

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        if is_tracing():
            raise untraceable("A loop over a DataLoader", "Convert the body of the loop, and pass it each batch.")
        if self._resumes and self._pass is not None:
            progress, now = self._pass, get_rng_state()
            set_rng_state(progress["random"])
            self._set_epoch(progress["epoch"])
            try:
                batches = self._batches(progress["batches"])
            finally:
                set_rng_state(now)
        else:
            progress = self._pass = {"random": get_rng_state(), "epoch": self._epoch(), "batches": 0}
            batches = self._batches(0)
        self._resumes = False
        place = self._place or devices.default()
        for batch in batches:
            progress["batches"] += 1
            yield as_tensors(batch, place)
        if self._pass is progress:
            self._pass = None

    def _batches(self, skipped: int) -> Iterator[Any]:
        """The rest of a pass. Whatever was drawn for its start, and for the skipped batches, is drawn on return."""
        seed = drawn_seed() if self.num_workers else 0
        start = functools.partial(self._reader.start_worker, seed)
        infos = [workers.WorkerInfo(i, self.num_workers, self.dataset, seed + i) for i in range(self.num_workers)]
        in_workers = functools.partial(workers.in_workers, start, infos, ahead=self._ahead, timeout=self._timeout)
        if self.batch_sampler is None:
            return _after(in_workers(itertools.repeat(None)) if infos else self._reader.stream(), skipped)
        tasks = _after(enumerate(self.batch_sampler), skipped)
        return in_workers(tasks) if infos else (self._reader.fetch(indices) for _, indices in tasks)

    def _epoch(self) -> int | None:
        return getattr(self.batch_sampler, "epoch", None)

    def _set_epoch(self, epoch: int | None) -> None:
        if epoch is not None and self._epoch() is not None:
            self.batch_sampler.epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        """The position in the latest pass, unless that ran to its end, and the sampler's `epoch` if it has one."""
        return {"pass": self._pass and dict(self._pass), "epoch": self._epoch()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, in the order that it had."""
        progress = state_dict.get("pass")
        if set(state_dict) != {"pass", "epoch"} or (progress and set(progress) != {"random", "epoch", "batches"}):
            raise ValueError(f"this is not the state of a DataLoader: it has the keys {list(state_dict)}")
        self._pass, self._resumes = dict(progress) if progress else None, True
        self._set_epoch(state_dict["epoch"])


def _after(items: Iterator[T], count: int) -> Iterator[T]:
    for _ in itertools.islice(items, count):
        pass
    return items
