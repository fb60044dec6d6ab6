"""The same training code on PaddlePaddle, where that is installed."""

import inspect

import numpy as np
import pytest

import dy2static as ds

paddle = pytest.importorskip("paddle")


def groups(model, **settings):
    return [{"params": model[0].parameters()}, {"params": model[2].parameters(), "learning_rate": 0.3, **settings}]


OPTIMIZERS = {
    "sgd": lambda f, m: f.optimizer.SGD(0.1, m.parameters(), 0.1, f.nn.ClipGradByGlobalNorm(0.3)),
    "sgd-l1": lambda f, m: f.optimizer.SGD(0.1, m.parameters(), f.regularizer.L1Decay(0.1), f.nn.ClipGradByValue(0.1)),
    "sgd-groups": lambda f, m: f.optimizer.SGD(0.1, groups(m, weight_decay=0.3), 0.1, f.nn.ClipGradByGlobalNorm(0.3)),
    "momentum": lambda f, m: f.optimizer.Momentum(parameters=m.parameters()),
    "nesterov": lambda f, m: f.optimizer.Momentum(0.1, 0.5, m.parameters(), True, 0.1, f.nn.ClipGradByNorm(0.2)),
    "momentum-groups": lambda f, m: f.optimizer.Momentum(
        0.1, 0.5, groups(m, momentum=0.8, weight_decay=0.2), False, 0.1
    ),
    "adam": lambda f, m: f.optimizer.Adam(parameters=m.parameters()),
    "amsgrad": lambda f, m: f.optimizer.Adam(0.05, 0.5, 0.6, 0.01, m.parameters(), 0.1, amsgrad=True),
    "adam-groups": lambda f, m: f.optimizer.Adam(0.05, parameters=groups(m, beta1=0.5, weight_decay=0.2)),
    "adamw": lambda f, m: f.optimizer.AdamW(f.optimizer.lr.StepDecay(0.05, 4, 0.5), parameters=m.parameters()),
    "adamw-chosen": lambda f, m: f.optimizer.AdamW(
        0.05, parameters=m.parameters(), weight_decay=0.5, apply_decay_param_fun=lambda name: name == m[2].weight.name
    ),
    "adamw-groups": lambda f, m: f.optimizer.AdamW(0.05, parameters=groups(m, weight_decay=0.5, beta2=0.9)),
    "rmsprop": lambda f, m: f.optimizer.RMSProp(0.01, parameters=m.parameters()),
    "centered": lambda f, m: f.optimizer.RMSProp(0.01, 0.8, 1e-3, 0.5, True, m.parameters(), 0.1),
    "adagrad": lambda f, m: f.optimizer.Adagrad(0.1, parameters=m.parameters()),
    "adagrad-started": lambda f, m: f.optimizer.Adagrad(0.1, 0.01, m.parameters(), 0.1, initial_accumulator_value=0.5),
    "adadelta": lambda f, m: f.optimizer.Adadelta(0.7, 1e-3, 0.8, m.parameters(), 0.1),
    "adamax": lambda f, m: f.optimizer.Adamax(0.05, 0.8, 0.9, 0.01, m.parameters(), 0.1),
    "lamb": lambda f, m: f.optimizer.Lamb(0.05, parameters=m.parameters()),
    "lamb-chosen": lambda f, m: f.optimizer.Lamb(
        0.05, 0.3, 0.7, 0.8, 0.01, m.parameters(), None, lambda p: p.ndim == 1
    ),
    "lamb-always": lambda f, m: f.optimizer.Lamb(0.05, 0.0, parameters=m.parameters(), always_adapt=True),
}
SCHEDULES = [
    lambda lr: lr.MultiStepDecay(0.5, [2, 5, 6], 0.7),
    lambda lr: lr.NaturalExpDecay(0.5, 0.2),
    lambda lr: lr.InverseTimeDecay(0.5, 0.2),
    lambda lr: lr.PolynomialDecay(0.5, 7, 0.1, 2.0),
    lambda lr: lr.PolynomialDecay(0.5, 7, cycle=True),
    lambda lr: lr.NoamDecay(16, 5, 2.0),
    lambda lr: lr.MultiplicativeDecay(0.5, lambda epoch: 1 - 1 / (2 + epoch)),
    lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 4),
    lambda lr: lr.CosineAnnealingWarmRestarts(0.5, 3, 2, 0.1),
    lambda lr: lr.OneCycleLR(0.5, 40),
    lambda lr: lr.OneCycleLR(0.5, 40, 10, 0.01, 0.2, "linear", True),
    lambda lr: lr.CyclicLR(0.1, 0.5, 3, 5, "triangular2"),
    lambda lr: lr.CyclicLR(0.1, 0.5, 3, mode="exp_range", exp_gamma=0.9),
    lambda lr: lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda cycle: 1 / cycle),
    lambda lr: lr.StepDecay(0.5, 3, last_epoch=4),
    lambda lr: lr.PiecewiseDecay([3, 9], [0.3, 0.2, 0.1]),
    lambda lr: lr.ExponentialDecay(0.5, 0.9),
    lambda lr: lr.CosineAnnealingDecay(0.5, 7, 0.1),
    lambda lr: lr.CosineAnnealingDecay(0.5, 7, 0.1, last_epoch=3),
    lambda lr: lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 7), 5, 0.0, 0.5),
    lambda lr: lr.LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch)),
    lambda lr: lr.ReduceOnPlateau(0.5, patience=1, cooldown=1, threshold=0.1),
    lambda lr: lr.ReduceOnPlateau(0.5, "max", 0.5, 2, 0.1, "abs", min_lr=0.1),
]


