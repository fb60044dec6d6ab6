"""Generated programs with effects and errors, and the comparison of their whole history with the undecorated one's.

A program defines `main(a, b, x, n, state)`: two arrays of 4 that may overlap, a tensor of 4, an integer array with one
number below 6, and a `State`. Every value is a small whole number, so comparisons are exact. Every loop ends.
"""

import contextlib
import functools
import random
import re
import sys
import types
import warnings

import numpy as np

import dy2static as ds

from . import plain
from .program_check import Verdict, recording_reruns

_PRELUDE = """
class Stop(Exception):
    pass

class Scope:
    def __init__(self, state, swallows):
        self.state, self.swallows = state, swallows

    def __enter__(self):
        self.state.depth += 1
        return self.state.depth

    def __exit__(self, kind, error, traceback):
        self.state.depth -= 1
        print("exit", kind is None)
        return kind is not None and issubclass(kind, self.swallows)

@contextlib.contextmanager
def marked(array):
    array[0] = 6
    try:
        yield 1
    finally:
        array[0] = 1

def limited(value, array):
    array[3] = value
    if value > 3:
        raise Stop(value)
    return value

def watch(name, given=None):
    sys.stdout.watch(name, given)

def look(*values):
    watch("look", values)

def bump(array):
    watch("bump", array)
    array[1] = (array[1] + 1) % 7

def tick(state):
    watch("tick")
    state.count = (state.count + 1) % 7

def spend():
    global total
    watch("spend")
    total = (total + 2) % 7
    grid[1, 1] = total

def shift(state):
    watch("shift")
    state.tensor[0] = (state.tensor[0] + 1) % 7

def flip(state):
    watch("flip")
    state.array[0] = 6 - state.array[0] % 7

def note(state):
    watch("note")
    state.log.append(-1)

def fussy(value):
    watch("fussy", value)
    if value > 3:
        raise KeyError("fussy")
    return float(value) + 1
"""

