"""Defining an op by a rule that spells it in simpler ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..dispatch import Op


def composite(rule: Callable[..., Any]) -> Op:
    """Make an op of a function on values. Its positional parameters are operands; keywords are attributes."""
    return Op(rule.__name__, rule=rule)
