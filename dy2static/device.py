"""Choosing a device, and waiting for it."""

from .executor import places
from .executor.cuda.device import open_gpu
from .tensor.devices import device_count, get_device, is_compiled_with_cuda, set_device, synchronize
from .tensor.typing import DeviceLike

__all__ = [
    "cuda",
    "device_count",
    "get_all_custom_device_type",
    "get_device",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "set_device",
    "synchronize",
]


def get_all_custom_device_type() -> list[str]:
    """An empty list: there are no plug-in devices."""
    return []


def is_compiled_with_custom_device(device_type: str) -> bool:
    """False: there are no plug-in devices."""
    return False


class cuda:
    """What Paddle has as `paddle.device.cuda`."""

    device_count = staticmethod(device_count)

    @staticmethod
    def synchronize(device: DeviceLike | None = None) -> None:
        """Wait for a GPU, even if the default device is the CPU."""
        synchronize("gpu" if device is None else device)

    @staticmethod
    def empty_cache() -> None:
        """Give the memory that no tensor uses back to the default GPU. On the CPU this does nothing."""
        if (index := places.default().gpu) is not None:
            open_gpu(index).release_unused_memory()
