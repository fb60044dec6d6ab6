"""What the tape sees of a converted function's results, on each path, against the undecorated function."""

import contextlib
import copy
import types

import numpy as np
import pytest

import dy2static as ds

pytestmark = pytest.mark.usefixtures("interpreter")


def compiled(function):
    return ds.to_static(function, full_graph=True)


def leaf(*values):
    return ds.to_tensor(values, "float64", stop_gradient=False)


def listed(tensors):
    return [None if each is None else np.round(each.numpy(), 9).tolist() for each in tensors]


def halve(x, w):
    while x.max() > 1:
        x = x * 0.5
    return [x]


def recur(x, w):
    state, history = ds.zeros_like(x), []
    for _ in range(int(x[0])):
        history.append(state)
        state = state * 0.5 + w
    return [state, state * 2] + history  # noqa: RUF005


def choose(x, w):
    a, b = (x, w.detach()) if x[0] > 1 else (ds.cast(x, x.dtype), w * 2)
    return [a, b, w if x[0] > 2 else a + b]


def recomputed(x, w):
    return [ds.autograd.recompute(lambda x: x * w if x[0] > 1 else x * 2, x)]


def swap(x, w):
    for _ in range(int(x[0])):
        x, w = w, x
    return [x, w]


def gather(x, w):
    items = [x * 1, w * 1] if x[0] > 1 else [w.detach()]
    while len(items) < x[0]:
        items.append(items[0] + 1)
    return [items[-1] * 1, ds.stack(items)]


def select(x, w):
    copies = [ds.cast(w, w.dtype) for _ in range(int(x[0]))]
    return copies if x[0] > 2 else [each for each in (x, w * 2, w) if each[0] > 1]


@pytest.mark.parametrize("function", [halve, recur, choose, recomputed, swap, gather, select])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, ds.no_grad])
@pytest.mark.parametrize("is_tracked", [False, True])
def test_flags_identities_and_absent_gradients_follow_the_path(function, mode, is_tracked):
    def observed(function, start):
        x, w = ds.to_tensor([start], "float64", stop_gradient=not is_tracked), leaf(2.0)
        with mode():
            results = function(x, w)
        grads = [listed(ds.grad(y, [x, w], retain_graph=True, allow_unused=True)) for y in results]
        return listed(results), [(y.stop_gradient, y is x, y is w) for y in results], grads

    converted = compiled(function)
    for start in (0.5, 1.5, 2.0, 3.0):
        assert observed(converted, start) == observed(function, start)
    assert converted.get_traced_count() == 1


def test_flags_and_lists_on_every_executor(executor):
    w = leaf(2.0)
    results = compiled(recur)(ds.to_tensor([3.0], "float64"), w)
    assert [each.stop_gradient for each in results] == [False, False, True, False, False]
    assert ds.grad(results[4], w)[0].tolist() == [1.5]


def test_an_array_that_no_iteration_replaced_is_the_argument():
    def shrink(x, copies):
        x = x.copy() if copies[0] else x
        while x.max() > 1:
            x = x * 0.5
        return x

    converted = compiled(shrink)
    for start, copies in ((0.5, False), (0.5, True), (4.0, False)):
        x = np.array([start])
        assert (converted(x, np.array([copies])) is x) == (shrink(x, [copies]) is x)


def test_a_stored_tensor_is_tracked_by_path():
    state, w = types.SimpleNamespace(), leaf(1.0)

    @compiled
    def store(x):
        state.last = x * w if x[0] > 0 else x * 2

    assert [store(ds.to_tensor([x], "float64")) or state.last.stop_gradient for x in (1.0, -1.0)] == [False, True]


def test_a_flag_follows_the_branch_taken():
    def function(x, w):
        y = x * w if x[0] > 0 else x * 2
        return y.stop_gradient

    converted = compiled(function)
    assert converted(ds.ones([1], "float64"), leaf(1.0)) is False
    assert converted(-ds.ones([1], "float64"), leaf(1.0)) is True
    assert compiled(lambda x, w: (x * w if x[0] > 0 else -w).stop_gradient)(leaf(1.0), leaf(1.0)) is False


def heads_of(x, heads):
    return [x * head for head in heads if x.sum() > 0]


@pytest.mark.parametrize(
    "loss",
    [
        lambda convert, x, heads: convert(heads_of)(x, heads)[1],
        lambda convert, x, heads: convert(heads_of)(x, heads)[2] * 0,
        lambda convert, x, heads: convert(lambda: [{"y": y, "z": heads[0] * y} for y in heads_of(x, heads)])()[1]["y"],
        lambda convert, x, heads: convert(lambda: heads_of(x, heads)[int(x[0])])(),
        lambda convert, x, heads: convert(lambda: heads[int(x[0])] * 2)(),
        lambda convert, x, heads: convert(lambda: max(head * x for head in heads))(),
        lambda convert, x, heads: convert(lambda: sum(heads_of(x, heads)[1:]))(),
        lambda convert, x, heads: convert(lambda: ds.autograd.recompute(lambda: [x * h for h in heads]))()[0],
        lambda convert, x, heads: ds.grad(convert(heads_of)(x, heads)[1] ** 2, heads[1], create_graph=True)[0],
    ],
)
def test_an_unused_item_has_no_gradient(loss):
    def grads(convert):
        heads = [leaf(1.0), leaf(2.0), leaf(3.0)]
        loss(convert, ds.ones([1], "float64"), heads).backward()
        return listed(head.grad for head in heads)

    assert grads(compiled) == grads(lambda function: function)


