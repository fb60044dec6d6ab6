"""Programs of the kinds in which generated ones have differed. Each is the body of an `effect_programs` function."""

import textwrap

import pytest

from support.effect_programs import check

BODIES = {
    "a host call changes a tensor that was stored outside": """
        state.tensor = x + 1
        host_call(shift, state)
        return state.tensor * 2
    """,
    "a host call changes an array that was stored outside": """
        own = a + 1
        state.array = own[::-1]
        host_call(flip, state)
        return own.sum()
    """,
    "a host call changes a view of an argument": """
        host_call(bump, a[::-1])
        return a.sum()
    """,
    "a number would raise but for a host call": """
        host_call(tick, state)
        return 6 // (state.count - 1)
    """,
}


@pytest.mark.parametrize("case", BODIES)
def test_effects_are_the_undecorated_functions(case, executor):
    body = textwrap.indent(textwrap.dedent(BODIES[case]), "    ")
    verdict = check(f"def main(a, b, x, n, state):{body}", executor)
    assert verdict.kind == "equal", verdict.detail
