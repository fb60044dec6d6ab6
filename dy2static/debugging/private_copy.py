"""A copy of all that a call can reach, code included, so that no other thread sees the call or is seen by it."""

from __future__ import annotations

import abc
import array
import builtins
import collections
import contextlib
import copy
import functools
import inspect
import io
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from dy2static.ir.types import Array

from ..core.eager.sharing import Borrowed
from ..core.eager.tape import Node
from ..core.eager.values import EagerValue
from ..core.structures import Invocation
from ..jit.modules import is_torch_module, is_torch_tensor
from ..jit.program_cache import ProgramCache
from ..jit.skeletons import Fallback
from ..jit.static_function import StaticFunction
from ..nn.layer import Layer
from ..runtime.capture.driver import tracing_lock
from ..runtime.objects.journal import CONTAINERS, Attribute, Contents, Variable, class_member, plain_copy
from ..runtime.objects.kinds import is_constant, is_python_class
from ..runtime.objects.opacity import CLOSED_PACKAGES, home_of
from ..runtime.objects.values import MISSING
from ..tensor import random as tensor_random
from ..tensor.box import Tensor
from .private_arrays import PrivateArrays
from .reach import has_open_attributes, is_own_code, is_torch_generator, names_in, own_attributes, package_of
from .snapshot import is_array, is_frozen

if TYPE_CHECKING:
    from .pytorch import Copies

# The generators that all threads share. A method stands for its object.
GENERATORS: dict[str, Any] = {
    "ds.get_rng_state()": (tensor_random._key, tensor_random._counter),
    "np.random": np.random.random,
    "random": random.random,
}
_DRAWING = ("numpy.random", "random")  # The modules that lead to those.
_SELF_COPYING = (np.random.RandomState, np.random.BitGenerator, random.Random, bytearray, array.array)
_BOUND = (StaticFunction, Layer, MethodType, functools.partial, weakref.ref)
_PLAIN_BASES = (
    object,
    type,
    tuple,
    SimpleNamespace,
    Generic,
    collections.OrderedDict,
    collections.defaultdict,
    *CONTAINERS,
)
_CLOSED = (*CLOSED_PACKAGES, "enum")
_NODE_PARTS = ("inputs", "hooks", "receive", "arguments", "context", "replay")  # The rest never change.
_NOT_INHERITED = ("__dict__", "__weakref__", "_abc_impl", "__init_subclass__", "__del__")


