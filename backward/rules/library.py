"""VJPs of the calls that bring their own, and of the op that says where derivatives end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2static.ir import ops
from dy2static.ir.dispatch import Value
from dy2static.ir.errors import ConversionError
from dy2static.ir.ops.library import LibraryCall, no_derivative
from dy2static.ir.prim.chain_rule import vanishing
from dy2static.ir.prim.library import Slope, UfuncCall, library_ufunc
from dy2static.ir.types import FLOAT64

from ..registry import vjp


@vjp(ops.library_call, several_results=True, sees_absence=True)
def library_call_vjp(
    grads: Sequence[Value | None],
    *,
    operands: Sequence[Value],
    outs: Sequence[Value],
    callback: LibraryCall,
    needs: Sequence[bool],
) -> list[Value | None]:
    assert callback.vjp is not None, "without a VJP, its operands are detached"
    found = callback.vjp(grads, operands, outs, needs)
    pairs = zip(found, operands, strict=False)
    return [grad if grad is None or ops.is_complex(operand) else ops.real(grad) for grad, operand in pairs]


@vjp(vanishing, poles=False)
def vanishing_vjp(grad: Value, *, x: Value, order: int, refusal: ConversionError) -> Value:
    if not order:
        raise refusal._restated(refusal.at)
    return grad * vanishing(x, order=order - 1, refusal=refusal)


@vjp(library_ufunc)
def library_ufunc_vjp(
    grad: Value, *, operands: Sequence[Value], out: Value, call: UfuncCall, needs: Sequence[bool]
) -> list[Value | None]:
    wide = np.promote_types(out.dtype, FLOAT64)
    given = [ops.cast(each, wide) for each in (out, *operands)]

    def gradient(operand: Value, name: str, slope: Slope | None) -> Value:
        if slope is None:
            raise no_derivative(f"the argument `{name}` of `{call.callback.name}`", at=call.callback.location)
        found = grad * ops.conj(ops.cast(slope(*given), out.dtype))
        return found if ops.is_complex(operand) else ops.real(found)

    entries = zip(operands, call.slopes, needs, strict=True)
    return [gradient(operand, *slope) if need else None for operand, slope, need in entries]
