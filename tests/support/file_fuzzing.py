"""Saved models changed at random, with their checksums made right again."""

import contextlib
import copy
import functools
import io
import json
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np

import dy2static as ds
from dy2static import files
from dy2static.executor import ExecutorError
from dy2static.export import opset
from dy2static.ir import ops, types
from dy2static.ir.builder import Builder
from dy2static.ir.program import FOR, WHILE, Block
from dy2static.nn import functional as F
from dy2static.static import InputSpec

from .saved_files import contents_of, load_description

# A size is either small or past the limits, since one in between may honestly take all the memory there is.
NUMBERS = [0, 1, 2, 3, 4, 5, 9, -1, -2, -5, 2**48 + 1, 2**62, 2**63 - 1, -(2**63), 2**64, "None", "1.5", "nan"]
VALUES = [None, True, -1, 0, 1, 2, 2**70, 0.5, "", "x", "tensor", "items", "buffer", "eval", [], {}, ["tensor", 0]]
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|%\d+|-?\d[\d.e+-]*|\w+|\S')


class Halved(ds.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad[::-1] * ctx.saved_tensor()[0]


def windows(x, n):
    y = ds.concat([x[n:, ::2], x[:2, 1:3]]).T
    y[1, : n + 1] = 3
    first, second = ds.split(ds.tile(y, [2, 1]), [1, 3])
    return first.reshape([-1]), second.expand([2, 3, -1]).cumsum(1), ds.argmax(y, 1), ds.argsort(y), x[x > 0]


def control(x, n):
    rows, total = [], x
    for i in range(n):
        total = ds.concat([total, x[i : i + 1]]) if total.sum() > 0 else total * -2
        rows.append(total.mean(0))
    assert n < 50, f"{n.item()} is too many"
    print(len(rows))
    return {"rows": rows, "joined": ds.stack(rows) if rows else None, "last": Halved.apply(total)}


class Images(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.table = ds.nn.Conv2D(1, 2, 2, padding=1), ds.nn.BatchNorm2D(2), ds.nn.Embedding(5, 4)

    def forward(self, x, n):
        image = (x + self.table(n) + ds.to_tensor([1.0, 2, 3, 4])).reshape([1, 1, -1, 4])
        y = F.max_pool2d(self.norm(self.conv(image)), 2)
        (slope,) = ds.grad((y * y).sum(), x)
        return F.cross_entropy(F.dropout(y.reshape([2, -1])), ds.stack([n, n])), slope @ x.T


@functools.cache
def originals():
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for target in (windows, control, Images()):
            for rows in (None, 3):
                ds.jit.save(target, f"{folder}/model", [InputSpec([rows, 4]), InputSpec([], "int64")])
                description, arrays = contents_of(f"{folder}/model.d2s")
                description["variants"] = [description["variants"][0] | {"modes": ["train", "eval"]}]
                found.append((description, arrays))
    return found


def _mutate_text(text, rng):
    """Mostly a token for another of its kind, so that much of what is made gets past the parser."""
    text = re.sub(r"(?<!Error\"\) checked) at \(.*?\"\)", "", text)  # Only a `raise` keeps its location.
    tokens = list(_TOKEN.finditer(text))
    kinds = [
        r"-?\d[\d.e+-]*",
        r"-?\d[\d.e+-]*",
        r"%\d+",
        r"%\d+",
        r"s\d+",
        r"True|False|None|checked|grad",
        r"\w+",
        r".+",
    ]
    kind = rng.choice(kinds)
    alike = [each for each in tokens if re.fullmatch(kind, each[0])] or tokens
    at = rng.randrange(len(alike))
    choices = [each[0] for each in alike[max(at - 12, 0) : at + 2]] + [""] * (kind != r"%\d+")
    if kind == kinds[0]:
        choices = NUMBERS
    elif alike[at][0] in opset.SIGNATURES:
        choices = [name for name, each in opset.SIGNATURES.items() if each == opset.SIGNATURES[alike[at][0]]]
    return f"{text[: alike[at].start()]}{rng.choice(choices)}{text[alike[at].end() :]}"


def _mutate_fields(description, rng):
    places, pending = [], [description]
    for each in pending:
        keys = list(each) if isinstance(each, dict) else range(len(each)) if isinstance(each, list) else ()
        places += [(each, key) for key in keys]
        pending += [each[key] for key in keys]
    (owner, key), (other, other_key) = rng.choice(places), rng.choice(places)
    owner[key] = copy.deepcopy(rng.choice([*VALUES, other[other_key]]))
    if rng.random() < 0.2:
        del owner[key]


def mutant(rng):
    description, arrays = rng.choice(originals())
    description = copy.deepcopy(description)
    if rng.random() < 0.2:
        _mutate_fields(description, rng)
    else:
        variant = description["variants"][0]
        for _ in range(rng.choice([1, 1, 2, 3])):
            variant["program"] = _mutate_text(variant["program"], rng)
    return json.dumps(description), arrays


def _end_every_loop(program):
    """A file may honestly hold a loop that never ends, so each is given a count of its own."""
    for block in program.blocks:
        for loop in [each for each in block.ops if each.op is FOR]:
            with Builder(Block()).active() as builder:
                loop.inputs[0] = ops.minimum(loop.inputs[0], ops.as_index(5))
            position = block.ops.index(loop)
            block.ops[position:position] = builder.block.ops
        for loop in [each for each in block.ops if each.op is WHILE]:
            body, position = loop.blocks[0], len(loop.blocks[0].params)
            with Builder(block).active():
                loop.inputs.append(ops.as_index(0))
            block.ops.insert(0, block.ops.pop())
            with Builder(body).active():
                count = body.add_param(types.INDEX) + 1
                body.yields[0] = body.yields[0] & (count < 5)
            body.yields.insert(1 + position, count)
            loop.results.insert(position, count.twin())


def exercise(rng, folder: Path, executor: str) -> str:
    """Load a mutant and run it, forward and backward. Returns how far it got; what must not happen raises."""
    try:
        layer = load_description(folder, *mutant(rng))
    except files.FileFormatError:
        return "refused"
    layer._saved.cache.backend, reached = executor, "raised"
    _end_every_loop(layer._saved.archive.variant(layer._saved.archive.training).program)
    for n in (1, rng.choice([0, 2, 3, 7, -1, -9, 2**62])):
        try:
            with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                _call(layer, n, rng.choice([1, 3, 5]))
            reached = "ran"
        except ExecutorError:
            raise
        except (ValueError, IndexError, TypeError, MemoryError, ArithmeticError, ds.ConversionError):
            pass
        except AssertionError as error:
            if not hasattr(error, "__notes__"):  # It is not the program's own.
                raise
    return reached


def _call(layer, n, rows):
    def example(spec):
        shape = [rows if size < 0 else size for size in spec.shape]
        values = np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape) if shape else np.array(n)
        return ds.to_tensor(values.astype(spec.dtype), stop_gradient=spec.dtype.kind != "f")

    result = layer(*(example(spec) if isinstance(spec, InputSpec) else spec for spec in layer.input_spec))
    parts = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else ()
    terms = [part.sum() for part in parts if isinstance(part, ds.Tensor) and not part.stop_gradient]
    if terms:
        sum(terms).backward()
