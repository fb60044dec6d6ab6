"""The `.d2s` file, whose format docs/export.md gives. A file is untrusted input, and is verified in full."""

from __future__ import annotations

import functools
import hashlib
import json
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from dy2static.ir import dims, text, types
from dy2static.ir.dispatch import grad_enabled, setting
from dy2static.ir.errors import ConversionError, user_error
from dy2static.ir.program import Block, Program
from dy2static.ir.types import INDEX, Array, ListType, TensorType

from .. import files
from ..files import FileFormatError, PathLike
from ..nn.layer import Layer
from ..nn.parameter import ParamAttr
from ..regularizer import L1Decay, L2Decay
from . import nesting, opset
from .checking import CheckingBuilder
from .model import RANDOM_KINDS, Argument, StateKind, Update
from .nesting import Nesting
from .replay import Replay

VERSION = 1
SUFFIX = ".d2s"
MODES = ("train", "eval")
REGULARIZERS = {"l1": L1Decay, "l2": L2Decay}
LONGEST_DESCRIPTION = 64 * 2**20
_VERSION_KEY, _MODEL_KEY, _CHECKSUM_KEY = (f"dy2static.{key}" for key in ("version", "model", "checksum"))


class Entry(NamedTuple):
    """One piece of state. The random key and counter have no array: the loading process's generator is used."""

    name: str
    kind: StateKind
    trainable: bool
    persistable: bool
    same_as: str = ""  # The earlier entry whose tensor this is another name for.

    @property
    def is_random(self) -> bool:
        return self.kind in RANDOM_KINDS


class Settings(NamedTuple):
    """A parameter's `ParamAttr` as plain data."""

    name: str = ""
    learning_rate: float = 1.0
    regularizer: str = ""  # A key of `REGULARIZERS`, if there is one.
    coefficient: float = 0.0
    need_clip: bool = True

    @classmethod
    def of(cls, attr: ParamAttr, parameter: str) -> Settings:
        decay = L2Decay(float(attr.regularizer)) if isinstance(attr.regularizer, numbers.Real) else attr.regularizer
        kind = next((key for key, known in REGULARIZERS.items() if type(decay) is known), "")
        if decay is not None and not kind:
            raise ConversionError(
                f"The regularizer of `{parameter}` is a {type(decay).__name__}, which cannot be saved.",
                why="A file holds no Python code, so only L1Decay and L2Decay can be made again.",
                fix="Set the parameter's `regularizer` to None while you save, and set it again after loading.",
            )
        coefficient = decay.coeff if kind else 0.0
        return cls(attr.name or "", float(attr.learning_rate), kind, coefficient, bool(attr.need_clip))

    def as_attr(self, trainable: bool) -> ParamAttr:
        decay = REGULARIZERS[self.regularizer](self.coefficient) if self.regularizer else None
        return ParamAttr(self.name or None, None, self.learning_rate, decay, trainable, need_clip=self.need_clip)


class Variant(NamedTuple):
    """What the model computes in some of its modes. The fields mean what those of `Model` do."""

    program: Program
    state: list[str]
    result: Nesting
    updates: list[Update]


@dataclass
class Archive:
    name: str
    training: bool  # The mode that it was saved in, for which there is always a program.
    arguments: list[Argument]
    inputs: list[str]
    state: dict[str, Entry]
    variants: dict[str, Variant | str]  # By mode. A string says why that mode could not be saved.
    settings: dict[str, Settings]  # Of the parameters that do not have the defaults.

    def variant(self, training: bool) -> Variant:
        mode, other = ("train", "eval") if training else ("eval", "train")
        if isinstance(found := self.variants[mode], str):
            reason = f"this model runs only in {other} mode, as it could not be saved in {mode} mode: {found}"
            raise user_error(RuntimeError, reason)
        return found


@functools.cache
def _layer_attributes() -> set[str]:
    return {*dir(Layer()), "input_spec", "program", "_saved", "_tensors"}


def is_free_name(name: str) -> bool:
    """Whether each step of a dotted name may be an attribute of a loaded layer without hiding one of its own."""
    reserved = _layer_attributes()
    return all(step and step not in reserved and not step.startswith(("__", "@")) for step in name.split("."))


