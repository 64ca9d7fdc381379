"""The Winograd transforms, with the interpolation points 0, ±5/8, ±3/2 and infinity.

These points round less than half as much as the usual ±1 and ±2, and cost no more on a CPU with FMA.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import DType, float32, int64

POINTS = 6
PLANES = POINTS**2
SIZES = range(2, POINTS)
"""Of the windows that the method serves."""
A, B = 5 / 8, 3 / 2

# Interpolation divides by these at zero, ±A and ±B. The weights take them on, as they are transformed least often.
_SCALES = 1 / (A * B) ** 2, 1 / (2 * A * A * (A * A - B * B)), 1 / (2 * B * B * (B * B - A * A))
_PLAIN = 1, 1, 1


def outputs_for(size: int) -> int:
    """The pixels along each side of a tile's result, for a window of this size."""
    return POINTS + 1 - size


def _combination(*terms: tuple[Register, float]) -> Register:
    (first, factor), *others = sorted(terms, key=lambda term: term[1] != 1)
    total = first if factor == 1 else first * factor
    for value, factor in others:
        total = total + value if factor == 1 else value.multiply_add(factor, total)
    return total


def _either_sign(even: Register, odd: Register, factor: float) -> list[Register]:
    return [odd.multiply_add(factor, even), odd.multiply_add(-factor, even)]


def _image(d: Sequence[Register]) -> list[Register]:
    first, last = (_combination((d[i], (A * B) ** 2), (d[i + 2], -A * A - B * B), (d[i + 4], 1)) for i in (0, 1))
    at_a = _either_sign(d[2].multiply_add(-B * B, d[4]), d[1].multiply_add(-B * B, d[3]), A)
    at_b = _either_sign(d[2].multiply_add(-A * A, d[4]), d[1].multiply_add(-A * A, d[3]), B)
    return [first, *at_a, *at_b, last]


def _evaluate(scales: Sequence[float], coefficients: Sequence[Register]) -> list[Register]:
    """A polynomial at the six points."""
    values = [_combination((coefficients[0], scales[0]))]
    for point, scale in zip((A, B), scales[1:], strict=True):
        even = _combination(*((value, scale * point ** (2 * i)) for i, value in enumerate(coefficients[::2])))
        odd = _combination(*((value, point ** (2 * i)) for i, value in enumerate(coefficients[1::2])))
        values += _either_sign(even, odd, scale * point)
    return [*values, coefficients[-1]]


def _gather(scales: Sequence[float], count: int, m: Sequence[Register]) -> list[Register]:
    """The transpose of `_evaluate`, for `count` coefficients."""
    at_a, at_b = ((m[i] + m[i + 1], m[i] - m[i + 1]) for i in (1, 3))
    terms = [[(at_a[i % 2], scales[1] * A**i), (at_b[i % 2], scales[2] * B**i)] for i in range(count)]
    terms[0].append((m[0], scales[0]))
    terms[-1].append((m[5], 1))
    return [_combination(*each) for each in terms]


def _rule(name: str, size: int) -> tuple[int, Callable[[Sequence[Register]], list[Register]]]:
    """How many values a rule takes, and the rule."""
    rules: dict[str, Any] = {
        "image": (POINTS, _image),
        "weight": (size, partial(_evaluate, _SCALES)),
        "output": (POINTS, partial(_gather, _PLAIN, size)),
        "output gradient": (size, partial(_evaluate, _PLAIN)),
        "weight gradient": (POINTS, partial(_gather, _SCALES, size)),
    }
    return rules[name]  # type: ignore[no-any-return]


class TransformArguments(NamedTuple):
    """The arguments of `Transform`: `squares` of vectors, each `step` and `out_step` elements after the last.

    `table` has the address of each cell of the first square, less `shift` elements. The results lie `plane` apart.
    """

    table: Index
    shift: Index
    step: Index
    out: Index
    plane: Index
    out_step: Index
    squares: Index


@dataclass(frozen=True)
class Transform:
    """Applies a rule down the columns of a square and then along its rows. Compiled once, and shared."""

    rule: str
    size: int
    """Of the square at the other end from the points: the window, or a tile of the output."""
    lanes: int
    source: DType = float32

    def emit(self, k: Kernel) -> None:
        args, (size, rule) = (
            TransformArguments(*k.parameters(len(TransformArguments._fields))),
            _rule(self.rule, self.size),
        )
        table = Pointer.at(k.index(args.table), int64)
        with k.loop(args.squares) as number:
            offset = k.opaque(number * args.step + args.shift)
            columns = [
                rule([Pointer.at(table.load(i * size + j), self.source).load(offset, self.lanes) for i in range(size)])
                for j in range(size)
            ]
            out = (Pointer.at(k.index(args.out), float32) + number * args.out_step).address
            for row in zip(*columns, strict=True):
                for value in rule(row):
                    Pointer.at(out, float32).store(0, value)
                    out = k.opaque(out + args.plane * float32.itemsize)


def list_planes(k: Kernel, table: Pointer, start: Pointer, plane: Index, count: Index = PLANES) -> None:
    """Fill a transform's table for a square whose cells lie evenly."""
    with k.loop(count) as number:
        table.store(number, (start + number * plane).address)
