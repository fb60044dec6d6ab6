"""From a finished trace to a `Model`: which of the program's parameters are inputs, and which are state."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2static.executor import places
from dy2static.ir import passes, prim
from dy2static.ir.errors import ConversionError
from dy2static.ir.program import Block, Operation, Program, Var

from ..autograd.traced.tape import STATIC_FLAGS
from ..core.eager.values import EagerValue
from ..jit.modules import is_parameter, is_torch_tensor
from ..jit.program_cache import UNSTABLE_READS
from ..nn.parameter import Parameter, settings_of
from ..runtime.control import provenance
from ..tensor import random
from ..tensor.box import Tensor
from . import messages
from .carried import Carried, StateTrace
from .model import Model, State, StateKind, Update, distinct
from .nesting import Nesting
from .targets import Target, named_tensors


def assemble(trace: StateTrace, target: Target, result: Nesting, carried: Sequence[Carried]) -> Model:
    body, guards, examples = trace.root, trace.guards, trace.examples
    inputs = [trace.param_of(tensor) for tensor in examples.tensors]
    found = guards.compile([])(target.given, examples.args, {})
    if found is None:
        raise ConversionError(UNSTABLE_READS)
    values = dict(zip(body.params, found[0], strict=True))
    by_expression = {f"{slot.name}_": guards.real.get(id(slot.value), slot.value) for slot in guards.slots.values()}
    tensors = {param: by_expression.get(each) for param, each in zip(body.params, guards.inputs, strict=True)}
    if not trace.policy.allows(STATIC_FLAGS):
        provenance.compute_flags(body)
    if trace.standalone:
        messages.raise_by_checks(body)
        body.ops = prim.lower(body.ops, lambda operation: operation.op.keeps_vjp)
    elif examples.as_arrays:  # Once loaded, it is to have the gradients that `value_and_grad` gives.
        body.ops.append(Operation(prim.track_discards, [], []))
    passes.remove_dead_code(body)
    used = {*Block((), body.ops, body.yields).free_vars(), *(each.param for each in carried)}
    body.params = [*inputs, *(param for param in body.params if param in used and param not in inputs)]

    names, state = named_tensors(target.given) | trace.new_buffers, list[State]()
    taken = {*examples.names, *names.values()}
    for param in body.params[len(inputs) :]:
        name, kind = _identify(tensors[param], param, names)
        taken.add(name := name if tensors[param] in names else distinct(name, taken))
        state.append(state_of(name, kind, values[param], tensors[param]))
    for param, name in zip(body.params, [*examples.names, *(each.name for each in state)], strict=True):
        param.name = name
    return Model(
        target.name,
        Program(body),
        examples.arguments,
        examples.names,
        state,
        result,
        [Update(body.params.index(param), in_place) for param, _, in_place in carried],
        target.definition(),
        trace.attribute_names(trace.read_locations),
        trace.attribute_names(trace.untracked),
        trace.attribute_names(trace.aliased),
    )


def state_of(name: str, kind: StateKind, value: EagerValue, tensor: Any) -> State:
    array = np.array(places.to_host(value.array), copy=is_torch_tensor(tensor) or None)  # That has only lent it.
    return State(name, kind, array, settings_of(tensor) if isinstance(tensor, Parameter) else None)


def _identify(tensor: Any, param: Var, names: dict[Tensor, str]) -> tuple[str, StateKind]:
    if tensor is random._key:
        return "random_key", "random_key"
    if tensor is random._counter:
        return "random_counter", "random_counter"
    # The path by which the trace reached it, less the steps that name no attribute.
    steps = re.findall(r"\w+", re.sub(r"^function(\.\d+)?|<\d+>|__\w+__", "", param.name))
    name = names.get(tensor) or "_".join(step for step in steps if step != "None") or "value"
    if is_parameter(tensor):
        return name, "parameter"
    if not (isinstance(tensor, Tensor) or is_torch_tensor(tensor)) and not param.shape and param.name:
        return name, "number"
    return name, "buffer" if tensor in names else "constant"
