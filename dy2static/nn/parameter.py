"""Tensors that a layer learns."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from dy2static.ir.errors import user_error

from ..tensor.box import Tensor, is_building_by_hand, lasting
from ..tensor.dtypes import as_dtype
from . import names
from .initializer import Constant, Initializer, XavierUniform


class Parameter(Tensor):
    """A tensor that `Layer.parameters()` finds, with the settings of its `ParamAttr`."""

    name: str
    optimize_attr: dict[str, float]
    regularizer: Any = None
    need_clip = True

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """The copy gets a name of its own, or an optimizer's saved state could not tell the two apart."""
        rebuild, arguments, state = self.__reduce__()[:3]
        twin: Parameter = rebuild(*arguments)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(state or {}, memo))
        twin.name = names.unique(f"{self.name}_deepcopy")
        return twin


@dataclass
class ParamAttr:
    """How a parameter is named, starts and learns.

    `learning_rate` multiplies the optimizer's, `regularizer` replaces its `weight_decay`, and
    `need_clip=False` exempts the gradient from its `grad_clip`.
    """

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True  # Only an optimizer that averages parameters would read it.
    need_clip: bool = True

    def __post_init__(self) -> None:
        if self.name is not None and not isinstance(self.name, str):
            raise user_error(TypeError, f"a parameter's name must be text, but got {type(self.name).__name__}")


def as_settings(attr: Any) -> ParamAttr:
    """A `ParamAttr`, from one or from its name, initializer or regularizer alone."""
    if isinstance(attr, ParamAttr):
        return attr
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, str):
        return ParamAttr(attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if hasattr(attr, "coeff"):
        return ParamAttr(regularizer=attr)
    raise user_error(TypeError, f"expected a ParamAttr, a name or an initializer, but got {type(attr).__name__}")


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new parameter: zeros if it is a bias and Xavier-uniform otherwise, unless an initializer is given."""
    if is_building_by_hand():
        return lasting(create_parameter, shape, dtype, name, attr, is_bias, default_initializer)
    settings, dtype = as_settings(attr), as_dtype(dtype)
    usual = Constant() if is_bias or dtype.kind != "f" else XavierUniform()
    initializer = settings.initializer or default_initializer or usual
    parameter = Parameter._of(initializer.values([int(size) for size in shape], dtype).detach()._read())
    parameter.stop_gradient = not settings.trainable
    parameter.name = settings.name or name or f"{names.unique('create_parameter')}.{'b' if is_bias else 'w'}_0"
    parameter.optimize_attr = {"learning_rate": settings.learning_rate}
    parameter.regularizer, parameter.need_clip = settings.regularizer, settings.need_clip
    return parameter
