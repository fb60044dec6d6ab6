"""Tensors going in and out: memory, views, writes in place, and PyTorch's autograd around a call."""

import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import dy2static as ds
from support.torch_checks import agrees, never_restarts, strict, tracked  # noqa: F401


def halving(x, w):
    while x.abs().max() > 1:
        x = torch.tanh(x @ w) + 0.4 * x
        x = x * 0.5
    return x


def test_pytorch_is_not_imported():
    code = "import sys, dy2static as ds; ds.to_static(lambda x: x + 1)(ds.ones([1])); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_a_call_is_one_node(executor):
    x, w = tracked(2, 3), tracked(3, 3, seed=1)
    converted = agrees(halving, (x.detach() * 9, w), (x.detach() / 9, w), (x.detach() * 3, w))
    node = converted(x.detach() * 9, w).grad_fn
    assert [each.variable for each, _ in node.next_functions if each] == [w]


def test_second_derivatives(executor):
    converted = strict(halving)
    inputs = ((tracked(2, 3) * 4).detach().requires_grad_(), tracked(3, 3, seed=1))
    assert torch.autograd.gradcheck(converted, inputs) and torch.autograd.gradgradcheck(converted, inputs)


@pytest.mark.parametrize("function", [torch.nn.functional.softplus, torch.linalg.svdvals, torch.Tensor.prod])
def test_second_derivatives_of_decomposed_ops_and_host_ops(function, interpreter):
    assert torch.autograd.gradgradcheck(strict(lambda x: function(x * x)), [tracked(3, 3)])


def test_hooks_and_a_retained_graph():
    x, seen = tracked(3), []
    x.register_hook(lambda grad: seen.append("input") or grad * 2)
    y = strict(lambda x: x.sin())(x)
    y.register_hook(lambda grad: seen.append("result") or grad * 3)
    y.sum().backward(retain_graph=True)
    y.sum().backward()
    torch.testing.assert_close(x.grad, 12 * x.detach().cos())
    assert seen == ["result", "input"] * 2
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()


@pytest.mark.parametrize("way", ["hook", "retain_grad", "grad"])
def test_the_gradient_of_a_result_that_another_depends_on_is_refused(way, interpreter):
    x = tracked(3)
    hidden, loss = strict(lambda x: (h := x.sin(), (h * h).sum()))(x)
    torch.autograd.grad(loss + hidden.sum(), x, retain_graph=True)
    {"hook": lambda: hidden.register_hook(print), "retain_grad": hidden.retain_grad, "grad": list}[way]()
    with pytest.raises(ds.ConversionError, match="computes another result from it"):
        torch.autograd.grad(loss + hidden.sum(), [x, hidden] if way == "grad" else x)


def test_an_input_is_not_copied_and_so_may_not_change_before_backward(executor):
    x, shift, w = tracked(3).detach(), tracked(3).detach(), tracked(3, seed=1)
    converted = strict(lambda x, shift, w: (x * w).sum() + (w + shift).sum())
    loss = converted(x, shift, w)
    shift += 1
    torch.testing.assert_close(torch.autograd.grad(loss, w)[0], x + 1)
    loss = converted(x, shift, w)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_result_may_be_written_to_and_spoils_nothing(executor):
    x = tracked(3)
    converted = strict(lambda x: (x.exp(), torch.tensor([1.0, 2.0])))
    y, constant = converted(x)
    y.mul_(2), constant.zero_()
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x.exp())
    assert converted(x)[1].tolist() == [1, 2]


def test_a_write_counts_only_on_the_path_that_makes_it(executor):
    def clipped(x, count):
        if x.max() > 1:
            x[1:].clamp_(max=1)
        count.data.add_(1)

    for values, is_written in (([0.5, 0.25], False), ([3.0, 2.0], True)):
        x, count = torch.tensor(values), torch.zeros(())
        strict(clipped)(x, count)
        assert (x.tolist(), count.item()) == ([values[0], min(values[1], 1)], 1)
        assert (bool(x._version), count._version) == (is_written, 0)


def test_a_write_that_wants_a_gradient_joins_the_graph(executor):
    def accumulate(total, x):
        total[0] += x.sin()
        total *= x
        return total

    x, grads = tracked(3), []
    for function in (accumulate, strict(accumulate)):
        total = torch.stack([x * 2, x * 3])
        assert function(total, x) is total
        grads.append(torch.autograd.grad(total.square().sum(), x))
    torch.testing.assert_close(*grads)


def test_a_leaf_may_be_written_to_only_under_no_grad(interpreter):
    def step(w):
        loss = (w * 2).sum()
        with torch.no_grad():
            w -= 0.1
        return loss + (w * w).sum()

    agrees(step, (tracked(3),))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        strict(lambda w: w.add_(1))(tracked(3))


