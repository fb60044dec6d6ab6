"""`vmap` gives what a loop over the items gives."""

import numpy as np
import pytest

import dy2static as ds
from support import numpy_programs
from support.plain import assert_same, central_differences, function_from

pytestmark = pytest.mark.cpu_only

ROWS = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize("seed", [pytest.param(i, marks=[pytest.mark.heavy] * (i > 4)) for i in range(40)])
def test_generated_programs(seed):
    """Each item has its own count, and writes to its own arguments."""
    source = numpy_programs.program_from(seed).replace(", np.array(rows)", ", sum(rows)")  # Their number varies.
    main, random = function_from(source, "main"), np.random.default_rng(seed)
    converted = ds.to_static(lambda *given: ds.vmap(main)(*given), backend="numpy", full_graph=True)
    for count in (2, 5):
        theirs = [
            random.uniform(-1, 1, (count, 4, 4)),
            random.uniform(-1, 1, (count, 4)),
            random.integers(0, 4, (count, 1)),
        ]
        ours = [each.copy() for each in theirs]
        try:
            found = converted(*ours)
        except ds.ConversionError as error:
            assert any(text in error.problem for text in numpy_programs.REFUSALS)
            return
        assert_same(found, tuple(map(np.stack, zip(*map(main, *theirs), strict=True))))
        assert_same(ours, theirs, "the arguments")


def test_axes_and_trees(executor):
    def function(parts, scale, power=1):
        return {
            "sum": parts["a"] * scale + parts["b"],
            "top": (parts["a"].argmax(), None),
            "size": float(parts["a"][0]) ** power,
        }

    found = ds.vmap(function, ({"a": 1, "b": None}, 0), {"sum": -1, "top": 0, "size": 0})(
        {"a": ROWS.T, "b": ROWS[0]}, ROWS[:, 0], power=2
    )
    assert_same(
        found, {"sum": (ROWS * ROWS[:, :1] + ROWS[0]).T, "top": (ROWS.argmax(1), None), "size": ROWS[:, 0] ** 2}
    )


def test_it_nests_and_is_differentiated(executor):
    def gaps(x):
        return ds.vmap(ds.vmap(lambda p, q: np.abs(p - q).max(), (None, 0)), (0, None))(x, x + 1)

    x = ROWS[:6].copy()
    assert_same(gaps(x), np.abs(x[:, None] - x - 1).max(-1))
    expected = central_differences(lambda x: (np.abs(x[:, None] - x - 1).max(-1) ** 2).sum(), [x], 0)
    np.testing.assert_allclose(ds.value_and_grad(lambda x: (gaps(x) ** 2).sum())(x)[1], expected, atol=1e-6)
    assert_same(ds.vmap(ds.jacobian(np.sin))(ROWS), np.cos(ROWS)[:, None] * np.eye(3))


def test_gradients_for_each_example_on_tensors(executor):
    weight, rows = ds.to_tensor(ROWS[0]), ds.to_tensor(ROWS)
    found = ds.vmap(ds.value_and_grad(lambda w, x: ds.tanh(w @ x)), (None, 0))(weight, rows)[1]
    np.testing.assert_allclose(found.numpy(), ROWS / np.cosh(ROWS @ ROWS[0])[:, None] ** 2)


def test_draws_and_writes_come_in_order(executor):
    def step(x, generator, total):
        total += x * generator.normal()
        return total.sum()

    ours, theirs = ((np.random.default_rng(1), np.zeros(3)) for _ in range(2))
    assert_same(ds.vmap(step, (0, None, None))(ROWS, *ours), np.array([step(x, *theirs) for x in ROWS]))
    assert_same(ours[1], theirs[1])


def test_what_cannot_be_compiled_is_a_loop_in_python():
    with pytest.warns(UserWarning, match="eagerly"):
        assert ds.vmap(lambda x: len({int(each) for each in x}))(ROWS).tolist() == [
            len(set(x)) for x in ROWS.astype(int)
        ]


def test_unequal_lengths():
    with pytest.raises(ValueError, match="unequal lengths along their mapped axes: 40 and 39"):
        ds.vmap(np.add)(ROWS, ROWS[1:])
    with pytest.raises(ValueError, match="results of `vmap` have unequal"):
        ds.vmap(lambda x: x[x > 0])(ROWS)


@pytest.mark.filterwarnings("ignore:A function runs eagerly")
def test_results_of_different_forms():
    found = ds.vmap(lambda x: {"a": x, "b": 0.0} if x > 1.5 else {"b": x, "a": 0.0})(np.array([1.0, 2.0]))
    assert (found["a"].tolist(), found["b"].tolist()) == ([0, 2], [1, 0])
    with pytest.raises(ValueError, match="None for some items"):
        ds.vmap(lambda x: (x, None) if x > 1.5 else (None, x))(np.array([1.0, 2.0]))
