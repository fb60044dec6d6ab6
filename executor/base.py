"""What every executor offers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from dy2static.ir.types import Array


class Executable(Protocol):
    """A program that is ready to run.

    Its last `kept` outputs are not returned as arrays but as one opaque bundle, which another
    executable of the same executor takes in place of its first inputs.
    """

    def __call__(self, arrays: Sequence[Array], bundle: Any, keep_bundle: bool, /) -> Sequence[Any]:
        """The visible outputs, then the new bundle. Unless `keep_bundle`, the given one is used up."""


class ExecutorError(RuntimeError):
    """An executor cannot run on this machine."""