def make(f, case):
    own = f.ParamAttr(learning_rate=0.5, regularizer=f.regularizer.L2Decay(0.05))
    model = f.nn.Sequential(f.nn.Linear(3, 4, own, f.ParamAttr(need_clip=False)), f.nn.Tanh(), f.nn.Linear(4, 2))
    random = np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.set_value(random.normal(size=parameter.shape).astype("float32"))
    return model, OPTIMIZERS[case](f, model)


def train(f, model, optimizer, steps, jit=lambda function: function):
    @jit
    def step(x):
        (model(x) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        if isinstance(optimizer._learning_rate, f.optimizer.lr.LRScheduler):
            optimizer._learning_rate.step()

    for seed in steps:
        step(f.to_tensor(np.random.default_rng(seed).normal(size=(5, 3)).astype("float32")))
    return np.concatenate([parameter.numpy().ravel() for parameter in model.parameters()])


@pytest.mark.parametrize("case", OPTIMIZERS)
def test_twenty_steps_and_going_on_from_paddles_files(case, tmp_path):
    theirs = make(paddle, case)
    train(paddle, *theirs, range(10))
    resumed = make(ds, case)
    for source, target, name in zip(theirs, resumed, ("a.pdparams", "a.pdopt"), strict=True):
        paddle.save(source.state_dict(), str(tmp_path / name))
        target.set_state_dict(ds.load(tmp_path / name))
    expected = train(paddle, *theirs, range(10, 20))
    for found in (
        train(ds, *make(ds, case), range(20)),
        train(ds, *make(ds, case), range(20), ds.to_static(full_graph=True)),
        train(ds, *resumed, range(10, 20)),
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("make_schedule", SCHEDULES)
def test_schedules(make_schedule):
    ours, theirs = make_schedule(ds.optimizer.lr), make_schedule(paddle.optimizer.lr)
    for metric in np.random.default_rng(0).random(30).tolist():
        assert ours() == pytest.approx(theirs(), abs=1e-12)
        for schedule in (ours, theirs):
            schedule.step(*[metric] * isinstance(ours, ds.optimizer.lr.ReduceOnPlateau))
    assert ours.state_dict().keys() == theirs.state_dict().keys()


@pytest.mark.parametrize(("count", "size", "ranks"), [(23, 4, 3), (2, 1, 5), (12, 3, 2), (7, 2, 1)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_the_distributed_sampler(count, size, ranks, drop_last):
    for rank in range(ranks):
        both = [f.io.DistributedBatchSampler(range(count), size, ranks, rank, True, drop_last) for f in (ds, paddle)]
        ours, theirs = ([len(sampler), list(sampler), list(sampler)] for sampler in both)
        assert ours == theirs


@pytest.mark.parametrize("module", ["optimizer", "optimizer.lr", "io", "distributed"])
def test_signatures(module):
    def signature(framework, name):
        for part in (*module.split("."), name):
            framework = getattr(framework, part)
        return [(each.name, each.default) for each in inspect.signature(framework).parameters.values()]

    names = set(ds.optimizer.lr.__all__ if "." in module else getattr(ds, module).__all__)
    for name in sorted(names - {"lr", "Optimizer", "ReduceOp", "DataParallel"}):
        assert signature(ds, name) == signature(paddle, name), name
