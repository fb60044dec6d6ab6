"""From a forward program to the two programs that run it as one node of the eager tape."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dy2static.ir import ops, passes, prim
from dy2static.ir.dispatch import OPS
from dy2static.ir.prim.convolution import CONVOLUTIONS
from dy2static.ir.prim.custom import custom_gradient, recomputed
from dy2static.ir.prim.pooling import max_pool2d
from dy2static.ir.program import Block, Operation, Program, Role, Var

from .append import append_backward, is_seeded
from .recompute import worth_recomputing
from .registry import VJPS

# An executor may run these whole, faster than their rules.
_FOR_EXECUTORS = frozenset(op.name for op in OPS.values() if op.routine or op in (*CONVOLUTIONS, max_pool2d))


class PrimHooks:
    """Lowers composites around `append_backward`, keeping those with a custom VJP whole until it has run."""

    def __init__(self, program: Program) -> None:
        both_on = prim.switches.forward and prim.switches.backward
        custom = (each.op for each in program.body.walk_executed() if each.op.rule is not None and each.op in VJPS)
        self.custom_vjps = {op.name for op in custom} if both_on else set()

    def before_append_backward(self, program: Program) -> Program:
        prim.to_prim(program.body, blacklist=self.custom_vjps | _FOR_EXECUTORS)
        return program

    def after_append_backward(self, program: Program, backward_start_idx: int) -> tuple[Program, int]:
        backward_length = len(program.body.ops) - backward_start_idx
        if self.custom_vjps:
            # A whitelist would not do: it would also spare the composites that the rules emit.
            prim.to_prim(program.body, _FOR_EXECUTORS, backward_length=backward_length)
        return program, len(program.body.ops) - backward_length

    def after_infer(self, program: Program) -> Program:
        prim.to_prim(program.body, _FOR_EXECUTORS)
        return program


@dataclass
class JointProgram:
    """`[forward | seeds | backward]`. It yields the forward outputs, then each source's gradient and flag."""

    program: Program
    backward_start_idx: int
    output_count: int
    targets: list[int]  # The outputs that can receive a gradient.
    sources: list[int]  # The inputs that want one.

    def seed_ops(self) -> list[Operation]:
        """Found by position, since an ordinary constant is a `fill_constant` too.

        A lowered seed of unknown shape is preceded by the ops that read its sizes, and a complex one by its parts.
        """
        found: list[Operation] = []
        for each in reversed(self.program.body.ops[: self.backward_start_idx]):
            if len(found) == len(self.targets):
                break
            is_filled = each.op in (prim.fill_any_like, ops.fill_constant, ops.from_parts)
            if is_filled and not (found and found[-1].op is ops.from_parts and each.result in found[-1].inputs):
                found.append(each)
        return found[::-1]


def differentiate(forward: Program, create_graph: bool = False) -> JointProgram:
    program = forward.clone()
    passes.remove_dead_code(program.body)
    hooks, body = PrimHooks(program), program.body
    hooks.before_append_backward(program)
    output_count = len(body.yields)
    targets = [i for i, var in enumerate(body.yields) if var.requires_grad]
    sources = [i for i, var in enumerate(body.params) if var.requires_grad]
    index = append_backward(program, [body.yields[i] for i in targets], [body.params[i] for i in sources], create_graph)
    program, index = hooks.after_append_backward(program, index)
    passes.verify_if_asked(program)
    return JointProgram(program, index, output_count, targets, sources)


def _with_seeds_as_inputs(joint: JointProgram) -> tuple[Program, int]:
    """The seeds never run: the tape supplies their variables. Also returns where backward now starts."""
    seeds, body = joint.seed_ops(), joint.program.body
    operations = [operation for operation in body.ops if operation not in seeds]
    block = Block([*body.params, *(seed.result for seed in seeds)], operations, body.yields)
    return Program(block).clone(), joint.backward_start_idx - len(seeds)


