"""Datasets, and loading them in batches."""

from .datasets import Dataset, IterableDataset, TensorDataset
from .loader import DataLoader
from .samplers import BatchSampler, DistributedBatchSampler
from .workers import get_worker_info

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "TensorDataset",
    "get_worker_info",
]
