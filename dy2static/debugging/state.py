"""Everything that a call can reach, by name, so that its effects can be compared and then undone.

This follows references and the names in code. It is independent of the tracer, which is what it checks.
"""

from __future__ import annotations

import enum
import functools
import heapq
import itertools
import reprlib
import sys
import weakref
from collections.abc import Hashable, Iterable, Mapping
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from dy2static.ir.dispatch import Value
from dy2static.ir.errors import is_library_module
from dy2static.ir.types import Array, DType

from ..core.eager.sharing import Borrowed, kept
from ..core.eager.values import EagerValue
from ..jit.modules import is_torch_module, is_torch_tensor
from ..jit.names import indexed
from ..jit.static_function import StaticFunction
from ..nn.layer import Layer
from ..runtime.objects.journal import CONTAINERS, Attribute, Entry, Location, Variable
from ..runtime.objects.kinds import is_constant, is_python_class
from ..runtime.objects.reads import kind_of
from ..runtime.objects.values import MISSING
from ..tensor.box import Tensor
from .private_copy import PrivateCopy
from .reach import cannot_be_undone, has_open_attributes, is_own_code, names_in, own_attributes, package_of
from .records import Outline, TorchValue
from .snapshot import Snapshot, is_array

if TYPE_CHECKING:
    from .pytorch import Held

_TENSOR_SLOTS = ("_value", "_grad", "_root", "_root_value", "_parent", "_step")
_MANY = 100  # Items. In a container of more, plain data is recorded whole, and not name by name.
_DEEPEST = 20  # Levels that count towards the order of names.
# Wrappers, and the attributes that hold what they wrap.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    StaticFunction: ("dygraph_function",),
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    np.random.Generator: ("bit_generator",),
}


Constant: TypeAlias = complex | str | bytes | range | frozenset[Hashable] | np.generic | DType | enum.Enum | None
Recorded: TypeAlias = Constant | EagerValue | Array | Outline  # An array is a copy.


