"""Writes under tensor control flow, to objects that outlive the call."""

import collections
import dataclasses
import enum
import functools
import types

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, inputs, like_eager, like_eager_or_refused, outcome, strict, tensor

STEPS = 0


class Tracker(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = ds.nn.Linear(3, 3)
        self.register_buffer("peak", ds.zeros([3]))
        self.halvings, self.last, self.sizes, self.totals = 0, None, [], {"up": 0.0, "down": 0.0}

    def note(self, x):
        self.totals["up" if x.sum() > 0 else "down"] += x.sum().item()
        self.peak[:] = ds.maximum(self.peak, x.detach())

    def forward(self, x):
        self.note(x)
        while x.abs().max() > 1:
            x = x / 2
            self.halvings += 1
            self.sizes.append(x.abs().max().item())
        if x[0] > 0.3:
            self.last = x.detach()
        return self.linear(x)


def test_attributes_buffers_and_containers(executor):
    def scenario(jit):
        layer = jit(Tracker())
        for x in inputs():
            layer(x).sum().backward()
            yield layer, x

    compare(scenario, functools.partial(strict, backend=executor))


@like_eager
def test_globals_and_nonlocals(jit):
    global STEPS
    STEPS, best = 0, None

    def count():
        global STEPS
        STEPS += 1

    @jit
    def step(x):
        nonlocal best
        if best is None or x.sum() > best:
            best = x.sum()
            count()

    for x in inputs() * 2:
        yield step(x), STEPS, best


@like_eager
def test_class_attributes(jit):
    class Base:
        calls, seen = 0, False

    class Counter(Base):
        def step(self, x):
            Base.seen = True
            if x.sum() > 0:
                Base.calls += 1
            return x * self.calls, Counter.calls, self.seen

    step = jit(Counter().step)
    for x in inputs() * 2:
        yield step(x), Base.calls


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"frozen": True}, {"frozen": True, "slots": True}])
def test_dataclasses(options):
    @dataclasses.dataclass(**options)
    class State:
        value: ds.Tensor
        trail: list = dataclasses.field(default_factory=list)
        sign: int = dataclasses.field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "sign", 1 if self.value.sum() > 0 else -1)

    def scenario(jit):
        @jit
        def advance(state, x):
            state.trail.append(state.sign)
            if x.sum() > 1:
                state = State(state.value - x)
            return state

        state = State(tensor())
        for x in inputs():
            yield advance(state, x), state

    compare(scenario)


@like_eager
def test_a_window_of_recent_values(jit):
    recent = collections.deque(maxlen=2)

    @jit
    def smooth(x):
        recent.append(x if x.sum() > 0 else -x)
        return sum(recent) / len(recent)

    for x in inputs():
        yield smooth(x), recent


@like_eager_or_refused
def test_a_window_that_grows_under_a_condition(jit):
    recent = collections.deque(maxlen=2)

    @jit
    def keep(x):
        if x.sum() > 0:
            recent.append(x)

    for x in inputs():
        yield keep(x), recent


@like_eager
def test_a_stack_that_is_pushed_and_popped(jit):
    stack = [tensor()]

    @jit
    def step(x):
        if x.sum() > 0:
            stack.append(x)
        else:
            x = x + stack.pop()
        return x, len(stack)

    for x in inputs():
        yield step(x), stack


@like_eager
def test_dicts_with_defaults(jit):
    class Registry(dict):
        def __missing__(self, key):
            self[key] = len(self)
            return self[key]

    losses, ids = collections.defaultdict(list), Registry()

    @jit
    def record(name, x):
        losses[name].append(x.sum())
        return x * ids[name]

    for name, x in zip("abab", inputs(), strict=True):
        yield record(name, x), dict(losses), dict(ids)


@like_eager
def test_writes_to_keys_and_members(jit):
    class Meter:
        count = 0

    keyed, member = Meter(), Meter()
    weights, active = {keyed: 2}, {member}

    @jit
    def tick(x):
        for meter in [*weights, *active]:
            meter.count += 1 if x.sum() > 0 else 0

    for x in inputs():
        yield tick(x), keyed.count, member.count


