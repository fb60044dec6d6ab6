"""`save` and `load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir.errors import ConversionError
from dy2static.ir.types import Array

from ..files import PathLike, with_suffix
from ..jit.modules import held_by, is_parameter, saved_tensors
from ..jit.specs import Spec
from . import archive, portable
from .archive import Archive, Entry, Settings, Variant
from .assembly import state_of
from .carried import SharedState
from .model import Model, State, StateKind, distinct
from .targets import in_mode, named_tensors, owner_of
from .tracing import trace_model
from .translated_layer import TranslatedLayer


def save(
    layer: Callable[..., Any], path: PathLike, input_spec: Sequence[Spec] | None = None, *, output_spec: None = None
) -> None:
    """Write a `Layer` or a function, with its weights, to the one file `path` + ".d2s".

    `input_spec` has an entry per argument: an `InputSpec`, an example tensor, a constant, or a
    container of these. It may be left out after `to_static` has had one, or a call. A layer is saved
    for both `train()` and `eval()`. An existing file is replaced only once the new one is complete.
    """
    if output_spec is not None:
        raise NotImplementedError("`output_spec` is not supported; save a function that returns only those results")
    target = with_suffix(path, archive.SUFFIX)
    owner = owner_of(layer)
    training = owner is not None and owner.training
    shared = SharedState()
    while True:
        model, state = trace_model(layer, input_spec, standalone=False, shared=shared), _SavedState(layer)
        own, known = state.variant(model), (len(shared.numbers), dict(shared.sizes))
        other: Variant | str = own
        conflict = None
        if owner is not None:
            try:
                with in_mode(owner, not training):
                    second = trace_model(layer, input_spec, standalone=False, shared=shared)
                other, conflict = state.variant(second), _conflict(model, second)
            except Exception as error:  # Training may need arguments that inference does not.
                other = getattr(error, "problem", None) or vars(error).get("_reason") or repr(error)
        if (len(shared.numbers), shared.sizes) == known:  # Otherwise the first mode's trace is out of date.
            break
    variants = {"train": own if training else other, "eval": other if training else own}
    if conflict is not None:  # Either mode is right as long as the other never runs.
        variants["train"], training = conflict, False
    description, constants = archive.encode(
        Archive(model.name, training, model.arguments, model.inputs, state.entries, variants, state.settings)
    )
    arrays = state.arrays | constants
    try:
        archive.decode(description, arrays)
    except ValueError as error:
        raise ConversionError(f"This model cannot be saved, because it would not load: {error}.", at=model.at) from None
    archive.write(target, description, arrays)


def _conflict(first: Model, second: Model) -> str | None:
    """Why the two modes cannot share one layer: a program cannot see an attribute change its kind or identity."""
    read = first.read_attributes | second.read_attributes
    for one, other in ((first, second), (second, first)):
        if names := one.untracked_attributes & other.read_attributes:
            return (
                f"one mode reads `{min(names)}`, which the other replaces; make it a tensor of its own from the start"
            )
        if other.writes_state_in_place and (names := one.aliased_attributes & read):
            return f"one mode makes `{min(names)}` share a tensor, and the other writes in place; store a `clone()`"
    return None


def load(path: PathLike) -> TranslatedLayer:
    """The model that `save` wrote to `path`, which may leave out ".d2s". It is in eval mode.

    No Python from the file is run. One that is damaged or foreign raises `ValueError`, naming the cause.
    """
    return TranslatedLayer(*archive.read(located(path)))


def located(path: PathLike) -> str:
    """The file that `path` means. Failing ours, it is what else is there, so that the error can say what that is."""
    ours = with_suffix(path, archive.SUFFIX)
    candidates = [ours, *(os.fsdecode(path) + suffix for suffix in ("", ".pdmodel", ".pdiparams"))]
    return next(filter(os.path.isfile, candidates), ours)


class _SavedState:
    """All of a layer's `state_dict`, read or not, and whatever else its programs read."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self.entries: dict[str, Entry] = {}
        self.arrays: dict[str, Array] = {}
        self.settings: dict[str, Settings] = {}
        self._names: dict[str, list[str]] = {}  # From the name in a trace to those given to it here.
        owner = owner_of(target)
        names = named_tensors(target)
        saved: dict[Any, str] = {}
        for key, tensor in ({} if owner is None else saved_tensors(owner)).items():
            if tensor not in saved:
                kind: StateKind = "parameter" if is_parameter(tensor) else "buffer"
                state = state_of(names[tensor], kind, held := held_by(tensor), tensor)
                saved[tensor] = self._add(state, held.requires_grad, True)
            if key != names[tensor] and archive.is_free_name(key):  # A tied weight, or a layer that is used twice.
                self.entries[key] = self.entries[saved[tensor]]._replace(name=key, same_as=saved[tensor])

    def _add(self, state: State, trainable: bool, persistable: bool) -> str:
        for name in self._names.setdefault(state.name, []):
            held: Array = self.arrays.get(name, state.array)
            if held is state.array or (held.dtype == state.array.dtype and np.array_equal(held, state.array, True)):
                return name
        name = state.name if archive.is_free_name(state.name) else "saved_" + state.name.replace(".", "_")
        name = distinct(name, [*self.entries, *(each.partition(".")[0] for each in self.entries if "." not in name)])
        self._names[state.name].append(name)
        self.entries[name] = entry = Entry(name, state.kind, trainable, persistable)
        if not entry.is_random:
            self.arrays[name] = state.array
        if state.attr is not None and (settings := Settings.of(state.attr, state.name)) != Settings():
            self.settings[name] = settings
        return name

    def variant(self, model: Model) -> Variant:
        portable.make_portable(model.program.body)
        names = [
            self._add(state, var.requires_grad, state.kind == "parameter")
            for state, var in zip(model.state, model.state_vars, strict=True)
        ]
        return Variant(model.program, names, model.result, model.updates)
