"""`try` and `with` compile. Each function here acts before it fails, so that its call cannot be made again eagerly."""

import contextlib
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds


class Failure(Exception):
    pass


def index_in_a_loop(x, i, state):
    total = 0.0
    for k in range(12):
        try:
            x[k % 3] += 1
            total += x[i[0] + k]
        except IndexError:
            state.misses += 1
            if state.misses > 3:
                break
            continue
        else:
            state.hits += 1
        finally:
            print("tried", k)
    return total


def leaves_a_loop(x, i, state):
    x[0] = 1
    try:
        for k in range(20):
            state.hits += 1
            x[i[0] + k] *= 2
    except LookupError:
        return k
    return -1


def nested(x, i, state):
    print("start")
    try:
        try:
            if x[i[0]] > 1:
                raise Failure("large", x[0])
            ratio = 1 / int(i[0])
        except Failure as error:
            print("inner", error.args)
            raise ValueError("again") from error
        finally:
            state.hits += 1
    except (ValueError, ZeroDivisionError):
        ratio = x[i[0] + 1]
    state.misses = 7
    return ratio


def escapes(x, i, state):
    x[0] = 5
    state.hits = 1
    state.log.append(x[0])
    y = x[i]
    state.hits = 2
    return y


def sizes(x, i, state):
    print("start")
    try:
        return x[: i[0]] + x[:2]
    except ValueError:
        return x


def singular(x, i, state):
    x[0] = i[0]
    for n in (2, 40):
        try:
            x[1] += np.linalg.solve(np.eye(n) * x[0], np.ones(n)).sum()
        except np.linalg.LinAlgError:
            state.misses += 1
    return np.linalg.inv(np.diag(x[:2] - 1))


class Counting:
    def __init__(self, state):
        self.state = state

    def __enter__(self):
        self.state.hits += 1
        return 3

    def __exit__(self, kind, error, traceback):
        self.state.misses += kind is not None
        return kind is not None and issubclass(kind, ArithmeticError)


@contextlib.contextmanager
def announced(name):
    print("enter", name)
    try:
        yield name
    except Failure:
        print("forgiven")
    print("leave", name)


def managers(x, i, state):
    y = 0.0
    with announced("outer") as name, Counting(state) as three:
        y = three // int(i[0])
        if i[0] == 1:
            raise Failure(name)
        with contextlib.suppress(KeyError):
            y = x[i[0]]
    return y


def picky(value):
    if value == 1:
        raise Failure("one")
    if value == 2:
        raise KeyError(2)
    if value == 9:
        raise OSError(5, "nine")


def from_python(x, i, state):
    try:
        state.hits += 1
        ds.jit.host_call(picky, i[0])
        state.hits += 1
    except (Failure, KeyError) as error:
        print(f"{type(error).__name__}: {error}", error.args[0], isinstance(error, Failure))
        if i[0] == 2:
            raise
    finally:
        state.misses += 1


def printed(x, i, state):
    with np.printoptions(precision=2):
        print(x / 3)
        text = f"{x / 7}"
        with contextlib.suppress(IndexError), np.printoptions(precision=4):
            print(x / 3, x[i[0]])
        print(x / 3)
    return text, str(x / 7)


def outcome(function, index, capsys):
    x, state = np.arange(4.0), types.SimpleNamespace(hits=0, misses=0, log=[])
    try:
        result = function(x, np.array([index]), state)
    except Exception as error:
        result = type(error)
    return result, x, vars(state), capsys.readouterr().out


@pytest.mark.parametrize(
    "function", [index_in_a_loop, leaves_a_loop, nested, escapes, sizes, singular, managers, from_python, printed]
)
def test_like_python(function, executor, capsys):
    converted = ds.to_static(function, full_graph=True)
    for index in (0, 1, 2, 3, -4, 9):
        np.testing.assert_equal(outcome(converted, index, capsys), outcome(function, index, capsys))


def retries(x):
    m, total = np.array([[x[0], x[1]], [x[1], x[0]]]), 0.0
    for attempt in range(12):
        try:
            total += np.sin(m).sum()
            return total + np.log(np.diag(np.linalg.cholesky(m))).sum() * attempt
        except np.linalg.LinAlgError:
            m = m + np.eye(2) * x[0] ** 2
    raise Failure


def test_handlers_have_first_and_second_derivatives(executor):
    def slopes(f, x):
        return [(f(x + 1e-5 * e) - f(x - 1e-5 * e)) / 2e-5 for e in np.eye(2)]

    first = ds.value_and_grad(retries)
    second = ds.value_and_grad(lambda x: first(x)[1][0])
    for x in np.array([[2.0, 1.0], [0.9, 3.0]]):
        assert_allclose(first(x)[1], slopes(retries, x), rtol=1e-6, atol=1e-8)
        assert_allclose(second(x)[1], slopes(lambda x: first(x)[1][0], x), rtol=1e-5, atol=1e-7)


@pytest.mark.cpu_only  # Eagerly, a GPU raises a bad index too late for the handler.
def test_tensors_keep_their_gradient_through_a_handler(executor):
    def loss(table, ids):
        print("step")
        try:
            with ds.no_grad():
                scale = table[ids].sum()
            rows = ds.nn.functional.embedding(ids + 1, table) * scale
        except IndexError:
            rows = table * table
        return rows.sum()

    converted = ds.to_static(loss, full_graph=True)
    for ids in ([0, 1], [2, 0], [7, 0]):
        gradients = []
        for function in (loss, converted):
            table = ds.to_tensor(np.arange(6.0).reshape(3, 2), stop_gradient=False)
            function(table, ds.to_tensor(ids)).backward()
            gradients.append(table.grad.numpy())
        assert_allclose(*gradients)


def test_a_handler_that_cannot_be_converted(executor, capsys):
    def quiet(x, i):
        try:
            return x[i[0]]
        except IndexError:
            return len(sorted(str(x)))

    def loud(x, i):
        print("start")
        return quiet(x, i)

    given = np.zeros(2), np.array([5])
    assert ds.to_static(quiet, full_graph=True)(*given) == quiet(*given)
    with pytest.raises(ds.ConversionError):
        ds.to_static(loud, full_graph=True)(*given)
    assert not capsys.readouterr().out


def test_a_handler_reads_the_librarys_own_words(executor):
    def explained(x, i):
        try:
            return str(x[i[0]])
        except IndexError as error:
            return str(error)

    given = np.zeros(2), np.array([5])
    assert ds.to_static(explained, full_graph=True)(*given) == explained(*given)
