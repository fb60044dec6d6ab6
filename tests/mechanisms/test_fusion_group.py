"""Fusion, as a pass whose result can be read and run."""

import pytest

import dy2static as ds
from dy2static import executor
from dy2static.executor.cpu import toolchain
from dy2static.executor.interpreter import Interpreter
from dy2static.ir.program import Role
from support.mechanisms import assert_close, leaf, op_types, weighted

F = ds.nn.functional


def gated(x, y, bias):
    return ds.maximum(F.relu(x * y + bias), F.sigmoid(x) / (2 + ds.tanh(y)))


def inputs():
    return leaf(4, 5), leaf(4, 5, seed=1), leaf(5, seed=2)


def groups(program):
    return [each for each in program.body.ops if each.type == "fusion_group"]


def test_fused_equals_unfused_with_fewer_ops_and_roles_kept():
    converted = ds.to_static(gated)
    converted(*inputs())
    partial = converted.concrete_program.partial_program
    forward, joint = executor.fused(converted.main_program), executor.fused(partial.train_program)
    assert [op_types(program.body.ops).count("fusion_group") for program in (converted.main_program, forward)] == [0, 1]
    assert "fusion_group" in str(forward) and len(joint.body.ops) * 2 < len(partial.train_program.body.ops)
    ds.ir.verify(joint)
    assert [each.role for each in groups(forward)] == [Role.FORWARD]
    assert [each.role for each in groups(joint)] == [Role.UNSPECIFIED]
    arrays = [each.numpy() for each in inputs()]
    results = (Interpreter(program, optimize=False)(arrays)[:-1] for program in (joint, partial.train_program))
    for fused, unfused in zip(*results, strict=True):
        assert_close(fused, unfused)


def test_a_broadcast_is_read_in_place_and_its_own_work_stays_outside():
    converted = ds.to_static(lambda x, y, bias: x * y + ds.exp(bias))
    converted(*inputs())
    members = [op_types(each.blocks[0].ops) for each in groups(executor.fused(converted.main_program))]
    assert members == [["exp"], ["multiply", "add"]]


def test_native_gradients_match_and_a_second_conversion_compiles_nothing(monkeypatch):
    def gradients(function):
        given = inputs()
        return ds.grad(weighted(function(*given)), given)

    for native, eager in zip(gradients(ds.to_static(gated, backend="native")), gradients(gated), strict=True):
        assert_close(native, eager)
    monkeypatch.setattr(toolchain, "_run", lambda *arguments: pytest.fail("the compiler ran again"))
    gradients(ds.to_static(gated, backend="native"))


@pytest.mark.cpu_only
def test_a_failed_compilation_falls_back_unless_native_was_asked_for(monkeypatch):
    def fail(*arguments):
        raise executor.ExecutorError("the C compiler failed")

    toolchain.load_runtime()
    monkeypatch.delenv("DY2STATIC_EXECUTOR")
    monkeypatch.setattr(toolchain, "library", fail)
    with pytest.warns(UserWarning, match="interpreter"):
        assert_close(ds.to_static(gated)(*inputs()), gated(*inputs()))
    with pytest.raises(executor.ExecutorError):
        ds.to_static(gated, backend="native")(*inputs())
