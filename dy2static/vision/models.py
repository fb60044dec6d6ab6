"""Residual networks (He et al., 2016), with the `state_dict` keys of Paddle's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2static.ir.errors import user_error

from .. import nn
from ..tensor.box import Tensor

__all__ = [
    "BasicBlock",
    "BottleneckBlock",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

Norm = Callable[[int], nn.Layer]
_BLOCKS_BY_DEPTH = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1) -> nn.Layer:
    return nn.Conv2D(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups, bias=False)


class _Residual(nn.Layer):
    expansion: int

    def _assemble(self, steps: list[tuple[int, ...]], norm: Norm | None, downsample: nn.Layer | None) -> None:
        for number, step in enumerate(steps, 1):
            self.add_sublayer(f"conv{number}", _convolution(*step))
            self.add_sublayer(f"bn{number}", (norm or nn.BatchNorm2D)(step[1]))
        self.relu, self.downsample, self._depth = nn.ReLU(), downsample, len(steps)

    def forward(self, x: Tensor) -> Any:
        branch = x
        for number in range(1, self._depth + 1):
            convolution, norm = getattr(self, f"conv{number}"), getattr(self, f"bn{number}")
            branch = norm(convolution(branch if number == 1 else self.relu(branch)))
        return self.relu(branch + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Residual):
    """Two 3 by 3 convolutions beside a shortcut."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise user_error(NotImplementedError, "a BasicBlock has no other `groups`, `base_width` or `dilation`")
        self._assemble([(inplanes, planes, 3, stride), (planes, planes, 3)], norm_layer, downsample)


class BottleneckBlock(_Residual):
    """A 3 by 3 convolution between two pointwise ones, beside a shortcut."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        inner = planes * base_width // 64 * groups
        steps = [(inplanes, inner, 1), (inner, inner, 3, stride, dilation, groups), (inner, planes * self.expansion, 1)]
        self._assemble(steps, norm_layer, downsample)


class ResNet(nn.Layer):
    """A stem, four stages of `block`, a mean over the image if `with_pool`, and a classifier if there are classes."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        if depth not in _BLOCKS_BY_DEPTH:
            raise user_error(ValueError, f"the depth must be one of {list(_BLOCKS_BY_DEPTH)}, but got {depth}")
        self.num_classes, self.with_pool, channels = num_classes, with_pool, 64
        self.conv1, self.bn1 = _convolution(3, channels, 7, 2), nn.BatchNorm2D(channels)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate(_BLOCKS_BY_DEPTH[depth]):
            planes, blocks = 64 << stage, []
            for stride in (2 if stage else 1, *[1] * (count - 1)):
                outputs, shortcut = planes * block.expansion, None
                if (stride, channels) != (1, outputs):
                    shortcut = nn.Sequential(_convolution(channels, outputs, 1, stride), nn.BatchNorm2D(outputs))
                blocks.append(block(channels, planes, stride, shortcut, groups, width))
                channels = outputs
            self.add_sublayer(f"layer{stage + 1}", nn.Sequential(*blocks))
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)

    def forward(self, x: Tensor) -> Any:
        for part in (self.conv1, self.bn1, self.relu, self.maxpool, *(getattr(self, f"layer{i}") for i in "1234")):
            x = part(x)
        x = self.avgpool(x) if self.with_pool else x
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _maker(block: type[_Residual], depth: int, name: str = "resnet{}", **fixed: Any) -> Callable[..., ResNet]:
    def make(pretrained: bool = False, **kwargs: Any) -> ResNet:
        if pretrained:
            raise user_error(NotImplementedError, "`pretrained=True` needs a download; use `load` and `set_state_dict`")
        return ResNet(block, depth, **kwargs | fixed)

    make.__name__ = make.__qualname__ = name.format(depth)
    settings = "".join(f", `{key}={value}`" for key, value in fixed.items())
    make.__doc__ = f"A `ResNet` of {depth} layers{settings}, which takes the other arguments."
    return make


resnet18, resnet34 = _maker(BasicBlock, 18), _maker(BasicBlock, 34)
resnet50, resnet101, resnet152 = (_maker(BottleneckBlock, depth) for depth in (50, 101, 152))
resnext50_32x4d, resnext101_32x4d, resnext152_32x4d = (
    _maker(BottleneckBlock, depth, "resnext{}_32x4d", groups=32, width=4) for depth in (50, 101, 152)
)
resnext50_64x4d, resnext101_64x4d, resnext152_64x4d = (
    _maker(BottleneckBlock, depth, "resnext{}_64x4d", groups=64, width=4) for depth in (50, 101, 152)
)
wide_resnet50_2, wide_resnet101_2 = (
    _maker(BottleneckBlock, depth, "wide_resnet{}_2", width=128) for depth in (50, 101)
)
