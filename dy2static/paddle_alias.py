"""Running a script that was written for Paddle, with `paddle` and its submodules standing for ours."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import os
import re
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

_OURS, _THEIRS = "dy2static", "paddle"
_PADDLE_VERSION = "3.3.0"  # The release whose interface we follow. Scripts test it to choose what to call.

# Paddle gathers these namespaces from submodules, and scripts import from those too. Each stands for the whole.
_GATHERED_FROM = {
    "": """tensor tensor.creation tensor.linalg tensor.logic tensor.manipulation tensor.math tensor.random tensor.search
        tensor.stat framework base.param_attr""",
    "nn": """layer layer.activation layer.common layer.container layer.conv layer.layers layer.loss layer.norm
        layer.pooling layer.rnn layer.transformer""",
    "nn.functional": "activation common conv input loss norm pooling",
    "nn.initializer": "assign constant kaiming normal uniform xavier",
    "optimizer": "adam adamw momentum optimizer rmsprop sgd",
    "io": "dataloader",
    "jit": "api",
    "static": "input",
    "vision.models": "resnet",
}
# From the name of one of Paddle's modules to ours, where they are not spelled alike. None stands for nothing.
_SOURCES: dict[str, str | None] = {
    ".".join(filter(None, (_THEIRS, home, part))): ".".join(filter(None, (_OURS, home)))
    for home, parts in _GATHERED_FROM.items()
    for part in parts.split()
} | {f"{_THEIRS}.base": None, f"{_THEIRS}.version": None}


def _lacking(name: str) -> str:
    return f"dy2static stands in for paddle here, and does not provide `{name}`; docs/reference.md lists what it does"


def _source_of(name: str) -> ModuleType | None:
    """Our module for one of Paddle's."""
    source = _SOURCES.get(name, _OURS + name.removeprefix(_THEIRS))
    if source is None:
        return None
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(_lacking(name), name=name) from None


class _StandIn(ModuleType):
    """One of Paddle's modules. Its classes and functions are ours themselves, so they pickle under our names."""

    def __getattr__(self, name: str) -> Any:
        full_name, source = f"{self.__name__}.{name}", _source_of(self.__name__)
        if name == "__all__":
            return getattr(source, "__all__", [])
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(source, name, None)
        if found is not None and not isinstance(found, ModuleType):
            setattr(self, name, found)
            return found
        try:
            return importlib.import_module(full_name)
        except ModuleNotFoundError as error:
            if error.name != full_name:
                raise
            raise AttributeError(_lacking(full_name), name=name, obj=self) from None

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.__all__})


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] != _THEIRS:
            return None
        _source_of(fullname)
        return importlib.machinery.ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _THEIRS:
            vars(module)["__version__"] = _PADDLE_VERSION
        elif module.__name__ == f"{_THEIRS}.version":
            major, minor, patch = _PADDLE_VERSION.split(".")
            vars(module).update(full_version=_PADDLE_VERSION, major=major, minor=minor, patch=patch, rc="0")


def install() -> None:
    """From now on, `import paddle` in this process gives ours, whether or not Paddle is installed."""
    if _THEIRS in sys.modules and not isinstance(sys.modules[_THEIRS], _StandIn):
        raise RuntimeError("Paddle itself has been imported already, so dy2static cannot stand in for it")
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())


def _reword(error: ImportError) -> None:
    """`from paddle import x` words its own error, and leaves ours out."""
    match = re.match(r"cannot import name '(\w+)'", str(error))
    if match and isinstance(sys.modules.get(error.name or ""), _StandIn):
        error.msg = _lacking(f"{error.name}.{match[1]}")
        error.args = (error.msg,)


def run_script(path: str | os.PathLike[str], arguments: Sequence[str] = ()) -> None:
    """Run a script as `python path arguments...` would, with `paddle` standing for dy2static from now on."""
    script = os.fspath(path)
    install()
    # Neither is put back: the script's threads and exit handlers may still need them.
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        runpy.run_path(script, run_name="__main__")
    except ImportError as error:
        _reword(error)
        raise