def encode(archive: Archive) -> tuple[str, dict[str, Array]]:
    """The description, and the arrays of the programs' `constant` ops."""
    constants: list[Array] = []
    variants: list[dict[str, Any]] = []
    for mode, variant in archive.variants.items():
        fields: dict[str, Any] = {"refusal": variant}
        if isinstance(variant, Variant):
            fields = variant._asdict() | {"program": text.to_text(variant.program, arrays=constants)}
        if variants and {**variants[0], "modes": 0} == {**fields, "modes": 0}:
            variants[0]["modes"].append(mode)
        else:
            variants.append({"modes": [mode], **fields})
    state = [entry._asdict() for entry in archive.state.values()]
    settings = {name: each._asdict() for name, each in archive.settings.items()}
    parts = {"state": state, "variants": variants, "settings": settings}
    description = json.dumps(vars(archive) | parts, separators=(",", ":"))
    return description, {f"@{number}": array for number, array in enumerate(constants)}


def checksum(description: str, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"\n{name} {arrays[name].dtype.name} {list(arrays[name].shape)}\n".encode())
        digest.update(files.bytes_of(arrays[name]))
    return digest.hexdigest()


def write(path: PathLike, description: str, arrays: Mapping[str, Array]) -> None:
    metadata = {_VERSION_KEY: str(VERSION), _CHECKSUM_KEY: checksum(description, arrays), _MODEL_KEY: description}
    files.write_arrays(path, arrays, metadata)


def read(path: PathLike) -> tuple[Archive, dict[str, Array]]:
    """Raises `FileFormatError`, naming the cause, unless the file is whole and its programs are sound."""
    with files.ArrayFile(path, "a saved model") as file:
        name, version = file.path, file.metadata.get(_VERSION_KEY)
        if version is None and _MODEL_KEY not in file.metadata:
            raise FileFormatError(f"{name} is not a saved model: it is a safetensors file with tensors but no program")
        if version != str(VERSION):
            if re.fullmatch(r"[1-9][0-9]{0,8}", version or ""):
                raise FileFormatError(
                    f"{name} is in format version {version}, from a newer dy2static. "
                    f"This one reads up to version {VERSION}: upgrade it."
                )
            raise FileFormatError(f"{name} is corrupted: its format version is not a number")
        arrays = {key: file.read(key) for key in file.names}
    description = file.metadata.get(_MODEL_KEY, "")
    if checksum(description, arrays) != file.metadata.get(_CHECKSUM_KEY):
        raise FileFormatError(f"{name} is corrupted: its contents do not match its checksum")
    try:
        return decode(description, arrays), arrays
    except ValueError as error:
        raise FileFormatError(f"{name} is not a valid saved model: {error}") from None


def decode(description: str, arrays: Mapping[str, Array]) -> Archive:
    """The inverse of `encode`, verified. `arrays` holds the state too. Raises `ValueError`."""
    if len(description) > LONGEST_DESCRIPTION:
        raise ValueError(f"its description is longer than {LONGEST_DESCRIPTION:,} characters")
    try:
        return _decode(_frozen(json.loads(description)), arrays)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (TypeError, LookupError) as error:
        raise ValueError(f"its description is malformed ({type(error).__name__}: {error})") from None


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _typed(values: Sequence[Any], *kinds: type) -> Any:
    _require(tuple(map(type, values)) == kinds, "a field of its description has the wrong type")
    return values


def _names(names: Sequence[Any], what: str) -> list[str]:
    _require(len(set(_typed(names, *[str] * len(names)))) == len(names), f"two {what} have the same name")
    return list(names)


def _decode(fields: dict[str, Any], arrays: Mapping[str, Array]) -> Archive:
    name, training = _typed([fields["name"], fields["training"]], str, bool)
    entries = [Entry(*_typed(Entry(**entry), str, str, bool, bool, str)) for entry in fields["state"]]
    state = dict(zip(_names([entry.name for entry in entries], "tensors"), entries, strict=True))
    owners: dict[str, str] = {}
    for entry in entries:
        _verify_entry(entry, state, arrays)
        if entry.same_as:
            _require(owners.get(entry.same_as) == entry.kind, f"{entry.name!r} is another name for no earlier tensor")
        elif not entry.is_random:
            owners[entry.name] = entry.kind
    arguments = [Argument(*_typed(each, str, tuple)) for each in fields["arguments"]]
    _names([argument.name for argument in arguments], "arguments")
    settings = {key: _settings(each, state[key]) for key, each in _typed([fields.get("settings", {})], dict)[0].items()}
    archive = Archive(name, training, arguments, _names(fields["inputs"], "inputs"), state, {}, settings)
    constants: list[Array] = []
    while f"@{len(constants)}" in arrays:
        constants.append(arrays[f"@{len(constants)}"])
    modes = [mode for each in fields["variants"] for mode in each["modes"]]
    _require(sorted(modes) == sorted(MODES), "a mode is missing")
    for each in fields["variants"]:
        _require(each["modes"], "a program has no mode")
        variant = _typed([each["refusal"]], str)[0] if "refusal" in each else _variant(each, archive, arrays, constants)
        archive.variants.update(dict.fromkeys(each["modes"], variant))
    _require(isinstance(archive.variants["train" if training else "eval"], Variant), "it has no program for its mode")
    return archive


