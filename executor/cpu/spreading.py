"""A loop with independent steps as a C function of its own, which runtime/spread.c calls from several threads."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from dy2static.ir.dims import Symbol
from dy2static.ir.program import Loop
from dy2static.ir.types import c_name

from ..c_text import Lines
from .independence import Affine, Independent

if TYPE_CHECKING:
    from .driver import Driver


def spread(c: Driver, loop: Loop, found: Independent, print_steps: Callable[[str, str], None]) -> None:
    """Print the loop, whose carried tensors are ready to be written, and add its function to the driver's."""
    name, count = f"loop{len(c.functions)}", c.name(loop.control)
    known = {c.name(var) for var in loop.body.free_vars()} | {c.size(symbol) for symbol in c.bound}
    outer, c.code = c.code, Lines(1)
    for i, rows in enumerate(found.lent):
        c.code.add(f"{c.name(rows.tensor)} = lent[{i}].data;")
    print_steps("first", "end")
    steps, c.code = c.code.text(), outer

    used = set(re.findall(r"\w+", steps))
    locals_ = {each: type_ for each, type_ in c.variables().items() if each in used}
    literals = {c.name(var): text for var, text in c.literals.items() if var in c.numbers and c.name(var) in known}
    captured = {each: type_ for each, type_ in locals_.items() if each in known and each not in literals}
    captured |= {"in": "Slot *"} if "in" in used else {}
    for param in loop.params:
        captured[c.next_name(param)] = f"{c_name(param.dtype)} *"
        unknown = (axis for axis, dim in enumerate(param.shape) if isinstance(dim, Symbol))
        captured |= {f"{c.next_name(param)}{axis}": "i64 " for axis in unknown}
    values = literals | {each: f"captured->{each}" for each in captured}
    c.functions.append(
        f"typedef struct {{ {' '.join(f'{type_}{each};' for each, type_ in captured.items())} }} {name}_Captured;\n"
        f"static void {name}(Call *call, Object **refs, const void *context, const Lent *lent, i64 first, i64 end) {{\n"
        f"    const {name}_Captured *const captured = context;\n"
        "    i64 ticks = TICKS;\n"
        + "".join(
            f"    {type_}{each}{f' = {values[each]}' if each in values else ''};\n"
            for each, type_ in (locals_ | captured).items()
        )
        + f"{steps}}}\n"
    )

    def at(position: Affine, step: str) -> str:
        terms = [f"{number} * {step if var is loop.index else c.name(var)}" for var, number in position.terms]
        return f"({' + '.join([*sorted(terms), f'{position.offset}LL'])})"

    ends = "0LL", f"({count} - 1)"
    apart = [f"{at(index, step)} >= 0" for index in found.indices for step in ends]
    lent = []
    for rows in found.lent:
        tensor, (size, *row) = rows.tensor, rows.tensor.shape
        # Rows are copied before their step has checked its index.
        apart += [f"(u64){at(rows.first, step)} < (u64)larger(0, {c.size(size)} - {rows.span - 1})" for step in ends]
        geometry = at(rows.first, ends[0]), rows.first.slope(loop.index), rows.span
        sizes = f"(i64){c.count(row)} * {tensor.dtype.itemsize}", tensor.dtype.itemsize
        lent.append(f"{{{', '.join(map(str, (c.name(tensor), *geometry, *sizes)))}}}")
    with c.code.braces():
        c.code.add(f"const {name}_Captured captured = {{{', '.join(captured)}}};")
        c.code.add(f"const Lent lent[] = {{{', '.join(lent) or '{0}'}}};")
        c.code.add(f"if (--{name}_rest < 0 && {' && '.join(dict.fromkeys([f'{count} < 1LL << 40', *apart]))})")
        fields = f"{name}, &captured, lent, {len(lent)}, {c.buffers.slot_count}"
        c.code.add(f"    {name}_rest = d2s_spread(call, refs, &(Steps){{{fields}}}, {count});")
        c.code.add(f"else {name}(call, refs, &captured, lent, 0, {count});")
