"""Copies between two layouts whose innermost axes differ, by transposing square blocks in registers."""

from dataclasses import dataclass
from math import prod

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.strided_index import StridedIndex, unravel
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import interleave, transpose
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import compute_dtype, is_floating
from corundum.ir.spec import order_of

# A tile is long where the source is contiguous, and has few enough rows for the prefetcher to follow each.
_TILE_READ, _TILE_WRITTEN = 256, 16


@dataclass(frozen=True)
class Transposition:
    """The source is contiguous along the `read` axes and the destination along the `written` ones."""

    read: int
    written: int
    source_step: int
    destination_step: int
    source_rest: StridedIndex
    destination_rest: StridedIndex

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        size = k.target.lanes(compute_dtype(args.source.dtype))
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.tiles)) as tile:
            counts = [ceil_divide(self.read, _TILE_READ), ceil_divide(self.written, _TILE_WRITTEN)]
            rest, across, down = unravel(tile, counts)
            source = args.source + self.source_rest.offset(rest)
            destination = args.destination + self.destination_rest.offset(rest)
            left, top = across * _TILE_READ, down * _TILE_WRITTEN
            for i, width in k.vectors(left, (left + _TILE_READ).minimum(self.read), size, self.read):
                for j, height in k.vectors(top, (top + _TILE_WRITTEN).minimum(self.written), size, self.written):
                    corner = source + (j * self.source_step + i)
                    rows = [corner.load(row * self.source_step, width) for row in range(height)]
                    corner = destination + (i * self.destination_step + j)
                    # The columns may abut, as an image's colours do.
                    if type(self.destination_step) is int and self.destination_step == height < size:
                        corner.store(0, interleave(rows).astype(destination.dtype))
                        continue
                    for column, values in enumerate(transpose(rows, size)):
                        corner.store(column * self.destination_step, values.astype(destination.dtype))


def _contiguous_axes(view: BufferView, other: BufferView) -> list[int]:
    """The innermost axes of `view`, as far as they are contiguous there and have one stride in `other`."""
    axes: list[int] = []
    for axis in sorted(
        (axis for axis, step in enumerate(view.strides) if step), key=lambda axis: abs(view.strides[axis])
    ):
        if StridedIndex.along(view, [axis, *axes]).strides != (1,) or StridedIndex.along(other, [axis, *axes]).lengths:
            break
        axes.insert(0, axis)
    return axes


def transposing_copy(instructions: InstructionList, source: BufferView, destination: BufferView, label: str) -> bool:
    """Add the copy and return True, if it is of this kind."""
    read, written = _contiguous_axes(source, destination), _contiguous_axes(destination, source)
    if not read or not written or set(read) & set(written) or not is_floating(source.spec.dtype):
        return False
    rest = [axis for axis in order_of(source.strides) if axis not in (*read, *written)]
    width, height, others = (prod(source.shape[axis] for axis in axes) for axes in (read, written, rest))
    steps_across = source.strides[written[-1]], destination.strides[read[-1]]
    kernel = Transposition(
        width, height, *steps_across, StridedIndex.along(source, rest), StridedIndex.along(destination, rest)
    )
    tiles = others * ceil_divide(width, _TILE_READ) * ceil_divide(height, _TILE_WRITTEN)
    piece, chunks = cut(tiles, chunks_for(source.spec.size, threads=instructions.threads))
    arguments = {"source": source, "destination": destination, "piece": piece, "tiles": tiles}
    instructions.launch(label, kernel, arguments, chunks, [destination])
    return True
