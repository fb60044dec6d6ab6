"""Whatever a function read may change before the next call."""

import array
import collections
import dataclasses
import functools
import itertools
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, like_eager, like_eager_or_refused, strict, tensor

X = ds.to_tensor([1.0, -2.0, 3.0])


class Box:
    def __init__(self, gain=1.0):
        self.gain = gain


@like_eager
def test_train_eval_and_hooks(jit):
    model = jit(ds.nn.Sequential(ds.nn.Linear(3, 3), ds.nn.BatchNorm1D(3), ds.nn.Dropout(0.5)))
    batch = ds.randn([4, 3])
    yield model(batch), model(batch), model.state_dict()
    yield model.eval()(batch)
    handle = model[0].register_forward_post_hook(lambda layer, inputs, output: output * 2)
    yield model(batch)
    handle.remove()
    model[1].register_forward_pre_hook(lambda layer, inputs: inputs[0] + 1)
    yield model(batch)
    model[2] = ds.nn.Tanh()
    model[0].weight.stop_gradient = True
    model(batch).sum().backward()
    yield model.parameters()


@like_eager
def test_aliased_arguments(jit):
    @jit
    def bump(a, b):
        a.add_(1)
        return a + b, a is b

    a, b = X.clone(), X.clone()
    yield bump(a, b), bump(a, a), bump(b, a), a, b


@like_eager
def test_constants_that_compare_equal(jit):
    scaled = jit(lambda x, k, ks: (x / k if k else ds.ones([1]) / ks[-1], k, ks[-1]))
    for k in (1, 1.0, True, 0.0, -0.0, np.float32(1)):
        yield scaled(X, k, [k] * 20)


@like_eager
def test_functions_as_arguments(jit):
    apply = jit(lambda function, x: function(x))
    for function in (ds.tanh, ds.exp, ds.abs, ds.sum, ds.max, ds.nn.functional.relu, ds.nn.functional.sigmoid):
        yield apply(function, X)
    for k in (2, 3):
        yield apply(lambda x, k=k: x * k, X), apply(functools.partial(ds.multiply, y=k), X)
    for method in (X.add, X.multiply, (X * 2).add, X.__sub__, X.__rsub__):
        yield apply(method, X + 1)


@like_eager
def test_closures_and_defaults(jit):
    def helper(x, shift=1, *, power=1):
        return (x + shift) ** power * gain

    gain, run = 2, jit(lambda x: helper(x))
    yield run(X)
    gain = 3
    yield run(X)
    helper.__defaults__ = (5,)
    yield run(X)
    helper.__kwdefaults__["power"] = 2
    yield run(X)


def _with(**members):
    return lambda kind: [setattr(kind, name, member) for name, member in members.items()]


CLASS_CHANGES = {
    "attribute": _with(gain=5.0),
    "method": _with(method=lambda self, x: x * 7),
    "static method": _with(static=staticmethod(lambda x: x * 7)),
    "class method": _with(of_class=classmethod(lambda cls, x: x * 7)),
    "property": _with(size=property(lambda self: 7)),
    "special method": _with(__call__=lambda self, x: x * 7),
    "inherited": _with(inherited=lambda self, x: x * 7),
    "initializer": _with(__init__=lambda self: setattr(self, "gain", 9)),
}


@pytest.mark.parametrize("change", CLASS_CHANGES)
@pytest.mark.parametrize("made_inside", [False, True])
def test_a_class_is_patched(change, made_inside):
    def scenario(jit):
        class Base:
            gain = 2.0
            size = property(lambda self: 3)
            static = staticmethod(lambda x: x + 1)
            of_class = classmethod(lambda cls, x: x + cls.gain)

            def method(self, x):
                return x * self.gain

            __call__ = inherited = method

        class Child(Base):
            def inherited(self, x):
                return super().inherited(x) + super().gain

        given = Child()

        @jit
        def run(x):
            it = Child() if made_inside else given
            return it.method(x), it.static(x), it.of_class(x), x * it.size, it(x), it.inherited(x)

        yield run(X)
        CLASS_CHANGES[change](Base)
        yield run(X)

    compare(scenario)


