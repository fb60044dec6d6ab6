"""Learning-rate schedules."""

import math

import pytest

import dy2static as ds
from dy2static.optimizer import lr

COSINE = [0.2 + 0.4 * (1 + math.cos(math.pi * epoch / 3)) for epoch in range(8)]
CASES = [
    (lambda: lr.StepDecay(1, 3, 0.5), [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25]),
    (lambda: lr.PiecewiseDecay([2, 5], [3, 2, 1]), [3, 3, 2, 2, 2, 1, 1, 1]),
    (lambda: lr.ExponentialDecay(128, 0.5), [128, 64, 32, 16, 8, 4, 2, 1]),
    (lambda: lr.CosineAnnealingDecay(1, 3, 0.2), COSINE),
    (lambda: lr.MultiStepDecay(8, [1, 4, 5], 0.5), [8, 4, 4, 4, 2, 1, 1, 1]),
    (lambda: lr.NaturalExpDecay(128, math.log(2)), [128, 64, 32, 16, 8, 4, 2, 1]),
    (lambda: lr.InverseTimeDecay(840, 1), [840, 420, 280, 210, 168, 140, 120, 105]),
    (lambda: lr.PolynomialDecay(17, 4, 1, 2), [17, 10, 5, 2, 1, 1, 1, 1]),
    (lambda: lr.PolynomialDecay(8, 4, 0, cycle=True), [8, 6, 4, 2, 0, 3, 2, 1]),
    (lambda: lr.NoamDecay(4, 4, 16), [0, 1, 2, 3, 4, *(8 / math.sqrt(epoch) for epoch in (5, 6, 7))]),
    (lambda: lr.MultiplicativeDecay(1, lambda e: e), [1, 1, 2, 6, 24, 120, 720, 5040]),
    (lambda: lr.CosineAnnealingWarmRestarts(1, 3, 1, 0.2), (COSINE[:3] * 3)[:8]),
    (
        lambda: lr.CosineAnnealingWarmRestarts(4, 1, 3),
        [4, 4, 3, 1, *(2 + 2 * math.cos(math.pi * e / 9) for e in range(4))],
    ),
    (lambda: lr.OneCycleLR(8, 8, 4, 0, 0.5, "linear"), [2, 4, 6, 8, 6, 4, 2, 0]),
    (lambda: lr.CyclicLR(1, 5, 1, 2, "triangular2"), [1, 5, 3, 1, 3, 2, 1, 2]),
    (lambda: lr.LinearWarmup(7, 4, 1, 5), [1, 2, 3, 4, 7, 7, 7, 7]),
    (lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(1, 3, 0.2), 2, 0, 1), [0, 0.5, *COSINE[:6]]),
    (
        lambda: lr.LambdaDecay(2, lambda e: min(e / 2, 1) if e < 5 else 1 / math.sqrt(e - 1)),
        [0, 1, 2, 2, 2, 1, 0.8**0.5, (2 / 3) ** 0.5],
    ),
]


def rates(schedule, count):
    return [(schedule(), schedule.step())[0] for _ in range(count)]


@pytest.mark.parametrize(("make", "expected"), CASES)
def test_rates_also_after_a_restart(make, expected):
    first, second = make(), make()
    before = rates(first, 4)
    second.set_state_dict(first.state_dict())
    assert before + rates(second, 4) == pytest.approx(expected)
    first.step(6)
    assert first() == pytest.approx(expected[6])


@pytest.mark.parametrize("steps_inside", [False, True])
def test_no_schedule_compiles_a_step_twice(executor, steps_inside):
    schedules, weights = (
        [make() for make, _ in CASES],
        [ds.to_tensor(0.0, "float64", stop_gradient=False) for _ in CASES],
    )
    optimizers = [ds.optimizer.SGD(schedule, [weight]) for schedule, weight in zip(schedules, weights, strict=True)]

    def advance():
        for schedule in schedules:
            schedule.step()

    @ds.to_static(full_graph=True)
    def step():
        (-sum(weights)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.clear_grad()
        if steps_inside:
            advance()

    for count in range(1, 9):
        step()
        if not steps_inside:
            advance()
        assert [each.item() for each in weights] == pytest.approx([sum(expected[:count]) for _, expected in CASES])
    assert step.get_traced_count() == 1
    assert all(type(each.last_epoch) is int and type(each.last_lr) is float for each in schedules)


@pytest.mark.parametrize("jit", [lambda f: f, ds.to_static(full_graph=True, backend="numpy")], ids=["eager", "static"])
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_reducing_on_a_plateau(jit, mode, sign):
    schedule = lr.ReduceOnPlateau(1, mode, 0.5, patience=1, threshold=0.5, threshold_mode="abs", cooldown=1, min_lr=0.2)
    step, found = jit(schedule.step), []
    for metric in [9, 8, 7.8, 7.7, 0, 7.9, 7.9, 9, 9, 9, 9]:
        step(ds.to_tensor([sign * float(metric)]))
        found.append(schedule())
    assert found == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2]
    assert schedule.state_dict()["best"] == 8 * sign


def test_the_state_of_another_schedule_is_refused():
    with pytest.raises(ValueError, match="the state of StepDecay is"):
        lr.StepDecay(1, 1).set_state_dict(lr.ReduceOnPlateau(1).state_dict())
