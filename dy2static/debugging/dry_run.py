"""Making a call any number of times, each from the same state, and leaving no effect behind."""

from __future__ import annotations

import contextlib
import functools
import io
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import user_error, user_location
from dy2static.ir.introspection import signature_of
from dy2static.ir.types import Array

from ..core.eager.tape import Leaf, Node, Origin, backpropagate, released_error
from ..core.eager.values import EagerValue
from ..core.structures import Invocation
from ..core.tracer import is_tracing
from ..jit import names, watching
from ..jit.differentiation import differentiated_by
from ..jit.modules import is_module, is_torch_module
from ..jit.static_function import StaticFunction
from ..jit.tracebacks import warn_at
from ..nn import names as layer_names
from ..runtime.objects.journal import Attribute
from ..runtime.objects.reads import kind_of
from ..tensor import dtypes
from ..tensor.devices import beside
from .observer import Observer
from .private_copy import GENERATORS, PrivateCopy
from .reach import has_torch, package_of
from .state import State
from .tables import counted

_one_at_a_time = threading.RLock()  # Each replaces `sys.stdout`, which all threads share.


class Seeds(NamedTuple):
    ours: list[tuple[Origin, Value]]
    torch: list[tuple[Any, Any]]  # Each result, with its gradient.


class _Stdout:
    """Keeps what one thread prints. Other threads go on printing."""

    def __init__(self) -> None:
        self.stream, self.kept = sys.stdout, io.StringIO()
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return (self.kept if threading.get_ident() == self.thread else self.stream).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class DryRun:
    def __init__(self, call: Invocation, converted: StaticFunction, private: PrivateCopy | None) -> None:
        self.call, self.converted = call, converted
        function = converted.dygraph_function
        self.name = names.function_name(function)
        self._roots = (
            dict(zip(names.argument_names(call._replace(function=function)), call.args, strict=True)) | call.kwargs
        )
        if isinstance(function, MethodType):
            self._roots.setdefault(names.receiver_name(function), function.__self__)
        self._roots.setdefault(self.name, call.function)
        self._roots |= private.generators if private else GENERATORS | {"ds._defaults": dtypes.defaults}
        self._is_alone, self._torch_generators = not private or private.is_alone, dict[str, Any]()
        if private and private.is_alone:  # A library draws from the originals.
            self._roots |= {f"the shared {name}": each for name, each in GENERATORS.items()}
        if has_torch() and (not private or private.is_alone or private.reaches_torch):
            from . import pytorch

            self._torch_generators = pytorch.default_generators()
            self._roots |= self._torch_generators
            if private:
                private.adopt(self._torch_generators.values())
        self._keeps_dtype = not private or private.is_alone or private.sets_default_dtype
        self.before = State(self._roots, None, private, _packages_of(converted))
        self._earlier_nodes = _graph_behind(self.before.values[name].origin for name in self.before.tensors)
        # A `backward` in the call may reach the leaves and hooks of that graph, to which no name leads.
        ends = tuple((node.hooks, getattr(node, "receive", None)) for node in self._earlier_nodes)
        self._behind = State({"graph": ends}, self.before, private)
        if private and self._keeps_dtype:
            self._behind.snapshot.hold(Attribute(dtypes.defaults, "dtype"))
        for node in self._earlier_nodes:
            self._behind.snapshot.hold(Attribute(node, "hooks"))
        self._earlier_hooks = {key for node in self._earlier_nodes for key in node.hooks or ()}
        self._stdout, self._last_node = _Stdout(), -1
        self._calls, self._has_run_python, self._has_rewound = 0, False, False

    def state(self) -> State:
        return State(self._roots, self.before)

    def printed(self) -> str:
        """By the latest call."""
        return self._stdout.kept.getvalue()

    def restore(self) -> None:
        if not self._is_alone:
            now = State(self._torch_generators).values
            self._has_rewound |= any(now[name] != self.before.values[name] for name in now)
        self._behind.snapshot.restore()
        self.before.snapshot.restore()

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(setattr, self._stdout, "thread", None)  # The call may have kept hold of it.
            cleanup.callback(self.restore)
            for node in self._earlier_nodes:
                if not isinstance(node, Leaf):
                    kind: type = type(node)
                    cleanup.callback(setattr, node, "__class__", kind)
                    node.__class__ = _retaining(kind)
            yield

    @contextlib.contextmanager
    def from_the_start(self, watcher: watching.Watcher) -> Iterator[None]:
        """For one call."""
        self.restore()
        self._stdout.kept, self._last_node = io.StringIO(), Node(()).serial
        self._calls += 1
        with (
            contextlib.redirect_stdout(self._stdout),
            setting(grad_enabled, grad_enabled.get()),
            setting(layer_names.used, layer_names.used.get().copy()),
            self._torch_modes_kept(),
            watching.watched_by(watcher),
        ):
            yield
        self._has_run_python |= isinstance(watcher, Observer) and watcher.has_run_python

    def _torch_modes_kept(self) -> contextlib.AbstractContextManager[None]:
        if not has_torch():
            return contextlib.nullcontext()
        from . import pytorch

        return pytorch.modes_kept(self._keeps_dtype)

    def warn_of_effects(self, tool: str) -> None:
        if self._has_rewound and (at := user_location()):
            problem = "has put back PyTorch's default generator, which other threads share"
            warn_at(at, f"{tool} {problem}: one that drew meanwhile will draw the same numbers again")
        if self._has_run_python and self.before.streams and (at := user_location()):
            listed = ", ".join(f"`{name}`" for name in self.before.streams[:5])
            message = f"{tool} made {counted(self._calls, 'call')}, and cannot undo any reading or writing of {listed}"
            warn_at(at, message)

    def has_trained(self) -> bool:
        """Whether the call has written to a tensor that wants a gradient, or to its gradient."""
        values = self.before.versions
        for name, tensor in self.before.tensors.items():
            gradient = None if tensor._grad is None else tensor._grad._read()
            is_same = tensor._read() is values[name] and gradient is values.get(f"{name}.grad", gradient)
            if values[name].requires_grad and not is_same:
                return True
        return any(each.is_trained for each in self.before.torch_tensors.values())

    def gradients(self, seeds: Seeds) -> dict[str, Any] | None:
        """For each tensor from before the call. No `.grad` changes, and the graph behind those tensors is not run.

        None if the call has used up its own graph.
        """
        ours = self._our_gradients(seeds.ours)
        if not self.before.torch_tensors:
            return ours
        from . import pytorch

        return (ours or {}) | (pytorch.gradients(seeds.torch, self.before.torch_tensors) or {})

    def _our_gradients(self, seeds: list[tuple[Origin, Value]]) -> dict[str, Value | None] | None:
        try:
            totals = backpropagate(seeds, None, False, False, stop_before=self._last_node)
        except RuntimeError as error:
            if vars(error).get("_reason") != vars(released_error())["_reason"]:
                raise
            return None
        for node in self._earlier_nodes.intersection(totals):  # Of their hooks, only those that the call has added.
            for key, (index, hook) in (node.hooks or {}).items():
                if key not in self._earlier_hooks and index in totals[node]:
                    totals[node][index] = hook(totals[node][index])
        origins = {name: origin for name in self.before.tensors if (origin := self.before.values[name].origin)}
        return {name: totals.get(node, {}).get(index) for name, (node, index) in origins.items()}