@like_eager
def test_an_instance_shadows_its_class(jit):
    class Scaler:
        gain = 2.0
        static = staticmethod(lambda x: x)

        def apply(self, x):
            return self.static(x) * self.gain

    scaler, run = Scaler(), jit(lambda it, x: (it.apply(x), getattr(it, "bias", 0), hasattr(it, "bias")))
    yield run(scaler, X)
    for name, value in [("gain", 3.0), ("static", ds.exp), ("bias", 1), ("apply", ds.tanh)]:
        setattr(scaler, name, value)
        yield run(scaler, X)


@like_eager
def test_objects_as_keys_and_members(jit):
    first, second, a, b = Box(), Box(), tensor([1.0]), tensor([1.0])
    rates, frozen, by_id = {first: 2.0, second: 3.0, a: 4.0, b: 5.0}, {first, a}, {id(first): 1, id(a): 2}
    run = jit(lambda key: (X * rates[key], key in frozen, by_id.get(id(key))))
    yield run(first), run(second), run(a), run(b)
    total = jit(lambda: X * sum(box.gain for box in rates if isinstance(box, Box)))
    yield total()
    first.gain = 10.0
    yield total()


@like_eager
def test_keys_that_hash_by_value(jit):
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    table = {Key("a"): 1, Key("b"): 2}
    index, get, member = jit(lambda key: X * table[key]), jit(lambda key: table.get(key)), jit(lambda key: key in table)
    yield [index(Key(name)) for name in "ab"], [(get(Key(name)), member(Key(name))) for name in "abc"]


@like_eager
def test_reads_made_by_built_in_code(jit):
    box, gain_of = Box(), operator.attrgetter("gain")
    layers = ds.nn.LayerList([ds.nn.Tanh()])
    getter = jit(lambda: X * gain_of(box))
    chained = jit(lambda: len(list(itertools.chain.from_iterable([layers]))))
    yield getter(), chained()
    box.gain = 4.0
    layers.append(ds.nn.ReLU())
    yield getter(), chained()


@like_eager
def test_imports_inside_the_function(jit):
    settings = sys.modules["guarded_settings"] = types.ModuleType("guarded_settings")
    settings.GAIN, settings.box, settings.SHIFT = 2.0, Box(), 0.0

    @jit
    def run(x):
        import guarded_settings
        from guarded_settings import GAIN, box

        box.gain += 1
        return x * GAIN + guarded_settings.SHIFT

    yield run(X), settings.box
    settings.GAIN, settings.SHIFT = 3.0, 1.0
    yield run(X), settings.box
    del sys.modules["guarded_settings"]


