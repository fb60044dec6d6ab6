"""Turning automatic casts on and off."""

from __future__ import annotations

import warnings
from collections.abc import Collection

from dy2static.ir.errors import user_error, user_location
from dy2static.ir.types import WIDENED, DType

from ..core.precision import PrecisionMode
from ..tensor.casting import LISTABLE, precision_for
from ..tensor.typing import DeviceLike, DTypeLike


def as_level(level: str) -> str:
    if not isinstance(level, str) or level.upper() not in ("O0", "OD", "O1", "O2"):
        raise user_error(ValueError, f"the level must be O0, OD, O1 or O2, but got {level!r}")
    return level.upper()


def as_narrow_dtype(dtype: DTypeLike) -> DType:
    for each in WIDENED:
        if (dtype.lower() == each.name) if isinstance(dtype, str) else dtype in (each, each.type):
            return each
    raise user_error(ValueError, f"the dtype must be float16 or bfloat16, but got {dtype!r}")


def _known(names: Collection[str] | None) -> frozenset[str]:
    """Scripts list ops that only Paddle has, so an unknown name is no error."""
    if names is None:
        return frozenset()
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise user_error(TypeError, f"a custom list must hold the names of functions, but got {names!r}")
    if unknown := sorted(set(names) - LISTABLE.keys()):
        at, message = user_location(), f"No function that auto_cast casts is named {', '.join(unknown)}."
        warnings.warn_explicit(message, UserWarning, at.file if at else "<unknown>", at.line if at else 0)
    return frozenset(names).intersection(LISTABLE)


def auto_cast(
    enable: bool = True,
    custom_white_list: Collection[str] | None = None,
    custom_black_list: Collection[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> PrecisionMode:
    """Cast the operands of tensor functions, in a `with` block or a decorated function.

    Those on the white list compute in `dtype`, and those on the black list in float32. The rest widen operands
    that differ. The level "O2" has a shorter black list, and without `use_promote` it narrows the rest; "OD" widens
    them. The custom lists name functions, or Paddle's ops.
    """
    level = as_level(level)
    if not enable or level == "O0":
        return PrecisionMode(None)
    lists = _known(custom_white_list), _known(custom_black_list)
    return PrecisionMode(precision_for(level, as_narrow_dtype(dtype), *lists, bool(use_promote) or level != "O2"))


def is_float16_supported(device: DeviceLike | None = None) -> bool:
    """True: every device computes in float16, if only by way of float32."""
    return True


def is_bfloat16_supported(device: DeviceLike | None = None) -> bool:
    """True: every device computes in bfloat16, if only by way of float32."""
    return True