def used_after_the_update(x):
    h, loss = x, x.sum() * 0
    while h.sum() < 10:
        h = h * 2
        loss = loss + (h * h).sum()
    return h, loss


def used_before_the_update(x):
    h, loss = x * 1, x.sum() * 0
    while h.sum() < 10:
        loss = loss + (h * h).sum()
        h = h * 2
    return h, loss


def used_in_an_arm(x):
    if x[0] > 0:
        h = x * 2
        return h, (h * h).sum()
    return -x, x.sum()


def used_in_the_other_arm(x):
    h = x * 2
    return (h, x.sum()) if x[0] > 0 else (h * 3, (h * h).sum())


def returned_twice(x):
    h = x * 2
    return (h, h) if x[0] > 0 else (-h, h * 3)


def kept_for_later_iterations(x):
    h, loss = x * 1, x.sum() * 0
    for i in range(int(x[1]) + 1):
        loss = loss + (h * h).sum()
        if i == 0:
            h = h * 2
    return h, loss


def chained_items(x):
    items = [x * 1]
    while items[-1].sum() < 10:
        items.append(items[-1] * 2)
    return items


def separate_items(x):
    return [x * k for k in (2, 3) if x[0] > 0]


def item_and_total(x):
    items = separate_items(x)
    return items + [ds.stack(items).sum(0)]  # noqa: RUF005


def gradient_of_the_first(function, by_hook):
    results, seen = function(leaf(1.0, 2.0)), []
    total = results[0].sum() + results[-1].sum()
    if not by_hook:
        return listed(ds.grad(total, results[0]))
    results[0].register_hook(seen.append)
    total.backward()
    return listed(seen)


@pytest.mark.parametrize("by_hook", [False, True])
@pytest.mark.parametrize("function", [used_before_the_update, used_in_the_other_arm, separate_items, returned_twice])
def test_the_gradient_of_a_result_that_no_other_uses(function, by_hook):
    assert gradient_of_the_first(compiled(function), by_hook) == gradient_of_the_first(function, by_hook)


@pytest.mark.parametrize("by_hook", [False, True])
@pytest.mark.parametrize(
    "function",
    [used_after_the_update, used_in_an_arm, kept_for_later_iterations, chained_items, item_and_total],
)
def test_the_gradient_of_a_result_that_another_uses_is_refused(function, by_hook):
    with pytest.raises(ds.ConversionError, match="computes another result from it"):
        gradient_of_the_first(compiled(function), by_hook)


def taken_inside(function):
    def slope(x):
        results = function(x)
        first = results[0]
        return ds.grad(first.sum() + results[-1].sum(), first)

    return slope


@pytest.mark.parametrize("function", [used_before_the_update, used_in_the_other_arm])
def test_the_same_gradient_taken_inside(function):
    assert listed(compiled(taken_inside(function))(leaf(1.0, 2.0))) == gradient_of_the_first(function, False)


@pytest.mark.parametrize("function", [used_after_the_update, used_in_an_arm, returned_twice, chained_items])
def test_the_same_gradient_is_refused_inside(function):
    with pytest.raises(ds.ConversionError, match="would miss that use"):
        compiled(taken_inside(function))(leaf(1.0, 2.0))


def guarded_step(x, w):
    loss = ds.zeros([], "float64")
    for value in x:
        if value > 0:
            loss = loss + value * w.sum()
    if loss.requires_grad:
        loss.backward()
    return loss.stop_gradient, loss.detach()


def copy_of_a_sum(x, w):
    total = 0
    for value in x:
        if value > 0:
            total += value * w.sum()
    result = (copy.deepcopy(total) * w).sum()
    return isinstance(total, int) or total.stop_gradient, result


@pytest.mark.parametrize("function", [guarded_step, copy_of_a_sum])
def test_a_stop_gradient_that_depends_on_the_path_can_be_read(function):
    def observed(called, values):
        w = leaf(2.0, 3.0)
        flag, result = called(ds.to_tensor(values, "float64"), w)
        if not result.stop_gradient:
            result.backward()
        return repr(flag), listed([result, w.grad])

    converted = compiled(function)
    for values in ([1.0, -2.0], [-1.0, -2.0], [1.0, 2.0, 4.0], [-1.0]):
        assert observed(converted, values) == observed(function, values)


def test_a_saved_model_computes_a_stop_gradient_that_depends_on_the_path(tmp_path):
    ds.jit.save(copy_of_a_sum, tmp_path / "model", [ds.static.InputSpec([None], "float64")] * 2)
    model = ds.jit.load(tmp_path / "model")
    for values, flag, grad in [([1.0, -2.0], False, [5, 5]), ([-1.0], True, [0, 0])]:
        found, result = model(ds.to_tensor(values, "float64"), w := leaf(2.0, 3.0))
        assert (found, listed(ds.grad(result, w))) == (flag, [grad])
