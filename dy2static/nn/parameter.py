"""Tensors that a layer learns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..tensor.box import Tensor, is_building_by_hand, lasting
from ..tensor.dtypes import as_dtype
from .initializer import Constant, Initializer, XavierUniform


class Parameter(Tensor):
    """A tensor that `Layer.parameters()` finds."""

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


@dataclass(kw_only=True)
class ParamAttr:
    """How a parameter starts, and whether it learns."""

    initializer: Initializer | None = None
    trainable: bool = True


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: ParamAttr | Initializer | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new parameter: zeros if it is a bias and Xavier-uniform otherwise, unless an initializer is given."""
    if is_building_by_hand():
        return lasting(create_parameter, shape, dtype, name, attr, is_bias, default_initializer)
    settings = (
        attr if isinstance(attr, ParamAttr) else ParamAttr(initializer=attr if isinstance(attr, Initializer) else None)
    )
    initializer = settings.initializer or default_initializer or (Constant() if is_bias else XavierUniform())
    parameter = Parameter._of(initializer.values(list(shape), as_dtype(dtype))._read())
    parameter.stop_gradient = not settings.trainable
    return parameter