CONTAINERS = {
    "list": lambda: [1, 2],
    "dict": lambda: {0: 1},
    "deque": lambda: collections.deque([1]),
    "ndarray": lambda: np.ones(2),
    "masked array": lambda: np.ma.ones(2),
    "bytearray": lambda: bytearray([1]),
    "array": lambda: array.array("i", [1]),
    "user dict": lambda: collections.UserDict({0: 1}),
    "chain map": lambda: collections.ChainMap({0: 1}),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_container_changes(kind):
    @like_eager_or_refused
    def check(jit):
        held = CONTAINERS[kind]()
        run = jit(lambda: X * float(held[0]))
        yield run()
        held[0] = 5
        yield run()

    check()


@like_eager_or_refused
def test_views_of_a_dict(jit):
    table = {"a": 1}
    proxy, values = types.MappingProxyType(table), table.values()
    by_proxy, by_view = jit(lambda: X * proxy["a"]), jit(lambda: X * sum(values))
    yield by_proxy(), by_view()
    table["a"] = 2
    yield by_proxy(), by_view()


@like_eager_or_refused
def test_thread_local_settings(jit):
    local = threading.local()
    run = jit(lambda: X * getattr(local, "gain", 1))
    yield run()
    local.gain = 2
    yield run()


@like_eager
def test_the_environment(jit):
    run = jit(lambda: X * int(os.environ.get("GUARDED_GAIN", "1")))
    yield run()
    os.environ["GUARDED_GAIN"] = "3"
    yield run()
    del os.environ["GUARDED_GAIN"]


@like_eager
def test_a_cached_function_keeps_its_first_answer(jit):
    box = Box()

    @functools.cache
    def ramp(n):
        return ds.arange(n).astype("float32") * box.gain

    run = jit(lambda x: x * ramp(x.shape[0]))
    yield run(X)
    box.gain = 2.0
    yield run(X), run(X[:2]), run(X[:1])
    ramp.cache_clear()
    yield run(X)


@like_eager_or_refused
def test_a_cached_function_has_its_effects_once(jit):
    @functools.cache
    def projection(n):
        print("made")
        return ds.randn([n])

    run = jit(lambda x: x * projection(3))
    yield run(X), run(X)


@like_eager
def test_a_cached_function_that_only_warns_does_so_once_and_when_reached(jit):
    @functools.cache
    def warn_once(text):
        print(text)

    @jit
    def run(x):
        if x.sum() > 0:
            warn_once("positive")
        print("end")
        return x + 1

    yield run(-X.abs()), run(X.abs()), run(X.abs())
    warn_once.cache_clear()
    yield run(X.abs())


@like_eager
def test_grad_mode_and_default_dtype(jit):
    run, x = jit(lambda x: (x * 2, ds.ones([1]))), tensor()
    yield run(x)
    with ds.no_grad():
        yield run(x)
    ds.set_default_dtype("float64")
    try:
        yield run(x)
    finally:
        ds.set_default_dtype("float32")


@like_eager_or_refused
def test_reads_in_special_methods_and_class_bodies(jit):
    class Label:
        def __str__(self):
            return str(gain)

    class Scaled(tuple):
        def __new__(cls, x):
            return super().__new__(cls, (x * gain,))

    def with_class():
        class Settings:
            scale = gain

        return X * Settings.scale

    label = Label()
    functions = [jit(each) for each in (lambda: f"{label}", lambda: Scaled(X)[0], with_class)]
    for gain in (1, 2):  # noqa: B007
        yield [function() for function in functions]


@like_eager_or_refused
def test_objects_behind_proxies(jit):
    box, rows = Box(), collections.UserList([1.0])
    proxy = weakref.proxy(box)
    by_proxy, as_tensor = jit(lambda: X * getattr(proxy, "gain", 0)), jit(lambda: ds.to_tensor(rows))
    yield by_proxy(), as_tensor()
    box.gain = rows[0] = 2.0
    yield by_proxy(), as_tensor()


def test_a_global_comes_to_hide_a_builtin(monkeypatch):
    run = strict(lambda: abs(-2))
    assert run() == 2
    monkeypatch.setitem(globals(), "abs", str)
    assert run() == "-2"


@like_eager
def test_promoted_numbers_keep_pythons_range(jit):
    powers = jit(lambda k, x: (2**k, 2 ** x.shape[0]))
    for k in (1, 2, 3, 0):
        yield powers(k, ds.ones([k]))
    yield powers(-1, X), powers(70, ds.ones([70]))


def test_the_library_is_patched(monkeypatch):
    run = strict(lambda x: ds.abs(x).max())
    assert run(X).item() == 3
    monkeypatch.setattr(ds, "abs", ds.neg)
    assert run(X).item() == 2
    monkeypatch.setattr(ds.Tensor, "max", ds.Tensor.min)
    assert run(X).item() == -3


@like_eager_or_refused
def test_a_cached_function_sees_earlier_writes(jit):
    box = Box()
    gain = functools.cache(lambda: box.gain)

    @jit
    def run(x):
        box.gain = 5.0
        return x * gain()

    yield run(X)
