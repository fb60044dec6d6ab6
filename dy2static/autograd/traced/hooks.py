"""`Tensor.register_hook` inside a converted function.

A hook is traced when it is registered, into a `custom_gradient` whose result nothing reads. It must see the gradient
of every use of the tensor, earlier ones too. So before a gradient is taken, it is moved in front of those uses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from dy2static.backward.data_flow import DataFlow
from dy2static.backward.inlining import inline
from dy2static.ir import ops, types
from dy2static.ir.builder import Builder, cond
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import ConversionError, Span
from dy2static.ir.prim.custom import custom_gradient
from dy2static.ir.program import IF, Block, Operation, Var

from ...core.stand_ins import StandIn
from ...runtime.control import branches
from ...runtime.evaluation import call
from ...runtime.objects.aliases import Staleness
from ...runtime.trace import Trace
from ...tensor.box import NOT_ON_TAPE, Tensor, hook_result
from .custom_gradients import attach, flagged, gradient_params, raising_gradient, trace_backward
from .tape import tape_of

_OUTSIDE = "Register it outside, on an argument, a parameter or a result of the converted function."


def _refusal(problem: str, at: Span | None = None, fix: str = _OUTSIDE) -> ConversionError:
    return ConversionError(f"This `register_hook` {problem}.", fix=fix, at=at)


class Handle(StandIn):
    def __init__(self, trace: Trace) -> None:
        self._trace, self._block, self._operation = trace, trace.block, trace.block.ops[-1]

    def remove(self) -> bool:
        if self._trace.block is not self._block:
            raise _refusal("is removed in another branch or loop", fix="Remove it where it is registered.")
        operation = self._operation
        if was_registered := operation.op is custom_gradient:
            operation.op, operation.inputs, operation.attributes, operation.blocks = (
                ops.identity,
                operation.inputs[:1],
                {},
                (),
            )
        return was_registered


def register(trace: Trace, tensor: Tensor, hook: Callable[[Tensor], Tensor | None]) -> Handle:
    var = trace.as_var(tensor._read())
    if trace.may_be_outside(tensor) or tensor._is_tracked_leaf():
        raise _refusal("is on a tensor that may outlast the call, and would keep the hook")
    if trace.is_static or trace.is_unchecked:
        raise _refusal("is inside a backward, or in a program that is built by hand")
    is_on_tape = tensor._is_on_tape()
    ops.require(getattr(is_on_tape, "value", is_on_tape), RuntimeError, NOT_ON_TAPE)
    (grad,) = gradient_params(block := trace.new_block(), [var])

    def backward() -> None:
        given = Tensor._of(grad)
        new = branches.on_each_path(lambda each: Tensor._of(hook_result(each, given, grad)), call(hook)(given))
        trace.finish(flagged(new._read(), (), var.dtype))

    with setting(grad_enabled, True):
        name = getattr(hook, "__name__", type(hook).__name__)
        traced, written = trace_backward(trace, name, block, backward, [(var.sizes, var.dtype)], hook)
        calls_python = any(each.op.calls_python for each in block.walk_executed())
        if calls_python or not all(isinstance(each, Staleness) for each in written):
            raise _refusal("has a hook with an effect, such as a write to an object, a print or a draw")
        if var in block.free_vars():
            _read_without_gradient(trace, block, var)
        attach(trace, block, [var], [var], traced)
    tape_of(trace).late_reads.hooks.add(trace.block.ops[-1].blocks[0])
    return Handle(trace)


def _read_without_gradient(trace: Trace, block: Block, var: Var) -> None:
    """The hook reads its own tensor. A second gradient would have to pass through the hook again, and raises."""
    with trace.inside(start := trace.new_block()):
        twin = raising_gradient(trace, var, [var], "a hook that reads its own tensor has no second derivative here")
        block.rename({var: trace.as_var(twin)})
    block.ops[:0] = start.ops


@dataclass
class _Hook:
    operation: Operation
    path: list[tuple[Operation | None, Block]]  # The blocks around it, each with its owner unless it is still open.


def _waiting(block: Block, hooks: set[Block], path: list[tuple[Operation | None, Block]]) -> Iterator[_Hook]:
    for operation in block.ops:
        if operation.op is custom_gradient and operation.blocks[0] in hooks:
            yield _Hook(operation, path)
        for inner in operation.executed_blocks:
            yield from _waiting(inner, hooks, [*path, (operation, inner)])


def install(trace: Trace, targets: Iterable[Var]) -> None:
    """Put each hook that is still waiting between its tensor and the uses of that."""
    log, blocks, wanted = tape_of(trace).late_reads, trace.open_blocks(), set(targets)
    if not log.hooks:
        return
    paths = [[(None, each) for each in blocks[: depth + 1]] for depth in range(len(blocks))]
    found = [hook for block, path in zip(blocks, paths, strict=True) for hook in _waiting(block, log.hooks, [*path])]
    flow = DataFlow(blocks, lambda var: var.requires_grad)
    # The first hook is the first to get the gradient, so it is the last in the program.
    chains: dict[Var, list[_Hook]] = {}
    for hook in found:
        chains.setdefault(hook.operation.inputs[0], []).insert(0, hook)
    for var, chain in chains.items():
        if var in log.hooked or not wanted.isdisjoint(flow.bypassing(var)):
            problem = "is on a tensor from a branch, loop or list, which may also be used in or before it"
            raise _refusal(problem, chain[0].operation.location, "Register it where the tensor is computed.")
    for var, chain in chains.items():
        log.hooked[var] = _place(trace, var, chain)


def _place(trace: Trace, var: Var, chain: Sequence[_Hook]) -> Var:
    """Returns the variable that now holds the tensor before its hooks."""
    at = chain[0].operation.location
    home = next(block for _, block in chain[0].path if var in block.params or var in block.producers())
    producer = home.producers().get(var)
    if producer is None or producer.op is ops.replace_data:
        raise _refusal(
            "is on a tensor that a loop carries, or that was written under `no_grad`",
            at,
            "Register it where the tensor is computed.",
        )
    for hook in chain:
        hook.path[-1][1].ops.remove(hook.operation)
        tape_of(trace).late_reads.hooks.remove(hook.operation.blocks[0])
        for owner, arm in takewhile(lambda step: step[1] is not home, reversed(hook.path)):
            if owner is None or owner.op is not IF:
                raise _refusal("is in a loop or a branch, and its tensor is from before that", at)
            _make_conditional(trace, hook.operation, owner.inputs[0], arm is owner.blocks[0])
    first = next((i for i, each in enumerate(home.ops) if _passes_gradient(each, var)), len(home.ops))
    later = {result for each in Block((), home.ops[first:]).walk_executed() for result in each.results}
    inner = {result for each in home.ops for block in each.executed_blocks for result in _defined_in(block)}
    if any(each in later or each in inner for hook in chain for each in hook.operation.inputs):
        problem = "depends on a value that is computed in a branch, or after the tensor's first use"
        raise _refusal(problem, at, "Compute that first, or register the hook on a `clone()` and use that.")
    raw = before = var.twin()
    raw.scope, producer.results = home, [raw if each is var else each for each in producer.results]
    Block((), home.ops[:first]).rename({var: raw})
    for hook in chain:
        operation = hook.operation
        operation.inputs = [before, before, *(raw if each is var else each for each in operation.inputs[2:])]
        before = var if hook is chain[-1] else operation.result
        before.scope, operation.results = home, [before]
    home.ops[first:first] = [hook.operation for hook in chain]
    return raw


def _defined_in(block: Block) -> list[Var]:
    return [result for each in block.walk_executed() for result in each.results]


def _passes_gradient(operation: Operation, var: Var) -> bool:
    return var in operation.reads() and any(result.requires_grad for result in operation.results)


def _make_conditional(trace: Trace, operation: Operation, condition: Var, when: bool) -> None:
    """The hook acts only if the program took that arm."""
    old, log = operation.blocks[0], tape_of(trace).late_reads
    block = Block([*(each.twin() for each in old.params), condition.twin()])
    *arguments, flag = block.params
    with Builder(block, location=operation.location).active() as builder:
        arms: list[Callable[[], Sequence[Value]]] = [
            lambda: inline(old, arguments).yields,
            lambda: [arguments[0], ops.scalar(True, types.BOOL)],
        ]
        builder.finish(cond(flag, *(arms if when else arms[::-1])))
    operation.inputs, operation.blocks, log.backwards[block] = (
        [*operation.inputs, condition],
        (block,),
        log.backwards[old],
    )
