"""Converting functions and layers."""

from .static_function import to_static  # isort: skip
from .controls import enable_to_static, host_call, ignore_module, not_to_static

__all__ = ["enable_to_static", "host_call", "ignore_module", "not_to_static", "to_static"]
