"""Calling one of PyTorch's functions on boxes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np
import torch

from dy2static.ir import ops, prim
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.types import DType

from ..core.box import Box, clock
from ..core.eager.cuts import off_tape
from ..core.number import LIMITS, Number, unknown_value_error
from ..core.speculation import UnknownNumber
from ..core.stand_ins import Opaque
from ..core.structures import flattened
from ..ndarray.state import arrays
from ..runtime.control import branches, lists, rows
from ..runtime.control.choices import with_choices_decided
from ..runtime.evaluation import usable
from ..runtime.merging import schemas
from ..runtime.objects.kinds import is_constant
from ..runtime.objects.purity import untraceable
from ..runtime.trace import current
from . import dtypes, gradients, modes, symbols
from .box import TorchBox, TorchType
from .dispatch import Session, is_about_proxies
from .memory import CPU
from .rules.registry import axis_of
from .state import Declined, tensors

_MOST_CONDITIONS = 5  # Of PyTorch's own in one call. Each may double the program.
_IN_C = (torch._C._nn, torch._C._linalg, torch._C._special, torch._C._fft)
_IN_PYTHON = ("torch.nn.functional", "torch.functional", "torch._tensor")
# These reach past the dispatcher, to the elements or to state that a trace does not keep.
_DIRECT = """apply_ map_ map2_ backward register_hook register_post_accumulate_grad_hook retain_grad data_ptr
    const_data_ptr storage untyped_storage storage_offset storage_type set_ share_memory_ is_shared is_set_to pin_memory
    is_pinned record_stream as_subclass module_load frombuffer from_file asarray is_inference as_strided_ resize_
    resize_as_ dim_order is_conj is_neg""".split()  # noqa: SIM905


def is_op(callee: Any) -> bool:
    """Whether it is a function or a method that computes on tensors, and does nothing else."""
    if isinstance(callee, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return True
    if isinstance(callee, BuiltinFunctionType):
        own = getattr(torch._C._VariableFunctions, callee.__name__, None)
        found = callee is own or any(callee.__self__ is each for each in _IN_C)
    elif isinstance(callee, (MethodDescriptorType, WrapperDescriptorType)):
        found = callee.__objclass__ is torch._C.TensorBase
    else:
        found = isinstance(callee, FunctionType) and callee.__module__ in _IN_PYTHON
        found = found or any(callee is each for each in _WRAPPED)
    return found and callee.__name__ not in _DIRECT


_WRAPPED = [each for each in vars(torch.Tensor).values() if isinstance(each, FunctionType)]


def operand(given: Any) -> Any:
    """An argument, with nothing in it but constants, boxes of ours and traced numbers."""
    given = current().adopt(usable(given))
    if type(given) is slice:
        return slice(*map(operand, (given.start, given.stop, given.step)))
    if isinstance(given, (list, tuple)) and type(given) is not torch.Size:
        if isinstance(given, list):
            current().inspect(given)
        return (tuple if isinstance(given, tuple) else list)(map(operand, given))
    if isinstance(given, Opaque):
        raise given.refusal()
    if isinstance(given, Box) and given._is_scalar:
        return given.item()
    if isinstance(given, (TorchBox, Number, torch.Generator)) or is_constant(given) or given in (int, float, bool):
        return given
    name = given._stands_for.__name__ if isinstance(given, Box) else type(given).__name__
    raise untraceable(f"Giving PyTorch a `{name}`", "Make it a `torch.Tensor` first.")


def as_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which knows nothing of choices, under PyTorch's own setting for gradients."""

    def decided(names: tuple[str, ...], count: int, *values: Any) -> Any:
        with setting(grad_enabled, modes.is_recording()):
            return function(*values[:count], **dict(zip(names, values[count:], strict=True)))

    def op(*args: Any, **kwargs: Any) -> Any:
        tensors().use()
        given = map(rows.loaded, (*args, *kwargs.values()))
        return with_choices_decided(functools.partial(decided, tuple(kwargs), len(args)), *given)

    return op


