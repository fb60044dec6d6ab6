"""What every optimizer shares: groups, decay, clipping, state and errors."""

import copy

import numpy as np
import pytest

import dy2static as ds


def with_gradients(*grads):
    """Parameters of value 1."""
    parameters = [ds.to_tensor([1.0], "float64", stop_gradient=False) for _ in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        if grad is not None:
            (parameter * grad).backward()
    return parameters


@pytest.mark.parametrize(
    ("grads", "decay", "clip", "expected"),
    [
        ((3, -4), None, None, [-0.5, 3]),
        ((3, -4), None, 10, [-0.5, 3]),
        ((3, -4, None), None, 1, [0.7, 1.4, 1]),
        ((3, -4), 0.2, 1, [0.6, 1.3]),  # Decay comes after clipping.
        ((0, None), 0.2, 1, [0.9, 1]),  # An absent gradient is not a zero one.
        ((None,), None, 1, [1]),
    ],
)
def test_step(grads, decay, clip, expected):
    parameters = with_gradients(*grads)
    ds.optimizer.SGD(0.5, parameters, decay, clip and ds.nn.ClipGradByGlobalNorm(clip)).step()
    assert [parameter.item() for parameter in parameters] == pytest.approx(expected, rel=1e-12)


def test_a_repeated_parameter_moves_once_and_a_frozen_one_not_at_all():
    repeated, frozen = with_gradients(1, 1)
    frozen.stop_gradient = True
    optimizer = ds.optimizer.SGD(1.0, [repeated, frozen, repeated])
    optimizer.set_lr(0.25)
    optimizer.step()
    assert (repeated.item(), frozen.item()) == (0.75, 1)


def test_training_recovers_a_linear_map():
    ds.seed(0)
    model, x = ds.nn.Linear(2, 1), ds.randn([32, 2])
    y = x @ ds.to_tensor([[2.0], [-3.0]]) + 0.5
    optimizer = ds.optimizer.SGD(0.2, model.parameters(), grad_clip=ds.nn.ClipGradByGlobalNorm(1.0))
    for _ in range(100):
        ds.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert [*model.weight.flatten().tolist(), model.bias.item()] == pytest.approx([2, -3, 0.5], abs=1e-4)


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="list of parameters"):
        ds.optimizer.SGD(0.1)
    with pytest.raises(ValueError, match="positive"):
        ds.nn.ClipGradByGlobalNorm(0)


def trained(optimizer, model, steps=2):
    for _ in range(steps):
        model(ds.ones([1, 2])).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return [each.tolist() for each in model.parameters()]


@pytest.mark.parametrize("kind", ["SGD", "Momentum", "Adam", "AdamW", "RMSProp"])
def test_state_moves_to_a_model_whose_parameters_have_other_names(kind):
    model = ds.nn.Sequential(ds.nn.Linear(2, 2), ds.nn.Linear(2, 2))
    first = getattr(ds.optimizer, kind)(0.1, parameters=model.parameters())
    first.set_lr(0.05)
    trained(first, model)
    twin = copy.deepcopy(model)
    second = getattr(ds.optimizer, kind)(0.1, parameters=twin.parameters())
    second.set_state_dict(first.state_dict())
    assert trained(first, model) == trained(second, twin)


