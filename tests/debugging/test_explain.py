"""`explain`, and the reasons for recompilations. A line is known by the comment that ends it."""

import linecache
import logging
import types

import numpy as np
import pytest

import dy2static as ds
from dy2static.jit.program_cache import MOST_PROGRAMS
from support.eager import strict, tensor
from support.processes import live_bytes


def mark(at):
    return linecache.getline(at.file, at.line).partition("  # ")[2].strip()


def test_conditions_and_loops():
    def scaled(x, mode):
        return x * 2 if mode == "double" else x  # callee

    def f(x, mode):
        if mode and x.sum() > 0:  # mixed
            x = scaled(x, mode) + scaled(x, "same")
        assert x.max() < 100  # assertion
        for _ in range(3):  # short
            x = x + 1
        for _ in range(5000):  # long
            x = x * 0.999
        while x.sum() > 1:  # data
            x = x / 2
        match mode:
            case "triple":  # case
                x = x * 3
        if x.min() < -9:  # exit
            return x
        return -x  # rest

    found = ds.jit.explain(strict(f), tensor(), "double")
    assert [(mark(each.at), each.kind) for each in found.conditions] == [
        ("callee", "python"),
        ("mixed", "python"),
        ("mixed", "graph"),
        ("assertion", "graph"),
        ("short", "python"),
        ("long", "graph"),
        ("data", "graph"),
        ("case", "python"),
        ("exit", "graph"),
        ("rest", "graph"),
    ]
    outcomes = {each.code.partition("  #")[0]: each.outcome for each in found.conditions}
    assert outcomes['mode == "double"'] == "True or False"
    assert (outcomes["mode"], outcomes["x.sum() > 0"]) == ("True", "an `if` op")
    assert outcomes["for _ in range(3):"] == "unrolled: 3 iterations"
    assert "too long to unroll" in outcomes["for _ in range(5000):"]
    in_program = {mark(each.location) for each in found.programs[0].traced.body.walk() if each.blocks}
    assert in_program == {mark(each.at) for each in found.conditions if each.kind == "graph"}


def test_a_fallback_has_its_line_and_leaves_callees_compiled(executor):
    def inner(x):
        return x.exp() * 2  # compiled

    def outer(x):
        return inner(x) * sorted(np.asarray(x))[0].item()  # refused

    found = ds.jit.explain(outer, tensor())
    assert [(each.function, mark(each.at)) for each in found.fallbacks] == [("outer", "refused")]
    assert [each.function for each in found.programs] == ["inner"]
    assert {mark(at) for each in found.kernels for at in each.lines} == {"compiled"}
    assert all(words in str(found) for words in ("runs partly eagerly", "NumPy needs", "Fix:"))

    refused = ds.jit.explain(strict(outer), tensor())
    assert [mark(each.at) for each in refused.fallbacks] == ["refused"] and not refused.programs


@pytest.mark.cpu_only
def test_kernels_after_fusion():
    def f(x, w):
        y = x @ w  # product
        z = y.tanh()  # tanh
        return (z * z).sum(axis=1)  # sum

    found = ds.jit.explain(strict(f, backend="native"), ds.ones([8, 16]), ds.ones([16, 32]))
    assert [(each.phase, each.ops, [*map(mark, each.lines)]) for each in found.kernels] == [
        ("forward", ("matmul",), ["product"]),
        ("forward", ("tanh", "multiply", "reduce_sum"), ["tanh", "sum"]),
    ]
    assert found.kernels[0].shape == "[8, 16] [16, 32] -> float32[8, 32]"
    assert found.saved_bytes == 0


def iterate(x, w, count):
    while count > 0:
        x = (x @ w).tanh()  # step
        count = count - 1
    return x.sum()


def test_saved_bytes_grow_with_the_iterations_that_ran(executor):
    f, x, w = strict(iterate, backend=executor), ds.ones([64, 64]), ds.eye(64)
    w.stop_gradient = False
    few, many = (ds.jit.explain(f, x, w, ds.to_tensor(count)) for count in (5, 15))
    # One step's result is the next one's operand, so each step adds one matrix.
    assert (many.saved_bytes - few.saved_bytes) / (10 * 64 * 64 * 4) == pytest.approx(1, abs=0.01)
    assert mark(max(many.saved, key=lambda each: each.bytes).at) == "step"
    assert {each.phase for each in many.kernels} == {"forward", "backward"}


