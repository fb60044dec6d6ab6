"""Pooling layers."""

from __future__ import annotations

from typing import Any

from ...tensor.box import Tensor
from .. import functional
from ..functional.typing import OutputSize, Padding, PerAxis
from ..layer import Layer

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AvgPool1D",
    "AvgPool2D",
    "MaxPool1D",
    "MaxPool2D",
]


class _Pool(Layer):
    def __init__(self, kernel_size: PerAxis, stride: PerAxis | None, padding: Padding, ceil_mode: bool) -> None:
        super().__init__()
        self.ksize, self.stride, self.padding, self.ceil_mode = kernel_size, stride, padding, ceil_mode

    def extra_repr(self) -> str:
        return f"kernel_size={self.ksize}, stride={self.stride}, padding={self.padding}"


class MaxPool1D(_Pool):
    """The largest element of each window on [N, C, L]."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.return_mask = return_mask

    def forward(self, input: Tensor) -> Any:
        return functional.max_pool1d(input, self.ksize, self.stride, self.padding, self.return_mask, self.ceil_mode)


class MaxPool2D(_Pool):
    """The largest element of each window on an image."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.return_mask, self.data_format = return_mask, data_format

    def forward(self, x: Tensor) -> Any:
        return functional.max_pool2d(
            x, self.ksize, self.stride, self.padding, self.return_mask, self.ceil_mode, self.data_format
        )


class AvgPool1D(_Pool):
    """The mean of each window on [N, C, L]."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.exclusive = exclusive

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool1d(x, self.ksize, self.stride, self.padding, self.exclusive, self.ceil_mode)


class AvgPool2D(_Pool):
    """The mean of each window on an image."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.exclusive, self.divisor, self.data_format = exclusive, divisor_override, data_format

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(
            x, self.ksize, self.stride, self.padding, self.ceil_mode, self.exclusive, self.divisor, self.data_format
        )


class _AdaptivePool(Layer):
    def __init__(self, output_size: OutputSize, name: str | None = None) -> None:
        super().__init__()
        self._output_size = output_size

    def extra_repr(self) -> str:
        return f"output_size={self._output_size}"


class AdaptiveAvgPool1D(_AdaptivePool):
    """Averages [N, C, L] down to a given length."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.adaptive_avg_pool1d(input, self._output_size)


class AdaptiveAvgPool2D(_AdaptivePool):
    """Averages images down to a given size."""

    def __init__(self, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(output_size)
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x, self._output_size, self._data_format)


class _AdaptiveMax(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_mask: bool = False, name: str | None = None) -> None:
        super().__init__(output_size)
        self._return_mask = return_mask


class AdaptiveMaxPool1D(_AdaptiveMax):
    """The largest element of each of a given number of stretches of [N, C, L]."""

    def forward(self, input: Tensor) -> Any:
        return functional.adaptive_max_pool1d(input, self._output_size, self._return_mask)


class AdaptiveMaxPool2D(_AdaptiveMax):
    """The largest element of each cell of a grid of a given size."""

    def forward(self, x: Tensor) -> Any:
        return functional.adaptive_max_pool2d(x, self._output_size, self._return_mask)