def test_a_state_that_does_not_fit_changes_nothing():
    def adam(width, rate=0.1, kind=ds.optimizer.Adam):
        model = ds.nn.Linear(2, width)
        trained(optimizer := kind(rate, parameters=model.parameters()), model)
        return optimizer

    def numbers():
        return [np.array(value).tolist() for value in optimizer.state_dict().values()]

    optimizer = adam(3, 0.2)
    before = numbers()
    for state, complaint in [
        (adam(4).state_dict(), r"has shape \[2, 3\], but the state's has \[2, 4\]"),
        (adam(3, kind=ds.optimizer.Momentum).state_dict(), r"but the state has \['velocity'\]"),
        (adam(3, ds.optimizer.lr.StepDecay(0.1, 2)).state_dict(), "the state has a scheduler"),
        (ds.nn.Linear(2, 3).state_dict(), "'weight' is no part"),
        ({}, "has nothing for"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            optimizer.set_state_dict(state)
        assert numbers() == before


@pytest.mark.parametrize("jit", [lambda f: f, ds.to_static(full_graph=True, backend="numpy")], ids=["eager", "static"])
@pytest.mark.parametrize(("multi_precision", "expected"), [(False, [1, 2]), (True, [0.999, 1.999])])
def test_a_master_copy_keeps_updates_that_float16_would_lose(jit, multi_precision, expected):
    weight = ds.to_tensor([1.0], "float16", stop_gradient=False)
    weight.grad = ds.ones([1], "float16")
    step = jit(ds.optimizer.SGD(1e-4, [weight], multi_precision=multi_precision).step)
    for start, end in zip((1.0, 2.0), expected, strict=True):
        weight.set_value(ds.full([1], start, "float16"))
        for _ in range(10):
            step()
        assert weight.item() == np.float16(end)


def test_minimize_steps_only_what_it_is_asked_to():
    a, b, c = with_gradients(1, 1, 1)
    _, pairs = ds.optimizer.SGD(0.5, [a, b, c]).minimize(a.sum(), parameters=[a, b], no_grad_set={b})
    assert [each.item() for each in (a, b, c)] == [0.5, 1, 1]
    assert [each is a for each, _ in pairs] == [True]


def test_minimize_in_a_static_program_follows_its_scheduler(executor):
    def adam(parameters):
        schedule = ds.optimizer.lr.ExponentialDecay(0.1, 0.5)
        return ds.optimizer.Adam(schedule, parameters=parameters, grad_clip=ds.nn.ClipGradByGlobalNorm(1.0)), schedule

    model = ds.nn.Linear(2, 2)
    twin = copy.deepcopy(model)
    with ds.static.program_guard(program := ds.static.Program()):
        optimizer, schedule = adam(None)
        optimizer.minimize(model(ds.static.data("x", [None, 2])).square().sum())
    (eager, eager_schedule), runner = adam(twin.parameters()), ds.static.Executor()
    for _ in range(4):
        runner.run(program, {"x": np.ones([1, 2], "float32")})
        trained(eager, twin, 1)
        schedule.step()
        eager_schedule.step()
    np.testing.assert_allclose(model.weight, twin.weight, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "error", "complaint"),
    [
        (lambda p: ds.optimizer.SGD("fast", p), TypeError, "learning_rate must be a number"),
        (lambda p: ds.optimizer.SGD(0.1, set(p)), TypeError, "a set has another order"),
        (lambda p: ds.optimizer.SGD(0.1, []), ValueError, "no parameters"),
        (lambda p: ds.optimizer.SGD(0.1, p, grad_clip=1.0), TypeError, "must be a clipper"),
        (lambda p: ds.optimizer.SGD(0.1, [{"params": p, "lr": 2}]), ValueError, r"but not \['lr'\]"),
        (lambda p: ds.optimizer.SGD(0.1, [{"params": p}, {"params": p}]), ValueError, "more than one group"),
        (lambda p: ds.optimizer.Adam(0.1, 1.0, parameters=p), ValueError, r"beta1 must be in \[0, 1\)"),
        (lambda p: ds.optimizer.Adam(parameters=p, lazy_mode=True), NotImplementedError, "lazy_mode"),
        (lambda p: ds.optimizer.AdamW(parameters=p, weight_decay=ds.regularizer.L1Decay(1)), TypeError, "a number"),
        (lambda p: ds.optimizer.SGD(ds.optimizer.lr.StepDecay(1, 1), p).set_lr(1), RuntimeError, "scheduler"),
    ],
)
def test_bad_arguments_are_named(make, error, complaint):
    with pytest.raises(error, match=complaint):
        make(with_gradients(1))
