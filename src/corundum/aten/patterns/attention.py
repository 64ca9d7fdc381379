"""Attention: a product, then factors, masks and reshapes in any order, softmax, perhaps dropout, and a product.

A row that is all masked keeps PyTorch's result: even weights, or NaN under `-inf`. The steps stay as they are if a bias
needs its gradient, if a finite fill is above `_HIDING` or beside another mask, or if a head is wider than `_WIDEST`.
Attention draws its dropout differently from `dropout`, so a compiled step drops other weights than an eager one.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from corundum import ops
from corundum.aten.patterns.terms import Term
from corundum.aten.promotion import converted, scaled
from corundum.compiler.patterns import Capture, Op, ZeroOrMore, ZeroOrOne, match
from corundum.ir.dtypes import DType, compute_dtype
from corundum.ir.spec import Shape
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.nn.functional.attention import bound, with_axes
from corundum.primitives.elementwise.arithmetic import Add, Copy, Divide, Multiply, Where
from corundum.primitives.elementwise.logic import Less, NotEqual
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.random import Random
from corundum.primitives.shape.views import Reshape
from corundum.tensor import Tensor

_MOST_STEPS = 10
"""Between the first product and the softmax."""
_WIDEST = 256
"""Of a head. Wider products are quicker as GEMMs of their own."""
_HIDING = -1e9
"""A score this low gets no weight beside any that a network computes."""


def _keeps_matrices(term: Term) -> bool:
    return provably_equal(term.shape[-2:], term.operands[0].shape[-2:])


def _regrouped(operand: Op | ZeroOrOne) -> ZeroOrMore:
    return ZeroOrMore(Op(Reshape, operand, when=_keeps_matrices))


_SOFTMAX = Op(Softmax, "scores", when=lambda term: term.primitive == Softmax(len(term.shape) - 1))
_KEPT = ZeroOrOne(Op(Copy, Op(Less, Op(Random, name="draws"), "share")))
_DROPOUT = Op(Where, _KEPT, Op(Multiply, _regrouped(_SOFTMAX), "factor"), 0, name="dropped")
_ZERO = Capture("zero", lambda term: term.number == 0 and provably_equal(math.prod(term.shape), 1))
_WITHOUT_NANS = Op(Where, Op(NotEqual, _SOFTMAX, _SOFTMAX), _ZERO, _SOFTMAX, name="zeroed")
"""As PyTorch writes attention into an ONNX file, so that a row that is all masked gives zeros."""
_WITHOUT_ROWS = Op(Where, Capture("rows", lambda term: provably_equal(term.shape[-1:], (1,))), _ZERO, _SOFTMAX)
"""As ONNX itself spells that out."""
_PATTERNS = [
    *(Op(MatMul(), _regrouped(weights), "value") for weights in (_SOFTMAX, _DROPOUT, _WITHOUT_NANS)),
    Op(MatMul(), _WITHOUT_ROWS, "value"),
]


class _Step(NamedTuple):
    """What is done to scores of this shape.

    That is a constant `factor`; a `gain` for each row, by which it `divides` or multiplies; an `added` mask; or a
    `fill` where `condition` is `hides`.
    """

    shape: Shape
    factor: float = 1.0
    gain: Term | None = None
    divides: bool = False
    added: Term | None = None
    condition: Term | None = None
    hides: bool = True
    fill: float = -math.inf

    @property
    def masks(self) -> bool:
        return self.added is not None or self.condition is not None


def _last_steps(term: Term) -> Iterator[tuple[Term, _Step]]:
    """Each way to read `term` as one step on earlier scores."""
    primitive, shape = term.primitive, term.shape
    if isinstance(primitive, Reshape) and _keeps_matrices(term):
        yield term.operands[0], _Step(shape)
    if not isinstance(primitive, Add | Multiply | Divide | Where):
        return
    *condition, first, second = term.operands
    for scores, other in ((first, second), (second, first)):
        if not provably_equal(scores.shape, shape):
            continue
        number, divides = other.number, isinstance(primitive, Divide)
        if isinstance(primitive, Add):
            yield scores, _Step(shape, added=other)
        elif isinstance(primitive, Where):
            if number is not None and number <= _HIDING:
                yield scores, _Step(shape, condition=condition[0], hides=other is first, fill=number)
        elif divides and other is first:
            continue
        elif number is not None and 0 < number < math.inf:
            yield scores, _Step(shape, 1 / number if divides else number)
        elif provably_equal(other.shape[-1:] or (1,), (1,)):
            yield scores, _Step(shape, gain=other, divides=divides)


def _history(scores: Term, depth: int = _MOST_STEPS) -> tuple[Term, list[_Step]] | None:
    """The product that the scores come from, and the steps since."""
    if isinstance(scores.primitive, MatMul):
        return scores, []
    for earlier, step in _last_steps(scores) if depth else ():
        found = _history(earlier, depth - 1)
        if found and not (step.gain and any(each.masks for each in found[1])):  # A gain goes into the query.
            return found[0], [*found[1], step]
    return None


def _restacked(x: Tensor, old: Shape, new: Shape) -> Tensor:
    """Matrices that broadcast to a stack of the shape `old`, as ones that broadcast to that stack reshaped to `new`."""
    x = with_axes(x, len(old) + 2)
    own = next((x.shape[axis:-2] for axis in range(len(old)) if x.shape[axis] != 1), ())
    if not own or provably_equal(old[-len(own) :], new[-len(own) :]):
        return x.reshape((1,) * (len(new) - len(own)) + own + x.shape[-2:])
    return x._broadcast(old + x.shape[-2:]).reshape(new + x.shape[-2:])


def _combined(steps: list[_Step], stack: Shape, dtype: DType) -> tuple[float, Tensor | None]:
    """The steps as one factor, and then one mask to add."""
    scale, mask = 1.0, None
    for step in steps:
        scale, mask = scale * step.factor, None if mask is None else scaled(mask, step.factor)
        if step.added is not None:
            added = _restacked(step.added.tensor(dtype), step.shape[:-2], stack)
            mask = added if mask is None else mask + added
        elif step.condition is not None:
            condition = _restacked(step.condition.tensor(), step.shape[:-2], stack)
            sides = converted(step.fill, dtype, condition.device), 0 if mask is None else mask
            mask = ops.where(condition, *(sides if step.hides else sides[::-1]))
    return scale, mask


def _dropout(found: dict[str, Term]) -> float | None:
    """Its probability, or None if what was matched is some other use of random numbers."""
    if "dropped" not in found:
        return 0.0
    share, factor = found["share"].number, found["factor"].number
    if share is None or factor is None or not provably_equal(found["draws"].shape, found["dropped"].shape):
        return None
    tolerance = 2 * ops.finfo(found["factor"].dtype).eps + 1e-6
    return 1 - share if 0 < share < 1 and math.isclose(share * factor, 1, rel_tol=tolerance) else None


def _is_only_mask(steps: list[_Step]) -> bool:
    """Whether one fill is all the masking, and no later factor brings it near the scores that are seen."""
    *earlier, last = (step for step in steps if step.masks)
    later = steps[next(place for place, step in enumerate(steps) if step is last) :]
    return not earlier and last.fill * math.prod(step.factor for step in later) <= _HIDING / 100


def _unscaled(term: Term) -> tuple[float, Term]:
    """A constant factor of the queries or the keys, which costs nothing as part of the scale, and the rest."""
    factor, others = term.factors()
    is_scaled = len(others) == 1 and 0 < factor < math.inf and provably_equal(others[0].shape, term.shape)
    return (factor, others[0]) if is_scaled else (1.0, term)


def attention(term: Term, dtype: DType) -> Tensor | None:
    if not isinstance(term.primitive, MatMul) or len(term.shape) < 3:
        return None
    found = next(filter(None, (match(pattern, term) for pattern in _PATTERNS)), None)
    if found is None or (dropout := _dropout(found)) is None or (history := _history(found["scores"])) is None:
        return None
    (product, steps), weights = history, term.operands[0]
    masks = [step for step in steps if step.masks]
    finite = any(step.fill > -math.inf for step in masks)
    widths = product.operands[0].shape[-1], term.shape[-1]
    if (
        not all(0 < upper_bound(width) <= _WIDEST for width in widths)
        or not provably_equal(weights.shape[:-2], term.shape[:-2])
        or any(step.added and step.added.requires_grad for step in masks)  # Its gradient needs all the weights anyway.
        or (finite and not _is_only_mask(steps))
    ):
        return None
    stack = max([step.shape for step in masks] or [product.shape], key=len)[:-2]
    factors, operands = zip(*map(_unscaled, product.operands), strict=True)
    query, key = (_restacked(x.tensor(dtype), product.shape[:-2], stack) for x in operands)
    key = key if product.primitive == MatMul(transposed=True) else key.mT
    for step in steps:
        if step.gain is not None:
            gain = _restacked(step.gain.tensor(dtype), step.shape[:-2], stack)
            query = query / gain if step.divides else query * gain
    value = _restacked(found["value"].tensor(dtype), term.shape[:-2], stack)
    scale, mask = _combined(steps, stack, compute_dtype(dtype))
    if mask is not None and finite:
        # Where every score of a row is replaced, the weights are even and the scores get no gradient.
        query = ops.where((mask == 0).any(-1, keepdims=True), query, 0)
    primitive, tensors = bound(query, key, value, mask, dropout, False, scale * math.prod(factors))
    out, _, inverse_sum = primitive.outputs(*tensors)
    # Unlike the primitive, softmax gives NaN for a row that is all masked.
    if mask is not None and not finite and "zeroed" not in found:
        out = ops.where(inverse_sum == 0, math.nan, out)
    out = out.reshape(term.shape)
    return ops.where(found["rows"].tensor(), 0, out) if "rows" in found else out
