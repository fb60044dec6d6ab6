"""Backward, clipping, the update and clearing as one program, against eager mode."""

import math

import pytest

import dy2static as ds
from support.eager import compare, like_eager, strict


class Model(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.always, self.sometimes, self.never = (ds.nn.Linear(2, 2) for _ in range(3))

    def forward(self, x):
        y = self.always(x)
        if x[0] > 0:
            y = self.sometimes(y)
        return (y * y).sum()


def plain(model, optimizer, x, zero):
    model(x).backward()
    optimizer.step()
    optimizer.clear_grad(zero)


def clearing_first(model, optimizer, x, zero):
    optimizer.clear_grad(zero)
    model(x).backward()
    optimizer.step()


def skipping(model, optimizer, x, zero):
    loss = model(x / x[1])
    loss.backward()
    if ds.isfinite(loss):
        optimizer.step()
    optimizer.clear_grad(zero)


def skipping_backward_too(model, optimizer, x, zero):
    if ds.isfinite(loss := model(x / x[1])):
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(zero)


def accumulating_inside(model, optimizer, x, zero):
    for scale in x:
        model(x * scale).backward()
    optimizer.minimize(None)
    optimizer.clear_grad(zero)


def accumulating_in_a_tensor_loop(model, optimizer, x, zero):
    while x.abs().max() > 1:
        model(x).backward()
        x = x * -0.5
    optimizer.step()
    optimizer.clear_grad(zero)


ROWS = [[-1.0, 2.0], [-2.0, 0.0], [3.0, 1.0], [-0.5, 0.5], [2.0, 0.0], [1.0, -3.0]]
STEPS = [plain, clearing_first, skipping, skipping_backward_too, accumulating_inside, accumulating_in_a_tensor_loop]


def training(function, zero):
    def scenario(jit):
        model, step = Model(), jit(function)
        clip = ds.nn.ClipGradByGlobalNorm(1.0)
        optimizer = ds.optimizer.AdamW(0.1, parameters=model.parameters(), weight_decay=0.5, grad_clip=clip)
        for count, row in enumerate(ROWS, 1):
            optimizer.set_lr(0.1 / count)
            step(model, optimizer, ds.to_tensor(row), zero)
            yield [[each.detach(), each.grad] for each in model.parameters()], list(optimizer.state_dict().values())
        assert all(math.isfinite(each.sum().item()) for each in model.parameters())
        assert step is function or step.get_traced_count() == 1

    return scenario


@pytest.mark.parametrize("zero", [True, False])
@pytest.mark.parametrize("function", STEPS)
def test_one_program_trains_as_eager_mode_does(function, zero):
    compare(training(function, zero))


def test_natively():
    compare(training(skipping, True), lambda function: strict(function, backend="native"))


@like_eager
def test_accumulating_over_calls(jit):
    model = ds.nn.Linear(2, 1)
    optimizer = ds.optimizer.Momentum(0.1, parameters=model.parameters())

    @jit
    def step(x, count):
        model(x).square().sum().backward()
        if count % 3 == 2:
            optimizer.step()
            optimizer.clear_grad()

    for count, row in enumerate(ROWS * 3):
        step(ds.to_tensor(row), count)
        yield model.parameters()
    assert not hasattr(step, "get_traced_count") or step.get_traced_count() <= 4  # `count` is an input from the third.


@like_eager
def test_a_cleared_gradient_can_be_read_and_written(jit):
    weight = ds.to_tensor([1.0, 2.0], stop_gradient=False)
    optimizer = ds.optimizer.SGD(0.1, [weight])

    @jit
    def step():
        optimizer.clear_grad()
        seen = weight.grad
        if seen is not None:
            seen.add_(5)
        (weight * weight).sum().backward()
        return seen

    for _ in range(3):
        yield step(), weight.grad


@like_eager
def test_a_cleared_gradient_that_is_written_under_another_name(jit):
    weight, other = ds.to_tensor([1.0, 2.0], stop_gradient=False), ds.zeros([2])
    optimizer = ds.optimizer.SGD(0.1, [weight])

    @jit
    def step(target):
        target.add_(5)
        (weight * weight).sum().backward()

    for choose in (lambda: other, lambda: other, lambda: weight.grad):
        step(choose())
        yield weight.grad
        optimizer.clear_grad()


def test_a_step_neither_reads_nor_writes_zeros():
    weight = ds.to_tensor([1.0, 2.0], stop_gradient=False)
    optimizer = ds.optimizer.SGD(0.1, [weight])

    @strict
    def step():
        (weight * weight).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step()
    body = step.main_program.body
    assert ([each.shape for each in body.params], len(body.yields)) == ([(2,), ()], 1)  # The weight and the rate.
    assert weight.grad.tolist() == [0, 0]


@like_eager
def test_a_changed_setting_takes_effect(jit):
    model = ds.nn.Linear(2, 1)
    model(ds.ones([2])).backward()
    step = jit(ds.optimizer.SGD(0.1, model.parameters()).step)
    for strength in (1, 2, 3, 4):
        model.weight.regularizer = ds.regularizer.L2Decay(strength)
        step()
        model.bias.optimize_attr["learning_rate"] = strength / 2
        yield model.parameters()


@like_eager
def test_a_regularizer_that_is_changed_in_place_takes_effect(jit):
    weight, decay = ds.to_tensor([1.0, -2.0], stop_gradient=False), ds.regularizer.L1Decay()
    weight.sum().backward()
    step, penalty = jit(ds.optimizer.SGD(0.1, [weight], decay).step), jit(lambda: decay.gradient(weight) + decay.coeff)
    for strength in (0.0, 1.0, 2.0, 3.0, 0.0):
        decay._coeff = strength
        yield step(), penalty(), weight


@pytest.mark.parametrize("jit", [lambda function: function, strict], ids=["eager", "converted"])
def test_a_decay_of_one_element_suits_a_parameter_without_dimensions(jit):
    weight = ds.to_tensor(2.0, stop_gradient=False)
    weight.backward()
    jit(ds.optimizer.SGD(0.25, [weight], ds.to_tensor([0.5])).step)()
    assert weight.tolist() == 1.5
