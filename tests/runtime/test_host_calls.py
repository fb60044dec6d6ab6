"""Python that runs in mid-program sees every earlier write, and the program sees its writes."""

import types

import numpy as np
import pytest

import dy2static as ds


def compare(scenario):
    np.testing.assert_equal(scenario(lambda f: ds.to_static(f, full_graph=True)), scenario(lambda f: f))


def test_it_sees_arrays_attributes_items_and_tensors(executor):
    def scenario(jit):
        state = types.SimpleNamespace(t=0.0, u=np.zeros(2), table={"k": 0}, trail=[], w=ds.zeros([2]), last=None)
        seen = []

        def look():
            seen.append((state.t, state.u.copy(), dict(state.table), list(state.trail), state.w.numpy(), state.last))

        @jit
        def run(n):
            for i in range(int(n[0])):
                state.t += 0.5
                state.u += i
                state.table["k"] = i
                state.trail.append(i)
                state.w.add_(ds.ones([2]))
                if i == 1:
                    state.last = "one"
                ds.jit.host_call(look)
            state.last = None

        for n in (3, 0, 2):
            run(np.array([n]))
            look()
        return seen

    compare(scenario)


def test_the_program_sees_its_writes(executor):
    def scenario(jit):
        state = types.SimpleNamespace(rate=1, stop=False, u=np.ones((2, 2)).T[::-1], w=ds.ones([2]))
        counts, log = {"calls": 0}, []

        def adjust(y, notes):
            state.rate /= 2
            state.stop = state.rate < 0.1
            state.u[0] += 1
            state.w.set_value(state.w * 2)
            counts["calls"] += 1
            notes.append("host")
            y[0] = -y[0]

        @jit
        def run(x):
            y, first, total = x * 2, state.u.copy(), 0.0
            for _ in range(int(x[0])):
                log.append(len(log))
                ds.jit.host_call(adjust, y, log)
                total += state.rate * state.u.sum() + y[0] + counts["calls"] + float(state.w.sum())
                if state.stop:
                    break
            return first, total

        return [run(np.array([n, 1.0])) for n in (2, 9)], log, counts, state.rate

    compare(scenario)


def test_it_happens_once_before_a_handled_error(executor):
    def scenario(jit):
        log = []

        @jit
        def run(x, i):
            log.append("before")
            ds.jit.host_call(lambda: log.append("host"))
            try:
                return x[i[0]]
            except IndexError:
                log.append("handled")

        return [run(np.ones(2), np.array([i])) for i in (0, 5)], log

    compare(scenario)


def test_an_item_that_was_stored_early_keeps_its_gradient(executor):
    losses, x = [], ds.to_tensor([3.0], stop_gradient=False)

    @ds.to_static(full_graph=True)
    def run(x):
        losses.append(x * x)
        ds.jit.host_call(lambda: len(losses))

    run(x)
    losses[0].backward()
    assert (len(losses), x.grad.item()) == (1, 6)


def test_a_change_that_cannot_be_followed_is_refused():
    state = types.SimpleNamespace(mode="a", scale=1.0)

    def rename():
        state.mode = "b"

    def shown(x):
        ds.jit.host_call(rename)
        return x if state.mode == "a" else -x

    def hidden(x):
        ds.jit.host_call(setattr, state, "scale", 2.0)
        return x * state.scale

    with pytest.warns(UserWarning, match="not a number"):
        assert ds.to_static(shown, backend="numpy")(np.ones(1)) == -1
    with pytest.raises(ds.ConversionError, match="relies on"):
        ds.to_static(hidden, backend="numpy")(np.ones(1))


def test_it_may_not_change_what_is_being_differentiated():
    def clip(x):
        x[0] = 0

    def f(x):
        ds.jit.host_call(clip, x)
        return (x * x).sum()

    with pytest.raises(ds.ConversionError, match="gradient"):
        ds.value_and_grad(f)(np.ones(2))
