"""`vmap` gives what a loop over the items gives."""

import contextlib

import numpy as np
import pytest

import dy2static as ds
from dy2static.core.structures import flattened
from support import library_table, numpy_programs, numpy_table, op_table
from support.plain import assert_same, central_differences, function_from, quietly
from support.transformed import interpreted, scalar

pytestmark = pytest.mark.cpu_only

ROWS = np.random.default_rng(0).normal(size=(40, 3))


@pytest.mark.parametrize("seed", [pytest.param(i, marks=[pytest.mark.heavy] * (i > 1)) for i in range(40)])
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


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.heavy] * bool(i % 12))
        for i, each in enumerate(op_table.TABLE)
        if each.op != "dropout"
    ],
)
def test_each_op_and_its_gradient(entry):
    """With every operand in the batch, and with only the first."""
    point = [ds.to_tensor(x) for x in entry.arrays()]
    total = scalar(entry.function, ds)

    def function(*given):
        return entry.function(*[x.clone() for x in given]), ds.value_and_grad(total)(list(given))[1]

    for count in {1, len(point)}:
        given = [ds.stack([x, x * 1.0001]) if i < count else x for i, x in enumerate(point)]
        axes = (*[0] * count, *[None] * (len(point) - count))
        found = interpreted(lambda *given, axes=axes: ds.vmap(function, axes)(*given))(*given)
        alone = interpreted(function)
        for row in (0, 1):
            expected = alone(*[x[row] if i < count else x for i, x in enumerate(given)])
            assert_same(
                [x[row].numpy() for x in (found[0], *found[1])], [x.numpy() for x in (expected[0], *expected[1])]
            )


@pytest.mark.parametrize(
    "text",
    [pytest.param(each, marks=[pytest.mark.heavy] * bool(i % 30)) for i, each in enumerate(numpy_table.LINES[::3])],
)
def test_numpy_functions(text):
    line = library_table.Line("numpy", text, "")
    function, arrays = line.function(), [numpy_table.ARRAYS[name] for name in line.names]
    if not arrays:
        return

    def leaves(*given):
        return [np.asarray(each) for each in flattened(function(*given)) if each is not None]

    given = [np.stack([x, x]) for x in arrays]
    expected = quietly(leaves, *[x[0].copy() for x in given])
    found = interpreted(lambda *given: ds.vmap(leaves)(*given))(*given)
    assert_same([x[1, ...] for x in found], expected)


def test_a_function_that_only_computes_needs_no_loop(executor):
    weights = np.cos(np.arange(12.0)).reshape(3, 4)
    mapped = ds.vmap(ds.value_and_grad(lambda w, x: np.tanh(x @ w).sum()), (None, 0))
    for rows in (ROWS, ROWS[:7], ROWS[:9]):
        assert_same(mapped(weights, rows)[1], rows[:, :, None] / np.cosh(rows @ weights)[:, None] ** 2)
        assert not any(each.op.loops for each in mapped.main_program.body.walk())


class Counter:
    def __init__(self):
        self.log, self.table, self.count, self.total = [], {}, 0, np.zeros(3)


def appending(x, state):
    state.log.append(x[0])


def storing(x, state):
    state.table["last"] = x[0]


def counting(x, state):
    state.count += 1


def adding(x, state):
    state.total[:2] += x[:2]


def printing(x, state):
    print(state.count)


def raising(x, state):
    state.count += 1
    raise KeyError("stop")


@pytest.mark.filterwarnings("ignore:A function runs eagerly")
@pytest.mark.parametrize("effect", [appending, storing, counting, adding, printing, raising])
def test_an_effect_happens_once_for_each_item(effect, capsys, executor):
    def function(x, state):
        effect(x, state)
        return x * 2

    outcomes = []
    for run in (ds.vmap(function, (0, None)), lambda rows, state: [function(x, state) for x in rows]):
        state = Counter()
        with contextlib.suppress(KeyError):
            run(ROWS[:20], state)
        outcomes.append([vars(state), capsys.readouterr().out])
    assert_same(*outcomes)


def test_a_hook_on_what_all_items_share_sees_each_gradient(executor):
    def function(x, w):
        shared = w * 2
        shared.register_hook(lambda grad: grad.clip(-1, 1))
        return shared * x

    w = ds.to_tensor([1.0], stop_gradient=False)
    ds.vmap(function, (0, None))(ds.ones([3, 1]), w).sum().backward()
    assert w.grad.tolist() == [6.0]


def test_so_does_a_custom_vjp(executor):
    clipped = ds.autograd.custom_op(lambda a: a * 1)
    clipped.vjp(lambda grad: np.clip(grad, -1, 1))
    mapped = ds.vmap(lambda x, w: clipped(w) * x, (0, None))
    assert ds.value_and_grad(lambda w: mapped(np.ones((3, 1)), w).sum())(np.ones(1))[1].tolist() == [3.0]


@pytest.mark.parametrize("out_axes", [0, 2])
@pytest.mark.parametrize("function", [lambda x: x.T, lambda x: x.T if x[0, 0] > 0 else -x.T])
def test_results_are_in_c_order(function, out_axes, executor):
    batch, mapped = np.arange(12.0).reshape(2, 2, 3), ds.vmap(function, 0, out_axes)
    expected = np.stack([*map(function, batch)], out_axes).ravel()
    assert mapped(batch).flags.c_contiguous
    assert_same(ds.jit.to_static(lambda batch: mapped(batch).ravel("K"), full_graph=True)(batch), expected)
