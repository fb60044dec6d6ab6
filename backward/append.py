"""Appending the gradient of a program to it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dy2static.ir import ops, prim, types
from dy2static.ir.builder import Builder
from dy2static.ir.dispatch import Op, grad_enabled, setting
from dy2static.ir.program import Block, Program, Role, Var

from .conventions import Conventions, TrackingDiscards, tracks_discards
from .forward_values import ForwardValues
from .gradient import Gradient
from .squares import smooth_squares
from .sweep import Sweep, lower_without_vjp, mark_dependents

# Whether a seed was supplied. It is decided when backward is specialised on the outputs that were used.
is_seeded = Op(
    "is_seeded", lambda seed: types.FLAG, lambda xp, seed: xp.asarray(True, types.BOOL), differentiable=False
)


def prepare(blocks: Sequence[Block]) -> None:
    """Rewrite the forward ops into those that are to be differentiated."""
    for block in blocks:
        lower_without_vjp(block)
    if tracks_discards(blocks):
        smooth_squares(blocks)


def propagate(
    blocks: Sequence[Block],
    seeds: Sequence[tuple[Var, Gradient]],
    sources: Sequence[Var],
    create_graph: bool,
    blocked: Collection[Var] = (),
) -> dict[Var, Gradient]:
    """Append to the last of `blocks`, each nested in the one before, the gradients that flow from `seeds`.

    Only variables on a path from `sources` that avoids `blocked` get one. With `create_graph` the new ops can be
    differentiated in their turn. The blocks must have been through `prepare`.
    """
    active = {source for source in sources if source.requires_grad and source not in blocked}
    for depth, block in enumerate(blocks):
        if depth and active:
            active.update(param for param in block.params if param.requires_grad)
        mark_dependents(block.ops, active, set(blocked))
    operations = [operation for block in blocks for operation in block.ops]
    with Builder(blocks[-1], Role.BACKWARD).active(), setting(grad_enabled, create_graph):
        sweep = Sweep(
            ForwardValues(blocks[-1], blocks),
            active,
            TrackingDiscards(operations, active) if tracks_discards(blocks) else Conventions(),
        )
        for target, seed in seeds:
            sweep.admit(target, seed)
        sweep.run(operations, set(sources))
        return {
            var: Gradient(sweep.conventions.released(var, grad.value, seeds), grad.present, grad.zero_if_absent)
            for var, grad in sweep.gradients.items()
        }


def append_backward(
    program: Program, targets: Sequence[Var], sources: Sequence[Var], create_graph: bool = False
) -> int:
    """Make `program` into `[forward | one seed per target | gradient ops]`; return `backward_start_idx`.

    It gains two outputs per source: the gradient, and whether there is one.
    """
    block = program.body
    prepare([block])
    with Builder(block, Role.BACKWARD | Role.LOSS).active() as builder:
        seeds = [builder.as_var(prim.fill_any_like(target, value=1.0)) for target in targets]
        last, builder.role = block.ops[-1:], Role.BACKWARD  # The forward ops may yet grow in number.
        for seed in seeds:
            seed.requires_grad = create_graph
        flagged = [Gradient(seed, len(seeds) == 1 or is_seeded(seed), zero_if_absent=False) for seed in seeds]
        found = propagate([block], list(zip(targets, flagged, strict=True)), sources, create_graph)
        with setting(grad_enabled, create_graph):
            for source in sources:
                grad = found.get(source) or Gradient(ops.scalar(0, source.dtype), False)
                block.yields += [builder.as_var(grad.cleaned()), builder.as_var(grad.flag())]
    return block.ops.index(last[0]) + 1 if last else 0
