"""The functions of `operator`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from ...control.conditions import not_, truth
from ...evaluation import call
from ...objects.values import MISSING
from .. import accesses, operators
from .table import TABLE, overload


@overload(operator.itemgetter, operator.attrgetter)
def getter(original: Any, *keys: Any) -> Any:
    def get(value: Any) -> Any:
        if original is operator.itemgetter:
            found = [accesses.get_item(value, key) for key in keys]
        else:
            found = [functools.reduce(accesses.get_attribute, key.split("."), value) for key in keys]
        return found[0] if len(found) == 1 else tuple(found)

    return get


def accessor(made: Any) -> Callable[..., Any]:
    """An `itemgetter`, `attrgetter` or `methodcaller` object, as a function that reads through the runtime."""
    maker, given = made.__reduce__()
    if maker in (operator.itemgetter, operator.attrgetter):
        return functools.partial(getter(maker, *given))
    name, *args = list(itertools.chain(getattr(maker, "args", ()), given))
    return lambda value: call(accesses.get_attribute(value, name))(*args, **getattr(maker, "keywords", {}))


@overload(*operators.SYMBOLS)
def _operator(original: Any, left: Any, right: Any) -> Any:
    return operators.binary(left, operators.SYMBOLS[original], right)


TABLE[id(operator.getitem)] = lambda owner, key: accesses.get_item(owner, key)
TABLE[id(operator.setitem)] = lambda owner, key, value: accesses.set_item(owner, key, value)
TABLE[id(operator.delitem)] = lambda owner, key: accesses.set_item(owner, key, MISSING)
TABLE[id(operator.contains)] = lambda container, item: operators.binary(item, "in", container)
TABLE[id(operator.neg)] = lambda value: operators.unary("-", value)
TABLE[id(operator.pos)] = lambda value: operators.unary("+", value)
TABLE[id(operator.truth)] = lambda value: truth(value)
TABLE[id(operator.not_)] = lambda value: not_(truth(value))
TABLE[id(operator.call)] = lambda function, /, *args, **kwargs: call(function)(*args, **kwargs)
