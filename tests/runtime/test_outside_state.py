"""Bound methods, the settings of objects, changed errors and the conditions of loops, as ordinary programs use them."""

import collections
import contextlib
import decimal
import enum
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, inputs, like_eager, like_eager_or_refused, outcome, strict

host_call = ds.jit.host_call


def arrays():
    return [each.numpy().astype(float) for each in inputs()]


on_both = pytest.mark.parametrize("data", [arrays, inputs])


@on_both
def test_the_limits_of_a_dtype_are_constants(data):
    def scenario(jit):
        @jit
        def f(x):
            return x * float(np.finfo(np.float32).eps > np.finfo(float).tiny) + np.iinfo(np.int8).max

        yield from map(f, data())

    compare(scenario)


@on_both
@pytest.mark.parametrize(
    ("make", "use"),
    [
        (list, lambda held, x: host_call(held.append, float(x[0]))),
        (list, lambda held, x: host_call(lambda add: add(1), held.append)),
        (set, lambda held, x: host_call(held.add, float(x[0]))),
        (collections.deque, lambda held, x: host_call(held.extend, [1, 2])),
        (dict, lambda held, x: host_call(held.__setitem__, "a", float(x[0]))),
        (lambda: np.ones(2), lambda held, x: host_call(held.fill, float(x[0]))),
        (lambda: np.arange(3.0), lambda held, x: host_call(held[::-1].sort)),
    ],
)
def test_a_host_call_of_a_method_reaches_the_real_object(data, make, use):
    def scenario(jit):
        f = jit(lambda x, held: (use(held, x), x * 2))
        for held in (make(), make()):
            for x in data():
                yield f(x, held), held

    compare(scenario)


@like_eager
def test_a_returned_method_is_bound_to_the_real_object(jit):
    f = jit(lambda x, held: (x * 2, held.append))
    for x in inputs():
        f(x, held := [])[1](3)
        yield held


@like_eager
def test_a_host_call_writes_to_a_view_and_to_a_new_array(jit):
    def increment(part):
        part += 1

    @jit
    def f(x):
        host_call(increment, x[1:])
        host_call(np.random.shuffle, doubled := x * 2)
        return doubled

    np.random.seed(0)
    for x in arrays():
        yield f(x), x


def _with_gain(kind, value):
    def make(gain):
        made = kind(value)
        made.gain = gain
        return made

    return make


@pytest.mark.parametrize(("base", "value"), [(int, 1), (float, 2.0), (str, "a"), (np.float64, 1.0)])
def test_a_subclass_of_a_constant_may_have_attributes(base, value):
    make = _with_gain(type("Tagged", (base,), {}), value)

    def scenario(jit):
        f, first = jit(lambda x, tagged: x * tagged.gain), make(1)
        for gain, x in enumerate(inputs()):
            first.gain = gain
            yield f(x, first), f(x, make(-gain))

    compare(scenario)


@like_eager
def test_the_settings_of_containers_are_guarded(jit):
    @jit
    def f(x, recent, totals):
        recent.extend([1, 2, 3])
        return x * totals["a"]

    for limit, factory in ((1, int), (2, int), (2, lambda: 5), (None, lambda: 6)):
        recent = collections.deque(maxlen=limit)
        yield f(inputs()[0], recent, collections.defaultdict(factory)), recent, len(recent)


@like_eager
def test_fields_that_are_read_in_c_are_guarded(jit):
    settings, error, flat = SimpleNamespace(a=0), ValueError(0), np.zeros(2).flat

    def seen_by_each(x):
        yield jit_equal(x), jit_among(x), jit_text(x), jit_args(x), jit_flat(x)

    jit_equal = jit(lambda x: x * (settings == SimpleNamespace(a=0)))
    jit_among = jit(lambda x: x * (settings in [SimpleNamespace(a=0)]))
    jit_text = jit(lambda x: (x, repr(settings)))
    jit_args = jit(lambda x: x * error.args[0])
    jit_flat = jit(lambda x: x * float(flat[0]))
    for name, value in (("a", 0), ("a", 1), ("a", 0), ("b", 2)):
        setattr(settings, name, value)
        error.args, flat[0] = (value,), value
        yield from seen_by_each(inputs()[0])


@like_eager
def test_exit_is_given_a_traceback(jit):
    class Transaction:
        def __enter__(self):
            pass

        def __exit__(self, kind, error, traceback):
            print("commit" if traceback is None else "roll back")

    @jit
    def f(x):
        print("begin")
        with Transaction():
            if x[0] < 0:
                raise ValueError("negative")

    for x in arrays():
        yield outcome(f, x)


@on_both
@pytest.mark.parametrize("has_acted", [False, True])
def test_what_a_handler_adds_to_an_error_leaves_with_it(data, has_acted):
    def scenario(jit):
        @jit
        def f(x):
            if has_acted:
                print("begin")
            try:
                if x[0] < 0:
                    raise KeyError("negative")
                return x[int(x[0])]
            except LookupError as error:
                error.add_note(f"at {float(x[1])}")
                error.twice = float(x[1]) * 2
                raise

        for x in data():
            found = outcome(f, x)
            notes = [each for each in getattr(found, "__notes__", ()) if each.startswith("at ")]
            yield type(found), notes, getattr(found, "twice", None)

    compare(scenario)


