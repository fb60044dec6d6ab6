"""A parameter's `ParamAttr` as plain data, for a file."""

from __future__ import annotations

import numbers
from typing import NamedTuple

from dy2static.ir.errors import ConversionError

from ..nn.parameter import ParamAttr
from ..regularizer import L1Decay, L2Decay

REGULARIZERS = {"l1": L1Decay, "l2": L2Decay}


class Settings(NamedTuple):
    name: str = ""
    learning_rate: float = 1.0
    regularizer: str = ""  # A key of `REGULARIZERS`, if there is one.
    coefficient: float = 0.0
    need_clip: bool = True

    @classmethod
    def of(cls, attr: ParamAttr, parameter: str) -> Settings:
        decay = L2Decay(float(attr.regularizer)) if isinstance(attr.regularizer, numbers.Real) else attr.regularizer
        kind = next((key for key, known in REGULARIZERS.items() if type(decay) is known), "")
        if decay is not None and not kind:
            raise ConversionError(
                f"The regularizer of `{parameter}` is a {type(decay).__name__}, which cannot be saved.",
                why="A file holds no Python code, so only L1Decay and L2Decay can be made again.",
                fix="Set the parameter's `regularizer` to None while you save, and set it again after loading.",
            )
        coefficient = decay.coeff if kind else 0.0
        return cls(attr.name or "", float(attr.learning_rate), kind, coefficient, bool(attr.need_clip))

    def as_attr(self, trainable: bool) -> ParamAttr:
        decay = REGULARIZERS[self.regularizer](self.coefficient) if self.regularizer else None
        return ParamAttr(self.name or None, None, self.learning_rate, decay, trainable, need_clip=self.need_clip)
