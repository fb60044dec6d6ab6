"""Running a program that was built by hand."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dy2static import executor, ir
from dy2static.executor import places
from dy2static.executor.places import Place
from dy2static.ir import passes
from dy2static.ir.dispatch import default_handler, handler, setting
from dy2static.ir.program import Block, Var
from dy2static.ir.types import Array

from ..core.eager.values import EagerValue
from ..core.number import Number
from ..runtime.control.effects import Call, running
from ..tensor.box import Tensor
from ..tensor.typing import DeviceLike
from .backward import variables
from .input_spec import InputSpec
from .mode import default_main_program
from .program import Program, StaticTrace


class _Compiled:
    """The part of a program that some outputs need, and which of its inputs that reads."""

    def __init__(self, trace: StaticTrace, outputs: Sequence[Var], place: Place, name: str) -> None:
        body = Block(trace.root.params, trace.root.ops, outputs).copy({})
        passes.remove_dead_code(body)
        read = set(Block((), body.ops, body.yields).free_vars())
        self.inputs = [var for var, copy in zip(trace.root.params, body.params, strict=True) if copy in read]
        body.params = [param for param in body.params if param in read]
        self.run = executor.prepare(ir.Program(body), name, 0, place)


class Executor:
    """Runs programs, compiling each once per `fetch_list`. `backend` names an executor, as for `to_static`."""

    def __init__(self, place: DeviceLike | None = None, *, backend: str | None = None) -> None:
        self.place = places.default() if place is None else places.as_place(place)
        self._backend = backend and executor.check_name(backend, "backend")
        self._compiled = weakref.WeakKeyDictionary[Program, dict[tuple[int | Var, ...], _Compiled]]()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, ArrayLike] | None = None,
        fetch_list: Tensor | str | Sequence[Tensor | Number | str] | None = None,
        *,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Compute `fetch_list` (tensors, or names) from `feed`, and apply the program's writes to parameters."""
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError(f"expected a static.Program, but got {type(program).__name__}")
        if not isinstance(feed := {} if feed is None else feed, Mapping):
            raise TypeError(f"the feed must be a dict from names to arrays, but got {type(feed).__name__}")
        trace = program._trace
        names = [spec.name for spec in trace.feeds.values()]
        if surplus := sorted(set(feed) - set(names)):
            raise ValueError(f"the feed has {surplus}, but the program's inputs are {names}")
        with trace.guarded_stretch():
            wanted = [] if fetch_list is None else [fetch_list] if isinstance(fetch_list, (Tensor, str)) else fetch_list
            fetched = variables(trace, wanted, "fetch_list")
        written = {box: now for box, var in trace.state.items() if (now := trace.guards.box_values[id(box)]) is not var}
        outputs, cache = [*fetched, *written.values()], self._compiled.setdefault(program, {})
        key: tuple[int | Var, ...] = (len(trace.root.ops), *outputs)
        if key not in cache:
            build = functools.partial(_Compiled, trace, outputs, self.place)
            cache[key] = executor.with_fallback(build, self._backend, self.place)
        boxes = {var: box for box, var in trace.state.items()}
        objects = {slot.name: slot.value for slot in trace.guards.slots.values()}
        with setting(handler, default_handler), setting(running, Call([objects[name] for name in trace.exposed])):
            arrays = [_input(trace, var, feed, boxes) for var in cache[key].inputs]
            results = cache[key].run([places.moved(x, self.place) if x.shape else x for x in arrays], None, False)
            for box, array in zip(written, results[len(fetched) :], strict=False):
                box.set_value(Tensor._of(EagerValue(array)).to(box.place))
        return [
            np.array(places.to_host(array)) if return_numpy else Tensor._of(EagerValue(array))
            for array in results[: len(fetched)]
        ]


def _input(trace: StaticTrace, var: Var, feed: Mapping[str, ArrayLike], boxes: Mapping[Var, Tensor]) -> Array:
    if var in trace.live_numbers:
        return np.array(trace.live_numbers[var](), var.dtype)
    return _fed(trace.feeds[var], feed) if var in trace.feeds else boxes[var]._eager("").array


def _fed(spec: InputSpec, feed: Mapping[str, ArrayLike]) -> Array:
    expected = f"{spec.dtype}{list(spec.shape)}"
    if spec.name not in feed:
        raise ValueError(f"the feed has no {spec.name!r}, which the program needs as {expected}")
    given = feed[str(spec.name)]
    array = np.array(given)  # A copy, which the program may keep as state.
    if not hasattr(given, "dtype") and np.can_cast(array.dtype, spec.dtype, "same_kind"):
        array = array.astype(spec.dtype)  # Python numbers have no dtype of their own.
    if not spec.accepts(Tensor._of(EagerValue(array))):
        raise ValueError(
            f"the feed {spec.name!r} is {array.dtype}{list(array.shape)}, but the program declares {expected}"
        )
    return array
