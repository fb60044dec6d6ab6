"""PyTorch's own samples of its ops, eagerly and converted. Run it with ops' names to list what differs."""

import random
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as trees

import dy2static as ds

# Their results are uninitialised, or are no dense tensors.
LEFT_OUT = ("empty", "new_empty", "sparse", "to_sparse", "jiterator", "torch.ops.aten._", "resize")
OPS = {op.full_name: op for op in op_db if not op.name.startswith(LEFT_OUT)}
TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-4, torch.bfloat16: 4e-2, torch.float16: 5e-3}
TOLERANCES |= {torch.complex128: 1e-7, torch.complex64: 2e-4}


def _is_tensor(x):
    return isinstance(x, torch.Tensor)


def _copy(x):
    """With the same strides, and no leaf, so that it may be written to."""
    if not _is_tensor(x) or x.layout is not torch.strided or 0 in x.stride():
        return x
    twin = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype).copy_(x.detach())
    return twin.requires_grad_(x.requires_grad)


def _outcome(call, leaves):
    """The results, the arguments afterwards, and the gradients; or the error."""
    leaves = [*map(_copy, leaves)]
    torch.manual_seed(0)
    try:
        results = trees.tree_leaves(call(*leaves))
    except ds.ConversionError:
        raise
    except Exception as error:
        return error
    sources = [each for each in leaves if _is_tensor(each) and each.requires_grad]
    outputs = [each for each in results if _is_tensor(each) and each.requires_grad]
    seeds = [torch.linspace(0.5, 1.5, each.numel()).to(each.dtype).view(each.shape) for each in outputs]
    try:
        grads = torch.autograd.grad(outputs, sources, seeds, allow_unused=True) if outputs and sources else ()
    except RuntimeError:
        return {"results": results, "arguments": leaves, "backward": "fails"}
    grads = [torch.zeros_like(x) if grad is None else grad for x, grad in zip(sources, grads, strict=False)]
    return {"results": results, "arguments": leaves, "gradients": grads}


def _order(x):
    return sorted((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=x.stride)


def _units(x):
    return [axis for axis in range(x.ndim) if x.shape[axis] == 1]


def _assert_alike(found, expected, dtype, has_layout):
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert type(found) is type(expected), f"{found!r:.300} in place of {expected!r:.300}"
        return
    if "backward" in expected:  # PyTorch has no derivative there. Ours may.
        found, expected = ({name: each[name] for name in ("results", "arguments")} for each in (found, expected))
    assert found.keys() == expected.keys(), "backward fails"
    for name in expected:
        for a, b in zip(found[name], expected[name], strict=True):
            if not _is_tensor(b):
                assert type(a) is type(b) and (a == b or a != a), f"{name}: {a!r} in place of {b!r}"
                continue
            if name == "gradients":  # Where PyTorch's is NaN, ours may be the limit.
                a = torch.where(b.isnan(), b, a)
            tolerance = max(TOLERANCES.get(b.dtype, 0), TOLERANCES.get(dtype, 0) * b.is_floating_point())
            scale = float(b.detach().abs().nan_to_num(0, 0, 0).max()) if tolerance and b.numel() else 0
            limits = {"rtol": tolerance, "atol": tolerance * max(1, scale) / 4}
            torch.testing.assert_close(a, b, **limits, equal_nan=True, msg=lambda text, name=name: f"{name}: {text}")
            if name == "results" and b.numel():
                assert a.requires_grad == b.requires_grad, "`requires_grad` differs"
            if name == "results" and b.numel() and has_layout:
                assert _order(a) == _order(b) or not b.permute(*_order(b)[::-1], *_units(b)).is_contiguous(), "layout"


def compare(function, sample, dtype, has_unknown_sizes=False, has_layout=True):
    """Raises `ConversionError` if the sample is refused, though PyTorch takes it."""
    leaves, form = trees.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [i for i, each in enumerate(leaves) if _is_tensor(each)]
    given = [leaves[i] for i in places]
    if any(each.layout is not torch.strided for each in given):
        return
    args, kwargs = trees.tree_unflatten(
        [_Place(places.index(i)) if i in places else x for i, x in enumerate(leaves)], form
    )

    def call(*tensors):
        return function(*_filled(args, tensors), **_filled(kwargs, tensors))

    spec = [ds.static.InputSpec([None] * each.ndim, each.dtype) for each in given] if has_unknown_sizes else None
    with warnings.catch_warnings(action="ignore"):
        expected = _outcome(call, given)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            found = _outcome(ds.to_static(call, spec, full_graph=True), given)
        except ds.ConversionError:
            if isinstance(expected, Exception):
                return
            raise
    assert not [each for each in seen if "its program stopped" in str(each.message)], str(seen[0].message)
    _assert_alike(found, expected, dtype, has_layout)


class _Place:
    def __init__(self, position):
        self.position = position


def _filled(given, tensors):
    if isinstance(given, _Place):
        return tensors[given.position]
    if type(given) is dict:
        return {name: _filled(each, tensors) for name, each in given.items()}
    return type(given)([_filled(each, tensors) for each in given]) if type(given) in (list, tuple) else given


def plain(op):
    """Without the wrapper that seeds a draw."""
    if "wrapper_set_seed" not in getattr(getattr(op.op, "__code__", None), "co_names", ()):
        return op.op
    function = torch
    for name in op.name.split("."):
        function = getattr(function, name, None)
    return function


def samples(op, dtype, most=None):
    """A seeded choice of its good samples, and of those that must raise."""
    torch.manual_seed(0)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = (
        list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient)) if dtype in op.supported_dtypes("cpu") else []
    )
    bad = (
        [each.sample_input for each in op.error_inputs("cpu")]
        if op.error_inputs_func and dtype is torch.float32
        else []
    )
    return [
        each for group in (found, bad) for each in random.Random(0).sample(group, min(most or len(group), len(group)))
    ]


def main(dtype, most, sizes, *names):
    from dy2static.torch import host

    counts, hosted = dict.fromkeys(("same", "refused", "different"), 0), set()
    on_host = host.on_host
    host.on_host = lambda call, trial: (hosted.add(str(call.op)), on_host(call, trial))[1]
    for name in names or OPS:
        problems = {}
        for sample in samples(OPS[name], getattr(torch, dtype), int(most)) if plain(OPS[name]) else ():
            try:
                compare(plain(OPS[name]), sample, getattr(torch, dtype), sizes == "unknown")
                counts["same"] += 1
            except Exception as error:
                counts[kind := "refused" if isinstance(error, ds.ConversionError) else "different"] += 1
                problems.setdefault(
                    kind,
                    f"{' '.join(str(getattr(error, 'problem', error)).split())[:230]} <- {sample.summary()[12:200]}",
                )
        for kind, text in problems.items():
            print(kind, name, text[: 110 if kind == "refused" else None], flush=True)
    print(counts, "\non the host:", *sorted(hosted))


if __name__ == "__main__":
    main(*sys.argv[1:])
