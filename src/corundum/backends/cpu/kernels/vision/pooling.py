"""Pooling and its gradients, as producers for an elementwise loop whose rows are pixels and columns channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import Taps, dot, unravel
from corundum.backends.cpu.kernels.fusion.elementwise import lower_elementwise
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, extremes, float64, int32, is_floating
from corundum.ir.spec import Order, Shape, StridedSpec, Strides, channels_last, dense_strides
from corundum.primitives.nn.pooling import MaxPool, PoolBase, Unpool
from corundum.primitives.nn.window import Window

_LONG_SUM = 256


def pixel_axes(ndim: int) -> list[int]:
    return [0, *range(2, ndim)]


def with_adjacent_channels(image: StridedSpec) -> Order | None:
    """The order to copy an image into, unless each pixel's channels are already next to each other."""
    return None if image.strides[1] == 1 or image.spec.shape[1] == 1 else channels_last(image.spec.ndim)


@dataclass(frozen=True)
class Pooling:
    taps: Taps
    maximum: bool

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators:
        corner, window, dtype = self.taps.corner(row), self.taps.window, compute_dtype(args.x.dtype)

        def inside(column: Register, lanes: int) -> Iterator[tuple[Index, Register]]:
            for tap in k.grid(window.size):
                offset, valid = self.taps.tap(corner, tap)
                with k.when(valid):
                    yield dot(tap, dense_strides(window.size)), args.x.load(column + offset, lanes)

        def total(column: Register, lanes: int) -> list[Register]:
            wide = float64 if window.taps > _LONG_SUM else dtype
            running = k.variable(k.constant(0, wide, lanes))
            for _, values in inside(column, lanes):
                running.value += values.astype(wide)
            return [running.value]

        def largest(column: Register, lanes: int) -> list[Register]:
            best, winner = (k.variable(k.constant(*each, lanes)) for each in ((extremes(dtype)[0], dtype), (-1, int32)))
            for number, values in inside(column, lanes):
                wins = (values > best.value) | (values != values)
                if self.taps.padded:  # The first tap inside the image wins, even with minus infinity.
                    wins |= winner.value < 0
                best.value = wins.select(values, best.value) if is_floating(dtype) else best.value.maximum(values)
                winner.value = wins.select(k.index(number).astype(int32), winner.value)
            return [best.value, winner.value.maximum(0)]

        return largest if self.maximum else total


@dataclass(frozen=True)
class Unpooling:
    """Each pixel gathers from the windows that cover it, so no two chunks write one element."""

    window: Window
    image: Shape
    positions: Shape
    strides: tuple[Strides, ...]
    """Of the pooled values and perhaps of the winners, without the channel axis."""

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators:
        window = self.window
        batch, *pixel = unravel(row, self.image)
        pixel = [index + before for index, before in zip(pixel, window.before, strict=True)]

        def gathered(column: Register, lanes: int) -> list[Register]:
            total = k.variable(k.constant(0, compute_dtype(args.pooled[0].dtype), lanes))
            for back in k.grid([ceil_divide(span, s) for span, s in zip(window.span, window.stride, strict=True)]):
                position, tap, checks = [batch], [], []
                for axis, (stride, dilation) in enumerate(zip(window.stride, window.dilation, strict=True)):
                    position.append(pixel[axis] // stride - back[axis])
                    reach = pixel[axis] % stride + back[axis] * stride
                    tap.append(reach // dilation)
                    checks += [
                        position[-1].within(self.positions[axis]),
                        reach < window.span[axis],
                        reach % dilation == 0,
                    ]
                with k.when(reduce(and_, checks)):
                    operands = zip(args.pooled, self.strides, strict=True)
                    values, *winner = (
                        start.load(dot(position, strides) + column, lanes) for start, strides in operands
                    )
                    if winner:
                        number = k.index(dot(tap, dense_strides(window.size))).astype(int32)
                        values = (winner[0].astype(int32) == number).select(values, 0)
                    total.value += values
            return [total.value]

        return gathered


def layouts(primitive: PoolBase, *images: StridedSpec) -> LayoutConstraints:
    outputs = (channels_last(images[0].spec.ndim),) * (2 if isinstance(primitive, MaxPool) else 1)
    return LayoutConstraints(tuple(map(with_adjacent_channels, images)), outputs, channel=1)


def pool(instructions: InstructionList, primitive: PoolBase, fused: CpuFusedOps, x: BufferView) -> None:
    producer = Pooling(Taps.over(x, primitive.window, fused.shape[2:]), isinstance(primitive, MaxPool))
    lower_elementwise(
        instructions, fused, pixel_axes(x.spec.ndim), [1], producer, {"x": x}, effort=primitive.window.taps
    )


def unpool(instructions: InstructionList, primitive: Unpool, fused: CpuFusedOps, *pooled: BufferView) -> None:
    strides = tuple((view.strides[0], *view.strides[2:]) for view in pooled)
    producer = Unpooling(primitive.window, primitive.image, pooled[0].shape[2:], strides)
    lower_elementwise(instructions, fused, pixel_axes(len(fused.shape)), [1], producer, {"pooled": list(pooled)})
