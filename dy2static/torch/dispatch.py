"""From a call of PyTorch's to ops of ours.

PyTorch's own code runs on *proxies*, which have no elements, and each ATen op that it comes to is computed in the
first way that suits it: by a rule of ours, by PyTorch's decomposition into other ops, or on the host.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from dy2static.ir import dims, ops
from dy2static.ir.builder import MISUSE
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, locate, user_error, user_location
from dy2static.ir.types import is_differentiable

from ..autograd.traced import custom_gradients
from ..core import memory as layouts
from ..core.number import Number, unknown_value_error
from ..core.speculation import UnknownNumber
from ..core.structures import flattened, map_items
from ..runtime.trace import current
from . import dtypes, host, memory, modes, symbols, trials
from .box import TorchBox, perhaps_sharing, shape_of
from .rules import RULES
from .state import Declined, tensors
from .trials import Call, Trial

_KEYS = torch._C.DispatchKey
# However they are computed, they have the same derivative.
_LINEAR = (
    "upsample_",
    "_upsample_nearest",
    "_adaptive_avg_pool",
    "reflection_pad",
    "replication_pad",
    "pixel_",
    "im2col",
)
_open_ops: ContextVar[tuple[Any, ...]] = ContextVar("open_ops", default=())  # Being decomposed, outermost first.
_in_derivative: ContextVar[bool] = ContextVar("in_derivative", default=False)


class Proxy(torch.Tensor):
    box: TorchBox
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise ConversionError(f"`{host.name_of(func)}` is given a traced tensor that has escaped from its call.")


class Session(TorchDispatchMode):
    """One run of PyTorch's code."""

    def __init__(self) -> None:
        super().__init__()
        self.proxies: dict[int, Proxy] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or PyTorch would import its compiler, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(func, args, kwargs or {}).mapped(_unwrapped)
        return self.wrapped(run(call), is_result=True, is_new=not func._schema.is_mutable and _in_derivative.get())

    def wrapped(self, given: Any, is_result: bool = False, is_new: bool = False) -> Any:
        if type(given) is Number:  # Few of PyTorch's functions take a symbolic bool.
            return bool(symbols.wrapped(given)) if given.kind is bool and not is_result else symbols.wrapped(given)
        if type(given) is slice:
            return slice(*map(self.wrapped, (given.start, given.stop, given.step)))
        if isinstance(given, (list, tuple)) and type(given) is not torch.Size:
            items = [self.wrapped(each, is_result, is_new) for each in given]
            return tuple(items) if isinstance(given, tuple) else items
        if not isinstance(given, TorchBox):
            return given
        if is_new or id(given) not in self.proxies:
            self.proxies[id(given)] = _proxy(given)
        return self.proxies[id(given)]

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with modes.dispatching(with_autograd=False):
            given, named = self.wrapped(tuple(args)), {name: self.wrapped(each) for name, each in kwargs.items()}
            with self:
                return _results(function(*given, **named))


def _proxy(box: TorchBox) -> Proxy:
    value, order = box._read(), box._order
    sizes, strides = symbols.sizes_of(value), box._strides
    if strides is None or not dims.is_static(strides):
        # Where they are not surely dense, PyTorch must not take a shortcut that only dense ones allow.
        step = 1 if order is not None and layouts.is_dense(value.shape, strides, order) else 2
        found: list[Any] = [0] * value.rank
        for axis in reversed(order or range(value.rank)):
            found[axis], step = step, step * sizes[axis]
        strides = tuple(found)
    make: Any = torch.Tensor._make_wrapper_subclass
    proxy: Proxy = make(Proxy, sizes, strides, dtype=dtypes.THEIRS[value.dtype], device=box._device)
    proxy.box = box
    return proxy


def _unwrapped(given: Any) -> Any:
    if isinstance(given, symbols.SYMBOLIC):
        return symbols.unwrapped(given)
    if isinstance(given, Proxy):
        return given.box
    if not isinstance(given, torch.Tensor):
        return given
    # Any tensor of the user's is a proxy by now, so PyTorch has just made this one from constants.
    with torch.utils._python_dispatch._disable_current_modes():
        dtypes.ours(given.dtype)
        array = memory.array_of(given.cpu()).copy()
    tensors().use_device(given.device, array.ndim)
    return TorchBox._of(
        ops.constant(array=array) if array.ndim else ops.scalar(array.item(), array.dtype), given.device
    )


def _results(found: Any) -> Any:
    if type(found) is torch.Size:
        return shape_of([*map(_unwrapped, found)])
    return map_items(_results, found) if isinstance(found, (list, tuple)) else _unwrapped(found)