class PrivateCopy:
    """`call` is the given one on the copy, and `generators` are the copies of `GENERATORS`.

    If this thread `is_alone`, what could not be copied counts as part of the copy, and so is put back.
    """

    def __init__(self, call: Invocation, packages: Iterable[str], is_alone: bool) -> None:
        # The first walk finds out which arrays overlap, and which names the code has.
        survey = _Copier(set(packages), set(), None)
        survey.finished((tuple(call), GENERATORS))
        self._copier = _Copier(survey.packages, survey.identifiers, PrivateArrays(survey.arrays))
        parts, self.generators = self._copier.finished((tuple(call), GENERATORS))
        self.call, self.modules = Invocation(*parts), self._copier.modules
        self.sets_default_dtype = "set_default_dtype" in survey.identifiers
        self._own = {id(twin) for original, twin in self._copier.twins.values() if twin is not original}
        self._own |= self._copier.frozen
        self.is_alone, self.reaches_torch = is_alone, survey.reaches_torch

    def has(self, value: object) -> bool:
        return self.is_alone or id(value) in self._own

    def adopt(self, shared: Iterable[object]) -> None:
        """These have no copies, but are to be put back all the same."""
        self._own.update(map(id, shared))

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Meanwhile, this thread draws tensors from the copy of the generator."""
        kind, thread = type(tensor_random._key), threading.get_ident()
        shared, twins = class_member(kind, "_value"), self._copier.twins

        def holder(part: object) -> object:
            return twins[id(part)][1] if id(part) in twins and threading.get_ident() == thread else part

        diverted = property(
            lambda part: shared.__get__(holder(part)), lambda part, new: shared.__set__(holder(part), new)
        )
        Attribute(kind, "_value").set(diverted)
        try:
            yield
        finally:
            Attribute(kind, "_value").set(shared)


class _Copier:
    """An object is made empty and filled later, so that cycles and long chains need no recursion."""

    def __init__(self, packages: set[str], identifiers: set[str], memory: PrivateArrays | None) -> None:
        self.packages, self.identifiers, self._memory = packages, identifiers, memory
        self.twins: dict[int, tuple[Any, Any]] = {}
        for part in (tensor_random._key, tensor_random._counter):
            self.twins[id(part)] = part, Tensor._of(part._read())
        self.modules: dict[str, ModuleType] = {}
        self.arrays: list[Array] = []
        self.frozen: set[int] = set()  # The arrays that nothing can write to, and that are not copied.
        self.reaches_torch = False
        self._torch_copies: Copies | None = None
        self._pending: list[Callable[[], object]] = []
        self._last: list[Callable[[], object]] = []  # These hash what the others have filled.
        self._namespaces: dict[int, tuple[dict[str, Any], ModuleType, set[str]]] = {}
        self._opened: list[dict[str, Any]] = []  # Those of the modules that code has as objects.
        self._builtins = vars(builtins) | {"__import__": self._import}

    def finished(self, value: Any) -> Any:
        twin = self(value)
        while self._pending:
            while self._pending:
                self._pending.pop()()
            for names in list(self._opened):
                self._copy_names(names, self.identifiers)
        for fill in self._last:
            fill()
        return twin

    def __call__(self, value: Any) -> Any:
        if is_constant(value):
            return value
        if id(value) not in self.twins:
            twin = self._made(value)
            self.twins.setdefault(id(value), (value, twin))
        return self.twins[id(value)][1]

    def _made(self, value: Any) -> Any:
        kind = type(value)
        self.reaches_torch |= _is_torchs(value)
        if is_torch_tensor(value) or is_torch_generator(value):
            return self._of_torch(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind is ModuleType:
            return self._module(value)
        if kind is FunctionType:
            return self._function(value)
        if is_array(value):
            return self._array(value)
        if issubclass(kind, tuple):
            return self._tuple(value)
        if issubclass(kind, EagerValue):
            return self._value(value)
        if (twin := self._wrapper(value)) is not MISSING:
            return twin
        if (issubclass(kind, (io.StringIO, io.BytesIO)) and value.closed) or issubclass(kind, random.SystemRandom):
            return value
        if issubclass(kind, _SELF_COPYING) or kind in (io.StringIO, io.BytesIO):
            return copy.deepcopy(value)
        is_open = (issubclass(kind, CONTAINERS) or has_open_attributes(value)) and _is_all_python(kind)
        return self._object(value) if is_open and class_member(self(kind), "__del__") is MISSING else value

    # Data

    def _array(self, value: Array) -> Array:
        if is_frozen(value):
            self.frozen.add(id(value))
            return value
        self.arrays.append(value)
        if self._memory is None and value.dtype.kind != "O":
            return value
        twin = self._memory.copy(value) if self._memory else value.copy()
        if value.dtype.kind == "O" and value.flags.writeable:
            self._pending.append(lambda: [twin.__setitem__(at, self(item)) for at, item in np.ndenumerate(value)])
        self._pending.append(lambda: self._copy_attributes(value, twin))
        return twin

    def _of_torch(self, value: Any) -> Any:
        from . import pytorch

        if is_torch_generator(value):
            is_default = any(value is each for each in pytorch.default_generators().values())
            return value if is_default else value.clone_state()
        lent, parts = pytorch.lent_array(value), pytorch.parts(value)
        lent = None if lent is None else self._array(lent)
        self._pending.append(lambda: self(parts))
        if self._memory is None:
            return value
        copies = self._torch_copies = self._torch_copies or pytorch.Copies()
        self._last.append(lambda: copies.fill(value, self(parts)))
        return copies.of(value, lent)

    def _tuple(self, value: tuple[Any, ...]) -> tuple[Any, ...]:
        kind, items = self(type(value)), [self(item) for item in value]
        is_same = kind is type(value) and all(a is b for a, b in zip(items, value, strict=True))
        if is_same:
            return value
        return tuple.__new__(kind, items) if not hasattr(kind, "n_fields") else type(value)(items)  # One from C.

    def _value(self, value: EagerValue) -> EagerValue:
        """Unless it is borrowed, its array never changes."""
        if type(value) is Borrowed:
            return Borrowed(self(value.memory), self(value.origin), value.steps)
        return value if value.origin is None else EagerValue(value.array, self(value.origin))

    def _object(self, value: Any) -> Any:
        if isinstance(value, Layer):
            self.packages.add(package_of(type(value).__module__))
        base: Any = next(each for each in type(value).__mro__ if not is_python_class(each))
        twin = base.__new__(self(type(value)))
        if isinstance(value, collections.deque):
            collections.deque.__init__(twin, (), value.maxlen)
        if isinstance(value, CONTAINERS):
            self._pending.append(lambda: self._copy_contents(value, twin))
        self._pending.append(lambda: self._copy_attributes(value, twin))
        return twin

    def _copy_contents(self, value: Any, twin: Any) -> None:
        contents = plain_copy(value)
        keys = list(map(self, contents))
        items = list(map(self, contents.values())) if isinstance(contents, dict) else None

        def fill() -> None:
            own = [
                id(self.twins[key][1]) if type(key) is int and key in self.twins else key for key in keys
            ]  # An `id`.
            Contents(twin).set(own if items is None else dict(zip(own, items, strict=True)))

        if isinstance(contents, list):
            Contents(twin).set(keys)
        else:
            self._last.append(fill)

    def _copy_attributes(self, value: Any, twin: Any) -> None:
        def copied(name: str, part: Any) -> Any:
            if isinstance(value, Node) and name == "arguments" and isinstance(part, dict):
                return {key: each if is_array(each) else self(each) for key, each in part.items()}
            return part if isinstance(value, Node) and name not in _NODE_PARTS else self(part)

        if (own := own_attributes(value)) is value:
            object.__setattr__(twin, "__dict__", twin)
        elif own is not None:
            vars(twin).update({name: copied(name, part) for name, part in own.copy().items()})
        for base in type(value).__mro__:
            if is_python_class(base) or base is collections.defaultdict:
                for name, member in list(vars(base).items()):
                    if isinstance(member, MemberDescriptorType):
                        Attribute(twin, name).set(copied(name, Attribute(value, name).get()))

    # Code

    def _wrapper(self, value: Any) -> Any:
        """MISSING if it is none."""
        kind = type(value)
        twin: Any
        if kind in (MethodType, BuiltinFunctionType) or value is np.random.seed:
            owner = vars(np.random.mtrand)["_rand"] if value is np.random.seed else value.__self__
            if isinstance(owner, ModuleType) or ((twin := self(owner)) is owner and kind is not MethodType):
                return value
            return MethodType(self(value.__func__), twin) if kind is MethodType else getattr(twin, value.__name__)
        if kind is functools.partial:
            keywords = {name: self(each) for name, each in value.keywords.items()}
            twin = functools.partial(self(value.func), *self(value.args), **keywords)
            self.twins[id(value.keywords)] = value.keywords, twin.keywords
            return twin
        if kind is property:
            return property(self(value.fget), self(value.fset), self(value.fdel))
        if kind in (staticmethod, classmethod):
            return kind(self(value.__func__))
        if kind is functools.cached_property:
            twin = copy.copy(value)
            twin.func = self(value.func)
            return twin
        if kind is functools._lru_cache_wrapper and not value.cache_info().currsize:
            return functools.lru_cache(**value.cache_parameters())(self(value.__wrapped__))
        if kind is weakref.ref and (referent := value()) is not None:
            return weakref.ref(self(referent))
        if kind is np.random.Generator:
            return kind(self(value.bit_generator))
        if kind is CellType:
            twin = CellType()
            if (held := Variable(value).get()) is not MISSING:
                self._pending.append(lambda: Variable(twin).set(self(held)))
            return twin
        if isinstance(value, Fallback):
            return value.like(copied=self)
        return _without_programs(value) if kind is ProgramCache else MISSING

    def _function(self, function: FunctionType) -> FunctionType:
        names = function.__globals__
        if self._is_own(names.get("__name__", "")):
            words, global_names, modules = names_in(function.__code__)
            self.identifiers.update(words)
            imported = [sys.modules[name] for name in modules if name in sys.modules]
            self._pending.append(
                lambda: self._copy_names(function.__globals__, words if "globals" in words else global_names)
            )
            self._pending.append(lambda: list(map(self, imported)))
            names = vars(self._namespace(names))
        elif not self._wraps_ours(function, set()):
            return function
        twin = FunctionType(function.__code__, names, function.__name__, None, self(function.__closure__))
        for name in functools.WRAPPER_ASSIGNMENTS:
            with contextlib.suppress(NameError):  # An annotation may be lazy.
                setattr(twin, name, getattr(function, name))

        def fill() -> None:
            twin.__defaults__, twin.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
            self._copy_attributes(function, twin)

        self._pending.append(fill)
        return twin

    def _wraps_ours(self, function: FunctionType, seen: set[FunctionType]) -> bool:
        """Whether a library has made it from something of the user's, as a decorator does."""
        seen.add(function)
        for held in (Variable(cell).get() for cell in function.__closure__ or ()):
            if type(held) is FunctionType:
                if self._is_own(held.__globals__.get("__name__", "")) or (
                    held not in seen and self._wraps_ours(held, seen)
                ):
                    return True
            elif _is_followed(held) or self._is_own(type(held).__module__):
                return True
        return False

    def _class(self, kind: type) -> type:
        """One whose objects are not copied is kept, so that they are still its instances."""
        make: Any = (
            abc.ABCMeta.__new__ if isinstance(kind, abc.ABCMeta) else type.__new__
        )  # A metaclass may register it.
        if issubclass(kind, Layer):
            self.packages.add(package_of(kind.__module__))
        if not (_is_all_python(kind) and self._is_own(kind.__module__)):
            return kind
        members = {name: member for name, member in vars(kind).copy().items() if name not in _NOT_INHERITED}
        first = {name: members[name] for name in ("__module__", "__slots__", "__orig_bases__") if name in members}
        try:
            twin: type = make(
                type(kind), kind.__name__, self(kind.__bases__), first | {"__qualname__": kind.__qualname__}
            )
        except TypeError:  # A library's base class wants more.
            return kind

        def fill() -> None:
            for name, member in members.items():
                if name not in first and not isinstance(member, (MemberDescriptorType, GetSetDescriptorType)):
                    is_note = name.startswith("__") and isinstance(member, dict)  # Such as its annotations.
                    Attribute(twin, name).set(member if is_note else self(member))

        self._pending.append(fill)
        return twin

    def _module(self, module: ModuleType) -> ModuleType:
        name = vars(module).get("__name__", "")
        if not (self._is_own(name) or name in _DRAWING or (name == "numpy" and "random" in self.identifiers)):
            return module
        self._opened.append(vars(module))
        self._pending.append(lambda: self._copy_names(vars(module), self.identifiers))
        self.modules[name] = self._namespace(vars(module))
        return self.modules[name]

    def _namespace(self, names: dict[str, Any]) -> ModuleType:
        """At first it holds the originals. Only what the code names is copied."""
        if id(names) not in self._namespaces:
            twin = ModuleType("")
            vars(twin).update(names.copy(), __builtins__=self._builtins)
            self._namespaces[id(names)] = names, twin, {"__builtins__"}
        return self._namespaces[id(names)][1]

    def _copy_names(self, names: dict[str, Any], wanted: Iterable[str]) -> None:
        _, twin, done = self._namespaces[id(names)]
        for name in (vars(twin).keys() & wanted) - done:
            done.add(name)
            vars(twin)[name] = self(vars(twin)[name])

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        module = builtins.__import__(*args, **kwargs)
        return self.twins.get(id(module), (None, module))[1]

    def _is_own(self, module: str) -> bool:
        return is_own_code(module, self.packages)


