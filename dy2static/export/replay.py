"""Building a saved program again, op by op, in the program that is being traced.

Nothing that the file declares is trusted. Each op's results get the types that its rule gives.
Where no rule can tell (a loop's state, a branch's result, a list's element), a declared size is a
claim, which is checked when the program runs.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

from dy2static.ir import dims, ops, types
from dy2static.ir.builder import MISUSE
from dy2static.ir.dims import Dim, Symbol
from dy2static.ir.dispatch import Value, grad_enabled, setting
from dy2static.ir.errors import locate
from dy2static.ir.prim.custom import append_deferred, custom_gradient
from dy2static.ir.program import IF, Block, Loop, Operation, Program, Var
from dy2static.ir.types import BOOL, FLAG, INDEX, ListType, TensorType, Type

from . import flow, opset
from .checking import CheckingBuilder

DEEPEST_BLOCK = 100


class Replay:
    """With `is_verified`, the program has already been replayed once, with all its sizes unknown.

    An error then comes from the sizes of this call's arguments, so inside a block it becomes a run-time check.
    """

    def __init__(self, builder: CheckingBuilder, is_verified: bool) -> None:
        self.builder, self.is_verified = builder, is_verified
        self.current: Operation | None = None  # For errors.
        self._values: dict[Var, Var] = {}
        self._sizes: dict[Symbol, Dim] = {}  # What each declared symbol that is in scope has turned out to be.
        self._placeholders: set[Var] = set()
        self._maybe_undefined: set[Var] = set()  # Both saved variables and those built for them.
        self._tracked: set[Var] = set()
        self._depth = 0

    def run(self, program: Program, arguments: Sequence[Value]) -> list[Var]:
        body, given = program.body, [self.builder.as_var(value) for value in arguments]
        for operation in () if self.is_verified else body.walk():
            self.current = operation
            opset.validate_blocks(operation)
        self.current = None
        sources = [param for param, var in zip(body.params, given, strict=True) if var.requires_grad]
        self._tracked = flow.reached_by_gradients(body, sources) if grad_enabled.get() else set()
        self._maybe_undefined = flow.maybe_undefined(body)
        checked = [self.claimed(var, param.type) for param, var in zip(body.params, given, strict=True)]
        self._define(body.params, checked)
        return self._ops(body)

    def claimed(self, value: Value, declared: Type, holder: Var | None = None) -> Var:
        """`value` with the sizes that are declared for it. `holder` is the list that it was read from."""
        var = self.builder.as_var(value)
        _require_alike(declared, var.type)
        if isinstance(declared, ListType):
            return var
        if var in self._placeholders:
            return self._placeholder(declared)
        shape = [dim if isinstance(dim, int) else self._sizes.get(dim) for dim in declared.shape]
        if (var if holder is None else holder) in self._maybe_undefined:
            return self._conform_unless_empty(var, shape)
        return self.builder.conform(var, shape)

    def _conform_unless_empty(self, var: Var, shape: Sequence[Dim | None]) -> Var:
        """An undefined value passes for any size. Where none was claimed for it, it has been made empty."""
        builder = self.builder
        builder.note(var)
        wanted = [have if want is None else want for have, want in zip(var.shape, shape, strict=True)]
        unclaimed = [ops.as_index(var.size(axis)) for axis, want in enumerate(wanted) if var.shape[axis] != want]
        if not unclaimed:
            return var
        is_empty = builder.as_var(functools.reduce(ops.minimum, unclaimed).equals(0))
        with builder.inside(Block()) as empty:
            empty.yields = [builder.conform(ops.full(list(map(builder.size_of, wanted)), 0, var.dtype), wanted)]
        with builder.inside(Block()) as filled:
            filled.yields = [builder.conform(var, wanted)]
        with setting(grad_enabled, True):
            return builder.append_if(is_empty, empty, filled)[0]

    def _define(self, declared: Sequence[Var], found: Sequence[Var]) -> None:
        if len(declared) != len(found):
            raise ValueError(f"{len(declared)} values are declared, but there are {len(found)}")
        for old, new in zip(declared, found, strict=True):
            _require_alike(old.type, new.type)
            self._values[old] = new
            if old in self._maybe_undefined:
                self._maybe_undefined.add(new)
            self.builder.note(new)
            if isinstance(old.type, TensorType):
                for symbol, dim in zip((*old.shape, old.type.value), (*new.shape, new.tensor_type.value), strict=True):
                    if isinstance(symbol, Symbol) and symbol is not dims.ANY and dim is not None:
                        self._sizes.setdefault(symbol, dim)

    def _read(self, variables: Iterable[Var]) -> list[Var]:
        if any(var not in self._values for var in variables):
            raise ValueError("a variable is read where it is not defined")
        return [self._values[var] for var in variables]

    @contextlib.contextmanager
    def _inside(self) -> Iterator[Block]:
        if self._depth == DEEPEST_BLOCK:
            raise ValueError(f"branches and loops are nested more than {DEEPEST_BLOCK} deep")
        values, sizes, owner = len(self._values), len(self._sizes), self.current
        self._depth += 1
        with self.builder.inside(Block()) as block:
            yield block
        self._depth -= 1
        self.current, self.builder.location = owner, owner.location if owner else None
        while len(self._values) > values:
            self._values.popitem()
        while len(self._sizes) > sizes:
            self._sizes.popitem()

    def _ops(self, block: Block) -> list[Var]:
        try:
            for operation in block.ops:
                self.current, self.builder.location = operation, operation.location
                with setting(grad_enabled, not self._tracked.isdisjoint(operation.results)):
                    self._define(operation.results, self._operation(operation))
        except MISUSE as error:
            if not self.is_verified:
                raise
            if not self._depth:
                raise locate(error, operation.type, operation.location) from None
            kind = next(kind for kind in MISUSE if isinstance(error, kind))
            ops.require(ops.scalar(False, BOOL), kind, vars(error).get("_reason", str(error)))
            return [self._placeholder(var.type) for var in block.yields]
        return self._read(block.yields)

    def _operation(self, operation: Operation) -> Sequence[Var]:
        operands, op = self._read(operation.inputs), operation.op
        if op is IF:
            return self._branch(operation, *operands)
        if op.loops:
            return self._loop(Loop(operation), *operands)
        if not self.is_verified:
            opset.validate(operation)
        if op is ops.undefined:  # Its elements would be whatever the memory held.
            return [self._placeholder(operation.attributes["type"])]
        if op is ops.list_retype:
            return operands
        if op is ops.list_new:
            return [self._placeholder(ListType(operation.attributes["element"]))]
        if op is custom_gradient:
            return self._custom_gradient(operation, operands)
        if op is ops.watch and not grad_enabled.get():
            op = ops.detach
        results = self.builder.apply(op, operands, operation.attributes)
        return [self.claimed(results[0], operation.result.type, operands[0])] if op is ops.list_get else results

    def _placeholder(self, declared: Type) -> Var:
        if isinstance(declared, ListType):
            return self.builder.as_var(ops.list_new(element=_any_size(declared.element)))
        known = [dim if isinstance(dim, int) else self._sizes.get(dim) for dim in declared.shape]
        # A size that nothing claims is zero, but is not known to be: the ops of a dead path must still type-check.
        sizes = [
            ops.elementwise.barrier(ops.as_index(0)) if dim is None else self.builder.size_of(dim) for dim in known
        ]
        self._placeholders.add(var := self.builder.as_var(ops.full(sizes, 0, declared.dtype)))
        var.tensor_type.value = None
        return var

    def _branch(self, operation: Operation, condition: Var, *surplus: Var) -> list[Var]:
        if surplus or any(block.params for block in operation.blocks):
            raise ValueError("expected one operand, and two blocks without parameters")
        # Only the symbols that are known before the branch mean the same on both of its paths.
        wanted, arms = [self._known(result.type) for result in operation.results], []
        for saved in operation.blocks:
            with self._inside() as arm:
                arm.yields = [self.claimed(*pair) for pair in zip(self._ops(saved), wanted, strict=True)]
            arms.append(arm)
        return self.builder.append_if(condition, *arms)

    def _loop(self, saved: Loop, control: Var, *initial: Var) -> list[Var]:
        wanted = [self._known(param.type) for param in saved.params]
        start = [self.claimed(*pair) for pair in zip(initial, wanted, strict=True)]
        held = [types.map_symbols(type_, lambda symbol: self._sizes.get(symbol, dims.ANY)) for type_ in wanted]
        with self._inside() as body:
            if saved.index is not None:
                body.add_param(INDEX)
            params = [
                body.add_param(types.instantiate(type_), param in self._tracked)
                for param, type_ in zip(saved.params, held, strict=True)
            ]
            self._define(saved.body.params, body.params)
            yields = self._ops(saved.body)
            if saved.index is None:
                body.yields.append(yields.pop(0))
                _require_alike(FLAG, body.yields[0].type)
            state = [self.claimed(*pair) for pair in zip(yields[: len(wanted)], wanted, strict=True)]
            body.yields += [*map(self._tracked_like, state, params), *yields[len(wanted) :]]
        start = list(map(self._tracked_like, start, params))
        results = self.builder.append_loop(saved.operation.op, control, start, body)
        for result, type_ in zip(results, held, strict=False):
            result.type = types.instantiate(type_)
        return results

    def _known(self, declared: Type) -> Type:
        if not opset.is_within_limits(declared):
            raise ValueError(f"the type {declared} is too large")
        if isinstance(declared, ListType):
            return _any_size(declared)
        return types.map_symbols(declared, lambda symbol: symbol if symbol in self._sizes else dims.ANY)

    def _tracked_like(self, value: Var, param: Var) -> Var:
        return self.builder.as_var(ops.detach(value)) if value.requires_grad and not param.requires_grad else value

    def _custom_gradient(self, operation: Operation, operands: Sequence[Var]) -> Sequence[Var]:
        """Its block is built inline, so that each gradient is checked against its input's sizes, and then isolated."""
        saved, count = operation.blocks[0], operation.attributes["count"]
        results, inputs = operands[:count], operands[count : count + len(saved.yields) // 2]
        is_ragged = len(saved.yields) != 2 * len(inputs) or len(results) != count
        if is_ragged or any(isinstance(var.type, ListType) for var in (*results, *inputs)):
            raise ValueError("the block does not fit the operands")
        if self.is_verified and not grad_enabled.get():
            return results
        with self._inside() as block:
            grads = [
                block.add_param(var.tensor_type.with_shape(var.shape), types.is_differentiable(var.type))
                for var in results
            ]
            self._define(saved.params, [*grads, *operands[count + len(inputs) :]])
            yields = self._ops(saved)
            for var, grad, flag in zip(inputs, yields[::2], yields[1::2], strict=True):
                _require_alike(var.type, grad.type)
                _require_alike(FLAG, flag.type)
                block.yields += [self.builder.conform(grad, var.shape), flag]
        free = block.free_vars()
        closed = Block([*grads, *free], block.ops, block.yields).copy({})
        return append_deferred(custom_gradient, results, [*inputs, *free], closed)


def _require_alike(declared: Type, found: Type) -> None:
    if not types.compatible(declared, found, lambda _a, _b: True):
        raise TypeError(f"a value is declared as {declared}, but is {found}")


def _any_size(type_: Type) -> Type:
    """A list claims nothing about the sizes of its elements. They are checked as each one is read."""
    if isinstance(type_, ListType):
        return ListType(_any_size(type_.element))
    return type_.with_shape([dims.ANY] * len(type_.shape))
