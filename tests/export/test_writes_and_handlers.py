"""Every export either keeps what a function does to the outside, and how it recovers from errors, or refuses it."""

import contextlib
import copy
import dataclasses
import gc
import types

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.cli import main
from dy2static.static import InputSpec
from support.onnx_models import Loaded, exported

VECTOR, INDEX = InputSpec([None]), InputSpec([], "int64")
X = np.array([1, -2, 3], "float32")
LOG, LAST, TABLE = [], None, {}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")


def reloaded(target, *specs):
    ds.jit.save(target, "model", specs or None)
    return ds.jit.load("model")


class Running(nn.Layer):
    """Its `forward` is the function that it is given."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        vars(self).update(attributes)

    def forward(self, x):
        return self.function(self, x)


def key_in_a_branch(x):  # refused
    inner = {"x": x}
    if x.sum() > 0:
        inner["more"] = x
    return [inner]


def key_removed_in_a_loop(x):  # refused
    found = {"x": x, "fresh": True}
    while x.sum() > 1:
        x = x / 2
        found.pop("fresh", None)
    return found


def hidden_field(x):  # refused
    return types.SimpleNamespace(x=x, _more=x)


def logs(x):
    LOG.append(x)  # refused
    return x


def logs_sometimes(x):
    if x.sum() > 0:
        LOG.append(x)  # refused
    return x


def sets_a_global(x):
    global LAST
    LAST = x * 2  # refused
    return x


def fills_a_table(x):
    TABLE["x"] = x  # refused
    return x


def logs_on_self(self, x):
    self.log.append(x)  # refused
    return x


def collects_on_self(self, x):
    self.log = []  # refused
    self.log.append(x)
    return x


def sets_text(self, x):
    self.stage = "done"  # refused
    return x


def sets_sometimes(self, x):
    if x.sum() > 0:
        self.best = x  # refused
    return x


def extends(items):
    items.append(items[0])  # refused
    return items[0]


def replaces(batch):
    batch["deep"][0] = batch["deep"][0] + 1  # refused
    return batch["deep"][0]


def counts(batch):
    batch["count"] += 1  # refused
    return batch["x"]


@dataclasses.dataclass
class Box:
    value: object


def assigns(box):
    box.value = box.value * 2  # refused
    return box.value


def catches_an_index(x):
    try:
        return x[x.argmax() + 1]
    except LookupError:
        return x[0]


def catches_a_size(x):
    try:
        return x.reshape([2, 2]).sum()
    except:  # noqa: E722
        return x.sum()


class TooLarge(Exception):
    pass


def checked(x):
    if x.max() > 5:  # refused, where its caller cleans up
        raise TooLarge
    return x


def catches_from_a_callee(x):
    for _ in range(2):
        try:
            x = checked(x) * 3
        except (KeyError, TooLarge):
            break
    return x


def catches_numpys(x):
    try:
        return np.linalg.cholesky(np.diag(x))
    except np.linalg.LinAlgError:
        return np.diag(x)


def suppresses(x):
    with contextlib.suppress(TooLarge):
        x = checked(x) + 1
    return x


@contextlib.contextmanager
def forgiving():
    try:  # noqa: SIM105
        yield
    except TooLarge:
        pass


def forgives(x):
    with forgiving():
        x = checked(x) + 1
    return x


def cleans_up(x):
    try:
        return checked(x) + 1
    finally:
        x[0] = 0


REFUSED = {
    "key_in_a_branch": (key_in_a_branch, VECTOR, "different keys"),
    "key_removed": (key_removed_in_a_loop, VECTOR, "different keys"),
    "hidden_field": (hidden_field, VECTOR, "`_more`"),
    "logs": (logs, VECTOR, "`LOG` grows"),
    "logs_sometimes": (logs_sometimes, VECTOR, "`LOG`"),
    "global": (sets_a_global, VECTOR, "`LAST` is assigned to"),
    "table": (fills_a_table, VECTOR, "`TABLE`"),
    "self_log": (Running(logs_on_self, log=[]), VECTOR, r"`self\.log` grows"),
    "self_list": (Running(collects_on_self), VECTOR, r"`self\.log` is set"),
    "self_text": (Running(sets_text, stage="new"), VECTOR, r"\.stage` is replaced"),
    "self_sometimes": (Running(sets_sometimes, best=None), VECTOR, r"`self\.best` is set"),
    "list_argument": (extends, [VECTOR], "`items`"),
    "nested_argument": (replaces, {"deep": [VECTOR]}, r"`batch\.deep` is an argument"),
    "number_in_argument": (counts, {"x": VECTOR, "count": 0}, "`batch` is an argument"),
    "object_argument": (assigns, Box(VECTOR), "`box` is an argument"),
    "finally": (cleans_up, VECTOR, "clean up"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_be_lost_is_refused_at_its_line(case, tmp_path):
    target, spec, words = REFUSED[case]
    for export in (ds.jit.save, ds.onnx.export, ds.jit.export_c):
        with pytest.raises(ds.ConversionError, match=words) as refusal:
            export(target, "model", [spec])
        assert "# refused" in str(refusal.value)
    assert not (LOG or LAST or TABLE or list(tmp_path.iterdir()))


HANDLED = [catches_an_index, catches_a_size, catches_from_a_callee, catches_numpys, suppresses, forgives]


@pytest.mark.parametrize("function", HANDLED)
def test_handlers_are_exported(function, executor):
    is_numpy = function is catches_numpys
    loaded, onnx = reloaded(function, X if is_numpy else VECTOR), exported(function, [X if is_numpy else VECTOR])
    for values in ([1, 2, 3], [3, 2, 1], [7, -1, 2], [1, 1.5, 0.5, 1])[: 4 - is_numpy]:
        x = np.array(values, "float32")
        expected = function(x) if is_numpy else function(ds.to_tensor(x)).numpy()
        np.testing.assert_allclose(loaded(x).numpy(), expected, rtol=1e-6)
        np.testing.assert_allclose(onnx(x)[0], expected, rtol=1e-6)


def test_a_handler_around_a_loaded_model():
    inner = reloaded(checked, VECTOR)

    def outer(x):
        try:
            return inner(x) + 1
        except Exception:
            return x

    loaded = reloaded(outer, VECTOR)
    assert [loaded(ds.to_tensor([each])).item() for each in (1.0, 9.0)] == [2, 9]


def test_an_error_state_that_raises_is_refused():
    with np.errstate(divide="raise"), pytest.raises(ds.ConversionError, match="errstate"):
        reloaded(lambda x: np.log(x), X)


class Scope:
    def __enter__(self):
        return self

    def __exit__(self, *details):
        return False


def test_handlers_that_no_run_can_reach_are_accepted():
    def function(x, i):
        try:
            scale = {}["scale"]
        except KeyError:
            scale = 2
        with Scope(), contextlib.nullcontext(), ds.no_grad():
            try:
                y = x[i] * scale
            except ZeroDivisionError:
                y = x[0]
            finally:
                scale = 3
        return checked(y * scale)

    assert reloaded(function, VECTOR, INDEX)(X, np.array(1)).item() == -12
    assert exported(function, [VECTOR, INDEX])(X, np.array(1)) == [-12]


def relax(fields):
    u, source = fields
    u[1:] += source[:-1]
    return u.sum()


def test_a_write_to_an_array_reaches_it_or_is_an_output():
    expected, source = X.copy(), np.ones(3, "float32")
    total = relax((expected, source))
    loaded, wide = reloaded(relax, (X, X.copy())), np.repeat(X, 2)
    assert loaded((wide[::2], source)).item() == total
    assert (wide[::2].tolist(), wide[1::2].tolist()) == (expected.tolist(), X.tolist())
    for arrays, problem in [((wide[:3], wide[2:5]), "shares memory"), ((np.broadcast_to(X, 3), X), "is read-only")]:
        with pytest.raises(ValueError, match=f"`fields.0`, which {problem}"):
            loaded(arrays)

    def caller(u, shift):
        return loaded((u, source)) + shift

    ds.to_static(caller, full_graph=True)(u := X.copy(), ds.ones([]))
    assert u.tolist() == expected.tolist()

    np.savez("inputs.npz", X, source)
    assert main(["run", "model", "inputs.npz", "-o", "out.npz"]) == main(["onnx", "model"]) == 0
    model = Loaded("model.onnx")
    names = [each.name for each in model.session.get_outputs()]
    for found in (dict(np.load("out.npz")), dict(zip(names, model(X, source), strict=True))):
        assert {name: each.tolist() for name, each in found.items()} == {
            "output": total,
            "updated.fields.0": expected.tolist(),
        }


def remembers(self, x):
    self.weights, self.count, self.peak = x.abs(), x.shape[0], x.max()
    return x + 1


def test_attributes_that_are_only_written_can_be_read_afterwards():
    layer = nn.Sequential(Running(remembers, weights=None, peak=ds.zeros([])))
    loaded = reloaded(layer, VECTOR)
    for model in (loaded, reloaded(loaded)):
        for x in (X, X[:2]):
            model(x)
            inner = model.get_sublayer("0")
            assert (inner.weights.tolist(), inner.count, inner.peak) == (abs(x).tolist(), len(x), x.max())
    model = exported(layer, [VECTOR])
    found = {each.name: value.tolist() for each, value in zip(model.session.get_outputs(), model(X), strict=True)}
    assert found == {"output": [2, -1, 4], "updated.0.weights": [1, 2, 3], "updated.0.count": 3, "updated.0.peak": 3}


@pytest.mark.parametrize("placeholder", [0, 0.0, False, np.zeros(1, "float32")])
def test_a_placeholder_of_any_kind_gives_way_to_what_is_stored(placeholder):
    def function(self, x):
        self.penalty, self.was_called = x.sum(), True
        return x * 2

    start = ds.to_tensor(placeholder) if isinstance(placeholder, np.ndarray) else placeholder
    layer = Running(function, penalty=start, was_called=False)
    loaded = reloaded(layer, VECTOR)
    for model in (loaded, loaded.train()):
        assert (model(X).tolist(), model.penalty.tolist(), bool(model.was_called)) == ([2, -4, 6], 2, True)
    assert [each.tolist() for each in exported(layer, [VECTOR])(X)] == [[2, -4, 6], 2, True]


def test_a_number_that_becomes_a_running_tensor_is_refused_by_name():
    def function(self, x):
        self.total += x.sum()
        return x

    with pytest.raises(ds.ConversionError, match="total` is read and then replaced by another kind"):
        reloaded(Running(function, total=0.0), VECTOR)


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("start", [None, 0.0])
@pytest.mark.parametrize("stored", [lambda x: x.max(), lambda x: (x.min(), x.max())], ids=["tensor", "tuple"])
def test_inference_never_misses_what_training_stored(mode, start, stored):
    def observer(self, x):
        if self.training:
            self.seen = stored(x)
            return x * ds.to_tensor(self.seen).sum()
        return x if isinstance(self.seen, (float, type(None))) else x * 0

    loaded = reloaded(getattr(Running(observer, seen=start), mode)(), VECTOR)
    assert loaded(X).tolist() == X.tolist()
    with pytest.raises(RuntimeError, match="one mode reads `seen`"):
        loaded.train()(X)


def counts_in_a_dict(self, x):
    if self.training:
        self.counts["steps"] += 1
        self.counts["rows"] += x.shape[0]
    return x * self.counts["steps"] + self.counts["rows"]


def fills_a_bank(self, x):
    if self.training:
        self.bank = ds.concat([self.bank, x])
    return x + self.bank.sum()


def reaches_it_by_two_routes(self, x):
    if self.training:
        self.writer[0].add_(x.sum())
        self.counts["steps"] += 1
        return x
    return x * self.schedule.counts["steps"] + self.reader[0]


def swaps_two_buffers(self, x):
    self.front.add_(x.sum())
    self.front, self.back = self.back, self.front
    return x + self.front


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize("function", [counts_in_a_dict, fills_a_bank, reaches_it_by_two_routes, swaps_two_buffers])
def test_both_modes_have_one_state(function, mode):
    total, counts = ds.zeros([]), {"steps": 0, "rows": 0}
    tensors = {"bank": ds.zeros([0]), "front": ds.zeros([]), "back": ds.ones([])}
    routes = {"writer": [total], "reader": [total], "counts": counts, "schedule": types.SimpleNamespace(counts=counts)}
    layer = getattr(Running(function, **routes, **tensors), mode)()
    loaded, x = reloaded(layer, VECTOR), ds.to_tensor(X)
    for step in ("train", "eval", "train", "eval"):
        assert getattr(loaded, step)()(x).tolist() == getattr(layer, step)()(x).tolist()


def test_attributes_that_start_or_stop_sharing_a_tensor_are_refused():
    def starts(self, x):
        self.total.add_(x.sum())
        before, self.last = self.last * 1, self.total
        return before

    def stops(self, x):
        if self.training:
            self.state = x.sum()
            return x
        return x + self.start

    with pytest.raises(ds.ConversionError, match="last` comes to share a tensor"):
        reloaded(Running(starts, total=ds.zeros([]), last=ds.zeros([])), VECTOR)
    loaded = reloaded(Running(stops, state=(zero := ds.zeros([])), start=zero), VECTOR)
    with pytest.raises(RuntimeError, match="one mode reads `start`"):
        loaded.train()(X)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_tensor_that_one_mode_shares_and_the_other_writes(is_shared):
    def function(self, x):
        if self.training:
            self.a = x.sum()
            self.b = self.a if is_shared else self.a.clone()
            return x
        self.a.add_(ds.ones([]))
        return x + self.b

    layer, x = Running(function, a=ds.zeros([]), b=ds.zeros([])), ds.to_tensor(X)
    loaded = reloaded(layer, VECTOR)
    assert loaded(x).tolist() == layer.eval()(x).tolist()
    if is_shared:
        with pytest.raises(RuntimeError, match="one mode makes `a` share a tensor"):
            loaded.train()(x)
    else:
        loaded.train()(x), layer.train()(x)
        assert loaded.eval()(x).tolist() == layer.eval()(x).tolist()


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_abandoned_trace_leaves_no_generator_to_clean_up_later():
    @contextlib.contextmanager
    def evaluating(layer):
        try:
            yield layer.eval()
        finally:
            layer.train()

    def function(self, x):
        with evaluating(self):
            return x.numpy()

    with pytest.raises(ds.ConversionError, match="needs the elements"):
        reloaded(Running(function), VECTOR)
    gc.collect()


def test_a_temporary_attribute_is_no_output():
    def function(self, x):
        self.parts = [x, self.linear(x)]
        return sum(self.parts)

    layer = Running(function, linear=nn.utils.weight_norm(nn.Linear(3, 3)))
    loaded, expected = reloaded(layer, InputSpec([3])), layer(ds.to_tensor(X)).numpy()
    for (found,) in ([loaded(X).numpy()], exported(layer, [InputSpec([3])])(X)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert not loaded.buffers()


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_what_training_writes_is_what_inference_reads(mode):
    def function(self, x):
        if self.training:
            self.steps, self.scale, self.centre = self.steps + 1, x.max().item(), x.mean()
        return (x - self.centre) * self.scale + self.steps

    layer = getattr(Running(function, steps=0, scale=1.0, centre=ds.zeros([])), mode)()
    loaded, x = reloaded(layer, VECTOR), ds.to_tensor(X)
    for model in (layer, loaded):
        model.train()(x * 3)
    np.testing.assert_allclose(loaded.eval()(x).numpy(), layer.eval()(x).numpy())


def test_a_python_number_keeps_its_arithmetic_beside_numpys():
    def function(x):
        flag, total = True, 0.0
        if x[0] > 0:
            flag, total = x[1] > 0, x[2]
        return flag + flag, np.sqrt(total)

    loaded, model = reloaded(function, X), exported(function, [X])
    for x in (X, -X, abs(X)):
        for found in (loaded(x), model(x)):
            np.testing.assert_allclose([float(each) for each in found], [float(each) for each in function(x)])


@pytest.mark.parametrize("as_input", [np.array, ds.to_tensor], ids=["array", "tensor"])
def test_a_loop_is_unrolled_only_if_its_integers_would_overflow(as_input):
    def series(x, terms):
        total, factorial = x * 0, 1
        for i in range(1, 150):
            factorial = factorial * i if i < terms else factorial
            if x.sum() > 0:
                total = total + x / factorial
        return total

    x = as_input(np.array([0.5]))
    for terms in (15, 30):
        loaded = reloaded(series, x, terms)
        np.testing.assert_allclose(loaded(x).numpy(), np.asarray(series(x, terms)))
        assert ("for(" in str(loaded.program())) == (terms == 15)


def test_a_hash_in_uint64_needs_no_python():
    def buckets(keys):
        mixed = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return (mixed % np.uint64(1000)).astype(np.int64), mixed > mixed.max() // 3

    keys = np.arange(-4, 9)
    for model in (reloaded(buckets, keys), exported(buckets, [keys])):
        assert [each.tolist() for each in model(keys)] == [each.tolist() for each in buckets(keys)]


def test_a_refusal_is_not_got_round_by_the_rules_of_numpy():
    def on_tensors(x):
        x += 1  # To an array, this would be a write.
        leaf = copy.copy(x)
        return leaf, leaf * 2

    with pytest.raises(ds.ConversionError, match="outlives the call"):
        reloaded(on_tensors, VECTOR)


def test_numpy_code_is_known_by_its_calls_or_its_arrays():
    table = np.arange(3, dtype="float32")

    def overwrites(x):
        table[:] = x
        return x * 2

    assert reloaded(lambda x: np.r_[x, 0], VECTOR)(X).tolist() == [1, -2, 3, 0]
    assert reloaded(lambda x: np.asarray(x) * 2, VECTOR)(X).tolist() == [2, -4, 6]
    assert reloaded(overwrites, InputSpec([3]))(X).tolist() == [2, -4, 6]
