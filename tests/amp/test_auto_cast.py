"""`auto_cast` and `decorate`: against casts written by hand, and converted against eager."""

import inspect
import pickle

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.amp import auto_cast
from dy2static.autograd import PyLayer, custom_op, recompute
from dy2static.nn import functional as F
from dy2static.tensor import casting
from support import nn_table, tensor_table
from support.eager import compare, like_eager, strict

WEIGHT = [[0.3, -0.7], [1.1, 0.2]]
NARROW, WIDE = "bfloat16", "float32"
# The entry for `bincount` joins its float64 result to other tensors.
ENTRIES = [entry for entry in (*tensor_table.TABLE, *nn_table.TABLE) if entry.op != "bincount"]


def leaf(values=WEIGHT, dtype=WIDE):
    return ds.to_tensor(values, dtype, stop_gradient=False)


def seen(*tensors):
    """Exactly, and with the dtypes."""
    return [f"{each.dtype} {each.tolist()}" for each in tensors]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_it_does_what_casts_by_hand_do(dtype, executor):
    def automatic(x, weight, bias):
        with auto_cast(dtype=dtype):
            hidden = F.relu(F.linear(x, weight, bias))
            return hidden, (hidden + x).sum() + hidden.sum()

    def by_hand(x, weight, bias):
        hidden = F.relu(x.astype(dtype) @ weight.astype(dtype) + bias.astype(dtype))
        return hidden, (hidden.float() + x).sum() + hidden.float().sum()

    def results(function):
        given = leaf(), leaf(), leaf([0.1, 0.4])
        hidden, loss = function(*given)
        return seen(hidden, loss, *ds.grad(loss, given))

    assert results(automatic) == results(ds.to_static(automatic, full_graph=True)) == results(by_hand)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "n w n w w w w w"),
        ({"level": "O2"}, "n n n w w w n w"),
        ({"level": "O2", "use_promote": False}, "n n n n n w n w"),
        ({"level": "OD"}, "n w w w w w w w"),
        ({"custom_white_list": {"elementwise_add", "exp"}, "custom_black_list": ["matmul_v2"]}, "w n n n w w w w"),
        ({"level": "O0"}, "w n n w w n n n"),
    ],
)
def test_levels_and_lists(settings, expected):
    def dtypes(wide, narrow):
        with auto_cast(dtype=NARROW, **settings):
            found = [wide @ wide, narrow.exp(), F.relu(x=narrow), wide + narrow, wide.tanh()]
            found += [F.embedding(ds.to_tensor([0]), narrow), F.layer_norm(narrow, 2, wide[0])]
            found += [ds.linalg.det(narrow) if settings.get("level") != "O0" else narrow]
            return found, wide.double() @ wide.double()

    for function in (dtypes, strict(dtypes)):
        found, double = function(leaf(), leaf(dtype=NARROW))
        assert " ".join({NARROW: "n", WIDE: "w"}[each.dtype.name] for each in found) == expected
        assert double.dtype == ds.float64


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_every_function_takes_mixed_operands(entry):
    def scenario(jit):
        given = [leaf(array, WIDE if i else NARROW) for i, array in enumerate(entry.arrays())]
        with auto_cast(dtype=NARROW):
            result = jit(entry.function)(*given)
        if not result.stop_gradient:
            result.sum().backward()
        assert all(each.grad is None or each.grad.dtype == each.dtype for each in given)
        yield result.dtype.name, result.double(), [each.grad.double() for each in given if each.grad is not None]

    compare(scenario)


def test_the_tables_name_functions_that_are_cast():
    spaces = (ds, ds.linalg, F)
    functions = [each for space in spaces for name in space.__all__ if inspect.isfunction(each := getattr(space, name))]
    cast = {each.__name__ for each in functions if vars(each).get("_caster")}
    listed = casting._WHITE | casting._BLACK | casting._ONLY_WIDE | casting._JOINING | casting._NORMS
    assert listed.union(*casting.LISTABLE.values()) - cast == {"rnn"}
    assert pickle.loads(pickle.dumps([F.relu, ds.einsum, ds.linalg.det])) == [F.relu, ds.einsum, ds.linalg.det]


def test_views_writes_and_new_tensors_are_not_cast():
    x, out, norm = ds.ones([2, 2]), ds.zeros([2, 2]), nn.BatchNorm1D(2)
    with auto_cast(level="O2", use_promote=False):
        x.reshape([4]).add_(1e-4)
        x.cumsum_(0)
        ds.add(x, x, out=out)
        assert F.silu(out, True) is out and norm(x).dtype == ds.float16
        made = [ds.normal(shape=[2]), nn.Linear(2, 2, nn.initializer.Normal()).weight]
    assert {each.dtype for each in (x, out, *made, norm._mean)} == {ds.float32}
    assert x[0, 0].item() == np.float32(1 + 1e-4) and norm._mean.all()


