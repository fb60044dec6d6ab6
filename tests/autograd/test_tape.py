"""What the eager tape records, keeps and releases."""

import weakref

import pytest

import dy2static as ds


@pytest.fixture
def x():
    return ds.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)


def test_backward_accumulates_in_leaves_only(x):
    hidden = x * x
    (hidden + x).sum().backward()
    (x * 10).backward(ds.to_tensor([1.0, 0.0, -1.0]))
    assert x.grad.tolist() == [13, 5, -3]
    assert (hidden.grad, hidden.is_leaf, x.is_leaf) == (None, False, True)


def test_clearing_zeroes_or_drops(x):
    x.clear_gradient()
    assert x.grad is None
    x.sum().backward()
    x.clear_gradient()
    assert x.grad.tolist() == [0, 0, 0]
    x.clear_gradient(set_to_zero=False)
    assert x.grad is None


def test_a_second_backward_needs_retain_graph(x):
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [4, 8, 12]
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        loss.backward()


def test_backward_frees_what_was_saved(x):
    hidden = ds.exp(x)
    saved, loss = weakref.ref(hidden._read().array), hidden.sum()
    del hidden
    assert saved() is not None
    loss.backward()
    assert saved() is None


def test_grad_reaches_intermediates_and_leaves_dot_grad_alone(x):
    hidden = x * 2
    by_hidden, by_x = ds.grad((hidden * hidden).sum(), [hidden, x])
    assert (by_hidden.tolist(), by_x.tolist()) == ([4, 8, 12], [8, 16, 24])
    assert x.grad is None
    assert by_x.stop_gradient


def test_an_unused_input_needs_allow_unused(x):
    unused = ds.to_tensor(1.0, stop_gradient=False)
    assert ds.grad(x.sum(), [x, unused], allow_unused=True)[1] is None
    with pytest.raises(ValueError, match=r"input 1 .* allow_unused=True"):
        ds.grad(x.sum(), [x, unused])


def test_create_graph_gives_every_order(x):
    y = x**4
    for expected in ([4, 32, 108], [12, 48, 108], [24, 48, 72]):
        (y,) = ds.grad(y, x, create_graph=True)
        assert y.tolist() == expected


def test_an_unused_result_cannot_leak_nan():
    zero = ds.to_tensor(0.0, stop_gradient=False)
    used, _ = zero * 2, ds.sqrt(zero)
    used.backward()
    assert zero.grad.item() == 2


def test_a_gradient_has_the_dtype_of_its_tensor(x):
    (x * ds.ones([2, 3], "float64")).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == ("float32", [2, 2, 2])


def test_ties_share_the_gradient():
    tied = ds.to_tensor([3.0, 1.0, 3.0], stop_gradient=False)
    assert ds.grad(tied.max(), tied)[0].tolist() == [0.5, 0, 0.5]


def test_detach_and_stop_gradient_cut_the_graph(x):
    stopped = x * 5
    stopped.stop_gradient = True
    (x * x.detach() + stopped).sum().backward()
    assert x.grad.tolist() == [1, 2, 3]


def test_grad_modes_nest_and_survive_an_exception(x):
    with pytest.raises(KeyError), ds.no_grad():
        assert (x * 2).stop_gradient
        with ds.enable_grad():
            assert not (x * 2).stop_gradient
        assert x[0].stop_gradient
        raise KeyError
    assert ds.is_grad_enabled()


@pytest.mark.parametrize("decorator", [lambda: ds.no_grad, ds.no_grad, lambda: ds.set_grad_enabled(False)])
def test_grad_modes_decorate(decorator):
    decorated = decorator()(ds.is_grad_enabled)
    assert (ds.is_grad_enabled(), decorated(), ds.is_grad_enabled()) == (True, False, True)


def test_set_grad_enabled_is_a_block_or_a_plain_call():
    with ds.enable_grad():
        with ds.set_grad_enabled(False):
            assert not ds.is_grad_enabled()
        assert ds.is_grad_enabled()
        ds.set_grad_enabled(False)
        assert not ds.is_grad_enabled()


def test_backward_sees_the_values_of_forward_time(x):
    factor = ds.full([3], 2.0)
    loss = (x * factor).sum()
    factor.fill_(100)
    loss.backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_write_through_a_view_is_differentiated(x):
    y = x * 1
    y[1:][0] = x[2] * 10
    y.sum().backward()
    assert x.grad.tolist() == [1, 0, 11]


def test_a_leaf_is_written_only_under_no_grad_and_stays_a_leaf(x):
    with pytest.raises(ValueError, match="no_grad"):
        x[0] = 5
    with ds.no_grad():
        x[0] = 5
    (x * x).sum().backward()
    assert x.grad.tolist() == [10, 4, 6]


def test_a_chain_deeper_than_the_recursion_limit(x):
    y = x
    for _ in range(3000):
        y = y + x
    y.sum().backward()
    assert x.grad.tolist() == [3001] * 3
