"""`Tensor.register_hook` inside a converted function."""

import types

import pytest

import dy2static as ds
from support.eager import compare, inputs, strict, tensor


def reverse(grad):
    return -grad


def clip(grad):
    return grad.clip(-1.5, 1.5)


def used_before_and_by_another_name(x):
    hidden = x * 2
    alias, early = hidden, hidden**2
    alias.register_hook(clip)
    return (early + hidden).sum()


def several(x):
    hidden = x.tanh()
    hidden.register_hook(lambda grad: grad * 10)
    early = hidden * hidden
    hidden.register_hook(lambda grad: None)
    hidden.register_hook(clip)
    return early.sum()


def reading_values(x):
    hidden = x * 2
    mask = (hidden > 0).astype("float32")
    hidden.register_hook(lambda grad: grad * mask + hidden * 0.1)
    return (hidden**2).sum()


def branching(x):
    def hook(grad):
        if grad.sum() > 0:
            return grad * 3
        grad.scale_(0.5)

    (hidden := x * 1).register_hook(hook)
    return (hidden**2).sum()


def made_in_a_branch(x):
    if x.sum() > 0:
        hidden = x * 2
        hidden.register_hook(reverse)
    else:
        hidden = x * 3
    return (hidden * x).sum()


def registered_in_a_branch(x):
    hidden = x * 2
    if x.sum() > 0:
        hidden.register_hook(reverse)
        x = x * hidden
    else:
        hidden.register_hook(clip)
    return (hidden * x).sum()


def after_a_branch(x):
    hidden = x * 2 if x.sum() > 0 else x * 3
    hidden.register_hook(clip)
    return (hidden**2).sum()


def in_a_loop(x):
    total = 0
    while x.abs().sum() < 40:
        x = x * 2
        total = total + x.sum()
        x.register_hook(clip)
    return total + x.sum()


def in_a_long_loop(x):
    for _ in range(300):
        x = x * 1.001
        x.register_hook(lambda grad: grad * 0.999)
    return x.sum()


def removed(x):
    hidden = x * 2
    handle = hidden.register_hook(reverse)
    (first,) = ds.grad((hidden * x).sum(), x, retain_graph=True)
    assert handle.remove() and not handle.remove()
    return (hidden * first).sum()


def gradient_inside(x):
    hidden = x * 2
    hidden.register_hook(reverse)
    own, passed = ds.grad((hidden**3).sum(), [hidden, x], create_graph=True)
    return (own * passed * x).sum()


def written_afterwards(x):
    hidden = x * 2
    hidden.register_hook(reverse)
    hidden[1:].register_hook(clip)
    hidden.add_(x * x)
    return (hidden * x).sum()


def recomputed(x):
    return ds.autograd.recompute(several, x)


def returned(x):
    (hidden := x * 1).register_hook(reverse)
    return hidden


@pytest.mark.parametrize(
    "function",
    [
        *(used_before_and_by_another_name, several, reading_values, branching, made_in_a_branch),
        *(registered_in_a_branch, after_a_branch, in_a_loop, in_a_long_loop, removed, gradient_inside),
        *(written_afterwards, recomputed, returned),
    ],
)
def test_a_hook_acts_as_in_eager_mode(function):
    def scenario(jit):
        converted = jit(function)
        for x in inputs():
            (result := converted(x)).sum().backward()
            yield result, x.grad

    compare(scenario)


SEEN, SETTINGS = [], types.SimpleNamespace(scale=2.0)


def on_an_argument(x):
    x.register_hook(reverse)
    return x * 2


def with_an_effect(x):
    (hidden := x * 2).register_hook(SEEN.append)
    return hidden * 2


def with_a_local_effect(x):
    seen, hidden = [], x * 2
    hidden.register_hook(seen.append)
    return ds.grad(hidden.sum(), x), len(seen)


def many_times(x):
    hidden = x * 2
    for _ in range(int(x[2])):
        hidden.register_hook(reverse)
    return hidden * 2


def on_one_of_two(x):
    first, second = x * 2, x * 3
    (chosen := first if x.sum() > 0 else second).register_hook(reverse)
    return chosen + first


def on_a_later_value(x):
    hidden = x * 2
    later = (hidden * hidden).sum()
    hidden.register_hook(lambda grad: grad / later)
    return later


def on_a_changed_variable(x):
    scale, hidden = 2, x * 2
    hidden.register_hook(lambda grad: grad * scale)
    scale = 3
    return hidden * 2


@pytest.mark.parametrize(
    "function",
    [
        on_an_argument,
        with_an_effect,
        with_a_local_effect,
        many_times,
        on_one_of_two,
        on_a_later_value,
        on_a_changed_variable,
    ],
)
def test_what_cannot_be_right_is_refused(function):
    with pytest.raises(ds.ConversionError, match=r"register_hook"):
        strict(function)(tensor())
    assert not SEEN


def test_a_hook_does_not_use_a_setting_that_has_changed():
    def function(x):
        (hidden := x * 1).register_hook(lambda grad: grad * SETTINGS.scale)
        return hidden.sum()

    converted = strict(function)
    for SETTINGS.scale in (1.0, 2.0, 3.0, 4.0):
        x = tensor()
        assert ds.grad(converted(x), x)[0].tolist() == [SETTINGS.scale] * 3
    result, SETTINGS.scale = converted(x), 5.0
    with pytest.raises(ds.ConversionError, match="changed since forward"):
        result.backward()


def test_the_gradient_of_a_hooked_result_is_refused():
    hidden = strict(returned)(tensor())
    with pytest.raises(ds.ConversionError, match="registers a hook on it"):
        ds.grad(hidden.sum(), hidden)


def test_a_tensor_off_the_tape_takes_no_hook():
    with pytest.raises(RuntimeError, match="stop_gradient is True"):
        strict(returned)(ds.ones([2]))


def test_value_and_grad_and_a_saved_model_keep_the_hook(tmp_path, interpreter):
    used_before_and_by_another_name(x := tensor()).backward()
    assert ds.value_and_grad(used_before_and_by_another_name)(x.detach())[1].tolist() == x.grad.tolist()
    ds.jit.save(used_before_and_by_another_name, tmp_path / "model", [ds.static.InputSpec([None])])
    assert ds.grad(ds.jit.load(tmp_path / "model")(x), x)[0].tolist() == x.grad.tolist()
    ds.jit.save(returned, tmp_path / "model", [ds.static.InputSpec([None])])
    assert ds.grad(ds.jit.load(tmp_path / "model")(x).sum(), x)[0].tolist() == [-1] * 3
