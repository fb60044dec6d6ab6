"""The native executor: a whole program, control flow included, as one C function."""

from .bridge import NativeProgram
from .toolchain import load_runtime

__all__ = ["NativeProgram", "load_runtime"]
