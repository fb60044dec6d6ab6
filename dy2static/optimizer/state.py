"""An optimizer's tensors: making them, naming them, and matching saved ones to them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from dy2static.ir.dispatch import default_handler, handler, setting
from dy2static.ir.types import FLOAT64

from ..autograd.cleared import free_zeros
from ..core.eager.values import Unplaced
from ..core.number import Number
from ..core.tracer import is_building_by_hand, is_tracing
from ..tensor.box import Tensor, made_eagerly
from ..tensor.creation import to_tensor, zeros
from ..tensor.typing import Operand
from .rules import working_dtype

States: TypeAlias = Mapping[Tensor, Mapping[str, Tensor]]
Selection: TypeAlias = Collection[Tensor | str]  # Tensors, or their names.

_KEY = re.compile(
    r"(.+?)(?:_fp32_master_0)?"
    r"_(velocity|moment1|moment2|moment2_max|step|beta[12]_pow_acc|momentum|mean_square|mean_grad|master_weight"
    r"|moment|inf_norm|_avg_squared_grad|_avg_squared_update)_\d+",
    re.DOTALL,
)
_MANY_STEPS = 1e9  # So many that Adam's corrections are 1.


def initial(parameter: Tensor, names: Sequence[str], multi_precision: bool) -> dict[str, Tensor]:
    """Zeros that take no memory before the first update, so a frozen parameter costs nothing."""
    dtype = working_dtype(parameter)

    def make(name: str) -> Tensor:
        shape, kind = ([], FLOAT64) if name == "step" else (parameter.shape, dtype)
        if is_tracing():
            return zeros(shape, kind)
        return Tensor._of(Unplaced(free_zeros(tuple(shape), kind)))

    if multi_precision and parameter.dtype != dtype:
        names = (*names, "master_weight")
    return {name: made_eagerly(make, name) if is_building_by_hand() else make(name) for name in names}


def start_at(part: Tensor, number: float) -> None:
    """Fill a new part of the state, in the mode in which `initial` made it."""
    with setting(handler, default_handler if is_building_by_hand() else handler.get()):
        part.fill_(number)


def _names(states: States) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for position, parameter in enumerate(states):
        name = getattr(parameter, "name", None) or f"parameter_{position}"
        named[f"{name}#{position}" if name in named else name] = parameter
    return {name: parameter for name, parameter in named.items() if states[parameter]}


def flattened(states: States) -> dict[str, Tensor]:
    return {f"{name}_{part}_0": box for name, each in _names(states).items() for part, box in states[each].items()}


def _by_owner(saved: Mapping[str, Any]) -> dict[str, dict[str, Operand]]:
    owners: dict[str, dict[str, Operand]] = {}
    for key, value in saved.items():
        if key == "master_weights":
            continue
        if not isinstance(key, str) or (match := _KEY.fullmatch(key)) is None:
            raise ValueError(f"{key!r} is no part of an optimizer's state")
        owners.setdefault(match[1], {})[match[2]] = value
    for name, value in saved.get("master_weights", {}).items():
        owners.setdefault(name, {})["master_weight"] = value
    return owners


def _from_paddle(
    parts: dict[str, Operand], own: Mapping[str, Tensor], settings: Mapping[str, Any]
) -> dict[str, Operand]:
    """Paddle keeps beta ** (steps + 1) in place of a count, and a mean gradient even where none is used."""
    parts = {name: value for name, value in parts.items() if name != "mean_grad" or name in own}
    beta = "beta2" if "beta2_pow_acc" in parts else "beta1"
    if f"{beta}_pow_acc" in parts and beta in settings:
        power = to_tensor(parts.pop(f"{beta}_pow_acc"))
        base, reached = float(np.array(float(settings[beta]), power.dtype)), float(power)
        parts.pop("beta1_pow_acc", None)
        count = round(math.log(reached, base)) - 1 if reached > 0 and base > 0 else _MANY_STEPS
        parts["step"] = np.array(count, FLOAT64)
    return parts


def matched(
    states: States, saved: Mapping[str, Any], settings: Mapping[Tensor, Mapping[str, Any]]
) -> list[tuple[Tensor, Tensor]]:
    """Each tensor of the state with its new value, or an error that lists every mismatch."""
    own, owners = _names(states), _by_owner(saved)
    trainable = {name: parameter for name, parameter in own.items() if not parameter.stop_gradient}
    # Paddle saves nothing for a frozen parameter. Names are numbered as layers are made, so they differ between runs.
    wanted = own if len(owners) == len(own) else trainable
    if len(owners) == len(wanted) and owners.keys() != wanted.keys():
        owners = dict(zip(wanted, owners.values(), strict=True))
    problems = [f"there is no parameter {name}" for name in owners if name not in own]
    problems += [f"the state has nothing for {name}" for name in trainable if name not in owners]
    writes = []
    for name in [name for name in owners if name in own]:
        boxes = states[own[name]]
        parts = _from_paddle(owners[name], boxes, settings[own[name]])
        if parts.keys() != boxes.keys():
            problems.append(f"{name} needs {sorted(boxes)}, but the state has {sorted(parts)}")
            continue
        for part, box in boxes.items():
            value = to_tensor(parts[part])
            if value.shape == box.shape:
                writes.append((box, value.to(own[name].place, box.dtype)))
            else:
                problems.append(f"the {part} of {name} has shape {box.shape}, but the state's has {value.shape}")
    if problems:
        raise ValueError("\n  ".join(["the state does not fit this optimizer:", *problems]))
    return writes


@runtime_checkable
class ProgramBuilder(Protocol):
    """The handler under `program_guard`."""

    def append_backward(
        self, loss: Tensor, parameters: Selection | None, no_grad_set: Selection | None
    ) -> list[tuple[Tensor, Tensor]]: ...
    def live_number(self, ask: Callable[[], float]) -> Number: ...


def program_builder() -> ProgramBuilder | None:
    return found if is_building_by_hand() and isinstance(found := handler.get(), ProgramBuilder) else None