def on_proxies(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    is_leaf = kwargs.pop("requires_grad", False)
    given, named = operand(args), {name: operand(each) for name, each in kwargs.items()}
    found = _answered(lambda: Session().call(function, given, named), ())
    return gradients.set_requires_grad(found, True) if is_leaf else found


def _answered(run: Callable[[], Any], answers: tuple[bool, ...]) -> Any:
    """Where PyTorch's code asks about an unknown size, it runs for both answers, in the arms of a branch."""
    front = tensors()
    front.call_start, front.is_in_branch, effects = next(clock), bool(answers), front.effect_count
    try:
        with setting(symbols.answers, iter(answers)):
            return run()
    except symbols.Undecided as question:
        condition = question.condition
    except ConversionError:
        raise
    except Exception as error:  # In a branch, an error of our own making would be compiled as the function's.
        if not (isinstance(error, Declined) or is_about_proxies(error)):
            raise
        raise unknown_value_error("PyTorch needs the value of a number here", UnknownNumber) from error
    if len(answers) == _MOST_CONDITIONS or front.effect_count != effects:
        raise unknown_value_error("PyTorch needs a size here", UnknownNumber)
    then, otherwise = (functools.partial(_answered, run, (*answers, each)) for each in (True, False))
    return branches.branch(condition, then, otherwise)


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    return as_op(functools.partial(on_proxies, function))


def joining(function: Callable[..., Any], is_stack: bool) -> Callable[..., Any]:
    """`stack` or `cat`, also of a list whose length only the program knows."""

    def join(tensors: Any, dim: int = 0, **options: Any) -> Any:
        dim = options.pop("axis", dim)
        if options or not (isinstance(tensors, list) and lists.has_segment(tensors)):
            return on_proxies(function, tensors, dim, **options)
        element = schemas.opened((segment := lists.as_segment(tensors)).element)
        if not isinstance(element, schemas.TensorLeaf) or not isinstance(kind := element.box_type, TorchType):
            raise segment.refusal()
        if isinstance(segment.element, schemas.Invariant):  # Every item is the same tensor, so none was stored.
            segment = lists.as_segment(tensors, segment.element.value._frozen())
        if not (rank := len(element.type.shape) + is_stack):
            raise user_error(RuntimeError, "zero-dimensional tensor cannot be concatenated")
        ops.require(
            segment.length > 0, RuntimeError if is_stack else ValueError, "expected a non-empty list of Tensors"
        )
        joined = TorchBox._of(
            prim.concat_list(segment.lists[0], segment.length, axis_of(dim, rank), is_stack), kind.device
        )
        if rank > 3 and kind.order != tuple(range(rank - is_stack)):  # It may have its channels last.
            joined._lay_out(None)
        return joined

    return as_op(join)


def _gathered(data: Any, dtype: DType) -> Any:
    if isinstance(data, (list, tuple)):
        parts = [ops.unsqueeze(_gathered(item, dtype), [0]) for item in data]
        return ops.concat(parts, 0) if parts else ops.full([0], 0, dtype)
    if isinstance(data, TorchBox):
        return off_tape(ops.cast(ops.reshape(data._read(), []), dtype))
    return off_tape(data._as(dtype) if isinstance(data, Box) else dtypes.stored(data, dtype))


def from_data(
    data: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False, pin_memory: bool = False
) -> Any:
    """`torch.tensor`."""
    data, place = _adopted(data), CPU if device is None else torch.device(device)
    if isinstance(data, TorchBox):
        detached = on_proxies(torch.Tensor.detach, data)
        made = on_proxies(torch.Tensor.to, detached, device=device or data._device, dtype=dtype, copy=True)
    elif not any(isinstance(each, (Box, Number, Opaque)) for each in flattened(data)):
        made = on_proxies(torch.tensor, _plain(data), dtype=dtype, device=device, pin_memory=pin_memory)
    elif isinstance(data, list) and lists.has_segment(data):
        made = _from_segment(data, dtype, place)
    else:
        leaves = [each if isinstance(each, Box) else operand(each) for each in flattened(data)]
        own = [dtypes.THEIRS[each.dtype if isinstance(each, Box) else dtypes.of_scalar(each)] for each in leaves]
        value = _gathered(data, dtypes.ours(dtype or functools.reduce(torch.promote_types, own)))
        tensors().use_device(place, value.rank)
        made = TorchBox._of(ops.identity(value), place)
    return gradients.set_requires_grad(made, True) if requires_grad else made


def _adopted(data: Any) -> Any:
    data = current().adopt(usable(data))
    if (
        isinstance(data, Box)
        and not isinstance(data, TorchBox)
        and not issubclass(data._stands_for, (np.ndarray, np.generic))
    ):
        raise untraceable(f"Giving PyTorch a `{data._stands_for.__name__}`", "Pass its `numpy()`.")
    if isinstance(data, np.ndarray):
        tensors().use()
        arrays().meet_variable()  # The two may share their elements, so the array has to be traced as well.
        raise unknown_value_error("A tensor that is made from this array needs its elements")
    if isinstance(data, list):
        current().inspect(data)
    return [*map(_adopted, data)] if type(data) in (list, tuple) and not lists.has_segment(data) else data


def _plain(data: Any) -> Any:
    return list(data) if isinstance(data, range) else data


def _from_segment(data: list[Any], dtype: Any, device: torch.device) -> TorchBox:
    element = (segment := lists.as_segment(data)).element
    if not isinstance(element, schemas.NumberLeaf):
        raise segment.refusal()
    if dtype is None and not dtypes.is_float(element.dtype):
        ops.require(segment.length > 0, ValueError, LIMITS.empty_list)
    value = prim.concat_list(segment.lists[0], segment.length, 0, True)
    wanted = dtypes.ours(dtype) if dtype else dtypes.default() if dtypes.is_float(value.dtype) else value.dtype
    tensors().use_device(device, 1)
    return TorchBox._of(off_tape(ops.cast(value, wanted)), device)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    """It shares the elements of a tensor or an array, if it can."""
    if isinstance(data := _adopted(data), TorchBox):
        return on_proxies(torch.Tensor.to, data, device=device or data._device, dtype=dtype)
    made = from_data(data, dtype, device)
    if not isinstance(data, Box) or data._is_scalar or made.dtype != data.dtype:
        return made
    made._set_strides(getattr(data, "_strides", None))
    return current().aliases.note_view(made, torch.as_tensor, data) if made._device == CPU else made