class State:
    """A walk from `roots`, which gives a name to each value that it reaches.

    With a `private` copy it stops at all that is not part of that. A later walk stops at the same objects.
    """

    def __init__(
        self,
        roots: Mapping[str, Any],
        earlier: State | None = None,
        private: PrivateCopy | None = None,
        packages: Iterable[str] = (),
    ) -> None:
        self.values: dict[str, Any] = {}
        self.tensors: dict[str, Tensor] = {}
        self.versions: dict[str, Value] = {}  # Of the tensors. A write makes a new one.
        self.torch_tensors: dict[str, Held] = {}
        self.aliases: set[str] = set()  # The names of objects that have an earlier one.
        self.streams: list[
            str
        ] = []  # The names of iterators, files, caches and opaque objects, which cannot be put back.
        self.snapshot: Snapshot = Snapshot(earlier.snapshot if earlier else None)
        self._seen: dict[int, tuple[str, Any]] = {}
        self._identifiers: set[str] = set()  # Those in the code met so far. Only they lead into a module or a class.
        self._namespaces: list[tuple[str, ModuleType | type]] = []
        # Installed ones that count as the user's: that of the function, and those of layers.
        self._packages: set[str] = {*packages, *(earlier._packages if earlier else ())}
        self._private = private
        self._outside: dict[int, Any] = dict(earlier._outside) if earlier else {}  # What is not part of that.
        self._modules: Mapping[str, ModuleType] = (
            private.modules if private else earlier._modules if earlier else sys.modules
        )
        self._queue: list[tuple[int, int, tuple[int, ...], str, Any]] = []
        self._order = itertools.count()
        self._lineage: tuple[int, ...] = ()  # The order in which the value at hand was reached, and its owners.
        self._lineages: dict[str, tuple[int, ...]] = {}
        for name, value in roots.items():
            self._reach(name, value)
        while self._queue:
            while self._queue:
                _, _, self._lineage, name, value = heapq.heappop(self._queue)
                self._visit(name, value)
            self._lineage = (next(self._order),)
            for name, namespace in self._namespaces:
                self._follow_identifiers(name, namespace)
        # In the order in which they would be printed.
        self.values = {name: self.values[name] for name in sorted(self.values, key=self._lineages.__getitem__)}

    def _reach(self, name: str, value: Any) -> None:
        """An object's parts are named after its most public name, and of those the nearest."""
        order = next(self._order)
        heapq.heappush(self._queue, (name.count("._"), order, (*self._lineage[:_DEEPEST], order), name, value))

    def _hold(self, name: str | None, location: Location) -> None:
        if location not in self.snapshot.locations:
            value = self.snapshot.hold(location)
            if name is not None:
                self._reach(name, value)

    def _visit(self, name: str, value: Any) -> None:
        if wrapper := next((kind for kind in _WRAPPERS if issubclass(type(value), kind)), None):
            for part in _WRAPPERS[wrapper]:
                self._visit(name, getattr(value, part))
            return
        if type(value) is weakref.ref:
            return self._visit(name, value())
        if self._private and not (self._private.has(value) or is_constant(value) or isinstance(value, tuple)):
            self._outside[id(value)] = value
        known = self._seen.get(id(value))
        if not issubclass(type(value), (FunctionType, ModuleType, type)):
            while name in self.values:  # Two modules or closures may use one name.
                name += "'"
        recorded = self.values.setdefault(name, self.values[known[0]] if known else self._recorded(value))
        self._lineages.setdefault(name, self._lineage)
        is_outside = id(value) in self._outside
        if isinstance(value, Tensor) and not is_outside:
            self.tensors[name], self.versions[name] = value, value._read()
        elif is_torch_tensor(value) and not is_outside:
            self.torch_tensors[name] = self.snapshot.torch_tensor(value)
        if known:
            self.aliases.add(name)
        elif not is_constant(value) or isinstance(value, enum.Enum):
            self._seen[id(value)] = name, value
            if is_outside:
                is_cache = isinstance(value, functools._lru_cache_wrapper)
                self.streams += [name] * (is_cache or cannot_be_undone(value))
            elif not isinstance(recorded, Outline) or (recorded.data is None and type(recorded.detail) is not bytes):
                self._open(name, value)

    def _recorded(self, value: Any) -> Recorded:
        if is_constant(value):
            return value
        # A private copy has to share a lazy tensor, which the call would fill. Recording it raises.
        is_lazy = is_torch_tensor(value) and sys.modules["torch"].nn.parameter.is_lazy(value)
        if id(value) in self._outside and not is_lazy:
            return Outline(kind_of(value))
        if isinstance(value, Tensor):
            return kept(value._read())
        if is_torch_tensor(value):
            return self.snapshot.torch_tensor(value).value
        if is_array(value):
            return self.snapshot.elements(value)
        if (state := self.snapshot.hidden_state(value)) is not None:
            return Outline(kind_of(value), state)
        if type(value) in (list, tuple, dict) and len(value) > _MANY:
            return _outline(value)._replace(data=self.snapshot.data(value))
        return _outline(value)

    def _open(self, name: str, value: Any) -> None:
        if isinstance(value, Layer):
            self._packages.add(package_of(type(value).__module__))
        if isinstance(value, FunctionType):
            self._open_function(name, value)
        elif isinstance(value, (ModuleType, type)):
            for each in value.__mro__ if isinstance(value, type) else [value]:
                home = each.__module__ if isinstance(each, type) else vars(each).get("__name__", "")
                if self._private and not self._private.has(each):
                    self._outside[id(each)] = each
                is_copied = self._modules is not sys.modules and self._modules.get(home) is each
                if id(each) not in self._outside and (is_copied or is_own_code(home, self._packages)):
                    self._namespaces.append((each.__name__, each))
        elif isinstance(value, Tensor):
            for slot in _TENSOR_SLOTS:
                self._hold(f"{name}.grad" if slot == "_grad" else None, Attribute(value, slot))
            if value._root is not None:  # That is where a write to it goes.
                self._hold(None, Attribute(value._root, "_value"))
            if type(whole := value._storage()._value) is Borrowed:
                self.snapshot.elements(whole.memory)
        elif is_torch_tensor(value):
            from . import pytorch

            grad, hooks, _ = pytorch.parts(value)
            self._reach(f"{name}.grad", grad)
            for _, hook in hooks:
                self._reach(f"{name}._hook", hook)
            self._open_object(name, value)
        elif isinstance(value, functools._lru_cache_wrapper):
            self._reach(name, value.__wrapped__)
            self.streams += [] if self.snapshot.keeps_empty(value) else [name]
        elif isinstance(value, np.ndarray):
            if value.dtype.kind == "O":
                self._open_container(f"{name}.flat", tuple(value.flat))
        else:
            if isinstance(value, (tuple, *CONTAINERS)):
                self._open_container(name, value)
            if has_open_attributes(value):
                self._open_object(name, value)
            elif cannot_be_undone(value):
                self.streams.append(name)

    def _open_function(self, name: str, function: FunctionType) -> None:
        code, is_own = function.__code__, is_own_code(function.__globals__.get("__name__", ""), self._packages)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if is_own:
                self._hold(variable, Variable(cell, variable))
            elif callable(held := Variable(cell, variable).get()):  # A decorator's.
                self._reach(name, held)
        if is_own:
            words, global_names, modules = names_in(code)
            self._identifiers.update(words)
            for word in words if "globals" in words else global_names:
                self._hold(word, Entry(function.__globals__, word))
            for word in filter(self._modules.__contains__, modules):
                self._reach(word, self._modules[word])
            self._reach(f"{name}.__defaults__", (function.__defaults__, function.__kwdefaults__))
            self._open_object(name, function)

    def _follow_identifiers(self, name: str, namespace: ModuleType | type) -> None:
        if isinstance(namespace, ModuleType):
            for word in sorted(self._identifiers.intersection(vars(namespace))):
                self._hold(f"{name}.{word}", Entry(vars(namespace), word))
            return
        homes = ((base, base.__module__) for base in namespace.__mro__)
        callers = [base for base, home in homes if is_library_module(home) or package_of(home) == "torch"]
        for word, member in list(vars(namespace).items()):
            is_implicit = word.startswith("__") or any(word in vars(base) for base in callers)
            if word in self._identifiers or (is_implicit and type(member) in (FunctionType, *_WRAPPERS)):
                self._hold(f"{name}.{word}", Attribute(namespace, word))

    def _open_container(self, name: str, container: Iterable[Any]) -> None:
        contents = container if isinstance(container, tuple) else self.snapshot.contents(container)
        for position, key in enumerate(contents):
            if isinstance(contents, (dict, set)) and not is_constant(key) and id(key) not in self._seen:
                self._reach(f"{name}.<{type(key).__name__} at {id(key):#x}>", key)
            if isinstance(contents, dict):
                label = repr(key) if is_constant(key) else self._seen.get(id(key), [f"#{position}"])[0]
                self._reach(f"{name}[{label}]", contents[key])
            elif fields := getattr(type(container), "_fields", None):
                self._reach(f"{name}.{fields[position]}", key)
            elif not isinstance(contents, set):
                self._reach(f"{name}[{position}]", key)

    def _open_object(self, name: str, value: Any) -> None:
        for table in ("_parameters", "_buffers", "_modules") if is_torch_module(value) else ():
            for key, member in vars(value).get(table, {}).items():  # By the names that code has for them.
                self._reach(name + indexed(f".{key}"), member)
        if (own := own_attributes(value)) is not None and own is not value:
            for key, attribute in self.snapshot.contents(own).items():
                if key != "_full_name":  # A layer's is numbered, and a trace uses up numbers too.
                    self._reach(name + indexed(f".{key}"), attribute)
        for base in filter(is_python_class, type(value).__mro__):
            for key, member in vars(base).items():
                if isinstance(member, MemberDescriptorType):
                    self._hold(f"{name}.{key}", Attribute(value, key))
        self._reach(type(value).__name__, type(value))


def _outline(value: Any) -> Outline:
    kind = kind_of(value)
    if isinstance(value, (dict, set)):
        keys = [repr(key) if is_constant(key) else "..." for key in value]
        listed = ", ".join(sorted(keys) if isinstance(value, set) else keys)
        return Outline(f"{kind} of {{{listed if len(listed) < 80 else f'{len(keys)} keys'}}}", listed)
    if isinstance(value, (tuple, *CONTAINERS)):
        return Outline(f"{kind} of length {len(value)}")
    own = own_attributes(value) if has_open_attributes(value) else None
    return Outline(kind, None if own is None else sorted(map(str, own)))


def shown(value: Any) -> str:
    if isinstance(value, (Outline, TorchValue)):
        return value.text
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return f"{'an array' if is_array(value) else 'a tensor'}, {value.dtype}{list(value.shape)}"
    return "not set" if value is MISSING else reprlib.repr(value)
