"""`check`, `explain` and `profile` on PyTorch's functions and modules. The reference is the state before the call."""

import contextlib
import copy
import functools
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn

import dy2static as ds
from dy2static.core.tracer import is_tracing
from support.torch_checks import strict, tracked

pytestmark = pytest.mark.usefixtures("interpreter")

TOOLS = {"check": ds.jit.check, "explain": ds.jit.explain, "profile": functools.partial(ds.jit.profile, repeat=1)}


@ds.jit.not_to_static
def either(eager, converted):
    """Stands for a bug in the converter."""
    return converted if is_tracing() else eager


@contextlib.contextmanager
def another_thread():
    thread = threading.Thread(target=(done := threading.Event()).wait)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@pytest.fixture(params=[(name, company) for name in TOOLS for company in ("alone", "beside a thread")], ids=" ".join)
def tool(request):
    name, company = request.param

    def run(*args):
        with contextlib.nullcontext() if company == "alone" else another_thread():
            found = TOOLS[name](*args)
        assert not found.fallbacks and (name != "check" or found), found

    return run


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.drop = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)
        self.register_buffer("steps", torch.zeros(()))
        self.double()

    def forward(self, x):
        h = self.drop(self.norm(self.fc(x)))
        while h.abs().max() > 0.5:
            h = h.tanh() * 0.7
            self.steps = self.steps + 1
        return h


def state_of(*tensors):
    def of(each):
        grad = each.grad if each.is_leaf else None
        identity = id(each), each.data_ptr(), each._version, each.requires_grad, each.grad_fn
        return identity, each.tolist(), grad is not None and of(grad)

    return [*map(of, tensors)], torch.get_rng_state().tolist(), torch.is_grad_enabled()


def tensors_of(module):
    return [*module.parameters(), *module.buffers()]


def test_a_module_with_dropout_and_batch_norm_agrees(executor):
    result = ds.jit.check(Net(), tracked(8, 3))
    assert result and not result.fallbacks and result.compared["output"] == ["result"]
    weights = {f"self.{layer}.{name}" for layer in ("fc", "norm") for name in ("weight", "bias")}
    assert set(result.compared["gradient"]) == {"x", *weights}
    assert {"self.norm.running_mean", "self.norm.num_batches_tracked", "self.steps"} < set(result.compared["state"])


def test_an_output_differs():
    def f(x):
        return x, x * torch.tensor([1.0, either(1.0, 1.5), 1.0])

    result = ds.jit.check(f, torch.tensor([1.0, 2.0, 3.0]))
    assert not result and result.is_repeatable
    assert [(each.kind, each.name) for each in result.differences] == [("output", "result[1]")]
    assert (result.first.eager.tolist(), result.first.converted.tolist()) == ([1, 2, 3], [1, 3, 3])


def test_a_module_that_asks_whether_it_is_traced_differs():
    class Asks(nn.Linear):
        def forward(self, x):
            weight = either(self.weight, self.weight * 2 - self.weight.detach())
            return (x @ weight.T).softmax(-1)

    result = ds.jit.check(Asks(3, 2), torch.randn(4, 3))
    assert [(each.kind, each.name) for each in result.differences] == [("gradient", "self.weight")]
    torch.testing.assert_close(result.first.converted, 2 * result.first.eager)


def adds(x):
    x[0] += either(1, 2)


def draws(x):
    torch.rand(either(1, 2))


@pytest.mark.parametrize(
    ("function", "kind", "name"),
    [
        (adds, "state", "x"),
        (draws, "state", "torch.default_generator"),
        (lambda x: x.to(either(torch.float32, torch.float64)), "output", "result"),
        (lambda x: x[either(5, 0)], "error", "call"),
    ],
)
def test_other_differences(function, kind, name):
    result = ds.jit.check(function, torch.ones(3))
    assert [(each.kind, each.name) for each in result.differences] == [(kind, name)]


def test_the_gradients_of_value_and_grad_are_measured():
    def f(x):
        return either(x, x * 2 - x.detach()).sin().sum()

    x = tracked(4).detach()
    assert ds.jit.check(ds.value_and_grad(lambda x: x.sin().sum()), x).compared["gradient"] == ["x"]
    assert [(each.kind, each.name) for each in ds.jit.check(ds.value_and_grad(f), x).differences] == [("gradient", "x")]