_TEMPLATES = {
    "w": [  # Arrays of 4 that can be written.
        "a", "a", "b", "b", "p", "p", "own", "a[::-1]", "grid[{i}]", "grid[:, {i}]", "state.array",
        "b.reshape(2, 2).ravel()",
    ],
    "e": ["({w} + {w}) % 7", "({w} * 2 + {s}) % 7", "{w}[::-1].copy()", "np.where({w} > 2, {w}, 1.0)"],
    "s": [  # Scalars. The last few may raise.
        "{w}[{i}]", "{w}[{i}]", "{w}.sum() % 7", "float({w}[{i}])", "t", "t", "float({x}[{i}])", "float({m})", "2.0",
        "{w}[{risky}]", "float(6 // ({k} - 1) % 7)", "limited(float({w}[{i}]), {w})", "float({x}[{risky}])",
        "float(math.floor(math.sqrt({w}[{i}] - 2)))",
    ],
    "m": ["k", "state.count", "total", "table['hits']", "state.depth", "int({w}[{i}])"],  # Python's integers.
    "k": ["k", "int(n[0])", "state.count"],
    "x": ["x", "state.tensor", "z"],
    "risky": ["n[0]", "k + 1", "int(a[0])"],
    "c": ["{s} > 2", "{s} > 2", "{m} % 2 == 0", "n[0] > 1", "{x}[{i}] > 2", "{w}[{i}] > 2 and {s} < 4"],
    "error": ["Stop", "Stop({s})", "ValueError('bad')", "KeyError({m})", "IndexError"],
    "caught": [
        "Stop", "IndexError", "LookupError", "Exception", "Exception", "(ValueError, ZeroDivisionError)",
        "(Stop, KeyError)", "BaseException",
    ],
    "manager": [
        "Scope(state, {caught})", "Scope(state, ()) as k", "contextlib.suppress({caught})", "marked({w})",
        "ds.no_grad()",
    ],
    "store": [  # NumPy does not copy first between vectors that overlap with unequal strides of one sign.
        "p[1:] = p[:-1]", "a[:] = a[::-1]",
        "{w}[{i}] = {s}", "{w}[{risky}] = {s}", "{w}[:] = {e}", "b[1:] = a[:-1]", "{w}[: {i}] = {s}",
        "{w}[{w} > 3] = {s}", "{w}[[0, {risky}]] = {s}", "np.add.at({w}, [0, 0, {i}], 1)", "{w}[{i}] += 1",
        "np.minimum({e}, 5, out={w})", "grid[{i}, {i}] = {s}", "{w}[:2] = +{w}[: {i}]", "a[0], b[{i}] = b[1], {s}",
    ],
    "write": [
        "state.count = ({m} + 1) % 7", "total = ({m} + 3) % 7", "table['hits'] += 1", "table['last'] = {s}",
        "state.last = {s}", "state.log.append({s})", "history.append({m})", "state.log.append({w}.copy())",
        "state.slots[{slot}] = {m}", "{x}[{i}] = float({s})", "{x}[{risky}] = 1.0", "{x}.add_(ds.ones([4], 'float64'))",
        "state.tensor = ({x} + 1) % 7", "state.last = {w}", "state.array = {w}", "history.append({x} * 1)",
        "history.append({w})", "state.log.append(row)", "row.append({m})", "table['last'] = {w}",
    ],
    "local": [
        "p = {w}", "p = {e}", "t = {s}", "t = (t + {s}) % 7", "k = {m} % 4", "z = ({x} + z) % 7",
        "y = y + state.weight * float({s})", "y = y + state.weight[{risky}]",
    ],
    "output": ["print('at', {s})", "print({m}, {w})", 'print(f"{{{s}:.1f}}", t)', "print({x}.tolist())"],
    "host": [
        "host_call(look)", "host_call(look, {s}, {w})", "host_call(look, {x})", "host_call(bump, {outside})",
        "host_call(tick, state)", "host_call(spend)", "host_call(shift, state)", "host_call(note, state)",
        "host_call(flip, state)",
        "t = float(host_call(fussy, {s}, returns=SCALAR))",
    ],
    "outside": ["a", "b", "grid[2]", "a[::-1]", "own"],
    "slot": ["0", "1", "-1", "int(n[0])"],
    "draw": [
        "t = float(state.rng.integers(7))", "k = state.python_rng.randrange(4)", "{w}[:] = state.rng.permutation(4)",
        "t = float(state.rng.random() > 0.5)", "state.rng.shuffle({w})", "k = int(state.rng.integers({k})) % 4",
    ],
    "result": ["t", "{w}", "{s}, k", "None", "y"],
    "failure": ["raise {error}", "raise {error}", "assert {c}, 'no'"],
}  # fmt: skip
_SIMPLE = ["store"] * 4 + ["write"] * 4 + ["local"] * 3 + ["output", "host", "host", "draw"]


