"""SGD, and clipping by the global norm."""

import pytest

import dy2static as ds


def with_gradients(*grads):
    """Parameters of value 1."""
    parameters = [ds.to_tensor([1.0], "float64", stop_gradient=False) for _ in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        if grad is not None:
            (parameter * grad).backward()
    return parameters


@pytest.mark.parametrize(
    ("grads", "decay", "clip", "expected"),
    [
        ((3, -4), None, None, [-0.5, 3]),
        ((3, -4), None, 10, [-0.5, 3]),
        ((3, -4, None), None, 1, [0.7, 1.4, 1]),
        ((3, -4), 0.2, 1, [0.6, 1.3]),  # Decay comes after clipping.
        ((0, None), 0.2, 1, [0.9, 1]),  # An absent gradient is not a zero one.
        ((None,), None, 1, [1]),
    ],
)
def test_step(grads, decay, clip, expected):
    parameters = with_gradients(*grads)
    ds.optimizer.SGD(0.5, parameters, decay, clip and ds.nn.ClipGradByGlobalNorm(clip)).step()
    assert [parameter.item() for parameter in parameters] == pytest.approx(expected, rel=1e-12)


def test_a_repeated_parameter_moves_once_and_a_frozen_one_not_at_all():
    repeated, frozen = with_gradients(1, 1)
    frozen.stop_gradient = True
    optimizer = ds.optimizer.SGD(1.0, [repeated, frozen, repeated])
    optimizer.set_lr(0.25)
    optimizer.step()
    assert (repeated.item(), frozen.item()) == (0.75, 1)


def test_training_recovers_a_linear_map():
    ds.seed(0)
    model, x = ds.nn.Linear(2, 1), ds.randn([32, 2])
    y = x @ ds.to_tensor([[2.0], [-3.0]]) + 0.5
    optimizer = ds.optimizer.SGD(0.2, model.parameters(), grad_clip=ds.nn.ClipGradByGlobalNorm(1.0))
    for _ in range(100):
        ds.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert [*model.weight.flatten().tolist(), model.bias.item()] == pytest.approx([2, -3, 0.5], abs=1e-4)


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="list of parameters"):
        ds.optimizer.SGD(0.1)
    with pytest.raises(ValueError, match="positive"):
        ds.nn.ClipGradByGlobalNorm(0)
