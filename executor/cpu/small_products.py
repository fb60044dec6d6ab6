"""Products of tiny matrices, written out term by term: choosing a tile would take longer than the arithmetic."""

from __future__ import annotations

import itertools

from dy2static.ir import dims
from dy2static.ir.program import Operation
from dy2static.ir.types import FLOAT32, FLOAT64, c_name

from ..plan.strides import StridePlan

_MOST_TERMS = 125
_MULTIPLY_ADD = {FLOAT32: "MADD", FLOAT64: "MADD64"}


def small_product(operation: Operation, strides: StridePlan) -> str | None:
    """A kernel with a blank name, which takes the operands and then the result; or None if it is not such a product."""
    (x, y, *addends), result = operation.inputs, operation.result
    if result.dtype not in _MULTIPLY_ADD or not x.rank == y.rank == 2:
        return None
    if not dims.is_static([*x.shape, *y.shape, *strides.of(x), *strides.of(y)]):
        return None
    rows, depth, columns = (dims.static_size([size]) for size in (*x.shape, y.shape[1]))
    if not 0 < rows * depth * columns <= _MOST_TERMS:
        return None
    (x_row, x_column), (y_row, y_column), type_ = strides.of(x), strides.of(y), c_name(result.dtype)
    lines = [f"{type_} *const {name} = args[{i}].pointer;" for i, name in enumerate([*"xy", *"a" * len(addends), "r"])]
    for i, j in itertools.product(range(rows), range(columns)):
        total = "0"
        for k in range(depth):
            factors = f"x[{i} * {x_row} + {k} * {x_column}], y[{k} * {y_row} + {j} * {y_column}]"
            total = f"{_MULTIPLY_ADD[result.dtype]}({factors}, {total})"
        added = "".join(f" + a[{j + i * columns * (each.rank == 2)}]" for each in addends)
        lines.append(f"const {type_} t{i * columns + j} = {total}{added};")
    lines += [f"r[{i}] = t{i};" for i in range(rows * columns)]  # Last, since the addend may be the same memory.
    body = "".join(f"    {line}\n" for line in lines)
    heading = "static void @_rows(const Word *args, i64 begin, i64 end, char *scratch)"
    return f"{heading} {{\n{body}}}\nconst Kernel @ = {{@_rows}};\n"
