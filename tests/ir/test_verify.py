"""The verifier accepts a sound program, and names what is wrong with each damaged one."""

import pytest

from dy2static.ir import VerificationError, parse, verify

SOUND = """program (%0: float32[3], %1: bool[], %9: list<float32[3]>) {
  %2: float32[3] = if(%1) () {
    %3: float32[3] = neg(%0)
    yield %3
  } () {
    yield %0
  }
  %4: float32[3], %5: list<float32[]> = while(%1, %2) (%6: float32[3]) {
    %7: float32[] = reduce_sum(%6, axes=(0,), keepdim=False)
    %8: bool[] = less_than(%7, %7)
    yield %8, %6, %7
  }
  %10: int64[] = dim(%4, axis=0)
  %11: float32[3], %12: list<int64[]> = for(%10, %4) (%13: int64[], %14: float32[3]) {
    yield %14, %13
  }
  yield %4
}"""


def test_a_sound_program():
    program = parse(SOUND)
    verify(program)
    assert program.num_blocks == 5
    assert str(parse(str(program))) == str(program)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("yield %0", "yield %3", "yield reads .* not defined there"),
        ("while(%1, %2)", "while(%1, %3)", "while reads .* not defined there"),
        ("neg(%0)", "neg(%2)", "neg reads .* not defined there"),
        ("if(%1)", "if(%0)", "if: the operands"),
        ("yield %0", "yield %1", "if: the yields"),
        ("yield %0", "yield", "if: the yields"),
        (" () {\n    yield %0\n  }", "", "if takes 2 blocks"),
        ("while(%1, %2)", "while(%1)", "while: the operands"),
        ("yield %8, %6, %7", "yield %7, %6, %7", "while: the yields"),
        ("yield %8, %6, %7", "yield %8, %6", "while: the results"),
        ("for(%10, %4)", "for(%1, %4)", "for: the operands"),
        ("for(%10, %4)", "for(%10)", "for: the operands"),
        ("%13: int64[]", "%13: int32[]", "for: the index"),
        ("yield %14, %13", "yield %13, %14", "for: the yields"),
        ("yield %14, %13", "yield %14", "for: the results"),
        ("%3: float32[3]", "%3: float32[4]", "neg: the results"),
        ("%3: float32[3]", "%3: float64[3]", "neg: the results"),
        ("neg(%0)", "neg(%1)", "neg: expected numeric"),
        ("neg(%0)", "neg(%9)", "neg: "),
        ("neg(%0)", "neg(%0, %0)", "neg: "),
        ("neg(%0)", "add(%0)", "add: "),
        ("axes=(0,)", "axes=(1,)", "reduce_sum: .* not ascending axes"),
        ("axes=(0,), ", "", "reduce_sum: .*axes"),
    ],
)
def test_rejections(old, new, message):
    with pytest.raises(VerificationError, match=message):
        verify(parse(SOUND.replace(old, new)))


def test_a_variable_defined_twice():
    program = parse(SOUND)
    program.body.ops.append(program.body.ops[0])
    with pytest.raises(VerificationError, match="defined twice"):
        verify(program)
