"""What surrounds a run: errors, host calls, bundles and memory."""

import functools

import numpy as np
import pytest

from dy2static.executor import ExecutorError, prepare
from dy2static.ir import dims, ops
from dy2static.ir.builder import cond, current_builder, for_loop
from dy2static.ir.dispatch import apply
from dy2static.ir.errors import Span
from dy2static.ir.types import BOOL, FLOAT32, INDEX
from support.processes import live_bytes
from support.programs import build, native, reference, tensor

HOSTILE = 'a "quoted" */ %s \\ \n message: {} and {}'


def refuse(array):
    raise KeyError("the user's own")


FAULTS = {
    "add": (ValueError, r"add: shapes \[3\] and \[4\]", lambda x, y: x + y),
    "matmul": (
        ValueError,
        "cannot be multiplied",
        lambda x, y: ops.matmul(ops.unsqueeze(x, [0]), ops.unsqueeze(y, [1])),
    ),
    "reshape": (ValueError, r"cannot reshape \[3\] into \[4\]", lambda x, y: ops.reshape(x, y.sizes)),
    "broadcast": (ValueError, "cannot be broadcast", lambda x, y: ops.broadcast_to(x, y.sizes)),
    "concat": (ValueError, "differ outside", lambda x, y: ops.concat([ops.unsqueeze(each, [0]) for each in (x, y)], 0)),
    "index": (IndexError, "index 3 is out of range", lambda x, y: ops.checked_index(ops.arange(y.size(0)), x.size(0))),
    "negative index": (IndexError, "index -1 is out", lambda x, y: ops.checked_index(ops.as_index(-1), 3, wrap=False)),
    "empty slot": (
        IndexError,
        "index 4 is out of range",
        lambda x, y: ops.require(
            ops.reduce_sum.over(ops.list_get(ops.list_new(element=x.type), y.size(0))) > 0, OSError, ""
        ),
    ),
    "check": (
        AssertionError,
        "message: 3 and 4",
        lambda x, y: ops.require(ops.same_size(*x.sizes, *y.sizes), AssertionError, HOSTILE, *x.sizes, *y.sizes),
    ),
    "host raises": (KeyError, "the user's own", lambda x, y: apply(ops.host, x, callback=refuse, results=())),
    "host shape": (
        TypeError,
        "declared to return",
        lambda x, y: apply(ops.host, x, callback=lambda a: (a,), results=(tensor(9),)),
    ),
    "host dtype": (
        TypeError,
        "declared to return",
        lambda x, y: apply(ops.host, x, callback=lambda a: (a,), results=(tensor(3, dtype="int32"),)),
    ),
}


@pytest.fixture(scope="module")
def faulty():
    """Commits the chosen fault deep inside a loop, while it holds buffers in variables and in a list."""

    def function(x, y, choice):
        current_builder().location = Span("model.py", 7, "forward")

        def step(i, state):
            items, total = state
            for number, (_, _, fault) in enumerate(FAULTS.values()):
                cond(choice.equals(number) & i.equals(2), lambda fault=fault: [fault(total * 2, y)][:0], list)
            return [ops.list_set(items, i, total * 3), total + 1]

        items, total = for_loop(ops.as_index(4), [ops.list_new(element=x.type), ops.exp(x)], step)
        return [total, ops.list_get(items, ops.as_index(1))]

    program = build(function, tensor(dims.fresh()), tensor(dims.fresh()), INDEX)
    return [
        functools.partial(executor(program), np.zeros(3, FLOAT32), np.zeros(4, FLOAT32))
        for executor in (reference, native)
    ]


@pytest.mark.parametrize("name", FAULTS)
def test_errors_read_the_same_on_both_executors_and_leak_nothing(faulty, name):
    (kind, text, _), before, messages = FAULTS[name], live_bytes(), []
    for run in faulty:
        with pytest.raises(kind, match=text) as caught:
            run(np.array(list(FAULTS).index(name)))
        messages.append(str(caught.value))
    del caught
    assert messages[0] == messages[1]
    assert name.startswith("host") or "model.py:7, in forward" in messages[0]
    assert live_bytes() == before


def test_outputs_own_their_buffers_until_they_are_dropped(faulty):
    before, outputs = live_bytes(), faulty[1](np.array(-1))
    faulty[1](np.array(-1))
    assert live_bytes() > before
    assert [output.tolist() for output in outputs] == [[5, 5, 5], [6, 6, 6]]
    del outputs
    assert live_bytes() == before


@pytest.mark.parametrize("executor", [reference, native])
def test_host_calls_run_in_order_and_receive_arrays(executor):
    seen = []

    def positives(x, i):
        seen.append((type(i), int(i), x.tolist()))
        return x[x > 0][::-1], np.array(True)

    def function(x):
        def step(i, state):
            found, flag = apply(
                ops.host, state[0], i + 1, callback=positives, results=(tensor(dims.ANY), tensor(dtype=BOOL))
            )
            return [ops.where(flag, found - 1, 0)]

        return for_loop(ops.as_index(2), [x], step, [tensor(dims.ANY)])

    (result,) = executor(build(function, tensor(4)))(np.array([0, 1, 2, 3], FLOAT32))
    assert seen == [(np.ndarray, 1, [0, 1, 2, 3]), (np.ndarray, 2, [2, 1, 0])]
    assert result.tolist() == [0, 1]


def test_writes_in_place_spare_inputs_and_values_that_are_still_read():
    def function(x):
        doubled, patch = x * 2, ops.full([2], 9, x.dtype)
        view = ops.narrow(doubled, 0, 0, 3)
        shifted = ops.update_slice(doubled, view, [1])
        return [ops.update_slice(x, patch, [0]), ops.update_slice(shifted, patch, [2]), view + 0, x]

    x = np.arange(4, dtype=FLOAT32)
    outputs = native(build(function, tensor(4)))(x)
    assert [output.tolist() for output in outputs] == [[9, 9, 2, 3], [0, 0, 9, 9], [0, 2, 4], [0, 1, 2, 3]]
    assert x.tolist() == [0, 1, 2, 3]


def test_a_bundle_serves_until_it_is_used_up(executor):
    first = prepare(build(lambda x: [x + 1, x, x * 2], tensor(3)), executor, kept=2)
    second = prepare(
        build(lambda a, b, c: [ops.update_slice(b, a * c, [0], accumulate=True)], tensor(3), tensor(3), tensor()),
        executor,
    )
    before = live_bytes()
    output, bundle = first([np.arange(3, dtype=FLOAT32)], None, False)
    assert output.tolist() == [1, 2, 3]
    del output
    for keep in (True, True, False):
        assert second([np.array(10, FLOAT32)], bundle, keep)[0].tolist() == [0, 12, 24]
    assert live_bytes() == before
    with pytest.raises((TypeError, ValueError)):
        second([np.array(10, FLOAT32)], bundle, False)


def test_unusable_arguments_raise():
    run = native(build(lambda x, n: [ops.broadcast_to(x, [n, n, 3])], tensor(3), INDEX))
    x = np.zeros(3, FLOAT32)
    with pytest.raises(TypeError, match="number of inputs"):
        run(x)
    with pytest.raises(TypeError, match="rank and dtype"):
        run(x[None], np.array(1))
    with pytest.raises(MemoryError):
        run(x, np.array(2**40))


def test_too_many_dimensions_are_refused():
    with pytest.raises(ExecutorError, match="at most 12 dimensions"):
        native(build(lambda x: [x], tensor(*[1] * 13)))
