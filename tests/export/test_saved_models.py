"""A loaded model against the eager one that it was saved from."""

import collections
import copy
import dataclasses
import logging
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.static import InputSpec
from support import program_check, tables
from support.op_table import TABLE
from support.program_strategy import program_from

VECTOR = [InputSpec([None])]
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


@pytest.fixture
def reload(tmp_path):
    def round_trip(target, input_spec=None):
        ds.jit.save(target, tmp_path / "model", input_spec)
        return ds.jit.load(tmp_path / "model")

    return round_trip


def tensor(*values, grad=False):
    return ds.to_tensor(np.array(values, "float32"), stop_gradient=not grad)


def normal(*shape):
    return ds.to_tensor(np.random.default_rng(0).normal(size=shape).astype("float32"))


def plain(value):
    if isinstance(value, ds.Tensor):
        return str(value.dtype), value.numpy().round(4).tolist()
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    return (isinstance(value, list), [*map(plain, value)]) if isinstance(value, (list, tuple)) else repr(value)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells = nn.LayerList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.unused = nn.Linear(1, 1)

    def forward(self, steps):
        state, states = ds.zeros([steps.shape[0], 4]), []
        for t in range(steps.shape[1]):
            state = ds.tanh(self.cells[0](steps[:, t]) + self.cells[1](state))
            if state.mean() > 0:
                state = state * 0.5
            states.append(state)
        return F.softmax(ds.stack(states, axis=1))


STEPS = [InputSpec([None, None, 4])]


def test_unknown_batch_and_length(reload, executor):
    layer = Recurrent()
    loaded = reload(layer, STEPS)
    for batch in (1, 7, 64):
        for length in (1, 7, 64):
            assert_close(loaded(normal(batch, length, 4)), layer(normal(batch, length, 4)))
    assert loaded._saved.cache.traced_count == 1


def test_fine_tuning_follows_the_original_and_can_be_saved_again(reload, executor):
    layer = Recurrent()
    loaded, x = reload(layer, STEPS), normal(3, 5, 4)
    assert list(loaded.state_dict()) == list(layer.state_dict())
    before = loaded(x)
    for model in (layer, loaded):
        optimizer = ds.optimizer.SGD(0.5, parameters=model.parameters())
        for _ in range(3):
            (model(x)[:, :, 0] ** 2).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    assert not np.allclose(before.numpy(), layer(x).numpy(), atol=1e-3)
    again = reload(loaded)
    assert_close(again(steps=x), layer(x))
    assert len(str(reload(again).program()).splitlines()) == len(str(again.program()).splitlines())


def test_in_a_new_process_without_the_source(tmp_path):
    layer, x = Recurrent(), normal(2, 3, 4)
    ds.jit.save(layer, tmp_path / "deep" / "model", STEPS)
    np.save(tmp_path / "x.npy", x.numpy())
    script = "import dy2static as ds, numpy as np; np.save('y.npy', ds.jit.load('deep/model.d2s')(np.load('x.npy')))"
    root = str(ds.__path__[0]).rpartition("/")[0]
    subprocess.run([sys.executable, "-c", f"import sys; sys.path.append({root!r}); {script}"], cwd=tmp_path, check=True)
    assert_close(ds.to_tensor(np.load(tmp_path / "y.npy")), layer(x))
    assert __file__.encode() not in (tmp_path / "deep" / "model.d2s").read_bytes()


def test_inside_another_converted_function(reload):
    layer = Recurrent()
    loaded = reload(layer, STEPS)

    def outer(model, x):
        y = model(x)
        while y.max() < 0.9 and y.shape[0] < 20:
            y = model(ds.concat([y, y]))
        return y

    static = ds.jit.to_static(outer, full_graph=True)
    x = normal(3, 2, 4)
    for model, function in ((layer, outer), (loaded, static)):
        (function(model, x) ** 2).sum().backward()
    assert_close(static(loaded, x), outer(layer, x))
    assert_close(loaded.state_dict()["cells.0.weight"].grad, layer.cells[0].weight.grad)
    other = Recurrent()
    assert_close(static(reload(other, STEPS), x), outer(other, x))
    assert ds.jit.to_static(lambda x: range(loaded(x).shape[0]), full_graph=True)(x) == range(3)


def test_an_argument_whose_size_is_a_formula_of_the_callers(reload, executor):
    def function(images):
        return F.max_pool2d(images, 2, padding=1).flatten()

    def outer(model, x):
        return model(ds.concat([x, ds.ones([1, 1, 3, 2])], axis=2))

    loaded, spec = reload(function, [InputSpec([1, 1, None, 2])]), [None, InputSpec([1, 1, None, 2])]
    static = ds.jit.to_static(outer, spec, full_graph=True)
    for rows in (2, 30_001):
        assert_close(static(loaded, x := normal(1, 1, rows, 2)), outer(function, x))


