"""What runs in place of those of PyTorch's functions that are no ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
import torch.utils.checkpoint

from dy2static.ir import ops
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import ConversionError

from ..autograd.traced import custom_gradients
from ..core.number import Number
from ..core.structures import Invocation
from ..runtime.evaluation import call
from ..runtime.objects.kinds import register_constants
from ..runtime.objects.purity import untraceable
from ..runtime.python import queries
from ..runtime.python.calls import converted_function
from ..runtime.trace import current
from . import calls, gradients, members, modes, prelude
from .box import TorchBox, shape_of
from .state import tensors

register_constants(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.finfo, torch.iinfo)

# They compute a constant from constants.
_PURE = [torch.device, torch.finfo, torch.iinfo, torch.promote_types, torch.can_cast, torch.get_default_dtype]
_PURE += [torch.typename, torch.is_autocast_enabled, torch.get_autocast_dtype, torch.amp.is_autocast_available]
# Their answer is guarded.
_QUERIES = [torch.cuda.is_available, torch.cuda.is_initialized, torch.are_deterministic_algorithms_enabled]
_QUERIES += [torch.is_anomaly_enabled, torch._C._get_cudnn_enabled, torch._C._get_mkldnn_enabled]
# A program is none of these things.
_FALSE = [torch.jit.is_scripting, torch.jit.is_tracing, torch._C._is_tracing, torch.compiler.is_compiling]
_FALSE += [torch.compiler.is_dynamo_compiling, torch.compiler.is_exporting, torch.cuda.is_current_stream_capturing]
_FALSE += [torch._C._are_functorch_transforms_active, torch._C._has_torch_function, torch._C._has_torch_function_unary]
_FALSE += [torch._C._has_torch_function_variadic, torch._C._is_torch_function_mode_enabled]
_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def _manager(records: bool) -> Callable[..., Any]:
    return lambda function=None: modes.Manager(records) if function is None else modes.Manager(records)(function)


def _inference_mode(mode: Any = True) -> Any:
    return modes.Manager(False, True)(mode) if callable(mode) else modes.Manager(not mode, bool(mode))


def _autocast(device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> Any:
    if enabled:
        raise untraceable("`torch.autocast`", "Convert the tensors' dtypes yourself.")
    return modes.Manager(*modes.now())


def _checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = [each for each in map(current().adopt, args) if isinstance(each, TorchBox)]
    if kwargs.get("use_reentrant", True) is not False and not any(box._read().requires_grad for box in given):
        with modes.Manager(False):  # As in PyTorch, nothing in it then gets a gradient.
            return call(function)(*args)
    own = {name: each for name, each in kwargs.items() if name not in _CHECKPOINT_OPTIONS}
    writes, effects = tensors().outside_writes, tensors().effect_count
    with setting(grad_enabled, modes.is_recording()):
        found = custom_gradients.recompute(current(), Invocation(function, args, own))
    if tensors().outside_writes != writes and modes.is_recording():
        raise ConversionError(
            "A checkpointed function writes to a tensor from outside, as a batch norm in train mode does.",
            why="PyTorch would make that write again during `backward`.",
            fix="Leave that layer out of the checkpoint.",
        )
    if tensors().effect_count != effects and not kwargs.get("preserve_rng_state", True):
        raise untraceable("A checkpoint that would draw anew", "Leave out `preserve_rng_state`.")
    return found


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    """PyTorch's own cannot take the momentum of a cumulative average, which is a traced number."""
    given = calls.operand((input, weight, bias, running_mean, running_var))
    if type(momentum) is not Number:
        return calls.on_proxies(
            torch.nn.functional.batch_norm, input, running_mean, running_var, weight, bias, training, momentum, eps
        )
    sizes = given[0]._read().sizes
    if training:
        ops.require(
            ops.size_product([sizes[0], *sizes[2:]]) > 1,
            ValueError,
            "Expected more than 1 value per channel when training",
        )
    return tensors().run(torch.ops.aten.batch_norm.default, *given, training, momentum, eps, False)


def _set_module_member(module: Any, name: str, value: Any) -> None:
    call(prelude.set_module_member)(module, name, value, converted_function(torch.nn.Module.__setattr__))


