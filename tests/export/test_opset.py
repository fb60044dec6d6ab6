"""Saved files name ops and attributes, so these tests fail when one is renamed or changes its meaning."""

import contextlib
import io
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.export.opset import SIGNATURES
from dy2static.ir.dispatch import OPS
from support.saved_files import load_program

# They need Python, or exist only after a program has been differentiated or prepared for an executor.
NOT_IN_FILES = {"host", "is_seeded", "library_call", "is_due"}
NOT_IN_FILES |= {"lend", "load", "load_copy", "store", "store_at", "store_where", "fence"}  # On the caller's arrays.


@pytest.mark.parametrize("name", SIGNATURES)
def test_an_op_is_as_files_know_it(name):
    parameters = OPS[name].parameters()
    operands = [
        "*" * (each.kind is each.VAR_POSITIONAL) + each.name for each in parameters if each.kind < each.KEYWORD_ONLY
    ]
    assert operands == [operand.rstrip("?") for operand in SIGNATURES[name].operands]
    required = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY and each.default is each.empty}
    assert required <= set(SIGNATURES[name].attributes) <= {each.name for each in parameters[len(operands) :]}


def test_every_primitive_can_be_saved_and_no_executor_op_can_be_loaded():
    """A new primitive needs an entry in export/opset.py, and in export/checking.py a check of whatever it trusts."""
    public = {each.name for each in vars(ds.ir.ops).values() if isinstance(each, type(OPS["if"]))}
    assert public - NOT_IN_FILES <= set(SIGNATURES)
    assert not set(SIGNATURES) & {*NOT_IN_FILES, "copy", "splat", "fusion_group", "matmul_pack", "matmul_packed"}


def test_a_file_of_version_1_still_loads(executor):
    """The file holds, in effect:

    def forward(self, x, options):  # self.linear is Linear(3, 3); self.calls is a buffer.
        self.calls += 1
        rows = []
        while x.abs().max() < options["limit"]:
            x = softmax(self.linear(x)) * [1, 2, 3] + x[:, ::-1] * 2
            rows.append(x.sum())
        print(f"{len(rows)} steps")
        assert len(rows) < 20, "too slow"
        return {"x": x, "rows": rows, "calls": self.calls + 0}
    """
    model = ds.jit.load(Path(__file__).parent / "fixtures" / "version1.d2s")
    weight, bias = np.arange(9).reshape(3, 3) / 10 - 0.4, np.array([0.1, 0, -0.1])
    assert list(model.state_dict()) == ["calls", "linear.weight", "linear.bias"]
    for calls, start in enumerate([np.full((1, 3), 0.5), np.linspace(-1, 1, 12).reshape(4, 3)], 1):
        x, rows = start, []
        while abs(x).max() < 30:
            scores = np.exp(x @ weight + bias)
            x = scores / scores.sum(1, keepdims=True) * [1, 2, 3] + x[:, ::-1] * 2
            rows.append(x.sum())
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = model(start.astype("float32"), options={"limit": np.float32(30)})
        np.testing.assert_allclose(result["x"].numpy(), x, rtol=1e-4)
        np.testing.assert_allclose([row.item() for row in result["rows"]], rows, rtol=1e-4)
        assert (result["calls"].item(), printed.getvalue()) == (calls, f"{len(rows)} steps\n")


def test_a_custom_gradient_is_written_as_files_of_version_1_have_it(tmp_path, executor):
    text = """program (%0: float32[2] grad) {
  %1: float32[2] = detach(%0)
  %6: float32[2] grad = custom_gradient(%1, %0, %0, count=1, block=block (%2: float32[2], %3: float32[2]) {
    %4: float32[2] = multiply(%2, %3)
    %5: bool[] = fill_constant(shape=(), value=True, dtype=bool)
    yield %4, %5
  })
  yield %6
}"""
    program = ds.ir.parse(text)
    assert str(program) == text
    assert "multiply" in [each.type for each in program.body.walk()]
    assert [each.type for each in program.body.walk_executed()] == ["detach", "custom_gradient"]
    x = ds.to_tensor([2.0, 3.0], stop_gradient=False)
    load_program(tmp_path, text)(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize(("count", "expected"), [(-1, [3, 1, 0]), (0, [3, 1, 0]), (2, [81, 108, 108])])
def test_a_for_is_loaded_saved_again_and_differentiated(tmp_path, executor, count, expected):
    text = """program (%0: float32[] grad, %1: int64[]) {
      %2: float32[] grad = for(%1, %0) (%3: int64[], %4: float32[] grad) {
        %5: float32[] grad = multiply(%4, %4)
        yield %5
      }
      yield %2
    }"""
    ds.jit.save(load_program(tmp_path, text), tmp_path / "again")
    model, x = ds.jit.load(tmp_path / "again"), ds.to_tensor(3.0, stop_gradient=False)
    assert "for(" in str(model.program())
    (y,) = model(x, ds.to_tensor(count))
    (slope,) = ds.grad(y * y / 2, x, create_graph=True)
    (curvature,) = ds.grad(slope, x)
    value, first, second = expected
    assert [y.item(), slope.item(), curvature.item()] == [value, value * first, first**2 + value * second]
