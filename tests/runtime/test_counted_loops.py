"""A loop that only a length ends is a `for`. Its iterator is left where Python would leave it."""

import itertools

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, on_every_input, strict, tensor


def steps(x):
    return int(x.sum()) % 7 - 1


def over_a_range(x):
    for i in range(steps(x), 9, 2):
        x = x * 0.5 + i
    return x


def backwards(x):
    i = -9
    for i in range(steps(x), -1, -1):
        x = x * 0.5 + i
    return x, i


def long_and_static(x):
    for i in range(150):
        x = x * 0.9 + i / 100
    return x


def zipped(x):
    for i, (a, b) in enumerate(zip(range(3, steps(x) + 3), reversed(range(4)), strict=False), 2):
        x = x * b + i * a
    return x


def with_a_break_that_python_decides(x, early=False):
    for i in range(steps(x)):
        if early:
            break
        if i % 2:
            continue
        x = x * x.sum().tanh()
    return x


def on_an_iterator_that_is_used_again(x):
    numbers = iter(range(20))
    x = x + next(numbers)
    for a, _ in zip(numbers, range(steps(x)), strict=False):
        x = x * 0.5 + a
    return x, next(numbers)


def with_a_break(x):
    for i in range(steps(x)):
        x = x + i
        if x.sum() > 9:
            break
    return x


def taking_two_items(x):
    numbers = iter(range(steps(x)))
    for a in numbers:
        x = x * 0.5 + a * next(numbers, -3)
    return x


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (over_a_range, "for"),
        (backwards, "for"),
        (long_and_static, "for"),
        (zipped, "for"),
        (with_a_break_that_python_decides, "for"),
        (on_an_iterator_that_is_used_again, "for"),
        (with_a_break, "while"),
        (taking_two_items, "while"),
    ],
)
def test_the_op_and_its_results(function, op):
    compare(on_every_input(function))
    (converted := strict(function))(tensor())
    assert [each.type for each in converted.main_program.body.walk() if each.op.loops] == [op]


def _consumed_by_for(pairs, x):
    for _ in pairs:
        pass


def _consumed_until_a_break(pairs, x):
    for _ in pairs:
        break


def _consumed_by_next(pairs, x):
    for _ in range(6):
        next(pairs, None)


@pytest.mark.parametrize(
    "consume",
    [
        _consumed_by_for,
        _consumed_until_a_break,
        _consumed_by_next,
        lambda pairs, x: list(pairs),
        lambda pairs, x: sum(x * b for _, b in pairs),
    ],
)
@pytest.mark.parametrize("length", [steps, lambda x: 2], ids=["traced", "static"])
def test_zip_drops_an_item_of_each_iterator_before_the_shortest(consume, length):
    def function(x):
        counter, first, last = itertools.count(), iter(range(30)), iter(range(30))
        consume(zip(zip(counter, first, strict=False), range(length(x)), strict=False), x)
        consume(zip(range(length(x)), last, strict=False), x)
        return next(counter), next(first), next(last)

    compare(on_every_input(function))


def strictly(x):
    return sum(a * b for a, b in zip([each for each in x if each > 0], x, strict=True))


def shrinking(x):
    items, seen = [each for each in x if each > -5], 0
    for _ in reversed(items):
        seen += 1
        del items[-2:]
    return seen


def numbered(x):
    for number, _ in enumerate(x, np.int64(5)):  # noqa: B007
        pass
    return number


def sharing(x):
    items = iter(range(int(x[0]) + 4))
    return sum(1 for _ in zip(enumerate(items), items, strict=False))


@pytest.mark.filterwarnings("ignore:A function runs eagerly")
@pytest.mark.parametrize("function", [strictly, shrinking, numbered, sharing])
def test_iterators_end_as_pythons_do(function):
    def outcome(function, x):
        try:
            return type(result := function(np.array(x))), result
        except ValueError:
            return ValueError

    converted = ds.to_static(function, backend="numpy")
    for x in ([1.0, 2.0, 3.0], [1.0, -2.0, 3.0]):
        assert outcome(converted, x) == outcome(function, x)
