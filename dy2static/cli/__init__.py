"""The `dy2static` command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from dy2static.executor import EXECUTORS
from dy2static.ir.errors import ConversionError
from dy2static.ir.labels import printable

from ..export.archive import MODES
from . import commands, doctor

__all__ = ["main"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"dy2static: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="dy2static",
        description="Inspect, run and export saved models, run a Paddle script, or check this machine.",
    )
    parser.add_argument("--version", action="version", version=f"dy2static {doctor.versions()}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, summary: str, among: argparse._SubParsersAction[_Parser] = choices) -> _Parser:
        return among.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    def on_model(name: str, summary: str) -> _Parser:
        command = add(name, summary)
        command.add_argument("model", metavar="MODEL.d2s", help="a file that ds.jit.save wrote")
        command.add_argument("--mode", choices=MODES, help="default: eval")
        command.set_defaults(action=getattr(commands, name))
        return command

    show = on_model("show", "describe a model's inputs, outputs and weights")
    show.add_argument("--program", action="store_true", help="also print the program")

    run = on_model("run", "run a model on arrays from .npy or .npz files")
    run.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="FILE.npy for the next input, NAME=FILE.npy, or FILE.npz with an array for each name",
    )
    run.add_argument("-o", "--output", metavar="FILE", help="a .npz, or a .npy for one output; default: print them")
    run.add_argument("--cast", action="store_true", help="convert an input to its dtype even if that changes values")
    run.add_argument("--seed", type=int, help="for a model that draws random numbers")
    run.add_argument("--executor", choices=EXECUTORS, help="default: the fastest that works here")

    onnx = on_model("onnx", "export a model to ONNX")
    onnx.add_argument("-o", "--output", metavar="FILE", help="default: MODEL.onnx")
    onnx.add_argument("--opset", type=int, metavar="N", help="the ONNX opset version")

    c = on_model("c", "export a model as a C library")
    c.add_argument("-o", "--output", metavar="FOLDER", help="default: MODEL_c")

    paddle = add("paddle", "run a Python script in which `import paddle` gives dy2static")
    paddle.add_argument("script", metavar="SCRIPT")
    paddle.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="passed on to the script")
    paddle.set_defaults(action=commands.paddle)

    add("doctor", "show the compiler, CPU, threads, GPU and cache, and test them").set_defaults(action=commands.doctor)
    cache = add("cache", "manage the cache of compiled code").add_subparsers(metavar="ACTION", required=True)
    add("clear", "remove all compiled code from the cache", cache).set_defaults(action=commands.clear_cache)
    return parser


def _one_line(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, ConversionError):
        text = f"{error.problem} {error.fix}"
    else:
        text = vars(error).get("_reason") or str(error) or type(error).__name__
    return printable(" ".join(text.split()))


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    # argparse stops collecting inputs at the first option, but they may follow one.
    if options.command == "run" and not any(each.startswith("-") for each in rest):
        options.inputs = [*options.inputs, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status. A failure is one line on standard error."""
    options = _parse(arguments)
    if options.command == "paddle" and os.path.isfile(options.script):
        options.action(options)  # The script's own errors keep their tracebacks.
        return 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"dy2static: warning: {message}", file=sys.stderr)
            options.action(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if os.environ.get("DY2STATIC_FULL_TRACEBACK"):
            raise
        print(f"dy2static: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0
