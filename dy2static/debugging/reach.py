"""Which objects and which code the debugging tools look into."""

from __future__ import annotations

import argparse
import collections
import dis
import functools
import inspect
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

from dy2static.ir.errors import is_library_module

from ..jit.modules import is_torch_module
from ..nn.layer import Layer
from ..runtime.objects.opacity import hidden_base

_FOREIGN = {*sys.stdlib_module_names, "numpy", "scipy", "cupy", "cupyx", "torch"} - {"__main__"}
_FOREIGN_RECORDS = (SimpleNamespace, argparse.Namespace, collections.UserDict, collections.UserList)
# The parts of PyTorch whose objects hold the user's state. The rest is machinery, and leads to all of it.
_TORCH_RECORDS = tuple(f"torch.{name}" for name in ("nn.", "optim.", "distributions.", "amp.", "ao.", "utils.data."))
_MACHINERY = tuple(
    f"dy2static.{name}" for name in ("ir.", "executor.", "runtime.", "export.", "jit.program_cache", "jit.skeletons")
)


def has_torch() -> bool:
    """If not, the module `pytorch` must not be imported."""
    return sys.modules.get("torch") is not None


def is_torch_generator(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Generator", ()))


def is_own_code(module: str, packages: Collection[str]) -> bool:
    """The globals of an installed library are not followed, unless it is one of `packages`."""
    return _is_users(module) and (package_of(module) in packages or not _is_installed(module))


def _is_installed(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__"))
    return "site-packages" in file or "dist-packages" in file or _has_install_record(package_of(module), file)


@functools.cache
def _has_install_record(package: str, file: str) -> bool:
    """As it has after `pip install --target`."""
    homes = (folder.parent for folder in Path(file).parents if folder.name == package)
    return any(any(home.glob(f"{package}-*.dist-info")) for home in homes)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def cannot_be_undone(value: object) -> bool:
    """Whether a call may change it in a way that no attribute shows."""
    if isinstance(value, Iterator):
        return True
    return not (callable(value) or is_library_module(type(value).__module__) or hidden_base(value) is None)


def _is_users(module: str) -> bool:
    return not is_library_module(module) and package_of(module) not in _FOREIGN


def has_open_attributes(value: Any) -> bool:
    home = type(value).__module__
    if is_library_module(home):
        return isinstance(value, Layer) or not home.startswith(_MACHINERY)
    is_record = isinstance(value, _FOREIGN_RECORDS) or home.startswith(_TORCH_RECORDS) or is_torch_module(value)
    return (is_record or _is_users(home)) and hidden_base(value) is None


def own_attributes(value: Any) -> dict[str, Any] | None:
    own = inspect.getattr_static(value, "__dict__", None) and object.__getattribute__(value, "__dict__")
    return own if isinstance(own, dict) else None


def names_in(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """Its identifiers, including strings for `getattr`; the globals that it uses; and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    words = [*code.co_names, *(each for each in code.co_consts if isinstance(each, str) and each.isidentifier())]
    global_names = [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    imported = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    found = words, global_names, [*imported, *(name.partition(".")[0] for name in imported)]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for names, more in zip(found, names_in(inner), strict=True):
                names += more
    return found
