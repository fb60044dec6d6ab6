"""The shared conformance programs on PyTorch's tensors, each as one graph. PyTorch's eager mode is the reference."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import dy2static as ds
from support import on_torch
from support.torch_checks import never_restarts  # noqa: F401

PROGRAMS = on_torch.programs()


def _tensor(argument):
    array = np.array(argument)
    dtype = torch.float32 if array.dtype.kind == "f" and not isinstance(argument, np.ndarray) else None
    return torch.tensor(array, dtype=dtype, requires_grad=array.dtype.kind == "f")


def _results(function, parameters, rows):
    for row in rows:
        tensors = [*map(_tensor, row)]
        outputs = tree_leaves(function(*tensors))
        tracked = [each for each in outputs if getattr(each, "requires_grad", False)]
        sources = [each for each in (*tensors, *parameters) if each.requires_grad]
        seeds = [torch.linspace(0.5, 1.5, each.numel(), dtype=each.dtype).view(each.shape) for each in tracked]
        grads = torch.autograd.grad(tracked, sources, seeds, allow_unused=True) if tracked and sources else ()
        yield [*outputs, len(tracked), *grads]


def _made(case):
    torch.manual_seed(0)
    return (layer := case(), [*layer.parameters()]) if isinstance(case, type) else (case, [])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    case = PROGRAMS[name]
    if name == "functions.numpy_in_the_middle":
        pytest.skip("PyTorch itself refuses it")
    expected = list(_results(*_made(case), case.inputs))
    function, parameters = _made(case)
    converted = ds.to_static(function, full_graph=True)
    try:
        found = list(_results(converted, parameters, case.inputs))
    except ds.ConversionError:
        if getattr(case, "may_refuse", False):
            pytest.skip("the corpus lets this one be refused")
        raise
    for own, reference in zip(found, expected, strict=True):
        for a, b in zip(own, reference, strict=True):
            assert type(a) is type(b)
            assert a == b if isinstance(a, str) else torch.testing.assert_close(a, b, rtol=2e-4, atol=2e-5) is None
    assert hasattr(case, "skip_modes") or getattr(converted, "forward", converted).get_traced_count() == 1
