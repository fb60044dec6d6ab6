"""Models of `transformers`, untouched, under `to_static`. PyTorch's eager mode is the reference."""

import copy

import pytest
import torch
import transformers

import dy2static as ds
from support import torch_models
from support.torch_checks import never_restarts, strict  # noqa: F401

LIMIT = 12
PROMPTS = ["The old lighthouse keeper climbed the stairs and", "Follow us on Twitter for more updates.", "It ended. So"]


def _tokens(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def _images(count):
    return torch.randn(count, 3, 64, 64, generator=torch.Generator().manual_seed(count))


def test_greedy_decoding_is_one_loop_that_stops_on_a_token():
    model = torch_models.gpt2()

    @torch.no_grad()
    def greedy(tokens, limit):
        start = tokens.shape[1]
        while tokens.shape[1] - start < limit:
            chosen = model(tokens, use_cache=False).logits[:, -1].argmax(-1, keepdim=True)
            tokens = torch.cat([tokens, chosen], 1)
            if chosen == model.config.eos_token_id:
                break
        return tokens[0, start:]

    converted, lengths = strict(greedy, [ds.static.InputSpec([1, None], "int64"), ds.static.InputSpec([], "int64")]), []
    for text in PROMPTS:
        prompt, _ = _tokens(torch_models.GPT2, [text])
        expected = torch_models.greedy_tokens(model, prompt[0].tolist(), LIMIT)
        assert converted(prompt, torch.tensor(LIMIT)).tolist() == expected
        lengths.append(len(expected))
    assert min(lengths) < max(lengths) == LIMIT
    assert converted.get_traced_count() == 1


def test_minilm_takes_any_batch_in_one_program():
    model = torch_models.MiniLM()
    converted = strict(copy.deepcopy(model), [ds.static.InputSpec([None, None], "int64")] * 2)
    for texts in (PROMPTS, PROMPTS[:1], ["Short.", "Ça va? 東京 is far, and so this one is the longer."]):
        with torch.no_grad():
            batch = _tokens(torch_models.MINILM, texts)
            torch.testing.assert_close(converted(*batch), model(*batch), rtol=0, atol=1e-4)
    assert converted.forward.get_traced_count() == 1


def test_resnet_gives_the_same_logits():
    model = torch_models.ResNet18()
    with torch.no_grad():
        torch.testing.assert_close(strict(copy.deepcopy(model))(_images(2)), model(_images(2)), rtol=0, atol=1e-3)


def _gpt2_loss(model):
    tokens, mask = _tokens(torch_models.GPT2, PROMPTS)
    return model(input_ids=tokens, attention_mask=mask, labels=tokens.where(mask.bool(), -100), use_cache=False).loss


def _minilm_loss(model):
    embeddings = model(*_tokens(torch_models.MINILM, PROMPTS))
    return (embeddings @ embeddings.T).square().mean()


def _resnet_loss(model):
    return torch.nn.functional.cross_entropy(model(_images(4)), torch.arange(4))


@pytest.mark.parametrize(
    ("make", "loss_of"),
    [(torch_models.gpt2, _gpt2_loss), (torch_models.MiniLM, _minilm_loss), (torch_models.ResNet18, _resnet_loss)],
    ids=["distilgpt2", "minilm", "resnet18"],
)
def test_fine_tuning_with_dropout_and_batch_norm(make, loss_of):
    def tuned(model):
        torch.manual_seed(0)
        optimizer, losses = torch.optim.SGD(model.train().parameters(), 1e-3), []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(loss := loss_of(model))
            loss.backward()
            optimizer.step()
        return losses, model.state_dict(), {name for name, each in model.named_parameters() if each.grad is None}

    model = make()
    start, converted = copy.deepcopy(model.state_dict()), strict(copy.deepcopy(model))
    (losses, state, unused), (expected_losses, expected_state, expected_unused) = tuned(converted), tuned(model)
    torch.testing.assert_close(losses, expected_losses, rtol=1e-3, atol=0)
    assert unused == expected_unused and converted.forward.get_traced_count() == 1
    # The steps are small beside the weights, so it is they that are compared.
    error, change = (
        sum((each[name] - expected_state[name]).float().square().sum() for name in state) for each in (state, start)
    )
    assert error.sqrt() < 1e-2 * change.sqrt()
