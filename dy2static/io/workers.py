"""Processes that make batches ahead of time. Their results come in a fixed order, whichever is the quickest."""

from __future__ import annotations

import collections
import itertools
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from dy2static.executor import places

from ..tensor.random import seed as seed_tensors

if TYPE_CHECKING:
    from multiprocessing import Queue
    from multiprocessing.connection import Connection


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number among `num_workers`, its copy of the dataset, and the seed that it started from."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


Task = TypeVar("Task")
Batch = TypeVar("Batch")
# Called once in each worker. It gives the function that does a task.
Start: TypeAlias = Callable[[WorkerInfo], Callable[[Task], list[Batch]]]

_own: list[WorkerInfo] = []


def get_worker_info() -> WorkerInfo | None:
    """In a `DataLoader`'s worker, its `id`, `num_workers`, `dataset` and `seed`; elsewhere None."""
    return _own[0] if _own else None


def seed_everything(*numbers: int) -> None:
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    for restart in (random.seed, np.random.seed, seed_tensors):
        restart(seed)


def _serve(info: WorkerInfo, start: Start[Task, Batch], tasks: Queue[Task], results: Connection) -> None:
    """Runs in the worker, until it is killed or its parent is."""
    import multiprocessing

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it too, and ends its workers.
    threading.Thread(target=end_with_parent, daemon=True).start()
    _own[:] = [info]
    places.set_default(places.CPU)
    seed_everything(info.seed)
    sender = ThreadPoolExecutor(1)  # Sending waits for the parent to read; making the next batch need not.
    try:
        do = start(info)
        while True:
            sender.submit(results.send_bytes, pickle.dumps((do(tasks.get()), None)))
    except Exception as error:
        try:
            portable = pickle.loads(pickle.dumps(error))
        except Exception:
            portable = RuntimeError(repr(error))
        portable.add_note(f"Raised in worker {info.id} of a DataLoader:\n{traceback.format_exc()}")
        sender.submit(results.send_bytes, pickle.dumps((None, portable))).result()


class _Worker(Generic[Task, Batch]):
    def __init__(self, info: WorkerInfo, start: Start[Task, Batch]) -> None:
        import multiprocessing

        self._id = info.id
        self.tasks: Queue[Task] = multiprocessing.Queue()
        self.tasks.cancel_join_thread()
        self._results, theirs = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.Process(target=_serve, args=(info, start, self.tasks, theirs), daemon=True)
        self._process.start()
        theirs.close()  # So that its death reads as the end of the pipe.

    def result(self, timeout: float) -> Any:
        if not self._results.poll(timeout or None):
            raise TimeoutError(f"worker {self._id} of a DataLoader gave no batch in {timeout} seconds")
        try:
            value, error = pickle.loads(self._results.recv_bytes())
        except (EOFError, OSError):
            self._process.join()
            raise RuntimeError(f"worker {self._id} of a DataLoader died with code {self._process.exitcode}") from None
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._results.close()
        self.tasks.close()


def in_workers(
    start: Start[Task, Batch], infos: list[WorkerInfo], tasks: Iterator[Task], ahead: int, timeout: float
) -> Iterator[Batch]:
    """The result of each task, in order. A result is a list; a worker that gives an empty one is asked no more."""
    workers: list[_Worker[Task, Batch]] = []
    turns: collections.deque[_Worker[Task, Batch]] = collections.deque()

    def assign(worker: _Worker[Task, Batch]) -> None:
        for task in itertools.islice(tasks, 1):
            worker.tasks.put(task)
            turns.append(worker)

    try:
        workers.extend(_Worker(info, start) for info in infos)
        for worker in workers * ahead:
            assign(worker)
        while turns:
            worker = turns.popleft()
            if batches := worker.result(timeout):
                assign(worker)
                yield from batches
    finally:
        for worker in workers:
            worker.close()
