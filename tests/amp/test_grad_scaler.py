"""Loss scaling, against steps worked out by hand, and as one program against eager mode."""

import math

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.amp import GradScaler, auto_cast
from support.eager import compare, strict

INF, NAN = math.inf, math.nan


def scale_of(scaler):
    return scaler.state_dict()["scale"].item()


def stepping(scaler, optimizer, loss):
    scaler.step(optimizer)
    scaler.update()


def minimizing(scaler, optimizer, loss):
    scaler.minimize(optimizer, loss)


def clipping(scaler, optimizer, loss):
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_value_(optimizer._groups[0].parameters, 100.0)
    stepping(scaler, optimizer, loss)


@pytest.mark.parametrize("finish", [stepping, minimizing, clipping])
@pytest.mark.parametrize("is_converted", [False, True])
def test_steps_and_the_schedule_of_the_scale(finish, is_converted):
    weight, unused = ds.create_parameter([1], "float32", is_bias=True), ds.create_parameter([1], "float32")
    optimizer = ds.optimizer.SGD(1.0, [weight, unused])
    scaler = GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)

    def step(slope):
        loss = scaler.scale((weight * slope).sum())
        loss.backward()
        finish(scaler, optimizer, loss)
        optimizer.clear_grad()

    function, found = strict(step) if is_converted else step, []
    for slope in [1, 2, INF, 3, NAN, -INF, 4, 5, 6]:
        function(ds.to_tensor(float(slope)))
        found.append((-weight.item(), scale_of(scaler)))
    assert found == [(1, 8), (3, 16), (3, 16), (6, 16), (6, 16), (6, 8), (10, 8), (15, 16), (21, 16)]
    assert unused.grad is None and (not is_converted or function.get_traced_count() == 1)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_a_whole_step_is_one_program(level, executor):
    def scenario(jit):
        model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
        optimizer = ds.optimizer.Momentum(0.05, parameters=model.parameters())
        ds.amp.decorate(model, optimizer, level)
        scaler, x, scales = GradScaler(init_loss_scaling=2.0**18, incr_every_n_steps=3), ds.randn([8, 3]), []

        @jit
        def step(x):
            with auto_cast(level=level):
                loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            return loss.detach()

        losses = []
        for _ in range(20):
            losses.append(step(x).item())
            scales.append(scale_of(scaler))
        assert losses[0] == losses[1] > losses[-1] and {*np.sign(np.diff(scales))} == {-1, 0, 1}
        assert not hasattr(step, "get_traced_count") or step.get_traced_count() == 1
        yield losses, scales, [each.float() for each in model.parameters()]

    compare(scenario, ds.to_static(full_graph=True))


def test_it_saves_gradients_that_float16_would_lose():
    def gradient(scaler):
        weight = ds.create_parameter([1, 1], "float32")
        with auto_cast():
            scaler.scale((ds.ones([1, 1]) @ weight).sum() * 2.0**-30).backward()
        scaler.unscale_(ds.optimizer.SGD(parameters=[weight]))
        return weight.grad.item()

    assert (gradient(GradScaler()), gradient(GradScaler(enable=False))) == (2.0**-30, 0)


@pytest.mark.parametrize("settings", [{}, {"use_dynamic_loss_scaling": False}, {"enable": False}])
def test_two_optimizers_that_step_on_some_calls(settings):
    def scenario(jit):
        weights = [ds.create_parameter([1], "float32") for _ in range(2)]
        optimizers = [ds.optimizer.Adam(0.1, parameters=[each]) for each in weights]
        scaler = GradScaler(incr_every_n_steps=2, **settings)

        @jit
        def step(slope, is_last):
            scaler.scale((weights[0] * slope + weights[1]).sum()).backward()
            if is_last:
                for optimizer in optimizers:
                    scaler.step(optimizer)
                    optimizer.clear_grad()
                scaler.update()

        for count, slope in enumerate([1.0, 2.0, INF, 3.0, 4.0, 5.0, 6.0, 7.0]):
            step(ds.to_tensor(slope), ds.to_tensor(count % 2 == 1))
            yield weights, scaler.state_dict()

    compare(scenario)


def test_calls_out_of_order():
    scaler, optimizer = GradScaler(), ds.optimizer.SGD(parameters=[ds.create_parameter([1], "float32")])
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match=r"unscale_\(\) has already been called"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    for call in (scaler.step, scaler.unscale_):
        with pytest.raises(RuntimeError, match=r"step\(\) has already been called"):
            call(optimizer)


def test_settings_and_state(tmp_path):
    scaler, loaded = GradScaler(), GradScaler()
    settings = {"init_loss_scaling": 3.0, "incr_ratio": 4.0, "decr_ratio": 0.25}
    for name, value in (settings | {"incr_every_n_steps": 5, "decr_every_n_nan_or_inf": 6}).items():
        getattr(scaler, f"set_{name}")(value)
        assert getattr(scaler, f"get_{name}")() == value
        with pytest.raises(ValueError, match="must be"):
            GradScaler(**{name: 0})
    scaler.minimize(ds.optimizer.SGD(parameters=[ds.create_parameter([1], "float32")]), None)
    ds.save(scaler.state_dict(), tmp_path / "scaler")
    loaded.load_state_dict(ds.load(tmp_path / "scaler"))
    assert loaded.state_dict() == scaler.state_dict() and loaded.state_dict()["incr_count"] == 1
    with pytest.raises(ValueError, match="lacks scale"):
        loaded.load_state_dict(GradScaler(enable=False).state_dict())
