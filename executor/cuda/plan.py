"""A *plan* is all that follows from an op's sizes: its buffers, its kernels, their grids and their arguments.

It is made once, and then replayed with the addresses of each run's operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from dy2static.ir.types import WIDENED, Array, DType, c_name

from ..c_text import Lines
from .buffers import Buffer
from .device import Gpu, is_on_host
from .launch import BLOCK, THREADS, compiled, grid_for

Sizes: TypeAlias = tuple[int, ...]
Replay: TypeAlias = Callable[..., list[Array]]

BUSY_THREADS = 1 << 17  # About what keeps a large GPU busy.


def dense_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(eq=False)
class Memory:
    """An operand's; or, with a shape, a buffer that each run allocates."""

    dtype: DType
    shape: Sizes | None = None


@dataclass(eq=False)
class Scalar:
    """An operand that may be on the host or on the device. It is passed as an address, or else null and a value."""

    dtype: DType
    shape: Sizes = ()


class Ref(NamedTuple):
    """A tensor in a plan. Its strides and its offset count elements."""

    memory: Memory
    shape: Sizes
    strides: Sizes
    offset: int = 0

    @property
    def dtype(self) -> DType:
        return self.memory.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        )

    def narrowed(self, axis: int, start: int, length: int) -> Ref:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def transposed(self, *order: int) -> Ref:
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def split(self, axis: int, count: int) -> Ref:
        """With that axis as two, of which the first has `count`."""
        rest, stride = self.shape[axis] // count, self.strides[axis]
        shape = (*self.shape[:axis], count, rest, *self.shape[axis + 1 :])
        return self._replace(shape=shape, strides=(*self.strides[:axis], rest * stride, *self.strides[axis:]))

    def reshaped(self, *shape: int) -> Ref:
        assert self.is_dense and math.prod(shape) == self.size
        return self._replace(shape=shape, strides=dense_strides(shape))

    def broadcast(self, shape: Sizes) -> Ref:
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(own)), *own))