def test_a_function_that_takes_its_own_gradient_saves_as_much(executor, monkeypatch):
    monkeypatch.setenv("DY2STATIC_CHECKPOINT_MB", "inf")
    x, w = ds.ones([64, 64]), ds.eye(64)
    w.stop_gradient = False
    step = strict(lambda count: iterate(x, w, count).backward(), backend=executor)
    found = ds.jit.explain(step, ds.to_tensor(12))
    assert found.saved_bytes / (12 * 64 * 64 * 4) == pytest.approx(1, abs=0.1)
    assert mark(max(found.saved, key=lambda each: each.bytes).at) == "step"


@pytest.mark.cpu_only
def test_saved_bytes_are_what_the_allocator_holds():
    f, x, w = strict(iterate, backend="native"), ds.ones([64, 64]), ds.eye(64)
    w.stop_gradient = False
    said = ds.jit.explain(f, x, w, ds.to_tensor(20)).saved_bytes
    before = live_bytes()
    result = f(x, w, ds.to_tensor(20))
    assert live_bytes() - before == pytest.approx(said, rel=0.1)
    result.backward()
    assert live_bytes() - before < said / 10


def test_each_recompilation_names_what_changed_and_the_line_that_read_it():
    settings, net = types.SimpleNamespace(mode="a", sizes=[1]), ds.nn.Sequential(ds.nn.Dropout(0.5))

    @strict
    def f(x, flag):
        y = x + 1  # x
        y = y if flag else -y  # flag
        y = y * len(settings.sizes)  # sizes
        return net(y) if settings.mode == "a" else y  # mode

    def reason(x=None, flag=True):
        count = f.get_traced_count()
        f(tensor() if x is None else x, flag)  # call
        assert f.get_traced_count() == count + 1
        latest = ds.jit.explain(f, tensor() if x is None else x, flag).recompilations[-1]
        assert mark(latest.called_at) == "call"
        return latest.reason, latest.at and mark(latest.at)

    assert not ds.jit.explain(f, tensor(), True).recompilations
    assert reason(tensor().astype("float64")) == ("`x` had dtype float32 and now has dtype float64", "x")
    assert reason(tensor().detach()) == ("`x` had stop_gradient False and now has stop_gradient True", "x")
    assert reason(flag=False) == ("`flag` was True and is now False", "flag")
    with ds.no_grad():
        assert reason() == ("the gradient mode was on and is now off", None)
    net.eval()
    assert reason() == ("`net[0].training` was True and is now False", "mode")
    settings.mode = "b"
    assert reason() == ("`settings.mode` was 'a' and is now 'b'", "mode")
    settings.sizes.append(2)
    assert reason() == ("`settings.sizes` had length 1 and now has length 2", "sizes")
    assert reason(tensor([1.0, 2.0])) == ("`x` had shape [3] and now has shape [2]", "x")


def recompile():
    f = strict(lambda x, word: x * len(word))
    for word in ("a", "bc", "a"):
        f(tensor(), word)


@pytest.fixture
def logger():
    logger = logging.getLogger("dy2static.recompiles")
    yield logger
    logger.setLevel(logging.NOTSET)
    logger.propagate = True


def test_the_log_goes_through_logging(monkeypatch, caplog, capsys, logger):
    recompile()
    assert not caplog.records
    monkeypatch.setenv("DY2STATIC_LOG", "recompiles")
    recompile()
    (record,) = caplog.records
    assert (record.name, record.levelno, record.recompilation.name) == (logger.name, logging.INFO, "word")
    assert "`word` was 'a' and is now 'bc'" in record.getMessage()
    assert not capsys.readouterr().err


def test_the_log_is_seen_where_logging_is_not_set_up(monkeypatch, capsys, logger):
    logger.propagate = False  # Away from pytest's handlers.
    monkeypatch.setenv("DY2STATIC_LOG", "recompiles")
    recompile()
    assert capsys.readouterr().err.count("`word` was 'a' and is now 'bc'") == 1


def test_a_misspelt_topic_is_pointed_out(monkeypatch):
    monkeypatch.setenv("DY2STATIC_LOG", "recompile")
    with pytest.warns(UserWarning, match="no topic 'recompile'"):
        recompile()


def test_the_warning_of_many_compilations_gives_the_latest_reason():
    f = strict(lambda x, word: x * len(word))
    with pytest.warns(UserWarning, match=f"because `word` was '{MOST_PROGRAMS - 1}' and is now '{MOST_PROGRAMS}'"):
        for number in range(MOST_PROGRAMS + 1):
            f(tensor(), str(number))
