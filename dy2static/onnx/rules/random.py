"""Philox4x32-10, as in `ir.ops.random`, with each 32-bit word held in an int64."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.ops.random import WORDS_PER_COUNTER
from dy2static.ir.ops.sizes import Pattern
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT64, INT32, INT64

from ..graph import Graph, Wire
from .registry import filled, rule

_WORD = 2**32


def fresh_seed(g: Graph) -> Wire:
    """An int64 scalar that the runtime draws anew on each run."""
    drawn = Wire(g.unique("RandomUniform"), FLOAT64)
    g.node("RandomUniform", [], [drawn], dtype=FLOAT64, shape=[1], high=2.0**53)
    return g.op("Squeeze", g.cast(drawn, INT64))


@rule(ops.random_bits)
def _random_bits(g: Graph, operation: Operation, key: Wire, counter: Wire, *sizes: Wire, shape: Pattern) -> Wire:
    g.require_opset(18)

    def low(x: Wire) -> Wire:
        return g.op("BitwiseAnd", x, _WORD - 1)

    def high(x: Wire) -> Wire:
        return low(g.op("Div", g.op("Sub", x, low(x)), _WORD))

    def mixed(product: Wire, word: Wire, round_key: Wire) -> Wire:
        return g.op("BitwiseXor", g.op("BitwiseXor", high(product), word), round_key)

    (length,) = filled(shape, iter(sizes))
    counters = g.op("Range", 0, g.op("Div", g.op("Add", length, WORDS_PER_COUNTER - 1), WORDS_PER_COUNTER), 1)
    counters = g.op("Add", counters, counter)
    a, b, c, d = low(counters), high(counters), *[g.full(g.shape(counters), 0, INT64)] * 2
    key_low, key_high = low(key), high(key)
    for _ in range(10):
        first, second = g.op("Mul", a, 0xD2511F53), g.op("Mul", c, 0xCD9E8D57)
        a, b, c, d = mixed(second, b, key_low), low(second), mixed(first, d, key_high), low(first)
        key_low, key_high = low(g.op("Add", key_low, 0x9E3779B9)), low(g.op("Add", key_high, 0xBB67AE85))
    words = g.reshape(g.op("Concat", *(g.unsqueeze(word, 1) for word in (a, b, c, d)), axis=1), g.constant([-1]))
    return g.cast(g.op("Slice", words, g.constant([0]), g.vector([length])), INT32)
