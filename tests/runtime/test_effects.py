"""Output happens on every call, in order; other effects are refused rather than frozen."""

import contextlib
import dataclasses
import datetime
import io
import itertools
import logging
import operator
import os
import random
import sys
import time
import traceback
import uuid
import warnings

import numpy as np
import pytest

import dy2static as ds
from dy2static.static import InputSpec
from support.eager import compare, converts, inputs, like_eager, like_eager_or_refused, refused, strict, tensor


@pytest.mark.cpu_only  # A program prints a copy on the CPU, which names no place.
@converts
def test_print_and_formatting(x):
    steps = 0
    while x.abs().max() > 1:
        x, steps = x / 2, steps + 1
        print(f"{steps=:>3} {x.max():.3f}", "%d|%s" % (steps, steps > 1), sep=";")  # noqa: UP031
    print(f"{steps} of {x.shape}", ", ".join(str(v.item()) for v in x), end="!\n")
    print(x, [x[0].item()], {"steps": steps})
    sys.stdout.write(str(steps) + "\n")
    return f"{steps:02d}"


@like_eager
def test_an_object_prints_as_it_was_then(jit):
    @dataclasses.dataclass
    class Stats:
        steps: int = 0
        loss: float = 0.0

    stats = Stats()

    @jit
    def step(x):
        print(stats)
        stats.steps += 1
        stats.loss = x.sum().item()
        text = f"{stats}"
        print([stats])
        stats.loss = -1.0
        return text

    for x in inputs():
        yield step(x)


@like_eager_or_refused
def test_redirected_output(jit):
    sink = io.StringIO()

    @jit
    def quiet(x):
        with contextlib.redirect_stdout(sink):
            print("hidden", x.sum().item())
        print("shown")

    for x in inputs():
        yield quiet(x), sink.getvalue()


def test_logging_names_the_users_line(caplog):
    logger = logging.getLogger("training")

    def step(x):
        if x.sum() > 0 and logger.isEnabledFor(logging.INFO):
            logger.info("loss %.2f", x.sum().item())
        logger.debug("hidden")
        logging.getLogger("other").warning(f"{x[0]:.1f}")

    def scenario(jit):
        run = jit(step)
        for x, level in zip(inputs(), itertools.cycle([logging.INFO, logging.INFO, logging.ERROR])):
            caplog.clear()
            logger.setLevel(level)
            run(x)
            yield [(each.getMessage(), each.filename, each.lineno, each.funcName) for each in caplog.records]

    compare(scenario)


@like_eager
def test_warnings_name_the_users_line(jit):
    @jit
    def step(x):
        if x.sum() < 0:
            warnings.warn(f"negative {x.sum().item()}", RuntimeWarning, stacklevel=1)

    for x in inputs():
        with warnings.catch_warnings(record=True, action="always") as caught:
            step(x)
        yield [(str(each.message), each.category, each.filename, each.lineno) for each in caught]


@like_eager_or_refused
def test_warnings_that_are_silenced_inside(jit):
    @jit
    def step(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("hidden", RuntimeWarning, stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as caught:
        step(tensor())
    yield [each.category for each in caught if each.category is RuntimeWarning]


GENERATOR, TICKETS, SCRATCH = np.random.default_rng(0), itertools.count(), np.zeros(2)
IMPURE = {
    "time": lambda: time.perf_counter(),
    "now": lambda: datetime.datetime.now().second,
    "today": lambda: datetime.date.today().day,
    "numpy now": lambda: np.datetime64("now"),
    "uuid": lambda: uuid.uuid4().int,
    "file": lambda: os.path.exists("absent"),
    "counter": lambda: next(TICKETS),
    "sentinel": lambda: next(iter(random.random, 2)),
    "operator.call": lambda: operator.call(time.time),
    "numpy writer": lambda: np.cumsum([1.0, 2.0], 0, None, SCRATCH),
    "not converted": ds.jit.not_to_static(lambda: random.random()),
    "numpy, not converted": ds.jit.not_to_static(lambda: np.random.rand()),
    "generator, not converted": ds.jit.not_to_static(lambda: GENERATOR.normal()),
    "counter, not converted": ds.jit.not_to_static(lambda: next(TICKETS)),
}


@pytest.mark.parametrize("name", IMPURE)
def test_impure_calls_never_freeze_among_tensors(name):
    with pytest.raises(ds.ConversionError) as caught:
        strict(lambda x, impure: impure())(tensor(), IMPURE[name])
    assert caught.value.at.file == __file__
    assert not SCRATCH.any()


def test_a_host_call_stays_inside_a_loop(executor):
    special = pytest.importorskip("scipy.special")

    def scenario(jit):
        @jit
        def damp(x):
            while x.abs().max() > 0.4:
                x = x * ds.jit.host_call(special.expit, x.detach() / 9, returns=InputSpec([3], "float32"))
            return x

        for x in inputs():
            y = damp(x)
            y.sum().backward()
            yield y, x

    compare(scenario, lambda function: strict(function, backend=executor))


def test_an_error_in_a_program_points_at_the_users_line(executor):
    def look_up(table, i):
        assert i != 7, f"reserved: {i.item()}"
        return table[i]

    converted = strict(look_up, backend=executor)
    for index, kind, line in [(5, IndexError, "return table[i]"), (7, AssertionError, "assert i != 7")]:
        with pytest.raises(kind) as caught:
            converted(tensor(), ds.to_tensor(index))
        assert line in "".join(traceback.format_exception_only(caught.value))


@converts
def test_a_host_call_of_a_lambda(x):
    total = x.sum().item()
    return ds.jit.host_call(lambda array, shift=1: np.sort(array) * total + shift, x, returns=InputSpec([3]))


@like_eager_or_refused
def test_a_host_call_sees_earlier_writes(jit):
    steps = 0

    def schedule():
        return np.float32(steps)

    @jit
    def step():
        nonlocal steps
        steps += 1
        return ds.jit.host_call(schedule, returns=InputSpec([]))

    yield step(), step()


def test_exiting_under_a_condition(executor):
    def step(x):
        if x.sum() < 0:
            raise SystemExit(3)
        return x * 2

    converted = strict(step, backend=executor)
    assert converted(tensor()).tolist() == [2, 4, 6]
    with pytest.raises(SystemExit, match="3"):
        converted(-tensor())


@refused("Logging a traceback")
def test_logging_a_traceback(x):
    try:
        return x * {}["absent"]
    except KeyError:
        logging.getLogger("training").exception("no gain")
