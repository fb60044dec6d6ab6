"""Dimensions: plain integers, or symbols for sizes that are known only at run time.

A symbol is a claim of equality: two dimensions with the same symbol have the same size. Different
symbols claim nothing, so an op that needs them equal records a requirement, checked when it runs.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

_serials = itertools.count()


class Symbol:
    """An unknown size: a leaf, or `operator` applied to `operands`."""

    __slots__ = ("_hash", "operands", "operator")

    def __init__(self, operator: str, operands: tuple[Dim, ...]) -> None:
        self.operator, self.operands = operator, operands
        self._hash = hash((operator, operands))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Symbol) or self._hash != other._hash:
            return self is other
        # A formula is as deep as the program that computes it, and shares its parts.
        pending: list[tuple[Dim, Dim]] = [(self, other)]
        seen = set[tuple[int, int]]()
        while pending:
            a, b = pending.pop()
            if isinstance(a, int) or isinstance(b, int):
                if a != b:
                    return False
            elif a is not b and (id(a), id(b)) not in seen:
                if (a.operator, len(a.operands)) != (b.operator, len(b.operands)):
                    return False
                seen.add((id(a), id(b)))
                pending += zip(a.operands, b.operands, strict=True)
        return True

    def __repr__(self) -> str:
        return "?"


Dim: TypeAlias = int | Symbol
Shape: TypeAlias = tuple[Dim, ...]

# In a list's element type: a size that may differ from one element to the next.
ANY = Symbol("any", ())


def fresh() -> Symbol:
    return Symbol("leaf", (next(_serials),))


def factors(dim: Dim) -> tuple[int, tuple[Symbol, ...]]:
    """`dim` as a number times a product of symbols."""
    if isinstance(dim, int):
        return dim, ()
    if dim.operator != "*":
        return 1, (dim,)
    number, *symbols = dim.operands
    assert isinstance(number, int)
    return number, tuple(symbol for symbol in symbols if isinstance(symbol, Symbol))


def product(dims: Iterable[Dim]) -> Dim:
    """Products have a normal form, so that element counts and strides compare equal."""
    number, symbols = 1, list[Symbol]()
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            scale, more = factors(dim)
            number *= scale
            symbols += more
    if not symbols or number == 0:
        return number
    if number == 1 and len(symbols) == 1:
        return symbols[0]
    return Symbol("*", (number, *sorted(symbols, key=hash)))


def multiply(a: Dim, b: Dim) -> Dim:
    return product((a, b))


def add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int):
        return a + b if isinstance(b, int) else add(b, a)
    if isinstance(b, int) and a.operator == "+" and isinstance(a.operands[1], int):
        return add(a.operands[0], a.operands[1] + b)
    return a if b == 0 else Symbol("+", (a, b))


def total(terms: Sequence[Dim]) -> Dim:
    """A long sum is made in halves, since generated code nests as deep as the formula."""
    if len(terms) <= 16:
        return functools.reduce(add, terms)
    return add(total(terms[: len(terms) // 2]), total(terms[len(terms) // 2 :]))


def subtract(a: Dim, b: Dim) -> Dim:
    return 0 if a == b else add(a, multiply(b, -1))


def floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return fresh()
    if isinstance(b, int):
        number, symbols = factors(a)
        if not symbols or number % b == 0:
            return product((number // b, *symbols))
    return Symbol("//", (a, b))


def _extreme(name: str, choose: Callable[[int, int], int]) -> Callable[[Dim, Dim], Dim]:
    def extreme(a: Dim, b: Dim) -> Dim:
        if isinstance(a, int) and isinstance(b, int):
            return choose(a, b)
        return a if a == b else Symbol(name, (a, b))

    return extreme


maximum, minimum = _extreme("max", max), _extreme("min", min)

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "*": operator.mul, "+": operator.add, "//": operator.floordiv, "max": max, "min": min,
}  # fmt: skip


def _terms(dim: Dim) -> Iterator[Symbol]:
    """Each symbol of a formula once, after those that it is made of."""
    pending, seen = [(dim, False)], set[Symbol]()
    while pending:
        term, is_ready = pending.pop()
        if isinstance(term, int):
            continue
        if is_ready:
            yield term
        elif term not in seen:
            seen.add(term)
            pending += [(term, True), *((each, False) for each in reversed(term.operands))]


def leaves(dim: Dim) -> Iterator[Symbol]:
    return (term for term in _terms(dim) if term.operator == "leaf")


def evaluate(dim: Dim, sizes: Mapping[Symbol, int]) -> int:
    """`sizes` has the value of each leaf."""
    if isinstance(dim, int) or dim.operator == "leaf":
        return dim if isinstance(dim, int) else sizes[dim]
    known: dict[Symbol, int] = {}
    for term in _terms(dim):
        operands = [each if isinstance(each, int) else known[each] for each in term.operands]
        known[term] = sizes[term] if term.operator == "leaf" else functools.reduce(_ARITHMETIC[term.operator], operands)
    return known[dim]


_requirements: ContextVar[list[tuple[Dim, Dim]] | None] = ContextVar("requirements", default=None)


@contextmanager
def recording_requirements() -> Iterator[list[tuple[Dim, Dim]]]:
    """Collect the pairs that `can_equal` could not decide."""
    pairs: list[tuple[Dim, Dim]] = []
    token = _requirements.set(pairs)
    try:
        yield pairs
    finally:
        _requirements.reset(token)


def can_equal(a: Dim, b: Dim) -> bool:
    """False if the sizes surely differ. If only a run can tell, their equality becomes a requirement."""
    if a == b:
        return True
    if isinstance(a, int) and isinstance(b, int):
        return False
    pairs = _requirements.get()
    if pairs is not None:
        pairs.append((a, b))
    return True


def most_specific(a: Dim, b: Dim) -> Dim:
    return b if isinstance(b, int) else a


def is_static(shape: Iterable[Dim]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def static_size(shape: Iterable[Dim], unknown: int = 1024) -> int:
    """The element count, with a guess for each unknown dimension. For cost estimates."""
    size = 1
    for dim in shape:
        size *= dim if isinstance(dim, int) else unknown
    return size
