"""examples/sentence_embeddings.py against transformers."""

import numpy as np
import torch
import transformers

import dy2static as ds
from support import torch_models
from support.examples import model_files
from support.examples import sentence_embeddings as example

BATCHES = [
    ["One sentence alone."],
    ["", "Ça va? 東京 is far \N{SNOWMAN}", "The quick brown fox jumps over the lazy dog, twice."],
    ["Far more words than the model reads. " * 50, "Short."],
    [f"{number} green bottles" + " hanging" * (number % 5) for number in range(example.BATCH + 3)],
]


def test_one_program_gives_the_embeddings_of_transformers_for_any_batch_and_length():
    model = ds.jit.to_static(example.load(), example.INPUT_SPEC, backend="native", full_graph=True)
    tokenizer = model_files.load_tokenizer(example.MODEL, model.max_tokens)
    reference, tokenize = torch_models.MiniLM(), transformers.AutoTokenizer.from_pretrained(torch_models.MINILM)
    for sentences in BATCHES:
        batch = tokenize(sentences, padding=True, truncation=True, max_length=256, return_tensors="pt")
        with torch.no_grad():
            expected = reference(batch["input_ids"], batch["attention_mask"]).numpy()
        np.testing.assert_allclose(example.embed(model, tokenizer, sentences).numpy(), expected, rtol=0, atol=1e-4)
    assert model.forward.get_traced_count() == 1


def test_the_command_puts_the_closest_meaning_first(capsys):
    example.main(["How do I bake bread?", "The train is late.", "Knead the dough and let it rise.", "I do taxes."])
    assert capsys.readouterr().out.splitlines()[0].endswith("Knead the dough and let it rise.")