def test_explain(executor):
    found = ds.jit.explain(Net(), tracked(8, 3))
    assert "graph" in [each.kind for each in found.conditions] and found.saved_bytes > 0 and not found.fallbacks
    assert {each.phase for each in found.kernels} == {"forward", "backward"}
    assert "while h.abs().max() > 0.5:" in str(found)


def test_profile_counts_every_iteration(executor):
    def f(x, w, count):
        while count > 0:
            x, count = (x @ w).tanh(), count - 1
        return x.sum()

    found = ds.jit.profile(f, tracked(160, 128), tracked(128, 128), torch.tensor(7), repeat=1)
    assert [(each.kernel.phase, each.runs) for each in found.kernels if "tanh" in each.kernel.ops] == [("forward", 7)]
    assert found.backward_seconds > 0 and "(x @ w).tanh()" in str(found)


@pytest.mark.parametrize("is_converted", [False, True])
def test_a_module_is_left_as_it_was(tool, is_converted):
    net, x = strict(Net()) if is_converted else Net(), tracked(8, 3)
    net(x).sum().backward()
    before, names = state_of(x, *tensors_of(net)), set(vars(net))
    tool(net, x)
    assert state_of(x, *tensors_of(net)) == before and set(vars(net)) == names


def test_writes_to_arguments_and_draws_are_undone(tool):
    counter, generator = torch.zeros(()), torch.Generator().manual_seed(3)

    def f(x):
        x.mul_(2).add_(torch.rand(2, generator=generator) + torch.rand(2))
        counter.add_(1)
        return x.sum()

    whole = torch.arange(4.0)
    before = state_of(whole, counter), generator.get_state().tolist()
    tool(f, whole[::2])
    assert (state_of(whole, counter), generator.get_state().tolist()) == before


def test_a_draw_is_undone_where_the_call_is_given_no_tensor(tool):
    before = state_of()
    tool(lambda: torch.rand(3) * 2)
    assert state_of() == before


def test_a_graph_that_is_waiting_for_backward_is_not_disturbed(tool):
    def f(h, w):
        return h.mul_(w).sum()

    w, seen = tracked(3), []
    h = w.exp()  # Its derivative needs `h` itself, at this version.
    h.register_hook(seen.append)
    before = state_of(h, w)
    tool(f, h, w)
    assert state_of(h, w) == before and not seen
    h.sum().backward()
    assert torch.equal(w.grad, h) and len(seen) == 1


@pytest.mark.parametrize("name", TOOLS)
@pytest.mark.filterwarnings("ignore:.*eagerly")
def test_training_goes_on_as_if_the_tool_had_not_been_called(name):
    def trained(net, looks):
        optimizer, x = torch.optim.Adam(net.parameters(), 0.1), tracked(8, 3).detach()

        def step(x):
            optimizer.zero_grad()
            net(x).square().sum().backward()
            optimizer.step()

        torch.manual_seed(0)
        for _ in range(2):
            looks(step, x)
            step(x)
        return net.state_dict(), optimizer.state_dict()["state"], torch.rand(1)

    net = Net()
    expected = trained(copy.deepcopy(net), lambda *_: None)
    torch.testing.assert_close(trained(net, TOOLS[name]), expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", TOOLS)
def test_a_call_that_raises_is_undone(name):
    def f(x, index):
        x.add_(torch.rand(3))
        return x[index]

    before = state_of(x := torch.ones(3))
    with pytest.raises(IndexError):
        TOOLS[name](f, x, torch.tensor([5]))
    assert state_of(x) == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(tool, mode):
    net = Net()
    with mode():
        x, before = torch.ones(8, 3, dtype=torch.float64).cumsum(0), state_of(*tensors_of(net))
        tool(net, x)
        assert state_of(*tensors_of(net)) == before


def test_a_lazy_module_is_refused():
    with pytest.raises(RuntimeError, match="call it first"):
        ds.jit.check(lazy := nn.LazyLinear(2), torch.ones(1, 3))
    assert lazy.has_uninitialized_params()


def test_the_tools_do_not_import_pytorch():
    code = """if True:
        import sys, dy2static as ds
        for tool in (ds.jit.check, ds.jit.explain, ds.jit.profile):
            tool(ds.nn.Linear(2, 2), ds.ones([1, 2]))
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
