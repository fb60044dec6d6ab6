"""The three pretrained examples, at tiny sizes and with random weights. tests/pretrained checks the real ones."""

import json
import re

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import dy2static as ds
from dy2static.nn.utils import fold_batch_norm
from support.examples import draw_classes, image_classification, model_files, sentence_embeddings, text_generation

WORDS = ["<stop>", *"abcdefghijk"]
GPT2 = {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "eos_token_id": 0}
GPT2 |= {"n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 32, "vocab_size": len(WORDS)}
BERT = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12, "num_hidden_layers": 2}
BERT |= {"layer_norm_eps": 1e-12, "max_position_embeddings": 16, "vocab_size": len(WORDS), "type_vocab_size": 2}
PROMPTS = [[3], [1, 2], [5, 6, 7, 8, 9], [11, 10, 4], [2, 2, 2, 9, 1, 7, 3]]


def randomised(model):
    random = np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.set_value(random.standard_normal(parameter.shape, "float32"))
    return model.eval()


def write_model(folder, config, model):
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: value.numpy() for name, value in model.state_dict().items()}, folder / "model.safetensors")


@pytest.fixture
def gpt():
    return randomised(text_generation.GPT2(GPT2))


@pytest.fixture
def gpt_folder(gpt, tmp_path):
    write_model(tmp_path, GPT2, gpt)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "k"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tmp_path


def without_a_cache(model, prompt, limit):
    written = []
    while len(written) < limit and model.stop_token not in written:
        written.append(int(model(ds.to_tensor(prompt + written))[0].argmax()))
    return written


def test_one_program_with_a_cache_writes_what_reading_everything_again_does(gpt, executor):
    gpt.stop_token = without_a_cache(gpt, PROMPTS[1], 5)[-1]
    generate = ds.jit.to_static(gpt.generate, text_generation.INPUT_SPEC, full_graph=True)
    cases = [(prompt, limit, without_a_cache(gpt, prompt, limit)) for prompt in PROMPTS for limit in (1, 3, 9)]
    for prompt, limit, expected in cases:
        assert generate(ds.to_tensor(prompt), ds.to_tensor(limit)).tolist() == expected
    assert any(1 < len(expected) < limit for _, limit, expected in cases)
    assert any(len(set(expected)) > 1 and len(expected) == limit for _, limit, expected in cases)
    assert generate.get_traced_count() == 1


def test_sampling_follows_the_seed_in_both_modes(gpt):
    def samples(generate):
        for seed in range(4):
            ds.seed(seed)
            yield tuple(generate(ds.to_tensor([1, 2]), ds.to_tensor(8), 3.0, 5).tolist())

    expected = list(samples(gpt.generate))
    assert list(samples(ds.jit.to_static(gpt.generate, backend="numpy", full_graph=True))) == expected
    assert len(set(expected)) == 4


