"""Copies that a model makes for an operator which can do without: a border of zeros, and repeated heads."""

from corundum.aten.patterns.terms import Term
from corundum.compiler.patterns import Op, match
from corundum.ir.symbolic import is_symbolic, is_whole, length_of, provably_equal
from corundum.modes import modes
from corundum.primitives.shape.views import BroadcastTo, Reshape, UpdateSlice
from corundum.tensor import Tensor

_REPEATED = Op(Reshape, Op(BroadcastTo, "heads", name="spread"))


def without_border(x: Tensor) -> tuple[Tensor, list[tuple[int, int]]]:
    """The images that `x` has padded with zeros, and the padding before and after each axis. It may be none."""
    unpadded = x, [(0, 0)] * (x.ndim - 2)
    if modes.trace is None or not isinstance(update := (term := Term.of(x)).primitive, UpdateSlice):
        return unpadded
    (ground, images), axes = term.operands, list(zip(update.ranges, x.shape, strict=True))
    border = [(inside.start, length - inside.start - length_of(inside)) for inside, length in axes[2:]]
    is_border = all(is_whole(*axis) for axis in axes[:2]) and all(inside.step == 1 for inside in update.ranges)
    return (
        (images.tensor(x.dtype), border) if ground.number == 0 and is_border and not is_symbolic(border) else unpadded
    )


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
