"""Choosing a device, and waiting for it."""

from .tensor.devices import device_count, get_device, is_compiled_with_cuda, set_device, synchronize

__all__ = ["device_count", "get_device", "is_compiled_with_cuda", "set_device", "synchronize"]