def test_a_write_spares_the_elements_of_other_threads():
    def fill(x, i):
        x[i] += 1

    converted, shared = strict(fill), torch.zeros(2, 5000)
    workers = [threading.Thread(target=lambda i=i: [converted(shared, i) for _ in range(300)]) for i in range(2)]
    [each.start() for each in workers], [each.join() for each in workers]
    assert (shared == 300).all()


def test_a_written_tensor_may_overlap_no_other(interpreter):
    def shift(a, b):
        a += 1
        return b * 1

    x = torch.zeros(4)
    assert strict(shift)(x[:2], x[2:]).tolist() == [0, 0]
    with pytest.raises(ds.ConversionError, match="shares its elements"):
        strict(shift)(x[:2], x[1:3])
    with pytest.warns(UserWarning, match="eagerly"):
        assert ds.to_static(shift)(x[:2], x[1:3]).tolist() == [2, 0]


VIEWS = {
    "index": lambda x: x[1, ::2],
    "transposed": lambda x: x.T[1:].unsqueeze(0),
    "reshape": lambda x: x.reshape(2, 6)[0],
    "reshape that copies": lambda x: x.t().reshape(-1),
    "contiguous": lambda x: x.contiguous(),
    "contiguous that copies": lambda x: x.t().contiguous(),
    "to": lambda x: x.to(torch.float32),
    "chunk": lambda x: x.chunk(2, 1)[1],
    "diagonal": lambda x: x.diagonal(1),
    "detach": lambda x: x.detach()[0],
    "expand": lambda x: x[0].expand(1, 4),
    "dropout in eval mode": lambda x: torch.nn.functional.dropout(x, 0.5, False),
    "advanced": lambda x: x[[0, 1]],
    "elementwise": lambda x: x.t() + 1,
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_alias_as_pytorchs_do(name, interpreter):
    def inside(x):
        y = x * 1
        VIEWS[name](y).add_(100)
        return y

    def both(x):
        y = x * 1
        return y, VIEWS[name](y)

    agrees(inside, (torch.arange(12.0).view(3, 4),))
    for function in (both, lambda x: both(x)[::-1], lambda x: (x, VIEWS[name](x))):
        seen = []
        for each in (function, strict(function)):
            first, second = each(torch.arange(12.0).view(3, 4))
            second.add_(100)
            seen.append((first.tolist(), second.tolist(), first.stride(), second.stride(), first is second))
        assert seen[0] == seen[1]


def test_two_views_of_a_tensor_that_is_not_returned_still_share(interpreter):
    def overlapping(x):
        y = x * 2
        return y[:2], y[1:]

    first, second = strict(overlapping)(torch.ones(3))
    first.zero_()
    assert second.tolist() == [0, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.bool, torch.complex64])
def test_dtypes_and_strides(dtype, executor):
    x = (torch.arange(24.0).view(2, 3, 4) / 4).to(dtype)
    agrees(
        lambda x: x * x + x, (x.permute(2, 0, 1),), (x[:, ::2].transpose(0, 2),), (x[:1].expand(2, 3, 4),), programs=3
    )


def test_a_list_that_a_loop_has_filled(executor):
    def orbit(x):
        seen = []
        while x.sum() < 20:
            x = x.abs() * 2 + 1
            seen.append(x)
        return seen, torch.stack(seen).mean(0), x.topk(2)

    converted = strict(orbit)
    for x in (tracked(3), tracked(3, seed=2)):
        (own, _, best), (reference, _, expected) = converted(x), orbit(x)
        torch.testing.assert_close((own, tuple(best)), (reference, tuple(expected)))
        assert type(best) is type(expected)
        torch.testing.assert_close(*(torch.autograd.grad(each[1].square().sum(), x) for each in (own, reference)))


def test_grad_modes_inside_and_outside(interpreter):
    @torch.no_grad()
    def frozen(x):
        return x * 2

    def mixed(x):
        with torch.enable_grad():
            live = x * 3
        with torch.inference_mode():
            still = x + 1
        with torch.set_grad_enabled(False):
            off = x - 1
        return x * x, frozen(x), live, still, off, torch.is_grad_enabled()

    converted = strict(mixed)
    for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with mode():
            (*found, flag), (*expected, wanted) = converted(tracked(2)), mixed(tracked(2))
        torch.testing.assert_close(found, expected)
        assert [each.requires_grad for each in found] == [each.requires_grad for each in expected] and flag is wanted


def test_a_gradient_that_is_taken_inside(executor):
    def residual(x, w):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(torch.tanh(x @ w).sum(), x, create_graph=True)
        return slope.square().mean()

    def of_an_argument(x):
        x.requires_grad_(True)
        return torch.autograd.grad((x**3).sum(), x)[0]

    agrees(residual, (tracked(4, 3), tracked(3, 2, seed=1)))
    agrees(of_an_argument, (tracked(3).detach(),))


