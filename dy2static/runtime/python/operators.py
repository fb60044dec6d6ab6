"""Python's operators, with user-defined ones converted, and formatted strings."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError

from ...core.box import Box, is_scalar_box
from ...core.number import Number
from ...core.speculation import PROMOTE_LISTS
from ...core.structures import Size
from ..control import branches, exceptions, lists, rows
from ..control.conditions import not_, truth
from ..evaluation import call, new, noting_birth, prelude, require_private, special_method, usable
from ..merging import widening
from ..objects.journal import CONTAINERS, Contents, class_member
from ..objects.values import Choice, Deferred, Row, is_traced, is_unknown
from ..trace import current
from . import copies, opaque_objects, queries, untransformed

_ARITHMETIC = {
    "+": "add", "-": "sub", "*": "mul", "@": "matmul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "<<": "lshift", ">>": "rshift", "|": "or", "^": "xor", "&": "and",
}  # fmt: skip
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# Each operator's method, and the one that it tries on the right operand.
_METHODS = {symbol: (name, _MIRRORED.get(name, f"r{name}")) for symbol, name in (_COMPARISONS | _ARITHMETIC).items()}
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}

# The functions of the `operator` module, as the symbols that they stand for.
SYMBOLS = {getattr(operator, f"__{names[0]}__"): symbol for symbol, names in _METHODS.items()}
SYMBOLS |= {getattr(operator, f"i{name}"): f"{symbol}=" for symbol, name in _ARITHMETIC.items()}
SYMBOLS |= {operator.is_: "is", operator.is_not: "is not", operator.concat: "+", operator.iconcat: "+="}


def binary(left: Any, symbol: str, right: Any) -> Any:
    if isinstance(usable(left), Choice) or isinstance(usable(right), Choice):
        found = _without_branching(left, symbol, right)
        return branches.decide(binary, left, symbol, right) if found is None else found
    if symbol in ("is not", "not in"):
        return not_(truth(binary(left, "is" if symbol == "is not" else "in", right)))
    if symbol == "is":
        return _identical(left, right)
    if symbol == "in":
        return _contains(right, left)
    left, right = rows.loaded(left) if symbol in _METHODS else left, rows.loaded(right)
    left, right = _operand(left, symbol, right), _operand(right, symbol, left)
    if isinstance(left, Decimal) or isinstance(right, Decimal):
        queries.guard_decimal_context()
    if symbol not in _METHODS:
        return _in_place(left, symbol[:-1], right)
    makes_text = any(isinstance(each, Deferred) and each.kind is str for each in (left, right))
    if makes_text and symbol == "+" and all(map(_pieces, (left, right))):
        return Deferred(_concatenate, [*_pieces(left), *_pieces(right)])  # Flat, however many are added.
    if (makes_text and symbol in ("+", "*", "%")) or (isinstance(left, str) and symbol == "%" and is_traced(right)):
        return Deferred(
            current().with_text_settings(getattr(operator, _METHODS[symbol][0])), copies.as_shown([left, right])
        )
    if symbol == "!=" and _inherits_inequality(left):
        return not_(truth(binary(left, "==", right)))
    name, reflected = _METHODS[symbol]
    methods = [special_method(left, f"__{name}__"), special_method(right, f"__{reflected}__")]
    if methods != [None, None]:
        return _by_user_methods(left, symbol, right, methods)
    are_sequences = _compare_by_items(left, right)
    if symbol in _COMPARISONS and are_sequences and is_traced([left, right]):
        if symbol not in ("==", "!="):
            return prelude("ordered_sequences")(left, right, getattr(operator, name))
        equal = prelude("equal_sequences")(left, right)
        return equal if symbol == "==" else not_(truth(equal))
    if symbol == "*":
        for items, times in ((left, right), (right, left)):
            if (repeated := lists.repeated(items, times)) is not None:
                return new(repeated)
    if isinstance(left, deque) and lists.has_segment([*left, *(right if isinstance(right, deque) else ())]):
        raise lists.as_segment(left if lists.has_segment(left) else right).refusal()
    if isinstance(left, str) or (symbol in _COMPARISONS and isinstance(left, (*CONTAINERS, tuple, SimpleNamespace))):
        untransformed.expose([left, right])
    if is_traced([left, right], 1) or any(front.is_used for front in current().fronts.values()):
        left, right = current().adopt(left), current().adopt(right)
    return noting_birth(getattr(operator, f"__{name}__"), left, right)


def _operand(value: Any, symbol: str, other: Any) -> Any:
    """An array-like that meets an array is converted, as NumPy would. No operator of an opaque object runs now."""
    if isinstance(other, (Box, np.ndarray, np.generic)) and not _has_own_operator(value, symbol):
        return opaque_objects.beside(other, value)
    is_identity = symbol in ("==", "!=") and class_member(type(value), "__eq__") is object.__eq__
    if opaque_objects.is_hidden(value) and not is_identity and not _has_own_operator(value, symbol):
        raise opaque_objects.refusal(value)
    return value


def _has_own_operator(value: Any, symbol: str) -> bool:
    names = [f"__{name}__" for name in _METHODS.get(symbol) or _METHODS[symbol[:-1]]]
    return not isinstance(value, Box) and any(
        not opaque_objects.hides(value, name) and special_method(value, name) for name in names
    )


def _without_branching(left: Any, symbol: str, right: Any) -> Any:
    plain = symbol if symbol in _METHODS else symbol[:-1]
    if plain not in _METHODS or (plain != symbol and isinstance(left, Choice) and widening.is_mutable(left)):
        return None
    function = getattr(operator, f"__{_METHODS[plain][0]}__")
    return widening.applied(function, [left, right], lambda a, b: binary(a, symbol, b))


def _compare_by_items(left: Any, right: Any) -> bool:
    if isinstance(left, deque) and isinstance(right, deque):
        return True
    are_tuples = [isinstance(each, tuple) for each in (left, right) if isinstance(each, (list, tuple))]
    return len(are_tuples) == 2 and (are_tuples[0] == are_tuples[1] or Size in (type(left), type(right)))


def _inherits_inequality(value: Any) -> bool:
    return special_method(value, "__eq__") is not None and special_method(value, "__ne__") is None


def _by_user_methods(left: Any, symbol: str, right: Any, methods: list[Callable[..., Any] | None]) -> Any:
    name, reflected = _METHODS[symbol]
    attempts = [
        (methods[0] or getattr(left, f"__{name}__", None), right),
        (methods[1] or getattr(right, f"__{reflected}__", None), left),
    ]
    subclass_first = type(right) is not type(left) and isinstance(right, type(left))
    for method, other in reversed(attempts) if subclass_first else attempts:
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    raise TypeError(f"unsupported operand type(s) for {symbol}: '{type(left).__name__}' and '{type(right).__name__}'")


def _in_place(left: Any, symbol: str, right: Any) -> Any:
    name = f"__i{_ARITHMETIC[symbol]}__"
    if (method := special_method(left, name)) is not None and (result := method(right)) is not NotImplemented:
        return result
    if method is not None or not hasattr(list if isinstance(left, Row) else type(left), name):
        return binary(left, symbol, right)
    if isinstance(left, Row) or (isinstance(left, deque) and symbol != "+" and lists.has_segment(left)):
        raise (left if isinstance(left, Row) else lists.as_segment(left)).refusal()
    if isinstance(left, (list, deque)) and symbol == "+":
        call(left.extend)(right)
        return left
    if isinstance(left, CONTAINERS):
        special_method(right, f"__r{_ARITHMETIC[symbol]}__")  # This refuses a dict whose keys depend on the path.
        current().mutate(Contents(left))
    elif not isinstance(left, Box):
        require_private(left)
    return getattr(operator, name)(left, right)


class Updating:
    """The old value of `a.b` or `a[i]` in an augmented assignment."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _updater(symbol: str) -> Callable[[Updating, Any], Any]:
    return lambda self, other: binary(self.value, f"{symbol}=", other)


