"""The functions of a custom op that cannot be converted, as host ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2static.ir import dims, ops, types
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span, locate
from dy2static.ir.types import Array, Type

from ...core.box import Box, is_in_scope
from ...core.eager import cuts
from ...core.number import Number, python_size
from ...runtime.control import effects
from ...runtime.control.recipes import RecipeBuilder
from ...runtime.objects.reach import Reach
from ...runtime.objects.values import Unreachable
from ...runtime.python.calling_out import Run, call_out
from ...runtime.trace import Trace
from ...tensor.box import Tensor
from ..custom_forward import Definition, finished, own_copy, run_alone
from ..result_types import DECLARE, Answer, NewResultType, Signature, earlier_answer, signature_for
from ..value_types import ValueType, elements_of, value_in
from .custom_gradients import raising_gradient
from .tape import tape_of

GIVE_A_VJP = "Give it one with `@ds.autograd.custom_op` and `@op.vjp`, or detach what it is given."
_MOST_KEPT = 1 << 24  # Elements of results, for a call that may have to start again.


def tracked_reads(trace: Trace, function: Callable[..., Any], args: Sequence[object]) -> list[Value]:
    """What `value_and_grad` follows, among all that the function can reach through objects from outside."""
    if not cuts.is_marking():
        return []
    reached, stand_ins = Reach(function, args).objects(), trace.guards.stand_ins
    reached += [stand_ins[id(each)] for each in reached if id(each) in stand_ins]
    held = {id(each) for each in reached}
    reached += [gained for key, (_, gained) in trace.appended.items() if key in held]
    reached += [value for target, _, value in trace.stored_items if id(target) in held]
    values = [
        value_in(each)
        for each in Reach(function, reached).objects()
        if isinstance(each, Number) or (isinstance(each, Box) and _is_in_program(trace, each))
    ]
    return [each for each in values if each is not None and each.requires_grad and is_in_scope(each)]


def _is_in_program(trace: Trace, box: Box) -> bool:
    return not trace.is_outside(box) or id(box._storage()) in trace.guards.box_values


def _can_start_again(trace: Trace, reach: Reach) -> bool:
    """Whether a second run would come here by the same way, and nothing has been done that it would do twice."""
    calls_out, slots = trace.calls_out, trace.guards.slots
    assigned, mutated = [*reach.assigned, *calls_out.assigned], [*map(id, reach.mutated), *calls_out.mutated]
    sees_change = not trace.guarded.isdisjoint(assigned) or any(key in slots for key in mutated)
    return calls_out.is_replayable and not (trace.has_deferred_writes or sees_change)


def _expected_type(trace: Trace, op: Definition, operands: Sequence[Any], signature: Signature) -> ValueType | None:
    if op.returns is not None:
        return ValueType.declared(op.returns, operands)
    guards, found = trace.guards, op.types.get(signature)
    with guards.failing_because(f"uses the custom op `{op.name}`, which has returned another type"):
        guards.require(f"{guards.constant(op.types)}.get({guards.constant(signature)}) == {guards.constant(found)}")
    return found


def forward(trace: Trace, op: Definition, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """`operands` are off the tape. The result wants a gradient only if the function reads something else that does."""
    function, log, at = op.functions[0], tape_of(trace).late_reads, trace.here()
    name, known, returns, is_recorded = op.name, op.types, op.returns, grad_enabled.get() and not cuts.is_marking()
    args, signature = (tuple(operands), tuple(attributes.items())), signature_for(operands, attributes)
    expected = _expected_type(trace, op, operands, signature)
    can_start_again = not log.open_vjps and _can_start_again(trace, Reach(function, args))
    if expected is None and not can_start_again:
        raise ConversionError(
            f"The custom op `{name}` runs in Python, and the type of its result is not known yet.",
            why="Only a real call shows that, and after the effects before this line the program cannot start again.",
            fix=DECLARE,
        )

    def run(function: Callable[..., Any], given: Sequence[Any]) -> list[Array]:
        answer, answers = earlier_answer(known), effects.running.get().foreign_results
        with setting(grad_enabled, is_recorded):
            result = (
                answer.result
                if answer
                else finished(name, run_alone(name, function, given[0], dict(given[1])), given[0], returns)
            )
        if (found := ValueType.of(result)) is None:
            raise _mistyped(name, f"a {type(result).__name__}, which a program cannot hold", at)
        is_kept = can_start_again and _keep(answers, Answer(known, result), found)
        if expected is not None and expected.joined(found) == expected:
            return [expected.stored(result)]
        known.note(signature, found)
        if not is_kept or (answer and expected and not expected.joined(found)):
            raise _mistyped(name, f"a {found}, but the program was made for {expected or 'no result'}. {DECLARE}", at)
        stop = NewResultType(f"The custom op `{name}` has returned a new type.", fix=DECLARE, at=at)
        stop.answers = answers
        raise stop

    results = [] if expected is None else [expected.in_program]
    if log.open_vjps:
        found = _in_backward(trace, run, function, args, results)
    else:
        was_replayable = trace.calls_out.is_replayable
        found = call_out(run, function, args, results)
        trace.calls_out.is_replayable = was_replayable and can_start_again
    if expected is None:
        raise Unreachable
    return expected.traced(
        *cuts.without_derivative(found, tracked_reads(trace, function, args), f"`{name}`", GIVE_A_VJP)
    )


def _keep(answers: list[Answer | None], answer: Answer, type_: ValueType) -> bool:
    """False once there are too many. One None then takes their place."""
    if answers == [None] or len(answers) * (dims.static_size(type_.in_program.shape) + 32) > _MOST_KEPT:
        answers[:] = [None]
        return False
    answers.append(answer)
    return True


def _mistyped(name: str, what: str, at: Span | None) -> TypeError:
    return locate(TypeError(f"the custom op {name} returned {what}"), "", at)


def _in_backward(
    trace: Trace, run: Run, function: Callable[..., Any], args: Sequence[Any], results: Sequence[Type]
) -> Sequence[Value]:
    """It is no effect of the call unless the gradient is taken inside, and the sweep sees to that."""
    tape_of(trace).late_reads.foreign.append(function)
    return effects.on_host(lambda given: run(*given), (function, args), results, can_repeat=True, fix=GIVE_A_VJP)


def backward(
    trace: Trace,
    op: Definition,
    grad: object,
    arguments: dict[str, Any],
    operands: Sequence[Value | None],
    jvp: Callable[..., Any] | None = None,
) -> list[Value]:
    """For each operand that is given, its gradient and whether there is one. For a `jvp`, that is the result."""
    rule = jvp or op.functions[1]
    wanted = [(position, each.dtype) for position, each in enumerate(operands) if each is not None]
    inputs, count = [each for each in operands if each is not None], len(operands)

    def run(function: Callable[..., Any], given: Sequence[Any]) -> list[Array]:
        real_grad, named, shapes = given
        with setting(grad_enabled, False):
            grads = op.per_operand(function(own_copy(real_grad), **{key: own_copy(each) for key, each in named}), count)
            found = []
            for (position, dtype), shape in zip(wanted, shapes, strict=True):
                is_there = grads[position] is not None
                array = (
                    elements_of(Tensor._of(op.gradient(grads[position], shape, dtype)))
                    if is_there
                    else np.zeros(shape, dtype)
                )
                found += [np.array(array, order="C"), np.array(is_there)]
        return found

    args = (grad, tuple(arguments.items()), tuple(tuple(map(python_size, each.sizes)) for each in inputs))
    results = [
        part for each in inputs for part in (types.map_symbols(each.tensor_type, lambda _: dims.ANY), types.FLAG)
    ]
    builder = RecipeBuilder(trace, snapshot=True)
    builder.recipe((rule, args))
    with setting(grad_enabled, False):
        found = list(_in_backward(trace, run, rule, args, results))
    what, tracked = (
        f"the {'JVP' if jvp else 'VJP'} of `{op.name}`",
        [*builder.tracked, *tracked_reads(trace, rule, args)],
    )
    for position, operand in enumerate(inputs):
        value = ops.reshape(found[2 * position], operand.sizes)
        value = raising_gradient(trace, value, tracked, f"{what} runs in Python, and so has no derivative")
        fix = "Write it with array or tensor functions, and with custom ops for the rest."
        (found[2 * position],) = cuts.without_derivative([value], tracked, f"{what}, which runs in Python", fix)
    return found
