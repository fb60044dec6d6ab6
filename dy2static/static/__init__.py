"""Programs built by hand, and the description of a program's inputs."""

from ..metric import accuracy
from . import nn
from .backward import append_backward, gradients
from .executor import Executor
from .input_spec import InputSpec
from .io import load_inference_model
from .mode import default_main_program, default_startup_program
from .program import Program, data, program_guard

__all__ = [
    "Executor",
    "InputSpec",
    "Program",
    "accuracy",
    "append_backward",
    "data",
    "default_main_program",
    "default_startup_program",
    "gradients",
    "load_inference_model",
    "nn",
    "program_guard",
]