def _function_of(target: Any) -> Any:
    return target.forward if is_module(target) else target


def _compile_original(call: Invocation, copied: Invocation) -> None:
    """The copy has no earlier programs to differ from, so it is the original that says why it is traced again."""
    real, twin = _function_of(call.function), _function_of(copied.function)
    if isinstance(real, StaticFunction) and isinstance(twin, StaticFunction):
        with setting(layer_names.used, layer_names.used.get().copy()):
            real._compile(call.args, call.kwargs)
        twin._cache.recompilations = real._cache.recompilations.copy()


def _packages_of(target: Any) -> set[str]:
    """The code of the function that a tool is given counts as the user's, even if it is installed."""
    if isinstance(target, StaticFunction):
        made = differentiated_by(target)
        return _packages_of(made.function if made else target.dygraph_function)
    if isinstance(target, functools.partial):
        return _packages_of(target.func)
    if is_torch_module(getattr(target, "__self__", target)):  # A library of models is as large as PyTorch.
        return set()
    return {package_of(getattr(target, "__module__", None))}


def _graph_behind(origins: Iterable[Origin | None]) -> set[Node]:
    nodes, pending = set[Node](), list(origins)
    while pending:
        if (origin := pending.pop()) and origin[0] not in nodes:
            nodes.add(origin[0])
            pending += origin[0].inputs
    return nodes


