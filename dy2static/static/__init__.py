"""Programs built by hand, and the description of a program's inputs."""

from . import nn
from .backward import append_backward, gradients
from .executor import Executor
from .input_spec import InputSpec
from .program import Program, data, program_guard

__all__ = ["Executor", "InputSpec", "Program", "append_backward", "data", "gradients", "nn", "program_guard"]
