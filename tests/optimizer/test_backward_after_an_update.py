"""A parameter that is updated or frozen between the forward pass and `backward` still gets its gradient."""

import pytest

import dy2static as ds
from support.eager import compare, strict, tensor


def two_losses_of_one_forward_pass(weight, optimizer, x):
    y = weight * weight * x
    y.sum().backward(retain_graph=True)
    optimizer.step()
    (y * weight).sum().backward()


def updated_on_one_path(weight, optimizer, x):
    y = weight * weight * x
    y.sum().backward(retain_graph=True)
    if x[0] > 0:
        optimizer.step()
    (y * weight).sum().backward()


def updated_in_a_tensor_loop(weight, optimizer, x):
    y = weight * weight * x
    while x.abs().max() > 1:
        (y * weight).sum().backward(retain_graph=True)
        optimizer.step()
        x = x * 0.5
    (y * weight).sum().backward()


def updated_in_nested_tensor_loops(weight, optimizer, x):
    while x.abs().max() > 1:
        y, left = weight * weight, x[0]
        while left > 0:
            weight.square().sum().backward()
            optimizer.step()
            left = left - 1
        (y * weight).sum().backward()
        x = x * 0.5


def grad_after_clamping(weight, optimizer, x):
    y = weight * weight * x
    with ds.no_grad():
        weight.set_value(weight.clip(-1, 1))
    return ds.grad((y * weight).sum(), weight)


def frozen_meanwhile(weight, optimizer, x):
    y = weight * weight * x
    weight.stop_gradient = True
    (y * weight).sum().backward(retain_graph=True)
    weight.stop_gradient = False
    (y * weight).sum().backward()


def leaves_made_inside(weight, optimizer, x):
    own, view = x * 2, (x * 3).detach()
    own.stop_gradient = view.stop_gradient = False
    y = own * view
    with ds.no_grad():
        own.add_(1)
        view.add_(1)
    (y * own * view).sum().backward()
    return own.grad, view.grad


def grad_for_a_result_that_is_written(weight, optimizer, x):
    kept, replaced = weight * x, weight * x
    y = kept * replaced
    with ds.no_grad():
        kept.add_(1)
        replaced.add_(1)
    replaced.multiply_(x)
    return ds.grad((y * kept * replaced).sum(), [kept, replaced])


@pytest.mark.parametrize(
    "function",
    [
        two_losses_of_one_forward_pass,
        updated_on_one_path,
        updated_in_a_tensor_loop,
        updated_in_nested_tensor_loops,
        grad_after_clamping,
        frozen_meanwhile,
        leaves_made_inside,
        grad_for_a_result_that_is_written,
    ],
)
def test_the_gradient_is_eager_modes(function):
    def scenario(jit):
        weight, step = tensor([0.5, -1.5]), jit(function)
        optimizer = ds.optimizer.SGD(0.01, [weight])
        for row in ([3.0, 1.0], [-0.5, 0.5], [-2.0, 1.0]):
            yield step(weight, optimizer, ds.to_tensor(row)), weight
            optimizer.clear_grad()

    compare(scenario)


def test_a_hook_on_an_updated_parameter_is_not_passed_over():
    weight = tensor()
    weight.register_hook(print)
    with pytest.raises(ds.ConversionError, match="register_hook"):
        strict(grad_after_clamping)(weight, None, ds.ones([3]))


@pytest.mark.parametrize(("is_blocked", "expected"), [(False, -1.5), (True, 1.0)])
def test_a_static_program_minimizes_two_losses_of_one_forward_pass(is_blocked, expected):
    weight = tensor([2.0])
    with ds.static.program_guard(program := ds.static.Program()):
        first, second = (weight * weight).sum(), (weight * 10).sum()
        ds.optimizer.SGD(0.25, [weight]).minimize(first)
        ds.optimizer.SGD(0.25, [weight]).minimize(second, no_grad_set=[weight] * is_blocked)
    ds.static.Executor(backend="numpy").run(program)
    assert weight.tolist() == [expected]