def test_known_sizes_do_not_break_a_branch_that_is_not_taken(reload):
    def function(x):
        return x.reshape([2, 2]).sum() if x.sum() > 0 else x.sum()

    loaded = reload(function, VECTOR)
    static = ds.jit.to_static(lambda x: loaded(x), full_graph=True)
    assert static(tensor(-1, -2, -3)).item() == -6
    with pytest.raises(ValueError, match="reshape"):
        static(tensor(1, 2, 3))


def test_names_and_nesting(reload):
    def function(pair, batch, scale):
        total, history = (pair[0] + pair[1]) * batch["b"][0] * scale, []
        while total.sum() < 100:
            total = total * 3
            history.append({"value": total, "count": len(history)})
        label = f"{total.sum().item():.1f} after {len(history)}" if total[0] > 50 else None
        return {"z": Pair(total, batch["a"]), 1: history, "label": label, "size": total.shape[0]}

    loaded = reload(function, [(*VECTOR, *VECTOR), {"b": [InputSpec([])], "a": InputSpec([1], "int64")}, 2])
    for model in (loaded, reload(loaded)):
        for x in (tensor(1, 2), tensor(9), tensor(500, 1, 1)):
            batch = {"a": ds.to_tensor([3]), "b": [ds.to_tensor(0.5)]}
            result = model(batch=batch, pair=(x, x))
            assert plain(result) == plain(function((x, x), batch, 2))
            assert result["z"].first is result["z"][0]
    assert [spec.name for spec in loaded.input_spec[0]] == ["pair.0", "pair.1"]


def test_objects_go_in_and_come_out_by_their_fields(reload):
    @dataclasses.dataclass
    class Box:
        value: ds.Tensor

    loaded = reload(lambda box: Box(box.value + 1), [Box(VECTOR[0])])
    assert loaded(Box(tensor(1))).value.tolist() == [2]


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((normal(2, 4), {"k": normal(1)}), {}, ValueError, r"`x` is float32\[2, 4\], but .* float32\[\?, 3\]"),
        ((normal(3), {"k": normal(1)}), {}, ValueError, r"`x` is float32\[3\]"),
        ((np.zeros((1, 3)), {"k": normal(1)}), {}, ValueError, "`x` is float64"),
        ((normal(1, 3), {"k": normal(2)}), {}, ValueError, r"`extra\['k'\]` is float32\[2\]"),
        ((normal(1, 3), {"j": normal(1)}), {}, TypeError, "`extra` must be a dict with the keys"),
        (([1, 2, 3], {"k": normal(1)}), {}, TypeError, "`x` must be a tensor"),
        ((normal(1, 3),), {}, TypeError, "`extra` is missing"),
        ((normal(1, 3), {"k": normal(1)}, False), {}, ValueError, "`flag` was fixed at True"),
        ((normal(1, 3), {"k": normal(1)}), {"y": 1}, TypeError, "`y` is not one of"),
        ((normal(1, 3), {"k": normal(1)}), {"x": 1}, TypeError, "`x` is given twice"),
        ((1, 2, 3, 4), {}, TypeError, "takes 3 arguments"),
    ],
)
def test_a_wrong_argument_is_named(reload, args, kwargs, error, message):
    loaded = reload(lambda x, extra, flag: x + extra["k"], [InputSpec([None, 3]), {"k": InputSpec([1])}, True])
    with pytest.raises(error, match=message):
        loaded(*args, **kwargs)


class Stateful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", ds.zeros([2]))
        self.seen, self.calls, self.nested = ds.zeros([0]), 0, {"mean": ds.zeros([])}
        self.last = ds.zeros([1])

    def forward(self, x):
        self.total[0] = self.total[0] + x.sum()
        self.seen, self.calls = ds.concat([self.seen, x]), self.calls + 1
        self.nested["mean"] = self.nested["mean"] * 0.5 + x.mean()
        if x[0] > 1:
            self.last = x * 2
        x[0] = 7
        return self.total + 0, self.seen, self.calls * self.nested["mean"] + ds.rand([])


