"""A function with a line that cannot be compiled runs as pieces, and does just what it did."""

import contextlib
import sys
import tempfile
import time
import warnings
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dy2static as ds
from dy2static.jit import worth
from support.eager import assert_same, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:A function runs eagerly")

X = np.sin(np.arange(40.0))
total = 0.0


def foreign(x=0):
    """No trace gets through it."""
    return zlib.crc32(b"") + x


@pytest.fixture
def every_piece_pays(monkeypatch):
    monkeypatch.setattr(worth, "pays", lambda *_: True)


def outcome(function, *args):
    args = [each.copy() if isinstance(each, np.ndarray) else each for each in args]
    try:
        return snapshot([function(*args), args])
    except Exception as error:
        return snapshot([type(error), args])


def compiled_lines(function, *args):
    found = ds.jit.explain(function, *args)
    first = getattr(function, "dygraph_function", function).__code__.co_firstlineno
    return [each.at.line - first for each in found.pieces if each.is_compiled], found


def jumps(x, limit):
    found = []
    for i in range(len(x)):
        foreign()
        if x[i] < -0.5:
            continue
        x[i] *= 2
        if x[i] > limit + 1:
            return i, found
        if x[i] > limit:
            break
        found.append(foreign(i))
    else:
        i = -i
    return "end", i, found


def maybe_unbound(x, limit):
    foreign()
    for each in x:
        if each > limit:
            last = each
    foreign()
    return last


def unbound_until_the_second_turn(x, limit):
    foreign()
    for i, each in enumerate(x):
        if i > limit:
            x[i] = previous + 1  # noqa: F821
        previous = each  # noqa: F841
    return x.sum()


def handled(x, limit):
    count = 0
    try:
        foreign()
        for i in range(int(limit * 30)):
            count += 1
            x[i] += count
    except IndexError:
        return -count
    finally:
        x[0] = count
    return count


def suppressed(x, limit):
    done = 0
    with tempfile.TemporaryFile(), contextlib.suppress(IndexError):
        for i in range(int(limit * 30)):
            done += x[i]
    return done


def finally_after_break(x, limit):
    count = 0
    for each in x:
        foreign()
        try:
            if each * 2 > limit:
                break
        finally:
            count += 1
    return count


def closures(x, limit):
    scale = 1.0

    def bump(by):
        nonlocal scale
        scale += foreign(by)

    read = lambda: scale * 2  # noqa: E731
    for each in x[:5]:
        scale = scale * 0.5 + each
        bump(limit)
    return read()


def with_a_global(x, limit):
    global total
    total = 0.0
    step: float = foreign(limit)
    for each in x:
        total += each * step
    foreign()
    del step
    return total


def aliases(x, limit):
    view, held = x[::2], {"x": x}
    foreign()
    view += limit
    other = held["x"][1:] if limit > 1 else view
    foreign()
    other[0] = 7
    return other, view.base is x


def reraises(x, limit):
    try:
        foreign(x[int(limit * 30)])
    except IndexError:
        x += 1
        raise
    return x * 2


