"""A call that no program can make. Whatever it makes or changes may depend on any tracked value that it can reach."""

from __future__ import annotations

import gc
import numbers
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dy2static.ir.errors import is_library_module
from dy2static.ir.types import dtype_kind

from ...core.box import eager_value
from ...core.eager import cuts
from ...core.eager.sharing import Borrowed
from ...core.eager.tape import Leaf, Origin
from ...core.eager.values import EagerValue
from ...core.structures import flattened
from ...runtime.objects.journal import CONTAINERS
from ...runtime.objects.kinds import is_constant, is_python_class, same_array
from ...runtime.objects.opacity import is_opaque
from ...runtime.objects.purity import description, is_pure, owner_of, package_of
from ...runtime.objects.reach import Reach
from ...tensor.box import Tensor
from ..skeletons import LIBRARIES, Skeleton
from .shadow import INEXACT, Shadow, float_parts, operands_of, root_of

_FIX = """Give it a derivative:
    @ds.autograd.custom_op
    def op(x): ...  # The call, and whatever it needs as arguments.
    @op.vjp
    def op_vjp(grad, x): ...  # `grad` times its Jacobian."""
_READERS = re.compile(r"load|read|recv|fetch|unpack|parse|decode|eval|from_?(file|txt|string|buffer|hex|bytes)")
_PARSERS = (float, complex, np.float64, np.float32, np.array, np.asarray)


def reachable(roots: Iterable[object]) -> dict[int, Any]:
    """By identity. Of a module's or a class's contents it has only the user's, and of those what some code names."""
    found: dict[int, Any] = {}
    pending, names, spaces = list(roots), set[str](), dict[int, Mapping[str, Any]]()
    while pending:
        while pending:
            value = pending.pop()
            if id(value) in found or (is_constant(value) and not isinstance(value, (*INEXACT, frozenset))):
                continue
            found[id(value)] = value
            if isinstance(value, FunctionType):
                pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
                if _is_users(value.__globals__.get("__name__")):
                    names |= _names_in(value.__code__)
                    spaces[id(value.__globals__)] = value.__globals__
            elif isinstance(value, ModuleType):
                spaces |= {id(value): vars(value)} if _is_users(value.__name__) else {}
            elif isinstance(value, type):
                pending += [*vars(value).values(), *value.__bases__] if _is_users(value.__module__) else []
            elif isinstance(value, np.ndarray):
                pending += list(value.flat) if value.dtype == object else []
            elif isinstance(value, (np.flatiter, np.nditer)):  # The collector does not see into these.
                pending += operands_of(value) if isinstance(value, np.nditer) else [value.base]
            elif not isinstance(value, (Tensor, FrameType, Skeleton)) and not _is_ours_inside(value):
                pending += [*gc.get_referents(value), owner_of(value) if type(value) is type(len) else None]
        pending = [each for space in spaces.values() for name in names if id(each := space.get(name)) not in found]
        pending = [each for each in pending if isinstance(each, INEXACT) or not is_constant(each)]
    return found


def reaches_tracked(shadow: Shadow, roots: Iterable[object]) -> bool:
    return any(map(shadow.tracks, reachable(roots).values()))


def _is_users(module: object) -> bool:
    return module == "__main__" or not (is_library_module(module) or str(module).partition(".")[0] in LIBRARIES)


def _is_ours_inside(value: object) -> bool:
    """Such as a cache of programs, which holds constants but nothing that a function computes with."""
    return type(value).__module__.startswith(("dy2static.jit.program_cache", "dy2static.jit.skeletons", "dy2static.ir"))


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def reads_back(callee: Any, args: Sequence[Any]) -> bool:
    """Whether it may make numbers of text, or of a file."""
    is_parser = any(callee is each for each in _PARSERS) and any(
        isinstance(each, (str, bytes)) for each in flattened(args[:1])
    )
    return is_parser or bool(_READERS.search(str(getattr(callee, "__name__", ""))))


