"""Imports a case's module from its checkout, without the libraries that it needs only to plot, load data or compile."""

import importlib
import importlib.machinery
import sys
import types
from pathlib import Path

# Numba's decorators then do nothing, as when a user replaces them with ours.
ABSENT = ("FMNM.cython", "cv2", "h5py", "matplotlib", "mpl_toolkits", "numba", "pandas", "progressbar", "pytz")
ABSENT += ("sklearn", "statsmodels", "terminaltables")


class Blank(type):
    """Stands for any name in an absent library. It is a class, since code asks `isinstance(x, pd.Series)`."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __call__(cls, *args, **kwargs):
        return args[0] if args and isinstance(args[0], types.FunctionType) else cls

    def __setitem__(cls, key, value):
        pass


class Absent:
    """The import system's finder and loader for those libraries."""

    def find_spec(self, name, path, target=None):
        if name.startswith(ABSENT):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        def define(name):
            setattr(module, name, getattr(Blank(name, (), {}), name))
            return getattr(module, name)

        module.__getattr__ = define


def checkout(folder, case):
    return Path(folder, case.repository.name.replace("/", "+"))


def load(folder, case):
    file = checkout(folder, case) / case.path
    root = file.parent if case.repository.root is None else checkout(folder, case) / case.repository.root
    sys.meta_path.insert(0, Absent())
    sys.path.insert(0, str(root))
    for name in case.repository.bare:
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")))]
    return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
