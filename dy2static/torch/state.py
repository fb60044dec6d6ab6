"""What one trace knows about the PyTorch code in it."""

from __future__ import annotations

from typing import Any

import torch

from dy2static.ir.errors import ConversionError

from ..core.box import Box
from ..core.front import Front
from ..core.tracer import tracer
from ..runtime.trace import Trace
from . import modes
from .memory import CPU

NAME = "torch"


class Declined(Exception):
    """This way of computing an op does not suit these arguments, and the next is to be tried."""


class Tensors(Front[Any]):
    """The half of PyTorch's front that its ops consult."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.trace = trace
        self.device = CPU  # That of the tensors that have dimensions.
        self.outside: list[Any] = []  # The boxes that stand for tensors from outside.
        self.leaves: dict[int, Box] = {}  # Those that were made to want a gradient in here.
        # By an outside box's identity: whether it has been written to, on this path, and other than through `.data`.
        self.writes: dict[tuple[int, bool], Any] = {}
        self.call_start = 0  # When the latest call of PyTorch's began.
        self.outside_writes = 0
        self.effect_count = 0  # Of draws, and of writes to tensors older than the call that makes them.
        self.is_emitting = False  # Whether a rule is running, whose errors are to have PyTorch's classes.
        self.is_in_branch = False  # Whether PyTorch's code is being run for one answer to a condition of its own.
        self._has_device = self._is_guarded = False

    def guard_environment(self) -> None:
        if self._is_guarded:
            return
        guards, found, self._is_guarded = self.trace.guards, modes.environment(), True
        with guards.failing_because("is called under another of PyTorch's modes, or with another default dtype"):
            guards.require(f"{guards.constant(modes.environment)}() == {guards.constant(found)}")
        if found[0]:
            raise modes.unusual_environment()

    def use(self) -> None:
        if not self.is_used:
            self.guard_environment()
            if self.trace.is_taped:
                raise ConversionError("PyTorch's tensors cannot be followed through a function that has to be cut.")
        super().use()

    def run(self, op: Any, *args: Any) -> Any:
        """An ATen op, for a rule that needs another. It comes from above, since it chooses among the rules."""
        raise NotImplementedError

    def use_device(self, device: torch.device, rank: int) -> None:
        """A tensor without dimensions on the CPU goes with any."""
        if device.type not in ("cpu", "cuda"):
            raise ConversionError(f"A program cannot run on the device `{device}`.")
        if rank or device != CPU:
            if self._has_device and device != self.device:
                raise ConversionError(
                    f"This function has tensors on both `{self.device}` and `{device}`.",
                    why="A compiled program runs on one device.",
                    fix="Move them to one device before the call.",
                )
            self.device, self._has_device = device, True


def tensors() -> Tensors:
    found = tracer().fronts[NAME]
    assert isinstance(found, Tensors)
    return found