def call_foreign(
    shadow: Shadow, callee: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], what: str
) -> Any:
    given = [owner_of(callee), *args, *kwargs.values()]
    before = reachable([callee, *given])
    arrays = [each for each in before.values() if _holds_floats(each) and each.flags.writeable]
    copies, tensors = [each.copy() for each in arrays], [each for each in before.values() if isinstance(each, Tensor)]
    values = list(map(eager_value, tensors))
    error = cuts.refusal(what or description(callee).removeprefix("The call to "), _FIX)
    origin, result = shadow.barrier(error), None
    if _acts_out_of_sight(callee, before.values()):
        shadow.spoiled = shadow.spoiled or error
    try:
        result = _marked(shadow, callee(*args, **kwargs), origin, given)
    finally:
        shadow.has_escaped |= not is_pure(callee) or any(isinstance(each, (str, bytes)) for each in flattened([result]))
        # Code that we know nothing of may have written just what an array held already.
        outputs = [
            kwargs.get("out"),
            kwargs.get("output"),
            *(() if package_of(callee) in LIBRARIES and package_of(callee) != "ctypes" else given),
            *(each for own in (callee, *given) if isinstance(own, FunctionType) for each in Reach(own, ()).written),
        ]
        for array, copy in zip(arrays, copies, strict=True):
            if not same_array(array, copy) or (any(array is each for each in outputs) and not shadow.tracks(array)):
                shadow.assign(array, origin)
        for tensor, value in zip(tensors, values, strict=True):
            if eager_value(tensor) is value:
                continue
            _mark_tensor(tensor, origin)
            if tensor._is_tracked_leaf() and any(
                each is not tensor and shadow.tracks(each) for each in before.values()
            ):
                shadow.spoiled = shadow.spoiled or error  # A parameter must keep its own place on the tape.
        arrays += [each.memory for each in map(eager_value, tensors) if type(each) is Borrowed]
        roots = {id(root_of(each)) for each in before.values() if isinstance(each, np.ndarray)}
        for key, each in reachable([callee, *given, result]).items():
            is_new = id(root_of(each)) not in roots if isinstance(each, np.ndarray) else key not in before
            if is_new and _is_another_way_to(each, arrays):
                shadow.spoiled = shadow.spoiled or error
            elif isinstance(each, Tensor):
                _mark_tensor(each, origin, is_new)
            elif not shadow.tracks(each) and (
                (_hides_state(each) and (is_new or any(each is one for one in given)))
                or (is_new and (isinstance(each, INEXACT) or _holds_floats(each)))
            ):
                shadow.assign(each, origin)
    return result


def _is_another_way_to(value: object, arrays: Iterable[Any]) -> bool:
    """Whether it can write to the memory of one of them, unseen by that one's mirror, as through DLPack."""
    if isinstance(value, Tensor) and type(held := eager_value(value)) is Borrowed:
        value = held.memory
    is_writable = isinstance(value, np.ndarray) and value.flags.writeable
    return is_writable and any(np.may_share_memory(value, each) for each in arrays)


def _holds_floats(value: object) -> bool:
    return isinstance(value, np.ndarray) and bool(float_parts(value))


def _acts_out_of_sight(callee: Any, reached: Iterable[object]) -> bool:
    """Whether it computes with tracked values later, in another thread, or for tensors that only the tape reaches."""
    owner, name = owner_of(callee), getattr(callee, "__name__", "")
    is_pool = isinstance(owner, Executor) or type(owner).__module__ == "multiprocessing.pool"
    if (is_pool and not name.startswith("_")) or (isinstance(owner, threading.Thread) and name == "start"):
        return any(isinstance(each, FunctionType) and _is_users(each.__module__) for each in reached)
    return name == "backward" and is_library_module(getattr(callee, "__module__", None))


def looked_up(shadow: Shadow, table: dict[Any, Any], key: object, fetch: Callable[[], Any]) -> Any:
    """What was stored under a key that only equals a tracked one, as in a cache, was computed from another value."""
    parts = flattened([key])
    if not any(map(shadow.tracks, parts)) or key not in table:
        return fetch()
    stored = next(each for each in table if each is key or each == key)
    if all(new is old for new, old in zip(parts, flattened([stored]), strict=False) if shadow.tracks(new)):
        return fetch()
    origin = shadow.barrier(error := cuts.refusal("a value that was stored under an equal key", "Compute it again."))
    result = _marked(shadow, fetch(), origin, ())
    for each in reachable([result]).values():
        if isinstance(each, Tensor):
            shadow.spoiled = shadow.spoiled or error
        elif isinstance(each, INEXACT) or _holds_floats(each):
            shadow.assign(each, origin)
    return result


def _hides_state(value: object) -> bool:
    if isinstance(value, (np.ndarray, *INEXACT, *CONTAINERS, tuple, type, ModuleType, np.random.Generator)):
        return False
    return is_opaque(value) or not (is_python_class(type(value)) or callable(value) or type(value).__name__ == "cell")


def _marked(shadow: Shadow, result: Any, origin: Origin, given: Sequence[Any]) -> Any:
    """A result that is not new, as one from a cache, still depends on the arguments."""
    if type(result) is tuple:
        return tuple(_marked(shadow, each, origin, given) for each in result)
    if isinstance(result, INEXACT) and type(fresh := result * 1) is type(result):
        shadow.assign(result := fresh if result == fresh or result != result else result, origin)
    elif _encodes_floats(result) or (
        _holds_floats(result)
        and not any(root_of(result) is root_of(each) for each in given if isinstance(each, np.ndarray))
    ):
        shadow.assign(result, origin)
    return result


def _encodes_floats(value: object) -> bool:
    is_fraction = isinstance(value, numbers.Rational) and not isinstance(value, numbers.Integral)
    return is_fraction or (isinstance(value, bytes) and len(value) > 1)


def _mark_tensor(tensor: Tensor, origin: Origin, is_new: bool = True) -> None:
    """One that eager ops have computed has its own place on the tape. A new leaf, such as a copy, has lost that."""
    value = eager_value(tensor)
    is_lost = value.origin is None or (isinstance(value.origin[0], Leaf) and value.origin[0].serial > origin[0].serial)
    if is_new and is_lost and dtype_kind(value.dtype) in "fc" and tensor._root is None:
        tensor._value = EagerValue(value.array, (origin[0], id(tensor)))
