"""`nn.LSTM`, `nn.GRU` and `nn.RNN`, as loops of the program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from dy2static.ir import ops, prim
from dy2static.ir.builder import for_loop
from dy2static.ir.dispatch import Value, apply

from ..box import TorchBox
from ..state import Declined, tensors
from .layers import linear
from .registry import rule

# From what the input and the hidden state add to the gates, and the state, to the next state.
Cell: TypeAlias = Callable[[Value, Value, Sequence[Value]], Sequence[Value]]


def _gates(x: Value, count: int) -> Sequence[Value]:
    width = x.shape[1]
    if not isinstance(width, int):
        raise Declined
    return apply(prim.split, x, lengths=(width // count,) * count, axis=1)


def _lstm(seen: Value, recalled: Value, state: Sequence[Value]) -> list[Value]:
    admit, forget, candidate, emit = _gates(seen + recalled, 4)
    memory = prim.sigmoid(forget) * state[1] + prim.sigmoid(admit) * ops.tanh(candidate)
    return [prim.sigmoid(emit) * ops.tanh(memory), memory]


def _gru(seen: Value, recalled: Value, state: Sequence[Value]) -> list[Value]:
    own, earlier = _gates(seen, 3), _gates(recalled, 3)
    reset, keep = prim.sigmoid(own[0] + earlier[0]), prim.sigmoid(own[1] + earlier[1])
    candidate = ops.tanh(own[2] + reset * earlier[2])
    return [candidate + keep * (state[0] - candidate)]


def _row(x: Value, index: int | Value) -> Value:
    return ops.squeeze(ops.narrow(x, 0, index, 1), [0])


def _sweep(
    cell: Cell, x: Value, start: Sequence[Value], weights: Sequence[Value], is_reversed: bool
) -> Sequence[Value]:
    """The outputs of one layer in one direction, and then its last state."""
    biases = weights[2:] or (None, None)
    seen, length = linear(x, weights[0], biases[0]), x.size(0)

    def step(count: Value, carried: Sequence[Value]) -> list[Value]:
        time, (outputs, *state) = length - 1 - count if is_reversed else count, carried
        new = cell(_row(seen, time), linear(state[0], weights[1], biases[1]), state)
        return [ops.update_slice(outputs, ops.unsqueeze(new[0], [0]), [time, 0, 0]), *new]

    start = [ops.reshape(each, [x.size(1), each.size(1)]) for each in start]
    return for_loop(length, [ops.full([length, *start[0].sizes], 0, x.dtype), *start], step)


def _network(
    cell: Cell,
    x: Value,
    initial: Value | Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Value, ...]:
    states, directions, each = (
        [initial] if isinstance(initial, Value) else initial,
        1 + bidirectional,
        2 + 2 * has_biases,
    )
    if len(weights) != layers * directions * each:  # It has projections.
        raise Declined
    x, finals = ops.move_axis(x, int(batch_first), 0), list[Sequence[Value]]()
    ops.require(x.size(0) > 0, RuntimeError, "Expected sequence length to be larger than 0 in RNN")
    for layer in range(layers):
        if layer and dropout and train:
            x = tensors().run(torch.ops.aten.dropout.default, TorchBox._of(x), dropout, True)._read()
        sweeps = [
            _sweep(
                cell,
                x,
                [_row(state, i) for state in states],
                weights[i * each : (i + 1) * each],
                i > layer * directions,
            )
            for i in range(layer * directions, (layer + 1) * directions)
        ]
        x = ops.concat([sweep[0] for sweep in sweeps], 2)
        finals += [sweep[1:] for sweep in sweeps]
    last = (ops.concat([ops.unsqueeze(part, [0]) for part in parts], 0) for parts in zip(*finals, strict=True))
    return ops.move_axis(x, 0, int(batch_first)), *last


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda seen, recalled, _: [ops.tanh(seen + recalled)],
    "rnn_relu": lambda seen, recalled, _: [prim.relu(seen + recalled)],
}
for _name, _cell in _CELLS.items():
    rule(f"{_name}.input")(functools.partial(_network, _cell))