@functools.cache
def _functional(op: Any) -> Any:
    """The op that gives what this one writes to its first operand, or to `out`."""
    schema, name = op._schema, op.overloadpacket.__name__
    wanted = [(each.name, str(each.type)) for each in schema.arguments if not each.is_out]
    name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    packet = getattr(torch.ops.aten, name, None) if op.namespace == "aten" else None
    for each in [getattr(packet, overload) for overload in packet.overloads()] if packet else ():
        own = [(argument.name, str(argument.type)) for argument in each._schema.arguments]
        extra = {name for name, _ in own[len(wanted) :]} <= {"dtype", "layout", "device", "pin_memory", "memory_format"}
        if own[: len(wanted)] == wanted and extra and not each._schema.is_mutable and each._schema.returns:
            return each
    return None


@functools.cache
def _is_composite(op: Any) -> bool:
    """Whether eager mode too computes it, and so its derivative, by other ops."""
    if not torch._C._dispatch_has_kernel(op.name()):  # It is TorchScript's way to ask for a size.
        raise unknown_value_error("PyTorch needs a size here", UnknownNumber)
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _KEYS.CompositeImplicitAutograd)


def run(call: Call) -> Any:
    """The op's results, with a box for each tensor."""
    found = _run(call)
    if call.op.is_view and isinstance(found, TorchBox) and found._root is None:
        aliases, base = current().aliases, call.args[0]
        # Whether PyTorch makes a view may depend on strides, which only a tensor from outside has for certain.
        is_certain = base._strides is not None or current().is_outside(base._storage())
        if found is not base and id(found) in aliases.were_views and is_certain:
            aliases.note_view(found, functools.partial(call.op, **call.kwargs), *call.args)
    return found


def _run(call: Call) -> Any:
    op = call.op
    if op is torch.ops.aten.detach_.default and not call.args[0]._read().requires_grad:
        return call.args[0]
    if torch.Tag.inplace_view in op.tags:
        if _open_ops.get():
            raise Declined
        raise host.refusal(op, "changes a tensor's shape in place", "Use the function that gives a new tensor.")
    is_composite = _is_composite(op)
    if call.draws and is_composite:  # On the host, its derivative would draw again.
        with contextlib.suppress(Declined):
            if op in RULES:
                return _by_rule(call, RuntimeError())
        with _decomposing(None):
            return _decomposed(call, is_composite)
    trial = trials.tried(call)
    if op in RULES or (op._schema.is_mutable and _functional(op) in RULES):
        is_known = trials.has_sizes(call) and all(box._order is not None for box in call.boxes())
        if isinstance(trial, Exception) and is_known and not call.draws and not _needs_elements(call):
            raise locate(trial, "", user_location())
    if op._schema.is_mutable and not call.draws and _functional(op) is not None:
        return _written(call, trial)
    ways = [_by_rule] * (op in RULES and not call.draws) + [_by_pytorch] * (is_composite or not call.draws)
    for way in ways if _is_real(call, trial) or op.is_view else ():
        before = tensors().effect_count
        with contextlib.suppress(Declined):
            return _finished(call, way(call, trial), trial)
        if tensors().effect_count != before:
            raise host.refusal(op, "cannot be followed past its writes")
    if any(_open_ops.get()) and not call.draws:
        raise Declined  # The outermost op goes to the host whole: its parts may not have its derivative.
    return host.on_host(call, trial)


def _needs_elements(call: Call) -> bool:
    """Whether a trial may fail because its elements are made up."""
    has_masks = any(box.dtype.kind in "bu" for box in call.boxes()[1:])
    return call.is_shaped_by_data or (has_masks and "index_put" in call.op.name())


def _is_real(call: Call, trial: Trial | Exception) -> bool:
    has_complex = any(type(each) is complex or getattr(each, "is_complex", None) is True for each in call.leaves())
    return not has_complex and all(box.dtype.kind != "c" for box in call.boxes())


