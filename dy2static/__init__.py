"""Turn eager model code into a static program: compiled, differentiable, and never silently different."""

import os

# In a checkout that is not installed, `ir`, `backward` and `executor` lie beside this package.
if not os.path.isdir(os.path.join(__path__[0], "ir")):
    __path__.append(os.path.dirname(__path__[0]))

from . import autograd, ir, jit, nn, optimizer, static
from .autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from .ir.errors import ConversionError
from .ir.types import ALL_DTYPES as _DTYPES
from .jit import to_static
from .nn.parameter import ParamAttr, create_parameter
from .tensor import api as _api
from .tensor import methods as _methods
from .tensor.api import *  # noqa: F403
from .tensor.box import Tensor

bool, uint8, int8, int32, int64, float32, float64 = _DTYPES
_methods.install()

__all__ = [
    "ConversionError",
    "ParamAttr",
    "Tensor",
    "autograd",
    "bool",
    "create_parameter",
    "enable_grad",
    "float32",
    "float64",
    "grad",
    "int8",
    "int32",
    "int64",
    "ir",
    "is_grad_enabled",
    "jit",
    "nn",
    "no_grad",
    "optimizer",
    "set_grad_enabled",
    "static",
    "to_static",
    "uint8",
]
__all__ += _api.__all__
