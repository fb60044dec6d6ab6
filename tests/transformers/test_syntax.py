"""Statements and expressions that the transformers rewrite."""

import ast
import dataclasses

import gast
import pytest

import dy2static as ds
from dy2static.runtime.python.calls import conversion_of
from support.eager import compare, converts, inputs, like_eager, on_every_input, outcome, refused, strict


@dataclasses.dataclass
class Clip:
    limit: float


def interpret(x):
    for step in [("scale", 2), Clip(5.0), {"shift": 1, "note": ""}, "negate", None]:
        match step:
            case ("scale", factor):
                x = x * factor
            case Clip(limit=limit) if x.max() > limit:
                x = x.clip(max=limit)
            case {"shift": shift, **rest}:
                x = x + shift * len(rest)
            case "negate" | "flip" if x.sum() < 0:
                x = -x
            case _:
                continue
    match int(x.sum()):
        case 0 | 1:
            return x
        case n if n > 10:
            return x / n
    return x * 3


def settle(x):
    steps: int = 0
    while (size := x.abs().max()) > 1 and steps < 5:
        x, steps = x / 2, steps + 1
    return x, size, steps, [y for v in x if (y := v * 2) > 0][:1], 0 < steps <= 2 < size.item() * 4


def guarded(x):
    trail = []
    try:
        trail.append("try")
        if x.sum() > 10:
            raise OverflowError("large")
        y = x * {"a": 2}["b" if x.ndim == 1 else "a"]
    except KeyError as error:
        y = x + len(error.args)
    except OverflowError:
        y = x * 0
    else:
        trail.append("else")
    finally:
        trail.append("finally")
    return y, trail


FUNCTIONS = pytest.mark.parametrize("function", [interpret, settle, guarded])


@FUNCTIONS
def test_statements_on_each_executor(function, executor):
    compare(on_every_input(function), lambda each: strict(each, backend=executor))


@FUNCTIONS
def test_code_parses_back_to_the_same_tree(function):
    def normal(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant):
                node.kind = None
        return ast.dump(tree)

    (parsed,) = ast.parse(strict(function).code).body
    assert normal(parsed) == normal(gast.gast_to_ast(conversion_of(function).tree))


@like_eager
def test_matching_a_shape_that_varies(jit):
    def pool(x):
        match x.shape:
            case [n]:
                return x / n
            case [rows, *_]:
                return x.sum(0) / rows

    converted = jit(pool, input_spec=[ds.static.InputSpec([None])])
    yield converted(ds.ones([2])), converted(ds.ones([5]))


@converts
def test_matching_the_class_of_a_traced_number(x):
    match x.sum().item():
        case int():
            return x
        case float(total):
            return x * total


@like_eager
def test_super_properties_and_private_names(jit):
    class Base(ds.nn.Layer):
        def __init__(self):
            super().__init__()
            self.__gain = 2.0

        @property
        def gain(self):
            return self.__gain

        @gain.setter
        def gain(self, value):
            self.__gain = min(value, 5.0)

        @staticmethod
        def centred(x):
            return x - x.mean()

        def forward(self, x):
            return self.centred(x) * self.gain

    class Child(Base):
        __gain = 10.0

        def __boost(self, __by):
            def inner():
                return __by + self.__gain

            return inner()

        def forward(self, x):
            def __twice(v):
                return v * 2

            if x.sum() > 0:
                self.gain += 1
                return super().forward(x) + self.__boost(super().gain)
            return __twice(x)

    layer = jit(Child())
    for x in inputs():
        yield layer(x), layer


@like_eager
def test_assert_and_raise(jit):
    class Diverged(ArithmeticError):
        def __init__(self, step, loss):
            super().__init__(f"step {step}: {loss:.1f}")

    @jit
    def check(x):
        if x.sum() > 10:
            raise Diverged(3, x.sum().item())
        if x.sum() < 0:
            raise ValueError(f"negative: {x.sum().item()}") from KeyError("sum")
        return x

    for x in inputs():
        yield outcome(check, x)


@like_eager
def test_unbound_and_deleted_variables(jit):
    @jit
    def pick(x):
        if x.sum() > 0:
            y = x
        scratch = y * 2
        del y
        return scratch

    for x in inputs():
        yield type(outcome(pick, x))


@converts
def test_unpacking_and_argument_forms(x):
    def combine(a, /, b=2, *rest, scale=1, **more):
        return (a * b + sum(rest)) * scale + sum(more.values())

    (a, b), *others = (x[0], x[1]), x[2], 4
    a, b = (b, a) if a > b else (a, b)
    return combine(a, *others, **{"scale": b, "extra": 1}), [*x, a], {**{"a": a}, "b": b}


@refused("finally")
def test_a_jump_out_of_finally(x):
    for _ in range(2):
        try:
            x = x * 2
        finally:
            break  # noqa: B012
    return x


@converts
def test_matching_what_depends_on_tensors(x):
    match [v for v in x if v > 0]:
        case [only]:
            total = only * 2
        case [first, *between, last]:
            total = first - last + len(between)
        case _:
            total = x[0] * 0
    match (int(x[0]), None if x.sum() > 0 else x):
        case (1 | 9 as n, None):
            return total * n
        case (_, ds.Tensor(ndim=1)):
            return -total
    return total


@converts
def test_a_generator_that_skips_items(x):
    def scaled():
        for factor in range(4):
            if factor % 2:
                continue
            yield x * factor

    return sum(scaled())