def test_state_carries_from_call_to_call(reload, executor):
    layer = Stateful()
    loaded = reload(layer, VECTOR)
    assert (layer.calls, layer.total.tolist()) == (0, [0, 0])
    for values in [(1, 2), (3,), (4, 5, 6)]:
        seen = []
        for model in (layer, loaded):
            ds.seed(len(values))
            seen.append(plain([model(x := tensor(*values)), x, ds.rand([]), model.last]))
        assert seen[0] == seen[1]
        loaded = reload(loaded) if executor == "numpy" else loaded
    assert list(loaded.state_dict()) == ["total"]


def test_both_modes_are_saved(reload):
    layer = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Dropout(0.5)).eval()
    loaded = reload(layer, [InputSpec([None, 3])])
    assert not loaded.training and not layer[1].training
    for mode in ("eval", "train", "eval"):
        results = []
        for model in (layer, loaded):
            ds.seed(1)
            results.append(getattr(model, mode)()(normal(5, 3)))
        assert_close(*results)
    assert plain(loaded.state_dict()) == plain(layer.state_dict())


def test_a_sublayer_cannot_change_its_mode_silently(reload):
    loaded = reload(nn.Sequential(nn.BatchNorm1D(3)), [InputSpec([None, 3])]).train()
    loaded(normal(2, 3))
    loaded.get_sublayer("0").eval()
    with pytest.raises(RuntimeError, match="`0` cannot have a mode of its own"):
        loaded(normal(2, 3))
    assert loaded.eval()(normal(2, 3)).shape == [2, 3]


def test_an_argument_that_is_written_cannot_be_shared_silently(reload):
    def function(a, b):
        a[0] = 9
        return b + 0

    loaded, x = reload(function, VECTOR * 2), tensor(1, 2)
    for model in (loaded, ds.jit.to_static(lambda a, b: loaded(a, b), full_graph=True)):
        assert model(x, tensor(3, 4)).tolist() == [3, 4]
        with pytest.raises(ValueError, match="writes to `a`"):
            model(x, x)
        with pytest.raises(ds.ConversionError, match="shares its elements"):
            model(x, x[:])


def test_a_default_may_be_spelled_out(reload):
    loaded = reload(lambda x, mask=None, *, scale=2: x * scale, VECTOR)
    for model in (loaded, reload(loaded), reload(loaded, VECTOR)):
        assert model(tensor(1), None, scale=2).tolist() == model(tensor(1)).tolist() == [2]
        with pytest.raises(ValueError, match="`scale` was fixed at 2"):
            model(tensor(1), scale=3)


def test_a_file_in_the_way_of_a_folder_is_named(tmp_path):
    (tmp_path / "taken").touch()
    for export in (ds.jit.save, ds.jit.export_c):
        with pytest.raises(NotADirectoryError, match=r"taken"):
            export(F.relu, bytes(tmp_path / "taken" / "model"), VECTOR)


def test_a_mode_that_cannot_be_saved_says_why_when_it_is_used(reload):
    class NeedsLabels(nn.Layer):
        def forward(self, x, labels=None):
            if self.training:
                assert labels is not None, "training needs labels"
            return x

    loaded = reload(NeedsLabels().eval(), VECTOR)
    assert loaded(tensor(1)).tolist() == [1]
    with pytest.raises(RuntimeError, match=r"in train mode.*training needs labels"):
        loaded.train()(tensor(1))


class Refused(KeyError):
    pass


def talkative(x):
    print("sum", x.sum().item(), [x.shape[0]], sep="|", end="!\n")
    print(f"%d and {x[0].item():.2f}" % x.shape[0], x.detach(), file=sys.stderr)
    logging.getLogger("saved").warning("size %s", x.shape[0])
    if x[0] == 1:
        raise Refused("no {}", x.shape[0])
    if x[0] == 2:
        warnings.warn(f"{x[0].item()} is even", RuntimeWarning, stacklevel=1)
    assert x[0] < 3, f"{x[0].item():.1f} is too large"
    return x


def test_output_and_exceptions(reload, capsys, caplog, executor):
    loaded = reload(talkative, VECTOR)
    seen = []
    for model in (talkative, loaded):
        caplog.clear()
        model(tensor(0, 5))
        with pytest.raises(KeyError) as refused:
            model(tensor(1, 5))
        with pytest.warns(RuntimeWarning, match="2.0 is even"):
            model(tensor(2))
        with pytest.raises(AssertionError, match=r"4\.0 is too large"):
            model(tensor(4))
        seen.append((capsys.readouterr(), caplog.messages, refused.value.args))
    assert seen[0] == seen[1]


