"""The `dy2static` command, as a user types it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2static as ds
from dy2static.cli import main
from dy2static.static import InputSpec

X = np.array([[1, 2], [3, 4], [5, 6]], "float32")


class Doubler(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", ds.to_tensor([0.5, 0.25]))

    def forward(self, x, limit):
        while x[1:].sum() < limit:
            x = x * 2
        return {"shifted": x + self.shift, "top": x.max()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DY2STATIC_EXECUTOR", "numpy")
    ds.jit.save(Doubler(), "model", [InputSpec([None, 2]), InputSpec([])])
    np.save("x.npy", X)
    np.save("limit.npy", np.float32(50))


def test_show(capsys):
    assert main(["show", "model.d2s", "--program"]) == 0
    shown = capsys.readouterr().out
    for part in (
        "x: float32[?, 2]",
        "{'shifted': float32[?, 2], 'top': float32[]}",
        "shift: float32[2] buffer",
        "while(",
    ):
        assert part in shown


@pytest.mark.parametrize(
    "inputs", ["x.npy limit.npy", "limit=limit.npy x.npy", "named.npz", "unnamed.npz", "odd.npy --seed 1 limit.npy"]
)
def test_run(inputs):
    np.savez_compressed("named.npz", limit=50, x=X)
    np.savez("unnamed.npz", X, 50)
    np.save("odd.npy", np.asfortranarray(X).astype(">f8"))
    assert main(["run", "model", *inputs.split(), "-o", "out.npz"]) == 0
    with np.load("out.npz") as found:
        np.testing.assert_array_equal(found["output.shifted"], X * 4 + [0.5, 0.25])
        assert found["output.top"] == 24


def test_one_output_may_be_a_npy_file_or_be_printed(capsys):
    ds.jit.save(ds.nn.Dropout(0.999), "drop", [InputSpec([])])
    np.save("third.npy", 1 / 3)
    assert main(["run", "drop", "third.npy", "--cast", "-o", "out.npy"]) == 0
    assert np.load("out.npy") == np.float32(1 / 3)
    assert main(["run", "drop", "limit.npy", "--mode", "train", "--seed", "0"]) == 0
    assert capsys.readouterr().out == "output: float32[]\n0.0\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show absent", "absent.d2s: No such file"),
        ("show x.npy", "it is a NumPy .npy array"),
        ("run model x.npy", "input `limit` is missing"),
        ("run model x.npy x.npy x.npy", "has 2 inputs"),
        ("run model y=x.npy", "input `y` is not one of"),
        ("run model limit.npy x.npy", "argument `x` is float32[]"),
        ("run model x.npy third.npy", "pass --cast"),
        ("run model x.npy model.d2s", "is not a .npy or .npz file"),
        ("run model x.npy pickled.npy", "pickled.npy cannot be read"),
        ("run model x.npy cut.npy", "cut.npy cannot be read"),
        ("run model x.npy limit.npy -o out.npy", "write a .npz"),
        ("run model x.npy limit.npy -o out.txt", "must be a .npy or a .npz"),
        ("onnx model --opset 2", "opset_version must be"),
        ("paddle absent.py", "there is no script absent.py"),
    ],
)
def test_an_error_is_one_line(capsys, command, message):
    np.save("third.npy", 1 / 3)
    np.save("pickled.npy", np.array([{}]))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-3])
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("dy2static: ") and message in line
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(("command", "status"), [("--help", 0), ("run --help", 0), ("", 2), ("show model --what", 2)])
def test_usage(capsys, command, status):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    printed = capsys.readouterr()
    assert stop.value.code == status
    assert len(printed.err.splitlines()) == 1 if status else printed.out.startswith("usage: dy2static")


def test_onnx():
    import onnxruntime

    assert main(["onnx", "model.d2s"]) == 0
    session = onnxruntime.InferenceSession("model.onnx")
    shifted, top = session.run(None, {"x": X, "limit": np.array(50, "float32")})
    np.testing.assert_array_equal(shifted, X * 4 + [0.5, 0.25])
    assert top == 24


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_c():
    assert main(["c", "model.d2s", "-o", "library"]) == 0
    subprocess.run(["make", "-n", "-C", "library"], check=True, capture_output=True)
    assert list(Path("library").glob("*.h"))


def test_paddle_runs_a_script_with_its_arguments_and_status(tmp_path):
    Path("script.py").write_text("import sys, paddle\nprint(paddle.ones([2]).tolist(), sys.argv[1:])\nsys.exit(3)\n")
    command = [sys.executable, "-m", "dy2static", "paddle", str(tmp_path / "script.py"), "--help", "-o", "a"]
    done = subprocess.run(command, cwd=Path(ds.__file__).parents[1], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "[1.0, 1.0] ['--help', '-o', 'a']\n")


def test_outputs_whose_names_differ_only_in_a_slash_are_both_written(tmp_path):
    ds.jit.save(lambda: {"a/b": ds.ones([1]), "a_b": ds.zeros([1])}, tmp_path / "model")
    assert main(["run", str(tmp_path / "model"), "-o", str(tmp_path / "out.npz")]) == 0
    with np.load(tmp_path / "out.npz") as written:
        assert {name: array.tolist() for name, array in written.items()} == {"output.a_b_2": [1], "output.a_b": [0]}
