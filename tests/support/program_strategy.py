"""Whole Python programs, as source, that mix control flow, jumps, aliases, containers, callees and writes.

A program defines `main(x, y, n, state)`: `x` and `y` are float64 vectors of three elements, `n` is an
integer tensor from 0 to 3, and `state` is an outside object. Every loop is counted, so it ends.
Every element stays within [-1, 1] and every integer within [0, 7), so nothing overflows.
"""

import random
import re
from typing import NamedTuple

from hypothesis import strategies as st

# What each variable starts as. A program sets only those that it mentions.
INITIAL = {
    "a": "x * 0.9",
    "b": "ds.tanh(y)",
    "c": "ds.full([3], 0.25, 'float64')",
    "grid": "ds.stack([x, y])",
    "tape": "x[:1] * 0.5",  # Changes its length.
    "i": "1",
    "j": "2",
    "rate": "0",  # An int or a float.
    "mixed": "0.0",  # A number or a tensor.
    "flag": "False",
    "maybe": "None",  # None or a tensor.
    "items": "[y * 0.5]",
    "empty": "[]",
    "other": "[x * 0.25]",  # May become the same list as `items`.
    "counts": "[1]",
    "pairs": "[]",
    "table": "{'p': x * 0.5, 'q': 3}",
}
FEATURES = [
    *("numbers", "mixed", "maybe", "tape"),
    *("lists", "list_aliases", "counts", "pairs", "table", "state", "log"),
    *("aliases", "views", "writes"),
    *("prints", "raises", "callees"),
]
# What a feature is most likely to go wrong with.
COMPANIONS = {"writes": ["aliases", "views"], "aliases": ["writes", "lists"], "list_aliases": ["lists"]}


class Scope(NamedTuple):
    depth: int = 0
    in_loop: bool = False
    may_return: bool = True
    in_callee: bool = False
    counters: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()


def indented(lines):
    return [f"    {line}" for line in lines]


def mentioned(lines):
    words = set(re.findall(r"(?<![.'\w])\w+", "\n".join(lines)))
    return [name for name in INITIAL if name in words]


