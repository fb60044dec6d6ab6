"""Eager mode: ops run at once, and those that a gradient may pass through go on the tape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dy2static.backward import VJPS, Patch
from dy2static.backward.registry import Vjp, is_ours
from dy2static.executor import places
from dy2static.executor.cuda.device import is_on_host
from dy2static.ir import ops
from dy2static.ir.builder import MISUSE
from dy2static.ir.dispatch import Attributes, Op, Value, apply, as_tuple, default_handler, grad_enabled, handler
from dy2static.ir.errors import locate, user_error, user_location
from dy2static.ir.ops import half
from dy2static.ir.ops.complex import spelling
from dy2static.ir.ops.library import Routine
from dy2static.ir.types import DIFFERENTIABLE, WIDENED, Array, TensorType

from . import large_ops, placement, shortcuts
from .sharing import Borrowed, run_on_borrowed
from .tape import Node, released_error
from .values import EagerValue, silent

_MOST_SIGNATURES = 1 << 14


class _Signature:
    """What follows from an op, its attributes and its operands' types. It is kept, for type rules are slow."""

    __slots__ = ("dtypes", "is_large", "is_plain", "kernel", "shapes", "shortcuts", "spelling", "widens")

    def __init__(self, op: Op, inputs: Sequence[EagerValue], attributes: Attributes) -> None:
        self.shapes, self.dtypes = [value.shape for value in inputs], [value.dtype for value in inputs]
        self.spelling = spelling(op, inputs, attributes)
        if op.infer is not None and not self.spelling:
            op.infer(*map(TensorType, self.shapes, self.dtypes), **attributes)
        self.widens = op.rule is None and half.must_widen(op, inputs, attributes)
        self.is_large = not self.spelling and large_ops.is_large(op, [value.array for value in inputs], attributes)
        self.is_plain = op.rule is None and not self.widens and not self.is_large and not self.spelling
        self.kernel: Any = getattr(op, "ufunc", None) or (op.kernel and functools.partial(op.kernel, np))
        has_shortcuts = (op.rule is None or is_ours(op.rule)) and not (self.is_large or op.calls_python)
        self.shortcuts = shortcuts.Shortcuts() if has_shortcuts else None


_signatures: dict[Hashable, _Signature] = {}


def _signature(op: Op, inputs: Sequence[EagerValue], attributes: Attributes, key: Hashable) -> _Signature:
    signature = _Signature(op, inputs, attributes)
    if len(_signatures) >= _MOST_SIGNATURES:
        _signatures.clear()
    if not op.calls_python:  # Each call has a callback of its own.
        _signatures[key] = signature
    return signature


class _OpNode(Node):
    """Its own results are saved as bare arrays, since their origin would make a reference cycle."""

    __slots__ = ("arguments", "needs", "result_types", "rule", "signature")

    def __init__(
        self,
        op: Op,
        inputs: Sequence[EagerValue],
        arrays: Sequence[Array],
        attributes: Attributes,
        signature: _Signature,
    ) -> None:
        origins, self.needs = [], []
        for value in inputs:
            origins.append(value.origin)
            self.needs.append(value.origin is not None)
        Node.__init__(self, origins)
        rule = self.rule = VJPS[op]
        self.signature = signature
        self.result_types = [(array.shape, array.dtype) for array in arrays] if len(arrays) > 1 else None
        self.arguments: dict[str, Any] | None = rule.arguments(inputs, arrays, attributes, self.needs, None, _shape)

    def backward(self, grads: dict[int, Value], retain: bool) -> Sequence[Value | Patch | None]:
        arguments, rule, signature = self.arguments, self.rule, self.signature
        if arguments is None:
            raise released_error()
        if rule.values and not retain:
            self.arguments = None
        if not (grad_enabled.get() or self.result_types) and (arrays := self._by_shortcut(grads[0], arguments)):
            return [None if array is None else EagerValue(array) for array in arrays]
        if "out" in arguments:
            arguments = arguments | {"out": EagerValue(arguments["out"], (self, 0))}
        if "last_out" in arguments:
            last = len(self.result_types) - 1 if self.result_types else 0
            arguments = arguments | {"last_out": EagerValue(arguments["last_out"], (self, last))}
        if rule.takes_outs:
            outs = [
                EagerValue(x, (self, i) if x.dtype in DIFFERENTIABLE else None) for i, x in enumerate(arguments["outs"])
            ]
            arguments = arguments | {"outs": outs, "given": [i in grads for i in range(len(outs))]}
        found: list[Any]
        if self.result_types:
            complete = [
                grads[i] if i in grads else ops.full(shape, 0, dtype)
                for i, (shape, dtype) in enumerate(self.result_types)
            ]
            found = rule(complete, arguments, signature.shapes, self.needs)
        elif signature.is_large and large_ops.has_gradient(rule.op) and not grad_enabled.get() and _compiles():
            found = large_ops.run_vjp(rule, grads[0], arguments, signature.shapes, self.needs)
        else:
            found = rule([grads[0]], arguments, signature.shapes, self.needs)
        for i, grad in enumerate(found):
            if isinstance(grad, EagerValue) and grad.array.dtype is not signature.dtypes[i]:
                found[i] = ops.cast(grad, signature.dtypes[i])
        return found

    def _by_shortcut(self, grad: Any, arguments: dict[str, Any]) -> Any:
        rule, signature = self.rule, self.signature
        if not (signature.shortcuts and places.state.is_simple and handler.get() is default_handler):
            return None
        arrays = [grad.array]
        for name, position in rule.values:
            if type(position) is slice:
                return None
            arrays.append(arguments[name] if position < 0 else arguments[name].array)
        key = (rule, arrays[0].shape, arrays[0].dtype, *self.needs)
        if rule.attributes:
            key += (*shortcuts.exact(arguments.values()),)
        return signature.shortcuts.run(key, arrays, _spell_vjp, rule, arguments, signature, self.needs)