def specialized(backward: Program, seeded: Sequence[bool]) -> Program:
    """`backward`, whose last inputs are the seeds, for the case that only the `seeded` ones were given."""
    program = backward.clone()
    body = program.body
    given = dict(zip(body.params[len(body.params) - len(seeded) :], seeded, strict=True))
    for operation in body.ops:
        if operation.op is is_seeded:
            operation.attributes = {"shape": (), "value": given[operation.inputs[0]], "dtype": operation.result.dtype}
            operation.op, operation.inputs = ops.fill_constant, []
    return program


def gradient_program(forward: Program, seeded: Sequence[bool]) -> Program:
    """A differentiable program from the inputs and seeds to the gradients. It repeats the forward work."""
    joint = differentiate(forward, create_graph=True)
    program = specialized(_with_seeds_as_inputs(joint)[0], seeded)
    del program.body.yields[: joint.output_count]
    drop_prints(program)
    return program


def drop_prints(program: Program) -> None:
    """Remove host calls without results. The run that this program repeats has already made them."""
    for block in program.blocks:
        block.ops = [each for each in block.ops if each.results or each.op is not ops.host]


def with_other_backwards(forward: Program, replacements: Mapping[Block, Block]) -> Program:
    """A program that repeats a run of `forward`, with other blocks for its custom gradients."""
    drop_prints(program := forward.clone())
    pending = [program.body]
    for block in pending:
        for operation in block.walk_executed():
            if operation.op is custom_gradient:
                operation.blocks = tuple(replacements.get(old, old) for old in operation.blocks)
            elif operation.op is recomputed:
                operation.blocks = (operation.blocks[0].copy({}),)
                pending += operation.blocks
    return program


def split(joint: JointProgram) -> tuple[Program, Program]:
    """Forward, from inputs to outputs and saved values; and backward, from those and the seeds to gradients."""
    program, start = _with_seeds_as_inputs(joint)
    body, input_count = program.body, len(joint.program.body.params)
    inputs, seeds = body.params[:input_count], body.params[input_count:]
    # Optimising the two together lets backward share what forward computed. The mark survives it.
    for operation in Block((), body.ops[start:]).walk_executed():
        operation.role |= Role.GRADIENT_PASS
    body.ops = prim.lower(body.ops, lambda operation: operation.type not in _FOR_EXECUTORS)
    passes.optimize(program)
    forward = Block(inputs, [], body.yields[: joint.output_count])
    late = Block([], [], body.yields[joint.output_count :])
    early = set(inputs)
    for operation in body.ops:
        # A size is read where its tensor lives, so that the tensor itself need not be kept.
        if Role.GRADIENT_PASS not in operation.role or (operation.op is ops.dim and operation.inputs[0] in early):
            forward.ops.append(operation)
            early.update(operation.results)
        else:
            late.ops.append(operation)
    saved = _save_or_recompute(forward, late, early)
    forward.yields += saved
    late.params = [*saved, *seeds]
    return Program(forward), Program(late).clone()


def _save_or_recompute(forward: Block, backward: Block, early: set[Var]) -> list[Var]:
    """Copy into `backward` the forward ops that are worth repeating; return what it must still be given."""
    producers, needed = forward.producers(), {var for var in backward.free_vars() if var in early}
    saved = set(forward.params)
    for var in producers:
        if var in needed and not worth_recomputing(var, producers, saved.__contains__):
            saved.add(var)
    provided: dict[Var, bool] = {}  # Whether it is saved.
    operations: list[Operation] = []

    def provide(wanted: Var) -> None:
        pending: list[Var | Operation] = [wanted]  # An op waits here for its operands.
        while pending:
            if isinstance(item := pending.pop(), Operation):
                operations.append(again := copy.copy(item))
                again.role = Role.BACKWARD
            elif item in early and item not in provided:
                provided[item] = item in saved or not worth_recomputing(item, producers, saved.__contains__)
                if not provided[item]:
                    pending += [producers[item], *reversed(producers[item].inputs)]

    for operation in backward.ops:
        for var in operation.reads():
            provide(var)
        operations.append(operation)
    for var in backward.yields:
        provide(var)
    backward.ops = operations
    return [var for var, is_saved in provided.items() if is_saved]