def merged_axes(shape: Sizes, walks: Sequence[Sizes]) -> tuple[Sizes, list[Sizes]]:
    """The same walks, without the axes of size 1, and with neighbours joined where all of them allow it."""
    axes: list[tuple[int, Sizes]] = []
    for size, *strides in zip(shape, *walks, strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(size * stride for stride in strides):
            size *= axes.pop()[0]
        axes.append((size, tuple(strides)))
    return tuple(size for size, _ in axes), [tuple(strides[i] for _, strides in axes) for i in range(len(walks))]


class Address(NamedTuple):
    memory: Memory
    offset: int


class Action(Protocol):
    """One launch. `operands` are passed to what `bound` gives, a scalar as two."""

    @property
    def operands(self) -> Sequence[Address | Scalar | int]: ...
    def bound(self, gpu: Gpu) -> Callable[[tuple[Any, ...]], object]: ...


class Stage:
    """One kernel. Its `code` names what it needs through the methods, which make those its parameters."""

    def __init__(self, name: str, threads: int, is_fixed: bool) -> None:
        self.name, self.threads, self.is_fixed, self.code = name, threads, is_fixed, Lines(1)
        self.pointers: dict[Address, str] = {}
        self.written: set[Address] = set()
        self.scalars: dict[Scalar, str] = {}
        self.numbers: list[int] = []
        self.position = "u32" if threads < 2**31 else "i64"  # Dividing in 32 bits is several times quicker.

    def pointer(self, ref: Ref, writes: bool = False) -> str:
        address = Address(ref.memory, ref.offset)
        self.written |= {address} if writes else set()
        return self.pointers.setdefault(address, f"a{len(self.pointers)}")

    def scalar(self, operand: Scalar) -> str:
        return self.scalars.setdefault(operand, f"x{len(self.scalars)}")

    def number(self, value: int) -> str:
        """Sizes that never change are compiled in. The others must leave the text alike, to share its kernel."""
        if self.is_fixed:
            return f"{value}LL"
        self.numbers.append(value)
        return f"n{len(self.numbers) - 1}"

    def offsets(self, index: str, shape: Sizes, *walks: Sizes) -> list[str]:
        """For each walk, where it is at that position of the shape."""
        shape, merged = merged_axes(shape, walks)
        terms: list[list[str]] = [[] for _ in walks]
        for axis in reversed(range(len(shape))):
            size = f"({self.position}){self.number(shape[axis])}" if axis else ""
            for found, strides in zip(terms, merged, strict=True):
                along, stride = f"({index} % {size})" if axis else index, strides[axis]
                found += [] if stride == 0 else [along] if stride == 1 else [f"{along} * {self.number(stride)}"]
            index = f"({index} / {size})"
        return [" + ".join(f"(i64){term}" for term in each) or "0" for each in terms]

    def declaration(self, address: Address, qualifier: str = "") -> str:
        constant = "const " * (address not in self.written)
        return f"{constant}{c_name(address.memory.dtype)} *{qualifier}{self.pointers[address]}"

    @property
    def operands(self) -> list[Address | Scalar | int]:
        return [*self.pointers, *self.scalars, *self.numbers]

    def source(self) -> str:
        parameters, start = [self.declaration(each, "__restrict__ ") for each in self.pointers], Lines(1)
        for scalar, name in self.scalars.items():
            t = c_name(scalar.dtype)
            parameters.append(f"const {t} *{name}_or_null, {t} {name}_value")
            start.add(f"const {t} {name} = {name}_or_null ? *{name}_or_null : {name}_value;")
        parameters += [f"i64 n{i}" for i in range(len(self.numbers))]
        return (
            f'extern "C" __global__ void {self.name}({", ".join(parameters)}) {{\n{start.text()}{self.code.text()}}}\n'
        )

    def bound(self, gpu: Gpu) -> Callable[[tuple[Any, ...]], object]:
        return functools.partial(compiled(gpu, self.source()).function, grid_for(self.threads), BLOCK)


@dataclass
class Plan:
    """`is_fixed`: whether the op has these sizes on every run. One that `is_resident` runs within a single block."""

    is_fixed: bool = False
    is_resident: bool = False
    operands: list[Memory | Scalar] = field(default_factory=list)
    buffers: list[Memory] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)

    @property
    def busy_threads(self) -> int:
        return THREADS if self.is_resident else BUSY_THREADS

    def operand(self, dtype: DType, shape: Sizes, strides: Sizes | None = None) -> Ref:
        self.operands.append(memory := Memory(dtype))
        return Ref(memory, shape, dense_strides(shape) if strides is None else strides)

    def scalar(self, dtype: DType) -> Scalar:
        self.operands.append(scalar := Scalar(dtype))
        return scalar

    def new(self, shape: Iterable[int], dtype: DType) -> Ref:
        self.buffers.append(memory := Memory(dtype, sizes := tuple(shape)))
        return Ref(memory, sizes, dense_strides(sizes))

    def stage(self, name: str, threads: int, is_fixed: bool = True) -> Stage:
        stage = Stage(name, threads, self.is_fixed and is_fixed)
        self.actions += [stage] if threads else []  # CuPy would run an empty grid as one block.
        return stage

    def replay(self, gpu: Gpu) -> Replay:
        """A function from the operands, each an address or as `passed` gives it, to the results."""
        names = {each: f"x{i}" for i, each in enumerate([*self.operands, *self.buffers])}
        known: dict[str, Any] = {
            "__name__": __name__,
            "alloc": gpu.cupy.cuda.alloc,
            "ndarray": gpu.cupy.ndarray,
            "Buffer": Buffer,
        }

        def argument(each: Address | Memory | Scalar | int) -> str:
            if isinstance(each, Address):
                return names[each.memory] + (f" + {each.offset * each.memory.dtype.itemsize}" if each.offset else "")
            return str(each) if isinstance(each, int) else names[each] + f", {names[each]}_" * isinstance(each, Scalar)

        code = Lines(1)
        for each in self.buffers:
            size = math.prod(each.shape or ()) * each.dtype.itemsize
            code.add(f"{names[each]}_ = alloc({size}); {names[each]} = {names[each]}_.ptr")
        for i, action in enumerate(self.actions):
            known[f"launch{i}"] = action.bound(gpu)
            code.add(f"launch{i}(({', '.join(map(argument, action.operands))},))")
        results = []
        for i, (memory, shape, *_) in enumerate(self.results):
            known[f"dtype{i}"], data = memory.dtype, f"{names[memory]}_"
            results.append(f"Buffer({data}, {shape}, dtype{i})" if shape else f"ndarray((), dtype{i}, {data})")
        code.add(f"return [{', '.join(results)}]")
        exec(f"def replay({', '.join(map(argument, self.operands))}):\n{code.text()}", known)
        replay: Replay = known["replay"]
        return replay


@functools.cache
def _zero(dtype: DType) -> Any:
    return np.zeros((), np.uint16 if dtype in WIDENED else dtype)[()]


def passed(scalar: Array) -> tuple[int, Any]:
    """A scalar, as a kernel takes it."""
    if not is_on_host(scalar):
        return scalar.data.ptr, _zero(scalar.dtype)
    return 0, (scalar.view(np.uint16) if scalar.dtype in WIDENED else scalar)[()]