def _keep_flat_weights(module: Any) -> None:
    """It looks through weak references, which no guard can follow."""
    if queries.ask(torch.nn.RNNBase._weights_have_changed, module):
        raise untraceable(
            "Running a recurrent module whose weights have been replaced", "Call it once before converting."
        )


def _refusing(what: str, fix: str) -> Callable[..., Any]:
    def refuse(*_: object, **__: object) -> None:
        raise untraceable(what, fix)

    return refuse


def _constant(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(
        *calls.operand(args), **dict(zip(kwargs, calls.operand([*kwargs.values()]), strict=True))
    )


_TABLE: dict[Any, Callable[..., Any]] = {
    **{each: _folded(each) for each in _PURE},
    **{each: functools.partial(queries.ask, each) for each in _QUERIES},
    **dict.fromkeys(_FALSE, _constant(False)),
    **dict.fromkeys([torch._C._get_tracing_state, torch._C._log_api_usage_once], _constant(None)),
    **{getattr(torch.Tensor, name): calls.as_op(method) for name, method in members.METHODS.items()},
    **{each: calls.joining(each, False) for each in (torch.cat, torch.concat, torch.concatenate)},
    torch.stack: calls.joining(torch.stack, True),
    torch.numel: calls.as_op(members.METHODS["numel"]),
    torch.tensor: calls.as_op(calls.from_data),
    torch.as_tensor: calls.as_op(calls.as_tensor),
    torch.from_numpy: calls.as_op(calls.as_tensor),
    torch.Size: lambda sizes=(): shape_of(calls.operand(call(tuple)(sizes))),
    torch.no_grad: _manager(False),
    torch.enable_grad: _manager(True),
    torch.set_grad_enabled: modes.Switch,
    torch.inference_mode: _inference_mode,
    torch.autocast: _autocast,
    torch.is_grad_enabled: lambda: modes.now().records,
    torch.is_inference_mode_enabled: lambda: modes.now().is_inference,
    torch.autograd.grad: calls.as_op(gradients.grad),
    torch.utils.checkpoint.checkpoint: _checkpoint,
    torch.nn.functional.batch_norm: calls.as_op(_batch_norm),
    torch.nn.Module.__getattr__: lambda module, name: call(prelude.module_member)(module, name),
    torch.nn.Module.__setattr__: _set_module_member,
    torch.nn.RNNBase._update_flat_weights: _keep_flat_weights,
    **dict.fromkeys(
        [torch.autograd.backward, torch.Tensor.backward],
        _refusing("`backward`", "Call it on the function's result, or use `torch.autograd.grad`."),
    ),
    torch.utils.hooks.BackwardHook: _refusing("A module's backward hook", "Convert the modules around it one by one."),
    torch.nn.modules.lazy.LazyModuleMixin._infer_parameters: _refusing("A lazy module", "Call it before converting."),
    **dict.fromkeys([torch.manual_seed, torch.seed], _refusing("Seeding PyTorch", "Do it before the call.")),
    torch.distributions.utils._lazy_property_and_property: torch.distributions.utils._lazy_property_and_property,
    torch.nn.Parameter: _refusing("Making a `Parameter`", "Make it before the call."),
}
_BY_IDENTITY = {id(callee): overload for callee, overload in _TABLE.items()}
_APPLY = vars(torch.autograd.Function)["apply"].__func__


def overload_of(callee: Any) -> Callable[..., Any] | None:
    owner: Any = callee.__self__ if isinstance(callee, MethodType) else None
    if (found := _BY_IDENTITY.get(id(callee))) is None:
        if owner is not None and callee.__func__ is _APPLY:
            found = functools.partial(gradients.apply, owner)
        elif isinstance(owner, (torch.optim.Optimizer, torch.jit.ScriptModule)):
            found = _refusing(f"A method of `{type(owner).__name__}`", "Call it outside the converted function.")
        elif isinstance(getattr(callee, "__self__", None), torch.Tensor) and not isinstance(callee, type):
            found = functools.partial(call(getattr(torch.Tensor, callee.__name__)), callee.__self__)
        elif calls.is_op(callee):
            return calls.traced(callee)
        else:
            return None
    tensors().guard_environment()
    return found
