"""Recurrent layers: cells run over whole sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2static.ir.errors import user_error

from ...tensor import elementwise, manipulation
from ...tensor.box import Tensor
from ...utils import flatten, map_structure
from .. import functional
from ..containers import LayerList
from ..functional.arguments import choice
from ..functional.recurrence import run_sequence
from ..layer import Layer
from ..parameter import ParamAttrLike
from .cells import BuiltInCell, CellState, GRUCell, LSTMCell, Nested, SimpleRNNCell

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]


def _where_rows(mask: Tensor, chosen: Tensor, other: Tensor | float) -> Any:
    """`mask` covers the first axes."""
    spread = mask.unsqueeze(list(range(mask.ndim, chosen.ndim))) if chosen.ndim > mask.ndim else mask
    return elementwise.where(spread, chosen, other)


def _is_built_in(cell: Layer) -> bool:
    """Whether calling the cell does just what a built-in one does."""
    has_hooks = bool(cell._forward_pre_hooks or cell._forward_post_hooks)
    return not has_hooks and getattr(cell.forward, "__func__", None) is BuiltInCell.forward


class RNN(Layer):
    """Runs a cell over a sequence, and returns the outputs and the last states.

    Past its `sequence_length`, a sequence's states stay as they are; its outputs there mean nothing.
    """

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Nested, initial_states: Nested | None = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        return _run(self.cell, inputs, initial_states, sequence_length, self.is_reverse, self.time_major, kwargs)


def _run(
    cell: Any,
    inputs: Any,
    states: Nested | None,
    lengths: Any,
    reverse: bool,
    time_major: bool,
    keywords: dict[str, Any],
) -> tuple[Nested, Nested]:
    if states is None:
        states = cell.get_initial_states(batch_ref=inputs, batch_dim_idx=1 if time_major else 0)
    if not keywords and _is_built_in(cell):
        start = cell._listed(states)
        outputs, *last = run_sequence(cell._kind, cell._weights(), inputs, start, lengths, reverse, time_major)
        return outputs, cell._packed(last)
    axis = 0 if time_major else 1
    steps = flatten(inputs)[0].shape[axis]

    def step(index: int, states: Nested) -> tuple[Nested, Nested]:
        time = steps - 1 - index if reverse else index
        output, following = cell(map_structure(lambda x: x[:, time] if axis else x[time], inputs), states, **keywords)
        if lengths is not None:
            following = map_structure(lambda new, old: _where_rows(lengths > time, new, old), following, states)
        return output, following

    # The first step shows how the outputs are nested, so that each of their tensors can have a list.
    first, states = step(0, states)
    columns = [[leaf] for leaf in flatten(first)]
    for index in range(1, steps):
        output, states = step(index, states)
        for column, leaf in zip(columns, flatten(output), strict=True):
            column.append(leaf)
    stacks = [manipulation.stack(column, axis) for column in columns]
    return map_structure(lambda _: stacks.pop(0).flip([axis]) if reverse else stacks.pop(0), first), states


class BiRNN(Layer):
    """Runs one cell forward and one backward. Their outputs are joined, and their states come as a pair."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Nested,
        initial_states: Sequence[Nested | None] | None = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        first, second = (None, None) if initial_states is None else initial_states
        ahead, first = _run(self.cell_fw, inputs, first, sequence_length, False, self.time_major, kwargs)
        back, second = _run(self.cell_bw, inputs, second, sequence_length, True, self.time_major, kwargs)
        return map_structure(lambda *both: manipulation.concat(list(both), -1), ahead, back), (first, second)


class _Stacked(LayerList):
    """Layers of cells, each reading the outputs of the one before. States are [layers * directions, batch, size]."""

    def __init__(
        self,
        make_cell: Callable[[int], BuiltInCell],
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        attrs: Sequence[ParamAttrLike],
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        choice(direction, "direction", ("forward", "bidirect", "bidirectional"))
        if num_layers < 1:
            raise user_error(ValueError, f"num_layers must be at least 1, but got {num_layers}")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.proj_size = num_layers, proj_size
        self.num_directions, self.time_major, self.dropout = 1 if direction == "forward" else 2, time_major, dropout
        for depth in range(num_layers):
            size = (proj_size or hidden_size) * self.num_directions if depth else input_size
            cells = [make_cell(size) for _ in range(self.num_directions)]
            self.append(RNN(cells[0], False, time_major) if len(cells) == 1 else BiRNN(cells[0], cells[1], time_major))
        self._add_flat_names(attrs)

    def _add_flat_names(self, attrs: Sequence[ParamAttrLike]) -> None:
        """Paddle's checkpoints hold each parameter under a second name too, dealt out in order."""
        biases = [kind for kind, attr in zip(("bias_ih", "bias_hh"), attrs[2:], strict=True) if attr is not False]
        names = [
            f"{kind}_l{depth}{suffix}"
            for depth in range(self.num_layers)
            for suffix in ("", "_reverse")[: self.num_directions]
            for kind in ("weight_ih", "weight_hh", *biases)
        ]
        for name, parameter in zip(names, self.parameters(), strict=False):
            self.add_parameter(name, parameter)

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters need no particular place in memory."""

    def _states_by_cell(self, states: CellState | None) -> list[Nested | None]:
        count = self.num_layers * self.num_directions
        if states is None:
            return [None] * count
        for each in flatten(states):
            if each.ndim != 3 or each.shape[0] != count:
                raise ValueError("the initial states must be [layers * directions, batch, size]")
        if isinstance(states, (list, tuple)):
            return [tuple(each[i] for each in states) for i in range(count)]
        return [states[i] for i in range(count)]

    def forward(
        self, inputs: Tensor, initial_states: CellState | None = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        starts, is_paired = self._states_by_cell(initial_states), self.num_directions == 2
        ends: list[Nested] = []
        for depth, layer in enumerate(self):
            if depth and self.dropout:
                inputs = functional.dropout(inputs, self.dropout, training=self.training)
            start = starts[2 * depth : 2 * depth + 2] if is_paired else starts[depth]
            inputs, end = layer(inputs, start, sequence_length)
            ends.extend(end if is_paired else [end])
        if sequence_length is not None:
            is_inside = functional.sequence_mask(sequence_length, inputs.shape[0 if self.time_major else 1], "bool")
            inputs = _where_rows(is_inside.transpose([1, 0]) if self.time_major else is_inside, inputs, 0.0)
        return inputs, map_structure(lambda *states: manipulation.stack(list(states)), *ends)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}, time_major={self.time_major}"


class SimpleRNN(_Stacked):
    """Layers of `SimpleRNNCell`. Returns the outputs, zero past `sequence_length`, and the last states."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        shared = input_size, hidden_size, num_layers, direction, time_major, dropout, attrs
        super().__init__(lambda size: SimpleRNNCell(size, hidden_size, activation, *attrs), *shared)


class LSTM(_Stacked):
    """Layers of `LSTMCell`. Returns the outputs, zero past `sequence_length`, and the last (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        shared = input_size, hidden_size, num_layers, direction, time_major, dropout, attrs
        super().__init__(lambda size: LSTMCell(size, hidden_size, *attrs, proj_size), *shared, proj_size)


class GRU(_Stacked):
    """Layers of `GRUCell`. Returns the outputs, zero past `sequence_length`, and the last states."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        shared = input_size, hidden_size, num_layers, direction, time_major, dropout, attrs
        super().__init__(lambda size: GRUCell(size, hidden_size, *attrs), *shared)