def test_a_gradient_through_the_graph_outside_is_refused(interpreter):
    x = tracked(3)
    with pytest.raises(ds.ConversionError, match="computed outside"):
        strict(lambda x, y: torch.autograd.grad((x * y).sum(), x))(x, x * 2)


def test_backward_inside_costs_only_that_line(interpreter):
    def step(w, optimizer):
        loss = (w * w).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    runs = []
    for function in (step, ds.to_static(step)):
        w = tracked(3)
        optimizer = torch.optim.Adam([w], 0.1)
        with pytest.warns(UserWarning) if function is not step else torch.enable_grad():
            runs.append([function(w, optimizer) for _ in range(3)])
    torch.testing.assert_close(*runs)


def test_arrays_and_our_own_tensors_beside_pytorchs(interpreter):
    def mixed(x, array, own):
        y = x * torch.from_numpy(np.sqrt(array)) + np.float64(2)
        return y, np.cumsum(y.detach().numpy()), (own * own).sum(), ds.to_tensor(y.detach())

    converted = strict(mixed)
    for scale in (1.0, 2.0):
        x, array, own = tracked(3), np.arange(3.0) * scale, ds.to_tensor([1.0, 2.0], stop_gradient=False)
        found, expected = converted(x, array, own), mixed(x, array, own)
        for a, b in zip(found, expected, strict=True):
            assert type(a) is type(b) and a.dtype == b.dtype and np.allclose(a.tolist(), b.tolist())
        found[2].backward(), found[0].sum().backward()
        assert own.grad.tolist() == [2, 4] and np.allclose(x.grad, np.sqrt(array))
    assert converted.get_traced_count() == 1


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")])
def test_a_mode_that_changes_what_ops_mean_is_refused(mode, interpreter):
    converted, x = strict(lambda x: x @ x + torch.ones(())), torch.ones(2, 2)
    converted(x)
    with mode(), pytest.raises(ds.ConversionError, match="another mode"):
        converted(x)


def test_a_subclass_or_a_sparse_tensor_runs_eagerly(interpreter):
    class Tagged(torch.Tensor):
        pass

    converted = ds.to_static(lambda x: x * 2)
    converted(torch.eye(2))
    with pytest.warns(UserWarning):
        assert type(converted(torch.eye(2).as_subclass(Tagged))) is Tagged
        assert converted(torch.eye(2).to_sparse()).is_sparse


def test_a_backward_with_a_graph_can_be_differentiated_to_any_order(interpreter):
    def derivatives(function):
        y = function(x := tracked(3))
        return [y := torch.autograd.grad(y, x, create_graph=True)[0].sum() for _ in range(3)]

    def power(x):
        return (x**5).sum()

    torch.testing.assert_close(derivatives(strict(power)), derivatives(power))


def test_results_that_share_no_work_have_a_backward_each(interpreter):
    def losses(a, b):
        return a.exp().sum(), b.sin().sum()

    a, b = tracked(3), tracked(3, seed=1)
    first, second = strict(losses)(a, b)
    first.backward()
    with pytest.raises(RuntimeError, match="second time"):
        first.backward()
    second.backward()
    torch.testing.assert_close((a.grad, b.grad), (a.exp(), b.cos()))


def test_a_batch_of_gradients_is_refused(interpreter):
    with pytest.raises(ds.ConversionError, match="batch of gradients"):
        torch.autograd.functional.jacobian(strict(lambda x: x.sin() * x.sum()), tracked(3), vectorize=True)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


SHARING = {
    "numpy": lambda x: x.detach().numpy()[1:],
    "from_numpy": lambda x: torch.from_numpy(x.detach().numpy()),
    "unfold": lambda x: x.unfold(0, 2, 1),
    "as_strided": lambda x: x.as_strided((2,), (2,)),
    "view_as_complex": lambda x: torch.view_as_complex(x.view(2, 2)),
    "bits": lambda x: x.view(torch.int64),
    "function": Reversal.apply,
}


@pytest.mark.parametrize("name", SHARING)
def test_a_view_that_the_program_copies_still_shares_when_it_leaves(name, interpreter):
    def seen(function):
        view, grads = function(x := tracked(4)), ()
        if getattr(view, "requires_grad", False):
            grads = torch.autograd.grad(view.abs().sum(), x)
        x.data.add_(1)
        return view, grads

    torch.testing.assert_close(seen(strict(lambda x: SHARING[name](x))), seen(SHARING[name]))


def test_an_array_and_its_tensor_see_each_others_writes_across_a_cut(interpreter):
    def both_ways(x):
        y = x.detach().clone()
        array = y.numpy()
        array[0] = 5
        y[1] = 7
        return x * y + float(array[1])

    with pytest.warns(UserWarning):
        torch.testing.assert_close(ds.to_static(both_ways)(tracked(3)), both_ways(tracked(3)))
