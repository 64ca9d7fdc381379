"""The changes of basis. A polynomial product is evaluated at 0, ±5/8, ±3/2 and infinity.

These points round less than half as much as the usual ±1 and ±2, and cost no more on a machine with multiply-add.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from corundum.backends.cpu.dsl.kernel import Kernel
from corundum.backends.cpu.dsl.pointer import Pointer
from corundum.backends.cpu.dsl.value import Index, Value
from corundum.ir.dtypes import DType, float32, int64

PLANES = 36
A, B = 5 / 8, 3 / 2
_AT_ZERO, _AT_A, _AT_B = 1 / (A * B) ** 2, 1 / (2 * A * A * (A * A - B * B)), 1 / (2 * B * B * (B * B - A * A))


def _either_sign(even: Value, odd: Value, point: float) -> list[Value]:
    return [odd.multiply_add(point, even), odd.multiply_add(-point, even)]


def image(d: Sequence[Value]) -> list[Any]:
    """Six pixels into the six points."""
    first, last = (d[i].multiply_add((A * B) ** 2, d[i + 2].multiply_add(-A * A - B * B, d[i + 4])) for i in (0, 1))
    at_a = _either_sign(d[2].multiply_add(-B * B, d[4]), d[1].multiply_add(-B * B, d[3]), A)
    at_b = _either_sign(d[2].multiply_add(-A * A, d[4]), d[1].multiply_add(-A * A, d[3]), B)
    return [first, *at_a, *at_b, last]


def weight(g: Sequence[Value]) -> list[Any]:
    """Three taps into the six points."""
    at_a = _either_sign(g[2].multiply_add(A * A * _AT_A, g[0] * _AT_A), g[1], A * _AT_A)
    at_b = _either_sign(g[2].multiply_add(B * B * _AT_B, g[0] * _AT_B), g[1], B * _AT_B)
    return [g[0] * _AT_ZERO, *at_a, *at_b, g[2]]


def output(m: Sequence[Value]) -> list[Any]:
    """The six points into four pixels."""
    sum_a, sum_b, gap_a, gap_b = m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]
    return [
        m[0] + sum_a + sum_b,
        gap_a.multiply_add(A, gap_b * B),
        sum_a.multiply_add(A**2, sum_b * B**2),
        gap_a.multiply_add(A**3, gap_b.multiply_add(B**3, m[5])),
    ]


def output_gradient(y: Sequence[Value]) -> list[Any]:
    """The transpose of `output`."""
    at_a, at_b = (_either_sign(y[2].multiply_add(p * p, y[0]), y[3].multiply_add(p * p, y[1]), p) for p in (A, B))
    return [y[0], *at_a, *at_b, y[3]]


def weight_gradient(m: Sequence[Value]) -> list[Any]:
    """The transpose of `weight`."""
    sum_a, sum_b = m[1] + m[2], m[3] + m[4]
    return [
        sum_a.multiply_add(_AT_A, sum_b.multiply_add(_AT_B, m[0] * _AT_ZERO)),
        (m[1] - m[2]).multiply_add(A * _AT_A, (m[3] - m[4]) * (B * _AT_B)),
        sum_a.multiply_add(A * A * _AT_A, sum_b.multiply_add(B * B * _AT_B, m[5])),
    ]


_RULES = {
    "image": (6, image),
    "weight": (3, weight),
    "output": (6, output),
    "output gradient": (4, output_gradient),
    "weight gradient": (6, weight_gradient),
}


class Squares(NamedTuple):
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
    lanes: int
    source: DType = float32

    def emit(self, k: Kernel) -> None:
        given, (size, rule) = Squares(*k.parameters(len(Squares._fields))), _RULES[self.rule]
        table = Pointer.at(k.index(given.table), int64)
        with k.loop(given.squares) as number:
            offset = k.opaque(number * given.step + given.shift)
            columns = [
                rule([Pointer.at(table.load(i * size + j), self.source).load(offset, self.lanes) for i in range(size)])
                for j in range(size)
            ]
            out = (Pointer.at(k.index(given.out), float32) + number * given.out_step).address
            for row in zip(*columns, strict=True):
                for value in rule(row):
                    Pointer.at(out, float32).store(0, value)
                    out = k.opaque(out + given.plane * float32.itemsize)


def list_planes(k: Kernel, table: Pointer, start: Pointer, plane: Index, count: Index = PLANES) -> None:
    """Fill a transform's table for a square whose cells lie evenly."""
    with k.loop(count) as number:
        table.store(number, (start + number * plane).address)