def test_the_generation_command_reads_a_folder_and_exports(gpt, gpt_folder, capsys, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    text_generation.main(["a b", "--model", str(gpt_folder), "--tokens", "5", "--export", str(gpt_folder / "g.1.d2s")])
    expected = without_a_cache(gpt, [1, 2], 5)
    assert capsys.readouterr().out.split() == [WORDS[token] for token in [1, 2, *expected]]
    assert ds.jit.load(gpt_folder / "g.1.d2s")(ds.to_tensor([1, 2]), ds.to_tensor(5)).tolist() == expected


def without(settings, unwanted):
    return {key: value for key, value in settings.items() if key != unwanted}


@pytest.mark.parametrize(
    ("filename", "change", "message"),
    [
        ("config.json", lambda path: path.unlink(), "has no config.json"),
        ("config.json", lambda path: path.write_text("{"), "config.json of .* is damaged"),
        ("config.json", lambda path: path.write_text(json.dumps(BERT)), "this example needs 'gpt2'"),
        ("config.json", lambda path: path.write_text(json.dumps(without(GPT2, "n_head"))), "lacks 'n_head'"),
        ("config.json", lambda path: path.write_text(json.dumps(GPT2 | {"n_embd": 4})), "cannot be used"),
        ("model.safetensors", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot be used"),
        ("model.safetensors", lambda path: save_file(without(load_file(path), "ln_f.bias"), path), "ln_f.bias"),
        ("tokenizer.json", lambda path: path.write_text("{}"), "tokenizer.json of .* is damaged"),
        ("tokenizer.json", lambda path: None, "2 tokens and 40 more exceed the model's 32"),
    ],
)
def test_what_cannot_be_used_gives_one_line(gpt_folder, filename, change, message):
    change(gpt_folder / filename)
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{message}.*\Z"):
        text_generation.main(["a b", "--model", str(gpt_folder)])


def test_an_embedding_does_not_depend_on_its_batch_or_its_padding(executor):
    eager = randomised(sentence_embeddings.SentenceEncoder(BERT))
    alone = [eager(ds.to_tensor([row]), ds.ones([1, len(row)], "int64")).numpy()[0] for row in PROMPTS]
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, rtol=1e-5)
    assert len(np.unique(np.round(alone, 3), axis=0)) == len(PROMPTS)
    model = ds.jit.to_static(eager, sentence_embeddings.INPUT_SPEC, full_graph=True)
    for count in (1, 2, 5):
        length = max(map(len, PROMPTS[:count]))
        tokens = ds.to_tensor([row + [0] * (length - len(row)) for row in PROMPTS[:count]])
        with ds.no_grad():
            np.testing.assert_allclose(model(tokens, (tokens > 0).astype("int64")).numpy(), alone[:count], atol=1e-5)
    assert model.forward.get_traced_count() == 1


def test_the_folded_and_converted_resnet_agrees_with_the_eager_one():
    ds.seed(0)
    model, images = image_classification.ResNet18(5, width=2), ds.randn([3, 3, 40, 40])
    with ds.no_grad():
        model(images)  # In training mode, so that the statistics move.
        expected = model.eval()(images).numpy()
        folded = ds.jit.to_static(fold_batch_norm(model), full_graph=True)
        np.testing.assert_allclose(folded(images).numpy(), expected, rtol=1e-4, atol=1e-5)
    assert not [layer for layer in folded.sublayers() if isinstance(layer, ds.nn.BatchNorm2D)]


def test_fine_tuning_lowers_the_loss(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    files = draw_classes(tmp_path, 2)
    (tmp_path / "discs/notes.txt").touch()
    (tmp_path / "discs/._0.png").touch()
    assert image_classification.find_classes(tmp_path) == files
    ds.seed(0)
    model = image_classification.ResNet18(5, width=2)
    with ds.no_grad():
        for layer in model.sublayers():
            layer._momentum = 0.0  # One batch then gives it statistics, as if it had been trained.
        model(image_classification.read_batch([*files["discs"], *files["stripes"]]))
    losses = list(image_classification.fine_tune(model.eval(), files, 3))
    assert np.log(2) == pytest.approx(losses[0])
    assert losses[0] > losses[1] > losses[2]


@pytest.mark.parametrize(
    ("mode", "colour", "level"),
    [("RGB", (51, 51, 51), 0.2), ("L", 102, 0.4), ("I;16", 0x6666, 0.4), ("RGBA", (0, 0, 0, 0), 1.0), ("1", 0, 0.0)],
)
def test_pictures_of_any_mode_keep_their_brightness(tmp_path, mode, colour, level):
    Image.new(mode, (1, 500), colour).save(tmp_path / "picture.png")
    expected = (level - image_classification.MEAN) / image_classification.DEVIATION
    pixels = image_classification.read_image(tmp_path / "picture.png")
    np.testing.assert_allclose(pixels, np.broadcast_to(expected[:, None, None], (3, 224, 224)), atol=1e-5)


def test_bad_pictures_and_folders_are_named(tmp_path):
    path = tmp_path / "picture.png"
    with pytest.raises(SystemExit, match=re.escape(f"error: {path} cannot be read: No such file")):
        image_classification.main([str(path)])
    path.write_text("not a picture")
    with pytest.raises(SystemExit, match=re.escape(f"error: {path} cannot be read")):
        image_classification.main([str(path)])
    with pytest.raises(model_files.InputError, match="two or more subfolders"):
        image_classification.find_classes(tmp_path)
