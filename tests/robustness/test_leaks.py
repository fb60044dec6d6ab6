"""Calls, and functions that are converted and then dropped, leave nothing behind."""

import collections
import contextlib
import ctypes
import functools
import gc
import io
import itertools
import linecache
import os
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.ir import ops
from dy2static.ir.dispatch import apply
from support.processes import in_child, live_bytes
from support.programs import build, native, tensor


class _HeapInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 4), ("mapped", ctypes.c_size_t), ("between", ctypes.c_size_t * 2),
                ("used", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))  # fmt: skip


def heap_bytes():
    """What `malloc` has handed out."""
    library = ctypes.CDLL(None)
    if not hasattr(library, "mallinfo2"):
        pytest.skip("needs glibc")
    info = ctypes.CFUNCTYPE(_HeapInfo)(("mallinfo2", library))()
    return info.used + info.mapped


def loaded_programs():
    return {line.partition("/")[2] for line in Path("/proc/self/maps").read_text().splitlines() if "/program-" in line}


def holdings():
    for _ in range(3):  # What one collection frees may let go of more.
        gc.collect()
    return collections.Counter(
        buffers=live_bytes(),
        libraries=len(loaded_programs()),
        files=len(os.listdir("/proc/self/fd")),
        objects=sys.getallocatedblocks(),
        heap=heap_bytes(),
    )


def assert_no_growth(step, warm_up, count, bytes_each):
    """Leaking one object in each step, or `bytes_each` outside Python, would show."""
    samples, numbers = [holdings()], itertools.count()
    for length in (warm_up, *[count // 4] * 4):
        for number in itertools.islice(numbers, length):
            step(number)
        samples.append(holdings())
    growth = samples[-1] - samples[1]
    assert not (growth["buffers"] or growth["libraries"] or growth["files"]), samples
    assert growth["objects"] < count / 2, samples
    # One of Python's own tables may double at any time, but a leak is in every quarter.
    assert min((after - before)["heap"] for before, after in itertools.pairwise(samples[1:])) < count / 4 * bytes_each


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.heavy)])
def test_calls_leak_nothing(count):
    """With a backward, without one, with an error, and with a call back into Python."""

    @ds.to_static(backend="native", full_graph=True)
    def function(x, index):
        rows = []
        while x.sum() < 20:
            x = x * x + 1
            rows.append(x)
        if index != 1:
            print(index)
        return ds.stack(rows).sum() * x[index]

    x, quiet, loud, bad = ds.to_tensor([1.0, 2.0], stop_gradient=False), *map(ds.to_tensor, (1, 0, 2))

    def step(number):
        if number % 25 == 0:
            with contextlib.redirect_stdout(io.StringIO()):
                function(x, loud)
                with pytest.raises(IndexError):
                    function(x, bad)
        result = function(x, quiet)
        if number % 2:
            result.backward()

    in_child(lambda: assert_no_growth(step, 200, count, bytes_each=8))


SOURCE = """
class Model(ds.nn.Layer):  # Version {number}.
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([2])

    def forward(self, x):
        return x * self.weight
"""


def convert_and_drop(number):
    """Its code, its class and its globals are all new, as when a notebook's cell is run again."""
    name, source, names = f"<cell {number}>", SOURCE.format(number=number), {"ds": ds, "__name__": "cell"}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), names)
    model = ds.to_static(names["Model"](), backend="native", full_graph=True)
    model(ds.ones([2])).backward()
    assert len(loaded_programs()) >= 2
    del linecache.cache[name]


@pytest.mark.heavy
def test_a_thousand_functions_converted_and_dropped_leak_nothing():
    in_child(lambda: assert_no_growth(convert_and_drop, 40, 1000, bytes_each=16))


class Plain(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([3])

    def forward(self, x):
        return ds.sin(x * self.weight).sum()


class CallingBack(Plain):
    def forward(self, x):
        ds.jit.host_call(self.note, x)
        return super().forward(x)

    def note(self, _):
        pass


def refused_closure():
    layer = Plain()

    def function(x):
        return layer(x) * np.asarray(x).tolist()[0]

    return layer, function


@pytest.mark.parametrize(
    "make",
    [lambda: [Plain()] * 2, lambda: [CallingBack()] * 2, refused_closure],
    ids=["plain", "calling back", "running eagerly"],
)
def test_dropping_a_function_frees_its_model_and_unloads_its_libraries(make):
    def run():
        before = loaded_programs()
        layer, function = make()
        with warnings.catch_warnings(action="ignore" if make is refused_closure else "error"):
            ds.to_static(function, backend="native")(ds.to_tensor([1.0, 2, 3], stop_gradient=False) * 2).backward()
        assert loaded_programs() - before
        gone = weakref.ref(layer)
        del layer, function
        holdings()
        assert gone() is None
        assert loaded_programs() <= before

    in_child(run)


def test_a_program_is_collected_even_if_its_callback_refers_to_it():
    def run():
        before, cycle = loaded_programs(), []
        callback = functools.partial(lambda *_: (), cycle)
        cycle.append(native(build(lambda x: apply(ops.host, x, callback=callback, results=()), tensor(3))))
        assert loaded_programs() - before
        callback = cycle = None
        holdings()
        assert loaded_programs() <= before

    in_child(run)


def test_results_and_their_gradients_outlive_the_function():
    def run():
        x = ds.to_tensor(np.full((600, 600), 0.5, "float32"), stop_gradient=False)
        before = loaded_programs()
        result = ds.to_static(lambda x: ds.exp(ds.sin(x)), backend="native")(x)
        holdings()
        result.sum().backward()
        result = result.numpy()
        holdings()
        assert loaded_programs() <= before
        return float(result[-1, -1]), float(x.grad[-1, -1])

    value = np.exp(np.sin(0.5))
    assert in_child(run) == pytest.approx((value, value * np.cos(0.5)))


def test_a_destructor_can_call_a_function_that_is_being_collected_with_it():
    seen = []

    class Owner:
        def __del__(self):
            seen.append(float(self.function(ds.ones([]))))

    def run():
        owner = Owner()
        owner.function, owner.itself = ds.to_static(lambda x: x + 41, backend="native"), owner
        owner.function(ds.ones([]))
        del owner
        gc.collect()
        return seen

    assert in_child(run) == [42]


@pytest.mark.parametrize("convert", [ds.to_static, ds.value_and_grad])
def test_a_first_call_does_not_keep_its_arrays_until_garbage_is_collected(convert):
    function, array = convert(lambda a: np.add(a, 1, out=a).sum()), np.ones(5)
    gone = weakref.ref(array)
    gc.disable()
    try:
        function(array)
        del array
        assert gone() is None
    finally:
        gc.enable()
