"""An op that has no other way is a call to PyTorch from the running program, with PyTorch's derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from dy2static.ir import dims, ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.lib.library import Result, library_call
from dy2static.ir.ops.library import Gradients
from dy2static.ir.types import Array, TensorType, is_differentiable

from ..core import memory as layouts
from ..core.number import DTYPE_OF, Number
from ..core.structures import flattened
from ..runtime.control import effects
from ..runtime.trace import current
from . import dtypes, memory, trials
from .box import TorchBox, perhaps_sharing
from .state import tensors
from .trials import Call, Example, Trial

Function: TypeAlias = Callable[..., Sequence[torch.Tensor]]  # From tensors to tensors.

_RAISES = (IndexError, ValueError, RuntimeError)
# Their result does not change with a small change of their operands.
_FLAT_DRAWS = (
    "bernoulli",
    "normal",
    "uniform",
    "exponential",
    "cauchy",
    "geometric",
    "log_normal",
    "random",
    "poisson",
)


def name_of(op: Any) -> str:
    return f"torch.ops.{op.overloadpacket}"


def refusal(op: Any, problem: str, fix: str = "Move it out of the converted function.") -> ConversionError:
    return ConversionError(f"`{name_of(op)}` {problem}.", fix=fix)


def _laid_out_as(box: TorchBox) -> Callable[[torch.Tensor], torch.Tensor]:
    """Some ops go through their operand in the order of its memory, as a draw does."""
    strides, order, shape = box._strides, box._order, box._value.shape
    if order is None or layouts.is_dense(shape, strides):
        return lambda tensor: tensor

    def laid_out(tensor: torch.Tensor) -> torch.Tensor:
        own: Any = strides if is_exact else layouts.dense(tuple(tensor.shape), order)
        return tensor.new_empty_strided(tensor.shape, own).copy_(tensor)

    is_exact = strides is not None and dims.is_static((*shape, *strides)) and 0 not in strides
    return laid_out


def _as_function(call: Call) -> tuple[Function, list[Value]]:
    """The op as a pure function of its tensors and traced numbers. It gives what it writes, and then its results."""
    operands: list[Value] = []
    written = {id(box) for box in call.written()}

    def template(given: Any) -> Callable[[Sequence[torch.Tensor]], Any]:
        if not isinstance(given, (TorchBox, Number)):
            return lambda _: given
        position = len(operands)
        operands.append(given.value if type(given) is Number else given._read())
        if isinstance(given, Number):
            return lambda values: values[position].item()
        lay_out, is_written = _laid_out_as(given), id(given) in written
        is_on_cpu = given._device == memory.CPU

        def tensor(values: Sequence[torch.Tensor]) -> torch.Tensor:
            value = values[position].cpu() if is_on_cpu else values[position]
            return lay_out(value.clone() if is_written else value)

        return tensor

    makers = call.mapped(template)

    def function(*values: torch.Tensor) -> list[torch.Tensor]:
        real = makers.mapped(lambda make: make(values))
        results = [each for each in flattened(real.run()) if each is not None]
        found = [*real.written(), *(each for each in results if not any(each is own for own in real.written()))]
        return [each if isinstance(each, torch.Tensor) else _held(each) for each in found]

    return function, operands


def _held(number: Any) -> torch.Tensor:
    return torch.tensor(number, dtype=dtypes.THEIRS[DTYPE_OF[type(number)]])


def _on_arrays(function: Function, device: torch.device) -> Callable[..., tuple[Array, ...]]:
    def run(*arrays: Array) -> tuple[Array, ...]:
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            results = function(*[memory.borrowed(array, device) for array in arrays])
            return tuple(memory.array_of(each.detach().contiguous()) for each in results)

    return run


def _pullback(function: Function, count: int, sources: Sequence[int], targets: Sequence[int]) -> Function:
    """From the `count` operands of `function` and the gradients of its `targets`, to those of its `sources`."""

    def gradients(*given: torch.Tensor) -> Sequence[torch.Tensor]:
        operands, is_nested = list(given[:count]), any(each.requires_grad for each in given)
        with torch.enable_grad():
            for i in sources:
                operands[i] = (
                    operands[i].view_as(operands[i])
                    if operands[i].requires_grad
                    else operands[i].detach().requires_grad_()
                )
            results, wanted = function(*operands), [operands[i] for i in sources]
            pairs = [
                (results[i], grad) for i, grad in zip(targets, given[count:], strict=True) if results[i].requires_grad
            ]
            if not pairs:
                return [torch.zeros_like(each) for each in wanted]
            outputs, grads = zip(*pairs, strict=True)
            found = torch.autograd.grad(outputs, wanted, grads, create_graph=is_nested, allow_unused=True)
            return [torch.zeros_like(each) if grad is None else grad for each, grad in zip(wanted, found, strict=True)]

    return gradients


def _pure(
    name: str, function: Function, operands: Sequence[Value], results: Sequence[Result], device: torch.device
) -> list[Value]:
    """Its VJP is another such call, and so on to any order."""

    def vjp(grads: Gradients, given: Sequence[Value], _: Sequence[Value], needs: Sequence[bool]) -> Gradients:
        sources = [i for i, is_needed in enumerate(needs) if is_needed]
        present = {i: grad for i, grad in enumerate(grads) if grad is not None and is_differentiable(grad.type)}
        pullback = _pullback(function, len(given), sources, list(present))
        types = [(given[i].sizes, given[i].dtype) for i in sources]
        found = dict(zip(sources, _pure(name, pullback, [*given, *present.values()], types, device), strict=True))
        return [found.get(i) for i in range(len(given))]

    return library_call(name, _on_arrays(function, device), operands, results, vjp, _RAISES)


def _drawn(call: Call, function: Function, operands: Sequence[Value], results: Sequence[Result]) -> list[Value]:
    """It is PyTorch's own generator that draws, when the program gets there."""
    op, front, trace = call.op, tensors(), current()
    if trace.is_detached:
        raise refusal(
            op, "draws from PyTorch's generator, which an exported model cannot do", "Export it in eval mode."
        )
    if any(box._strides is None for box in call.written()) or any(box._order is None for box in call.boxes()):
        raise refusal(
            op, "draws in the order of a tensor's memory, which here depends on the path", "Call `contiguous()` first."
        )
    tracked = [each for each in operands if each.requires_grad] if call.is_tracked else []
    is_flat = op.overloadpacket.__name__.removesuffix("_") in _FLAT_DRAWS
    if tracked and not is_flat and _gives_gradient(call):
        raise refusal(op, "draws, and a program cannot take its derivative")
    for each in call.leaves():
        if isinstance(each, torch.Generator):
            trace.guards.require_identity(each)
    front.effect_count += 1
    run = _on_arrays(function, front.device)
    types = [
        TensorType(tuple(size if isinstance(size, int) else dims.ANY for size in sizes), dtype)
        for sizes, dtype in results
    ]
    drawn = effects.on_arrays(run, operands, types)
    found = [
        ops.reshape(value, [value.size(axis) if size is None else size for axis, size in enumerate(sizes)])
        for value, (sizes, _) in zip(drawn, results, strict=True)
    ]
    if not (tracked and is_flat):
        return found
    zero = sum(ops.cast(ops.reduce_sum.over(ops.floor(each)), found[0].dtype) for each in tracked)
    return [ops.valued(found[0] + zero, found[0])]


