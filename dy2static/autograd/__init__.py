"""Gradients."""

from .custom_ops import custom_op
from .derivatives import hessian, jacobian
from .grad_mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from .gradients import backward, grad
from .py_layer import PyLayer
from .recomputation import recompute

__all__ = [
    "PyLayer",
    "backward",
    "custom_op",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "recompute",
    "set_grad_enabled",
]
