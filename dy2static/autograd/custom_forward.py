"""Running the functions of a custom op on real values: eagerly, or from a program."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from dy2static import transformers
from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.types import DType, dtype_kind

from ..core.box import Box, clock, eager_value
from ..core.eager.tape import Node
from ..core.eager.values import EagerValue
from ..core.structures import SEQUENCES
from ..core.tracer import is_tracing
from ..tensor.box import Tensor
from .custom_rules import CustomRules
from .result_types import ResultTypes
from .value_types import Spec, ValueType, elements_of

# An op that a converted function defines is a new object on each call, so its code stands for it.
_types_by_code: weakref.WeakKeyDictionary[CodeType, ResultTypes] = weakref.WeakKeyDictionary()


class Definition(CustomRules):
    def __init__(self, rule: Callable[..., Any], returns: Spec | type | None) -> None:
        super().__init__(rule)
        self.born, self.returns, self.types = next(clock), returns, ResultTypes()
        if is_tracing() and isinstance(rule, FunctionType):
            self.types = _types_by_code.setdefault(transformers.as_written(rule) or rule.__code__, self.types)


def own_copy(operand: Any, is_detached: bool = False) -> Any:
    """A function may write to what it is given, as many solvers do, and no one else sees that."""
    if isinstance(operand, Tensor):
        return Tensor._of(ops.detach(operand._read()) if is_detached else operand._read())
    if type(operand) is list and any(isinstance(each, (Tensor, np.ndarray)) for each in operand):
        return [own_copy(each, is_detached) for each in operand]
    return operand.copy() if isinstance(operand, np.ndarray) else operand


def tensor_dtype(operands: Sequence[object], found: DType) -> DType | None:
    """Beside tensors, an array or a number that the function returns becomes a tensor of this dtype."""
    dtypes = [each.dtype for each in operands if isinstance(each, Tensor)]
    return next((each for each in dtypes if dtype_kind(each) == dtype_kind(found) == "f"), found) if dtypes else None


def require_one(name: str, result: object) -> None:
    if result is None or type(result) in SEQUENCES:
        found = len(result) if isinstance(result, (list, tuple)) else None
        raise user_error(
            TypeError, f"the custom op {name} must return one array, one number or one tensor, not {found}"
        )


def finished(name: str, result: Any, operands: Sequence[object], returns: Spec | type | None) -> Any:
    """The op's result, from that of its function. An array is copied, since it may be a solver's workspace."""
    if returns is not None:
        declared, array = ValueType.declared(returns, operands), elements_of(result)
        if not declared.takes(array):
            found = f"{array.dtype}{list(array.shape)}"
            raise user_error(TypeError, f"the custom op {name} returned {found}, but `returns` says {declared}")
        return declared.real(array, operands)
    require_one(name, result)
    if isinstance(result, Box) or (type_ := ValueType.of(result)) is None:
        return own_copy(result)
    if (dtype := tensor_dtype(operands, type_.dtype)) is not None:
        return ValueType(Tensor, type_.shape, dtype).real(result, operands)
    return own_copy(result)


def run_alone(name: str, function: Callable[..., Any], operands: Sequence[object], attributes: dict[str, Any]) -> Any:
    """Call the function off the tape. Its VJP has no say in the gradient of anything but the operands."""
    first = Node(()).serial
    result = function(*(own_copy(each, is_detached=True) for each in operands), **attributes)
    if isinstance(result, Tensor) and _comes_from_before(eager_value(result), first):
        problem = f"the custom op {name} reads a tensor that wants a gradient, and is not an operand"
        raise user_error(TypeError, f"{problem}; pass it as one, or detach it")
    return result


def _comes_from_before(value: EagerValue, serial: int) -> bool:
    nodes = [value.origin[0]] if value.origin else []
    seen = set(nodes)
    for node in nodes:
        if node.serial < serial:
            return True
        nodes += (found := {origin[0] for origin in node.inputs if origin} - seen)
        seen |= found
    return False
