"""Reading a tensor's elements inside a converted function: in conditions, and into a metric."""

import numpy as np
import pytest

import dy2static as ds
from support.eager import compare, inputs, strict

CONDITIONS = [
    lambda x: x.sum().numpy() > 0,
    lambda x: x.numpy()[0] > 0,
    lambda x: (x > 4).numpy().any(),
    lambda x: np.all(x.numpy() > 0),
    lambda x: max(x.tolist()) > 1,
    lambda x: x.tolist() == [1, 2, 3],
    lambda x: len(x[x > 0].tolist()) > 2,
    lambda x: x[x > 4].tolist(),
]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_condition_on_the_elements(condition):
    compare(lambda jit: map(jit(lambda x: x * 2 if condition(x) else x - 1), inputs()))


@pytest.mark.parametrize("topk", [(1,), (1, 3)])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_metric_in_a_step_that_is_traced_once(topk, as_array):
    def step(metric, scores, labels):
        correct = metric.compute(scores, labels)
        return metric.update(correct.numpy() if as_array else correct), metric.accumulate()

    converted, rng = strict(step), np.random.default_rng(0)
    found, expected = ds.metric.Accuracy(topk), ds.metric.Accuracy(topk)
    for number in range(7):
        batch = ds.to_tensor(rng.normal(size=(8, 5))), ds.to_tensor(rng.integers(5, size=(8, 1)))
        assert converted(found, *batch) == step(expected, *batch)
        assert found.accumulate() == expected.accumulate()
        if number == 4:
            found.reset(), expected.reset()
    assert converted.get_traced_count() == 1
