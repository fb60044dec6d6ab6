"""Train a two-layer LSTM language model (PaddingRNN, small) as one compiled program, then let it write.

python examples/language_model.py [--text FILE]
python examples/language_model.py --ptb FOLDER   # The small model of Zaremba et al. (2014) on the Penn Treebank.
"""

import argparse
import codecs
import collections
import itertools
import math
import re
import statistics
import sys
import time
import unicodedata
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import dy2static as ds
import dy2static.executor
from dy2static import nn
from dy2static.nn import functional as F

LAYERS, BATCH, UNROLL = 2, 20, 20
MAX_VOCABULARY, MAX_SENTENCE = 10_000, 40
MAX_HELD_OUT = 20_000  # Words. More would only make a large text slow to score.
EPOCHS, MAX_STEPS = 8, 1200  # The default run stops at whichever comes first.
MIN_WORDS = 2 * BATCH * (UNROLL + 1)  # One batch to train on and one to hold out.
PTB_EPOCHS, PTB_EPOCHS_AT_FULL_RATE = 13, 4  # Each later epoch halves the learning rate.
UNKNOWN, END = 0, 1
UNKNOWN_WORD, END_WORD = "<unk>", "<eos>"


class PaddingRNN(nn.Layer):
    def __init__(self, vocabulary_size, hidden_size):
        super().__init__()
        start = nn.initializer.Uniform(-0.1, 0.1)
        self.hidden_size = hidden_size
        self.embedding = nn.Embedding(vocabulary_size, hidden_size, weight_attr=start)
        self.gates = nn.LayerList([nn.Linear(2 * hidden_size, 4 * hidden_size, start) for _ in range(LAYERS)])
        self.projection = nn.Linear(hidden_size, vocabulary_size, start, start)

    def initial_state(self, batch_size):
        """The hidden and the cell state, each [layers, batch, hidden]."""
        shape = [LAYERS, batch_size, self.hidden_size]
        return ds.zeros(shape), ds.zeros(shape)

    def advance(self, x, hiddens, cells):
        """One time step through every layer. Takes and returns the state as one tensor per layer."""
        new_hiddens, new_cells = [], []
        for gates, hidden, cell in zip(self.gates, hiddens, cells, strict=True):
            i, j, f, o = ds.split(gates(ds.concat([x, hidden], axis=1)), 4, axis=1)
            cell = cell * F.sigmoid(f) + F.sigmoid(i) * ds.tanh(j)
            x = ds.tanh(cell) * F.sigmoid(o)
            new_hiddens.append(x)
            new_cells.append(cell)
        return new_hiddens, new_cells

    def forward(self, words, targets, hidden, cell):
        """The loss on `words` [steps, batch], averaged over the batch and summed over steps; and the new state."""
        embedded = self.embedding(words)
        hiddens, cells, outputs = list(hidden), list(cell), []
        for step in range(words.shape[0]):
            hiddens, cells = self.advance(embedded[step], hiddens, cells)
            outputs.append(hiddens[-1])
        losses = F.cross_entropy(self.projection(ds.stack(outputs)), targets, reduction="none")
        return losses.mean(axis=1).sum(), ds.stack(hiddens).detach(), ds.stack(cells).detach()


@ds.no_grad()
def write_sentence(model, temperature):
    """Sample words until the model ends the sentence. Returns a padded vector of words, and their count."""
    hidden, cell = model.initial_state(1)
    hiddens, cells = list(hidden), list(cell)
    sentence, length = ds.zeros([MAX_SENTENCE], "int64"), ds.zeros([], "int64")
    word = ds.full([], END, "int64")
    while length < MAX_SENTENCE:
        hiddens, cells = model.advance(model.embedding(word.reshape([1])), hiddens, cells)
        scores = model.projection(hiddens[-1])[0] / temperature
        scores[UNKNOWN] = -math.inf
        if length == 0:
            scores[END] = -math.inf
        # The largest score after adding Gumbel noise is a draw from the softmax.
        word = ds.argmax(scores - ds.log(-ds.log(ds.rand(scores.shape))))
        if word == END:
            break
        sentence[length] = word
        length = length + 1
    return sentence, length


class TextError(Exception):
    """The text cannot be trained on."""


def read_text(path):
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise TextError(f"cannot be read: {error.strerror}") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # Binary data, and UTF-16 without its mark, can happen to decode.
        raise TextError("is not UTF-8 text; save it as UTF-8")
    return text


