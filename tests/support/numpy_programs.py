"""Generated NumPy programs, which write through views under branches and loops, and their comparison with NumPy.

A program defines `main(a, v, n)`: a 4 by 4 matrix, a vector of 4, and an integer array with one number below 4.
Every view is a vector of 4, so any may stand for any other. Elements stay small, and every loop ends.
"""

import random

import numpy as np

import dy2static as ds

from . import plain
from .program_check import REFUSALS, Verdict

_OF_A_MATRIX = [
    "{m}[{i}]", "{m}[:, {i}]", "{m}.T[{i}]", "{m}[{i}][::-1]", "{m}[::-1, {i}]", "{m}[None, :, {i}][0]",
    "{m}.reshape(-1)[{i} :][:4]", "{m}.ravel()[::5]", "{m}.reshape(2, 8)[1, ::2]", "{m}.T.reshape(8, 2)[::2, 0]",
    "{m}[::2, ::2].reshape(-1)", "{m}[1:3, 1:3].ravel()", "{m}[:, {i}].reshape(2, 2).T.reshape(4)", "{m}[{i}].copy()",
    "np.flip({m})[{i}]", "np.asarray({m})[{i}]", "np.ascontiguousarray({m})[:, {i}]", "{m}[[0, 2, 2, 1], {i}]",
    "np.split({m}, 4, 1)[1][:, 0]", "{m}.reshape(2, 2, 4).swapaxes(0, 2)[:, 1, 0]",
]  # fmt: skip
_STATEMENTS = [
    "{w}[:] = {e}", "{w}[...] += {e}", "{w}[1:] = {w2}[:-1]", "{w}[:-1] -= 0.5 * {w2}[1:]", "{w}[::-1] = {w2}",
    "{w}[{i}] = {s}", "{w}[{i}] *= {s}", "{m}[{i}, {j}] = {s}", "{m}[{i}][{j}] -= {s}", "{w}[: {i}] = {s}",
    "{w}[{w2} > 0.1] = {s}", "{w}[[0, 0, {i}]] += 0.25", "np.add.at({w}, [0, 0, {i}], 0.25)", "{w}.fill({s})",
    "np.multiply({e}, 0.5, out={w})", "{m}[:] = {m2}.T", "{m}[1:, :-1] = 0.5 * {m2}[:-1, 1:]", "{m} *= 0.75",
    "{name} = {w}", "{name} = {w}", "{name} = {e}", "{name} *= -0.5", "b, c = c, b", "b = {m}.T.copy('K')",
    "c = 0.5 * {m}", "t = 0.5 * t + {s}", "t = {s}", "k = (k + {i}) % 4", "rows.append({e})",
]  # fmt: skip
_VALUES = ["np.tanh({w} + {w2})", "0.5 * {w} * np.cos({w2})", "np.where({w} > 0.1, {w2}, 0.3)", "np.tanh({m} @ {w})"]
_SCALARS = [
    "np.tanh({w}[{i}])",
    "np.sin({w} @ {w2})",
    "np.cos({m}[{i}, {j}])",
    "np.sin(t)",
    "0.35",
    "np.sin({w}[: {i}].sum())",
]


class _Writer:
    def __init__(self, seed):
        self.random, self.counters = random.Random(seed), []

    def __getitem__(self, field):
        pick = self.random.choice
        if field in ("i", "j"):
            return pick(["0", "1", "3", "k", "n[0]", *(f"{counter} % 4" for counter in self.counters * 2)])
        if field[0] == "m":
            return pick("abc")
        if field == "name":
            return pick("pq")
        options = {"w": [pick(_OF_A_MATRIX), pick(_OF_A_MATRIX), pick("pqv")], "e": _VALUES, "s": _SCALARS}[field[0]]
        return pick(options).format_map(self)

    def block(self, depth):
        return [f"    {line}" for _ in range(self.random.randint(1, 5 - depth)) for line in self.statement(depth)]

    def statement(self, depth):
        kind = self.random.random() if depth < 3 else 1
        if kind < 0.12:
            otherwise = ["else:", *self.block(depth + 1)] if kind < 0.06 else []
            return [f"if {self['s']} > 0.11:", *self.block(depth + 1), *otherwise]
        if kind > 0.3:
            return [self.random.choice(_STATEMENTS).format_map(self)]
        heading = f"for i{depth} in range({self.random.choice(['2', '11', 'n[0]', 'k, 4', self['i']])}):"
        self.counters.append(f"i{depth}")
        leaving = [f"    if {self['s']} > 0.6:", f"        {self.random.choice(['break', 'continue'])}"] * (kind < 0.17)
        lines = [heading, *self.block(depth + 1), *leaving]
        self.counters.pop()
        return lines


def program_from(seed):
    writer = _Writer(seed)
    start = ["b, c = np.sin(a), np.zeros((4, 4))", "p, q, t, k, rows = v * 0.5, b[1], 0.0, 2, [v * 0.25]"]
    body = [*(f"    {line}" for line in start), *writer.block(0), *writer.block(0)]
    ending = f"    return {writer['w']}.copy(), b.copy(), c.copy(), t + v[0], np.array(rows)"
    return "\n".join(["def main(a, v, n):", *body, ending]) + "\n"


def _arguments(seed, n):
    rng = np.random.default_rng([seed, n])
    wide = rng.uniform(-1, 1, (4, 8))
    return [
        (wide[:, :4].copy(), np.asfortranarray(wide[:, :4]), wide[::-1, ::2])[seed % 3],
        rng.uniform(-1, 1, 4),
        np.array([n]),
    ]


def compare(function, converted, seed, executor):
    for n in (0, 3, 1):
        ours, theirs = _arguments(seed, n), _arguments(seed, n)
        with plain.without_reruns():
            plain.assert_same(converted(*ours), function(*theirs))
        plain.assert_same(ours, theirs, "the arguments")
    total = "def total(a, v, n):\n    return sum(np.sin(part + 0.3).sum() for part in (*main(a, v, n), a, v))\n"
    total = plain.function_from(total, "total", main=function)
    differentiated = ds.value_and_grad(total)
    differentiated._cache.backend = differentiated._fallback.backend = executor
    direction, slopes = np.cos(np.arange(16.0)).reshape(4, 4), []
    for step in (1e-7, -1e-7):
        moved = _arguments(seed, 3)
        moved[0] += step * direction
        slopes.append(total(*moved) / step)
    found = (differentiated(*_arguments(seed, 3))[1] * direction).sum()
    np.testing.assert_allclose(found, sum(slopes) / 2, rtol=1e-4, atol=1e-5, err_msg="the gradient")


def check(source, executor):
    try:
        function = plain.function_from(source, "main")
        compare(function, ds.to_static(function, backend=executor, full_graph=True), len(source), executor)
    except ds.ConversionError as error:
        kind = next((kind for text, kind in REFUSALS.items() if text in error.problem), None)
        return Verdict("refused", kind) if kind else Verdict("different", str(error))
    except AssertionError as difference:
        return Verdict("different", str(difference))
    return Verdict("equal")