@like_eager
def test_attribute_hooks_and_lazy_state(jit):
    class Config(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    class Lazy:
        @functools.cached_property
        def table(self):
            print("built")
            return ds.arange(3).astype("float32")

    config, lazy, space = Config(gain=2.0, calls=0), Lazy(), types.SimpleNamespace(spare=1)

    @jit
    def run(x):
        config.calls += 1
        if not hasattr(space, "first"):
            space.first = x
            del space.spare
        return x * lazy.table * config.gain + space.first

    for x in inputs():
        config.gain += 1
        yield run(x), dict(config), space


@like_eager_or_refused
def test_writes_through_the_attribute_dict(jit):
    space = types.SimpleNamespace(total=0)

    @jit
    def run(x):
        space.__dict__.update(total=space.total + 1)
        vars(space)["last"] = x

    for x in inputs():
        yield run(x), space


@like_eager
def test_writes_before_an_error_last(jit):
    log = types.SimpleNamespace(started=0, finished=0)

    @jit
    def step(x):
        log.started += 1
        print("started")
        if x.sum() < 0:
            raise ValueError("negative")
        log.finished += 1

    for x in inputs():
        yield outcome(step, x), log


def test_a_refusal_leaves_no_mark():
    layer, x = Tracker(), tensor()

    def run():
        ds.set_default_dtype("float64")
        return layer(x).numpy()

    with pytest.raises(ds.ConversionError):
        strict(run)()
    dtype = ds.get_default_dtype()
    ds.set_default_dtype("float32")
    assert (layer.halvings, layer.sizes, layer.last, layer.peak.tolist()) == (0, [], None, [0, 0, 0])
    assert dtype == "float32"


def test_a_whole_training_step(executor):
    def scenario(jit):
        model = ds.nn.Sequential(ds.nn.Linear(3, 4), ds.nn.Tanh(), ds.nn.Linear(4, 1))
        optimizer = ds.optimizer.SGD(0.1, model.parameters(), grad_clip=ds.nn.ClipGradByGlobalNorm(1.0))

        @jit
        def step(x):
            (slope,) = ds.grad(model(x).sum(), x, create_graph=True)
            loss = (model(x) ** 2).sum() + (slope**2).sum()
            loss.backward()
            if loss > 0.1:
                optimizer.step()
            optimizer.clear_grad()
            return loss.item()

        for x in inputs():
            yield step(x), model.parameters(), x

    compare(scenario, functools.partial(strict, backend=executor))


@like_eager_or_refused
def test_a_layer_that_builds_itself_on_its_first_call(jit):
    class Lazy(ds.nn.Layer):
        def forward(self, x):
            if not hasattr(self, "linear"):
                self.linear = ds.nn.Linear(x.shape[-1], 2)
            return self.linear(x)

    layer = jit(Lazy())
    for x in inputs():
        layer(x).sum().backward()
        yield layer.parameters(), x


@like_eager_or_refused
def test_a_leaf_that_is_returned_with_its_gradient(jit):
    @jit
    def probe(x):
        leaf = x.detach()
        leaf.stop_gradient = False
        (leaf * leaf).sum().backward()
        return leaf

    yield probe(tensor())


@like_eager
def test_state_on_functions_and_enum_members(jit):
    phase = enum.Enum("Phase", ["TRAIN"]).TRAIN

    def count(seen=[]):  # noqa: B006
        seen.append(1)
        count.calls += len(seen)
        phase.steps += 1

    count.calls = phase.steps = 0
    run = jit(lambda: count())
    for _ in range(4):
        yield run(), count.calls, phase.steps


@like_eager
def test_every_call_returns_new_objects(jit):
    make = jit(lambda: (ds.zeros([2]), {"rows": []}, np.zeros(2), {1}))
    for _ in range(2):
        yield (made := make())
        made[0].add_(1), made[1]["rows"].append(1), made[2].fill(1), made[3].add(2)


@like_eager_or_refused
def test_a_returned_view_of_an_array(jit):
    array = np.zeros(3)
    jit(lambda: array[1:])().fill(5)
    yield array


@like_eager
def test_an_optimizer_that_keeps_state_by_parameter(jit):
    model, velocities = ds.nn.Linear(3, 1), {}

    @jit
    def step(x):
        model(x).sum().backward()
        with ds.no_grad():
            for parameter in model.parameters():
                velocities[parameter] = 0.9 * velocities.get(parameter, 0) + parameter.grad
                parameter.subtract_(0.1 * velocities[parameter])
        model.clear_gradients()

    for x in inputs():
        yield step(x), velocities
