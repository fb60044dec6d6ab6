"""Tensors that share memory with another library. A tensor that shares nothing is the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2static as ds
from dy2static.core.eager import handler
from dy2static.executor import places
from support import cuda
from support.eager import strict

START = np.arange(12, dtype="float32").reshape(3, 4)
both_modes = pytest.mark.parametrize("convert", [lambda f: f, strict], ids=["eager", "converted"])


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    monkeypatch.setattr(places.state, "default", places.CPU)


def borrowed(order="C"):
    array = START.copy(order)
    return ds.from_dlpack(array), array


def lent(part=lambda x: x):
    x = ds.to_tensor(START)
    return x, np.from_dlpack(part(x))


def assign(x, index, value):
    x[index] = value


PARTIAL_WRITES = {
    "item": lambda x: assign(x, (1, 2), -1.0),
    "overlapping": lambda x: assign(x, slice(1, None), x[:-1]),
    "reversed": lambda x: assign(x[:, ::-1], (1, slice(2)), ds.to_tensor([-1.0, -2.0])),
    "positions": lambda x: assign(x, ([1, 2], [0, 3]), -1.0),
    "mask": lambda x: assign(x, x > 6, -0.0),
    "view": lambda x: x.T[1].scale_(3.0),
    "detached": lambda x: x.detach()[2].zero_(),
    "scattered": lambda x: x.T.reshape([-1])[1:5].fill_(-1.0),
    "diagonal": lambda x: x.diagonal(1).fill_(-1.0),
    "masked_fill": lambda x: x.masked_fill_(x > 6, -1.0),
    "where": lambda x: ds.where_(x < 6, x, -x),
    "scatter": lambda x: x.scatter_(ds.to_tensor([1]), -ds.ones([1, 4])),
}
WRITES = PARTIAL_WRITES | {
    "add": lambda x: x.add_(x[0]),
    "set_value": lambda x: x.set_value(-x),
    "out": lambda x: ds.assign(x * 2, x),
}


@both_modes
@pytest.mark.parametrize("share", [borrowed, lambda: borrowed("F"), lent, lambda: lent(ds.Tensor.detach)])
@pytest.mark.parametrize("name", WRITES)
def test_each_side_sees_the_writes_of_the_other(name, share, convert):
    (x, array), plain, write = share(), ds.to_tensor(START), convert(WRITES[name])
    views = [[each.T.reshape([-1]), each[1], each.diagonal()] for each in (x, plain)]
    for _ in range(2):
        write(plain), write(x)
        assert array.tobytes() == plain.numpy().tobytes()
        array += 1
        plain.add_(ds.ones([1]))
        assert [each.tolist() for each in (x, *views[0])] == [each.tolist() for each in (plain, *views[1])]


@both_modes
@pytest.mark.parametrize("name", PARTIAL_WRITES)
def test_a_write_spares_what_another_thread_writes_meanwhile(name, convert, monkeypatch):
    (x, array), plain, store = borrowed(), ds.to_tensor(START), handler.Borrowed.store

    def late_store(*args):
        array[0, 0] = 99
        store(*args)

    monkeypatch.setattr(handler.Borrowed, "store", late_store)
    convert(PARTIAL_WRITES[name])(x)
    PARTIAL_WRITES[name](plain)
    plain[0, 0] = 99
    assert_array_equal(array, plain.numpy())


@both_modes
def test_training_writes_the_lent_weights(convert, executor):
    def train(share):
        ds.seed(0)
        net = ds.nn.Sequential(ds.nn.Linear(4, 2), ds.nn.BatchNorm1D(2))
        optimizer = ds.optimizer.Momentum(0.1, parameters=net.parameters())
        arrays = [share(each.detach()) for each in net.state_dict().values()]

        @convert
        def step(x):
            net(x).sin().sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(2):
            step(ds.to_tensor(START))
            arrays[0][0] = 1.0
        net.to("cpu")
        net[0].bias.set_value(ds.ones([2]))
        return np.concatenate([np.ravel(each) for each in arrays])

    assert_allclose(train(np.from_dlpack), train(lambda x: x), rtol=1e-6)


class Square(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensor()[0]


def stored(x):
    other = ds.zeros_like(x)
    other[...] = x
    return other


COPIES = [
    ds.clone,
    ds.to_tensor,
    stored,
    lambda x: x.astype("float32").clone(),
    lambda x: x.expand([1, 3, 4]).clone(),
    lambda x: ds.concat([x]),
    lambda x: x.flip([]),
    lambda x: x.sum([]),
    lambda x: x.tile([1, 1]),
    lambda x: x * x,
    Square.apply,
    lambda x: ds.autograd.recompute(lambda: x.sin()),
]


@both_modes
@pytest.mark.parametrize("is_before", [True, False])
@pytest.mark.parametrize("copy", COPIES)
def test_results_and_gradients_are_not_spoiled(copy, is_before, convert):
    def scenario(spoil):
        x = ds.to_tensor(START, stop_gradient=False)
        array = None if is_before or not spoil else np.from_dlpack(x.detach())
        result = convert(copy)(x)
        with ds.no_grad():
            quiet = convert(copy)(x)
        if spoil:
            (np.from_dlpack(x[:2].detach()) if array is None else array)[...] = -7
        (result.sum() + x.sum()).backward()
        return result.tolist(), quiet.tolist(), x.grad.tolist()

    assert scenario(True) == scenario(False)


def test_a_gradient_does_not_lie_in_its_seed():
    (seed, array), x = borrowed(), ds.to_tensor(START, stop_gradient=False)
    for _ in range(20):  # Past the point where eager mode lists the calls of a rule.
        (found,) = ds.grad([x + 1], [x], [seed])
        before = array.copy()
        array += 1
        assert_array_equal(found.numpy(), before)


def test_gradients_pass_through_writes_and_earlier_views():
    def scenario(share):
        w = ds.to_tensor(START, stop_gradient=False)
        x = w * 2
        row = x[1]
        share(x.detach())
        (of_row,) = ds.grad([(row * row).sum()], [row], retain_graph=True)
        x[0] = w[2] * w[1]
        (x * x).sum().backward()
        return of_row.tolist(), w.grad.tolist()

    assert scenario(np.from_dlpack) == scenario(lambda x: x)


def test_lending_spoils_no_constant_or_repeated_element():
    make = strict(lambda: ds.to_tensor(START))
    np.from_dlpack(make())[...] = 0
    assert_array_equal(make().numpy(), START)
    for x in (ds.zeros([3]), ds.ones([1]).expand([3]), ds.arange(3.0).flip([0])):
        expected = [5, *x.tolist()[1:]]
        np.from_dlpack(x, copy=False)[0] = 5
        assert x.tolist() == expected
    np.from_dlpack(total := x.sum())[...] = 3
    assert total.item() == 3


@pytest.mark.filterwarnings("ignore:A function runs eagerly")
@pytest.mark.parametrize("convert", [lambda f: f, ds.to_static])
@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_read_only_memory_raises(name, convert):
    array = np.frombuffer(START.tobytes(), "float32").reshape(3, 4)
    with pytest.raises(ValueError, match="read-only"):
        convert(WRITES[name])(ds.from_dlpack(array))


def test_overlapping_tensors_are_right_or_refused():
    def shift(a, b):
        a.add_(ds.ones([1]))
        return b * 1

    f, array = strict(shift), np.zeros(6, "float32")
    f(ds.zeros([3]), ds.zeros([3]))
    assert f(ds.from_dlpack(array[::2]), ds.from_dlpack(array[1::2])).tolist() == [0, 0, 0]
    assert array.tolist() == [1, 0] * 3
    with pytest.raises(ds.ConversionError, match="shares its elements"):
        f(ds.from_dlpack(array[:3]), ds.from_dlpack(array[2:5]))
    with pytest.raises(ds.ConversionError, match="shares its elements"):
        strict(lambda a, b: shift(a, ds.to_tensor(1.0)) + b.sum())(ds.from_dlpack(array), array)


def test_a_write_to_the_array_under_a_tensor_is_right_or_refused():
    @strict
    def f(array, x):
        array[0] = 4
        return x * 1

    array = np.zeros(2, "float32")
    assert f(array, ds.zeros([2])).tolist() == f(array, ds.from_dlpack(array * 0)).tolist() == [0, 0]
    with pytest.raises(ds.ConversionError, match="shares memory with a tensor"):
        f(array, ds.from_dlpack(array))


@pytest.mark.parametrize("part", [lambda x: x[::-1], lambda x: x.T.reshape([-1])], ids=["reversed", "scattered"])
def test_what_cannot_be_shared_is_lent_as_a_copy(part):
    x, array = lent(part)
    assert min(array.strides) > 0 and array.tolist() == part(x).tolist()
    with pytest.raises(BufferError):
        np.from_dlpack(part(x), copy=False)


@pytest.mark.parametrize("part", [lambda x: x.T[1:, ::2], lambda x: x[1, 2], lambda x: x.diagonal(-1)])
def test_a_view_is_lent_where_it_lies(part):
    (x, array), plain = lent(part), ds.to_tensor(START)
    array[...] = -1
    part(plain).fill_(-1)
    assert x.tolist() == plain.tolist()


def test_a_copy_starts_no_sharing_and_sharing_slows_no_other_tensor():
    x, was_simple = ds.to_tensor(START), places.state.is_simple
    np.from_dlpack(x, copy=True)[...] = 0
    x.__dlpack_device__()
    assert type(x._value) is not handler.Borrowed and x.tolist() == START.tolist()
    np.from_dlpack(x)
    assert places.state.is_simple == was_simple


def test_sharing_outlasts_a_change_of_shape():
    x, array = borrowed()
    x.reshape_([12]).unsqueeze_(0)
    x[0, 5] = -1
    array[0, 0] = -2
    assert x.numpy().tolist() == array.reshape(1, 12).tolist() and array[1, 1] == -1


def test_a_layer_with_lent_state_is_saved(tmp_path):
    net = ds.nn.BatchNorm1D(4)
    np.from_dlpack(net.weight.detach())[...] = 2
    np.from_dlpack(net._mean)
    ds.jit.save(net, str(tmp_path / "net"), [ds.static.InputSpec([None, 4])])
    x = ds.to_tensor(START)
    net.eval()
    assert_allclose(ds.jit.load(str(tmp_path / "net"))(x).numpy(), net(x).numpy(), rtol=1e-5)


@both_modes
@pytest.mark.parametrize("name", WRITES)
def test_writes_reach_an_array_on_the_gpu(name, convert, monkeypatch):
    WRITES[name](plain := ds.to_tensor(START))
    monkeypatch.delenv("DY2STATIC_EXECUTOR")
    with cuda.on_gpu() as cupy:
        theirs, ours = cupy.asarray(START), ds.to_tensor(START)
        arrays = theirs, cupy.asarray(ours.detach())
        for x, array in zip((ds.to_tensor(theirs), ours), arrays, strict=True):
            convert(WRITES[name])(x)
            assert array.tolist() == plain.tolist()
