"""Where PyTorch's meaning differs from Paddle's or NumPy's, PyTorch's holds."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import dy2static as ds
from support.torch_checks import agrees, never_restarts, strict, tracked  # noqa: F401

pytestmark = pytest.mark.usefixtures("interpreter")

DTYPES = (torch.bool, torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float16, torch.float64)


@pytest.mark.parametrize("first", DTYPES)
def test_type_promotion(first):
    def combined(x, y, flag):
        number = 3 if flag else 2.5  # It is traced, and of either kind.
        return x + y, x * y[0], x[0] * y, x / y, x > y, torch.where(x > 1, x, y[1]), x * number, x + True, x * 1e-3

    for second, flag in itertools.product(DTYPES, (True, False)):
        agrees(
            combined, (torch.tensor([1, 2, 100]).to(first), torch.tensor([3, 1, 120]).to(second), torch.tensor(flag))
        )


def test_integer_division():
    def divided(a, b):
        return a / b, a // b, a % b, torch.div(a, b, rounding_mode="trunc"), torch.fmod(a, b), a.sum(), a**2, -7 // b

    agrees(divided, (torch.tensor([7, -7, 7, -7], dtype=torch.int32), torch.tensor([2, 2, -2, -2], dtype=torch.int32)))


TIES = {
    "max": lambda x: (x.max(), x.max(0).values, x.amax(), x.min(0)[0], torch.maximum(x, x.flip(0))),
    "clamp": lambda x: (x.clamp(0, 1), x.clamp(min=0), x.clamp_max(1), x.clamp(x.flip(0), x.roll(1))),
    "activations": lambda x: (x.relu(), F.leaky_relu(x), F.hardtanh(x), F.relu6(x), F.elu(x), F.hardsigmoid(x * 3)),
    "more activations": lambda x: (F.hardswish(x * 3), F.softplus(x * 20), F.threshold(x, 1, 2), F.softshrink(x, 1)),
    "norms": lambda x: (
        x.abs(),
        (x * 0).norm(),
        x.norm(1),
        x.norm(torch.inf),
        (x * 0).std(),
        F.normalize(x * 0, dim=0),
    ),
    "losses": lambda x: (F.smooth_l1_loss(x, x * 0), F.l1_loss(x, x * 0), F.huber_loss(x, x * 0)),
    "orders": lambda x: (x.sort(descending=True, stable=True), x.median(), F.max_pool1d(x[None], 2), x.cummax(0)),
    "writes": lambda x: (x.index_put([torch.tensor([1, 1])], x[:2] * 2), x.scatter(0, torch.tensor([2, 2]), x[:2])),
    "powers": lambda x: (x**0, x**2, x.abs() ** x.abs(), x.sign(), x.floor(), torch.xlogy(x * 0, x + 2)),
}


@pytest.mark.parametrize("name", TIES)
def test_gradients_at_ties_and_kinks(name):
    x = torch.tensor([1.0, 1.0, 0.0, -1.0, 0.0, -1.0], dtype=torch.float64, requires_grad=True)
    for position in range(len(TIES[name](x))):
        agrees(lambda x, position=position: TIES[name](x)[position], (x,))


@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}, {"ignore_index": 2}, {"reduction": "none"}])
def test_the_labels_that_cross_entropy_counts(options):
    labels = torch.tensor([0, options.get("ignore_index", -100), 2, 1])
    for weight in (None, torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64)):
        agrees(lambda x, y, w: F.cross_entropy(x, y, w, **options), (tracked(4, 3), labels, weight))


def test_draws_give_pytorchs_numbers():
    def sampled(x):
        noise = torch.randn_like(x.t()) + torch.rand(3) + torch.empty(3).uniform_(-1, 1) + torch.randint(5, [3])
        while torch.rand(()) > 0.2:
            x = F.dropout(x.t(), 0.3).t() + 1
        word = torch.multinomial(x.softmax(1), 1)
        return (
            x,
            noise,
            word,
            torch.randperm(4),
            torch.bernoulli(x.sigmoid()),
            torch.distributions.Normal(x, 2).rsample(),
        )

    agrees(sampled, (tracked(3, 20),), (tracked(3, 20, seed=1),))


def test_a_generator_of_the_users():
    generator = torch.Generator()
    converted = strict(lambda: torch.randn(3, generator=generator))
    generator.manual_seed(5)
    found = [converted(), converted()]
    generator.manual_seed(5)
    torch.testing.assert_close(found, [torch.randn(3, generator=generator) for _ in range(2)])


ERRORS = {
    "broadcast": (lambda x, i: x + x.repeat(2), RuntimeError),
    "product": (lambda x, i: x @ x[1:], RuntimeError),
    "view": (lambda x, i: x.view(2, -1), RuntimeError),
    "index": (lambda x, i: x[i], IndexError),
    "gather": (lambda x, i: x.gather(0, i), RuntimeError),
    "embedding": (lambda x, i: F.embedding(i, x[:, None]), IndexError),
    "label": (lambda x, i: F.cross_entropy(x[None], i), IndexError),
    "division": (lambda x, i: i // (i - 7), RuntimeError),
    "item": (lambda x, i: x.item(), RuntimeError),
}


@pytest.mark.parametrize("name", ERRORS)
def test_errors_have_pytorchs_classes(name):
    """With unknown sizes only the program finds them. After a draw it cannot start again in Python."""
    failing, kind = ERRORS[name]

    def handled(x, i):
        try:
            failing(x, i)
        except kind:
            return x * 2
        return x

    spec, args = [ds.static.InputSpec([None]), ds.static.InputSpec([1], "int64")], (torch.ones(3), torch.tensor([7]))
    agrees(handled, args, spec=spec)
    for function in (failing, lambda x, i: failing(x + torch.rand(()), i)):
        with pytest.raises(kind) as caught:
            strict(function, spec)(*args)
        assert caught.type is kind


def test_an_error_of_a_host_op_is_pytorchs_own():
    with pytest.raises(torch.linalg.LinAlgError, match="not positive-definite"):
        strict(lambda x: torch.linalg.cholesky(F.dropout(x, 0.1)))(-torch.eye(2))


def test_an_unknown_size_that_turns_out_to_be_one():
    def shaped(x, y):
        return x + y, x.squeeze(0), x.unsqueeze(1).expand(-1, 2, -1).flatten(0, 1), x.shape, x.t().reshape(-1)

    calls = [(tracked(a, 3), tracked(b, 3)) for a, b in ((2, 2), (1, 4), (4, 1))]
    agrees(shaped, *calls, spec=[ds.static.InputSpec([None, 3], "float64")] * 2)


def _stored(number):
    y = torch.zeros(2, dtype=torch.int8)
    y[0] = number
    return y


FAILING = {
    "a host op": lambda x, k: torch.linalg.cholesky(torch.diag(x * (2 - k))),
    "the largest of nothing": lambda x, k: x[x > k].max(),
    "a probability above one": lambda x, k: torch.nn.functional.binary_cross_entropy(x * k, x),
    "a number that does not fit": lambda x, k: _stored(k.item() * 100),
}


@pytest.mark.parametrize("name", FAILING)
@pytest.mark.parametrize("prints", [False, True])
def test_an_error_keeps_its_class_and_the_writes_before_it(name, prints, interpreter):
    def counted(x, k, calls):
        calls += 1
        if prints:
            print("called")
        return FAILING[name](x, k)

    def outcomes(function):
        x, calls = torch.tensor([0.25, 0.5]), torch.tensor(0)
        result = function(x, torch.tensor(0), calls)
        with pytest.raises(RuntimeError) as raised:
            function(x, torch.tensor(3), calls)
        return result.tolist(), raised.type, int(calls)

    found, expected = outcomes(strict(counted)), outcomes(counted)
    assert found[0] == pytest.approx(np.array(expected[0])) and found[1:] == expected[1:]


def test_distributions(interpreter):
    def acted(x):
        choice, noise = torch.distributions.Categorical(logits=x), torch.distributions.Normal(x, 2.0)
        action = choice.sample()
        return action, choice.log_prob(action) + choice.entropy(), noise.rsample()

    agrees(acted, (tracked(2, 3),))


def test_an_array_that_is_made_inside_becomes_a_tensor(interpreter):
    def encoded(x):
        table = np.sin(np.arange(3.0))
        return x * torch.from_numpy(table) + torch.tensor(np.arange(3))

    agrees(encoded, (tracked(2, 3),))


def test_whole_numbers_between_two_tensors(interpreter):
    agrees(lambda a, b: torch.linspace(a, b, 50, dtype=torch.int64), (torch.tensor(4.3), torch.tensor(-3.0)))
