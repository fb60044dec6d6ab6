"""The demo, on a tiny text and a tiny model."""

import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dy2static as ds

demo = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/language_model.py")))
TEXT = "The cat sat on\nthe mat. A naïve dog didn't bark!\n\nA heading\n\n" * 100


@pytest.fixture
def path(tmp_path):
    return tmp_path / "text.txt"


@pytest.mark.heavy
def test_it_learns_and_writes(path, capsys, monkeypatch):
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "native")
    path.write_text(TEXT, "utf-8")
    demo.main(["--text", str(path), "--hidden", "16", "--steps", "200"])
    output = capsys.readouterr().out
    before, after = map(float, re.findall(r"perplexity .*: ([\d.]+)", output))
    assert before == pytest.approx(13, rel=0.1)  # The size of the vocabulary.
    assert after < before / 2
    assert "Executor: native" in output
    assert set(re.search(r"writes: (.+)", output)[1].split()) <= set(demo.split_words(TEXT)) - {demo.END_WORD}
    assert re.search(r"eager [\d.]+ ms, converted [\d.]+ ms", output)


def test_the_converted_decoder_writes_what_the_eager_one_does(executor):
    ds.seed(0)
    model = demo.PaddingRNN(12, 4)
    converted, lengths = ds.jit.to_static(demo.write_sentence, full_graph=True), set()
    for seed in range(5):
        written = []
        for write in (demo.write_sentence, converted):
            ds.seed(seed)
            sentence, length = write(model, 1.0)
            written.append((sentence.tolist(), int(length)))
        assert written[0] == written[1]
        lengths.add(written[0][1])
    assert len(lengths) > 1


def test_state_carries_from_batch_to_batch():
    model, words = demo.PaddingRNN(9, 4), ds.randint(0, 9, [7, 3])
    whole, *_ = model(words[:-1], words[1:], *model.initial_state(3))
    first, *state = model(words[:2], words[1:3], *model.initial_state(3))
    rest, *_ = model(words[2:-1], words[3:], *state)
    assert float(first + rest) == pytest.approx(float(whole), rel=1e-6)
    assert all(each.stop_gradient for each in state)


def test_batches_read_on_from_one_another():
    (words, targets), (following, _) = demo.batches(np.arange(demo.BATCH * (2 * demo.UNROLL + 1)))
    assert (targets == words + 1).all()
    assert (following[0] == targets[-1]).all()


def test_the_vocabulary_is_capped_and_keeps_the_commonest_words():
    vocabulary, training, held_out = demo.load_corpus(" ".join(f"w{i} the w{i}." for i in range(15_000)))
    assert (len(vocabulary), vocabulary[2]) == (10_000, "the")
    assert len(training) + len(held_out) == 60_000
    assert held_out[:4].tolist() == [demo.UNKNOWN, 2, demo.UNKNOWN, demo.END]


def test_an_accent_is_the_same_composed_or_not():
    assert demo.split_words("na\u00efve nai\u0308ve") == ["na\u00efve", "na\u00efve", "<eos>"]


def test_lines_are_sentences_in_a_text_without_full_stops():
    assert demo.split_words("one <unk>\n" * 50) == ["one", "<unk>", "<eos>"] * 50


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_byte_order_marks_and_line_endings_change_nothing(path, encoding, newline):
    path.write_text(TEXT, encoding, newline=newline)
    expected = "the cat sat on the mat <eos> a naïve dog didn't bark <eos> a heading <eos> " * 100
    assert demo.split_words(demo.read_text(path)) == expected.split()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "cannot be read: No such file"),
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"... ?", "holds no words"),
        (b"Too few words.", "is too short"),
        (TEXT.encode("latin-1"), "is not UTF-8"),
        ("plain ".encode("utf-16-le") * 1000, "is not UTF-8"),
    ],
    ids=["missing", "empty", "blank", "wordless", "short", "latin-1", "unmarked-utf-16"],
)
def test_a_bad_file_gets_a_one_line_error(path, content, complaint):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit) as caught:
        demo.main(["--text", str(path)])
    assert caught.value.code.startswith(f"error: {path} {complaint}")
    assert "\n" not in caught.value.code


@pytest.mark.heavy
def test_the_treebank_recipe(tmp_path, capsys):
    for name, lines in [("train", 120), ("valid", 61), ("test", 63)]:
        (tmp_path / f"ptb.{name}.txt").write_text(" Mr. N bought <unk> 's shares \n" * lines)
    demo.main(["--ptb", str(tmp_path), "--hidden", "4"])
    output = capsys.readouterr().out
    assert "840 training, 427 validation, 441 test" in output
    assert "Vocabulary: 7 words" in output
    assert [float(rate) for rate in re.findall(r"rate (\S+),", output)] == pytest.approx(
        [1, 1, 1, 1, *(0.5**n for n in range(1, 10))], rel=1e-5
    )
    assert "for 26 steps" in output
    assert math.isfinite(float(re.search(r"Test perplexity: (.+)", output)[1]))


def test_a_single_column_scores_every_word_but_the_first():
    model, words = demo.PaddingRNN(9, 4), np.arange(2 * demo.UNROLL + 4) % 9
    whole, *_ = model(ds.to_tensor(words[:-1, None]), ds.to_tensor(words[1:, None]), *model.initial_state(1))
    expected = math.exp(float(whole) / (len(words) - 1))
    assert demo.perplexity(model, demo.single_column(words)) == pytest.approx(expected, rel=1e-5)


def test_a_missing_treebank_file_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"ptb\.train\.txt cannot be read"):
        demo.main(["--ptb", str(tmp_path)])