def _is_torchs(value: Any) -> bool:
    if issubclass(type(value), ModuleType):
        return package_of(vars(value).get("__name__")) == "torch"
    is_code = type(value) in (FunctionType, BuiltinFunctionType) or issubclass(type(value), type)
    return package_of((value if is_code else type(value)).__module__) == "torch" or is_torch_module(value)


def _is_followed(value: object) -> bool:
    """Whether it leads to the user's state, though its class is a library's."""
    return isinstance(value, _BOUND) or _is_container_method(value) or is_torch_module(value) or is_torch_tensor(value)


def _is_container_method(value: object) -> bool:
    return isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, CONTAINERS)


def _is_all_python(kind: type) -> bool:
    """Whether its objects can be made again from their attributes and items."""
    return all(base in _PLAIN_BASES or _is_open_class(base) for base in (*kind.__mro__, *inspect.getmro(type(kind))))


def _is_open_class(kind: type) -> bool:
    """pybind11 makes classes whose flags say that they are written in Python."""
    slots = (member for member in vars(kind).copy().values() if type(member) is WrapperDescriptorType)
    return (
        is_python_class(kind) and home_of(kind) not in _CLOSED and all(each.__objclass__ is not kind for each in slots)
    )


def _without_programs(cache: ProgramCache) -> ProgramCache:
    """Their guards would read the originals. What the cache has learnt, such as which sizes vary, is kept."""
    twin = ProgramCache(cache.backend)
    twin.policy = cache.policy
    twin.recompilations.extend(cache.recompilations)
    with tracing_lock:
        for name, part in vars(cache.history).items():
            is_table = isinstance(part, dict)
            setattr(
                twin.history,
                name,
                {key: copy.copy(each) for key, each in part.items()} if is_table else copy.copy(part),
            )
    return twin
