"""The C statement of each primitive that is not part of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from dy2static.ir import dims, ops
from dy2static.ir.dims import Dim
from dy2static.ir.dispatch import OPS, Op
from dy2static.ir.ops.sizes import Pattern, fill_dims
from dy2static.ir.prim import convolution
from dy2static.ir.program import Operation, Var
from dy2static.ir.types import COMPLEX128, FLOAT32, FLOAT64, INT64, ListType, TensorType, c_name

from ..plan import sizes as plan_sizes
from ..plan.fusion import strides_along
from ..plan.kernel import expression, literal, op_expression
from ..plan.strides import Strides, dense_strides, without_units
from .addends import matmul_add
from .finishing import finished_conv2d
from .packing import pack, packed_matmul
from .pooling import direct_max_pool2d
from .small_products import small_product
from .windows import unshared

if TYPE_CHECKING:
    from .driver import Driver

Statement: TypeAlias = Callable[["Driver", Operation], None]
STATEMENTS: dict[Op, Statement] = {}
HEADERS = '#include "convolution.h"\n#include "outside.h"\n#include "solvers.h"\n'  # What they call beyond dy2static.h.


def _statement(*kinds: Op) -> Callable[[Statement], Statement]:
    def register(emit: Statement) -> Statement:
        STATEMENTS.update(dict.fromkeys(kinds, emit))
        return emit

    return register


def slot_rank(items: Var) -> int:
    """How many sizes each element of a list has room for."""
    assert isinstance(items.type, ListType)
    element = items.type.element
    return len(element.shape) or int(element.dtype == COMPLEX128) if isinstance(element, TensorType) else 0


def _call(c: Driver, function: str, *arguments: object) -> None:
    c.code.add(f"{{ {function}({', '.join(map(str, arguments))}); }}")


def _around_axis(c: Driver, x: Var, axis: int) -> list[str]:
    """The element counts before, along and after an axis."""
    return [c.count(x.shape[:axis]), c.size(x.shape[axis]), c.count(x.shape[axis + 1 :])]


def emit_elementwise(c: Driver, operation: Operation) -> None:
    c.code.add(f"{c.name(operation.result)} = {expression(operation, [c.name(var) for var in operation.inputs])};")


@_statement(ops.fill_constant)
def _fill(c: Driver, operation: Operation) -> None:
    c.code.add(f"{c.name(operation.result)} = {literal(operation.attributes['value'], operation.result.dtype)};")


@_statement(ops.dim)
def _dim(c: Driver, operation: Operation) -> None:
    c.code.add(f"{c.name(operation.result)} = {c.size(operation.inputs[0].shape[operation.attributes['axis']])};")


@_statement(ops.undefined)
def _undefined(c: Driver, operation: Operation) -> None:
    result = operation.result
    if isinstance(result.type, ListType):
        _list_new(c, operation)
    elif result.shape:
        c.bind(result, ["0"] * result.rank)
        c.allocate(result)
    else:
        c.code.add(f"{c.name(result)} = 0;")


@_statement(ops.iota)
def _iota(c: Driver, operation: Operation) -> None:
    result = operation.result
    c.allocate(result)
    _call(c, f"d2s_iota_{c_name(result.dtype)}", c.name(result), c.count(result.shape))


def _starts(c: Driver, pattern: Pattern, operands: Sequence[Var]) -> Sequence[Dim]:
    return fill_dims(pattern, (TensorType((), INT64, c.symbol_of(var)) for var in operands))


def window_offset(c: Driver, starts: Pattern, operands: Sequence[Var], strides: Strides) -> Dim:
    return plan_sizes.window_offset(starts, map(c.symbol_of, operands), strides)


@_statement(*(op for op in OPS.values() if op.view))
def _view(c: Driver, operation: Operation) -> None:
    (x, *sizes), result = operation.inputs, operation.result
    if not result.shape:
        c.code.add(f"{c.name(result)} = *{c.address(x)};")
        return
    is_slice = operation.op is ops.slice_op
    offset = window_offset(c, operation.attributes["starts"], sizes, c.strides.of(x)) if is_slice else 0
    c.code.add(f"{c.name(result)} = {c.name(x)} + {c.size(offset)};")
    c.alias(operation)


@_statement(unshared)
def _writable_copy(c: Driver, operation: Operation) -> None:
    """Make the result hold the first operand's elements, in the same buffer if nothing else can see it."""
    x, result = operation.inputs[0], operation.result
    c.alias(operation)
    c.code.add(f"{c.name(result)} = {c.name(x)};")
    c.make_writable(result, c.name(result), result)


