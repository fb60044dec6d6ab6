"""Penalties on the size of parameters, for an optimizer's `weight_decay` or a `ParamAttr`."""

from __future__ import annotations

from .tensor.box import Tensor

__all__ = ["L1Decay", "L2Decay"]


class WeightDecayRegularizer:
    """A penalty whose gradient an optimizer adds to each parameter's own."""

    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)

    @property
    def coeff(self) -> float:
        return self._coeff

    def gradient(self, parameter: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._coeff})"


class L1Decay(WeightDecayRegularizer):
    """The penalty coeff * sum(abs(parameter))."""

    def gradient(self, parameter: Tensor) -> Tensor:
        signs: Tensor = parameter.sign()
        return signs * self._coeff


class L2Decay(WeightDecayRegularizer):
    """The penalty coeff * sum(parameter ** 2) / 2."""

    def gradient(self, parameter: Tensor) -> Tensor:
        return parameter * self._coeff
