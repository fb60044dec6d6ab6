"""`to_prim`: replacing composites by their rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from .. import ops
from ..builder import Builder
from ..dispatch import Value, as_tuple, grad_enabled, setting
from ..program import Block, Operation, Var


@dataclass
class PrimSwitches:
    """These govern the partial program only: an executor lowers whatever composite is left."""

    forward: bool = True
    backward: bool = True
    blacklist: frozenset[str] = frozenset()


switches = PrimSwitches()


def set_prim(
    *, forward: bool | None = None, backward: bool | None = None, blacklist: Iterable[str] | None = None
) -> None:
    """Change the switches for programs made from now on. Ops named in `blacklist` are never lowered by `to_prim`."""
    switches.forward = switches.forward if forward is None else bool(forward)
    switches.backward = switches.backward if backward is None else bool(backward)
    switches.blacklist = switches.blacklist if blacklist is None else frozenset(blacklist)


def to_prim(
    blocks: Block | Sequence[Block],
    blacklist: AbstractSet[str] = frozenset(),
    whitelist: AbstractSet[str] = frozenset(),
    start_idx: int = -1,
    backward_length: int = -1,
) -> None:
    """Lower, in place, the composites that are whitelisted (empty means all) and not blacklisted.

    `start_idx=k` lowers only `ops[k:]` of the first block, and `backward_length=n` spares its last
    `n` ops. The blocks that an op owns are lowered with it. Does nothing with forward prim off.
    """
    if not switches.forward:
        return
    listed = [blocks] if isinstance(blocks, Block) else blocks
    if not isinstance(listed, (list, tuple)) or not listed or not all(isinstance(each, Block) for each in listed):
        raise TypeError(f"expected a block or a sequence of blocks, but got {type(blocks).__name__}")
    for name, names in (("blacklist", blacklist), ("whitelist", whitelist)):
        if not isinstance(names, (set, frozenset)):
            raise TypeError(f"the {name} must be a set, but got {type(names).__name__}")
    first, count = listed[0], len(listed[0].ops)
    if start_idx != -1 and backward_length != -1:
        raise AssertionError("give start_idx or backward_length, not both")
    if not (-1 <= start_idx <= count and -1 <= backward_length <= count):
        raise AssertionError(f"start_idx and backward_length must lie in [-1, {count}]")

    def chosen(operation: Operation) -> bool:
        name = operation.type
        is_spared = operation.op.keeps_vjp or name in blacklist or name in switches.blacklist
        return not is_spared and (not whitelist or name in whitelist)

    owned = {block for operation in first.walk() for block in operation.blocks}
    start, stop = max(start_idx, 0), count - max(backward_length, 0)
    first.ops[start:stop] = lower(first.ops[start:stop], chosen)
    for block in listed[1:]:
        if block not in owned:
            block.ops = lower(block.ops, chosen)


def lower(operations: Sequence[Operation], chosen: Callable[[Operation], bool] = lambda _: True) -> list[Operation]:
    """`operations` with each chosen composite expanded, recursively. Results keep their variables."""
    lowered: list[Operation] = []
    for operation in operations:
        for block in operation.executed_blocks:
            block.ops = lower(block.ops, chosen)
        if operation.op.rule is not None and chosen(operation):
            lowered += lower(expand(operation, operation.op.rule), chosen)
        else:
            lowered.append(operation)
    return lowered


def expand(operation: Operation, rule: Callable[..., Value | Sequence[Value]]) -> list[Operation]:
    """The ops that `rule` builds from the op's operands and attributes, ending in the op's own results."""
    block = Block()
    tracked = any(result.requires_grad for result in operation.results)
    with Builder(block, operation.role, operation.location).active(), setting(grad_enabled, tracked):
        values = as_tuple(rule(*operation.inputs, **operation.attributes))
        produced, renames = block.producers(), dict[Var, Var]()
        for value, result in zip(values, operation.results, strict=True):
            renames[value if value in produced and value not in renames else ops.identity(value)] = result  # type: ignore[index]
    block.rename(renames)
    for emitted in block.ops:
        emitted.results = [renames.get(var, var) for var in emitted.results]
    return block.ops
