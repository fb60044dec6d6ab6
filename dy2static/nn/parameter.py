"""Tensors that a layer learns."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, SupportsInt, TypeAlias

from dy2static.ir.errors import user_error
from dy2static.ir.types import DType, dtype_kind

from ..core.eager.cuts import off_tape
from ..core.precision import without_casting
from ..core.tracer import is_building_by_hand
from ..regularizer import WeightDecayRegularizer
from ..tensor import creation
from ..tensor.box import Tensor, made_eagerly
from ..tensor.dtypes import as_dtype
from ..tensor.typing import DTypeLike
from . import names
from .initializer import Constant, Initializer, XavierUniform


class Parameter(Tensor):
    """A tensor that `Layer.parameters()` finds, with the settings of its `ParamAttr`."""

    _is_parameter = True
    name = ""
    _has_given_name = False  # Any other is numbered as parameters are made, and means nothing in another process.
    optimize_attr: Mapping[str, float] = MappingProxyType({"learning_rate": 1.0})
    regularizer: WeightDecayRegularizer | float | None = None
    need_clip = True

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def _renamed_copy(self, memo: dict[int, Any]) -> Parameter:
        """The copy gets a name of its own, or an optimizer's saved state could not tell the two apart."""
        rebuild, arguments, state = self.__reduce__()[:3]
        twin: Parameter = rebuild(*arguments)
        memo[id(self)] = twin
        vars(twin).update(copy.deepcopy(state or {}, memo))
        twin.name, twin._has_given_name = names.unique(f"{self.name}_deepcopy"), False
        return twin

    # Not a plain method, which a trace would take for user code that it cannot follow.
    __deepcopy__ = functools.partialmethod(_renamed_copy)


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


# False asks for no parameter at all.
ParamAttrLike: TypeAlias = ParamAttr | str | Initializer | WeightDecayRegularizer | bool | None


def as_settings(attr: ParamAttrLike) -> ParamAttr:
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
    shape: Iterable[SupportsInt],
    dtype: DTypeLike,
    name: str | None = None,
    attr: ParamAttrLike = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """A new parameter: zeros if it is a bias and Xavier-uniform otherwise, unless an initializer is given."""
    if is_building_by_hand():
        return made_eagerly(create_parameter, shape, dtype, name, attr, is_bias, default_initializer)
    settings, dtype = as_settings(attr), as_dtype(dtype)
    usual = Constant() if is_bias or dtype_kind(dtype) != "f" else XavierUniform()
    initializer = settings.initializer or default_initializer or usual
    with without_casting():
        return as_parameter(_starting_values(initializer, shape, dtype), settings, name, is_bias)


def _starting_values(initializer: Initializer, shape: Iterable[SupportsInt], dtype: DType) -> Tensor:
    sizes = [int(size) for size in shape]
    if type(initializer).__call__ is Initializer.__call__:
        return initializer.values(sizes, dtype)
    values = creation.zeros(sizes, dtype)
    initializer(values, None)  # The user's own, which fills a tensor in place.
    return values


def as_parameter(values: Tensor, settings: ParamAttr, name: str | None, is_bias: bool = False) -> Parameter:
    parameter = Parameter._of(off_tape(values._read()))
    parameter.stop_gradient, parameter._has_given_name = not settings.trainable, bool(settings.name)
    parameter.name = settings.name or name or f"{names.unique('create_parameter')}.{'b' if is_bias else 'w'}_0"
    parameter.optimize_attr = {"learning_rate": settings.learning_rate}
    parameter.regularizer, parameter.need_clip = settings.regularizer, settings.need_clip
    return parameter


def settings_of(parameter: Parameter) -> ParamAttr:
    """What `as_parameter` needs to make one that learns as this one now does."""
    return ParamAttr(
        name=parameter.name if parameter._has_given_name else None,
        learning_rate=parameter.optimize_attr.get("learning_rate", 1.0),
        regularizer=parameter.regularizer,
        trainable=parameter.trainable,
        need_clip=parameter.need_clip,
    )