def _transfer(c: Driver, verb: str, target: str, strides: Strides, source: Var) -> None:
    axes = [axis for axis, size in enumerate(source.shape) if size != 1]
    sizes, to, from_ = (c.sizes(each[axis] for axis in axes) for each in (source.shape, strides, c.strides.of(source)))
    _call(c, f"d2s_{verb}_{c_name(source.dtype)}", len(axes), sizes, target, to, c.name(source), from_)


@_statement(ops.update_slice_op)
def _update_slice(c: Driver, operation: Operation) -> None:
    _writable_copy(c, operation)
    _write_window(c, operation, operation.result)


def _write_window(c: Driver, operation: Operation, destination: Var) -> None:
    (x, update, *starts), accumulates = operation.inputs, operation.attributes.get("accumulate")
    strides = dense_strides(x.shape)
    target = f"{c.name(destination)} + {c.size(window_offset(c, operation.attributes['starts'], starts, strides))}"
    if not update.shape:
        element, new = f"*({target})", c.name(update)
        total = op_expression(ops.add, [element, new], x.dtype, x.dtype)
        c.code.add(f"{element} = {total if accumulates else new};")
        return
    stepped = tuple(map(dims.multiply, strides, operation.attributes["steps"]))
    _transfer(c, "add" if accumulates else "copy", target, stepped, update)


@_statement(ops.concat_op)
def _concat(c: Driver, operation: Operation) -> None:
    result, axis = operation.result, operation.attributes["axis"]
    c.allocate(result)
    strides = dense_strides(result.shape)
    with c.code.braces():
        c.code.add(f"{c_name(result.dtype)} *next = {c.name(result)};")
        for part in operation.inputs:
            _transfer(c, "copy", "next", strides, part)
            c.code.add(f"next += {c.count([part.shape[axis], strides[axis]])};")


@_statement(ops.matmul, packed_matmul, matmul_add)
def _matmul(c: Driver, operation: Operation) -> None:
    (x, y, *addends), result = operation.inputs, operation.result
    c.allocate(result)
    if text := small_product(operation, c.strides):
        words = ", ".join(f"{{.pointer = {c.name(var)}}}" for var in (*operation.inputs, result))
        return _call(c, f"{c.kernel(text)}.rows", f"(Word[]){{{words}}}", 0, 1, "NULL")
    batch = without_units(result.shape[:-2])

    def matrix(var: Var) -> str:
        if var.rank == 1:
            return f"{{{c.name(var)}, 0, 0, {c.sizes([0] * len(batch))}, 1}}"
        strides = c.strides.of(var)
        leading = Var(var.tensor_type.with_shape(var.shape[:-2]))
        along = strides_along(result.shape[:-2], leading, strides[:-2])
        return f"{{{c.name(var)}, {c.size(strides[-2])}, {c.size(strides[-1])}, {c.sizes(along)}, 0}}"

    sizes = ", ".join(map(c.size, (*result.shape[-2:], x.shape[-1])))
    added = (f"{c.name(var)}, {c.size(var.shape[1] if var.rank == 2 else 0)}" for var in addends)
    fields = ", ".join([c.name(result), *added])
    product = f"&(Product){{{sizes}, {len(batch)}, {c.sizes(batch)}, {matrix(x)}, {matrix(y)}, {fields}}}"
    _call(c, f"d2s_matmul_{c_name(result.dtype)}", "call", product)


