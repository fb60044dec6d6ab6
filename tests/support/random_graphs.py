"""Seeded random programs that stress fusion, views and buffer ownership.

Every element is a small integer, so results are exact in any order of summation.
"""

import functools
import itertools
import math
import random

import numpy as np

from dy2static.ir import Program, dims, ops
from dy2static.ir.builder import Builder, cond, for_loop
from dy2static.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, TensorType

DTYPES = (FLOAT32, FLOAT32, FLOAT64, INT32, INT64)
SMALL_SIZES, LONG_SIZES = (1, 2, 3, 5, 16, 17, 33), (130, 1000, 4096, 4200, 9001)
MOST_ELEMENTS, MODULUS, EXACT_IN_FLOAT32 = 400_000, 7, 2**24
RUNS = 3  # Each gives the unknown sizes other values; the first gives the largest.


class RandomGraphs:
    """One program that holds an independent graph per seed, since compiling is the slow part."""

    def __init__(self, seeds, steps=14):
        self.program, self.sizes, self.seed_of_output = Program(), {}, []
        self.bounds = {}  # No element of a value is larger in magnitude.
        outputs = []
        with Builder(self.program.body).active() as builder:
            for seed in seeds:
                self.random, self.pool = random.Random(seed), []
                self.pool.append(self._input(self._first_shape(), self.random.choice(DTYPES)))
                self._grow(steps, depth=0)
                chosen = [value for value in self.pool[:-1] if self.random.random() < 0.2] + self.pool[-1:]
                outputs += chosen
                self.seed_of_output += [seed] * len(chosen)
            builder.finish(outputs)

    def inputs(self, run):
        generator = np.random.default_rng(run)
        return [
            generator.integers(-3, 4, [self._evaluate(dim, run) for dim in var.shape]).astype(var.dtype)
            for var in self.program.body.params
        ]

    def _evaluate(self, dim, run=0):
        return dims.evaluate(dim, {symbol: sizes[run] for symbol, sizes in self.sizes.items()})

    def _count(self, shape):
        return math.prod(max(1, self._evaluate(dim)) for dim in shape)

    def _first_shape(self):
        sizes = self.random.choices(SMALL_SIZES, k=self.random.choice([1, 2, 2, 3, 3, 4]))
        if self.random.random() < 0.3:
            longer = [self.random.choice(LONG_SIZES), *sizes[1:]]
            sizes = longer if math.prod(longer) <= MOST_ELEMENTS else sizes
        elif self.random.random() < 0.1:
            sizes[0] = 0
        self.random.shuffle(sizes)
        shape = {size: self._symbol(size) if size and self.random.random() < 0.3 else size for size in sizes}
        return [shape[size] for size in sizes]

    def _symbol(self, largest):
        symbol = dims.fresh()
        self.sizes[symbol] = (largest, self.random.randint(1, largest), self.random.randint(0, 1))
        return symbol

    def _input(self, shape, dtype):
        return self._bounded(self.program.body.add_param(TensorType(tuple(shape), dtype)), 3)

    def _bounded(self, value, bound):
        self.bounds[value] = bound
        return value

    def _small(self, x):
        return x if self.bounds[x] <= MODULUS else self._bounded(x % MODULUS, MODULUS)

    def _grow(self, steps, depth):
        makers = [self._binary] * 8 + [self._reduce] * 5 + [self._unary, self._select, self._move_units] * 2
        makers += [self._transpose, self._slice, self._broadcast, self._flatten, self._concat, self._update]
        makers += [self._matmul, self._fill] + [functools.partial(self._control, depth=depth)] * (depth < 2)
        for _ in range(steps):
            x = self.random.choice(self.pool[-2:] if self.random.random() < 0.7 else self.pool)
            value = self.random.choice(makers)(x)
            if value is not None and self._count(value.shape) <= MOST_ELEMENTS:
                # The ops that only move elements leave the bound to be inherited.
                self.bounds.setdefault(value, self.bounds[x])
                self.pool.append(value if self.bounds[value] < 1000 else self._small(value))

    def _partner(self, x):
        """A value of the same dtype that broadcasts with `x`."""

        def fits(y):
            pairs = list(itertools.zip_longest(x.shape[::-1], y.shape[::-1], fillvalue=1))
            wider = [b if a == 1 else a for a, b in pairs]
            return all(a == b or 1 in (a, b) for a, b in pairs) and self._count(wider) <= MOST_ELEMENTS

        if self.random.random() < 0.75:
            y = self.random.choice([y for y in self.pool if fits(y)] or [x])
            return self._bounded(ops.cast(y, x.dtype), self.bounds[y])
        shape = [dim if self.random.random() < 0.7 else 1 for dim in x.shape[self.random.randint(0, x.rank) // 2 :]]
        if self.random.random() < 0.3:
            return self._bounded(ops.transpose(self._input(shape[::-1], x.dtype), range(len(shape))[::-1]), 3)
        return self._input(shape, x.dtype)

    def _unary(self, x):
        other = self.random.choice(DTYPES)
        return self.random.choice([ops.neg, ops.absolute, ops.sign, lambda x: ops.cast(x, other)])(x)

    def _binary(self, x):
        y, op = self._partner(x), self.random.choice([ops.add, ops.subtract, ops.multiply, ops.maximum])
        a, b = self.bounds[x], self.bounds[y]
        return self._bounded(op(*self.random.sample([x, y], 2)), a * b if op is ops.multiply else a + b)

    def _select(self, x):
        y = self._partner(x)
        mask = self.random.choice([lambda: x < y, lambda: (y > 0) ^ (x > 1), lambda: ~ops.cast(y, BOOL)])()
        return self._bounded(ops.where(mask, x, y), max(self.bounds[x], self.bounds[y]))

    def _reduce(self, x):
        if not x.rank:
            return None
        trailing = range(self.random.randrange(x.rank), x.rank)
        axes = self.random.choice([[x.rank - 1], trailing, self.random.sample(range(x.rank), len(trailing))])
        keepdim, op = (
            self.random.random() < 0.7,
            self.random.choice([ops.reduce_sum] * 2 + [ops.reduce_max, ops.reduce_min]),
        )
        if op is ops.reduce_sum:
            count = self._count([x.shape[axis] for axis in axes])
            x = x if self.bounds[x] * count < EXACT_IN_FLOAT32 else self._small(x)
            return self._bounded(op.over(x, axes, keepdim), self.bounds[x] * count)
        # An empty extreme is infinite.
        bound, extreme = self.bounds[x], op.over(x, axes, keepdim)
        return ops.maximum(extreme, x.like(-bound)) if op is ops.reduce_max else ops.minimum(extreme, x.like(bound))

    def _move_units(self, x):
        sizes = [x.size(axis) for axis, dim in enumerate(x.shape) if dim != 1]
        for _ in range(self.random.randint(0, 2)):
            sizes.insert(self.random.randint(0, len(sizes)), 1)
        return ops.reshape(x, sizes)

    def _transpose(self, x):
        return ops.transpose(x, self.random.sample(range(x.rank), x.rank))

    def _window(self, x):
        """Starts, sizes and steps: along each axis all of it, its reverse, its last half or every other element."""
        choices = [
            self.random.choice([(0, n, 1), (0, n, 1), (n - 1, n, -1), (n // 2, (n + 1) // 2, 1), (0, (n + 1) // 2, 2)])
            for n in x.sizes
        ]
        return [[choice[i] for choice in choices] for i in range(3)]

    def _slice(self, x):
        return ops.window(x, *self._window(x))

    def _update(self, x):
        starts, sizes, steps = self._window(x)
        part = ops.window(x, [0] * x.rank, sizes)
        part = part if self.random.random() < 0.5 else -part
        return self._bounded(ops.update_slice(x, part, starts, steps, self.random.random() < 0.5), 2 * self.bounds[x])

    def _broadcast(self, x):
        sizes = [self.random.choice([1, 3]) if dim == 1 else x.size(axis) for axis, dim in enumerate(x.shape)]
        return ops.broadcast_to(x, [2] * (x.rank < 4 and self.random.random() < 0.5) + sizes)

    def _fill(self, x):
        return self._bounded(ops.full(x.sizes, self.random.randint(0, 2), x.dtype), 2)

    def _flatten(self, x):
        sizes, axis = x.sizes, self.random.randint(0, x.rank)
        return ops.reshape(x, [ops.size_product(sizes[:axis]), ops.size_product(sizes[axis:])])

    def _concat(self, x):
        return ops.concat([x, -x], self.random.randrange(x.rank)) if x.rank else None

    def _matmul(self, x):
        if x.rank < 2 or self._count(x.shape[-1:]) > max(LONG_SIZES):
            return None
        weight = self._input([x.shape[-1], self.random.choice(SMALL_SIZES)], x.dtype)
        return self._bounded(ops.matmul(self._small(x), weight), 3 * MODULUS * self._count(x.shape[-1:]))

    def _control(self, x, depth):
        x = self._small(x)

        def block(start):
            outer = self.pool
            self.pool = [*outer, self._bounded(start, MODULUS)]
            self._grow(3, depth + 1)
            alike = [value for value in self.pool if value.type == x.type]
            self.pool = outer
            return [self._small(alike[-1])]

        if self.random.random() < 0.5:
            (result,) = cond(ops.reduce_max.over(x) > 2, lambda: block(x), lambda: block(-x))
        else:
            (result,) = for_loop(ops.as_index(self.random.randint(0, 3)), [x], lambda _, state: block(state[0]))
        return self._bounded(result, MODULUS)
