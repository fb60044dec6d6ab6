"""Comparing a converted function of PyTorch's tensors with the function itself."""

import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves

import dy2static as ds
from dy2static.jit.static_function import StaticFunction


@pytest.fixture(autouse=True)
def never_restarts(monkeypatch):
    """A call whose program fails is made again in Python, which would hide a program that always fails."""
    again = StaticFunction._after_failure

    def must_raise(*args):
        again(*args)
        pytest.fail("the program failed where Python does not")

    monkeypatch.setattr(StaticFunction, "_after_failure", must_raise)


def strict(function, *args):
    return ds.to_static(function, *args, full_graph=True)


def tracked(*sizes, seed=0, dtype=torch.float64):
    return torch.randn(sizes, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def observed(function, args):
    """Its results, its arguments and state afterwards, the gradients, and what the generator draws next."""
    torch.manual_seed(1)
    outputs = tree_leaves(function(*args))
    state = [*function.parameters(), *function.buffers()] if isinstance(function, torch.nn.Module) else []
    sources = [each for each in (*tree_leaves(args), *state) if getattr(each, "requires_grad", False)]
    wanted = [each for each in outputs if getattr(each, "requires_grad", False)]
    seeds = [torch.linspace(0.5, 1.5, each.numel(), dtype=each.dtype).view(each.shape) for each in wanted]
    grads = torch.autograd.grad(wanted, sources, seeds, allow_unused=True) if wanted and sources else ()
    return {
        "outputs": outputs,
        "tracked": len(wanted),
        "after": [*tree_leaves(args), *state],
        "grads": grads,
        "next": torch.rand(1),
    }


def agrees(function, *calls, spec=None, programs=1, **tolerances):
    """Each of `calls` is a tuple of arguments. Returns the converted function."""
    is_module = isinstance(function, torch.nn.Module)
    converted = strict(copy.deepcopy(function) if is_module else function, spec)
    for args in calls:
        found, expected = (observed(each, copy.deepcopy(args)) for each in (converted, function))
        torch.testing.assert_close(found, expected, **tolerances)
    assert (converted.forward if is_module else converted).get_traced_count() == programs
    return converted
