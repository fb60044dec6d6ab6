"""What each subcommand does."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Sequence

from dy2static.executor import cache
from dy2static.ir import types
from dy2static.ir.labels import printable
from dy2static.ir.program import Var

from .. import jit, paddle_alias
from .. import onnx as onnx_export
from ..autograd import no_grad
from ..export import archive, nesting
from ..export.nesting import Nesting
from ..export.saving import located
from ..tensor import random
from . import arrays
from .doctor import entries, examination


def _loaded(options: Namespace) -> jit.TranslatedLayer:
    return jit.load(options.model).train(options.mode == "train")


def _outline(tree: Nesting, variables: Sequence[Var]) -> str:
    kind, parts = tree[0], [_outline(child, variables) for child in nesting.children(tree)]
    if kind in ("tensor", "number"):
        type_ = types.innermost(variables[tree[1]].type)
        return str(type_) if kind == "tensor" else type(type_.dtype.type().item()).__name__
    if kind == "constant":
        return repr(tree[1])
    if kind == "dict":
        return "{" + ", ".join(f"{key!r}: {part}" for key, part in zip(tree[1], parts, strict=True)) + "}"
    if kind in ("record", "object"):
        return f"{tree[1]}({', '.join(f'{key}={part}' for key, part in zip(tree[2], parts, strict=True))})"
    listed = ", ".join(parts)
    forms = {"tuple": f"({listed})", "list": f"[{listed}]", "items": f"{listed}, ...", "choice": " or ".join(parts)}
    return forms.get(kind, "str")


def show(options: Namespace) -> None:
    layer = _loaded(options)
    contents = layer._saved.archive
    if options.mode is None and isinstance(contents.variants["eval"], str):
        layer.train()
    program = layer.program()
    variant, mode = contents.variant(layer.training), "train" if layer.training else "eval"
    params = program.body.params
    differs = contents.variants["train"] is not contents.variants["eval"]
    lines = [f"{contents.name}, format version {archive.VERSION}" + f", in {mode} mode" * differs, "Arguments:"]
    lines += [f"  {name}: {_outline(tree, params)}" for name, tree in contents.arguments]
    if contents.inputs != [argument.name for argument in contents.arguments]:
        lines += ["Inputs:", *(f"  {name}: {var.type}" for name, var in zip(contents.inputs, params, strict=False))]
    lines += ["Result:", f"  {_outline(variant.result, program.body.yields)}"]
    tensors = layer._tensors()
    changing = {[*contents.inputs, *variant.state][update.target] for update in variant.updates}
    lines.append(f"Tensors ({sum(tensor.size for tensor in set(tensors.values())):,} elements):")
    for name, entry in contents.state.items():
        if not entry.is_random:
            facts = f"{tensors[name].dtype}{tensors[name].shape} {entry.kind}"
            facts = f"the same as {entry.same_as}" if entry.same_as else facts
            lines.append(f"  {name}: {facts}" + ", changed by a call" * (name in changing))
    print(printable("\n".join([*lines, str(program)] if options.program else lines)))


def run(options: Namespace) -> None:
    if options.output and not options.output.endswith((".npy", ".npz")):
        raise ValueError(f"the output must be a .npy or a .npz file, but is {options.output}")
    layer = _loaded(options)
    saved = layer._saved
    saved.cache.backend = options.executor
    inputs = arrays.read_inputs(options.inputs, saved.specs, options.cast)
    if options.seed is not None:
        random.seed(options.seed)
    with no_grad():
        result = layer(*(nesting.build(tree, lambda node: inputs[node[1]]) for _, tree in saved.archive.arguments))
    outputs, variant = arrays.named_outputs(result), saved.archive.variant(layer.training)
    for position in sorted(update.target for update in variant.updates if update.target < len(inputs)):
        outputs[f"updated.{saved.archive.inputs[position]}"] = inputs[position]
    if options.output:
        arrays.write_outputs(options.output, outputs)
    else:
        for name, array in outputs.items():
            print(printable(f"{name}: {array.dtype}{list(array.shape)}\n{array}"))


def _stem(options: Namespace) -> str:
    return located(options.model).removesuffix(archive.SUFFIX)


def onnx(options: Namespace) -> None:
    version = {} if options.opset is None else {"opset_version": options.opset}
    layer = _loaded(options)
    onnx_export.export(layer, options.output or _stem(options), None, training=layer.training, **version)


def c(options: Namespace) -> None:
    jit.export_c(_loaded(options), options.output or f"{_stem(options)}_c", training=options.mode == "train")


def doctor(options: Namespace) -> None:
    report, problems = examination()
    print(printable(report), flush=True)
    if problems:
        raise RuntimeError(f"see the problem under {' and '.join(problems)}")


def clear_cache(options: Namespace) -> None:
    freed = cache.clear()
    print(printable(f"Removed {entries(freed)}, from {freed.directory}"))


def paddle(options: Namespace) -> None:
    if not os.path.isfile(options.script):
        raise ValueError(f"there is no script {options.script}")
    paddle_alias.run_script(options.script, options.arguments)