def recursive(x, limit):
    if len(x) < 2 or x.sum() > limit * 3:
        return x.sum()
    return max(recursive(x[: len(x) // 2], limit), recursive(x[len(x) // 2 :], limit)) + foreign(1)


def sets(x, limit):
    seen = set()
    for each in x:
        seen.add(round(float(each) * limit))
    return sum(k * k for k in seen)


def grows(x, limit):
    kept = []
    for each in x:
        kept.append(str(foreign(each))[:4])
        size = len(kept) + sum(len(word) for word in kept)
    return size * limit


def rare(x, limit):
    log = []
    for i in range(3, 200, 2):
        x[i % 40] += 0.1
        if x[i % 40] > limit + 1.2:
            break
        if i % 25 == 0:
            x[0] += 1
            log.append(foreign(i))
            if limit < 1 and i > 100:
                break
            i += 1
        if i % 3 == 0:
            continue
        x[1] += i
    else:
        log.append("all")
    return i, log


class Base:
    def step(self, x):
        return x + 1


class Child(Base):
    def step(self, x, limit=1):
        self.__count = foreign(1)
        for _ in range(3):
            x = super().step(x) * limit
        return x, self.__count


CASES = [jumps, maybe_unbound, unbound_until_the_second_turn, handled, suppressed, finally_after_break, closures]
CASES += [with_a_global, aliases, reraises, recursive, sets, grows, rare, Child().step]


@pytest.mark.parametrize("function", CASES, ids=lambda each: each.__name__)
def test_pieces_do_what_the_function_does(function, every_piece_pays):
    converted = ds.to_static(function, backend="numpy")
    for limit in (0.5, 1.5, -1.0, 5.0, 0.9, 0.5):
        assert_same(outcome(converted, X, limit), outcome(function, X, limit))
    assert any(part.has_programs for part in converted._fallback.parts())


def smooth(u):
    for _ in range(3):
        for _ in range(20):
            for i in range(1, len(u) - 1):
                u[i] += 0.2 * (u[i - 1] - 2 * u[i] + u[i + 1])
        u[:] = foreign(u)
        for i in range(len(u)):
            u[i] = u[i] * 0.9 + u[i - 1] * 0.1
        foreign()
    return u[0] + 1


def test_inner_loops_are_compiled_from_the_first_call_and_explain_shows_the_cuts():
    converted = ds.to_static(smooth)
    assert_same(outcome(converted, X), outcome(smooth, X))
    assert sorted(part.runs for part in converted._fallback.parts() if part.has_programs) == [3, 3]
    lines, found = compiled_lines(converted, X.copy())
    assert lines == [2, 6]
    cuts = [each.cut for each in found.fallbacks if each.function == "smooth"]
    assert [(cut.at.line - smooth.__code__.co_firstlineno, cut.runs, len(cut.loops)) for cut in cuts] == [
        (5, 3, 1),
        (8, 3, 1),
    ]
    assert all(word in str(found) for word in ("Pieces", "crc32", "left to Python", "ran 3 times"))


def test_full_graph_still_raises_and_the_default_warns_once(monkeypatch):
    with pytest.raises(ds.ConversionError, match="crc32"):
        ds.to_static(smooth, full_graph=True)(X.copy())
    monkeypatch.setattr(ds.jit.tracebacks, "_warned", set())
    converted = ds.to_static(smooth, backend="numpy")
    with warnings.catch_warnings(record=True, action="always") as seen:
        converted(X[:5].copy()), converted(X[:6].copy())
    assert len(seen) == 1


def test_the_callees_of_a_cut_statement_are_compiled():
    def heavy(x):
        return sum(each * each for each in x)

    found = ds.jit.explain(lambda x: foreign(heavy(x)), np.ones(500))
    assert [each.name for each in found.pieces if each.is_compiled][-1].endswith("heavy")


def test_what_is_too_small_to_pay_runs_as_it_was_written_until_it_grows():
    def scaled(x):
        y = np.exp(x) * 2
        return foreign(y)

    converted = ds.to_static(scaled, backend="numpy")
    for _ in range(2):
        assert_allclose(converted(X[:2]), scaled(X[:2]))
    assert not any(part.has_programs for part in converted._fallback.parts())
    assert_allclose(converted(large := np.ones(10**5)), scaled(large))
    assert any(part.has_programs for part in converted._fallback.parts())


def test_a_variable_that_is_never_read_again_keeps_its_object_alive(every_piece_pays):
    def scratch(x):
        foreign()
        folder = tempfile.TemporaryDirectory()
        path = Path(folder.name)
        foreign()
        return path.exists() and x + 1

    with warnings.catch_warnings(action="ignore"):
        assert ds.to_static(scratch)(1) == 2


def test_a_variable_that_a_piece_assigns_lets_go_of_its_object(every_piece_pays):
    def release(x):
        held = Base()
        watch = weakref.ref(held)
        held, x = None, x * 2
        return foreign(watch() is None)

    converted = ds.to_static(release, backend="numpy")
    assert [converted(X) for _ in range(3)] == [1, 1, 1]


def test_a_recursion_goes_as_deep_as_it_did():
    def depth(n):
        return foreign(0) if n == 0 else depth(n - 1) + 1

    assert ds.to_static(depth)(count := sys.getrecursionlimit() * 3 // 4) == count


def test_a_function_that_looks_at_its_variables_sees_them_all():
    def names(x):
        y = foreign(x) * 2
        return sorted(locals())

    assert ds.to_static(names)(1) == ["x", "y"]


def test_tensors_keep_their_gradients_across_a_cut():
    def loss(x):
        for _ in range(3):
            x = ds.tanh(x) * 2
            foreign()
        return x.sum()

    a, b = (ds.to_tensor(X, stop_gradient=False) for _ in range(2))
    loss(a).backward(), ds.to_static(loss, backend="numpy")(b).backward()
    assert_allclose(b.grad.numpy(), a.grad.numpy())


def test_a_trace_that_would_take_long_is_cut_at_its_loop():
    def words(x):
        text = ""
        for i in range(20_000):
            text = "ab"[i % 2 :] + text[:3]
            x[0] += len(text)
        for i in range(1, len(x)):
            x[i] += x[i - 1] * 0.5
        return text

    converted = ds.to_static(words, backend="numpy")
    assert_same(outcome(converted, np.ones(200)), outcome(words, np.ones(200)))
    assert converted._cache.history.steps < 30_000
    assert [
        part.at.line - words.__code__.co_firstlineno for part in converted._fallback.parts() if part.has_programs
    ] == [5]


def rare_in_a_range(x, every):
    log = []
    for i in range(2000, 3, -3):
        x[i % 40] = x[i % 40] * 0.5 + i
        if x[0] > 1e9:
            return None
        if i % every == 0:
            x[0] += 1
            log.append(foreign(i))
            if i < 100:
                break
            i += 1
        elif i == 11:
            continue
        x[1] += i
    return i, log


def rare_in_a_while(x, every):
    t, log = 0.0, []
    while t < 700:
        x[int(t) % 40] += t
        if int(t) % every == 0:
            with tempfile.TemporaryFile():
                log.append(t)
        t += 1
    return t, log


@pytest.mark.parametrize("function", [rare_in_a_range, rare_in_a_while])
@pytest.mark.parametrize("every", [1, 50])
def test_a_loop_is_left_only_when_it_reaches_a_rare_cut(function, every):
    converted = ds.to_static(function)
    assert_same(outcome(converted, X, every), outcome(function, X, every))
    (skeleton,) = (each for each in converted._fallback.skeletons.values() if each.outline.code is function.__code__)
    (loop,) = (each.part for each in skeleton.pieces.values() if each.exits)
    assert loop.has_programs and loop.state.name == ("ASLEEP" if every == 1 else "AWAKE") and 12 < loop.runs < 40


def test_clocks_and_file_output_are_host_ops_unless_the_graph_must_be_full(tmp_path):
    def logged(x, log, path):
        began = time.perf_counter()
        for i in range(30):
            x = x * 0.5 + i
            if i % 10 == 0:
                np.savetxt(path, x)
                log.write(f"{i} {x[0]:.2f}\n")
        return x, time.perf_counter() >= began

    converted, seen = ds.to_static(logged, backend="numpy"), []
    for function in (logged, converted, converted):
        with open(tmp_path / "log", "w") as log:
            result = function(X, log, str(tmp_path / "x"))
        seen.append(snapshot([result, (tmp_path / "log").read_text(), np.loadtxt(tmp_path / "x")]))
    assert_same(seen[1:], seen[:1] * 2)
    assert converted.get_traced_count() == 1 and not converted._fallback.skeletons
    with pytest.raises(ds.ConversionError, match="perf_counter"):
        ds.to_static(logged, full_graph=True)(X, None, "")


@pytest.mark.cpu_only
def test_a_program_that_only_calls_python_is_not_run_until_it_has_more_to_do(monkeypatch):
    monkeypatch.delenv("DY2STATIC_EXECUTOR", raising=False)

    def noisy(x, rng):
        return np.exp(x) * x + rng.normal(x[0], scale=2.0, size=(1,))

    converted, ours, theirs = ds.to_static(noisy), np.random.default_rng(0), np.random.default_rng(0)
    for x in [X[:3]] * 30 + [np.ones(10**6)] * 2:
        assert_allclose(converted(x, ours), noisy(x, theirs))
        assert bool(converted.concrete_program._compiled) == (len(x) > 3)


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_long_loop_on_large_integers_is_right_after_a_print(full_graph, capsys):
    def digits(x):
        print("begin")
        product = 1
        for i in range(1, 3000):
            product = (product * i + 1) % 2**61
        return x * (product % 1000)

    assert_allclose(ds.to_static(digits, backend="numpy", full_graph=full_graph)(X), digits(X))
    assert capsys.readouterr().out == "begin\n" * 2


def test_a_number_that_cannot_be_an_input_does_not_cost_the_loops():
    def summed(x, axis):
        for i in range(40):
            x = x * 0.5 + i
        return x.sum(axis - 10)

    converted = ds.to_static(summed, backend="numpy", full_graph=True)
    for axis in (10, 11, 9):
        assert_allclose(converted(X.reshape(5, 8), axis), summed(X.reshape(5, 8), axis))
    assert any(each.op.loops for each in converted.main_program.body.ops)
