"""Collections of samples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol


class Indexable(Protocol):
    """Samples by position: a `Dataset`, a list, an array or a tensor."""

    def __getitem__(self, index: int, /) -> Any: ...
    def __len__(self) -> int: ...


class Dataset:
    """Samples by position. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__")


class IterableDataset(Dataset):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__")

    def __getitem__(self, index: int) -> Any:
        raise TypeError(f"{type(self).__name__} is a stream, and cannot be indexed")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is a stream, and has no length")


class TensorDataset(Dataset):
    """Sample `i` is row `i` of each of the tensors."""

    def __init__(self, tensors: Sequence[Indexable]) -> None:
        if not isinstance(tensors, (list, tuple)) or not tensors:
            raise TypeError("TensorDataset takes a list of tensors, such as [images, labels]")
        if len(set(lengths := [len(tensor) for tensor in tensors])) > 1:
            raise ValueError(f"the tensors must have as many rows each, but have {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])
