"""Convolution layers."""

from __future__ import annotations

import math

from dy2static.ir.errors import user_error

from ...tensor.box import Tensor
from ...tensor.typing import DeviceLike, DTypeLike, ShapeLike
from ..functional.arguments import Layout, choice, per_axis
from ..functional.convolution import convolve, convolve_transposed
from ..functional.typing import Geometry, Padding, PerAxis
from ..functional.volumes import convolve_volumes, convolve_volumes_transposed
from ..initializer import Normal
from ..layer import Layer
from ..parameter import ParamAttrLike

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class _Convolution(Layer):
    _axes = 2

    def _configure(
        self, in_channels: int, out_channels: int, kernel_size: PerAxis, geometry: Geometry, data_format: str
    ) -> None:
        stride, padding, dilation, groups = geometry
        if groups < 1 or in_channels % groups or out_channels % groups:
            channels = f"{in_channels} and {out_channels} channels"
            raise user_error(ValueError, f"{channels} do not divide into {groups} groups")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = per_axis(kernel_size, self._axes, "kernel_size")
        self._stride = per_axis(stride, self._axes, "stride")
        self._dilation = per_axis(dilation, self._axes, "dilation")
        self._padding, self._data_format = padding, Layout(data_format, self._axes + 2).name

    def extra_repr(self) -> str:
        usual = {"stride": (1,) * self._axes, "padding": 0, "dilation": (1,) * self._axes, "groups": 1}
        given = {name: getattr(self, f"_{name}") for name in usual}
        unusual = "".join(f", {name}={value}" for name, value in given.items() if value != usual[name])
        return f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}{unusual}"


class _Forward(_Convolution):
    def _create(
        self, padding_mode: str, device: DeviceLike | None, weight_attr: ParamAttrLike, bias_attr: ParamAttrLike
    ) -> None:
        self._padding_mode = choice(padding_mode, "padding_mode", ("zeros", "reflect", "replicate", "circular"))
        start = Normal(0.0, math.sqrt(2 / max(self._in_channels * math.prod(self._kernel_size), 1)))
        shape = [self._out_channels, self._in_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=start, device=device)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True, device=device)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        return convolve(x, self.weight, self.bias, geometry, self._data_format, self._axes + 2, self._padding_mode)


class Conv1D(_Forward):
    """A convolution over sequences."""

    _axes = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__(dtype=dtype)
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(padding_mode, device, weight_attr, bias_attr if bias else False)


class Conv2D(_Forward):
    """A convolution over images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(dtype=dtype)
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(padding_mode, device, weight_attr, bias_attr if bias else False)


class Conv3D(_Forward):
    """A convolution over volumes."""

    _axes = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike = None,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__(dtype=dtype)
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(padding_mode, device, weight_attr, bias_attr if bias else False)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        return convolve_volumes(x, self.weight, self.bias, geometry, self._data_format, self._padding_mode)


class _Transposed(_Convolution):
    def _create(self, output_padding: PerAxis, weight_attr: ParamAttrLike, bias_attr: ParamAttrLike) -> None:
        self.output_padding = output_padding
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: ShapeLike | None = None) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        asked = self.output_padding if output_size is None else 0, output_size
        return convolve_transposed(x, self.weight, self.bias, geometry, self._data_format, self._axes + 2, asked)


class Conv1DTranspose(_Transposed):
    """The adjoint of a convolution over sequences, which a stride makes longer."""

    _axes = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(output_padding, weight_attr, bias_attr)


class Conv2DTranspose(_Transposed):
    """The adjoint of a convolution over images, which a stride makes larger."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(output_padding, weight_attr, bias_attr)


class Conv3DTranspose(_Transposed):
    """The adjoint of a convolution over volumes, which a stride makes larger."""

    _axes = 3

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        weight_attr: ParamAttrLike = None,
        bias_attr: ParamAttrLike = None,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, (stride, padding, dilation, groups), data_format)
        self._create(output_padding, weight_attr, bias_attr)

    def forward(self, x: Tensor, output_size: ShapeLike | None = None) -> Tensor:
        geometry = self._stride, self._padding, self._dilation, self._groups
        asked = self.output_padding if output_size is None else 0, output_size
        return convolve_volumes_transposed(x, self.weight, self.bias, geometry, self._data_format, asked)
