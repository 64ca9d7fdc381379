"""Copies that a model makes for an operator which can do without: a border of zeros, and repeated heads."""

from collections.abc import Sequence

from corundum.aten.patterns.terms import Term
from corundum.compiler.patterns import Op, match
from corundum.ir.symbolic import is_symbolic, is_whole, length_of, provably_equal
from corundum.modes import modes
from corundum.primitives.shape.views import BroadcastTo, Reshape, UpdateSlice
from corundum.tensor import Tensor

_REPEATED = Op(Reshape, Op(BroadcastTo, "heads", name="spread"))


def without_border(x: Tensor, sides: Sequence[tuple[int, int]]) -> tuple[Tensor, list[tuple[int, int]]]:
    """The images that `x` has padded with zeros, and `sides`, a padding of each axis, widened by that border if any."""
    unpadded = x, list(sides)
    if modes.trace is None or not isinstance(update := (term := Term.of(x)).primitive, UpdateSlice):
        return unpadded
    (ground, images), axes = term.operands, list(zip(update.ranges, x.shape, strict=True))
    border = [(inside.start, length - inside.start - length_of(inside)) for inside, length in axes[2:]]
    is_border = all(is_whole(*axis) for axis in axes[:2]) and all(inside.step == 1 for inside in update.ranges)
    if ground.number != 0 or not is_border or is_symbolic(border):
        return unpadded
    return images.tensor(x.dtype), [(a + c, b + d) for (a, b), (c, d) in zip(sides, border, strict=True)]


def without_repeats(x: Tensor) -> Tensor:
    """The heads that `[batch, heads, length, width]` has each repeated several times in a row, or else `x` itself."""
    if modes.trace is None or x.ndim != 4 or not (found := match(_REPEATED, Term.of(x))):
        return x
    (batch, heads, *matrix), spread = x.shape, found["spread"].shape
    if len(spread) != 5 or not provably_equal(found["heads"].shape, (batch, spread[1], 1, *matrix)):
        return x
    if not provably_equal(heads, spread[1] * spread[2]):
        return x
    return found["heads"].tensor(x.dtype).reshape(batch, spread[1], *matrix)
