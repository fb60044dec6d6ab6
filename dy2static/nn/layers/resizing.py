"""Layers that change the size of images."""

from __future__ import annotations

from typing import Any

from ...tensor.box import Tensor
from .. import functional
from .applying import Applying


class Upsample(Applying):
    """Resizes the spatial axes; see `functional.interpolate`."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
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

    def forward(self, x: Tensor) -> Tensor:
        return functional.interpolate(x, **self._settings)


class PixelShuffle(Applying):
    """Trades channels for size; see `functional.pixel_shuffle`."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_shuffle(x, **self._settings)


class _Pad(Applying):
    def __init__(self, axes: int, padding: Any, mode: str, value: float, data_format: str) -> None:
        widths = [padding] * (2 * axes) if isinstance(padding, int) else padding
        super().__init__(pad=widths, mode=mode, value=value, data_format=data_format)

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x, **self._settings)


class Pad1D(_Pad):
    """Adds a border to sequences, of one width or of (left, right)."""

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(1, padding, mode, value, data_format)


class Pad2D(_Pad):
    """Adds a border to images, of one width or of (left, right, top, bottom)."""

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(2, padding, mode, value, data_format)


class ZeroPad2D(_Pad):
    """Adds a border of zeros to images, of one width or of (left, right, top, bottom)."""

    def __init__(self, padding: Any, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(2, padding, "constant", 0.0, data_format)
