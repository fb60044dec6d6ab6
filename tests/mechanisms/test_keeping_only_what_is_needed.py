"""What forward hands to backward, and when values are freed."""

import tracemalloc

import numpy as np
import pytest

import dy2static as ds
from dy2static.backward import VJPS
from dy2static.executor.interpreter import Interpreter
from dy2static.ir import prim
from dy2static.runtime.control import loops
from support.mechanisms import assert_close, finite_differences, leaf, saved_shapes, weighted

F = ds.nn.functional


def names(pairs):
    return sorted(name for name, _ in pairs)


def test_what_the_gradient_ops_read():
    assert names(VJPS[prim.cross_entropy2].values) == ["label", "last_out"]
    assert names(VJPS[prim.cross_entropy2].shapes) == ["probabilities_shape"]
    for op in (prim.tile, prim.expand):
        assert (names(VJPS[op].values), names(VJPS[op].shapes)) == ([], ["x_shape"])


def test_cross_entropy2_keeps_no_probability_matrix():
    label, table = ds.to_tensor([2, -100, 0]), ds.abs(leaf(3, 50)).detach()
    table.stop_gradient = False

    def loss(p):
        return F.cross_entropy(p + 0.1, label, reduction="none", use_softmax=False)

    converted = ds.to_static(loss, full_graph=True)
    losses = converted(table)
    assert_close(losses, [-np.log(table[0, 2].item() + 0.1), 0, -np.log(table[2, 0].item() + 0.1)])
    assert all(np.prod(shape) <= 3 for shape in saved_shapes(converted))
    assert_close(ds.grad(weighted(losses), table)[0], finite_differences(lambda: weighted(loss(table)), table), 1e-6)
    with pytest.raises(IndexError):
        ds.to_static(lambda p: F.cross_entropy(p, label.abs(), use_softmax=False))(table).item()


@pytest.mark.parametrize("repeat", [lambda x: ds.tile(x, [5, 4]), lambda x: ds.expand(x, [20, 2, 3])])
def test_expanding_keeps_neither_its_input_nor_its_result(repeat):
    x, converted = leaf(2, 3), ds.to_static(lambda x: repeat(x + 1))
    assert_close(ds.grad(weighted(converted(x)), x)[0], finite_differences(lambda: weighted(repeat(x)), x), 1e-6)
    assert saved_shapes(converted) == []


def test_softmax_cross_entropy_keeps_one_buffer_the_size_of_the_logits():
    label = ds.arange(16)
    converted = ds.to_static(lambda h, w, b: F.cross_entropy(h @ w + b, label))
    converted(leaf(16, 4), leaf(4, 2000), leaf(2000))
    assert [np.prod(shape) for shape in saved_shapes(converted) if np.prod(shape) > 8000] == [16 * 2000]


def test_freeing_after_the_last_use_lowers_the_peak_and_changes_no_result():
    def long_chain(x):
        for _ in range(12):
            x = ds.sin(x)
        return x

    converted, x = ds.to_static(long_chain), leaf(50_000).detach()
    converted(x)
    freeing, keeping = (Interpreter(converted.main_program) for _ in range(2))
    keeping.lifetimes.dying = {operation: [] for operation in keeping.lifetimes.dying}
    peaks, results = [], []
    for interpreter in (freeing, keeping):
        tracemalloc.start()
        results.append(interpreter([x.numpy()])[0])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.array_equal(*results)
    assert peaks[0] * 3 < peaks[1]


def test_looped_and_unrolled_language_models_agree():
    table, cell, out = leaf(11, 4), leaf(8, 16, seed=1), leaf(4, 11, seed=2)
    words = ds.to_tensor(np.random.RandomState(0).randint(0, 11, (7, 3)))

    def perplexity(steps):
        h = c = ds.zeros([3, 4], "float64")
        total = 0.0
        for t in range(steps):
            i, j, f, o = ds.split(ds.concat([F.embedding(words[t], table), h], axis=1) @ cell, 4, axis=1)
            c = c * F.sigmoid(f) + F.sigmoid(i) * ds.tanh(j)
            h = ds.tanh(c) * F.sigmoid(o)
            total = total + F.cross_entropy(h @ out, words[t + 1])
        return ds.exp(total / steps)

    assert loops.UNROLL_LIMIT > 6
    unrolled, looped = ds.to_static(perplexity), ds.to_static(perplexity)
    a, b = unrolled(6), looped(ds.to_tensor(6))
    loop_counts = [[each.type for each in f.main_program.body.walk()].count("for") for f in (unrolled, looped)]
    assert (unrolled.main_program.num_blocks, loop_counts) == (1, [0, 1])
    for first, second in zip([a, *ds.grad(a, [table, cell, out])], [b, *ds.grad(b, [table, cell, out])], strict=True):
        assert_close(first, second)


def test_tile_takes_counts_that_only_the_program_knows():
    x = leaf(2, 3)
    y = ds.to_static(lambda x, count: ds.tile(x, [count, 2]), full_graph=True)(x, ds.to_tensor(3))
    assert_close(y, np.tile(x.numpy(), [3, 2]))
    assert_close(ds.grad(y, x)[0], np.full([2, 3], 6))


def test_a_class_that_both_distributions_rule_out_adds_no_loss():
    x = ds.to_tensor([[0.0, 1.0]], stop_gradient=False)
    loss = ds.nn.functional.cross_entropy(x, x.detach(), soft_label=True, use_softmax=False)
    assert loss.item() == 0 and ds.grad(loss, x)[0].tolist() == [[0, -1]]