@_statement(pack)
def _pack(c: Driver, operation: Operation) -> None:
    y, result = operation.inputs[0], operation.result
    c.allocate(result)
    _call(c, f"d2s_pack_{c_name(y.dtype)}", c.name(result), c.name(y), *map(c.size, (*y.shape, *c.strides.of(y))))


def _geometry(operation: Operation) -> list[int]:
    return [number for name in ("stride", "padding", "dilation") for number in operation.attributes[name]]


@_statement(ops.unfold, ops.fold)
def _patches(c: Driver, operation: Operation) -> None:
    x, result = operation.inputs[0], operation.result
    c.allocate(result)
    image, patches = (x, result) if operation.op is ops.unfold else (result, x)
    geometry = _geometry(operation)
    fields = ", ".join(map(c.size, [dims.product(image.shape[:2]), *image.shape[2:], *patches.shape[2:], *geometry]))
    _call(c, f"d2s_{operation.type}_{c_name(x.dtype)}", f"&(Patches){{{c.name(image)}, {c.name(patches)}, {fields}}}")


@_statement(direct_max_pool2d)
def _max_pool(c: Driver, operation: Operation) -> None:
    x, result, attributes = operation.inputs[0], operation.result, operation.attributes
    c.allocate(result)
    window = (*attributes["size"], *result.shape[2:], *attributes["stride"], *attributes["padding"][:2])
    fields = ", ".join(map(c.size, [dims.product(x.shape[:2]), *x.shape[2:], *window]))
    _call(c, "d2s_max_pool2d", "call", f"&(Patches){{{c.name(x)}, {c.name(result)}, {fields}}}")


def is_direct_convolution(operation: Operation) -> bool:
    """The others are left to their rules; a pointwise one is then a plain matrix product."""
    if operation.op not in convolution.CONVOLUTIONS or operation.result.dtype != FLOAT32:
        return False
    if operation.op is convolution.conv2d_weight_gradient:
        return True
    window, attributes = convolution.window_of(operation.inputs[1]), operation.attributes
    return not convolution.is_pointwise(window, attributes["stride"], attributes["padding"])


@_statement(*convolution.CONVOLUTIONS, finished_conv2d)
def _convolution(c: Driver, operation: Operation) -> None:
    (first, second, *more), result, attributes = operation.inputs, operation.result, operation.attributes
    images, weights, maps = {
        convolution.conv2d: (first, second, result),
        finished_conv2d: (first, second, result),
        convolution.conv2d_input_gradient: (result, second, first),
        convolution.conv2d_weight_gradient: (first, result, second),
    }[operation.op]
    c.allocate(result)
    sizes = (*images.shape, *maps.shape[1:], *weights.shape[2:], *_geometry(operation), attributes["groups"])
    fields = ", ".join([*map(c.name, (images, weights, maps)), *map(c.size, sizes)])
    arguments = [f"&(Convolution){{{fields}}}"]
    if steps := attributes.get("steps"):
        values = zip(steps, [*map(c.name, more), "1"], strict=False)
        arguments.append(f"&(Finish){{{', '.join(f'.{step} = {value}' for step, value in values)}}}")
    _call(c, f"d2s_{operation.type}", "call", *arguments)


@_statement(ops.argmax, ops.argsort, ops.cumsum)
def _along_axis(c: Driver, operation: Operation) -> None:
    x, result, attributes = operation.inputs[0], operation.result, operation.attributes
    c.allocate(result)
    options = [int(value) for name, value in attributes.items() if name != "axis"]
    function = f"d2s_{operation.type}_{c_name(x.dtype)}"
    _call(c, function, "call", c.address(result), c.name(x), *_around_axis(c, x, attributes["axis"]), *options)