class Clipped(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * x if x.sum() > 0 else -grad


@ds.autograd.custom_op
def straight_through(x, y):
    return ds.floor(x) * y


straight_through.vjp(lambda grad, y: (grad * y * 3, grad))


def test_gradients_are_those_that_the_source_defined(reload):
    def function(x):
        with ds.no_grad():
            frozen = x * x
        y = ds.autograd.recompute(ds.tanh, Clipped.apply(x)) * frozen
        (slope,) = ds.grad((y * y).sum(), x, create_graph=True)
        return straight_through(y, x) + x.detach() * x + slope

    loaded = reload(function, VECTOR)
    for values in [(0.3, 0.2), (-0.4,)]:
        results = [ds.grad(model(x).sum(), x)[0] for model in (function, loaded) for x in [tensor(*values, grad=True)]]
        assert_close(*results)
    assert loaded(tensor(1.0)).stop_gradient


@ds.autograd.custom_op
def swing(x):
    return ds.sin(x)


@ds.autograd.custom_op
def counterswing(x):
    return ds.cos(x)


swing.vjp(lambda grad, x: grad * counterswing(x) * 2)
counterswing.vjp(lambda grad, x: grad * swing(x) * -3)


def test_ops_that_are_each_others_gradients(reload):
    x = tensor(0.3, 1, grad=True)
    (slope,) = ds.grad(reload(lambda x: swing(x), VECTOR)(x).sum(), x, create_graph=True)
    assert_close(slope, 2 * ds.cos(x))
    assert_close(ds.grad(slope.sum(), x)[0], -6 * ds.sin(x))


def test_a_tensor_keeps_all_its_names(reload):
    def tied():
        layer = nn.Sequential(shared := nn.Linear(4, 4), shared, nn.Linear(4, 4), nn.LSTM(4, 2))
        layer[2].weight = shared.weight
        return layer

    loaded, other, x = reload(tied(), STEPS), tied(), normal(2, 3, 4)
    for model in (loaded, reload(loaded), copy.deepcopy(loaded)):
        assert list(model.state_dict()) == list(other.state_dict())
        assert len(model.parameters()) == len(other.parameters())
        model.load_state_dict(other.state_dict())
        assert_close(model(x)[0], other(x)[0])


@pytest.mark.heavy
def test_values_of_unknown_size_that_only_some_paths_define(reload, executor):
    def function(x):
        items, best = [x.sum(), None], None
        if x.max() > 8:
            best = x
        while x.max() > 1:
            items.append(x := x / 2)
            if x.min() > 1:
                best = x
        return items, items[len(items) // 2], best

    loaded = reload(function, VECTOR)
    for model in (loaded, again := reload(loaded), reload(again)):
        for x in (tensor(1), tensor(1, 2), tensor(3, 9, grad=True)):
            assert plain(model(x)) == plain(function(x))
        assert ds.grad(model(x)[0][3].sum(), x)[0].tolist() == [0.25, 0.25]


def test_a_frozen_parameter_cannot_be_thawed_silently(reload):
    layer = nn.Linear(2, 2)
    layer.weight.stop_gradient = True
    loaded = reload(layer, [InputSpec([2])])
    assert loaded.weight.stop_gradient and not loaded.bias.stop_gradient
    loaded.weight.stop_gradient = False
    with pytest.raises(ValueError, match="`weight` was frozen"):
        loaded(tensor(1, 2))


def test_copies_are_independent(reload):
    loaded = reload(nn.Linear(2, 2), [InputSpec([2])])
    expected = loaded(tensor(1, 2))
    copies = copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))
    loaded.weight.set_value(np.zeros((2, 2), "float32"))
    for each in copies:
        assert_close(each(tensor(1, 2)), expected)


def test_the_input_spec_may_come_from_to_static_or_from_a_call(reload):
    assert reload(ds.jit.to_static(lambda x: x + 1, VECTOR))(tensor(1, 2, 3)).tolist() == [2, 3, 4]
    layer = ds.jit.to_static(nn.Linear(2, 1))
    with pytest.raises(ValueError, match="input_spec is needed"):
        reload(layer)
    expected = layer(tensor(1, 2))
    assert_close(reload(layer)(tensor(1, 2)), expected)


def test_input_specs_are_values():
    spec = InputSpec.from_numpy(np.zeros(3, "int32"), "x").batch(None)
    assert spec == InputSpec([None, 3], "int32", "x") != InputSpec([None, 3], "int32")
    assert spec.unbatch().shape == (3,)


