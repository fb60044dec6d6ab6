"""The arithmetic of the built-in recurrent cells, for one step or a whole sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Size, Value, apply, grad_enabled, setting
from dy2static.ir.errors import user_error
from dy2static.ir.types import INT64

from ...core.tracer import is_tracing
from ...tensor.box import Tensor, read, wrap
from ...tensor.signatures import castable
from .arguments import floating, require_sizes


def _chunks(x: Value, count: int, axis: int) -> Sequence[Value]:
    return apply(prim.split, x, lengths=(x.size(axis) // count,) * count, axis=axis)


class _Cell:
    """`kind` is lstm, gru, tanh or relu. The state is [hidden], and for an LSTM [hidden, memory]."""

    def __init__(self, kind: str, parameters: Sequence[Tensor]) -> None:
        self.kind, self.values = kind, [read(each, "a weight") for each in parameters]
        weight_ih, weight_hh, bias_ih, self.bias_hh, *self.projection = self.values
        self.from_input, self.from_hidden = ops.swap_last(weight_ih), ops.swap_last(weight_hh)
        # A GRU's reset gate scales the hidden bias too; elsewhere it can be added once for all steps.
        self.bias = bias_ih if kind == "gru" else bias_ih + self.bias_hh

    def projected(self, x: Value) -> Value:
        """What the inputs add to the gates, for any number of steps in one product."""
        *outer, features = x.sizes
        require_sizes([features], [self.from_input.size(0)], "the input has {} features, but the cell takes {}")
        product = ops.matmul(ops.reshape(x, [ops.size_product(outer), features]), self.from_input) + self.bias
        return ops.reshape(product, [*outer, product.size(1)])

    def start(self, states: Sequence[Tensor], batch: Size) -> list[Value]:
        widths = [self.from_hidden.size(0), *([self.from_hidden.size(1) // 4] if self.kind == "lstm" else [])]
        values = [floating(each, "a state") for each in states]
        if len(values) != len(widths) or any(each.rank != 2 for each in values):
            found = [list(each.shape) for each in values]
            raise user_error(ValueError, f"the state must be {len(widths)} tensors [batch, size], but got {found}")
        for value, width in zip(values, widths, strict=True):
            require_sizes(value.sizes, (batch, width), "the state has size {} where {} is needed")
        return [ops.reshape(value, [batch, width]) for value, width in zip(values, widths, strict=True)]

    def step(self, projected: Value, state: Sequence[Value]) -> list[Value]:
        recurrent = ops.matmul(state[0], self.from_hidden)
        if self.kind == "lstm":
            input_gate, forget_gate, candidate, output_gate = _chunks(projected + recurrent, 4, 1)
            memory = prim.sigmoid(forget_gate) * state[1] + prim.sigmoid(input_gate) * ops.tanh(candidate)
            hidden = prim.sigmoid(output_gate) * ops.tanh(memory)
            return [ops.matmul(hidden, self.projection[0]) if self.projection else hidden, memory]
        if self.kind == "gru":
            new, old = _chunks(projected, 3, 1), _chunks(recurrent + self.bias_hh, 3, 1)
            candidate = ops.tanh(new[2] + prim.sigmoid(new[0] + old[0]) * old[2])
            return [(state[0] - candidate) * prim.sigmoid(new[1] + old[1]) + candidate]
        return [(ops.tanh if self.kind == "tanh" else prim.relu)(projected + recurrent)]


def _with_rank(x: Tensor, axes: str) -> Value:
    value = floating(x, "inputs")
    if value.rank != len(axes.split()):
        raise user_error(ValueError, f"the input must be [{axes}], but has shape {list(value.shape)}")
    return value


@castable("rnn")
def run_step(kind: str, parameters: Sequence[Tensor], inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    cell, x = _Cell(kind, parameters), _with_rank(inputs, "batch, features")
    return [wrap(each) for each in cell.step(cell.projected(x), cell.start(states, x.size(0)))]


@castable("rnn")
def run_sequence(
    kind: str,
    parameters: Sequence[Tensor],
    inputs: Tensor,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    reverse: bool,
    time_major: bool,
) -> list[Tensor]:
    """The outputs, then the last state. Past its length, a sequence's state stays as it is."""
    cell = _Cell(kind, parameters)
    x = _with_rank(inputs, "steps, batch, features" if time_major else "batch, steps, features")
    order = (0, 1, 2) if time_major else (1, 0, 2)
    x = ops.transpose(x, order)
    ops.require(x.size(0) > 0, ValueError, "a sequence needs at least one step")
    start, ends = cell.start(states, x.size(1)), None if lengths is None else _ends(lengths, x.size(1))

    def advance(time: Size, projected: Value, state: Sequence[Value]) -> tuple[Value, list[Value]]:
        following = cell.step(projected, state)
        if ends is None:
            return following[0], following
        return following[0], [ops.where(ends > time, new, old) for new, old in zip(following, state, strict=True)]

    projected = cell.projected(x)
    with setting(grad_enabled, grad_enabled.get() and any(each.requires_grad for each in (x, *start, *cell.values))):
        outputs, *last = (_rolled if is_tracing() else _unrolled)(advance, projected, start, reverse)
    return [wrap(ops.transpose(outputs, order)), *map(wrap, last)]


def _ends(lengths: Tensor, batch: Size) -> Value:
    value = read(lengths, "sequence_length")
    if value.dtype.kind not in "iu" or value.rank != 1:
        raise user_error(ValueError, f"`sequence_length` must be a vector of integers, but got {value.type}")
    require_sizes(value.sizes, [batch], "there are {} lengths for {} sequences")
    return ops.reshape(ops.cast(value, INT64), [batch, 1])


_Advance = Callable[[Size, Value, Sequence[Value]], tuple[Value, list[Value]]]


def _unrolled(advance: _Advance, projected: Value, state: list[Value], reverse: bool) -> Sequence[Value]:
    """One split and one concatenation, whose gradients touch each step once."""
    steps, batch, gates = projected.sizes
    assert isinstance(steps, int)
    rows = list(enumerate(_chunks(ops.reshape(projected, [steps * batch, gates]), steps, 0)))
    outputs = []
    for time, row in reversed(rows) if reverse else rows:
        output, state = advance(time, row, state)
        outputs.append(output)
    joined = ops.concat(outputs[::-1] if reverse else outputs, 0)
    return [ops.reshape(joined, [steps, batch, joined.size(1)]), *state]


def _rolled(advance: _Advance, projected: Value, start: list[Value], reverse: bool) -> Sequence[Value]:
    steps = projected.size(0)

    def step(index: Value, carried: Sequence[Value]) -> list[Value]:
        time = steps - 1 - index if reverse else index
        output, state = advance(time, ops.squeeze(ops.narrow(projected, 0, time, 1), [0]), carried[1:])
        # Added to zeros rather than written, so that backward only reads the outputs' gradient.
        return [ops.update_slice(carried[0], ops.unsqueeze(output, [0]), [time, 0, 0], accumulate=True), *state]

    return for_loop(ops.as_index(steps), [ops.full([steps, *start[0].sizes], 0, projected.dtype), *start], step)
