"""What the hooks of transformers/tape_hooks.py do: each operation on a tracked value becomes a step on the tape."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import itertools
import logging
import math
import operator
import warnings
from collections.abc import Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError, Span

from ...autograd.custom_ops import CustomOp
from ...runtime.objects import prelude
from ...runtime.objects.callees import is_converted_module, is_static_function
from ...runtime.objects.journal import CONTAINERS, class_member
from ...runtime.objects.kinds import is_constant, is_python_class
from ...runtime.objects.purity import owner_of
from ...transformers.syntax import Node
from ...transformers.tape_hooks import HookOperations
from ..parts import Part, State
from ..shortcuts import MISS
from ..skeletons import SUSPENDS, Fallback, Skeleton, function_of, report, users_function
from . import foreign
from .programs import TapedCache
from .shadow import INEXACT, active


def _identities(*functions: object) -> set[int]:
    return set(map(id, functions))


# They hand on the very floats that they are given, or only look at them.
_PASSING = _identities(
    len, isinstance, issubclass, type, id, hash, callable, bool, int, round, range, slice, super, hasattr, any, all,
    next, functools.partial, heapq.heappush, heapq.heappop, heapq.heapify, heapq.heappushpop, heapq.heapreplace,
    bisect.insort, bisect.bisect_left, bisect.bisect_right, bisect.insort_left, collections.defaultdict, print,
    itertools.repeat, warnings.warn, math.floor, math.ceil, math.isnan, math.isinf, math.isfinite, math.isclose,
)  # fmt: skip
# The same, of the items of those arguments.
_ITERATING = {
    **dict.fromkeys(_identities(list, tuple, set, frozenset, sorted, reversed, iter, enumerate), slice(1)),
    **dict.fromkeys(_identities(collections.deque, itertools.islice, itertools.pairwise, itertools.cycle), slice(1)),
    **dict.fromkeys(
        _identities(itertools.combinations, itertools.permutations, dict, collections.OrderedDict), slice(1)
    ),
    **dict.fromkeys(_identities(zip, itertools.chain, itertools.product, itertools.zip_longest), slice(None)),
    **dict.fromkeys(_identities(heapq.nlargest, heapq.nsmallest, filter, functools.reduce), slice(1, 2)),
    id(map): slice(1, None),
}
_CALLING_BACK = _identities(map, filter, functools.reduce)
_GATHERING = ("extend", "extendleft", "update", "union", "intersection", "difference", "symmetric_difference")
_DRAINING = _identities(math.fsum, np.fromiter)
_TEXT = _identities(str, repr, format, ascii)
_HOLDERS = (*CONTAINERS, tuple)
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
    return callee if is_converted else users_function(callee)


def _is_basic(key: object) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(
        each is None or each is Ellipsis or type(each) in (slice, int) or isinstance(each, np.integer) for each in parts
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
        is_tracked = any(map(shadow.tracks, args)) or any(
            map(shadow.tracks, foreign.reachable([callee, args, kwargs]).values())
        )
        if is_tracked:
            if (result := self._compiled(site, callee, args, kwargs)) is not MISS:
                return result
        elif not (shadow.has_escaped and foreign.reads_back(callee, args)):
            return callee(*args, **kwargs)
        return foreign.call_foreign(shadow, callee, args, kwargs, what)

    def _compiled(self, site: int, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, owner = str(getattr(callee, "__name__", "")), owner_of(callee)
        if isinstance(callee, CustomOp) and any(map(active.get().tracks, foreign.reachable(callee.functions).values())):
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
            return self.shown(function(*operands))
        plain = name[1:] if name[0] == "i" and name != "invert" else name
        tried = [(first, name, operands[1:]), (first, plain, operands[1:]), (operands[-1], f"r{plain}", operands[:1])]
        for owner, method_name, others in tried[name == plain : 1 + len(operands)]:
            if method := _method_of(owner, f"__{method_name}__"):
                if (result := self.call(site, method)(*others)) is not NotImplemented:
                    return result
            elif owner is first and isinstance(owner, (np.ndarray, np.generic)):
                break
        return self.step(site, function, operands, {}, f"this `{_SIGNS.get(plain, plain)}`")

    def target(self, site: int, owner: object, is_updated: bool) -> _Target:
        return _Target(self, site, owner, is_updated)

    def item(self, site: int, owner: Any, key: Any) -> Any:
        if method := _method_of(owner, "__getitem__"):
            return self.call(site, method)(key)
        if isinstance(owner, dict) and key not in owner and (missing := _method_of(owner, "__missing__")):
            return self.call(site, missing)(key)
        if issubclass(type(owner), (*_HOLDERS, str)):
            return owner[key]
        if type(owner) is np.ndarray and owner.dtype != object and _is_basic(key):
            found, shadow = owner[key], active.get()
            if isinstance(found, np.inexact):
                shadow.assign(found, shadow.origin_of(owner[(*key, ...) if type(key) is tuple else (key, ...)]))
            return found
        return self.step(site, operator.getitem, (owner, key), {}, "this `[]`")

    def set_item(self, site: int, owner: Any, key: Any, value: Any) -> None:
        if method := _method_of(owner, "__setitem__"):
            self.call(site, method)(key, value)
        elif issubclass(type(owner), _HOLDERS):
            owner[key] = self.iterate(site, value) if type(key) is slice else value
        elif type(owner) is np.ndarray and _is_basic(key) and not any(each is Ellipsis for each in _parts(key)):
            self.step(site, operator.setitem, (owner[(*_parts(key), ...)], ..., value), {}, "this `[]`")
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

    def shown(self, value: Any) -> Any:
        """It has been made into text."""
        active.get().has_escaped = True
        return value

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
            return _Elements(items) if items.ndim == 1 and items.dtype.kind in "fc" else items
        if isinstance(items, (*_HOLDERS, str, range)) or (
            type(items).__module__ in _ITERATORS and not shadow.tracks(items)
        ):
            return items
        if not any(map(shadow.tracks, foreign.reachable([items]).values())):
            return items
        if hasattr(items, "shape") and hasattr(items, "_read"):  # A tensor.
            return [self.item(site, items, i) for i in range(len(items))]
        iterator = foreign.call_foreign(shadow, iter, (items,), {}, "this iteration")
        return iter(lambda: foreign.call_foreign(shadow, next, (iterator,), {}, "this iteration"), MISS)

    def _until(self, kind: type[Exception], items: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from items
        except kind:
            return

    def unpacked(self, site: int, items: Any, pattern: tuple[Any, ...]) -> list[Any]:
        """`pattern` has, for each target, None, "*", or the pattern of a nested one."""
        source = self.iterate(site, items)
        found = list(source if "*" in pattern else itertools.islice(source, len(pattern) + 1))
        for position, inner in enumerate(pattern):
            index = position - len(pattern) if "*" in pattern[:position] else position
            if type(inner) is tuple and -len(found) <= index < len(found):
                found[index] = self.unpacked(site, found[index], inner)
        return found

    def each_unpacked(self, site: int, items: Any, pattern: tuple[Any, ...]) -> Iterator[list[Any]]:
        return (self.unpacked(site, each, pattern) for each in self.iterate(site, items))

    # Calls

    def call(self, site: int, callee: Any) -> Any:
        if is_static_function(callee) and "_differentiated" not in vars(callee):
            return self.call(site, callee.dygraph_function)
        if type(callee) is functools.partial:
            return functools.partial(self.call(site, callee.func), *callee.args, **callee.keywords)
        if target := _steppable(_method_of(callee, "__call__") or callee):
            return functools.partial(self._call_python, site, target)
        if id(callee) in _PASSING or not callable(callee) or _only_holds(callee):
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
        if getattr(callee, "__name__", "") in _GATHERING:
            args = tuple(each if isinstance(each, dict) else self.iterate(site, each) for each in args)
        return callee(*args, **kwargs)

    def _call_other(self, site: int, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (callee is min or callee is max) or id(callee) in _ITERATING:
            given, span = list(args), _ITERATING.get(id(callee), slice(len(args) == 1))
            given[span] = [
                each if hasattr(each, "keys") or callable(each) else self.iterate(site, each) for each in given[span]
            ]
            if id(callee) in _CALLING_BACK and given and given[0] is not None:
                given[0] = self.call(site, given[0])
            return callee(*given, **kwargs)
        if (callee is sum or callee is math.prod) and args:
            is_sum = callee is sum
            start = args[1] if len(args) > 1 else kwargs.get("start", int(not is_sum))
            combine = functools.partial(self.operate, site, "add" if is_sum else "mul")
            return functools.reduce(combine, self.iterate(site, args[0]), start)
        if id(callee) in _DRAINING and args and isinstance(args[0], Iterator):
            args = (list(self.iterate(site, args[0])), *args[1:])
        if id(callee) in _TEXT or isinstance(owner_of(callee), str):
            return self.shown(callee(*args, **kwargs))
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

    def __init__(self, vector: Any) -> None:
        self.vector = vector

    def __len__(self) -> int:
        return len(self.vector)

    def __getitem__(self, position: int) -> Any:
        return active.get().element(self.vector, position)


def _parts(key: object) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_plain(value: object) -> bool:
    """Whether an operator on it computes no float."""
    return (is_constant(value) and not isinstance(value, INEXACT)) or type(value) in _HOLDERS


def _has_own(owner: object, name: str) -> bool:
    try:
        object.__getattribute__(owner, name)
    except AttributeError:
        return False
    return True


def _only_holds(callee: Any) -> bool:
    owner = owner_of(callee)
    if isinstance(callee, type):
        return issubclass(callee, BaseException) or (
            issubclass(callee, tuple) and hasattr(callee, "_fields") and not _steppable(callee.__new__)
        )
    is_builtin = not isinstance(callee, MethodType)
    is_log = isinstance(owner, logging.Logger) or getattr(callee, "__module__", None) == "logging"
    return is_log or (
        is_builtin
        and (
            isinstance(owner, (*_HOLDERS, GeneratorType))
            or getattr(callee, "__name__", "") in ("__init__", "__setattr__")
        )
    )
