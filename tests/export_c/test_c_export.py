"""The C export, against eager mode. All the models are linked into one program, under AddressSanitizer."""

import os
import runpy
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static import nn
from dy2static.nn import functional as F
from dy2static.static import InputSpec
from support.c_driver import DTYPES, Driver, Failed

ROOT = Path(__file__).parents[2]
FILE, ARGUMENT, MEMORY, MODEL = 1, 2, 3, 4
AWKWARD = 'é"*/%s%n\\'
X = np.array([1.0, -2.0, 3.0], np.float32)


class Reader(nn.Layer):
    """Reads for as long as its input says, and then until its state settles."""

    def __init__(self, seed):
        super().__init__()
        ds.seed(seed)
        self.embedding, self.cell = nn.Embedding(11, 5), nn.Linear(10, 5)

    def forward(self, words):
        embedded, state, states = self.embedding(words), ds.zeros([words.shape[0], 5]), []
        for step in range(words.shape[1]):
            state = ds.tanh(self.cell(ds.concat([embedded[:, step], state], axis=1)))
            states.append(state)
        halvings = ds.zeros([], "int64")
        while state.abs().sum() > 0.01:
            state, halvings = state / 2, halvings + 1
        return F.softmax(ds.stack(states, axis=1)), halvings


class Memory(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", ds.zeros([3]))
        self.seen, self.calls = ds.zeros([0]), 0

    def forward(self, x):
        self.total[:] = self.total + x
        self.seen, self.calls = ds.concat([self.seen, x]), self.calls + 1
        assert x[0] > 0
        return self.total, self.seen, ds.to_tensor(self.calls), ds.rand([2])


class Marker(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", ds.zeros([3]))

    def forward(self, x):
        x[0] = 9
        self.last = x * 2
        return x


def picky(x, y, n):
    if n == 13:
        raise ValueError(f"{AWKWARD} {n} is unlucky")
    return ds.concat([x, y])[ds.minimum(n, ds.to_tensor(9))], ds.ones([n * 4]).cumsum(0)[-1]


def recovers(x, i):
    steps = ds.zeros([], "int64")
    try:
        while x[i] < 20:
            x, i, steps = x * 2, i + 1, steps + 1
            if steps > 2:
                raise ValueError("too slow")
    except IndexError:
        x = -x
    else:
        x = x + 1
    finally:
        steps = steps * 10
    return x, steps


def passes_on(*tensors):
    return {"same": tensors, "none": None, "number": 2.5, "array": tensors[-1] + np.arange(2.0)}


def listing(x, n):
    rows, steps = [x], []
    for i in range(n):
        rows.append(ds.concat([rows[-1], x * i]))
        steps.append({"i": i, "none": None, "one": 1.5, "x": x})
    rows.pop()
    assert n != 2
    return rows, steps, [x[:1]] + rows + [x]  # noqa: RUF005


def convolutions(x, weight):
    """All three kernels, with every size unknown but the window's."""
    x, weight, results = x.detach(), weight.detach(), []
    x.stop_gradient = weight.stop_gradient = False
    for options in ({"padding": 2}, {"stride": (3, 2), "padding": (4, 1), "dilation": (2, 5), "groups": 2}):
        images = ds.concat([x, x], axis=1) if "groups" in options else x
        maps = F.conv2d(images, weight, **options)
        results += [maps, *ds.grad((maps * maps).sum(), [x, weight], create_graph=True)]
    return results


def saved_and_loaded(target, input_spec):
    with tempfile.TemporaryDirectory() as folder:
        ds.jit.save(target, f"{folder}/model", input_spec)
        return ds.jit.load(f"{folder}/model")


MODELS = {
    "loaded": (lambda: saved_and_loaded(Memory(), [InputSpec([3])]), None),
    "convolutions": (
        lambda: saved_and_loaded(convolutions, [InputSpec([None] * 4), InputSpec([None, None, 3, 2])]),
        None,
    ),
    "listing": (lambda: listing, [InputSpec([None]), InputSpec([], "int64")]),
    "reader": (lambda: Reader(1), [InputSpec([None, None], "int64")]),
    "twin": (lambda: Reader(2), [InputSpec([None, None], "int64")]),
    "memory": (Memory, [InputSpec([3])]),
    "marker": (Marker, [InputSpec([3])]),
    "picky": (lambda: picky, [InputSpec([None, 2], name=AWKWARD), InputSpec([1, None]), InputSpec([], "int64")]),
    "recovers": (lambda: recovers, [InputSpec([None]), InputSpec([], "int64")]),
    "passes_on": (
        lambda: passes_on,
        [InputSpec(shape, dtype) for dtype in filter(None, DTYPES) for shape in ([], [None])],
    ),
}


def make(folder, *arguments):
    subprocess.run(["make", "-s", "-C", folder, *arguments], check=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root, flags = tmp_path_factory.mktemp("c exports"), "-O0 -fsanitize=address"
    for name, (create, input_spec) in MODELS.items():
        ds.jit.export_c(create(), root / name, input_spec)
        make(root / name, "model.o", f"CFLAGS={flags}")
    make(root / "reader", "runtime.o", f"CFLAGS={flags}")
    objects = [*(f"{name}/model.o" for name in MODELS), "reader/runtime.o"]
    command = [*shlex.split(os.environ.get("CC", "cc")), *flags.split(), Path(__file__).with_name("driver.c"), *objects]
    subprocess.run([*command, "-Ireader", "-o", "driver", "-lm", "-pthread"], cwd=root, check=True)
    return root


@pytest.fixture
def driver(built):
    environment = {**os.environ, "ASAN_OPTIONS": "allocator_may_return_null=1", "OMP_NUM_THREADS": "2"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([built / "driver"], env=environment, **pipes) as process:
        yield Driver(built, process)
    assert process.returncode == 0, "memory was leaked or misused"


def assert_matches(found, expected):
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=2e-5, atol=1e-6, strict=True)


def words_of(batch, length):
    return np.random.default_rng(batch).integers(0, 11, (batch, length))


def test_data_dependent_loops_with_unknown_batch_and_length(driver):
    driver.open("reader")
    layer, halvings = Reader(1), set()
    for batch in (1, 7, 64):
        for length in (1, 7, 64):
            found = driver.run(2, words_of(batch, length))
            assert_matches(found, layer(ds.to_tensor(words_of(batch, length))))
            halvings.add(int(found[1]))
    assert len(halvings) > 2


def test_any_byte_but_zero_is_a_true_input(driver):
    driver.open("passes_on")
    inputs = [np.ones(shape, dtype) for dtype in filter(None, DTYPES) for shape in ([], [2])]
    inputs[:2] = (np.array(each, np.uint8).view(bool) for each in (255, [2, 0]))
    assert [each.view(np.uint8).tolist() for each in driver.run(len(inputs) + 2, *inputs)[2:4]] == [1, [1, 0]]


def test_two_models_of_one_architecture_in_one_program(driver):
    for name, seed in [("twin", 2), ("reader", 1)]:
        driver.open(name)
        assert_matches(driver.run(2, words_of(2, 3)), Reader(seed)(ds.to_tensor(words_of(2, 3))))


def test_what_a_call_writes_is_an_output(driver):
    driver.open("marker")
    for _ in range(2):
        found = {name: each.tolist() for name, each in driver.run_on_threads(1, 3, X)[0].items()}
        assert found == {"output": [9, -2, 3], "updated.x": [9, -2, 3], "updated.last": [18, -4, 6]}


def test_threads_share_a_model(driver):
    driver.open("reader")
    expected = Reader(1)(ds.to_tensor(words_of(64, 64)))
    for found in driver.run_on_threads(8, 2, words_of(64, 64)):
        assert_matches(found.values(), expected)
    driver.open("memory")
    results = sorted(driver.run_on_threads(8, 4, X), key=lambda found: found["output.2"])
    assert [found["output.0"].tolist() for found in results] == [(X * calls).tolist() for calls in range(1, 9)]


@pytest.mark.parametrize("name", ["memory", "loaded"])
def test_state_and_random_numbers_carry_on_but_not_from_a_failed_call(driver, name):
    driver.open(name)
    driver.send("seed", 42)
    layer = Memory()
    ds.seed(42)
    for scale in (1, 2, 3):
        assert_matches(driver.run(4, X * scale), layer(ds.to_tensor(X * scale)))
        assert driver.failure(4, -X)[0] == MODEL


def test_every_dtype_goes_through_and_outputs_outlive_inputs(driver):
    driver.open("passes_on")
    inputs = [
        np.full(shape, 3, dtype) for dtype in filter(None, DTYPES) for shape in ([], [0 if dtype == "int8" else 2])
    ]
    (found,) = driver.run_on_threads(1, len(inputs) + 2, *inputs)
    assert list(found) == ["output.array", "output.number", *(f"output.same.{i}" for i in range(len(inputs)))]
    for got, want in zip(found.values(), [np.array([3.0, 4.0]), np.array(2.5), *inputs], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_lists_whose_length_depends_on_a_tensor(driver):
    driver.open("listing")
    for n in (0, 1, 20):
        rows, steps, framed = listing(ds.to_tensor(X), n)
        lists = {"0": rows, **{f"1.{key}": [step[key] for step in steps] for key in ("i", "one", "x")}, "2": framed}
        expected = {f"output.{key}[{i}]": item for key, items in lists.items() for i, item in enumerate(items)}
        for found in driver.run_on_threads(2, 5, X, n):
            assert list(found) == list(expected)
            for got, want in zip(found.values(), expected.values(), strict=True):
                np.testing.assert_array_equal(got, np.asarray(want), strict=True)
    assert driver.failure(5, X, 2)[0] == MODEL


def test_a_loaded_convolution_stays_inside_its_tensors(driver):
    driver.open("convolutions")
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(150):
        channels, filters = rng.choice([1, 2, 3]), rng.choice([2, 2, 3, 4, 18])
        x = rng.integers(-2, 3, [rng.choice([0, 1, 2]), channels, *rng.choice([0, 1, 3, 4, 7, 21], 2)]).astype("f")
        weight = rng.integers(-2, 3, [filters, channels + (rng.random() < 0.1), 3, 2]).astype("f")
        outcomes.append(x.shape[3] >= 4 and filters % 2 == 0 and weight.shape[1] == channels)
        if outcomes[-1]:
            assert_matches(driver.run(6, x, weight), convolutions(ds.to_tensor(x), ds.to_tensor(weight)))
        else:
            assert driver.failure(6, x, weight)[0] == MODEL
    assert 40 < sum(outcomes) < 110


def test_a_handler_is_kept(driver):
    driver.open("recovers")
    for i in (1, 2, 3, -4):
        for x in (X, X * 10):
            assert_matches(driver.run(2, x, i), recovers(ds.to_tensor(x), ds.to_tensor(i)))
    status, message = driver.failure(2, X, 0)
    assert status == MODEL and "too slow" in message


def test_what_the_model_raises_is_a_status_and_a_message(driver):
    driver.open("picky")
    x, y, line = np.ones((3, 2), np.float32), np.ones((1, 2), np.float32), picky.__code__.co_firstlineno
    assert driver.failure(2, x, y, 13) == (MODEL, f"ValueError: {AWKWARD} 13 is unlucky (in picky, line {line + 2})")
    status, message = driver.failure(2, x, y, 4)
    assert (status, message) == (
        MODEL,
        f"IndexError: index 4 is out of range for a dimension of size 4 (in picky, line {line + 3})",
    )
    status, message = driver.failure(2, x, np.ones((1, 5), np.float32), 1)
    assert (status, message) == (
        MODEL,
        f"ValueError: concat: the sizes do not agree: [3, 2], [1, 5] (in picky, line {line + 3})",
    )
    assert driver.failure(2, np.ones((10, 2), np.float32), y, 2**50) == (MEMORY, "out of memory")
    assert_matches(driver.run(2, x, y, 3), picky(*map(ds.to_tensor, (x, y, 3))))


def test_wrong_arguments_are_named(driver):
    driver.open("picky")
    x, y = np.ones((3, 2), np.float32), np.ones((1, 2), np.float32)
    for arguments, message in [
        ((2, x, y), "the model has 3 inputs and 2 outputs, not 2 and 2"),
        ((1, x, y, 1), "the model has 3 inputs and 2 outputs, not 3 and 1"),
        ((2, x, y, 1.0), "input `n` must have the dtype D2S_INT64"),
        ((2, x, y[0], 1), "input `y` must have rank 2, not 1"),
        ((2, x.T, y, 1), f"input `{AWKWARD}` must have size 2 along axis 1, not 3"),
    ]:
        assert driver.failure(*arguments) == (ARGUMENT, message)
    for first, message in [("-1 2 0", "cannot have size -1"), (f"{2**62} 2 0", "cannot have size"), ("1 2 0", "NULL")]:
        driver.send("run 1 2 3", "7 2", first, "7 2 1 0 0", "5 0 0")
        with pytest.raises(Failed, match=message):
            driver.answer()


def test_bad_weights_are_refused(driver, tmp_path):
    good = (driver.root / "reader" / "model.weights").read_bytes()

    def flipped(position):
        return good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :]

    for data, words in [
        (None, "No such file"),
        (b"", "not the weights"),
        (b"PK" + good, "not the weights"),
        (good[:-64], "should have"),
        (good + b"\n", "should have"),
        (flipped(8), "not linked"),
        (flipped(20), "should have"),
        (flipped(100), "checksum"),
        (flipped(len(good) - 1), "checksum"),
    ]:
        if data is not None:
            (tmp_path / "model.weights").write_bytes(data)
        with pytest.raises(Failed, match=words) as failure:
            driver.open(tmp_path)
        assert failure.value.status == FILE
    assert driver.failure(2, X)[0] == ARGUMENT  # There is no model.


def test_no_text_of_the_user_is_in_the_source(built):
    files = [path for path in (built / "picky").rglob("*") if path.suffix in (".c", ".h") or path.name == "Makefile"]
    text = "".join(path.read_text() for path in files)
    assert text.isascii()
    assert not [word for word in ("picky", "unlucky", "test_c_export") if word in text]


def test_only_an_earlier_export_is_replaced(tmp_path):
    (tmp_path / "main.c").write_text("mine")
    ds.jit.export_c(F.relu, tmp_path, [InputSpec([3])])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ds.ConversionError, match="items differ in kind"):
        ds.jit.export_c(lambda x, n: [n] + [x for _ in range(n)], tmp_path, [InputSpec([3]), InputSpec([], "int64")])
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    ds.jit.export_c(F.relu, tmp_path, [InputSpec([4])])
    assert "shape [4]" in (tmp_path / "model.h").read_text()
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(FileExistsError, match="Makefile is not from an earlier export"):
        ds.jit.export_c(F.relu, tmp_path, [InputSpec([3])])
    assert (tmp_path / "Makefile").read_text() == (tmp_path / "main.c").read_text() == "mine"


@pytest.mark.heavy
def test_the_example_writes_what_eager_mode_does(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/c_export/export.py"))
    demo, vocabulary = example["demo"], [f"w{i}" for i in range(12)]
    ds.seed(0)
    model = demo.PaddingRNN(len(vocabulary), 8)
    example["export"](model, vocabulary, tmp_path)
    make(tmp_path, "runtime.o", "CFLAGS=-O0")  # The rest of the suite runs the same runtime, optimised.
    make(tmp_path, "main")
    written = subprocess.run(["./main", "7"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    ds.seed(7)
    sentences = [demo.write_sentence(model, 0.8) for _ in range(3)]
    assert written.splitlines() == [" ".join(f"w{i}" for i in words.tolist()[: int(n)]) for words, n in sentences]