class Writer:
    """Each program draws on a few features only, so that they meet one another often."""

    def __init__(self, rng, size):
        self.rng = rng
        chosen = rng.sample(FEATURES, rng.randint(1, 3))
        self.features = {*chosen, *(rng.choice(COMPANIONS[each]) for each in chosen if each in COMPANIONS)}
        self.vectors = rng.choice(["a", "ab", "ab", "ac", "abc"])
        self.budget = rng.randint(size // 2, size)
        self.mixed_index = rng.choice(["", "[0]"])  # A number takes the tensor's shape, so there must be just one.
        self.names = 0
        self.callees, self.definitions = [], []

    def pick(self, *options, **by_feature):
        """One of the options, or of the lists named after this program's features. A function is called."""
        extra = [each for feature, more in by_feature.items() if feature in self.features for each in more]
        chosen = self.rng.choice(extra if extra and (not options or self.rng.random() < 0.55) else options)
        return chosen() if callable(chosen) else chosen

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    # Expressions

    def variable(self):
        return self.rng.choice(self.vectors)

    def held(self, scope):
        """A vector that already exists, so that assigning it makes an alias."""
        return self.pick(
            *self.vectors * 2,
            *scope.rows * 2,
            "x",
            "y",
            lists=["items[-1]", "items[0]", lambda: f"items[{self.integer(scope)} % len(items)]"],
            list_aliases=["other[-1]"],
            pairs=["(pairs[-1][1] if pairs else x)"],
            table=["table['p']"],
            state=["state.vector", "state.weight", "state.buffer"],
            views=["grid[0]", lambda: f"grid[{self.integer(scope)} % 2]", lambda: f"{self.variable()}[::-1]"],
        )

    def vector(self, scope):
        """A new vector."""
        first, second = self.held(scope), self.held(scope)
        return self.pick(
            f"{first} * {second}",
            f"({first} - {second}) * 0.5",
            f"ds.tanh({first} + 0.3)",
            f"-{first}",
            lambda: f"(-{first} if {self.condition(scope)} else {second} * 0.5)",
            lambda: f"ds.tanh({first} * {self.integer(scope)} - 0.2)",
            numbers=[f"ds.tanh({first} + rate)"],
            mixed=[f"ds.tanh({first} + mixed)"],
            maybe=[f"(-{first} if maybe is None else maybe * {first})"],
            lists=["ds.mean(ds.stack(items), axis=0)", f"ds.tanh(sum(empty, {first}))"],
            tape=[f"{first} * ds.mean(tape)"],
            views=[f"{first}.detach() * {second}", "ds.mean(grid, axis=0)"],
        )

    def stored(self, scope):
        return self.pick(lambda: self.vector(scope), aliases=[lambda: self.held(scope)])

    def integer(self, scope):
        return self.pick(
            "1",
            "2",
            "int(n)",
            *scope.counters * 2,
            numbers=["i", "j"],
            lists=["len(items)", "len(empty)"],
            counts=["counts[-1]", "len(counts)", "sum(counts)"],
            table=["table['q']"],
            state=["state.count", "calls"],
            tape=["tape.shape[0]"],
        )

    def condition(self, scope):
        """The thresholds are odd numbers, so that rounding cannot decide a comparison."""
        if self.rng.random() < 0.2:
            form = self.rng.choice(["({} and {})", "({} or {})", "(not {} and {})", "not ({} or {})"])
            return form.format(self.condition(scope), self.condition(scope))
        threshold = self.rng.choice([-0.2137, 0.0137, 0.1931])
        return self.pick(
            lambda: f"{self.held(scope)}[{self.rng.randrange(3)}] > {threshold}",
            lambda: f"ds.sum({self.held(scope)}) < {threshold}",
            lambda: f"float({self.held(scope)}[0]) < {threshold}",
            lambda: f"n > {self.rng.randrange(3)}",
            lambda: f"{self.integer(scope)} % 2 == {self.rng.randrange(2)}",
            numbers=["flag", "i < j", "rate > 0.4137", "0 < i < 4"],
            maybe=["maybe is None", "(maybe is not None and maybe[0] > 0.0137)"],
            lists=["len(items) > 1", "empty"],
            counts=["2 in counts", "any(each > 1 for each in counts)"],
            pairs=["pairs", "all(number < 2 for number, _ in pairs)"],
        )

    # Statements

    def simple(self, scope):
        target, other = self.variable(), self.variable()
        vector, stored, held = self.vector(scope), self.stored(scope), self.held(scope)
        integer, condition = self.integer(scope), self.condition(scope)
        source = self.rng.choice(["items", "empty"])
        callees = [] if scope.in_callee else [lambda: f"{target} = {self.callee()}({held})"] * 3
        writable = self.pick(target, state=["state.buffer"], lists=["items[-1]"], table=["table['p']"], views=["grid"])
        return self.pick(
            f"{target} = {vector}",
            f"{target} = {target} * {held}",
            f"{target} *= {held}",
            numbers=[
                f"i = (i + {integer}) % 7",
                f"j = (j * 3 - {integer}) // 2 % 7",
                "i, j = j, i",
                f"rate = rate / 2 + {integer} % 2",
                f"rate = float({held}[1])",
                f"flag = bool({condition})",
                f"i = (i or {integer}) % 7",
                f"j = (flag + max(i, {integer})) % 7",
            ],
            mixed=[f"mixed = (mixed + {held}{self.mixed_index}) * 0.5"] * 2 + ["mixed = 1"],
            maybe=[
                f"maybe = {stored}",
                "maybe = None",
                f"maybe = {stored} if {condition} else None",
                f"if maybe is not None:\n    {target} = maybe * {target}",
            ],
            lists=[
                f"{source}.append({stored})",
                f"{source}.append({stored})",
                f"if len(items) > 1:\n    {target} = items.pop({self.rng.choice(['', '', '0'])})",
                f"if empty:\n    {target} = empty.pop()",
                f"items[{self.rng.choice(['0', '-1', f'{integer} % len(items)'])}] = {stored}",
                f"items = [each * {held} for each in items]",
                "empty = [-each for each in items if each[0] > 0.0137]",
                f"items = items[-2:] + [{stored}]",
                f"del {self.rng.choice(['items[1:2]', 'empty[:1]'])}",
            ],
            list_aliases=[
                "other = items",
                "items, other = other, items",
                "other = list(items)",
                f"other.append({stored})",
                f"other += [{held}, {vector}]",
                f"other.insert(0, {stored})",
            ],
            pairs=[
                f"pairs.append(({integer} % 7, {stored}))",
                f"if pairs:\n    i, {target} = pairs.pop()",
            ],
            counts=[f"counts.append({integer} % 7)", "if len(counts) > 1:\n    counts.pop()", "counts[0] = int(n)"],
            table=[
                f"table['p'] = {stored}",
                f"table['q'] = (table['q'] + {integer}) % 7",
                f"table = {{'p': {stored}, 'q': {integer} % 7}}",
                f"table.update(p={stored})",
            ],
            state=[
                f"state.vector = {stored}",
                f"state.count = (state.count + {integer}) % 7",
                f"calls = (calls + {integer}) % 7",
                f"state.buffer[{integer} % 3] = float({held}[0])",
            ],
            log=[
                f"state.log.append({stored})",
                f"state.log.append({integer})",
                f"{target} = {target} / (len(state.log) + 1)",
            ],
            aliases=[
                f"{target} = {held}",
                f"{target}, {other} = {other}, {target}",
                f"{target} = {held} if {condition} else {other}",
            ],
            views=[
                f"{target} = grid[{integer} % 2]",
                f"{target} = {other}.reshape([3, 1])[:, 0]",
                f"grid[{integer} % 2] = {vector}",
                f"grid[0][1] = {held}[2]",
                f"grid = grid * {held}",
            ],
            writes=[
                f"{writable}[{integer} % 2] = {held}[0]",
                f"{writable}[1:] = 0.125",
                f"{writable}[:] = {vector}",
                f"{writable}.multiply_({vector})",
                f"{target}[{integer} % 3] *= -0.5",
                f"with ds.no_grad():\n    {writable}[0] = 0.375",
            ],
            tape=[f"tape = ds.concat([tape, {held}[:2]])[-5:]", "tape = ds.tanh(tape[::2] + 0.1)"],
            prints=[
                f"print('{self.fresh('p')}', {integer})",
                f'print(f"{self.fresh("p")} {{ds.sum({held})}}", bool({condition}))',
            ],
            raises=[
                f"if {condition}:\n    raise {self.rng.choice(['ValueError', 'KeyError'])}('stop')",
                f"assert {condition}",
                f"{target} = {target} * {held}[{integer} + 1]",
                f"{target} = {target} * (1 / ({integer} % 3))",
            ],
            callees=callees,
        ).split("\n")

    def callee(self):
        if self.callees and self.rng.random() < 0.5:
            return self.rng.choice(self.callees)
        name, scope = self.fresh("helper"), Scope(depth=1, in_callee=True, rows=("given",))
        body = [*self.block(scope), f"return {self.stored(scope)}"]
        shared = [f"nonlocal {', '.join(names)}"] if (names := mentioned(body)) else []
        self.definitions += [f"def {name}(given):", *indented([*self.declarations(), *shared, *body])]
        self.callees.append(name)
        return name

    def declarations(self):
        return ["global calls"] if "state" in self.features else []

    def jumps(self, scope):
        returns = [lambda: f"return {self.stored(scope) if scope.in_callee else self.result(scope)}"]
        return ["break", "continue"] * scope.in_loop + returns * scope.may_return

    def result(self, scope):
        return self.pick("RESULT", "RESULT", "RESULT", lambda: self.vector(scope), maybe=["maybe"])

    def arm(self, scope):
        jumps = self.jumps(scope)
        if not jumps or self.rng.random() < 0.6:
            return indented(self.block(scope))
        return indented([*(self.block(scope) if self.rng.random() < 0.5 else []), self.pick(*jumps)])

    def branch(self, scope):
        lines = [f"if {self.condition(scope)}:", *self.arm(scope)]
        if self.rng.random() < 0.15:
            lines += [f"elif {self.condition(scope)}:", *self.arm(scope)]
        return [*lines, "else:", *self.arm(scope)] if self.rng.random() < 0.35 else lines

    def loop(self, scope):
        k, row = self.fresh("k"), self.fresh("row")
        head = self.pick(
            f"for {k} in range(n):",
            f"for {k} in range(2):",
            lambda: f"for {k} in range({self.integer(scope)} % 3, 0, -1):",
            lambda: f"{k} = 0\nwhile {k} < 3 and {self.condition(scope)}:\n    {k} += 1",
            f"{k} = 0\nwhile {k} < n:\n    {k} += 1",
            f"{k} = 0\nwhile True:\n    {k} += 1\n    if {k} > n:\n        break",
            lists=[
                f"for {row} in items[:3]:",
                f"for {row} in reversed(empty[-2:]):",
                f"for {k}, {row} in enumerate(items):\n    if {k} > 2:\n        break",
            ],
            views=[f"for {row} in grid:", f"for {k}, {row} in zip(range(n), grid):"],
        )
        inner = scope._replace(
            in_loop=True, counters=scope.counters + (k,) * (k in head), rows=scope.rows + (row,) * (row in head)
        )
        lines = [*head.split("\n"), *indented(self.block(inner))]
        return [*lines, "else:", *self.arm(scope)] if self.rng.random() < 0.15 else lines

    def guarded(self, scope):
        cleanup = self.block(scope._replace(in_loop=False, may_return=False))
        body = self.arm(scope)
        if self.rng.random() < 0.3:
            body = [*indented([f"if {self.condition(scope)}:", "    raise KeyError('inner')"]), *body]
        return ["try:", *body, "finally:", *indented(cleanup)]

    def statement(self, scope):
        self.budget -= 1
        if self.budget <= 0 or scope.depth >= 3 or self.rng.random() < (0.3, 0.45, 0.65)[scope.depth]:
            return self.simple(scope)
        kinds, weights = [self.branch, self.loop, self.guarded], [8, 4 if scope.in_loop else 8, 1]
        return self.rng.choices(kinds, weights)[0](scope._replace(depth=scope.depth + 1))

    def block(self, scope):
        lines = self.statement(scope)
        while self.budget > 0 and (not scope.depth or self.rng.random() < 0.5):
            lines += self.statement(scope)
        return lines

    def program(self):
        body = [*self.block(Scope()), "return RESULT"]
        lines = [*self.definitions, *body]
        names = mentioned(lines) or ["a"]
        returned = [name for name in names if self.rng.random() < 0.8] or names
        lines = [*self.declarations(), *(f"{name} = {INITIAL[name]}" for name in names), *lines]
        source = "\n".join(["def main(x, y, n, state):", *indented(lines), ""])
        return source.replace("RESULT", f"({', '.join(returned)},)")


def program_from(seed, size=6):
    """`size` is about the most statements that it has."""
    return Writer(random.Random(seed), size).program()


def programs(size=6):
    """One seed is drawn, since a draw for every choice would cost more than running the program."""
    return st.integers(0, 2**48).map(lambda seed: program_from(seed, size))
