"""Lowering around `append_backward`, and custom VJPs."""

import pytest

import dy2static as ds
from dy2static.backward import VJPS, append_backward
from dy2static.backward.partial import PrimHooks
from dy2static.ir.dispatch import OPS
from dy2static.static import InputSpec
from support.mechanisms import assert_close, leaf, op_types, weighted

F = ds.nn.functional


def statistics(x):
    return ds.zeros([4], x.dtype), ds.ones([4], x.dtype)


COMPOSITES = {
    "batch_norm": lambda x: F.batch_norm(x, *statistics(x), training=True),
    "dropout": lambda x: F.dropout(x, 0.3),
    "expand": lambda x: ds.expand(x[:1], x.shape),
    "gelu": F.gelu,
    "group_norm": lambda x: F.group_norm(x, 2),
    "instance_norm": F.instance_norm,
    "layer_norm": lambda x: F.layer_norm(x, 3),
    "leaky_relu": F.leaky_relu,
    "relu": F.relu,
    "sigmoid": F.sigmoid,
    "silu": F.silu,
    "softmax": F.softmax,
    "sqrt": lambda x: ds.sqrt(x * x + 1),
}


def traced(function):
    converted = ds.to_static(function, full_graph=True)
    converted(leaf(2, 4, 3))
    return converted


@pytest.mark.parametrize("name", COMPOSITES)
def test_gradients_match_eager_inside_control_flow_at_unknown_sizes(name, prim_switches):
    def repeated(x):
        steps = ds.zeros([])
        while steps < 2:
            steps = steps + 1
            if ds.max(x) > -100:
                x = COMPOSITES[name](x) + ds.sin(x)
        return x, x * x  # The first output is also used inside.

    assert OPS[name].rule is not None and OPS[name] in VJPS
    converted = ds.to_static(repeated, [InputSpec([None, 4, 3], "float64")], full_graph=True)
    for x in (leaf(2, 4, 3), leaf(5, 4, 3)):
        results = []
        for function in (converted, repeated):
            ds.seed(1)
            results.append(ds.grad(weighted(function(x)), x)[0])
        assert_close(*results, 1e-7)
    partial = converted.concrete_program.partial_program
    forward = ds.ir.Block((), partial.train_program.body.ops[: partial.backward_start_idx])
    assert name in op_types(converted.main_program.body.walk())
    assert (name in op_types(forward.walk())) == (not prim_switches[0])


def test_a_whitelist_also_filters_what_rules_emit(prim_switches):
    full, listed = (traced(COMPOSITES["batch_norm"]).main_program.clone() for _ in range(2))
    ds.ir.to_prim(full.blocks)
    ds.ir.to_prim(listed.blocks, whitelist={"batch_norm"})
    if prim_switches[0]:
        assert not {"batch_norm", "reduce_mean"} & set(op_types(full.body.ops))
        assert "reduce_mean" in op_types(listed.body.ops) and "batch_norm" not in op_types(listed.body.ops)
    else:
        assert "batch_norm" in op_types(full.body.ops)


def test_the_hooks_spare_backward_and_move_its_index(prim_switches):
    program = traced(COMPOSITES["batch_norm"]).main_program.clone()
    hooks, both_on = PrimHooks(program), all(prim_switches)
    assert hooks.custom_vjps == ({"batch_norm"} if both_on else set())
    hooks.before_append_backward(program)
    assert ("batch_norm" in op_types(program.body.ops)) == (both_on or not prim_switches[0])
    index = append_backward(program, program.body.yields[:1], program.body.params)
    tail, length = program.body.ops[index:], len(program.body.ops)
    _, moved = hooks.after_append_backward(program, index)
    assert program.body.ops[moved:] == tail
    assert moved - index == len(program.body.ops) - length and (moved > index) == both_on


@pytest.mark.parametrize(("function", "has_custom_vjp"), [(F.gelu, True), (ds.exp, False)])
def test_seeds_of_either_type_are_found(function, has_custom_vjp, prim_switches):
    partial = traced(lambda x: (function(x), ds.argmax(x), x * 2.0)).concrete_program.partial_program
    seeds, index = partial.joint.seed_ops(), partial.backward_start_idx
    assert seeds == partial.train_program.body.ops[index - 2 : index]
    assert op_types(seeds) == ["fill_constant" if has_custom_vjp and all(prim_switches) else "fill_any_like"] * 2