def test_bad_settings():
    for settings, words in [
        ({"level": "O3"}, "level must be"),
        ({"dtype": "float32"}, "float16 or bfloat16"),
        ({"custom_white_list": ["matmul"], "custom_black_list": ["linear"]}, "both custom lists name linear"),
        ({"custom_black_list": "matmul"}, "names of functions"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            auto_cast(**settings)
    with pytest.warns(UserWarning, match="is named matmull"):
        auto_cast(custom_black_list=["matmull"])
    with pytest.raises(ValueError, match=r"^matmul: shapes"), auto_cast():
        ds.ones([2, 3]) @ ds.ones([2, 3])
    assert (leaf() @ leaf()).dtype == ds.float32


@pytest.mark.cpu_only  # It compares the interpreter with eager mode, bit for bit.
def test_the_state_around_a_call_is_guarded():
    def square(x):
        return x @ x

    converted = strict(square)
    for settings in [{"enable": False}, {}, {"dtype": NARROW}, {"custom_black_list": {"matmul"}}] * 2:
        with auto_cast(**settings):
            assert seen(converted(leaf())) == seen(square(leaf()))
    assert converted.get_traced_count() == 4


@pytest.mark.cpu_only  # It compares the interpreter with eager mode, bit for bit.
@like_eager
def test_settings_from_outside_are_guarded(jit):
    names, holder = [], [auto_cast()]

    @auto_cast(dtype=NARROW)
    def decorated(x):
        return x @ x

    @jit
    def function(x, is_on):
        with auto_cast(is_on, custom_black_list=names):
            first = x @ x
        with holder[0]:
            return first, x @ x, decorated(x)

    for change in (list, lambda: names.append("matmul"), names.clear, lambda: holder.insert(0, auto_cast(False))):
        change()
        yield [seen(*function(leaf(), is_on)) for is_on in (True, False)]
    yield seen(jit(decorated)(leaf()))


@pytest.mark.cpu_only  # It compares the interpreter with eager mode, bit for bit.
@like_eager
def test_branches_loops_and_handlers(jit):
    @jit
    def function(x, weight, count):
        if count > 1:
            with auto_cast(dtype=NARROW):
                x = x @ weight
        with auto_cast(dtype=NARROW):
            states = []
            for _ in range(count):
                x = F.relu(x @ weight)
                states.append(x)
            with auto_cast(False):
                exact = weight @ weight
            total = ds.stack(states).sum() if count > 0 else exact.sum()
        try:
            with auto_cast():
                last = (weight @ weight)[count]
        except IndexError:
            last = weight @ weight
        return x, total, last

    for count in range(4):
        found = function(x := leaf(), weight := leaf(), ds.to_tensor(count))
        yield seen(*found, *ds.grad(found[1] + found[0].float().sum(), [x, weight]))


class Product(PyLayer):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x @ y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensor()
        return grad @ y.T, x.T @ grad


@custom_op
def squared(x):
    return x @ x


@squared.vjp
def _(grad, x):
    return grad @ x.T + x.T @ grad


@pytest.mark.cpu_only  # It compares the interpreter with eager mode, bit for bit.
@like_eager
def test_what_runs_later_keeps_the_state_of_its_forward(jit):
    def product_size():
        return np.array((ds.ones([1, 1]) @ ds.ones([1, 1])).element_size())

    def function(x, weight):
        with auto_cast(dtype=NARROW):
            hooked = x * 1
            hooked.register_hook(lambda grad: (grad @ ds.eye(2) * 0.3).float())
            return recompute(ds.matmul, x, weight), Product.apply(x, weight), hooked, squared(x)

    def calls_out():
        with auto_cast():
            return ds.jit.host_call(product_size, returns=int)

    converted = jit(function)
    for position in range(4):
        result = converted(x := leaf(), leaf())[position]
        with auto_cast():
            result.backward()
        yield seen(result, x.grad)
    assert result.dtype == ds.float32 and jit(calls_out)() == 2


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv1D(4, 4, 1), nn.BatchNorm1D(4), nn.Conv1DTranspose(4, 4, 1), nn.PReLU())
        self.encoder, self.rnn, self.head = nn.TransformerEncoderLayer(4, 2, 8), nn.GRU(4, 4), nn.Linear(4, 3)

    def forward(self, x):
        x = self.encoder(self.image(x), ds.ones([4, 4], "bool").tril())
        return self.head(self.rnn(x)[0])


@pytest.mark.parametrize(("level", "dtype"), [("O1", "bfloat16"), ("O2", "float16")])
def test_layers(level, dtype):
    def scenario(jit):
        model = ds.amp.decorate(Mixed(), level=level, dtype=dtype)
        with auto_cast(level=level, dtype=dtype):
            logits = jit(model.forward)(ds.randn([2, 4, 4]))
            F.cross_entropy(logits, ds.zeros([2, 4], "int64")).backward()
        assert logits.dtype == dtype
        assert all(each.stop_gradient or each.grad.dtype == each.dtype for each in model.parameters())
        yield seen(logits)

    compare(scenario)


def test_decorate():
    def decorated(**settings):
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.LayerNorm(2), nn.Sequential(nn.Embedding(2, 2)))
        optimizer = ds.optimizer.Adam(parameters=model.parameters())
        assert ds.amp.decorate(model, optimizer, **settings) == (model, optimizer)
        sizes = [layer.parameters()[0].element_size() for layer in model]
        return sizes, sum("master_weight" in key for key in optimizer.state_dict())

    assert decorated() == ([4, 4, 4, 4], 0)
    assert decorated(level="O2") == ([2, 4, 4, 2], 3)
    assert decorated(level="O2", dtype=NARROW, master_weight=False) == ([2, 4, 2, 2], 0)
    assert decorated(level="O2", excluded_layers=[nn.Embedding]) == ([2, 4, 4, 4], 2)
    for settings in ({"master_grad": True}, {"save_dtype": WIDE}):
        with pytest.raises(NotImplementedError, match=next(iter(settings))):
            decorated(level="O2", **settings)
