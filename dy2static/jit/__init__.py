"""Converting functions and layers."""

from .static_function import to_static  # isort: skip
from ..export.c import export_c
from .controls import enable_to_static, host_call, ignore_module, not_to_static
from .saving import load, save
from .translated_layer import TranslatedLayer

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "export_c",
    "host_call",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "to_static",
]