def _gives_gradient(call: Call) -> bool:
    trial = trials.tried(call)
    return bool(call.written()) or not isinstance(trial, Trial) or any(each.requires_grad for each in trial.examples)


def _types(call: Call, trial: Trial | Exception) -> tuple[Trial, bool]:
    """A trial that has succeeded, and whether its sizes hold for any elements."""
    blind = trials.tried(call, is_meta=True)
    if isinstance(trial, Exception):
        if isinstance(blind, Trial):
            return blind, blind.has_sizes
        is_misuse = trials.has_sizes(call) and not isinstance(blind, NotImplementedError) and not call.is_shaped_by_data
        if is_misuse and not any(word in str(blind).lower() for word in ("meta", "data-dependent")):
            raise trial
        raise refusal(call.op, f"cannot be tried on made-up elements ({str(trial).partition(chr(10))[0]})")
    agrees = isinstance(blind, Trial) and [each.shape for each in blind.examples] == [
        each.shape for each in trial.examples
    ]
    return trial, trial.has_sizes and agrees and not call.is_shaped_by_data


def on_host(call: Call, tried: Trial | Exception) -> Any:
    op, written, front = call.op, call.written(), tensors()
    trial, has_sizes = _types(call, tried)
    returns = op._schema.returns
    if torch.Tag.inplace_view in op.tags or op.namespace not in ("aten", "prims"):
        raise refusal(op, "changes what no program can follow" if op.namespace == "aten" else "is not PyTorch's own")
    if not has_sizes and any(isinstance(each.type, torch.ListType) for each in returns):
        raise refusal(op, "gives a list whose length only the running program knows")
    if any(each.catches for each in current().handlers) and not call.draws:
        raise refusal(
            op, "is a call to PyTorch, whose errors a compiled handler cannot catch", "Move it out of the `try`."
        )
    shown = trial.result if len(returns) > 1 or isinstance(trial.result, list) else [trial.result]
    is_own = [bool(each.alias_info and each.alias_info.is_write) for each in returns]
    fresh = [each for i, item in enumerate(shown) if not (len(is_own) > i and is_own[i]) for each in _items(item)]
    if has_sizes and any(
        example.shape != box._read().shape for box, example, own in zip(written, shown, is_own, strict=False) if own
    ):
        raise refusal(op, "would resize its `out`", "Use its result instead.")
    like = call.boxes()[0]._read().sizes if op.overloadpacket.__name__.endswith("_like") else None
    results: list[Result] = [(box._read().sizes, box.dtype) for box in written]
    for each in fresh:
        if isinstance(each, Example):
            results.append((like or (each.shape if has_sizes else [None] * len(each.shape)), dtypes.ours(each.dtype)))
        elif type(each) in DTYPE_OF:
            results.append(((), DTYPE_OF[type(each)]))
        else:
            raise refusal(op, f"gives a {type(each).__name__}, which a program cannot hold")
    device = next((each.device for each in trial.examples if each.device != trials.META), None)
    device = device or call.named().get("device") or next((box._device for box in call.boxes()), memory.CPU)
    front.use_device(device, max((len(sizes) for sizes, _ in results), default=0))
    function, operands = _as_function(call)
    values = iter(
        _drawn(call, function, operands, results)
        if call.draws
        else _pure(name_of(op), function, operands, results, device)
    )
    for box in written:
        box._write(ops.detach(next(values)) if call.updates_statistics else next(values))
    is_untried = op._schema.is_mutable and not call.updates_statistics  # With gradients, that is.
    orders = {id(example): order for example, order in zip(trial.examples, trial.orders, strict=True)}

    def boxed(item: Any) -> Any:
        if not isinstance(item, Example):
            return [*map(boxed, item)] if isinstance(item, list) else None if item is None else Number(next(values))
        value = next(values)
        box = TorchBox._of(
            value if item.requires_grad or is_untried or not value.requires_grad else ops.detach(value),
            device,
        )
        box._lay_out(None if call.is_shaped_by_data else orders[id(item)])
        if op.is_view:
            box._strides = item.strides if trial.has_strides else None
        return perhaps_sharing(box, call.boxes()[0]) if op.is_view else box

    remaining = iter(written)
    found = [next(remaining) if len(is_own) > i and is_own[i] else boxed(item) for i, item in enumerate(shown)]
    return tuple(found) if len(returns) > 1 else found if isinstance(trial.result, list) else found[0]


def _items(item: Any) -> list[Any]:
    return [each for inner in item for each in _items(inner)] if isinstance(item, list) else [item] * (item is not None)
