"""What the hooks of transformers/tape_hooks.py do: each operation on a tracked value becomes a step on the tape."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dy2static.ir.errors import ConversionError, Span, is_library_module
from dy2static.ir.types import dtype_kind

from ...autograd.custom_ops import CustomOp
from ...runtime.objects import prelude
from ...runtime.objects.callees import is_converted_module, is_left_alone, is_static_function
from ...runtime.objects.journal import class_member
from ...runtime.objects.kinds import is_constant, is_python_class
from ...runtime.objects.purity import owner_of
from ...transformers.syntax import Node
from ...transformers.tape_hooks import HookOperations
from ..parts import Part, State
from ..shortcuts import MISS
from ..skeletons import SUSPENDS, Fallback, Skeleton, function_of, report, users_function
from . import callees, foreign
from .callees import HOLDERS
from .programs import TapedCache
from .shadow import INEXACT, active

T = TypeVar("T")
Targets: TypeAlias = tuple["Targets | str | None", ...]  # Of an unpacking: see `TapedSkeleton.unpacked`.

_SIGNS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "pow": "**",
    "matmul": "@",
    "getitem": "[]",
    "setitem": "[]",
}


class TapedFallback(Fallback):
    def new_skeleton(self, function: FunctionType) -> Skeleton:
        return TapedSkeleton(self, function)

    def new_part(self, name: str, at: Span) -> Part:
        return _TapedPart(name, at, TapedCache(self.backend, has_fallback=True), self.budget)

    def call_taped(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        holder: Any = prelude.call_method  # Its skeleton only lends its hooks.
        self.budget.spent, hooks = 0, self.skeleton_of(holder)
        assert isinstance(hooks, TapedSkeleton)
        return hooks.call(0, function)(*args, **kwargs)


class _TapedPart(Part):
    def pays(self, program: object) -> bool:
        return True  # Python would only have each operation compiled.


class _Operation(_TapedPart):
    """It cannot be cut, so it is traced as often as it takes, and a refusal holds only for calls like that one."""

    def _may_trace(self, call: object) -> bool:
        return True

    def refuse(self, error: ConversionError) -> None:
        pass

    def _fail(self, failure: object) -> None:
        pass


class _Target:
    """Stands for the owner in `owner[key]` and `owner.name`. For an augmented assignment, what is read is wrapped."""

    def __init__(self, hooks: TapedSkeleton, site: int, owner: object, is_updated: bool) -> None:
        object.__setattr__(self, "state", (hooks, site, owner, is_updated))

    def __getattribute__(self, name: str) -> Any:
        hooks, site, owner, is_updated = object.__getattribute__(self, "state")
        value = hooks.attribute(site, owner, name)
        return _Updated(hooks, site, value) if is_updated else value

    def __setattr__(self, name: str, value: object) -> None:
        hooks, site, owner, _ = object.__getattribute__(self, "state")
        hooks.set_attribute(site, owner, name, value)

    def __getitem__(self, key: object) -> Any:
        hooks, site, owner, is_updated = object.__getattribute__(self, "state")
        value = hooks.item(site, owner, key)
        return _Updated(hooks, site, value) if is_updated else value

    def __setitem__(self, key: object, value: object) -> None:
        hooks, site, owner, _ = object.__getattribute__(self, "state")
        hooks.set_item(site, owner, key, value)


class _Updated:
    def __init__(self, hooks: TapedSkeleton, site: int, value: object) -> None:
        self.update = lambda name, other: hooks.operate(site, name, value, other)


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
):
    setattr(_Updated, f"__i{_name}__", lambda self, other, name=f"i{_name}": self.update(name, other))


class _Ordered:
    def __init__(self, hooks: TapedSkeleton, site: int, value: object) -> None:
        self.value, self.compare = value, functools.partial(hooks.compare, site)

    def __lt__(self, other: object) -> Any:
        return self.compare("lt", self.value, other.value if isinstance(other, _Ordered) else other)

    def __gt__(self, other: object) -> Any:
        theirs = other.value if isinstance(other, _Ordered) else other
        has_own = class_member(type(self.value), "__gt__") is not vars(object)["__gt__"]
        return self.compare("gt", self.value, theirs) if has_own else self.compare("lt", theirs, self.value)


class _Manager:
    def __init__(self, hooks: TapedSkeleton, site: int, manager: Any) -> None:
        self.enter, self.exit = (hooks.call(site, each) for each in (manager.__enter__, manager.__exit__))

    def __enter__(self) -> Any:
        return self.enter()

    def __exit__(self, *error: object) -> Any:
        return self.exit(*error)


def _method_of(owner: object, name: str) -> MethodType | None:
    """If it is written in Python, by the user."""
    member = class_member(type(owner), name)
    return MethodType(member, owner) if isinstance(member, FunctionType) and _steppable(member) else None


def _steppable(callee: Any) -> Any:
    function = function_of(callee)
    is_converted = isinstance(function, FunctionType) and is_converted_module(str(function.__globals__.get("__name__")))
    return callee if is_converted or _is_decorated(function) else users_function(callee)


def _is_decorated(function: Any) -> bool:
    """Whether it is a library's wrapper around a plain function of the user's, as `@np.errstate(...)` makes."""
    if not isinstance(function, FunctionType) or is_left_alone(function):
        return False
    wrapped, is_ours = vars(function).get("__wrapped__"), is_library_module(function.__globals__.get("__name__"))
    is_plain = isinstance(wrapped, FunctionType) and not wrapped.__code__.co_flags & SUSPENDS
    return is_plain and not is_ours and users_function(wrapped) is not None


def _is_basic(key: object) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(
        each is None or each is Ellipsis or type(each) in (slice, int, str) or isinstance(each, np.integer)
        for each in parts
    )


class TapedSkeleton(Skeleton):
    def __init__(self, family: Fallback, function: FunctionType) -> None:
        super().__init__(family, function)
        self._operations: dict[tuple[int, str], _Operation] = {}

    def instrumented(self, node: Node) -> Node:
        return HookOperations(self.number_of).visit(node)

    def step(self, site: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], what: str = "") -> Any:
        """A call of what cannot be cut."""
        shadow = active.get()
        if any(map(shadow.tracks, args)) or foreign.reaches_tracked(shadow, [callee, args, kwargs]):
            if (result := self._compiled(site, callee, args, kwargs)) is not MISS:
                return result
        elif not (shadow.has_escaped and foreign.reads_back(callee, args)):
            return callee(*args, **kwargs)
        return foreign.call_foreign(shadow, callee, args, kwargs, what)

    def _compiled(self, site: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, owner = str(getattr(callee, "__name__", "")), owner_of(callee)
        if isinstance(callee, CustomOp) and foreign.reaches_tracked(active.get(), callee.functions):
            return MISS
        if isinstance(callee, BuiltinFunctionType) and isinstance(owner, (np.ndarray, np.generic, float)):
            callee, args = prelude.call_method, (owner, name, *args)
        if (operation := self._operations.get((site, name))) is None:
            cache = TapedCache(self.family.backend, has_fallback=True)
            operation = self._operations[site, name] = _Operation(name, Span("", 0, name), cache, self.family.budget)
        return operation.run(callee, args, kwargs)

    # Operators

    def operate(self, site: int, name: str, *operands: Any) -> Any:
        function, first = getattr(operator, f"__{name}__"), operands[0]
        if type(first) is list and name == "iadd":
            return function(first, self.iterate(site, operands[1]))
        if not any(isinstance(each, (*INEXACT, np.ndarray)) or not _is_plain(each) for each in operands):
            return function(*operands)
        if isinstance(first, str):
            return function(*self.shown(operands))
        plain = name[1:] if name[0] == "i" and name != "invert" else name
        tried = [(first, name, operands[1:]), (first, plain, operands[1:]), (operands[-1], f"r{plain}", operands[:1])]
        for owner, method_name, others in tried[name == plain : 1 + len(operands)]:
            if method := _method_of(owner, f"__{method_name}__"):
                if (result := self.call(site, method)(*others)) is not NotImplemented:
                    return result
            elif owner is first and isinstance(owner, (np.ndarray, np.generic)):
                break
        return self.step(site, function, operands, {}, f"this `{_SIGNS.get(plain, plain)}`")

    def compare(self, site: int, name: str, left: object, right: object) -> Any:
        """The user's own method may keep something that it computes."""
        if (method := _method_of(left, f"__{name}__")) and (
            found := self.call(site, method)(right)
        ) is not NotImplemented:
            return found
        return getattr(operator, name)(left, right)

    def _with_hooked_key(self, site: int, kwargs: dict[str, Any]) -> dict[str, Any]:
        key = self.call(site, kwargs["key"]) if kwargs.get("key") else lambda item: item

        def hooked(item: object) -> object:
            return _Ordered(self, site, found) if _method_of(found := key(item), "__lt__") else found

        return kwargs | {"key": hooked}

    def target(self, site: int, owner: object, is_updated: bool) -> _Target:
        return _Target(self, site, owner, is_updated)

    def item(self, site: int, owner: Any, key: Any) -> Any:
        if method := _method_of(owner, "__getitem__"):
            return self.call(site, method)(key)
        if isinstance(owner, dict) and key not in owner and (missing := _method_of(owner, "__missing__")):
            return self.call(site, missing)(key)
        if isinstance(owner, collections.defaultdict) and key not in owner and _steppable(owner.default_factory):
            return owner.setdefault(key, self.call(site, owner.default_factory)())
        if isinstance(owner, dict):
            return foreign.looked_up(active.get(), owner, key, functools.partial(operator.getitem, owner, key))
        if issubclass(type(owner), (*HOLDERS, str)):
            return owner[key]
        if type(owner) is np.flatiter and owner.base.ndim:
            return self.item(site, owner.base, _unraveled(owner.base, key))
        if type(owner) is np.ndarray and owner.dtype != object and _is_basic(key):
            found, shadow = owner[key], active.get()
            if isinstance(found, INEXACT):
                shadow.assign(found, shadow.origin_of(owner[(*key, ...) if type(key) is tuple else (key, ...)]))
            return found
        return self.step(site, operator.getitem, (owner, key), {}, "this `[]`")

    def set_item(self, site: int, owner: Any, key: Any, value: Any) -> None:
        if method := _method_of(owner, "__setitem__"):
            self.call(site, method)(key, value)
        elif issubclass(type(owner), HOLDERS):
            owner[key] = self.iterate(site, value) if type(key) is slice else value
        elif type(owner) is np.flatiter and owner.base.ndim and np.size(value) in (1, np.size(owner[key])):
            index = _unraveled(owner.base, key)
            self.set_item(
                site,
                owner.base,
                index,
                self.call(site, np.reshape)(value, np.shape(index[0]) if np.size(value) > 1 else ()),
            )
        elif type(owner) is np.ndarray and owner.dtype != object and _is_basic(key) and ... not in _parts(key):
            view = owner[key if type(key) is str else (*_parts(key), ...)]
            self.step(site, operator.setitem, (view, ..., value), {}, "this `[]`")
        else:
            self.step(site, operator.setitem, (owner, key, value), {}, "this `[]`")

    def attribute(self, site: int, owner: Any, name: str) -> Any:
        member = class_member(type(owner), name)
        if isinstance(member, property) and member.fget:
            return self.call(site, member.fget)(owner)
        is_computed = hasattr(type(member), "__get__") and is_python_class(type(member))
        if is_computed and not is_static_function(member) and name not in getattr(owner, "__dict__", ()):
            return self.step(site, getattr, (owner, name), {}, f"`{name}`")
        if method := _method_of(owner, "__getattribute__"):
            return self.call(site, method)(name)
        if (method := _method_of(owner, "__getattr__")) and not _has_own(owner, name):
            return self.call(site, method)(name)
        value = getattr(owner, name)
        is_view = isinstance(owner, np.ndarray) and not isinstance(value, np.flatiter)
        if active.get().tracks(owner) and not (is_view or callable(value) or _is_plain(value) or value is owner):
            return self.step(site, getattr, (owner, name), {}, f"`{name}`")
        return value

    def set_attribute(self, site: int, owner: Any, name: str, value: Any) -> None:
        member = class_member(type(owner), name)
        if method := _method_of(owner, "__setattr__"):
            self.call(site, method)(name, value)
        elif isinstance(member, property) and member.fset:
            self.call(site, member.fset)(owner, value)
        elif hasattr(type(member), "__set__") and type(member).__name__ != "member_descriptor":
            self.step(site, setattr, (owner, name, value), {}, f"`{name}`")
        else:
            setattr(owner, name, value)

    def manager(self, site: int, manager: object) -> object:
        is_written_in_python = isinstance(class_member(type(manager), "__enter__"), FunctionType)
        is_ours = type(manager).__module__.startswith("dy2static.")
        return _Manager(self, site, manager) if is_written_in_python and not is_ours else manager

    def shown(self, value: T) -> T:
        """It is about to be made into text."""
        shadow = active.get()
        shadow.has_escaped = shadow.has_escaped or foreign.reaches_tracked(shadow, [value])
        return value

    def decorator(self, site: int, decorate: Any) -> Any:
        """A cache that is made during the call keeps tracked results, so it need not be foreign."""

        def decorated(function: Any) -> Any:
            made = decorate(function)
            if type(made) is not functools._lru_cache_wrapper or made.__wrapped__ is not function:
                return made
            shadow, taped = active.get(), self.call(site, function)
            alive = weakref.ref(shadow)

            def compute(*args: Any, **kwargs: Any) -> Any:
                return (taped if active.get(MISS) is alive() else function)(*args, **kwargs)

            made = functools.update_wrapper(functools.lru_cache(**made.cache_parameters())(compute), function)
            shadow.caches.add(made)
            return made

        return decorated

    # Iteration

    def iterate(self, site: int, items: Any) -> Any:
        """Something with the same items, each in its place on the tape."""
        shadow = active.get()
        if method := _method_of(items, "__iter__"):
            items = self.call(site, method)()
        elif not hasattr(type(items), "__iter__") and _method_of(items, "__getitem__"):
            return self._until(IndexError, map(functools.partial(self.item, site, items), itertools.count()))
        if method := _method_of(items, "__next__"):
            return iter(self.call(site, method), MISS)
        if type(items) is np.ndarray and items.dtype != object:
            return _Elements(items) if items.ndim == 1 and dtype_kind(items.dtype) in "fc" else items
        if isinstance(items, (*HOLDERS, str, range)) or (
            type(items).__module__ in _ITERATORS and not shadow.tracks(items)
        ):
            return items
        if not foreign.reaches_tracked(shadow, [items]):
            return items
        if hasattr(items, "shape") and hasattr(items, "_read"):  # A tensor.
            return [self.item(site, items, i) for i in range(len(items))]
        iterator = foreign.call_foreign(shadow, iter, (items,), {}, "this iteration")
        return iter(lambda: foreign.call_foreign(shadow, next, (iterator,), {}, "this iteration"), MISS)

    def _until(self, kind: type[Exception], items: Iterator[T]) -> Iterator[T]:
        try:
            yield from items
        except kind:
            return

    def unpacked(self, site: int, items: Any, pattern: Targets) -> list[Any]:
        """`pattern` has, for each target, None, "*", or the pattern of a nested one."""
        source = self.iterate(site, items)
        found = list(source if "*" in pattern else itertools.islice(source, len(pattern) + 1))
        for position, inner in enumerate(pattern):
            index = position - len(pattern) if "*" in pattern[:position] else position
            if type(inner) is tuple and -len(found) <= index < len(found):
                found[index] = self.unpacked(site, found[index], inner)
        return found

    def each_unpacked(self, site: int, items: Any, pattern: Targets) -> Iterator[list[Any]]:
        return (self.unpacked(site, each, pattern) for each in self.iterate(site, items))

    # Calls

    def call(self, site: int, callee: Any) -> Any:
        if is_static_function(callee) and "_plainly" not in vars(callee):
            return self.call(site, callee.dygraph_function)
        if type(callee) is functools.partial:
            return functools.partial(self.call(site, callee.func), *callee.args, **callee.keywords)
        if target := _steppable(_method_of(callee, "__call__") or callee):
            return functools.partial(self._call_python, site, target)
        if id(callee) in callees.PASSING or not callable(callee) or _only_holds(callee):
            return functools.partial(self._pass, site, callee)
        return functools.partial(self._call_other, site, callee)

    def _call_python(self, site: int, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        family, function = self.family, function_of(target)
        if not function.__code__.co_flags & SUSPENDS and (part := family.part_for(target)).state is State.AWAKE:
            if (result := part.run(target, args, kwargs)) is not MISS:
                return result
            if (error := part.take_refusal()) is not None:
                report(part, error, family.cut(target, error))
        if family.skeleton_of(function).outline is None:
            return self.step(site, target, args, kwargs)
        return family.bound(target)(*args, **kwargs)

    def _pass(self, site: int, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if callee is next and args and (method := _method_of(args[0], "__next__")):
            return next(iter(self.call(site, method), MISS), *args[1:])
        if callee is next and args and active.get().tracks(args[0]):
            return self.step(site, callee, args, kwargs)
        if callee is super and not args:
            raise ConversionError("This `super()` has no class to start from.")
        name, owner = getattr(callee, "__name__", ""), owner_of(callee)
        if callee is print and kwargs.get("file") not in (None, sys.stdout, sys.stderr):
            self.shown(args)
        if isinstance(owner, dict) and name in callees.LOOKING_UP and args:
            return foreign.looked_up(active.get(), owner, args[0], functools.partial(callee, *args, **kwargs))
        if id(callee) in callees.KEEPING_ORDER and kwargs.get("key"):
            kwargs["key"] = self.call(site, kwargs["key"])
        elif id(callee) in callees.KEEPING_ORDER and args and type(args[0]) is list and _computes_order(args[0][:1]):
            return foreign.call_foreign(active.get(), callee, args, kwargs, "")
        if isinstance(owner, list) and name == "sort":
            kwargs = self._with_hooked_key(site, kwargs)
        if name in callees.GATHERING:
            args = tuple(self._items_for(site, owner, each) for each in args)
        return callee(*args, **kwargs)

    def _items_for(self, site: int, taker: object, items: Any) -> Any:
        """For a container or a function to take them. A dict takes each one apart."""
        if hasattr(items, "keys") or callable(items):
            return items
        takes_pairs = isinstance(taker, dict) or taker is dict or taker is collections.OrderedDict
        return self.each_unpacked(site, items, (None, None)) if takes_pairs else self.iterate(site, items)

    def _computed_items(self, site: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For the iterators that compute their items, or take them out of others. `MISS` for any other callee."""
        iterate = functools.partial(self.iterate, site)
        if callee is itertools.accumulate and args:
            function = (args[1] if len(args) > 1 else kwargs.pop("func", None)) or operator.add
            return callee(iterate(args[0]), self.call(site, function), **kwargs)
        if callee is itertools.starmap and len(args) == 2:
            return callee(self.call(site, args[0]), map(iterate, iterate(args[1])))
        if owner_of(callee) is itertools.chain and len(args) == 1:
            return callee(map(iterate, iterate(args[0])))
        if callee is iter and len(args) == 2:
            return callee(self.call(site, args[0]), args[1])
        if callee is np.ndenumerate and len(args) == 1 and type(args[0]) is np.ndarray:
            return ((index, self.item(site, args[0], index)) for index in np.ndindex(args[0].shape))
        return MISS

    def _statistic(self, site: int, callee: Any, items: Any) -> Any:
        shadow, items = active.get(), list(self.iterate(site, items))
        if not all(isinstance(each, (int, float)) for each in items) or not any(map(shadow.tracks, items)):
            return self.step(site, callee, (items,), {})
        result = callee(items) * 1
        shadow.assign(result, shadow.origin_of(self.call(site, callees.DERIVATIVE_FROM[id(callee)])(items)))
        return result

    def _call_other(self, site: int, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (items := self._computed_items(site, callee, args, kwargs)) is not MISS:
            return items
        if id(callee) in callees.DERIVATIVE_FROM and len(args) == 1 and not kwargs:
            return self._statistic(site, callee, args[0])
        if type(callee) is functools._lru_cache_wrapper and callee in (shadow := active.get()).caches:
            is_by_value = foreign.reaches_tracked(shadow, [args, kwargs])
            return foreign.call_foreign(shadow, callee, args, kwargs, "") if is_by_value else callee(*args, **kwargs)
        if (callee is min or callee is max) or id(callee) in callees.ITERATING:
            given, span = list(args), callees.ITERATING.get(id(callee), slice(len(args) == 1))
            given[span] = [self._items_for(site, callee, each) for each in given[span]]
            if id(callee) in callees.CALLING_BACK and given and given[0] is not None:
                given[0] = self.call(site, given[0])
            if id(callee) in callees.SORTING:
                kwargs = self._with_hooked_key(site, kwargs)
            return callee(*given, **kwargs)
        if (callee is sum or callee is math.prod) and args:
            is_sum = callee is sum
            start = args[1] if len(args) > 1 else kwargs.get("start", int(not is_sum))
            combine = functools.partial(self.operate, site, "add" if is_sum else "mul")
            return functools.reduce(combine, self.iterate(site, args[0]), start)
        if id(callee) in callees.DRAINING and args and isinstance(args[0], Iterator):
            args = (list(self.iterate(site, args[0])), *args[1:])
        if id(callee) in callees.TEXT or isinstance(owner_of(callee), str):
            self.shown([args, kwargs])
            return callee(*args, **kwargs)
        if callee is getattr and len(args) > 1 and (len(args) == 2 or hasattr(*args[:2])):
            return self.attribute(site, *args[:2])
        if callee is setattr and len(args) == 3:
            return self.set_attribute(site, *args)
        if isinstance(callee, type) and type(callee).__call__ is type.__call__ and callee.__new__ is object.__new__:  # type: ignore[comparison-overlap]
            initializer = class_member(callee, "__init__")
            if (
                isinstance(initializer, FunctionType)
                and initializer.__code__.co_filename != "<string>"
                and _steppable(initializer)
            ):
                made: object = object.__new__(callee)
                self.call(site, initializer)(made, *args, **kwargs)
                return made
        return self.step(site, callee, args, kwargs)


_ITERATORS = ("builtins", "itertools", "collections", "_collections")


class _Elements:
    """Those of a vector. It may become tracked while they are being read."""

    def __init__(self, vector: np.ndarray) -> None:
        self.vector = vector

    def __len__(self) -> int:
        return len(self.vector)

    def __getitem__(self, position: int) -> Any:
        return active.get().element(self.vector, position)


def _unraveled(array: np.ndarray, key: Any) -> tuple[Any, ...]:
    """The index into the array that `array.flat[key]` stands for."""
    return np.unravel_index(np.arange(array.size).flat[key], array.shape)


def _parts(key: object) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_plain(value: object) -> bool:
    """Whether an operator on it computes no float."""
    return (is_constant(value) and not isinstance(value, INEXACT)) or type(value) in HOLDERS


def _computes_order(items: Sequence[object]) -> bool:
    """Whether an item's `__lt__` uses a method or a property, which may keep what it computes."""
    orders = [(type(each), method) for each in items if (method := _method_of(each, "__lt__"))]
    members = (class_member(kind, name) for kind, method in orders for name in method.__code__.co_names)
    return any(isinstance(each, (FunctionType, property, functools.cached_property)) for each in members)


def _has_own(owner: object, name: str) -> bool:
    try:
        object.__getattribute__(owner, name)
    except AttributeError:
        return False
    return True


def _only_holds(callee: Any) -> bool:
    if not isinstance(callee, type):
        return callees.only_holds(callee)
    is_record = issubclass(callee, tuple) and hasattr(callee, "_fields")
    return issubclass(callee, BaseException) or (is_record and not _steppable(callee.__new__))
