"""What is exported: a layer, a method or a function, which may have been converted or loaded."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2static.ir.errors import Span, user_error
from dy2static.ir.introspection import signature_of

from ..jit import specs
from ..jit.modules import is_module, named_modules
from ..jit.specs import Spec
from .archive import Archive
from .model import Argument, distinct
from .nesting import CONSTANTS


def owner_of(target: Callable[..., Any]) -> Any:
    """The layer or module itself, or the one that a method belongs to. Otherwise None."""
    owner = getattr(getattr(target, "dygraph_function", target), "__self__", target)
    return owner if is_module(owner) else None


@contextlib.contextmanager
def in_mode(target: Callable[..., Any], training: bool) -> Iterator[None]:
    """Put its layer, if it has one, in a mode for a while. One that is in it already keeps its sublayers' modes."""
    layer = owner_of(target)
    if layer is None or layer.training == training:
        yield
        return
    before = {each: each.training for _, each in named_modules(layer)}
    try:
        layer.train() if training else layer.eval()
        yield
    finally:
        layer.train() if before[layer] else layer.eval()  # An override of these may do more than set the flags.
        for each, flag in before.items():
            each.training = flag


def named_tensors(target: Callable[..., Any]) -> dict[Any, str]:
    """The parameters and buffers of its layer, each under its first name."""
    owner = owner_of(target)
    pairs = [] if owner is None else [*owner.named_parameters(), *owner.named_buffers()]
    names: dict[Any, str] = {}
    for name, tensor in pairs:
        names.setdefault(tensor, name)
    return names


class Target:
    """`function` is what gives its arguments and its source: of a layer, that is `forward`."""

    def __init__(self, given: Any) -> None:
        if not callable(given) or isinstance(given, type):
            raise user_error(TypeError, f"expected a Layer object or a function to export, but got {given!r}")
        self.given, self.function = given, given.forward if is_module(given) else given
        self.owner = owner_of(self.function)
        # A `TranslatedLayer` has its arguments in its archive, and not in its signature.
        saved = getattr(self.owner, "_saved", None) if hasattr(type(self.owner), "input_spec") else None
        self.loaded: Archive | None = saved and saved.archive
        self.name: str = self.loaded.name if self.loaded else getattr(given, "__name__", type(given).__name__)

    def _signature(self) -> inspect.Signature:
        return signature_of(getattr(self.function, "dygraph_function", self.function))

    def definition(self) -> Span | None:
        code = None if self.loaded else getattr(inspect.unwrap(self.function), "__code__", None)
        return code and Span(code.co_filename, code.co_firstlineno, code.co_name)

    def input_spec(self, given: Sequence[Spec] | None) -> Sequence[Spec]:
        specs.check(given)
        holder = self.owner if self.loaded else self.function
        if (known := given if given is not None else getattr(holder, "input_spec", None)) is None:
            try:
                self._signature().bind()
            except TypeError:
                reason = "input_spec is needed: a list with an InputSpec, or an example tensor, for each argument"
                raise user_error(ValueError, reason) from None
        return known or []

    def argument_names(self, input_spec: Sequence[Spec]) -> list[str]:
        if self.loaded:
            return [argument.name for argument in self.loaded.arguments][: len(input_spec)]
        signature, names = self._signature(), list[str]()
        try:
            bound = signature.bind(*input_spec)
        except TypeError as error:
            raise user_error(ValueError, f"input_spec does not fit the function's arguments: {error}") from None
        for name, _ in specs.spread_arguments(bound, "{}_{}"):
            names.append(distinct(name, names))
        return names

    def defaults(self, given: int) -> list[Argument]:
        """The arguments after the first `given`, so that a caller may still spell out a default such as `mask=None`."""
        if self.loaded:
            return self.loaded.arguments[given:]
        rest = list(self._signature().parameters.values())[given:]
        constant = itertools.takewhile(lambda each: type(each.default) in CONSTANTS, rest)
        return [Argument(each.name, ("constant", each.default)) for each in constant]
