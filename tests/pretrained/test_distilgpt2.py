"""examples/text_generation.py against transformers."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import dy2static as ds
from support import torch_models
from support.examples import text_generation as example

LIMIT = 24
PROMPTS = [
    "The old lighthouse keeper climbed the stairs and",
    "Hello",
    "Les naïfs écrivent 日本語 \N{SNOWMAN}, but the committee, which met on Tuesday, decided otherwise. " * 3,
    "Follow us on Twitter for more updates.",
    "This article originally appeared on",
]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(torch_models.GPT2)


@pytest.fixture(scope="module")
def reference():
    return torch_models.gpt2()


@pytest.fixture(scope="module")
def cases(tokenizer, reference):
    prompts = [tokenizer.encode(text) for text in PROMPTS]
    cases = [(prompt, torch_models.greedy_tokens(reference, prompt, LIMIT)) for prompt in prompts]
    lengths = sorted(len(tokens) for _, tokens in cases)
    assert 1 == lengths[0] < lengths[1] < lengths[-1] == LIMIT  # They stop at once, on the way, and at the limit.
    return cases


@pytest.fixture(scope="module")
def model():
    return example.load()


@pytest.fixture(scope="module")
def generate(model):
    return ds.jit.to_static(model.generate, example.INPUT_SPEC, backend="native", full_graph=True)


def test_one_program_writes_the_greedy_tokens_of_transformers(generate, cases):
    for prompt, expected in cases:
        assert generate(ds.to_tensor(prompt), ds.to_tensor(LIMIT)).tolist() == expected
    assert generate.get_traced_count() == 1


def test_sampling_follows_the_seed_and_stays_among_the_best_tokens(model, reference, cases):
    converted, prompt = ds.jit.to_static(model.generate, example.INPUT_SPEC, full_graph=True), cases[0][0]

    def sample(generate, seed):
        ds.seed(seed)
        return generate(ds.to_tensor(prompt), ds.to_tensor(12), 0.9, 5).tolist()

    written = sample(converted, 1)
    assert written == sample(converted, 1) == sample(model.generate, 1) != sample(converted, 2)
    best = reference(torch.tensor([prompt + written])).logits[0, len(prompt) - 1 : -1].topk(5).indices.tolist()
    assert max(row.index(token) for row, token in zip(best, written, strict=True)) > 0


def test_the_saved_generation_writes_the_same_tokens(generate, cases, tmp_path):
    ds.jit.save(generate, tmp_path / "gpt")
    loaded = ds.jit.load(tmp_path / "gpt")
    for prompt, expected in cases:
        assert loaded(ds.to_tensor(prompt), ds.to_tensor(LIMIT)).tolist() == expected


def test_the_command_writes_the_same_text_and_so_does_its_onnx_file(tokenizer, cases, tmp_path, capsys):
    example.main([*PROMPTS, "--tokens", str(LIMIT), "--export", str(tmp_path / "gpt.onnx")])
    texts = [tokenizer.decode(prompt + expected, skip_special_tokens=True) for prompt, expected in cases]
    assert capsys.readouterr().out == "\n".join(texts) + "\n"
    session = onnxruntime.InferenceSession(tmp_path / "gpt.onnx")
    for prompt, expected in cases:
        assert session.run(None, {"prompt": np.array(prompt), "limit": np.array(LIMIT)})[0].tolist() == expected
