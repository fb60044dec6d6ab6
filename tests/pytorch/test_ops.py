"""A seeded part of PyTorch's own samples of every op: values, gradients, layouts and errors."""

import pytest
import torch
from torch.testing._internal.opinfo.core import SampleInput

import dy2static as ds
from dy2static.torch import dispatch
from support import torch_ops

# A program has no such dtype, result, argument or derivative.
REFUSED = (
    *(
        "short",
        "chalf",
        "hash_tensor",
        "histogramdd",
        "nn.functional.rrelu",
        "nn.functional.linear_cross_entropy.chunked",
    ),
    "nn.functional.triplet_margin_with_distance_loss",
)
SHAPED_BY_DATA = ("unique", "argwhere", "linalg.lstsq")  # Their results are contiguous.
ON_INTEGERS = [name for name in torch_ops.OPS if name.startswith(("bitwise", "div", "floor_div", "nn.functional.one"))]


def _own_samples():
    """For the overloads that PyTorch's samples do not come to."""
    aten, whole = torch.ops.aten, torch.arange(-3, 3)
    x = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        yield getattr(aten, name).Scalar, whole, 5
        yield lambda y, name=name: getattr(aten, name).Scalar_Tensor(5, y), whole
    for op in (aten._softmax, aten._log_softmax):
        yield op.default, x, 1, False
    for op in (aten.floor_divide.Scalar, aten.fmod.Scalar):
        yield from ((op, whole, -2), (op, x.detach(), 0.3))
    yield aten._safe_softmax.default, x, -1
    yield aten._adaptive_avg_pool2d.default, x, [2, 3]
    yield aten.max_pool1d.default, x, [2]
    yield aten.clamp_max.Tensor, x, x[0].detach().flip(0)
    yield aten.fill.Tensor, x, torch.tensor(2.0, requires_grad=True)
    yield aten.lift_fresh_copy.default, whole
    yield aten.scatter.value, x, 2, torch.tensor([[[3, 0]]]), 1.5
    yield aten.unsafe_split_with_sizes.default, x, [1, 2], 1
    yield aten.view.dtype, x.detach(), torch.int32
    yield lambda y: aten.div.Scalar_mode(y, -2, rounding_mode="floor"), whole
    yield lambda y: aten.remainder.Scalar_Tensor(7, y * 2 + 1), whole
    yield lambda y, i: aten._index_put_impl(y, [i], y[:1] * 2, True), x, torch.tensor([1, 1])
    yield lambda y: aten._local_scalar_dense(y[0]), whole
    yield lambda _: aten.empty_permuted([2, 3], [1, 0]).fill_(1), whole
    yield lambda _: aten.empty_strided([2, 3], [1, 2]).fill_(1), whole
    yield lambda y: y.new_empty_strided([2, 3], [1, 2]).fill_(1), whole
    for layer in (torch.nn.LSTM(4, 2), torch.nn.GRU(4, 2), torch.nn.RNN(4, 2), torch.nn.RNN(4, 2, 1, "relu")):
        yield layer, x


@pytest.fixture
def reached(monkeypatch):
    found, by_rule = set(), dispatch._by_rule
    monkeypatch.setattr(dispatch, "_by_rule", lambda call, trial: found.add(call.op) or by_rule(call, trial))
    return found


def _differences(names, dtype, most, has_unknown_sizes=False):
    found = {}
    for name in names:
        function, has_layout = torch_ops.plain(op := torch_ops.OPS[name]), not name.startswith(SHAPED_BY_DATA)
        for sample in torch_ops.samples(op, dtype, most) if function else ():
            try:
                torch_ops.compare(function, sample, dtype, has_unknown_sizes, has_layout)
            except Exception as error:
                is_known = name.startswith(REFUSED) or "resize its `out`" in str(error)
                if not (isinstance(error, ds.ConversionError) and is_known):
                    found[name] = f"{error!r:.300} for {sample.summary()}"
    return found


def test_every_op_agrees_and_every_rule_is_reached(reached, interpreter):
    assert _differences(torch_ops.OPS, torch.float32, 3) == {}
    assert _differences(ON_INTEGERS, torch.int64, 3) == {}
    for function, *args in _own_samples():
        torch_ops.compare(function, SampleInput(args[0], args=tuple(args[1:])), torch.float32)
    assert sorted(map(str, dispatch.RULES.keys() - reached)) == []
