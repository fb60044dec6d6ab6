"""Programs of the kinds in which generated ones have differed. Each is the body of an `effect_programs` function."""

import textwrap
import threading
import types

import numpy as np
import pytest

import dy2static as ds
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
    "an appended array changes after a host call has seen it": """
        own = a * 1
        history.append(own)
        host_call(look)
        own[0] = 9
        if n[0] > 1:
            raise Stop
        host_call(look)
    """,
    "an appended list grows in a loop": """
        row = []
        history.append(row)
        for i in range(n[0]):
            row.append(i)
            host_call(look)
    """,
    "a handler takes the error of a store into a list": """
        try:
            state.slots[int(n[0])] = 1
        except IndexError:
            print("too far")
    """,
    "an array that was appended in a branch or a loop changes": """
        own = a * 1
        if n[0] > 1:
            history.append(own)
        host_call(look)
        own[0] = 9
        for i in range(n[0]):
            row = a * i
            state.log.append(row)
            host_call(look)
            row[0] = 9
    """,
    "an item is stored once": """
        table["new"], table["gone"] = a * 1, a * 2
        table["new"] = 2
        host_call(lambda: table.pop("gone"))
        host_call(look)
    """,
    "a list whose length is not known holds views": """
        rows = []
        for i in range(n[0]):
            rows.append(grid[i % 4])
        if n[0] > 2:
            history.append(a[::-1])
        print(rows)
        return rows
    """,
    "only a handler that raises again writes to an array": """
        try:
            return a[n[0]]
        except IndexError:
            b[0] = 9
            raise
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


def test_a_host_call_that_changes_an_appended_item_is_not_lost(interpreter):
    history = []

    @ds.to_static(full_graph=True)
    def record(x):
        history.append({"total": x.sum()})
        ds.jit.host_call(len, "")
        ds.jit.host_call(lambda: history[-1].update(is_checked=True))

    with pytest.raises(ds.ConversionError, match="A host call changes a dict"):
        record(ds.ones([2]))


def test_a_number_that_another_thread_changes_during_the_trace(interpreter):
    state, done = types.SimpleNamespace(scale=0), threading.Event()

    def meddle():
        while not done.wait(1e-4):
            state.scale += 1

    def scaled(x):
        for _ in range(50):
            x = x + state.scale * 0
        return x

    (thread := threading.Thread(target=meddle)).start()
    try:
        assert ds.to_static(scaled, full_graph=True)(ds.ones([])).item() == 1
    finally:
        done.set()
        thread.join()


def test_the_items_of_a_list_are_views_of_another_result(interpreter):
    @ds.to_static(full_graph=True)
    def positive_rows(table):
        doubled = table * 2
        return doubled, [row for row in doubled if row[0] > 0]

    doubled, rows = positive_rows(np.array([[1.0, 2.0], [-1.0, 0.0], [3.0, 4.0]]))
    doubled += 1
    assert [row.tolist() for row in rows] == [[3, 5], [7, 9]]


def test_appended_items_that_cannot_be_merged_are_not_dropped(interpreter):
    log = []

    @ds.to_static(full_graph=True)
    def record(x):
        for value in (1, 2.5, "a", "b", "c", "d", "e", "f", "g", None, ()):
            if x.sum() > 0:
                log.append(value)

    with pytest.raises(ds.ConversionError, match="kinds of value"):
        record(ds.ones([2]))


def test_extend_keeps_the_items_that_come_before_an_error():
    def gather(x, order, kept):
        kept.extend(x[i] for i in order)

    kept = []
    with pytest.raises(IndexError):
        ds.to_static(gather, full_graph=True, backend="numpy")(np.arange(3.0), np.array([2, 1, 7, 0]), kept)
    assert kept == [2, 1]