def split_words(text):
    """Lower-case words, with END_WORD after each sentence. Other punctuation is dropped."""
    # A text without full stops, such as verse or a prepared corpus, has a sentence on each line.
    text = "\n".join(unicodedata.normalize("NFC", text).lower().splitlines())
    sentences = re.split(r"[.!?]+(?=\s|$)|\n\s*\n", text)
    if len(sentences) * MAX_SENTENCE < len(text.split()):
        sentences = text.split("\n")
    found = (re.findall(r"<unk>|\w+(?:['\u2019-]\w+)*", sentence) for sentence in sentences)
    return [word for words in found if words for word in [*words, END_WORD]]


def load_corpus(text):
    """The vocabulary, and the numbers of the words to train on and of those held out."""
    words = split_words(text)
    if not words:
        raise TextError("is empty" if not text.strip() else "holds no words")
    if len(words) < MIN_WORDS:
        raise TextError(f"is too short: it has {len(words)} words, and training needs {MIN_WORDS}")
    cut = len(words) - min(max(len(words) // 10, MIN_WORDS // 2), MAX_HELD_OUT)
    counts = collections.Counter(word for word in words[:cut] if word not in (UNKNOWN_WORD, END_WORD))
    # Words seen only once count as unknown, which teaches the model how often to expect a new one.
    vocabulary = [UNKNOWN_WORD, END_WORD, *(word for word, seen in counts.most_common(MAX_VOCABULARY - 2) if seen > 1)]
    numbers = {word: number for number, word in enumerate(vocabulary)}
    encoded = np.array([numbers.get(word, UNKNOWN) for word in words], "int64")
    return vocabulary, encoded[:cut], encoded[cut:]


def load_treebank(folder):
    """The size of the vocabulary, and the numbers of the training, validation and test words, taken as they are."""
    parts, numbers = [], {}
    for name in ("train", "valid", "test"):
        path = Path(folder) / f"ptb.{name}.txt"
        try:
            words = [word for line in read_text(path).splitlines() for word in [*line.split(), END_WORD]]
            if len(words) < MIN_WORDS // 2:
                raise TextError(f"is too short: it has {len(words)} words, and needs {MIN_WORDS // 2}")
        except TextError as error:
            sys.exit(f"error: {path} {error}")
        numbers = numbers or {word: number for number, word in enumerate(sorted({*words, UNKNOWN_WORD}))}
        parts.append(np.array([numbers.get(word, numbers[UNKNOWN_WORD]) for word in words], "int64"))
    return len(numbers), *parts


def batches(encoded):
    """(words, targets) pairs. Each column reads on where the batch before stopped, so that state can carry."""
    columns = encoded[: len(encoded) // BATCH * BATCH].reshape(BATCH, -1).T
    return [
        (ds.to_tensor(columns[start : start + UNROLL]), ds.to_tensor(columns[start + 1 : start + UNROLL + 1]))
        for start in range(0, len(columns) - UNROLL, UNROLL)
    ]


def single_column(encoded):
    """Like `batches`, but the text is read from end to end, so that every word after the first is scored."""
    words, targets = encoded[:-1, None], encoded[1:, None]
    return [
        (ds.to_tensor(words[start : start + UNROLL]), ds.to_tensor(targets[start : start + UNROLL]))
        for start in range(0, len(words), UNROLL)
    ]


def perplexity_under(model, step, data):
    """Passes once over `data` with `step`, which has the arguments and the results of the model."""
    state, total, positions = model.initial_state(data[0][0].shape[1]), 0.0, 0
    for words, targets in data:
        loss, *state = step(words, targets, *state)
        total, positions = total + float(loss), positions + len(words)
    return math.exp(total / positions)


@ds.no_grad()
def perplexity(model, data):
    return perplexity_under(model, model, data)


def training_steps(model, data, update):
    """Trains for as long as it is asked to. Yields each step's loss per word, and the seconds that it took."""
    while True:
        state = model.initial_state(BATCH)
        for words, targets in data:
            started = time.perf_counter()
            loss, *state = model(words, targets, *state)
            loss.backward()
            update()
            yield float(loss) / UNROLL, time.perf_counter() - started


def make_optimizer(model):
    return ds.optimizer.SGD(1.0, model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(5.0))


def make_trainee(vocabulary_size, hidden_size):
    """A model, and the function that applies its gradients."""
    model = PaddingRNN(vocabulary_size, hidden_size)
    optimizer = make_optimizer(model)

    def update():
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    return model, update


def whole_step(model, optimizer):
    """Forward, backward, clipping and the update, as one function to convert."""

    def step(words, targets, hidden, cell):
        loss, hidden, cell = model(words, targets, hidden, cell)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss.detach(), hidden, cell

    return step


def train_on_treebank(options):
    started = time.perf_counter()
    vocabulary_size, training_words, validation_words, test_words = load_treebank(options.ptb)
    training, validation = batches(training_words), batches(validation_words)
    print(f"Words: {len(training_words):,} training, {len(validation_words):,} validation, {len(test_words):,} test")
    print(f"Vocabulary: {vocabulary_size:,} words")
    print(f"Executor: {ds.executor.choose()}", flush=True)

    ds.seed(options.seed)
    model = ds.jit.to_static(PaddingRNN(vocabulary_size, options.hidden), full_graph=True)
    optimizer = make_optimizer(model)
    step = ds.jit.to_static(whole_step(model, optimizer), full_graph=True)
    steps = options.steps or PTB_EPOCHS * len(training)
    for epoch, done in enumerate(range(0, steps, len(training)), 1):
        optimizer.set_lr(0.5 ** max(epoch - PTB_EPOCHS_AT_FULL_RATE, 0))
        trained = perplexity_under(model, step, training[: steps - done])
        print(
            f"Epoch {epoch}: rate {optimizer.get_lr():g}, training perplexity {trained:.2f}, "
            f"validation perplexity {perplexity(model, validation):.2f}, {time.perf_counter() - started:.0f} s",
            flush=True,
        )
    print(f"Test perplexity: {perplexity(model, single_column(test_words)):.2f}")
    print(f"Time: {time.perf_counter() - started:.0f} s for {steps:,} steps")


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", metavar="FILE", help="text to learn (default: the Python language reference)")
    source.add_argument("--ptb", metavar="FOLDER", help="where ptb.train.txt, ptb.valid.txt and ptb.test.txt are")
    parser.add_argument(
        "--steps",
        type=count,
        help=f"training steps (default: {EPOCHS} epochs, up to {MAX_STEPS}; with --ptb, {PTB_EPOCHS} epochs)",
    )
    parser.add_argument("--hidden", type=count, default=200, help="units in each layer (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the sentence (default: 0)")
    return parser.parse_args(argv)


def language_reference():
    # Topics quote one another, and a repeated paragraph would leak into the held-out text.
    return "\n\n".join(dict.fromkeys(paragraph for topic in topics.values() for paragraph in topic.split("\n\n")))


def main(argv=None):
    options = parse_arguments(argv)
    if options.ptb is not None:
        train_on_treebank(options)
        return
    try:
        text = language_reference() if options.text is None else read_text(options.text)
        vocabulary, training_words, held_out_words = load_corpus(text)
    except TextError as error:
        sys.exit(f"error: {options.text} {error}")
    training, held_out = batches(training_words), batches(held_out_words)
    print(f"Text: {len(training_words):,} words to train on, {len(held_out_words):,} held out")
    print(f"Vocabulary: {len(vocabulary):,} words")
    print(f"Executor: {ds.executor.choose()}")

    model, update = make_trainee(len(vocabulary), options.hidden)
    eager_times = [seconds for _, seconds in itertools.islice(training_steps(model, training, update), 5)]

    ds.seed(options.seed)
    model, update = make_trainee(len(vocabulary), options.hidden)
    model, update = ds.jit.to_static(model, full_graph=True), ds.jit.to_static(update, full_graph=True)
    print(f"Held-out perplexity before training: {perplexity(model, held_out):.1f}", flush=True)

    steps, converted_times = options.steps or min(EPOCHS * len(training), MAX_STEPS), []
    with tqdm(itertools.islice(training_steps(model, training, update), steps), "Training", steps, unit="step") as bar:
        for loss, seconds in bar:
            converted_times.append(seconds)
            bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)
    print(f"Held-out perplexity after {steps} steps: {perplexity(model, held_out):.1f}")

    sentence, length = ds.jit.to_static(write_sentence, full_graph=True)(model, temperature=0.8)
    print("The model writes:", " ".join(vocabulary[word] for word in sentence.tolist()[: int(length)]))
    # Medians, because the first converted step also traces and compiles.
    eager, converted = statistics.median(eager_times), statistics.median(converted_times)
    print(f"Step time: eager {eager * 1000:.1f} ms, converted {converted * 1000:.1f} ms")


if __name__ == "__main__":
    main()
