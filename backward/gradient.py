"""A gradient under construction, which may turn out to be absent when the program runs.

An absent gradient is not zero: it leaves `.grad` as None, and a NaN that a VJP makes of it must not
spread. So VJPs run regardless, and `gate` zeroes the outcome where gradients with different flags meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import cond, for_loop
from dy2static.ir.dispatch import Value
from dy2static.ir.types import BOOL, ListType, Type

from .registry import Patch, gated


@dataclass(eq=False)
class Gradient:
    """The gradient of a list is a list, whose empty slots are the absent ones; it needs no flag."""

    value: Value
    present: Value | bool = True
    zero_if_absent: bool = True
    zero: float = 0.0  # What its elements are made if it is absent.

    def cleaned(self) -> Value:
        if self.zero_if_absent or self.present is True:
            return self.value
        return gated(self.flag(), self.value, self.zero)

    def flag(self) -> Value:
        return ops.scalar(self.present, BOOL) if isinstance(self.present, bool) else self.present


def either(a: Value | bool, b: Value | bool) -> Value | bool:
    if a is True or b is False or a is b:
        return a
    return b if isinstance(a, bool) or isinstance(b, bool) else a | b


def gradient_type(type_: Type) -> Type:
    """What is known of a gradient's type without knowing which forward symbols are in scope."""
    return types.map_symbols(type_, lambda _: dims.ANY)


def conformed(grad: Value, type_: Type) -> Value:
    """`grad` with the dtype, and the sizes known before running, of the value that it belongs to."""
    if isinstance(type_, ListType):
        element = gradient_type(type_.element)
        return grad if gradient_type(grad.type) == ListType(element) else ops.list_retype(grad, element=element)
    if any(isinstance(dim, int) and dim != found for dim, found in zip(type_.shape, grad.shape, strict=True)):
        grad = ops.reshape(grad, [dim if isinstance(dim, int) else grad.size(i) for i, dim in enumerate(type_.shape)])
    return ops.cast(grad, type_.dtype)


def add(total: Gradient | None, more: Gradient) -> Gradient:
    if total is None:
        return more
    if total.present is more.present:
        return Gradient(
            _sum(total.value, more.value), more.present, total.zero_if_absent and more.zero_if_absent, more.zero
        )
    return Gradient(total.cleaned() + more.cleaned(), either(total.present, more.present), zero=more.zero)


def add_patch(total: Gradient | None, patch: Patch, present: Value | bool, zero: float) -> Gradient:
    patch.part = Gradient(patch.part, present, zero_if_absent=False, zero=zero).cleaned()
    if total is None:
        return Gradient(patch.added_to(None, zero), present, zero=zero)
    return Gradient(patch.added_to(total.cleaned()), either(total.present, present), zero=zero)


def empty_list(type_: Type) -> Value:
    assert isinstance(type_, ListType)
    return ops.list_new(element=gradient_type(type_.element))


def add_to_slot(items: Value, index: Value, more: Gradient) -> Value:
    def added() -> Sequence[Value]:
        (total,) = cond(
            ops.list_has(items, index), lambda: [_sum(ops.list_get(items, index), more.value)], lambda: [more.value]
        )
        return [ops.list_set(items, index, total)]

    return cond(more.present, added, lambda: [items])[0]


def _sum(a: Value, b: Value) -> Value:
    if not isinstance(a.type, ListType):
        return a + b

    def add_slot(index: Value, state: Sequence[Value]) -> Sequence[Value]:
        return cond(
            ops.list_has(b, index),
            lambda: [add_to_slot(state[0], index, Gradient(ops.list_get(b, index)))],
            lambda: state,
        )

    return for_loop(ops.list_extent(b), [a], add_slot, [gradient_type(a.type)])[0]