class _Writer:
    def __init__(self, seed, size):
        self.random, self.left, self.counters = random.Random(seed), size, []
        # A program has only some kinds of statement: one without prints, say, takes other ways through the converter.
        kinds = self.random.sample(sorted(set(_SIMPLE)), self.random.randint(2, 6))
        self.kinds = [each for each in _SIMPLE if each in kinds]

    def __getitem__(self, field):
        if field == "i":
            return self.random.choice(["0", "1", "3", "k", *(f"{counter} % 4" for counter in self.counters)])
        return self.random.choice(_TEMPLATES[field]).format_map(self)

    def chance(self, probability):
        return self.random.random() < probability

    def block(self, exits, most=2):
        """`exits` are the statements that may leave it."""
        lines = self.statement(exits)
        for _ in range(self.random.randrange(most)):
            lines += self.statement(exits) if self.left > 0 else []
        return [f"    {line}" for line in lines]

    def statement(self, exits):
        self.left -= 1
        if self.left < 0 or self.chance(0.5):
            return [self[self.random.choice(self.kinds)]]
        return self.random.choice([self.branch, self.leave, self.loop, self.attempt, self.attempt, self.scope])(exits)

    def exit(self, exits):
        return "    " + self.random.choice(["{failure}", *exits]).format_map(self)

    def leave(self, exits):
        return [f"if {self['c']}:", *(self.block(exits, 1) if self.chance(0.4) else []), self.exit(exits)]

    def branch(self, exits):
        return [f"if {self['c']}:", *self.block(exits), *(["else:", *self.block(exits)] if self.chance(0.4) else [])]

    def loop(self, exits):
        name = f"i{len(self.counters)}"
        heading = [f"for {name} in range({self.random.choice(['2', 'n[0]', 'n[0]', 'k, 4'])}):"]
        if self.chance(0.25):
            heading = [f"{name} = 0", f"while {name} < 3 and {self['c']}:", f"    {name} += 1"]
        self.counters.append(name)
        body = self.block([*exits, "break", "continue"], 3)
        self.counters.pop()
        return [*heading, *body, *(["else:", *self.block(exits, 1)] if self.chance(0.15) else [])]

    def risky_block(self, exits):
        lines = self.block(exits)
        if self.chance(0.6):
            risk = self.random.choice(["{w}[{risky}] = 3", "t = limited({s}, {w})", "if {c}: {failure}"])
            lines.insert(self.random.choice([0, len(lines)]), "    " + risk.format_map(self))
        return lines

    def attempt(self, exits):
        lines, clauses = ["try:", *self.risky_block(exits)], self.random.choice([0, 1, 1, 1, 2])
        for _ in range(clauses):
            is_named = self.chance(0.2)
            lines += [f"except {self['caught']}{' as error' * is_named}:"]
            lines += ["    print(isinstance(error, LookupError))"] * is_named + self.block(exits, 1)
            lines += [self.exit([*exits, "raise", "raise", "raise"])] if self.chance(0.4) else []
        lines += ["else:", *self.block(exits, 1)] if clauses and self.chance(0.25) else []
        return lines + (["finally:", *self.block([], 1)] if not clauses or self.chance(0.3) else [])

    def scope(self, exits):
        return [f"with {self['manager']}:", *self.risky_block(exits)]


def program_from(seed, size=4):
    writer = _Writer(seed, size)
    body = []
    while writer.left > 0:
        body += writer.block(["return {result}"])
    start = {"own": "a + 1", "p": writer.random.choice(["b", "a * 1"]), "z": "x * 1", "y": "state.weight * 1"}
    start |= {"t": "1.0", "k": "2", "row": "[]"}
    used = [name for name in start if re.search(rf"\b{name}\b", "\n".join(body))]
    lines = ["global total", *(f"{name} = {start[name]}" for name in used)]
    ending = f"    return [{', '.join(used)}]"
    return "\n".join(["def main(a, b, x, n, state):", *(f"    {line}" for line in lines), *body, ending]) + "\n"


class State:
    def __init__(self, rng):
        self.count, self.depth, self.last, self.log, self.slots = 1, 0, None, [], [0, 0, 0]
        self.array = rng.integers(7, size=4).astype(float)
        self.tensor = ds.to_tensor(rng.integers(7, size=4).astype(float))
        self.weight = ds.to_tensor(np.arange(4.0), stop_gradient=False)
        self.rng, self.python_rng = rng, random.Random(int(rng.integers(99)))


_LAYOUTS = [
    lambda memory: (memory[:4], memory[4:8]),
    lambda memory: (memory[:4], memory[4:8]),
    lambda memory: (memory[:8:2], memory[:-5:-1]),
    lambda memory: (memory[:4], memory[2:6]),
    lambda memory: (memory[1:9:2], memory[5:1:-1]),
    lambda memory: (memory[:4],) * 2,
]