@like_eager
def test_a_failure_keeps_a_write_that_would_have_been_undone(jit):
    layer = ds.nn.Dropout()

    @jit
    def f(x, index):
        layer.eval()
        found = layer(x)[index]
        layer.train()
        return found

    for index in (1, 9):
        yield type(outcome(f, inputs()[0], ds.to_tensor(index))), layer.training


Phase = enum.Enum("Phase", "RUNNING STOPPED")


@pytest.mark.parametrize(
    ("state", "has_ended", "end"),
    [
        ("go", lambda job: job.state == "stop", lambda job: setattr(job, "state", "stop")),
        (None, lambda job: job.state is not None, lambda job: setattr(job, "state", 1.5)),
        (0, lambda job: job.state, lambda job: setattr(job, "state", 1)),
        (Phase.RUNNING, lambda job: job.state is Phase.STOPPED, lambda job: setattr(job, "state", Phase.STOPPED)),
        ([], lambda job: job.state, lambda job: job.state.append(1)),
        ({"a": "go"}, lambda job: job.state["a"] != "go", lambda job: job.state.update(a="stop")),
    ],
)
def test_a_loop_does_not_ignore_a_request_to_stop(state, has_ended, end):
    job, counts = SimpleNamespace(state=state), np.zeros(1)

    @strict
    def f(counts, limit):
        while counts[0] < limit:
            if has_ended(job):
                break
            counts[0] += 1

    def stop():
        while not (counts[0] > 3 or done.wait(0.001)):
            pass
        end(job)

    f(counts, np.array(3.0))
    assert counts[0] == 3
    done, thread = threading.Event(), threading.Thread(target=stop)
    thread.start()
    try:
        with pytest.raises(ds.ConversionError, match="was changed by other code while this loop ran"):
            f(counts, np.array(1e6))
    finally:
        done.set()
        thread.join()


@like_eager
def test_a_long_loop_may_change_what_ends_it(jit):
    job = SimpleNamespace(state="go", found=None)

    @jit
    def f(x):
        while job.state == "go":
            x = x + 1
            if x[0] > 5:
                job.found = 1
            if job.found is not None and x[0] > 5000:
                job.state = "stop"
        return x

    yield f(np.zeros(2)), job


@like_eager
def test_an_error_from_a_handler_has_its_context(jit):
    @jit
    def f(x):
        x[1] = 0
        try:
            return x[int(x[0])]
        except IndexError:
            raise KeyError("no such row")  # noqa: B904

    error = outcome(f, np.array([7.0, 1.0]))
    yield type(error), type(error.__context__), error.__suppress_context__


@like_eager
def test_an_exit_stack_passes_an_error_on(jit):
    @jit
    def f(x):
        with contextlib.ExitStack() as stack:
            stack.callback(print, "closed")
            x[int(x[0])] = 0

    for x in arrays():
        yield type(outcome(f, x)), x


@like_eager_or_refused
def test_a_handler_does_not_branch_on_our_wording(jit):
    def inverse(a):
        a[0] = 0
        try:
            return np.linalg.inv(np.diag(a))
        except np.linalg.LinAlgError as error:
            return "Singular matrix" in str(error)

    def fourth(a):
        try:
            return a[3]
        except IndexError as error:
            return "out of bounds" in str(error)

    yield jit(inverse)(np.ones(2)), jit(fourth)(np.ones(2))


@like_eager
def test_a_handler_may_show_an_error_and_raise_it_again(jit):
    shown = []

    @jit
    def f(a, is_checked):
        a[0] = 0
        try:
            return a[3] if is_checked else a[0]
        except IndexError as error:
            shown.append(f"failed: {error}")
            raise

    for is_checked in (True, np.array(True), np.array(False)):
        found = outcome(f, np.ones(2), is_checked)
        yield type(found), "3" in str(found), [each[:7] for each in shown]


def test_an_operator_on_decimals_follows_the_context():
    one = decimal.Decimal(1)
    third = ds.to_static(lambda x: x * float(one / 3), full_graph=True, backend="numpy")
    for digits in (9, 1):
        with decimal.localcontext(prec=digits):
            assert third(np.ones(1))[0] == float(one / 3)


def test_a_flag_that_is_set_around_a_failure_stays_as_the_failure_found_it():
    weight = ds.to_tensor([1.0, 2.0], stop_gradient=False)

    def frozen(index):
        weight.stop_gradient = True
        picked = weight[index]
        weight.stop_gradient = False
        return picked

    converted = ds.to_static(frozen, full_graph=True, backend="numpy")
    converted(ds.to_tensor(1))
    with pytest.raises(IndexError):
        converted(ds.to_tensor(5))
    assert weight.stop_gradient
