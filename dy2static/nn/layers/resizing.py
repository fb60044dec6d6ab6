"""Layers that change the size of images."""

from __future__ import annotations

from ...tensor.typing import ShapeLike
from .. import functional
from ..functional.typing import ScaleFactor
from .applying import Unary

__all__ = ["Pad1D", "Pad2D", "PixelShuffle", "Upsample", "ZeroPad2D"]


class Upsample(Unary, function=functional.interpolate):
    """Resizes the spatial axes; see `functional.interpolate`."""

    def __init__(
        self,
        size: ShapeLike | None = None,
        scale_factor: ScaleFactor | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class PixelShuffle(Unary, function=functional.pixel_shuffle):
    """Trades channels for size; see `functional.pixel_shuffle`."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)


class _Pad(Unary, function=functional.pad):
    _axes = 2

    def __init__(
        self,
        padding: ShapeLike,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        widths = [padding] * (2 * self._axes) if isinstance(padding, int) else padding
        super().__init__(pad=widths, mode=mode, value=value, data_format=data_format)


class Pad1D(_Pad):
    """Adds a border to sequences, of one width or of (left, right)."""

    _axes = 1

    def __init__(
        self,
        padding: ShapeLike,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(padding, mode, value, data_format)


class Pad2D(_Pad):
    """Adds a border to images, of one width or of (left, right, top, bottom)."""


class ZeroPad2D(_Pad):
    """Adds a border of zeros to images, of one width or of (left, right, top, bottom)."""

    def __init__(self, padding: ShapeLike, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(padding, "constant", 0.0, data_format)
