"""Moving elements along time."""

from __future__ import annotations

from dy2static.ir import ops
from dy2static.ir.errors import user_error
from dy2static.ir.prim.padding import padded

from ...tensor import manipulation
from ...tensor.box import Tensor, read, wrap
from .arguments import Layout

__all__ = ["temporal_shift"]


def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """In clips of `seg_num` frames, a share of the channels comes from the frame before, and as many from the next."""
    if not 0 < shift_ratio < 0.5 or seg_num < 1:
        raise user_error(ValueError, f"cannot shift a share of {shift_ratio} in clips of {seg_num} frames")
    layout = Layout(data_format, 4)
    frames = wrap(layout.read(x))
    clips = read(manipulation.reshape(frames, [-1, seg_num, *frames.shape[1:]]))
    channels, clips = int(frames.shape[1]), padded(clips, [(1, 1), (0, 0), (0, 0), (0, 0)])
    first, second = int(channels * shift_ratio), int(channels * 2 * shift_ratio)
    parts = [
        ops.narrow(ops.narrow(clips, 1, time, seg_num), 2, start, stop - start)
        for time, start, stop in ((0, 0, first), (2, first, second), (1, second, channels))
    ]
    return layout.wrap(ops.reshape(ops.concat(parts, 2), read(frames).sizes))
