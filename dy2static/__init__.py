"""Turn eager model code into a static program: compiled, differentiable, and never silently different."""

import os
from math import e, inf, nan, pi

# In a checkout that is not installed, `ir`, `backward` and `executor` lie beside this package.
if not os.path.isdir(os.path.join(__path__[0], "ir")):
    __path__.append(os.path.dirname(__path__[0]))

from . import (
    amp,
    autograd,
    device,
    distributed,
    incubate,
    inference,
    io,
    ir,
    jit,
    metric,
    nn,
    onnx,
    optimizer,
    regularizer,
    static,
    vision,
)
from .autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from .checkpoint import load, save
from .core.structures import Size
from .distributed import DataParallel
from .io.readers import batch
from .ir.errors import ConversionError
from .ir.types import ALL_DTYPES as _DTYPES
from .jit import to_static
from .jit.differentiation import value_and_grad
from .jit.linearization import hessian, jacobian, jvp, vjp
from .jit.mapping import vmap
from .nn.parameter import ParamAttr, create_parameter
from .static.mode import disable_static, enable_static
from .tensor import api as _api
from .tensor import front as _front  # noqa: F401 (It registers itself.)
from .tensor import methods as _methods
from .tensor.api import *  # noqa: F403
from .tensor.box import Tensor
from .tensor.devices import CPUPlace, CUDAPlace, from_dlpack, get_device, is_compiled_with_cuda, set_device

bool, uint8, int8, int32, int64, float16, bfloat16, float32, float64, complex64, complex128 = _DTYPES
_methods.install()

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ConversionError",
    "DataParallel",
    "ParamAttr",
    "Size",
    "Tensor",
    "amp",
    "autograd",
    "batch",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "create_parameter",
    "device",
    "disable_static",
    "distributed",
    "e",
    "enable_grad",
    "enable_static",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "get_device",
    "grad",
    "hessian",
    "incubate",
    "inf",
    "inference",
    "int8",
    "int32",
    "int64",
    "io",
    "ir",
    "is_compiled_with_cuda",
    "is_grad_enabled",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "metric",
    "nan",
    "nn",
    "no_grad",
    "onnx",
    "optimizer",
    "pi",
    "regularizer",
    "save",
    "set_device",
    "set_grad_enabled",
    "static",
    "to_static",
    "uint8",
    "value_and_grad",
    "vision",
    "vjp",
    "vmap",
]
__all__ += _api._NAMES
