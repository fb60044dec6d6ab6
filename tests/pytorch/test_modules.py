"""Converted modules stay modules, and PyTorch's own layers convert."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dy2static as ds
from support.torch_checks import agrees, never_restarts, strict, tracked  # noqa: F401


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head, self.norm = nn.Embedding(5, 4), nn.Linear(4, 5), nn.BatchNorm1d(4)
        self.head.weight = self.embedding.weight
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, words):
        h = self.norm(self.embedding(words))
        while h.abs().max() > 0.5:
            h = h * 0.7
            self.steps = self.steps + 1
        self.last = h.detach()
        return nn.LogSoftmax(dim=1)(self.head(h))


WORDS = torch.tensor([0, 3, 3, 1])


def test_tied_weights_buffers_and_both_modes(executor):
    torch.manual_seed(0)
    model = Tied()
    converted = agrees(model, (WORDS,), (WORDS.flip(0),))
    torch.testing.assert_close((converted.state_dict(), converted.last), (model.state_dict(), model.last))
    torch.testing.assert_close(converted.eval()(WORDS), model.eval()(WORDS))


def test_a_copy_is_a_model_of_its_own(interpreter):
    converted = strict(Tied().eval())
    before, twin = converted(WORDS), copy.deepcopy(converted)
    torch.save(converted, file := io.BytesIO()), file.seek(0)
    converted.load_state_dict(other := Tied().state_dict())
    (reference := Tied().eval()).load_state_dict(other)
    torch.testing.assert_close(converted(WORDS), reference(WORDS))
    torch.testing.assert_close([twin(WORDS), torch.load(file, weights_only=False)(WORDS)], [before, before])
    torch.testing.assert_close(converted.to(torch.float64)(WORDS), reference.double()(WORDS))
    converted.head.bias.data = converted.head.bias.data.flip(0)
    reference.head.bias.data = reference.head.bias.data.flip(0)
    torch.testing.assert_close(converted(WORDS), reference(WORDS))


def test_hooks_of_modules(interpreter):
    model, seen = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)).double(), []
    converted, x = ds.to_static(copy.deepcopy(model)), tracked(2, 3)
    converted(x)
    for each in (model, converted):
        each[0].register_forward_pre_hook(lambda _, args: args[0] * 2)
        each[1].register_forward_hook(lambda _, args, result: seen.append(result.detach()) or result + 1)
    torch.testing.assert_close(converted(x), model(x))
    torch.testing.assert_close(*seen)
    for each in (model, converted):
        each[2].register_full_backward_hook(lambda _, given, __: (given[0] * 5,))
    with pytest.warns(UserWarning, match="backward hook"):
        torch.testing.assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (converted, model)))


def _decoder():
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, dropout=0.2), 2)


LAYERS = {
    "lstm": (lambda: nn.LSTM(8, 5, 2, dropout=0.3, bidirectional=True, batch_first=True), 1),
    "gru": (lambda: nn.GRU(8, 5, 2), 1),
    "rnn": (lambda: nn.RNN(8, 5, nonlinearity="relu", bias=False), 1),
    "attention": (lambda: nn.MultiheadAttention(8, 2, dropout=0.1, batch_first=True), 3),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu"), 1),
    "decoder": (_decoder, 2),
    "convolutions": (lambda: nn.Sequential(nn.Conv1d(4, 6, 3), nn.GroupNorm(2, 6), nn.ConvTranspose1d(6, 2, 2, 2)), 1),
    "norms": (lambda: nn.Sequential(nn.InstanceNorm1d(4, track_running_stats=True), nn.RMSNorm(8), nn.PReLU()), 1),
    "cumulative": (lambda: nn.BatchNorm1d(4, momentum=None), 1),
    "dropouts": (lambda: nn.Sequential(nn.Dropout1d(0.4), nn.AlphaDropout(0.2), nn.Dropout(0.5, inplace=True)), 1),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 3)), 1),
    "upsample": (lambda: nn.Sequential(nn.Upsample(scale_factor=2), nn.MaxPool1d(3, 2, ceil_mode=True)), 1),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_pytorchs_layers(name, training, interpreter):
    make, count = LAYERS[name]
    torch.manual_seed(0)
    agrees(make().double().train(training), *[(tracked(3, 4, 8, seed=seed),) * count for seed in range(2)])


@pytest.mark.parametrize("name", ["lstm", "encoder", "convolutions", "cumulative"])
def test_one_program_serves_any_batch(name, executor):
    torch.manual_seed(0)
    calls = [(tracked(batch, 4, 8),) for batch in (3, 1, 5)]
    agrees(LAYERS[name][0]().double(), *calls, spec=[ds.static.InputSpec([None, 4, 8], torch.float64)])


class Reversed(torch.autograd.Function):
    strength = 2.0

    @staticmethod
    def forward(ctx, x, scale):
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.scale * Reversed.strength, None


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(x, shift=1.0):
        return (x + shift).exp(), x > 0

    @staticmethod
    def setup_context(ctx, inputs, outputs):
        ctx.save_for_backward(outputs[0])

    @staticmethod
    def backward(ctx, grad, _):
        (result,) = ctx.saved_tensors
        return grad * result if ctx.needs_input_grad[0] else None, None


def test_a_users_function(executor):
    def looping(x):
        while x.sum() < 30:
            x = Reversed.apply(Exponential.apply(x)[0], 0.5)
        return x

    agrees(looping, (tracked(3),), (tracked(3, seed=3),))
    assert torch.autograd.gradgradcheck(strict(lambda x: Exponential.apply(x)[0]), [tracked(3)])


def test_a_users_backward_may_not_read_what_has_changed(monkeypatch, interpreter):
    y = strict(lambda x: Reversed.apply(x, 1.0) * 2)(tracked(3))
    monkeypatch.setattr(Reversed, "strength", 3.0)
    with pytest.raises(ds.ConversionError, match="has changed since forward"):
        y.sum().backward()


def test_checkpoints(executor):
    def twice(x, w):
        return checkpoint(lambda h: torch.tanh(h @ w), x.sin(), use_reentrant=False).square()

    agrees(twice, (tracked(2, 3), tracked(3, 3, seed=1)))


def test_an_empty_batch_leaves_the_statistics_alone(interpreter):
    norm = strict(nn.BatchNorm1d(3), [ds.static.InputSpec([None, 3])])
    norm(torch.zeros(0, 3))
    assert norm.running_mean.tolist() == [0] * 3 and norm.running_var.tolist() == [1] * 3


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_checkpoint_updates_statistics_as_often_as_in_pytorch(is_inside, interpreter):
    def statistics(convert):
        net = nn.Sequential(nn.BatchNorm1d(3), nn.Tanh()).double()
        inner = net if is_inside else convert(net)

        def loss(x):
            return checkpoint(inner, x, use_reentrant=False).square().sum()

        (convert(loss) if is_inside else loss)(tracked(5, 3)).backward()
        return net.state_dict()

    with pytest.warns(UserWarning, match="checkpoint"):
        torch.testing.assert_close(statistics(ds.to_static), statistics(lambda x: x))


def test_a_function_that_would_be_told_of_absent_gradients_is_refused(interpreter):
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2, x * 3

        @staticmethod
        def backward(ctx, a, b):
            return a if b is None else a + b + 1

    with pytest.raises(ds.ConversionError, match="set_materialize_grads"):
        strict(lambda x: Pair.apply(x))(tracked(2))


def test_a_lazy_module_is_refused_by_name(interpreter):
    lazy = nn.LazyLinear(2)
    with pytest.raises(ds.ConversionError, match="lazy module"):
        strict(lambda x: lazy(x))(torch.ones(3))
