"""The reverse sweep over a block's ops, through branches, loops and lists."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

from dy2static.ir import ops, prim, types
from dy2static.ir.builder import cond, current_builder, for_loop
from dy2static.ir.dispatch import Value, grad_enabled
from dy2static.ir.errors import locate
from dy2static.ir.graphs import reachable
from dy2static.ir.ops.elementwise import barrier
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.program import IF, Block, Loop, Operation, Var
from dy2static.ir.types import ListType, Type

from . import checkpoints, gradient, rewinding
from .conventions import Conventions
from .forward_values import ForwardValues, NestedValues
from .gradient import Gradient
from .inlining import inline
from .registry import VJPS, Patch

# Their VJPs only move elements, so the zeros of an absent gradient stay zeros.
_MOVEMENTS = (ops.reshape_op, ops.transpose_op, ops.update_slice_op, ops.put)


def lower_without_vjp(block: Block) -> None:
    """A composite that has no VJP of its own is differentiated through its rule."""
    block.ops = prim.lower(block.ops, lambda each: bool(each.results) and each.op not in VJPS and not each.op.keeps_vjp)


def mark_dependents(operations: Iterable[Operation], active: set[Var], blocked: Container[Var] = ()) -> None:
    """Activity analysis: add to `active` the variables that depend differentiably on one in it."""
    for operation in operations:
        if active.isdisjoint(operation.reads()):
            continue
        for block in operation.executed_blocks:
            active.update(param for param in block.params if param.requires_grad)
            mark_dependents(block.ops, active)
        if operation.op.differentiable:
            active.update(result for result in operation.results if result.requires_grad and result not in blocked)


class Sweep:
    """Turns gradients of a block's results into gradients of what it read. `active` variables get one."""

    def __init__(self, forward: ForwardValues, active: set[Var], conventions: Conventions) -> None:
        self.forward, self.active, self.conventions = forward, active, conventions
        self.gradients: dict[Var, Gradient] = {}
        self._reshaped: dict[Var, Var] = {}
        self.rewound: set[Var] = set()  # The versions of the tensors whose writes it undoes as it goes.

    def add(self, var: Var, more: Gradient | None) -> None:
        if more is not None and var in self.active:
            value = gradient.conformed(more.value, var.type)
            more = Gradient(value, more.present, more.zero_if_absent, self.conventions.zero(var))
            self.gradients[var] = gradient.add(self.gradients.get(var), more)

    def admit(self, var: Var, more: Gradient | None) -> None:
        """Add a gradient that this sweep did not make."""
        if more is not None:
            value = self.conventions.admitted(var, more.value)
            self.add(var, more if value is more.value else Gradient(value, more.present, zero_if_absent=False))

    def run(self, operations: Sequence[Operation], keep: Container[Var] = ()) -> None:
        """A result's gradient is dropped once it has been used, unless it is one to `keep`."""
        builder = current_builder()
        reshapes = (each for each in operations if each.op is ops.reshape_op and each.result not in keep)
        self._reshaped = {each.result: each.inputs[0] for each in reshapes}
        for operation in reversed(list(operations)):
            found = [self.gradients.get(result) for result in operation.results]
            if not any(found) or not operation.op.differentiable:
                continue
            builder.location = operation.location
            if operation.op is IF:
                self._branch(operation, found)
            elif operation.op.loops:
                self._loop(Loop(operation), found)
            elif operation.op is ops.list_retype:
                self.add(operation.inputs[0], found[0])
            elif operation.op.moves_items:
                self._list_op(operation, self.gradients[operation.result])
            elif operation.op is custom_gradient:
                self._custom(operation, found)
            elif operation.op is recomputed:
                self._recomputed(operation, found)
            else:
                self._plain_op(operation, found)
                if operation.results[0] in self.rewound:
                    self.forward.provide(operation.inputs[0], rewinding.undone(operation, self.forward))
            for result in operation.results:
                if result not in keep:
                    self.gradients.pop(result, None)

    def absent(self, var: Var) -> Gradient:
        if isinstance(var.type, ListType):
            return Gradient(gradient.empty_list(var.type))
        zero = self.conventions.zero(var)
        return Gradient(ops.full(self.forward.sizes(var), zero, var.dtype), False, zero=zero)

    def _densified(self, operation: Operation, found: Sequence[Gradient | None]) -> tuple[list[Value], Value | bool]:
        """A gradient for every result, zeros for the absent ones, and whether any is present."""
        grads = [grad or self.absent(var) for grad, var in zip(found, operation.results, strict=True)]
        present: Value | bool = False
        for grad in grads:
            present = gradient.either(present, grad.present)
        return [grad.value if grad.present is present else grad.cleaned() for grad in grads], present

    def _custom(self, operation: Operation, found: Sequence[Gradient | None]) -> None:
        """The user's backward may print or raise, so a branch skips it when there is no gradient."""
        block, count = operation.blocks[0], operation.attributes["count"]
        inputs = operation.inputs[count : count + len(block.yields) // 2]
        grads, present = self._densified(operation, found)
        grads = list(map(self.conventions.admitted, operation.results, grads))
        arguments = [*grads, *map(self.forward.value, operation.inputs[count + len(inputs) :])]
        results = cond(
            present,
            lambda: inline(block, arguments).yields,
            lambda: [part for var in inputs for part in (self.absent(var).value, ops.scalar(False, types.BOOL))],
        )
        for var, value, flag in zip(inputs, results[::2], results[1::2], strict=True):
            self.admit(var, Gradient(value if grad_enabled.get() else ops.detach(value), flag))

    def _recomputed(self, operation: Operation, found: Sequence[Gradient | None]) -> None:
        inputs = operation.inputs[operation.attributes["count"] :]
        values = [self.forward.value(var) for var in inputs]
        fresh = [
            current_builder().as_var((ops.identity if isinstance(v.type, ListType) else barrier)(v)) for v in values
        ]
        for var, twin in zip(inputs, fresh, strict=True):
            twin.requires_grad = var.requires_grad
        lower_without_vjp(block := operation.blocks[0])
        again = inline(block, fresh, keep=lambda each: bool(each.results) or each.op is not ops.host)
        active = {twin for var, twin in zip(inputs, fresh, strict=True) if var in self.active}
        mark_dependents(again.ops, active)
        inner = Sweep(ForwardValues(current_builder().block), active, self.conventions.within(again.ops, active))
        for var, grad in zip(again.yields, found, strict=True):
            inner.admit(var, grad)
        inner.run(again.ops)
        for var, twin in zip(inputs, fresh, strict=True):
            self.admit(var, inner.gradients.get(twin))

    def _plain_op(self, operation: Operation, found: Sequence[Gradient | None]) -> None:
        needs = [var in self.active for var in operation.inputs]
        if not any(needs):
            return
        if operation.op not in VJPS:
            raise locate(NotImplementedError("this op has no gradient"), operation.type, operation.location)
        rule, (values, present) = VJPS[operation.op], self._densified(operation, found)
        arguments = rule.arguments(
            operation.inputs, operation.results, operation.attributes, needs, self.forward.value, self.forward.sizes
        )
        if rule.sees_absence:
            arguments["given"] = [grad is not None for grad in found]
        if operation.op is ops.gate:
            gated = arguments["present"]
            present = gated if isinstance(present, bool) else gated & present
        contributions = self.conventions.contributions(operation, values, arguments, needs)
        for var, contribution in zip(operation.inputs, contributions, strict=True):
            if isinstance(contribution, Patch):
                self._add_patch(var, contribution, present)
            elif contribution is not None:
                keeps_zeros = operation.op in _MOVEMENTS or any(grad and contribution is grad.value for grad in found)
                untouched = keeps_zeros and all(grad is None or grad.zero_if_absent for grad in found)
                self.add(var, Gradient(contribution, present, untouched))

    def _add_patch(self, var: Var, patch: Patch, present: Value | bool) -> None:
        """A part of a reshaped tensor goes straight into the total of the tensor itself, if there is one."""
        source = var
        while source in self._reshaped and source not in self.gradients:
            source = self._reshaped[source]
        if source is not var and source in self.gradients:
            inner, sizes, var = patch, self.forward.sizes(source), source
            patch = Patch(
                inner.part,
                sizes,
                lambda total, part: ops.reshape(inner.add_to(ops.reshape(total, inner.sizes), part), sizes),
            )
        self.gradients[var] = gradient.add_patch(self.gradients.get(var), patch, present, self.conventions.zero(var))

    def _list_op(self, operation: Operation, grad: Gradient) -> None:
        items, index = operation.inputs[0], self.forward.value(operation.inputs[1])
        if operation.op is ops.list_get:
            total = self.gradients.get(items) or self.absent(items)
            self.gradients[items] = Gradient(gradient.add_to_slot(total.value, index, grad))
            return
        if operation.op is ops.list_set:
            self._add_from_slot(operation.inputs[2], grad.value, index)
        self.add(items, Gradient(ops.list_clear(grad.value, index)))

    def _add_from_slot(self, var: Var, items: Value, index: Value) -> None:
        if var in self.active:
            filled = ops.list_has(items, index)
            (value,) = cond(filled, lambda: [ops.list_get(items, index)], lambda: [self.absent(var).value])
            self.add(var, Gradient(value, True if isinstance(var.type, ListType) else filled))

    def _branch(self, operation: Operation, found: Sequence[Gradient | None]) -> None:
        builder, condition = current_builder(), self.forward.value(operation.inputs[0])
        outer = [var for var in operation.reads() if var in self.active]
        # The totals so far go into the arms, which can then add to a part of one in place.
        before = {var: self.gradients[var] for var in outer if var in self.gradients}
        arms, rewound = [], [i for i, var in enumerate(operation.results) if var in self.rewound]
        sources = (rewinding.origin(operation.blocks[0], operation.blocks[0].yields[i], set()) for i in rewound)
        origins = [var for var in sources if var is not None]
        for source in operation.blocks:
            arm = Sweep(NestedValues(Block(), self.forward, operation, source), self.active, self.conventions)
            arm.gradients.update(before)
            arm.rewound = self.rewound
            for i in rewound:
                arm.forward.provide(source.yields[i], self.forward.value(operation.results[i]))
            with builder.inside(arm.forward.target):
                for var, grad in zip(source.yields, found, strict=False):
                    arm.add(var, grad)
                arm.run(source.ops)
            arms.append(arm)
        changed = [var for var in outer if any(arm.gradients.get(var) is not before.get(var) for arm in arms)]
        flagged = [
            any(var not in arm.gradients or arm.gradients[var].present is not True for arm in arms) for var in changed
        ]
        for arm in arms:
            with builder.inside(arm.forward.target):
                builder.finish([*map(arm.forward.value, origins), *arm._pack(changed, flagged)])
        builder.location = operation.location
        results = builder.append_if(condition, *(arm.forward.target for arm in arms))
        for var, value in zip(origins, results, strict=False):
            self.forward.provide(var, value)
        self._replace(changed, _unpack(changed, flagged, iter(results[len(origins) :])))

    def _loop(self, loop: Loop, found: Sequence[Gradient | None]) -> None:
        """The reverse of either loop is a `for`, which carries the gradients of the state and of outer variables."""
        operation, body = loop.operation, loop.body
        reached = _reached_by_gradients(loop, found, self.active)
        carried = [i for i, param in enumerate(loop.params) if found[i] or param in reached]
        outer = [var for var in body.free_vars() if var in reached]
        entering, leaving = [loop.final[i] for i in carried] + outer, [loop.params[i] for i in carried] + outer
        flagged = [True] * len(carried) + [
            var not in self.gradients or self.gradients[var].present is not True for var in outer
        ]
        initial = self._pack(entering, flagged)
        state_types: list[Type] = []
        for var, has_flag in zip(leaving, flagged, strict=True):
            keeps_shape = var in outer and not isinstance(var.type, ListType)
            state_types.append(initial[len(state_types)].type if keeps_shape else gradient.gradient_type(var.type))
            state_types += [types.FLAG] * (has_flag and not isinstance(var.type, ListType))
        versions = self._versions_to_rewind(loop, carried)
        rewound = [i for i in carried if loop.params[i] in versions]
        initial += [self.forward.value(loop.final[i]) for i in rewound]
        state_types += [each.type for each in initial[len(state_types) :]]
        count, saving, packed = self._trip_count(loop), list[NestedValues](), len(initial) - len(rewound)

        def reverse_iteration(done: Value, state: Sequence[Value]) -> Sequence[Value]:
            builder, iteration = current_builder(), count - 1 - done
            saving.append(NestedValues(builder.block, self.forward, operation, body, iteration))
            step = Sweep(saving[0], self.active, self.conventions)
            step.rewound = versions
            for i, value in zip(rewound, state[packed:], strict=True):
                step.forward.provide(loop.next[i], value)
            grads = _unpack(leaving, flagged, iter(state))
            step._replace(outer, grads[len(carried) :])
            for i, grad in zip(carried, grads, strict=False):
                step.add(loop.next[i], grad)
            for var, collected in zip(loop.collected, found[len(loop.final) :], strict=True):
                if collected is not None:
                    step._add_from_slot(var, collected.value, iteration)
            step.run(body.ops)
            builder.location = operation.location
            return [*step._pack(leaving, flagged), *(step.forward.value(loop.params[i]) for i in rewound)]

        results = for_loop(count, initial, reverse_iteration, state_types)
        grads = _unpack(leaving, flagged, iter(results))
        for i, value in zip(rewound, results[packed:], strict=True):
            self.forward.provide(loop.initial[i], value)
        checkpoints.bound_memory(saving[0], current_builder().block.ops[-1])
        self._replace(outer, grads[len(carried) :])
        for i, grad in zip(carried, grads, strict=False):
            self.add(loop.initial[i], grad)

    def _versions_to_rewind(self, loop: Loop, carried: Sequence[int]) -> set[Var]:
        found = set(self.rewound)
        for i in carried if not grad_enabled.get() else ():
            if loop.final[i] not in self.rewound and self.forward.is_free(loop.final[i]):
                found |= rewinding.versions_to_rewind(loop, i, self.active)
        return found

    def _trip_count(self, loop: Loop) -> Value:
        """A `while` is made to collect its conditions, so that they can be counted."""
        if loop.condition is None:
            return self.forward.value(loop.control)
        conditions = NestedValues(Block(), self.forward, loop.operation, loop.body).add_result(loop.condition)
        return ops.list_extent(conditions)

    def _pack(self, variables: Sequence[Var], flagged: Sequence[bool]) -> list[Value]:
        packed = []
        for var, has_flag in zip(variables, flagged, strict=True):
            grad = self.gradients.get(var) or self.absent(var)
            packed.append(gradient.conformed(grad.cleaned(), var.type))
            if has_flag and not isinstance(var.type, ListType):
                packed.append(grad.flag())
        return packed

    def _replace(self, variables: Sequence[Var], totals: Sequence[Gradient]) -> None:
        for var, total in zip(variables, totals, strict=True):
            self.gradients.pop(var, None)
            self.add(var, total)


def _unpack(variables: Sequence[Var], flagged: Sequence[bool], packed: Iterator[Value]) -> list[Gradient]:
    return [
        Gradient(next(packed), next(packed) if has_flag and not isinstance(var.type, ListType) else True)
        for var, has_flag in zip(variables, flagged, strict=True)
    ]


def _reached_by_gradients(loop: Loop, found: Sequence[Gradient | None], active: set[Var]) -> set[Var]:
    """The variables of a loop that get a gradient on some iteration, given which results have one."""
    needs = list(zip(loop.params, loop.next, strict=True))
    for operation in loop.body.ops:
        if operation.op.differentiable:
            needs += itertools.product(active.intersection(operation.results), operation.reads())
    seeded = (var for var, grad in zip(loop.next + loop.collected, found, strict=True) if grad and var in active)
    return reachable(seeded, (pair for pair in needs if pair[1] in active))
