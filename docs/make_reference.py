"""Writes reference.md from the `__all__`s and the docstrings: `python docs/make_reference.py`."""

import collections
import enum
import inspect
import re
import sys
from operator import itemgetter
from pathlib import Path
from types import ModuleType

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import dy2static
from dy2static.ndarray.library.densities import CONTINUOUS, DISCRETE
from dy2static.ndarray.library.slopes import SLOPES
from dy2static.ndarray.library.sparse import METHODS, QUERIES
from dy2static.ndarray.registry import FUNCTIONS, ROUTINES, public_name

PAGE = Path(__file__).with_name("reference.md")
# The compiler's own vocabulary, which docs/architecture.md describes.
INTERNAL = ("dy2static.ir.ops", "dy2static.ir.prim")
HEADING = """# API reference

Every public name, with its signature. `make_reference.py` writes this page from the docstrings.
"""
LIBRARY_HEADING = """## Functions that NumPy code may call

See [NumPy code](numpy.md) and [SciPy](scipy.md). A function has derivatives for all its float arguments, or for those
in brackets, unless it is marked as having values only. Values are all that there is of the other ufuncs of
`scipy.special`, and of the other distributions of `scipy.stats`. `A` is a sparse matrix.
"""


def public_modules(module=dy2static):
    """`module`, and each that an `__all__` leads to from it."""
    members = [getattr(module, name) for name in module.__all__]
    inner = [each for each in members if isinstance(each, ModuleType) and each.__name__ not in INTERNAL]
    return [module, *(found for each in sorted(inner, key=lambda one: one.__name__) for found in public_modules(each))]


def public_names(module):
    return sorted(module.__all__, key=lambda name: (name.lower(), name))


def docstring(member):
    """Its own: one that it inherits describes something else."""
    if isinstance(member, np.dtype):
        return "A dtype."
    is_described = callable(member) or isinstance(member, (ModuleType, property))
    return inspect.cleandoc(member.__doc__ or "") if is_described else f"`{member!r}`"


def signature(member, is_method=False):
    if not callable(member) or isinstance(member, enum.EnumType):  # Whose signature is Python's, and varies with it.
        return ""
    try:
        parameters = list(inspect.signature(member).parameters.values())[is_method:]
    except ValueError:  # An exception class.
        return ""
    text = str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))
    return re.sub(r"<[^=]* at 0x[0-9a-f]+>", "...", text)


def item(name, member, indent="", is_method=False):
    text = docstring(member).replace("\n", f"\n{indent}  ")
    entry = f"{indent}- **`{name}`**{f'`{shown}`' if (shown := signature(member, is_method)) else ''}"
    return re.sub(r" +$", "", f"{entry}{': ' if text else ''}{text}", flags=re.MULTILINE)


def members_of(kind):
    """Those that it defines or gets from a base that has no entry. An override needs a docstring to be listed."""
    listed = {id(getattr(module, name)) for module in public_modules() for name in module.__all__}
    bases = [
        base for base in kind.__mro__ if base is kind or (id(base) not in listed and "dy2static" in base.__module__)
    ]
    members = {name: each for base in reversed(bases) for name, each in vars(base).items() if not name.startswith("_")}
    functions = sorted(name for name, each in members.items() if id(each) in listed)
    lines = [
        item(name, getattr(kind, name), "  ", inspect.isfunction(each))
        for name, each in sorted(members.items())
        if name not in functions
        and (inspect.isfunction(each) or isinstance(each, (property, staticmethod, classmethod)))
        and (each.__doc__ or not any(hasattr(base, name) for base in kind.__mro__ if base not in bases))
    ]
    return lines + [f"  - Functions that are also methods: {', '.join(f'`{name}`' for name in functions)}."] * bool(
        functions
    )


def section(module):
    lines = [f"## `{module.__name__}`", "", docstring(module), ""]
    for name in public_names(module):
        member = getattr(module, name)
        if isinstance(member, ModuleType):
            lines.append(f"- **`{name}`**: {docstring(member).splitlines()[0]}")
        else:
            lines += [item(name, member), *(members_of(member) if inspect.isclass(member) else ())]
    return "\n".join(lines) + "\n"


def derivatives_of(name):
    """The arguments that have derivatives, or None if all do that are floats."""
    short = name.rpartition(".")[2]
    slopes = SLOPES.get(short) or SLOPES.get(f"{short}[0]") if name.startswith("special.") else None
    if slopes and not all(slopes.values()):
        return [argument for argument, slope in slopes.items() if slope]
    return ROUTINES.get(name)


def listed(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def numpy_section():
    lines = [LIBRARY_HEADING]
    groups = collections.defaultdict(list)
    for name in FUNCTIONS:
        module, _, short = public_name(name).rpartition(".")
        if "._" not in module and short != "__getattr__":  # Frozen distributions are listed last.
            by = derivatives_of(name)
            groups[module].append((by if by is None else list(by), short))
    groups["scipy.sparse"] += [(None, f"A.{name}") for name in METHODS if name[0] != "_" and name not in QUERIES]
    groups["scipy.sparse"] += [([], f"A.{name}") for name in QUERIES]
    for module, members in sorted(groups.items()):
        entries = [
            f"`{name}`" + (f" ({', '.join(by)})" if by else "")
            for by, name in sorted(members, key=itemgetter(1))
            if by != []
        ]
        without = listed(name for by, name in members if by == [])
        parts = [f"{', '.join(entries)}."] * bool(entries) + [f"*Values only:* {without}."] * bool(without)
        lines.append(f"- **`{module}`**: {' '.join(parts)}")
    known = CONTINUOUS | DISCRETE
    lacking = [name for name, density in known.items() if not all(density.slopes)]
    lines.append(
        f"- **Distributions** with derivatives, frozen or not: {listed([*known, 'multivariate_normal'])}. "
        f"The distribution functions and quantiles of {listed(lacking)} have none for some of their shapes."
    )
    return "\n".join(lines) + "\n"


def reference():
    return "\n".join([HEADING, *map(section, public_modules()), numpy_section()])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