for _symbol, _name in _ARITHMETIC.items():
    setattr(Updating, f"__i{_name}__", _updater(_symbol))


def _scalar_type(value: Any) -> type | None:
    """Of a number, Python's or NumPy's."""
    if isinstance(value, Number) or is_scalar_box(value):
        return value.kind if isinstance(value, Number) else value._stands_for
    return type(value) if isinstance(value, (int, float, np.generic)) else None


def _identical(left: Any, right: Any) -> Any:
    if unknown := [each for each in (left, right) if is_unknown(each)]:
        is_object = unknown[0].kind is not object and (left is None or right is None)
        return False if is_object else exceptions.is_instance(left, right, operator.is_)
    kind = _scalar_type(left)
    undecidable = kind is not None and kind is _scalar_type(right) and is_traced([left, right])
    undecidable |= Row in (type(left), type(right)) and all(isinstance(each, (list, Row)) for each in (left, right))
    # The rows of a table that is an input have lost their identity.
    undecidable |= type(left) is type(right) is list and PROMOTE_LISTS in current().guards.relied_on
    if undecidable and kind in (bool, np.bool_):  # Each of these has two objects.
        return truth(left) == truth(right)
    if left is not right and (undecidable or any(each is right for each in current().aliases.partners(left))):
        raise ConversionError(
            "Whether these are the same object depends on a tensor.", fix="Compare their values, or keep a flag."
        )
    return left is right