def _settings(fields: dict[str, Any], entry: Entry) -> Settings:
    settings = Settings(*_typed(Settings(**fields), str, float, str, float, bool))
    _require(entry.kind == "parameter" and not entry.same_as, f"{entry.name!r} cannot have settings")
    _require(settings.regularizer in ("", *REGULARIZERS), f"{entry.name!r} has an unknown regularizer")
    return settings


def _verify_entry(entry: Entry, state: Mapping[str, Entry], arrays: Mapping[str, Array]) -> None:
    name, steps = entry.name, entry.name.split(".")
    _require(entry.kind in get_args(StateKind), f"{name!r} is of an unknown kind")
    _require(len(steps) <= 100 and is_free_name(name), f"a tensor cannot be named {name!r}")
    _require(not any(".".join(steps[:i]) in state for i in range(1, len(steps))), f"{name!r} is inside a tensor")
    if not (entry.is_random or entry.same_as):
        _require(name in arrays and arrays[name].dtype in types.ALL_DTYPES, f"it has no tensor for {name!r}")
        _require(opset.is_within_limits(_type_of(arrays[name])), f"{name!r} is too large")


def _type_of(array: Array) -> TensorType:
    return TensorType(array.shape, array.dtype)


def _variant(fields: dict[str, Any], archive: Archive, arrays: Mapping[str, Array], constants: list[Array]) -> Variant:
    program = text.parse(_typed([fields["program"]], str)[0], constants)
    updates = [Update(*_typed(each, int, bool)) for each in fields["updates"]]
    variant = Variant(program, _names(fields["state"], "inputs"), fields["result"], updates)
    params, yields, count = program.body.params, program.body.yields, len(archive.inputs)
    _require(len(params) == count + len(variant.state), "the program has the wrong number of parameters")
    for var in params:
        fits = isinstance(var.type, TensorType) and opset.is_within_limits(var.type)
        _require(fits, "an input is too large, or is a list")
    for param, name in zip(params[count:], variant.state, strict=True):
        _require(not archive.state[name].same_as, f"the program reads {name!r}, which has no tensor of its own")
        held = INDEX if archive.state[name].is_random else _type_of(arrays[name])
        _require(types.covers(param.type, held), f"{name!r} is {held}, but the program reads {param.type}")
    input_types, positions = [var.type for var in params[:count]], list[int]()
    for argument in archive.arguments:
        nesting.validate(argument.nesting, input_types, nesting.ARGUMENT_NODES)
        positions += [node[1] for node in nesting.walk(argument.nesting) if node[0] == "tensor"]
    _require(sorted(positions) == list(range(count)), "the arguments do not hold each input once")
    _require(len(updates) <= len(yields), "it has more updates than results")
    outputs = yields[: len(yields) - len(updates)]
    nesting.validate(variant.result, [var.type for var in outputs], nesting.RESULT_NODES)
    for (target, in_place), var in zip(updates, yields[len(outputs) :], strict=True):
        _require(0 <= target < len(params) and not isinstance(var.type, ListType), "an update has no target")
        _require(types.compatible(params[target].type, var.type, lambda _a, _b: True), "an update has the wrong type")
        is_attribute = target >= count and not archive.state[variant.state[target - count]].is_random
        _require(in_place or is_attribute, "an update replaces what is no attribute")
    _verify_program(program)
    return variant


def _verify_program(program: Program) -> None:
    """Build the program once, with every open size unknown, so that a fault is found now and not at a call."""
    builder = CheckingBuilder(Block())
    replay = Replay(builder, is_verified=False)
    with builder.active(), setting(grad_enabled, True):
        opened = [types.map_symbols(var.type, lambda _: dims.ANY) for var in program.body.params]
        inputs = [builder.block.add_param(types.instantiate(each), types.is_differentiable(each)) for each in opened]
        try:
            replay.run(program, inputs)
        except Exception as error:  # A type rule was not written for nonsense, and may fail in any way.
            culprit = f"`{replay.current.type}`" if replay.current else "the program"
            raise ValueError(f"{culprit} is not valid: {vars(error).get('_reason', error)}") from None
    for operation in program.body.walk():
        if at := operation.location:  # With the brackets, no error message will open a file of this name.
            operation.location = at._replace(file=f"<{at.file.strip('<>')}>")
