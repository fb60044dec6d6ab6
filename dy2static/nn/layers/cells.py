"""Recurrent cells: one step of a recurrence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from dy2static.ir.errors import user_error

from ...tensor import creation
from ...tensor.box import Tensor
from ...tensor.typing import DTypeLike
from ..functional.arguments import choice
from ..functional.recurrence import run_step
from ..initializer import Constant, Uniform
from ..layer import Layer
from ..parameter import ParamAttr, ParamAttrLike

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


CellState: TypeAlias = Tensor | list[Tensor] | tuple[Tensor, ...]  # Of a built-in cell: h, or (h, c).
# A cell of the user's own may nest its inputs, outputs and states, and the shapes of its states alike.
Nested: TypeAlias = "Tensor | Sequence[Nested] | Mapping[str, Nested]"
StateShape: TypeAlias = "Sequence[int] | Sequence[StateShape]"


class RNNCellBase(Layer):
    """The base of cells. `forward(inputs, states)` returns the output and the new states."""

    @property
    def state_shape(self) -> StateShape:
        """The shape of the state without the batch, or nested shapes for nested states."""
        raise NotImplementedError(f"{type(self).__name__} has no state_shape, so its initial states must be given")

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States filled with `init_value`, for as large a batch as `batch_ref` has along `batch_dim_idx`."""
        while isinstance(batch_ref, (list, tuple)):
            batch_ref = batch_ref[0]
        shape = self.state_shape if shape is None else shape
        if shape and isinstance(shape[0], (list, tuple)):
            parts = [self.get_initial_states(batch_ref, each, dtype, init_value, batch_dim_idx) for each in shape]
            return type(shape)(parts)
        sizes = [batch_ref.shape[batch_dim_idx], *(shape[1:] if shape and shape[0] == -1 else shape)]
        return creation.full(sizes, init_value, self._dtype if dtype is None else dtype)


class BuiltInCell(RNNCellBase):
    """The gates are stacked along the first axis of each weight. An attribute of False makes a constant."""

    _kind: str

    def _create(
        self, input_size: int, hidden_size: int, gates: int, attrs: Sequence[ParamAttrLike], proj_size: int = 0
    ) -> None:
        if hidden_size < 1 or not 0 <= proj_size < hidden_size:
            raise user_error(ValueError, f"need 0 <= proj_size < hidden_size, but got {proj_size} and {hidden_size}")
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        rows = gates * hidden_size
        self.weight_ih = self._parameter([rows, input_size], attrs[0])
        self.weight_hh = self._parameter([rows, proj_size or hidden_size], attrs[1])
        self.bias_ih = self._parameter([rows], attrs[2])
        self.bias_hh = self._parameter([rows], attrs[3])
        if proj_size:
            self.weight_ho = self._parameter([hidden_size, proj_size], attrs[1])

    def _parameter(self, shape: list[int], attr: ParamAttrLike) -> Any:
        is_bias, limit = len(shape) == 1, self.hidden_size**-0.5
        if attr is False:
            attr = ParamAttr(initializer=Constant(0.0 if is_bias else 1.0), trainable=False)
        return self.create_parameter(shape, attr, is_bias=is_bias, default_initializer=Uniform(-limit, limit))

    def _weights(self) -> list[Tensor]:
        projection = [self.weight_ho] if self.proj_size else []
        return [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, *projection]

    def _listed(self, states: CellState) -> list[Tensor]:
        return list(states) if isinstance(states, (list, tuple)) else [states]

    def _packed(self, states: list[Tensor]) -> CellState:
        return tuple(states) if self._kind == "lstm" else states[0]

    @property
    def state_shape(self) -> StateShape:
        return (self.hidden_size,)

    def forward(self, inputs: Tensor, states: CellState | None = None) -> tuple[Tensor, Any]:
        start = self.get_initial_states(inputs) if states is None else states
        following = run_step(self._kind, self._weights(), inputs, self._listed(start))
        return following[0], self._packed(following)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(BuiltInCell):
    """activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh), with tanh or relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kind = choice(activation, "activation", ("tanh", "relu"))
        self._create(input_size, hidden_size, 1, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))


class LSTMCell(BuiltInCell):
    """A long short-term memory, with the state (h, c). Its gates are input, forget, candidate and output."""

    _kind = "lstm"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._create(input_size, hidden_size, 4, attrs, proj_size)

    @property
    def state_shape(self) -> StateShape:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)


class GRUCell(BuiltInCell):
    """A gated recurrent unit. Its gates are reset, update and candidate."""

    _kind = "gru"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: ParamAttrLike = None,
        weight_hh_attr: ParamAttrLike = None,
        bias_ih_attr: ParamAttrLike = None,
        bias_hh_attr: ParamAttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._create(input_size, hidden_size, 3, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr))