def _written(call: Call, trial: Trial | Exception) -> Any:
    targets = call.written()
    outs = [each.name for each in call.op._schema.arguments if each.is_out]
    if outs and call.is_tracked:
        raise user_error(RuntimeError, "functions with out=... arguments don't support automatic differentiation")
    functional, kwargs = _functional(call.op), {name: each for name, each in call.kwargs.items() if name not in outs}
    if outs and any(each.name == "dtype" and each.kwarg_only for each in functional._schema.arguments):
        kwargs["dtype"] = kwargs.get("dtype") or dtypes.THEIRS[targets[0].dtype]
    pure = Call(functional, call.args, kwargs)
    if isinstance(trial, Exception) and trials.has_sizes(call) and isinstance(trials.tried(pure), Trial):
        raise locate(trial, "", user_location())  # It is the write that fails, then.
    results = flattened(run(pure))
    if len(results) != len(targets):
        raise host.refusal(call.op, "writes to more than its results")
    for target, value in zip(targets, [each._read() for each in results], strict=True):
        old = target._read()
        if outs and old.shape != value.shape:
            raise host.refusal(call.op, "may have to resize its `out`", "Use its result instead.")
        if not torch.can_cast(dtypes.THEIRS[value.dtype], dtypes.THEIRS[old.dtype]):
            raise user_error(RuntimeError, f"result type {value.dtype} can't be cast to the output type {old.dtype}")
        with _as_runtime_errors():
            target._write(ops.broadcast_to(ops.cast(value, old.dtype), old.sizes))
    return None if not call.op._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)


@contextlib.contextmanager
def _as_runtime_errors() -> Iterator[None]:
    front = tensors()
    before, front.is_emitting = front.is_emitting, True
    try:
        yield
    except MISUSE as error:
        if isinstance(error, IndexError):
            raise
        raise RuntimeError(*error.args) from None
    finally:
        front.is_emitting = before


def _by_rule(call: Call, _: Trial | Exception) -> Any:
    rule, boxes = RULES[call.op], call.boxes()
    given = call if rule.takes_boxes else call.mapped(lambda each: each._read() if isinstance(each, TorchBox) else each)
    devices = [box._device for box in boxes if box._device != memory.CPU]
    device = call.kwargs.get("device") or next(iter(devices), memory.CPU)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    operands = {id(box._read()) for box in boxes}

    def boxed(result: Any) -> Any:
        if isinstance(result, (list, tuple)):
            return map_items(boxed, result)
        if not isinstance(result, Value):
            return result
        tensors().use_device(device, result.rank)
        box = TorchBox._of(ops.identity(result) if id(result) in operands else result, device)
        if not all(layouts.is_dense(each._value.shape, each._strides) for each in boxes):
            box._lay_out(None)  # Until a trial says more.
        return box

    if call.kwargs.get("layout") not in (None, torch.strided) or call.kwargs.get("pin_memory"):
        raise host.refusal(call.op, "makes a tensor that is sparse or pinned")
    with _as_runtime_errors():
        return boxed(rule.function(*given.args, **given.kwargs))


@contextlib.contextmanager
def _decomposing(op: Any) -> Iterator[None]:
    if op is not None and op in _open_ops.get():
        raise Declined
    with setting(_open_ops, (*_open_ops.get(), op)):
        yield


def _decomposed(call: Call, is_composite: bool) -> Any:
    """PyTorch's C++ is what eager mode runs. Its Python serves where that cannot take unknown sizes."""
    op = call.op
    if op.namespace == "prims":
        return Session().call(op.impl_aten, call.args, call.kwargs)
    if is_composite:
        try:
            return Session().call(functools.partial(op._op_dk, _KEYS.CompositeImplicitAutograd), call.args, call.kwargs)
        except (RuntimeError, UnknownNumber) as error:
            if isinstance(error, RuntimeError) and not is_about_proxies(error):
                raise
    if (function := decomposition_table.get(op) or op.py_kernels.get(_KEYS.CompositeImplicitAutograd)) is None:
        raise Declined
    if (found := Session().call(function, call.args, call.kwargs)) is NotImplemented:
        raise Declined
    return found


def is_about_proxies(error: Exception) -> bool:
    return any(
        word in str(error)
        for word in ("symbolic", "SymInt", "not allocated", "data pointer", "SymFloat", "SymBool", "Proxy")
    )


def _expanded(call: Call) -> Call:
    """PyTorch's code takes an unknown size never to be a 1 that has to be repeated."""
    values = [box._read() for box in call.boxes()]
    pairs = zip(call.boxes(), values, ops.broadcast_together(*values), strict=True)
    wider = {id(box): box._box_type().box(new) for box, old, new in pairs if new is not old}
    return call.mapped(lambda each: wider.get(id(each), each))


def _is_decomposed_loosely(call: Call) -> bool:
    """Whether PyTorch's decomposition rounds so unlike its kernel that whole numbers or pixels would differ."""
    name = call.op.overloadpacket.__name__
    if name in ("linspace", "logspace"):
        return not (call.kwargs.get("dtype") or torch.float32).is_floating_point
    return name.startswith("grid_sampler") and call.boxes()[0].dtype.itemsize < 4


