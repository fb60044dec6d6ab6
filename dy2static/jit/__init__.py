"""Converting functions and layers."""

from .host_calls import host_call

from .static_function import to_static  # isort: skip
from ..debugging import check, explain, profile
from ..export.c import export_c
from ..export.saving import load, save
from ..export.translated_layer import TranslatedLayer
from .controls import enable_to_static, ignore_module, not_to_static

__all__ = [
    "TranslatedLayer",
    "check",
    "enable_to_static",
    "explain",
    "export_c",
    "host_call",
    "ignore_module",
    "load",
    "not_to_static",
    "profile",
    "save",
    "to_static",
]