@_statement(ops.check_index)
def _check_index(c: Driver, operation: Operation) -> None:
    (index, size), result = operation.inputs, operation.result
    if operation in c.proven:
        return c.code.add(f"{c.name(result)} = {c.name(index)};")
    failure, bounds = c.failure(operation), f"{c.name(size)}, {int(operation.attributes['wrap'])}"
    if index.shape:
        if is_read := result not in c.buffers.dying[operation]:
            c.allocate(result)
        copy = c.name(result) if is_read else "NULL"
        _call(c, "d2s_check_index", "call", failure, copy, c.name(index), c.count(index.shape), bounds)
    else:
        c.code.add(f"{c.name(result)} = d2s_position(call, {failure}, {c.name(index)}, {bounds});")


@_statement(ops.take)
def _take(c: Driver, operation: Operation) -> None:
    (x, index), result = operation.inputs, operation.result
    c.allocate(result)
    positions = c.address(index), c.count(index.shape), *_around_axis(c, x, operation.attributes["axis"])
    _call(c, f"d2s_take_{c_name(x.dtype)}", "call", c.failure(operation), c.address(result), c.name(x), *positions)


@_statement(ops.put)
def _put(c: Driver, operation: Operation) -> None:
    (x, index, update), attributes = operation.inputs, operation.attributes
    _writable_copy(c, operation)
    positions = c.address(index), c.count(index.shape), *_around_axis(c, x, attributes["axis"])
    arguments = c.name(operation.result), c.address(update), *positions, int(attributes["accumulate"])
    _call(c, f"d2s_put_{c_name(x.dtype)}", "call", c.failure(operation), *arguments)


def _outside(c: Driver, operation: Operation) -> str:
    array, stored = operation.inputs[0], operation.attributes["stored"]
    widths = f"{stored.itemsize}, {array.dtype.itemsize}"
    return f"(Outside){{&in[{c.params.index(array)}], {array.rank}, '{stored.kind}', {widths}}}"


def _move_window(c: Driver, operation: Operation, dense: Var, starts: Sequence[Var]) -> None:
    rank, attributes = operation.inputs[0].rank, operation.attributes
    corner = _starts(c, attributes["starts"], starts) if "starts" in attributes else [0] * rank
    window = map(c.sizes, (corner, dense.shape or [1] * rank, attributes.get("steps", [1] * rank)))
    _call(c, "outside_window", _outside(c, operation), int(operation.op.stores), c.address(dense), *window)


@_statement(ops.load_copy)
def _load_copy(c: Driver, operation: Operation) -> None:
    c.allocate(operation.result)
    _move_window(c, operation, operation.result, operation.inputs[1:])


@_statement(ops.store)
def _store(c: Driver, operation: Operation) -> None:
    array, update, *starts = operation.inputs
    if operation.attributes["stored"] is None:
        _write_window(c, operation, array)
    else:
        _move_window(c, operation, update, starts)


@_statement(ops.store_at)
def _store_at(c: Driver, operation: Operation) -> None:
    (array, update, positions), attributes = operation.inputs, operation.attributes
    given = c.address(update), c.address(positions), c.count(positions.shape)
    if attributes["stored"] is not None:
        return _call(c, "outside_store_at", _outside(c, operation), *given)
    arguments = c.name(array), *given, 1, c.count(array.shape), 1, int(attributes["accumulate"])
    _call(c, f"d2s_put_{c_name(array.dtype)}", "call", c.failure(operation), *arguments)


@_statement(ops.store_where)
def _store_where(c: Driver, operation: Operation) -> None:
    array, update, mask = operation.inputs
    arguments = c.name(array), c.address(update), int(bool(update.shape)), c.name(mask), c.count(array.shape)
    _call(c, f"d2s_store_where_{c_name(array.dtype)}", *arguments)


@_statement(ops.fence, ops.lend)
def _fence(c: Driver, operation: Operation) -> None:
    """What follows may store through a pointer of another type."""
    c.code.add('__asm__ volatile("" ::: "memory");')