def _by_pytorch(call: Call, trial: Trial | Exception) -> Any:
    op = call.op
    is_composite = _is_composite(op)
    if (op.is_view and not is_composite and op.namespace != "prims") or _is_decomposed_loosely(call):
        raise Declined
    if torch.Tag.pointwise in op.tags and not call.written():
        call = _expanded(call)
    try:
        with _decomposing(op):
            is_smooth = is_composite or op.namespace == "prims" or op.overloadpacket.__name__.startswith(_LINEAR)
            if is_smooth or _in_derivative.get() or not call.is_tracked:
                found = _decomposed(call, is_composite)
            else:
                found = _with_derivative(call)
    except UnknownNumber:
        raise Declined from None
    except (Declined, ConversionError):
        raise
    except Exception as error:
        is_genuine = not isinstance(trial, Trial) or (not trial.has_sizes and tensors().is_in_branch)
        if is_genuine and is_composite and not is_about_proxies(error):
            raise
        raise Declined from None
    if op.is_view and (source := call.boxes()[0])._strides is None:
        for box in flattened(found):
            if box._storage() is not source._storage():
                perhaps_sharing(box, source)
    return found


@contextlib.contextmanager
def _tracing_a_derivative() -> Iterator[None]:
    """An op of the formula may go to the host by itself. A condition there cannot be a branch around the call."""
    try:
        with setting(_in_derivative, True), setting(_open_ops, ()), setting(symbols.answers, iter(())):
            yield
    except (symbols.Undecided, ConversionError):
        raise Declined from None


def _with_derivative(call: Call) -> Any:
    """The decomposition's own derivative may differ at a tie or a pole, so PyTorch's formula is traced instead."""
    trace = current()
    if call.written():
        raise Declined
    with setting(grad_enabled, False):
        found = _decomposed(call, False)
    results = flattened(found)
    floats = [i for i, box in enumerate(results) if isinstance(box, TorchBox) and is_differentiable(box._read().type)]
    sources = list({id(box): box for box in call.boxes() if box._read().requires_grad}.values())
    block, session = trace.new_block(), Session()
    with trace.inside(block), trace.unchecked(), _tracing_a_derivative():
        with modes.dispatching(with_autograd=True), torch.autograd.set_multithreading_enabled(False):
            inputs = [session.wrapped(box).requires_grad_() for box in sources]
            given = call.mapped(session.wrapped)
            with session:
                again = flattened(given.run())
            floats = [i for i in floats if again[i].requires_grad]
            grads = custom_gradients.gradient_params(block, [results[i]._read() for i in floats])
            seeds = [
                session.wrapped(TorchBox._of(grad, results[i]._device)) for i, grad in zip(floats, grads, strict=True)
            ]
            with session:
                pulled = floats and torch.autograd.grad([again[i] for i in floats], inputs, seeds, allow_unused=True)
        if not floats:
            return found
        parts = [
            custom_gradients.flagged(None if grad is None else _unwrapped(grad)._read(), value.sizes, value.dtype)
            for grad, value in zip(pulled, [box._read() for box in sources], strict=True)
        ]
        trace.finish(flattened(parts))
    outputs = [ops.detach(results[i]._read()) for i in floats]
    attached = custom_gradients.attach(trace, block, [box._read() for box in sources], outputs)
    replaced = {id(results[i]): results[i]._box_type().box(value) for i, value in zip(floats, attached, strict=True)}

    def final(result: Any) -> Any:
        return map_items(final, result) if isinstance(result, (list, tuple)) else replaced.get(id(result), result)

    return final(found)


def _finished(call: Call, found: Any, trial: Trial | Exception) -> Any:
    """The results, laid out as PyTorch would have them. They are given up if they differ from the trial's."""
    boxes = [each for each in flattened(found) if isinstance(each, TorchBox)]
    if call.op is torch.ops.aten.nonzero.default:
        found._lay_out((1, 0))
        return found
    if not isinstance(trial, Trial) or (not trial.has_sizes and len(boxes) != len(trial.examples)):
        return found
    if len(boxes) != len(trial.examples):
        raise Declined
    operands = call.boxes()
    for box, example, order in zip(boxes, trial.examples, trial.orders, strict=True):
        value = box._read()
        if dtypes.THEIRS[value.dtype] != example.dtype:
            raise Declined
        if trial.has_sizes and dims.is_static(value.shape) and value.shape != example.shape:
            if not call.is_shaped_by_data:
                raise Declined
        elif any(box is each for each in operands):
            continue
        elif trial.has_strides and value.shape == example.shape:
            box._set_strides(example.strides)
        elif value.rank != len(example.shape):
            continue
        elif not call.op.is_view and box._storage() is box:
            box._lay_out(order)
        elif box._order is None:
            box._order = order
    return found