def _spell_vjp(
    values: Sequence[Value], rule: Vjp, arguments: dict[str, Any], signature: _Signature, needs: Sequence[bool]
) -> Sequence[Any]:
    if not is_ours(rule.rule):
        return ()
    saved = {name: value for (name, _), value in zip(rule.values, values[1:], strict=True)}
    found = rule(values[:1], arguments | saved, signature.shapes, needs)
    return [
        ops.cast(grad, dtype) if isinstance(grad, Value) else grad
        for grad, dtype in zip(found, signature.dtypes, strict=True)
    ]


def _rule_by_shortcut(op: Op, arrays: list[Array], attributes: Attributes, signature: _Signature) -> Any:
    if not (signature.shortcuts and places.state.is_simple):
        return None
    key = tuple(shortcuts.exact(attributes.values())) if attributes else ()
    results = signature.shortcuts.run(key, arrays, _spell_rule, op.rule, attributes)
    return results and (results[0] if len(results) == 1 else results)


def _spell_rule(values: Sequence[Value], rule: Any, attributes: Attributes) -> Any:
    return rule(*values, **attributes)


_shape = operator.attrgetter("shape")


def _may_call(routine: Routine, arrays: Sequence[Array]) -> bool:
    return routine.load() is not None and all(is_on_host(x) and x.dtype not in WIDENED for x in arrays)


def _compiles() -> bool:
    return places.state.is_simple and large_ops.is_available()


def _apply(op: Op, inputs: Sequence[Any], attributes: Attributes) -> Sequence[Value]:
    # Every eager op passes through here, so this is written for speed.
    results: Any
    kind, is_simple, is_tracked = EagerValue, places.state.is_simple, False
    try:
        arrays = []
        facts: list[Any] = [op, *attributes.items()] if attributes else [op]
        for value in inputs:
            if type(value) is Borrowed:
                return _apply_to_borrowed(op, inputs, attributes)
            arrays.append(array := value.array)
            facts += array.shape, array.dtype
            is_tracked = is_tracked or value.origin is not None
        try:
            signature = _signatures.get(key := tuple(facts)) or _signature(op, inputs, attributes, key)
        except TypeError:  # An attribute that cannot be hashed; or a misuse, which this raises again.
            signature = _Signature(op, inputs, attributes)
        recorded = is_tracked and op.differentiable and grad_enabled.get()
        if is_simple and signature.is_plain:
            results = silent.copy().run(signature.kernel, *arrays, **attributes)
        elif signature.spelling:
            return as_tuple(signature.spelling(*inputs, **attributes))
        elif signature.widens:
            widened = functools.partial(half.in_float32, functools.partial(apply, op))
            if not (recorded and op in VJPS):
                return widened(*inputs, **attributes)
            # As in a program, backward keeps the narrow values and not their copies.
            results = _without_recording(widened, inputs, attributes)
        elif signature.is_large and (not recorded or op in VJPS) and _compiles():
            results = large_ops.run_op(op, arrays, attributes)
        elif op.rule is not None and is_tracked and grad_enabled.get() and not (recorded and op in VJPS):
            return as_tuple(op.rule(*inputs, **attributes))
        elif op.rule is not None and placement.runs_whole(op, inputs):
            results, kind = placement.run(op, inputs, attributes)
        elif op.routine and op.rule and _may_call(op.routine, arrays):
            results = op.routine.bound(op.name, attributes, user_location())(*arrays)
        elif op.rule is not None and (results := _rule_by_shortcut(op, arrays, attributes, signature)) is not None:
            pass
        elif op.rule is not None and not recorded:
            return as_tuple(op.rule(*inputs, **attributes))
        else:
            if op.rule is None:
                results, kind = placement.run(op, inputs, attributes)
            else:
                results = _without_recording(op.rule, inputs, attributes)
    except (*MISUSE, ArithmeticError) as error:
        raise locate(error, "" if op is ops.check else op.name, user_location()) from None
    except AttributeError:
        if all(isinstance(value, EagerValue) for value in inputs):
            raise
        raise user_error(
            RuntimeError, "this tensor was made while a function was being converted, and has no data"
        ) from None
    if type(results) is not tuple:
        if recorded and results.dtype in DIFFERENTIABLE:
            return (EagerValue(results, (_OpNode(op, inputs, (results,), attributes, signature), 0)),)
        return (kind(results),)
    if not recorded or not any(array.dtype in DIFFERENTIABLE for array in results):
        return [kind(array) for array in results]
    node = _OpNode(op, inputs, results, attributes, signature)
    return [EagerValue(x, (node, i) if x.dtype in DIFFERENTIABLE else None) for i, x in enumerate(results)]


def _apply_to_borrowed(op: Op, inputs: Sequence[EagerValue], attributes: Attributes) -> Sequence[Value]:
    may_save = grad_enabled.get() and any(value.requires_grad for value in inputs)
    return run_on_borrowed(lambda plain: _apply(op, plain, attributes), inputs, may_save)


def _without_recording(rule: Callable[..., Any], inputs: Sequence[Value], attributes: Attributes) -> Any:
    token = grad_enabled.set(False)
    try:
        return tuple([value.array for value in as_tuple(rule(*inputs, **attributes))])
    finally:
        grad_enabled.reset(token)


default_handler.apply = _apply