def _contains(container: Any, item: Any) -> Any:
    if (method := special_method(container, "__contains__")) is not None:
        return truth(method(item))
    if isinstance(container, Box) and hasattr(container, "__contains__"):
        return container.__contains__(item)
    if isinstance(container, np.ndarray) and container.ndim > 1 and is_traced(item):  # NumPy does not go by rows.
        return truth(binary(container, "==", item).any())
    item = item.item() if is_scalar_box(item) else item
    searched = container if isinstance(container, (list, tuple, deque)) else ()
    is_lookup = isinstance(container, (dict, set, frozenset)) and not isinstance(item, Number)
    if not is_lookup and (is_traced([item, searched]) or not hasattr(type(container), "__contains__")):
        return prelude("contains")(container, item)
    if special_method(item, "__eq__") or isinstance(item, SimpleNamespace):
        untransformed.expose([item, searched])
    if is_lookup:
        untransformed.expose_operands(item, protocols=("eq", "hash"))
    else:
        untransformed.expose_operands(item)
    return item in container


def unary(symbol: str, operand: Any) -> Any:
    name = f"__{_UNARY[symbol]}__"
    if isinstance(usable(operand), Choice):
        found = widening.applied(getattr(operator, name), [operand])
        return branches.decide(unary, symbol, operand) if found is None else found
    if opaque_objects.hides(operand, name):
        raise opaque_objects.refusal(operand)
    method = special_method(operand, name)
    return getattr(operator, name)(operand) if method is None else method()


def as_text(function: Callable[..., str], *arguments: Any) -> str | Deferred:
    """`function(*arguments)`, now or, if an argument is traced, when the program runs."""
    untransformed.expose(arguments := tuple(map(rows.loaded, arguments)))
    if not is_traced(arguments):
        try:
            return function(*arguments)
        except ConversionError:  # An object that holds something traced.
            pass
    return Deferred(current().with_text_settings(function), copies.as_shown(arguments))


def _format(value: Any, conversion: str, specification: str) -> str:
    return format({"s": str, "r": repr, "a": ascii}[conversion](value) if conversion else value, specification)


def _concatenate(*parts: str) -> str:
    return "".join(parts)


def _pieces(text: Any) -> list[Any]:
    """Those that a string is joined from. Anything else has none."""
    if isinstance(text, Deferred) and text.function is _concatenate:
        return text.arguments
    return [text] if type(text) is str or (isinstance(text, Deferred) and text.kind is str) else []


def formatted(value: Any, conversion: str, specification: str | Deferred) -> str | Deferred:
    return as_text(_format, value, conversion, specification)


def text(*parts: str | Deferred) -> str | Deferred:
    return as_text(_concatenate, *parts)
