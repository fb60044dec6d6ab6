"""Placeholders for Paddle's internals. A file may import them; a test that uses one is noted, and stopped."""

import builtins
import contextlib
import importlib.machinery
import sys
import types

MODULES = """base framework pir pir_utils _C_ops _legacy_C_ops jit.dy2static jit.sot jit.utils jit.translated_layer
    jit.pir_translated_layer utils.gast utils.environments static.amp.fp16_utils common_ops_import"""
MODULES = tuple(f"paddle.{name}." for name in MODULES.split())
ELSEWHERE = ("test_jit_save_load.",)  # A helper from another folder, which loads its data with paddle.base.
used = []


class Used(BaseException):
    """Not an `Exception`, so that `assertRaises` does not take it for the error that it expects."""


def harmless():
    """Internals that only set up Paddle's own machinery, or are other names for public things."""
    import paddle

    meanings = {
        "Executor": paddle.static.Executor,
        "program_guard": paddle.static.program_guard,
        "use_pir_api": lambda: True,
        "_manual_program_seed": lambda seed: None,
        "dygraph.guard": lambda place=None: contextlib.nullcontext(),
        "unique_name.guard": contextlib.nullcontext,
        "test_with_pir_api": lambda test: test,
    }
    public = ("CPUPlace", "CUDAPlace", "ParamAttr", "Tensor", "get_default_dtype", "is_compiled_with_cuda")
    return meanings | {name: getattr(paddle, name) for name in public}


class Placeholder(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        path = f"{self.__name__}.{name}"
        found = [meaning for ending, meaning in harmless().items() if path.endswith(f".{ending}")]
        setattr(self, name, found[0] if found else Placeholder(path))
        return getattr(self, name)

    def _use(self, *args, **kwargs):
        used.append(self.__name__)
        raise Used(self.__name__)

    def __mro_entries__(self, bases):
        return (type("Internal", (), {"__init__": self._use}),)

    __call__ = __iter__ = __contains__ = __getitem__ = __bool__ = __radd__ = __instancecheck__ = _use


class Importer:
    def __init__(self, prefixes):
        self.prefixes = prefixes

    def find_spec(self, name, path, target=None):
        if f"{name}.".startswith(self.prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return Placeholder(spec.name)

    def exec_module(self, module):
        pass


def install():
    sys.meta_path.insert(0, Importer((*MODULES, *ELSEWHERE)))


def install_in_paddle(folder):
    """Only for what the files in `folder` import from internals, and Paddle has since removed."""
    plain = builtins.__import__

    def patching(name, globals=None, locals=None, fromlist=(), level=0):
        module = plain(name, globals, locals, fromlist, level)
        if f"{name}.".startswith(MODULES) and (globals or {}).get("__file__", "").startswith(str(folder)):
            for missing in [each for each in fromlist or () if not hasattr(module, each)]:
                setattr(module, missing, getattr(Placeholder(name), missing))
        return module

    builtins.__import__ = patching
    sys.meta_path.insert(0, Importer(ELSEWHERE))
