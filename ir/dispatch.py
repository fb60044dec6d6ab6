"""Values, op definitions, and the one point through which every op is applied."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .dims import Shape
from .introspection import signature_of
from .types import DType, TensorType, Type

if TYPE_CHECKING:
    from .ops.library import Routine

Attributes: TypeAlias = dict[str, Any]
OPS: dict[str, Op] = {}


@dataclass(eq=False, repr=False)
class Op:
    """A kind of operation, with the traits that passes ask about.

    `infer(*operand_types, **attributes)` gives the result types and raises on misuse; its signature
    names the operands and attributes. A primitive has `kernel(xp, *arrays, **attributes)`, for NumPy
    and CuPy alike. A composite has instead a `rule`, which spells it in simpler ops.
    """

    name: str
    infer: Callable[..., Any] | None = None
    kernel: Callable[..., Any] | None = None
    _: KW_ONLY
    rule: Callable[..., Any] | None = None
    routine: Routine | None = None  # A library's version of it, which an executor prefers.
    on_complex: Callable[..., Any] | None = None  # How it is spelled for complex operands. See ops/complex.py.
    takes_complex: bool = False  # It needs no such spelling, although it computes.
    regions: int = 0  # How many blocks it owns.
    loops: bool = False  # It runs its block repeatedly. `Loop` names its parts.
    deferred: bool = False  # Its block runs only in the reverse pass, and reads nothing but its own parameters.
    differentiable: bool = True
    keeps_vjp: bool = False  # Its VJP is not the derivative of its rule, so `to_prim` leaves it whole.
    effect: bool = False  # It runs, in order, even if no one reads its results.
    volatile: bool = False  # When it runs matters, so it is not shared, hoisted or computed again.
    stores: bool = False  # It writes to its first operand, which is the caller's array.
    calls_python: bool = False  # Through its attribute `callback`.
    pointwise: bool = False  # Each element of the result depends only on the same element of the operands.
    computes: bool = False  # It does arithmetic on elements, so float16 is widened for it.
    view: bool = False  # The result is the first operand's elements, with other strides.
    writes: bool = False  # The result is the first operand with a part changed, which may be done in place.
    marker: bool = False  # The result is the operand. It only guides gradients.
    moves_items: bool = False  # It puts tensors into a list, takes them out, or passes the list on.
    fills: bool = False  # It makes elements without reading any.
    trusts_operands: bool = False  # It is valid only after the checks that come before it, so it cannot be hoisted.
    host_operands: slice | None = None  # Those that the host must know even on a GPU, such as sizes.

    def __post_init__(self) -> None:
        if self.name in OPS:
            raise ValueError(f"there is already an op named {self.name!r}")
        OPS[self.name] = self

    def __call__(self, *inputs: Value, **attributes: Any) -> Value:
        """Apply an op that has one result."""
        current: Handler = handler.get()
        return current.apply(self, inputs, attributes)[0]

    def __repr__(self) -> str:
        return self.name

    def parameters(self) -> Sequence[inspect.Parameter]:
        definition = self.rule or self.infer
        return list(signature_of(definition).parameters.values()) if definition else []


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        other = self.like(other)
        return OPS[name](other, self) if reflected else OPS[name](self, other)

    return method


class Value:
    """An immutable operand: an array in eager mode, a variable of the program under tracing.

    Operators take a Python number as a scalar of this value's dtype. `==` is identity.
    """

    __slots__ = ()
    type: Type
    requires_grad: bool

    @property
    def tensor_type(self) -> TensorType:
        type_ = self.type
        assert isinstance(type_, TensorType), f"expected a tensor, not {type_}"
        return type_

    @property
    def shape(self) -> Shape:
        return self.tensor_type.shape

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> Size:
        dim = self.shape[axis]
        return dim if isinstance(dim, int) else OPS["dim"](self, axis=axis % self.rank)

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The shape as something to compute with: unknown dimensions are read at run time."""
        return tuple(self.size(axis) for axis in range(self.rank))

    def like(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        return OPS["fill_constant"](shape=(), value=operand, dtype=self.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__ = _operator("pow")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lt__, __gt__ = _operator("less_than"), _operator("less_than", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    equals, differs = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Value:
        return OPS["neg"](self)

    def __invert__(self) -> Value:
        return OPS["bitwise_not"](self)

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value; use ir.cond")


Operand: TypeAlias = Value | complex
Size: TypeAlias = int | Value


class Handler(Protocol):
    """What applying an op means: computing it, or appending it to a program."""

    def apply(self, op: Op, inputs: Sequence[Value], attributes: Attributes) -> Sequence[Value]: ...


class _DefaultHandler:
    """Stands for the eager handler, which a higher layer installs as `apply`."""

    apply: Callable[..., Sequence[Value]]


default_handler = _DefaultHandler()
handler: ContextVar[Any] = ContextVar("handler", default=default_handler)
grad_enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)


def apply(op: Op, *inputs: Value, **attributes: Any) -> Sequence[Value]:
    current: Handler = handler.get()
    return current.apply(op, inputs, attributes)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, (tuple, list)) else (results,)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
