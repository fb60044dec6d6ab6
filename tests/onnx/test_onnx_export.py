"""`ds.onnx.export` on layers and functions, against eager mode."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.onnx import writing
from dy2static.static import InputSpec
from support.onnx_models import Loaded, RunFailure, exported

VECTOR, COUNT = InputSpec([3]), InputSpec([], "int64")
X = np.array([1.0, -2.0, 3.0], np.float32)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_matches_eager(model, function, *arrays, tolerance=2e-5):
    expected = function(*map(ds.to_tensor, arrays))
    expected = expected if isinstance(expected, (tuple, list)) else [expected]
    for found, want in zip(model(*map(np.asarray, arrays)), expected, strict=True):
        np.testing.assert_allclose(found, want.numpy(), tolerance, tolerance, strict=True)


class Reader(nn.Layer):
    def __init__(self):
        super().__init__()
        ds.seed(0)
        self.embedding, self.cell, self.norm = nn.Embedding(11, 4), nn.Linear(8, 4), nn.LayerNorm(4)

    def forward(self, words):
        embedded, state, states = self.embedding(words), ds.zeros([words.shape[0], 4]), []
        for step in range(words.shape[1]):
            state = F.gelu(self.cell(ds.concat([embedded[:, step], state], axis=1)))
            if state.mean() > 0.1:
                state = -state
            states.append(state)
        return F.softmax(self.norm(ds.stack(states, axis=1)))


def test_unknown_batch_and_length():
    layer = Reader()
    model = exported(layer, [InputSpec([None, None], "int64")])
    for batch in (1, 7, 64):
        for length in (1, 7, 64):
            words = np.random.default_rng(length).integers(0, 11, (batch, length))
            assert_matches_eager(model, layer, words, tolerance=1e-3)  # The norm divides by a small spread.
    assert {"Loop", "If", "Gelu", "LayerNormalization", "Softmax", "ConcatFromSequence"} <= set(model.kinds())
    with pytest.raises(RunFailure):
        model(np.array([[-1]]))


def test_a_loaded_model_needs_no_input_spec(tmp_path):
    layer = Reader()
    ds.jit.save(layer, tmp_path / "reader", [InputSpec([None, None], "int64")])
    model = exported(ds.jit.load(tmp_path / "reader"), None)
    assert [each.name for each in model.session.get_inputs()] == ["words"]
    assert_matches_eager(model, layer, np.arange(10).reshape(2, 5), tolerance=1e-3)
    assert {"Gelu", "LayerNormalization", "Softmax", "ConcatFromSequence"} <= set(model.kinds())


@pytest.mark.parametrize("join", ["concat", "stack"])
def test_a_loaded_model_joins_lists_as_its_source_did(tmp_path, join):
    def function(x, n):
        return getattr(ds, join)([x * i for i in range(n)], axis=1)

    ds.jit.save(function, tmp_path / "model", [InputSpec([None, 3]), COUNT])
    model = exported(ds.jit.load(tmp_path / "model"), None)
    assert "ConcatFromSequence" in model.kinds()
    assert_matches_eager(model, function, np.ones((2, 3), "float32"), np.array(4))


def test_a_returned_list_is_one_sequence_for_each_tensor_in_its_items():
    def function(x, n):
        steps = [{"i": i, "none": None, "x": x} for i in range(n)]
        return [{"i": -1, "none": None, "x": x[:1]}] + steps + steps  # noqa: RUF005

    model = exported(function, [VECTOR, COUNT])
    assert [each.name for each in model.session.get_outputs()] == ["output.i", "output.x"]
    for n in (0, 2):
        for key, found in zip("ix", model(X, np.array(n)), strict=True):
            expected = [np.asarray(item[key]).tolist() for item in function(ds.to_tensor(X), n)]
            assert [each.tolist() for each in found] == expected


class Convolutional(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU())
        self.spread, self.last = self.create_parameter([4, 2, 2, 2]), nn.Sequential(nn.Linear(18, 5), nn.Dropout())
        self.eval()

    def forward(self, image):
        spread = F.conv2d_transpose(F.max_pool2d(self.first(image), 2), self.spread)
        return self.last(F.avg_pool2d(spread, 3, 2, 1).flatten(1))


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_a_plain_network_gives_a_plain_graph(opset):
    network = Convolutional()
    model = exported(network, [InputSpec([None, 3, 8, 8], name="image")], opset_version=opset)
    for batch in (0, 1, 7):
        assert_matches_eager(model, network, normal(batch, 3, 8, 8))
    heavy = {"Conv", "Relu", "MaxPool", "ConvTranspose", "AveragePool", "MatMul"}
    assert heavy <= set(model.kinds()) <= {*heavy, "Add", "Mul", "Div", "Neg", "Sqrt", "Reshape", "Identity"}
    assert model.model.opset_import[0].version == opset
    assert set(network.state_dict()) <= {each.name for each in model.model.graph.initializer}
    batch, *_ = model.session.get_inputs()[0].shape
    assert model.session.get_outputs()[0].shape == [batch, 5] == ["image_0", 5]


def test_unknown_sizes_of_one_are_repeated_without_a_copy():
    def function(x, y):
        return ds.where(x > y, x, y), x[:, None] @ y[:, :, None]

    def asks_for_more(x, y):
        return x.expand([5, 3]) + x, x.expand([y.shape[0], 3]) * 2

    specs = [InputSpec([None, 3])] * 2
    model = exported(function, specs)
    assert "Expand" not in model.kinds()
    for rows in [(4, 4), (1, 4), (4, 1), (0, 1)]:
        assert_matches_eager(model, function, normal(rows[0], 3), normal(rows[1], 3) ** 2)
    with pytest.raises(RunFailure):
        model(normal(2, 3), normal(4, 3))
    assert_matches_eager(exported(asks_for_more, specs), asks_for_more, normal(1, 3), normal(4, 3))


def test_float16_weights_stay_float16():
    weight, scale = (ds.to_tensor(normal(*shape).astype(np.float16)) for shape in [(3, 4), (4,)])

    def layer(x):
        return F.softmax(F.gelu(F.layer_norm(x @ weight, [4], scale, scale)))

    model = exported(layer, [InputSpec([None, 3], "float16")])
    assert_matches_eager(model, layer, normal(5, 3).astype(np.float16), tolerance=5e-3)
    assert {each.data_type for each in model.model.graph.initializer} == {onnx.TensorProto.FLOAT16}


def test_activations_pass_nan_on():
    def function(x):
        return F.relu(x), F.sigmoid(x), F.leaky_relu(x), F.gelu(x), F.softmax(x), F.log_softmax(x)

    x = np.array([[np.nan, 1, -1], [-np.inf, 0, 2]], np.float32)
    assert_matches_eager(exported(function, [InputSpec([2, 3])]), function, x)


def test_inputs_and_outputs_are_flattened_and_named():
    def function(pair, options, output):
        return {"z": pair[0] * options["scale"], "a": (output, None, 7, pair[1])}

    model = exported(function, [(VECTOR, InputSpec([3], name="größe: 1")), {"scale": 2}, VECTOR])
    assert [each.name for each in model.session.get_inputs()] == ["pair.0", "größe: 1", "output"]
    assert [each.name for each in model.session.get_outputs()] == ["output.a.0", "output.a.2", "output.a.3", "output.z"]
    assert [each.tolist() for each in model(X, X + 1, X + 2)] == [[3, 0, 5], 7, [2, -1, 4], [2, -4, 6]]


def test_lists_can_be_changed_joined_and_returned():
    def function(x, n):
        items = [x]
        for i in range(n):
            items.append(ds.concat([items[-1], x * i]))
        items[0] = -x
        items.pop()
        return ds.concat(items), items

    model = exported(function, [VECTOR, COUNT])
    assert "ConcatFromSequence" in model.kinds()
    for n in (1, 4):
        (joined, items), (found_joined, found_items) = function(ds.to_tensor(X), n), model(X, np.array(n))
        assert found_joined.tolist() == joined.tolist()
        assert [each.tolist() for each in found_items] == [each.tolist() for each in items]
    with pytest.raises(RunFailure, match="at least one tensor"):
        model(X, np.array(0))


def test_a_gradient_through_nested_loops():
    def function(x, n):
        x = x.detach()
        x.stop_gradient = False
        y, seen = x, [x]
        for i in range(n):
            for _ in range(i):
                y = ds.sin(y) * x
            seen.append(y)
        return ds.grad(ds.stack(seen).sum(), x)[0]

    model = exported(function, [VECTOR, COUNT])
    for n in (0, 1, 4):
        assert_matches_eager(model, function, X, n)


def test_raise_and_assert_fail_the_run_only_when_reached():
    def function(x, step):
        assert step > 0, "the step must be positive"
        while x.sum() < 10:  # Endless, unless the assertion comes first.
            if x[0] > 100:
                raise ValueError("too large")
            x = x + step
        return x

    model = exported(function, [VECTOR, InputSpec([])])
    assert_matches_eager(model, function, X, np.float32(2))
    with pytest.raises(RunFailure, match="AssertionError: the step must be positive"):
        model(X, np.array(0, np.float32))
    with pytest.raises(RunFailure, match=r"ValueError: too large \(in function, line \d+\)"):
        model(np.array([200, -400, 0], np.float32), np.array(1, np.float32))


def test_a_sum_that_is_still_a_number_fails_the_run():
    def function(x, n):
        total = 0.0
        for _ in range(n):
            total = total + x
        return total

    model = exported(function, [VECTOR, COUNT])
    assert_matches_eager(model, function, X, 2)
    with pytest.raises(RunFailure, match="is a number on this path"):
        model(X, np.array(0))


def test_random_numbers_differ_between_runs_unless_the_function_seeds_them():
    def seeded(x):
        ds.seed(5)
        return x + ds.rand([3])

    assert_matches_eager(exported(seeded, [VECTOR]), seeded, X)
    model = exported(lambda: ds.rand([4000]), [])
    (first,), (second,) = model(), model()
    assert abs(first.mean() - 0.5) < 0.04
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_a_layer_is_exported_in_eval_mode_and_keeps_its_own():
    layer = nn.Sequential(nn.BatchNorm1D(3), nn.Linear(3, 3).eval(), nn.Dropout())
    model = exported(layer, [InputSpec([None, 3])])
    assert [each.training for each in layer.sublayers(True)] == [True, True, False, True]
    assert_matches_eager(model, layer.eval(), normal(7, 3))
    (dropped,) = exported(layer[2], [InputSpec([99])], training=True)(np.ones(99, "float32"))
    assert set(dropped) == {0, 2} and not layer[2].training


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", ds.zeros([3]))

    def forward(self, x):
        self.total = self.total + x  # refused
        return self.total


def prints(x):
    print(x)  # refused
    return x


def calls_python(x):
    return ds.jit.host_call(np.sin, x, returns=VECTOR)  # refused


def masks_bits(x):
    return x.astype("int32") & 3  # refused


def may_be_none(x):  # refused
    return x if x.sum() > 0 else None


def nests_deeply(x, depth=31):
    return x if depth == 0 or x.sum() > depth else nests_deeply(x + 1, depth - 1)  # refused


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Counter(), "`total` changes"),
        (prints, "`print`"),
        (calls_python, "(?i)host.call"),
        (masks_bits, "(?s)`bitwise_and`.*opset_version=18"),
        (may_be_none, "kind depends on a tensor"),
        (nests_deeply, "30 deep"),
    ],
    ids=["state", "print", "host", "opset", "choice", "depth"],
)
def test_refusals_name_the_line_and_keep_the_old_file(target, words, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ds.ConversionError, match=words) as refusal:
        ds.onnx.export(target, tmp_path / "model", [VECTOR], opset_version=17)
    assert "# refused" in str(refusal.value)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"model.onnx": "old"}


def test_the_deepest_nesting_that_is_accepted_loads():
    assert_matches_eager(exported(nests_deeply, [VECTOR, 30]), lambda x: nests_deeply(x, 30), X)


def test_bad_arguments(tmp_path):
    for opset in (9, 999, "18"):
        with pytest.raises(ValueError, match="opset_version must be from 13"):
            ds.onnx.export(F.relu, tmp_path / "model", [VECTOR], opset)
    with pytest.raises(ValueError, match="file name"):
        ds.onnx.export(F.relu, f"{tmp_path}/", [VECTOR])
    assert not list(tmp_path.iterdir())


def test_large_weights_go_in_a_file_that_a_failed_export_leaves_valid(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_EMBEDDED_BYTES", 10_000)
    path, x = tmp_path / "new folder" / "model.onnx", normal(2, 300)
    old, new = (nn.Sequential(nn.Linear(300, 301), nn.Linear(301, 2)) for _ in range(2))
    ds.onnx.export(old, path, [InputSpec([None, 300])])
    assert path.stat().st_size < 10_000

    def replace(source, target, real=os.replace):
        if target == path:
            raise OSError("the disk is full")
        real(source, target)

    with monkeypatch.context() as failing, pytest.raises(OSError, match="full"):
        failing.setattr(os, "replace", replace)
        ds.onnx.export(new, path, [InputSpec([None, 300])])
    assert_matches_eager(Loaded(path), old, x)
    ds.onnx.export(new, path, [InputSpec([None, 300])])
    assert_matches_eager(Loaded(path), new, x)
    assert sorted(each.suffix for each in path.parent.iterdir()) == [".data", ".onnx"]


def test_the_onnx_package_is_needed_only_on_use():
    code = "import sys; sys.modules['onnx'] = None; import dy2static as ds; ds.onnx.export(abs, 'model')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stderr.endswith("ONNX export needs the onnx package: pip install 'dy2static[onnx]'\n")


def test_an_array_whose_dtype_depends_on_the_path_has_the_widest():
    def totals(x, start):
        total, count = 0, int(start)
        for value in x:
            if value > 0:
                total, count = total + value, count + 1
        return np.array([total, count])

    model = exported(totals, [InputSpec([None], "float64"), COUNT])
    for values in ([1.5, -2.0, 3.0], [-1.0]):
        (found,) = model(np.array(values), np.array(1))
        assert (found.dtype, found.tolist()) == (np.float64, totals(np.array(values), 1).tolist())
    with pytest.raises(RunFailure):
        model(np.array([-1.0]), np.array(2**53 + 1))
