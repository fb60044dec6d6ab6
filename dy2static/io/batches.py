"""From samples to a batch of tensors."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dy2static.executor.places import Place
from dy2static.ir.types import dtype_kind

from ..tensor.box import Tensor
from ..tensor.creation import to_tensor


def collate(samples: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis. Text stays a list."""
    first = samples[0]
    if isinstance(first, (str, bytes)):
        return list(samples)
    if isinstance(first, (Tensor, np.ndarray, np.generic, numbers.Number)):
        arrays = [each._array("A batch") if isinstance(each, Tensor) else np.asarray(each) for each in samples]
        if len(shapes := dict.fromkeys(array.shape for array in arrays)) > 1:
            found = " and ".join(str(list(shape)) for shape in list(shapes)[:2])
            raise ValueError(f"samples of shapes {found} cannot be stacked; pad them in a collate_fn")
        return np.stack(arrays)
    if isinstance(first, Mapping):
        if any(not isinstance(each, Mapping) or each.keys() != first.keys() for each in samples):
            raise ValueError("the samples of a batch must have the same keys")
        return {key: collate([each[key] for each in samples]) for key in first}
    if isinstance(first, Sequence):
        if any(not isinstance(each, Sequence) or len(each) != len(first) for each in samples):
            raise ValueError("the samples of a batch must have as many fields each; pad them in a collate_fn")
        return [collate(field) for field in zip(*samples, strict=True)]
    raise TypeError(f"a sample holds a {type(first).__name__}, which cannot be batched without a collate_fn")


def as_tensors(batch: Any, place: Place) -> Any:
    """The batch with its arrays as tensors on `place`, and its tuples as lists."""
    if isinstance(batch, Tensor):
        return batch.to(place)
    if isinstance(batch, np.ndarray) and dtype_kind(batch.dtype) in "buifc":
        return to_tensor(batch, place=place)
    if isinstance(batch, Mapping):
        return {key: as_tensors(item, place) for key, item in batch.items()}
    return [as_tensors(item, place) for item in batch] if isinstance(batch, (list, tuple)) else batch