class _World:
    """All that one call can touch, and the events that it has caused. It is that call's standard output."""

    def __init__(self, namespace, seed, n):
        rng = np.random.default_rng([seed, n])
        self.namespace, self.events = namespace, []
        self.memory, grid = rng.integers(7, size=12).astype(float), rng.integers(7, size=(4, 4)).astype(float)
        self.x, self.state = ds.to_tensor(rng.integers(7, size=4).astype(float)), State(rng)
        self.arguments = (*_LAYOUTS[seed % len(_LAYOUTS)](self.memory), self.x, np.array([n]), self.state)
        self.arrays = {"memory": self.memory, "grid": grid, "array": self.state.array}
        self.first_tensor = self.state.tensor
        namespace.update(total=2, grid=grid, table={"hits": 0, "last": 0.0}, history=[])

    def described(self, value):
        if isinstance(value, (list, tuple, dict)):
            items = value.items() if isinstance(value, dict) else value
            return type(value).__name__, *map(self.described, items)
        if isinstance(value, ds.Tensor):
            return "tensor", str(value.dtype), value.tolist()
        if isinstance(value, np.ndarray):
            shared = [name for name, array in self.arrays.items() if np.shares_memory(value, array)]
            return "array", value.dtype.name, value.tolist(), shared
        return type(value).__name__, value

    def snapshot(self):
        state = vars(self.state) | {"rng": self.state.rng.bit_generator.state["state"]["state"]}
        state["python_rng"] = hash(self.state.python_rng.getstate()[1])
        outside = {name: self.namespace[name] for name in ("total", "table", "history")}
        found = state | outside | {"x": self.x, "first tensor": self.first_tensor}
        return {name: self.described(value) for name, value in found.items()} | {
            f"elements of {name}": array.tolist() for name, array in self.arrays.items()
        }

    def watch(self, name, given):
        self.events.append({"event": name, "given": self.described(given), **self.snapshot()})

    def write(self, text):
        if self.events and "printed" in self.events[-1]:
            text = self.events.pop()["printed"] + text
        self.events.append({"printed": text})

    def flush(self):
        pass

    def history_of(self, function):
        result, self.error = None, None
        with contextlib.redirect_stdout(self), warnings.catch_warnings(action="error"):
            try:
                result = function(*self.arguments)
            except Exception as error:
                self.error = error
        for each in result if isinstance(result, list) else [result]:
            if isinstance(each, ds.Tensor) and not each.stop_gradient:
                each.sum().backward()
        is_own = type(self.error).__name__ in ("Stop", "KeyError", "AssertionError")
        error = type(self.error).__name__, self.described(self.error.args) if is_own else None
        ending = {"error": error, "result": self.described(result), "gradient": self.described(self.state.weight.grad)}
        return [*self.events, ending | self.snapshot()]


@functools.cache
def _namespace():
    """One for all programs, so that its functions are transformed once."""
    names = {"ds": ds, "contextlib": contextlib, "sys": sys, "host_call": ds.jit.host_call}
    return plain.function_from(_PRELUDE, "look", SCALAR=ds.static.InputSpec([], "float64"), **names).__globals__


def load(source):
    return types.FunctionType(plain.function_from(source, "main").__code__, _namespace())


def _difference(expected, found):
    for position, (wanted, event) in enumerate(zip(expected, found, strict=False)):
        if key := next((key for key in wanted if wanted[key] != event.get(key)), None):
            return f"event {position + 1} of {len(expected)}: {key}: {wanted[key]} became {event.get(key, event)}"
    return None


def check(source, executor):
    function, seed, reruns = load(source), len(source), 0
    converted = ds.to_static(function, backend=executor, full_graph=True)
    for n in (0, 5, 2, 3):
        expected = (eager := _World(function.__globals__, seed, n)).history_of(function)
        with recording_reruns() as failures:
            found = (world := _World(function.__globals__, seed, n)).history_of(converted)
        reruns += len(failures)
        if isinstance(world.error, ds.ConversionError) and not world.error.problem.startswith("Tracing raised"):
            return Verdict("refused", re.sub(r"`.*?`|\d+", "_", world.error.problem), reruns)
        if failures and eager.error is None and "as error" not in source:  # Only a rerun has an error's own words.
            return Verdict("different", f"n = {n}: only the program raised {failures[0]!r}", reruns)
        if difference := _difference(expected, found):
            return Verdict("different", f"n = {n}, {difference} ({world.error!r})", reruns)
    return Verdict("equal", "", reruns)