@functools.cache
def _retaining(kind: type[Node]) -> type:
    """A kind of node that keeps what it has saved, so that the user can still run backward through it."""
    members = {"__slots__": (), "backward": lambda node, grads, retain: kind.backward(node, grads, True)}
    return type(kind.__name__, (kind,), members)


def seeds_for(results: State) -> Seeds:
    seeds = Seeds([], [])
    for name in results.tensors:
        if (value := results.values[name]).origin is not None:
            weights = np.asarray(_weights(name, value.shape), value.dtype)
            seeds.ours.append((value.origin, beside(EagerValue(weights), value)))
    if results.torch_tensors:
        from . import pytorch

        seeds.torch.extend(pytorch.seeds(results.torch_tensors, _weights))
    return seeds


def _weights(name: str, shape: Sequence[int]) -> Array:
    """Random, since ones would give a softmax no gradient at all. They depend only on each result's name and shape."""
    return np.random.default_rng(zlib.crc32(ascii(name).encode())).uniform(0.5, 1.5, shape)


def _reaches_torch_tensors(call: Invocation) -> bool:
    if not has_torch():
        return False
    return bool(State({"call": tuple(call)}, packages=_packages_of(call.function)).torch_tensors)


@contextlib.contextmanager
def dry_running(tool: str, call: Invocation, **options: float | None) -> Iterator[DryRun]:
    """A function or layer that is not yet converted is converted until the end. `options` are the tool's own."""
    if not callable(target := call.function) or isinstance(target, type):
        given = f"the class `{target.__name__}`, not an instance" if isinstance(target, type) else kind_of(target)
        raise user_error(
            TypeError,
            f"{tool} takes a function or a Layer and then its arguments, as in `{tool}(f, x)`, but got {given}",
        )
    if is_tracing():
        raise user_error(RuntimeError, f"{tool} cannot be called while a function is being traced")
    with _one_at_a_time, contextlib.ExitStack() as cleanup:
        # Nothing tells the writes of another thread from those of the call.
        private, is_alone = None, len(sys._current_frames()) == 1
        if not is_alone or _reaches_torch_tensors(call):
            private = PrivateCopy(call, _packages_of(target), is_alone)
            _compile_original(call, private.call)
            cleanup.enter_context(private.drawing())
            call, target = private.call, private.call.function
        function = _function_of(target)
        converted = function if isinstance(function, StaticFunction) else StaticFunction(function, None, None, False)
        for name in _open_parameters(converted.dygraph_function, len(call.args)):
            if options.get(name) is not None:
                raise user_error(
                    TypeError,
                    f"both {tool} and the function take `{name}`; give the function its own with functools.partial",
                )
        if is_module(target) and converted is not function:
            if "forward" in vars(target):
                cleanup.callback(vars(target).__setitem__, "forward", function)
            else:
                cleanup.callback(vars(target).pop, "forward")
            vars(target)["forward"] = converted
        dry_run = DryRun(call if is_module(target) else call._replace(function=converted), converted, private)
        with dry_run.undone():
            yield dry_run
        dry_run.warn_of_effects(tool)


def _open_parameters(function: Any, given: int) -> list[str]:
    """Those that have no value yet, after that many positional arguments."""
    try:
        signature = signature_of(function)
        bound = signature.bind_partial(*[None] * given).arguments
    except (TypeError, ValueError):
        return []
    taken = {*bound, *getattr(function, "keywords", ())}
    return [name for name in signature.parameters if name not in taken]
