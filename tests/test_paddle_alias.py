"""Scripts written for Paddle, run in a process of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNNER = "import sys; from dy2static.paddle_alias import run_script; run_script(sys.argv[1], sys.argv[2:])"


def run(folder, source, *arguments):
    script = folder / "train.py"
    script.write_text(textwrap.dedent(source))
    command = [sys.executable, "-c", RUNNER, str(script), *arguments]
    environment = os.environ | {"DY2STATIC_EXECUTOR": "numpy", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment, timeout=120)


def test_a_script_imports_trains_converts_and_pickles(tmp_path):
    (tmp_path / "blocks.py").write_text("from paddle.nn import *\nclass Block(Linear): pass\n")
    source = """
        import pickle, sys
        import paddle
        import paddle.nn.functional as F
        import paddle.linalg
        from paddle import nn, ParamAttr, tensor
        from paddle.base.param_attr import ParamAttr as Again
        from paddle.nn.initializer import Constant
        from paddle.nn.layer.transformer import MultiHeadAttention
        from paddle.tensor.linalg import matmul
        from blocks import Block
        import dy2static

        class Net(nn.Layer):
            def __init__(self):
                super().__init__()
                self.block = Block(2, 1, weight_attr=ParamAttr(initializer=Constant(1.0)))

            def forward(self, x):
                if paddle.sum(x) > 0:
                    x = paddle.nn.functional.relu(x) * tensor.math.abs(x)
                return F.relu(self.block(paddle.cast(x, paddle.float32))) + paddle.linalg.norm(x * 0)

        @paddle.jit.to_static(full_graph=True)
        def loss(net, x):
            return paddle.mean(net(x))

        if __name__ == "__main__":
            assert paddle.Tensor is dy2static.Tensor and Again is ParamAttr and matmul is paddle.matmul
            assert MultiHeadAttention is paddle.nn.layer.MultiHeadAttention and "einsum" in dir(paddle)
            assert not hasattr(paddle, "audio") and paddle.__version__.startswith("3.3") and paddle.version.major == "3"
            net = pickle.loads(pickle.dumps(Net()))
            optimizer = paddle.optimizer.SGD(0.125, parameters=net.parameters())
            x = paddle.to_tensor([[2.0, -1.0]])
            loss(net, x).backward()
            optimizer.step()
            print(sys.argv[1:], float(loss(net, x)))
            sys.exit(3)
    """
    done = run(tmp_path, source, "--epochs", "a b")
    assert (done.stdout, done.returncode) == ("['--epochs', 'a b'] 1.875\n", 3), done.stderr


@pytest.mark.parametrize(
    ("line", "error", "name"),
    [
        ("import paddle.audio.features", "ModuleNotFoundError", "paddle.audio"),
        ("from paddle.nn import Conv9D", "ImportError", "paddle.nn.Conv9D"),
        ("import paddle; paddle.nn.functional.warp", "AttributeError", "paddle.nn.functional.warp"),
    ],
)
def test_what_we_lack_is_an_error_that_says_so(tmp_path, line, error, name):
    message = run(tmp_path, line).stderr.splitlines()[-1]
    assert message.startswith(f"{error}: dy2static stands in for paddle here, and does not provide `{name}`")
