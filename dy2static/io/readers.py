"""Readers: functions without arguments that return an iterable of samples."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Sample = TypeVar("Sample")


def batch(
    reader: Callable[[], Iterable[Sample]], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[Sample]]]:
    """From a function that yields samples, one that yields lists of them. In new code, use `io.DataLoader`."""
    size = int(batch_size)
    if size < 1:
        raise ValueError(f"`batch_size` must be positive, but got {batch_size}")

    def batches() -> Iterator[list[Sample]]:
        samples = iter(reader())
        while len(taken := list(itertools.islice(samples, size))) >= (size if drop_last else 1):
            yield taken

    return batches