@_statement(ops.is_due)
def _is_due(c: Driver, operation: Operation) -> None:
    c.code.add(f"{c.name(operation.result)} = d2s_is_due(call);")


@_statement(ops.nonzero)
def _nonzero(c: Driver, operation: Operation) -> None:
    mask, result = operation.inputs[0], operation.result
    c.bind(result, [f"d2s_nonzero(NULL, {c.address(mask)}, {c.count(mask.shape)})"])
    c.allocate(result)
    _call(c, "d2s_nonzero", c.name(result), c.address(mask), c.count(mask.shape))


@_statement(ops.random_bits)
def _random_bits(c: Driver, operation: Operation) -> None:
    result = operation.result
    c.allocate(result)
    _call(c, "d2s_random_bits", c.name(result), c.count(result.shape), *map(c.name, operation.inputs[:2]))


@_statement(ops.check)
def _check(c: Driver, operation: Operation) -> None:
    ok, *details = operation.inputs
    values = c.sizes(map(c.symbol_of, details))
    c.code.add(f"if (!{c.name(ok)}) d2s_fail(call, {c.failure(operation)}, {len(details)}, {values});")


@_statement(ops.host, ops.library_call)
def _host(c: Driver, operation: Operation) -> None:
    if text := getattr(operation.attributes["callback"], "c_expr", None):
        c.code.add(f"{c.name(operation.result)} = {text.format(*map(c.name, operation.inputs))};")
        return
    with c.code.braces():
        c.code.add(f"Slot given[{len(operation.inputs) + 1}], returned[{len(operation.results) + 1}];")
        for i, var in enumerate(operation.inputs):
            c.store(var, f"given[{i}]")
        solver, result = getattr(operation.attributes["callback"], "solver", None), operation.results[:1]
        if solver and result[0].dtype in (FLOAT64, COMPLEX128):
            numbers = result[0].rank, 1 + (result[0].dtype == COMPLEX128), *solver[1]
            c.code.add(f"if (!d2s_{solver[0]}(call, given, returned, {', '.join(map(str, numbers))}))")
        _call(c, "call->host", "call", len(c.hosts), "given", "returned")
        c.hosts.append(operation)
        for i, var in enumerate(operation.results):
            c.load(var, f"returned[{i}]", move=True)


@_statement(ops.list_new)
def _list_new(c: Driver, operation: Operation) -> None:
    _call(c, "d2s_list_new", "call", f"&{c.ref(operation.result)}", slot_rank(operation.result), 0)


@_statement(ops.list_get)
def _list_get(c: Driver, operation: Operation) -> None:
    items, index = operation.inputs
    with c.code.braces():
        c.code.add(f"const Slot *item = d2s_list_get(call, {c.failure(operation)}, {c.ref(items)}, {c.name(index)});")
        c.load(operation.result, "(*item)", move=False)


@_statement(ops.list_set, ops.list_clear)
def _list_set(c: Driver, operation: Operation) -> None:
    index, result, stored = operation.inputs[1], operation.result, c.buffers.transfers[operation][1:]
    with c.code.braces():
        c.alias(operation)
        place = f"call, &{c.ref(result)}, {c.name(index)}"
        c.code.add(f"Slot *item = d2s_list_put({place});" if stored else f"d2s_list_open({place}, 0);")
        for transfer in stored:
            c.store(transfer.source, "(*item)", c.reference(transfer))


@_statement(ops.list_retype)
def _list_retype(c: Driver, operation: Operation) -> None:
    c.alias(operation)


@_statement(ops.list_has, ops.list_extent)
def _list_query(c: Driver, operation: Operation) -> None:
    items, *index = operation.inputs
    c.code.add(f"{c.name(operation.result)} = d2s_{operation.type}({', '.join([c.ref(items), *map(c.name, index)])});")
