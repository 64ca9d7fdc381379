"""Filtering one matrix by another, with any stride, as unstrided correlations of small patches.

A stride `s` splits an axis into `s` phases, `[phase::s]`, and each phase is an unstrided problem. Two of the image, the
weights and the result are split so. If the result is not one of them, it is the sum over the phases.

A chunk owns a tile of the result. It copies the patches that it needs into its scratch memory, where padding, phases,
layouts and narrow floats have all gone, and `Stencil` does the arithmetic.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

from corundum.backends.cpu.dsl.kernel import Kernel
from corundum.backends.cpu.dsl.pointer import Pointer
from corundum.backends.cpu.dsl.value import Value
from corundum.backends.cpu.kernels.chain import Chain
from corundum.backends.cpu.kernels.stencil import LONG_BYTES, SHORT_BYTES, Patch, Stencil
from corundum.backends.cpu.kernels.steps import (
    CHUNK_FLOPS,
    Steps,
    axes_of,
    ceil_divide,
    chunks_for,
    cut,
    restride,
    round_up,
)
from corundum.backends.cpu.kernels.sweep import combine_parts
from corundum.backends.cpu.kernels.walk import unravel
from corundum.backends.cpu.runtime.launch import Given
from corundum.compiler.plan import Layouts, Place
from corundum.ir.dtypes import working
from corundum.ir.spec import Form, Spec, row_major
from corundum.primitives.filtering import Correlate, CorrelateReverse, Filtering, Pair, Spread
from corundum.primitives.reductions import Sum

_MOST_ROWS = 40  # Of a tile, and of a block of weights.
_SHUFFLED_STEP = 4  # Up to this far apart, elements are loaded with their gaps and then picked.
_COPY_FLOPS = 16  # What moving an element costs, in the time of arithmetic.


class Line(NamedTuple):
    """An axis of a matrix that is split into `phases`. Inside a kernel, the fields are values."""

    length: Any
    stride: Any
    phases: Any

    @property
    def longest(self) -> int:
        """The length of the first phase."""
        return ceil_divide(self.length, self.phases)

    def phase(self, number: Value) -> "Run":
        number %= self.phases
        return Run(
            number * self.stride, self.stride * self.phases, (self.length + self.phases - 1 - number) // self.phases
        )


class Run(NamedTuple):
    """Evenly spaced elements along one axis."""

    offset: Any
    stride: Any
    length: Any

    def piece(self, start: Any, length: Any) -> "Run":
        return Run(self.offset + start * self.stride, self.stride, length)


class Span(NamedTuple):
    """Along one axis, the part of a patch that is not padding: `length` places, in which `run` begins at `start`."""

    run: Run
    start: Any
    length: Any


@dataclass(frozen=True)
class Filter:
    stencil: Stencil
    full: bool
    """The weights run backwards, and over zeros around the image."""
    steps: tuple[int, ...]
    """From column to column within a phase: of the image, the weights and the result."""

    def emit(self, k: Kernel, given: Given) -> None:
        pitch, lanes = self.stencil.pitch, self.stencil.lanes
        totals = given.scratch.cast(self.stencil.dtype)
        part, *tile = unravel(given.chunk, given.tiles)
        with k.loop(given.result_phases[0] * given.result_phases[1]) as number:
            phases, starts, results = unravel(number, given.result_phases[1:]), [], []
            for axis, line in enumerate((Line(*given.result_rows), Line(*given.result_columns))):
                starts.append(tile[axis] * given.tile[axis])
                whole = line.phase(phases[axis])
                results.append(whole.piece(starts[axis], (whole.length - starts[axis]).minimum(given.tile[axis])))
            rows, columns = results
            with k.when((rows.length > 0) & (columns.length > 0)):
                with k.loop(rows.length) as row, k.loop(0, columns.length, lanes) as column:
                    totals.store(row * pitch + column, k.constant(0, totals.dtype, lanes))
                with k.loop(part * given.share, (part * given.share + given.share).minimum(given.terms)) as term:
                    self._add(k, given, totals, unravel(term, given.term_counts[1:]), phases, starts, results)
                with k.loop(rows.length) as row:
                    line_start = given.result + (
                        part * given.part_size + rows.offset + row * rows.stride + columns.offset
                    )
                    for column, count in k.vectors(0, columns.length, lanes):
                        line_start.store(
                            column * self.steps[2], totals.load(row * pitch + column, count), self.steps[2]
                        )

    def _add(
        self,
        k: Kernel,
        given: Given,
        totals: Pointer,
        term: list[Value],
        phases: list[Value],
        starts: list[Value],
        results: list[Run],
    ) -> None:
        """Add one term to a tile: a block of the weights, in a phase."""
        seen, taps = [], []
        lines = (given.image_rows, given.weights_rows), (given.image_columns, given.weights_columns)
        for axis, (start, result) in enumerate(zip(starts, results, strict=True)):
            image, weights = (Line(*line).phase(phases[axis] + term[2 * axis]) for line in lines[axis])
            if self.full:
                start -= weights.length - 1
                weights = weights.piece(weights.length - 1, weights.length)._replace(stride=-weights.stride)
            # Taps that meet nothing but padding are left out.
            block = term[2 * axis + 1] * given.block[axis]
            first = block.maximum(1 - start - result.length)
            count = (block + given.block[axis]).minimum(weights.length).minimum(image.length - start) - first
            taps.append(Span(weights.piece(first, count), k.index(0), count))
            start, length = start + first, result.length + count - 1
            low, high = start.maximum(0), (start + length).minimum(image.length)
            seen.append(Span(image.piece(low, high - low), low - start, length))
        with k.when((taps[0].length > 0) & (taps[1].length > 0)):
            block_copy, patch = (totals + number * 2 * _MOST_ROWS * self.stencil.pitch for number in (1, 2))
            self._copy(k, given.weights, taps, -self.steps[1] if self.full else self.steps[1], block_copy)
            self._copy(k, given.image, seen, self.steps[0], patch, padded=self.full)
            sizes = (each.length for each in (*results, *taps))
            k.call(given.stencil, *Patch(patch, block_copy, totals, *sizes))

    def _copy(
        self, k: Kernel, source: Pointer, spans: list[Span], step: int, patch: Pointer, padded: bool = False
    ) -> None:
        (rows, columns), pitch, lanes = spans, self.stencil.pitch, self.stencil.lanes
        if padded:
            with k.when((rows.run.length < rows.length) | (columns.run.length < columns.length)):
                with k.loop(rows.length) as row, k.loop(0, columns.length, lanes) as column:
                    patch.store(row * pitch + column, k.constant(0, patch.dtype, lanes))
        with k.loop(rows.run.length) as row:
            line = source + (rows.run.offset + row * rows.run.stride + columns.run.offset)
            copy = patch + ((rows.start + row) * pitch + columns.start)
            for column, count in k.vectors(0, columns.run.length, lanes):
                copy.store(column, _gather(line + column * step, count, step))


def _gather(start: Pointer, lanes: int, step: int) -> Value:
    if step == 1 or abs(step) > _SHUFFLED_STEP:
        return start.load(0, lanes, step)
    lowest = min(0, (lanes - 1) * step)
    return start.load(lowest, (lanes - 1) * abs(step) + 1).shuffle([lane * step - lowest for lane in range(lanes)])


class Split(NamedTuple):
    """A matrix, and into how many phases each of its axes is split."""

    place: Place
    phases: tuple[int, ...] = (1, 1)

    @property
    def lines(self) -> list[Line]:
        return [Line(*axis, phases) for axis, phases in zip(axes_of(self.place), self.phases, strict=True)]

    @property
    def shape(self) -> list[int]:
        """Of the largest phase."""
        return [line.longest for line in self.lines]

    def transposed(self) -> "Split":
        return Split(restride(self.place, *axes_of(self.place)[::-1]), self.phases[::-1])


def _filter(steps: Steps, chain: Chain, image: Split, weights: Split, result: Split, full: bool = False) -> None:
    dtype, out = working(result.place.spec.dtype), result.place
    lanes = steps.target.lanes(dtype)
    widest = [max(lengths) for lengths in zip(weights.shape, result.shape, strict=True)]
    if widest[1] < lanes <= widest[0]:  # Only the columns are long enough for vectors.
        image, weights, result = image.transposed(), weights.transposed(), result.transposed()
    (rows, columns), taps = result.shape, weights.shape
    dotted = columns * (round_up(taps[1], lanes) + 2 * lanes) < round_up(columns, lanes) * taps[1]
    stencil = Stencil.for_totals(steps.target, dtype, dotted, rows, columns)
    tile_width, block_width = (width // dtype.itemsize for width in (LONG_BYTES, SHORT_BYTES)[:: -1 if dotted else 1])
    # Long rows of weights are read again for each block of totals, so few enough of them to stay in the nearest cache.
    block_height = 2 * stencil.height if dotted else _MOST_ROWS
    block, blocks = zip(_at_most(taps[0], block_height), _at_most(taps[1], block_width, lanes), strict=True)
    summed = [
        min(line.phases, line.length) if own == 1 else 1 for line, own in zip(weights.lines, result.phases, strict=True)
    ]
    term_counts = [summed[0], blocks[0], summed[1], blocks[1]]

    wanted = chunks_for(chain.flops + _COPY_FLOPS * (image.place.spec.size + out.spec.size), CHUNK_FLOPS)
    width, across = _at_most(columns, tile_width, stencil.width)
    height, down = max(
        cut(rows, ceil_divide(wanted, across), stencil.rows),
        _at_most(rows, _MOST_ROWS, stencil.rows),
        key=lambda cut: cut[1],
    )
    share, parts = cut(prod(term_counts), wanted // (down * across) or 1)
    if parts > 1:
        partial = Place.new(Spec((parts, out.spec.size), dtype))
        result = result._replace(place=restride(partial, *axes_of(result.place)))

    arguments: dict[str, Any] = {
        "stencil": stencil,
        "tile": [height, width],
        "tiles": [down, across],
        "block": list(block),
    }
    arguments |= {"term_counts": term_counts, "terms": prod(term_counts), "share": share, "part_size": out.spec.size}
    arguments["result_phases"] = [min(line.phases, line.length) for line in result.lines]
    matrices = {"image": image, "weights": weights, "result": result}
    for name, matrix in matrices.items():
        arguments |= {
            name: matrix.place,
            f"{name}_rows": list(matrix.lines[0]),
            f"{name}_columns": list(matrix.lines[1]),
        }
    column_steps = (
        matrix.lines[1].stride * matrix.phases[1] if matrix.shape[1] > 1 else 1 for matrix in matrices.values()
    )
    kernel = Filter(stencil, full, tuple(column_steps))
    steps.launch(chain.label, kernel, arguments, parts * down * across, [result.place], flops=chain.flops)
    if parts > 1:
        combine_parts(steps, replace(chain, label=f"finish {chain.label}", flops=0), [0], [1], partial, Sum(()))


def _at_most(length: int, most: int, unit: int = 1) -> tuple[int, int]:
    """The length and the count of even pieces, in whole units."""
    count = ceil_divide(length, most - most % unit)
    piece = round_up(ceil_divide(length, count), unit)
    return piece, ceil_divide(length, piece)


def _phases(primitive: Filtering, image: Place) -> Pair:
    """A stride beyond the image's length changes nothing, and might not fit in a register."""
    return min(primitive.stride[0], image.shape[0]), min(primitive.stride[1], image.shape[1])


def layouts(_: Filtering, *matrices: Form) -> Layouts:
    return Layouts((None, None), (row_major(2),))


def correlate(steps: Steps, primitive: Correlate, chain: Chain, image: Place, kernel: Place) -> None:
    phases = _phases(primitive, image)
    _filter(steps, chain, Split(image, phases), Split(kernel, phases), Split(chain.written[0]))


def correlate_reverse(steps: Steps, primitive: CorrelateReverse, chain: Chain, image: Place, response: Place) -> None:
    phases = _phases(primitive, image)
    _filter(steps, chain, Split(image, phases), Split(response), Split(chain.written[0], phases))


def spread(steps: Steps, primitive: Spread, chain: Chain, response: Place, kernel: Place) -> None:
    phases = _phases(primitive, chain.written[0])
    # Each phase is a full convolution, which commutes. The smaller operand needs the less padding.
    smaller, larger = sorted((Split(kernel, phases), Split(response)), key=lambda matrix: prod(matrix.shape))
    _filter(steps, chain, larger, smaller, Split(chain.written[0], phases), full=True)
