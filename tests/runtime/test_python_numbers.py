"""Python's operators, built-in functions and `math` on traced numbers, against Python's own on edge values."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.number import limit_behind
from dy2static.jit.concrete_program import ProgramFailed

inf, nan = math.inf, math.nan
FLOATS = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -3.0, 5.0, 12.0, 27.0, 125.0, 1000.0, 800.0, -800.0, 1e-320, 1e-200]
FLOATS += [2.0**53, 2.0**63, -(2.0**63), 1e200, -1e308, inf, -inf, nan]
INTS = [0, 1, -1, 2, -3, 10, 63, 64, 1000, 2**53 + 1, -(2**53) - 1, 1_700_000_000_000_000_001, 2**63 - 1, -(2**63)]
EDGES = {"f": FLOATS, "i": INTS, "b": [False, True], "s": [0, 1, -1, 2, 5, 20, 21, 62, 63, 70], "t": [0.0, 1e-3, -1.0]}
EDGES["m"] = [0.0, -0.0, 1.0, 1e16, -1e16, inf, nan]

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod, divmod]
UNARY = [operator.neg, operator.pos, operator.not_, abs, bool, int, float, round, math.floor, math.ceil, math.trunc]


def of_math(names):
    return [getattr(math, name) for name in names.split()]


# The functions whose results are Python's to the last bit, by the kinds of their arguments.
EXACT = {
    "f": [*UNARY, *of_math("sqrt log fabs degrees radians isnan isinf isfinite frexp modf ulp")],
    "i": [*UNARY, operator.invert, operator.index, *of_math("sqrt log isqrt")],
    "b": [operator.neg, abs, int, round],
    "s": [math.factorial],
    "ff": [*COMPARISONS, *ARITHMETIC, min, max, *of_math("log copysign fmod isclose remainder nextafter")],
    "ii": [*COMPARISONS, *ARITHMETIC, min, max, operator.and_, operator.or_, operator.xor, *of_math("log gcd lcm")],
    "if": [*COMPARISONS, *ARITHMETIC, min, max],
    "fi": [*COMPARISONS, operator.truediv, max],
    "bb": [operator.add, operator.and_, operator.is_, operator.truediv, max],
    "bf": [operator.lt, operator.mul, max],
    "is": [operator.lshift, operator.rshift, pow, round],
    "fs": [math.ldexp, round],
    "ss": of_math("comb perm"),
    "sss": [pow],
    "mmm": [
        lambda *items: math.fsum(items),
        lambda *items: math.prod(items),
        lambda *items: max(items),
        lambda *items: min(*items, 0),
    ],
    "mmt": [lambda a, b, c: math.isclose(a, b, rel_tol=c), lambda a, b, c: math.isclose(a, b, abs_tol=c)],
}
EXACT["f"] += [lambda x: x > 2**53 + 1, lambda x: x == 2**63 - 1, lambda x: x < 10**400, lambda x: x.is_integer()]
EXACT["i"] += [lambda n: n > 1.7e18, lambda n: n < 10**30, lambda n: n / 1000, lambda n: n >> 70, lambda n: n < inf]
ROUNDED = {
    "f": of_math("""exp exp2 expm1 log1p log2 log10 cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh
        erf erfc gamma lgamma"""),
    "ff": [pow, *of_math("pow hypot atan2")],
    "fs": [pow],
    "mmm": [math.hypot, lambda *items: sum(items[1:]), lambda a, b, c: math.dist((a, b), (c, 1))],
}
CASES = [
    pytest.param(function, kinds, tolerance, id=f"{function.__name__.strip('<>')}-{kinds}")
    for table, tolerance in ((EXACT, 0), (ROUNDED, 1e-12))
    for kinds, functions in table.items()
    for function in functions
]


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, ValueError) as error:
        return error


def is_same(found, expected, tolerance):
    if isinstance(expected, tuple) and isinstance(found, tuple):
        return all(is_same(*pair, tolerance) for pair in zip(found, expected, strict=True))
    if isinstance(expected, Exception) or type(found) is not type(expected):
        return type(found) is type(expected)
    return repr(found) == repr(expected) or (bool(expected) and math.isclose(found, expected, rel_tol=tolerance))


def is_beyond_a_program(expected, numbers):
    if isinstance(expected, tuple):
        return any(is_beyond_a_program(each, numbers) for each in expected)
    is_negative_power = {*map(type, numbers)} == {int} and numbers[-1] < 0
    is_huge = type(expected) is int and not -(2**63) <= expected < 2**63
    return is_huge or isinstance(expected, (complex, ArithmeticError)) or is_negative_power


def program_of(function, backend, monkeypatch):
    """It raises the program's own error, where a call would ask Python again."""

    def stop(self):
        raise

    monkeypatch.setattr(ProgramFailed, "__init__", stop)
    return ds.to_static(lambda *arrays: function(*[each.item() for each in arrays]), backend=backend, full_graph=True)


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.heavy)])
@pytest.mark.parametrize(("function", "kinds", "tolerance"), CASES)
def test_edge_values(function, kinds, tolerance, backend, monkeypatch):
    program, wrong = program_of(function, backend, monkeypatch), []
    points = list(itertools.product(*map(EDGES.get, kinds)))
    for numbers in points if backend == "native" or len(points) < 26 else random.Random(0).sample(points, 25):
        expected, found = outcome(function, *numbers), outcome(program, *map(np.array, numbers))
        gave_up = isinstance(found, Exception) and limit_behind(found)
        if not (is_same(found, expected, tolerance) or (gave_up and is_beyond_a_program(expected, numbers))):
            wrong.append((numbers, found, expected))
    assert not wrong