@pytest.mark.cpu_only
def test_tensors_follow_the_layer_and_a_changed_dtype_is_named(reload):
    loaded = reload(Stateful(), VECTOR).to("cpu", "float64")
    assert {buffer.dtype.name for buffer in loaded.buffers()} == {"float64", "int64"}
    with pytest.raises(ValueError, match=r"`total` is float64\[2\], but the model was saved for float32\[2\]"):
        loaded(tensor(1))
    assert loaded.to(dtype="float32")(tensor(1))[0].tolist() == [1, 0]


def test_it_runs_with_conversion_off_and_under_program_guard(reload):
    layer, x = Recurrent(), normal(2, 3, 4)
    loaded = reload(layer, STEPS)
    ds.jit.enable_to_static(False)
    try:
        assert_close(loaded(x), layer(x))
    finally:
        ds.jit.enable_to_static(True)
    with ds.static.program_guard(program := ds.static.Program()):
        y = loaded(ds.static.data("x", [None, 3, None]))
    assert_close(*ds.static.Executor().run(program, {"x": x.numpy()}, [y], return_numpy=False), layer(x))
    with pytest.raises(ValueError, match="argument `steps` has size 5 on axis 2, not 4"):
        ds.static.Executor().run(program, {"x": normal(2, 3, 5).numpy()}, [y])


class Lazy(nn.Layer):
    cache = None

    def forward(self, x):
        self.cache = x if self.cache is None else self.cache + x
        return self.cache


def calls_python(x):
    return ds.jit.host_call(np.sort, x, returns=VECTOR[0])


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (Lazy(), r"`Lazy.cache` is read and then replaced(.|\n)*self.cache = x if"),
        (calls_python, r"calls Python(.|\n)*host_call\(np.sort"),
        (lambda x: {x}, r"result holds a set(.|\n)*lambda x: \{x\}"),
    ],
)
def test_what_needs_the_source_is_refused_at_its_line(tmp_path, target, message):
    with pytest.raises(ds.ConversionError, match=message):
        ds.jit.save(target, tmp_path / "model", VECTOR)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("known", [True, False], ids=["fixed", "unknown"])
@pytest.mark.heavy
def test_every_differentiable_op(reload, known):
    for entry in TABLE:
        arrays = entry.arrays()
        free = 0 if known else 1 if entry.op.startswith(("conv2d", "fold")) else 9
        specs = [InputSpec([None] * min(free, a.ndim) + list(a.shape[free:]), "float64") for a in arrays]
        function = entry.function
        found = []
        for model in (function, reload(lambda *inputs: function(*inputs), specs)):  # noqa: B023
            inputs = [ds.to_tensor(array, stop_gradient=False) for array in arrays]
            result = model(*inputs)
            gradients = ds.grad((result * result).sum(), inputs, allow_unused=True)
            found.append([None if each is None else each.numpy() for each in (result, *gradients)])
        for expected, loaded in zip(*found, strict=True):
            tables.assert_same(loaded, expected, entry.name, rtol=1e-6, atol=1e-9)


def check_generated_program(seed, reload):
    """Whether the program could be saved. If so, it must give eager mode's results and gradients."""
    main = program_check.load(program_from(seed))
    main.__globals__["calls"] = 0

    def function(x, y, n):
        return main(x, y, n, state)

    state = program_check.State()
    try:
        loaded = reload(function, [InputSpec([3], "float64")] * 2 + [InputSpec([], "int64")])
    except Exception as error:
        assert "would not load" not in str(error)
        if not isinstance(error, ds.ConversionError):  # Then the program itself raises it, whatever its inputs.
            with pytest.raises(type(error)):
                function(ds.ones([3], "float64"), ds.ones([3], "float64"), ds.to_tensor(1))
        return False
    for vectors, n in program_check.inputs_for(random.Random(seed)):
        seen = []
        for model in (function, loaded):
            x, y = (ds.to_tensor(np.array(each), stop_gradient=False) for each in vectors)
            try:
                result = model(x, y, ds.to_tensor(n))
            except Exception:
                result = "raised"
            seen.append((result, x, y))
        pairs = program_check.compare(seen[0][0], seen[1][0], f"program {seed}")
        if isinstance(seen[0][0], str):
            break  # Eager mode keeps the writes that came before the exception.
        for side in zip(*pairs, strict=True):
            program_check.backpropagate(side)
        program_check.compare([each.grad for each in seen[0][1:]], [each.grad for each in seen[1][1:]], "grad")
        state.vector.stop_gradient = state.buffer.stop_gradient = True
        for buffer in loaded.buffers():
            buffer.stop_gradient = True
    return True


def test_generated_programs(reload):
    assert sum(check_generated_program(seed, reload) for seed in (*range(25), 194)) >= 15
