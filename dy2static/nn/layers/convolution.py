"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from dy2static.ir.errors import user_error

from ...tensor.box import Tensor
from .. import functional
from ..functional.arguments import Layout, choice, per_axis
from ..functional.convolution import convolve
from ..initializer import Normal
from ..layer import Layer


class _Convolution(Layer):
    _axes = 2

    def _configure(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        data_format: str,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise user_error(
                ValueError, f"{in_channels} and {out_channels} channels do not divide into {groups} groups"
            )
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = per_axis(kernel_size, self._axes, "kernel_size")
        self._stride, self._dilation = (
            per_axis(stride, self._axes, "stride"),
            per_axis(dilation, self._axes, "dilation"),
        )
        self._padding, self._data_format = padding, Layout(data_format, self._axes + 2).name

    def extra_repr(self) -> str:
        usual = {"stride": (1,) * self._axes, "padding": 0, "dilation": (1,) * self._axes, "groups": 1}
        given = {name: getattr(self, f"_{name}") for name in usual}
        unusual = "".join(f", {name}={value}" for name, value in given.items() if value != usual[name])
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}{unusual}"


class _Forward(_Convolution):
    def _create(self, padding_mode: str, device: Any, weight_attr: Any, bias_attr: Any) -> None:
        self._padding_mode = choice(padding_mode, "padding_mode", ("zeros", "reflect", "replicate", "circular"))
        start = Normal(0.0, math.sqrt(2 / max(self._in_channels * math.prod(self._kernel_size), 1)))
        shape = [self._out_channels, self._in_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=start, device=device)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True, device=device)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, *geometry, self._data_format, self._axes + 2, self._padding_mode)


class Conv1D(_Forward):
    """A convolution over sequences."""

    _axes = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__(dtype=dtype)
        self._configure(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(padding_mode, device, weight_attr, bias_attr if bias else False)


class Conv2D(_Forward):
    """A convolution over images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(dtype=dtype)
        self._configure(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(padding_mode, device, weight_attr, bias_attr if bias else False)


class _Transposed(_Convolution):
    def _create(self, output_padding: Any, weight_attr: Any, bias_attr: Any) -> None:
        self.output_padding = output_padding
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        function = functional.conv1d_transpose if self._axes == 1 else functional.conv2d_transpose
        extra = self.output_padding if output_size is None else 0
        return function(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            extra,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )


class Conv1DTranspose(_Transposed):
    """The adjoint of a convolution over sequences, which a stride makes longer."""

    _axes = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)


class Conv2DTranspose(_Transposed):
    """The adjoint of a convolution over images, which a stride makes larger."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)