def test_the_table_has_every_function_of_math():
    tried = {case.values[0] for case in CASES} | {math.fsum, math.prod, math.dist}
    newer = {"sumprod", "fma", "fmax", "fmin", "isnormal", "issubnormal", "signbit"}
    assert {name for name, each in vars(math).items() if callable(each) and each not in tried} <= {"__loader__", *newer}


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.heavy)])
def test_whole_results_are_whole(backend):
    def digits(n, base):
        n, base = int(n), int(base)
        return math.log10(n), math.log2(n), math.log(n, base), math.log(n) / math.log(base)

    converted = ds.to_static(digits, backend=backend, full_graph=True)
    for base, place in ((10, 0), (2, 1), (3, 2), (5, 2), (6, 2), (7, 2)):
        for n in itertools.takewhile(lambda n: n < 2**63, (base**power for power in itertools.count())):
            found, expected = converted(np.array(n), np.array(base)), digits(n, base)
            assert (found[place], found[2:]) == (expected[place], expected[2:])

    def others(x):
        return math.hypot(x[0], x[1]), math.cbrt(x[2]), math.gamma(x[0]), math.exp2(x[1]), math.lgamma(x[3])

    x = np.array([5.0, 12.0, 64.0, 2.0])
    assert ds.to_static(others, backend=backend, full_graph=True)(x) == (13, 4, 24, 4096, 0)


def test_large_integers_are_divided_with_one_rounding():
    generator, divide = random.Random(1), ds.to_static(lambda x: int(x[0]) / int(x[1]), backend="numpy")
    for _ in range(25):
        a, b = generator.getrandbits(63), -generator.getrandbits(generator.randrange(2, 64)) or 3
        assert divide(np.array([a, b])) == a / b


def test_what_a_program_cannot_hold_is_left_to_python():
    def beyond(x):
        n = int(x[0])
        return n**30, 2**-n, (1.0 - n) ** 0.5, math.factorial(n)

    converted = ds.to_static(beyond, backend="numpy", full_graph=True)
    for n in (0, 25):
        assert repr(converted(ds.to_tensor([n]))) == repr(beyond(ds.to_tensor([n])))


def test_an_overflow_after_output_is_refused_at_its_line(capsys):
    def grow(x):
        print("once")
        return int(x[0]) ** 30

    with pytest.raises(ds.ConversionError, match="64 bits") as caught:
        ds.to_static(grow, backend="numpy")(ds.to_tensor([25]))
    assert (caught.value.at.line, capsys.readouterr().out) == (grow.__code__.co_firstlineno + 2, "once\n")


@pytest.mark.parametrize("size", [lambda n: n * n * n * n, lambda n: n**4, lambda n: (n << 46) + (n << 46)])
def test_arithmetic_on_unknown_sizes_does_not_wrap_round(size, tmp_path):
    def scaled(x):
        return x.sum() / float(size(x.shape[0]))

    spec, large = [ds.static.InputSpec([None], "float64")], ds.ones([100_000], "float64")
    assert ds.to_static(scaled, spec, backend="numpy")(large).item() == scaled(large).item()
    ds.jit.save(scaled, tmp_path / "model", spec)
    with pytest.raises(OverflowError):
        ds.jit.load(tmp_path / "model")(large)


@pytest.mark.filterwarnings("ignore")
def test_a_tensor_is_not_rounded_like_a_number():
    with pytest.raises(TypeError, match="__round__"):
        ds.to_static(lambda x: round(x.sum()), backend="numpy")(ds.ones([2]))


def test_a_brief_loop_that_outgrows_64_bits_has_done_nothing_yet(monkeypatch):
    def factorials(x, found):
        product = 1
        for i in range(1, int(x[0])):
            product *= i
            found.append(product)

    monkeypatch.setattr("dy2static.executor.interpreter.SECONDS_BETWEEN_TURNS", 1e6)
    found = []
    with pytest.warns(UserWarning, match="64 bits"):
        ds.to_static(factorials, backend="numpy")(np.array([30.0]), found)
    assert found == [math.factorial(i) for i in range(1, 30)]
