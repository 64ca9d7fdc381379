"""Binary cross-entropy, of probabilities and of logits.

Labels may have any dtype. Results are in at least float32, so that a sum of half-precision floats cannot overflow.
"""

from functools import partial
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, DType, bool_, compute_dtype, float16, promote
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Clamp, Maximum, Relu, Sign, broadcast_shapes, where
from corundum.primitives.elementwise.transcendental import Exp, Log, Log1p

LOWEST_LOG = -100.0
"""A probability counts as at least e to this power, and odds that are no better than that count as none."""

_PROBABILITIES = Draw((5, 19), 0.02, 0.98)


def _common(*operands: Spec | Operand) -> DType:
    return compute_dtype(promote(operands[0].dtype, operands[1].dtype))


def _widened(*operands: Operand) -> list[Operand]:
    return [operand.astype(_common(*operands)) for operand in operands]


def _logs(p: Operand) -> list[Operand]:
    """Of `p` and of `1 - p`."""
    return [Clamp(LOWEST_LOG, np.inf)(log) for log in (Log()(p), Log1p()(-p))]


class CheckProbabilities(Primitive):
    """True, or a `ValueError` if an element lies outside `[0, 1]`. NaN passes, and shows in the loss.

    A second operand is a count of such elements, or of more. Where it is zero, a kernel need not look.
    """

    what: str
    kind = Kind.CHECK
    samples = (Sample(_PROBABILITIES, what="The input"),)

    def infer(self, x: Spec, *_: Spec) -> Spec:
        self.require_dtype(x)
        return Spec((), bool_, x.device)

    def reference(self, x: Array, *_: Array) -> bool:
        if (outside := (x < 0) | (x > 1)).any():
            raise ValueError(f"{self.what} must hold probabilities, between 0 and 1, but it holds {x[outside][0]:.9g}.")
        return True


class BinaryCrossEntropy(Primitive):
    """`-(y ln p + (1 - y) ln(1 - p))` for each element, with the logarithms held above `LOWEST_LOG`."""

    kind, saves = Kind.COMPOSITE, Saves.INPUTS
    slowness = 8
    samples = (Sample(_PROBABILITIES, _PROBABILITIES), Sample(_PROBABILITIES, Draw((5, 19), dtype=bool_)))

    def infer(self, p: Spec, y: Spec) -> Spec:
        self.require_dtype(p)
        self.require(p.shape == y.shape, "each probability needs one label", p, y)
        return p.with_dtype(_common(p, y))

    def reference(self, p: Array, y: Array) -> Any:
        p, y = p.astype(float), y.astype(float)
        return 0 - y * np.maximum(np.log(p), LOWEST_LOG) - (1 - y) * np.maximum(np.log1p(-p), LOWEST_LOG)

    def decompose(self, p: Operand, y: Operand) -> Operand:
        p, y = _widened(p, y)
        of_one, of_zero = _logs(p)
        return (y - 1) * of_zero - y * of_one

    def gradient(self, grad: Operand, out: Operand | None, p: Operand, y: Operand) -> Gradients:
        return lambda: _by_probability(grad, p, y).astype(p.dtype), lambda: _by_label(grad, p, y).astype(y.dtype)


def _by_probability(grad: Operand, p: Operand, y: Operand) -> Operand:
    # PyTorch's floor keeps the slope finite at 0 and 1. Its reciprocal would overflow float16.
    floor = 2.0**-14 if p.dtype == float16 else 1e-12
    p, y = _widened(p, y)
    return grad * (p - y) / Maximum()(p * (1 - p), p._constant(floor, p.dtype))


def _by_label(grad: Operand, p: Operand, y: Operand) -> Operand:
    of_one, of_zero = _logs(p.astype(_common(p, y)))
    return grad * (of_zero - of_one)


def stray_counts(p: Any, y: Any) -> Any:
    """For each pair, how many of the two are no probability."""
    return ((p < 0) | (p > 1)).astype(p.dtype) + ((y < 0) | (y > 1)).astype(p.dtype)


class BinaryScores(Primitive):
    """The sum of `BinaryCrossEntropy` if `loss`, then the sum of `|y - p|` if `error`, from one pass over both.

    With `strays`, a last result counts the elements of `p` and `y` that lie outside `[0, 1]`.
    """

    loss: bool
    error: bool
    strays: bool = False
    kind, saves = Kind.OPAQUE, Saves.INPUTS
    slowness = 8
    samples = tuple(
        Sample(_PROBABILITIES, Draw((5, 19), 1, 2), loss=loss, error=error, strays=strays)
        for loss, error, strays in ((True, True, False), (True, False, True), (False, True, False))
    )

    def infer(self, p: Spec, y: Spec) -> tuple[Spec, ...]:
        return (BinaryCrossEntropy().infer(p, y).with_shape(()),) * (self.loss + self.error + self.strays)

    def reference(self, p: Array, y: Array) -> tuple[Any, ...]:
        loss = (BinaryCrossEntropy().reference(p, y).sum(),) if self.loss else ()
        error = (np.abs(y.astype(float) - p).sum(),) if self.error else ()
        return *loss, *error, *((stray_counts(p, y).sum(),) if self.strays else ())

    def decompose(self, p: Operand, y: Operand) -> tuple[Operand, ...]:
        p, y = _widened(p, y)
        terms = [BinaryCrossEntropy()(p, y)] * self.loss + [abs(y - p)] * self.error
        return tuple(each.sum() for each in terms + [stray_counts(p, y)] * self.strays)

    def gradient(self, grads: Any, outs: Any, p: Operand, y: Operand) -> Gradients:
        given = iter(grads if self.loss + self.error + self.strays > 1 else [grads])
        of_loss, of_error = (next(given) if wanted else None for wanted in (self.loss, self.error))

        def slope(by: Any, own: Operand, other: Operand) -> Operand:
            terms = [] if of_loss is None else [by(of_loss, p, y)]
            if of_error is not None:
                terms.append(of_error * Sign()(own.astype(of_error.dtype) - other))
            return sum(terms[1:], terms[0]).astype(own.dtype)  # type: ignore[no-any-return]

        return partial(slope, _by_probability, p, y), partial(slope, _by_label, y, p)


def _odds(logits: Operand) -> Operand:
    """Of the less likely outcome."""
    exponent = where(logits < 0, logits, -logits)  # Not abs, whose slope of zero at zero would hide the curvature.
    return where(exponent <= LOWEST_LOG, 0, Exp()(exponent))


def _negative_logs(logits: Operand) -> tuple[Operand, Operand]:
    """`-ln sigmoid(logits)` and `-ln(1 - sigmoid(logits))`."""
    shared = Log1p()(_odds(logits))
    return shared + Relu()(-logits), shared + where(logits < 0, 0, logits)


def _weighted(weight: Operand, negative_log: Operand) -> Operand:
    """An outcome that has no weight costs nothing, even if it is infinitely unlikely."""
    return where((weight == 0) & (negative_log == np.inf), 0, weight * negative_log)


class BinaryCrossEntropyWithLogits(Primitive):
    """`BinaryCrossEntropy` of `sigmoid(logits)`, without its floor and with the first term scaled by `positive`."""

    kind, saves = Kind.COMPOSITE, Saves.INPUTS
    slowness = 16
    samples = (
        Sample((5, 19), _PROBABILITIES, Draw((19,), 0.5, 3)),
        Sample(Draw((5, 19), -120, 120), Draw((5, 19), dtype=bool_), Draw((), 0.5, 3)),
    )

    def infer(self, logits: Spec, y: Spec, positive: Spec) -> Spec:
        self.require_dtype(logits)
        fits = logits.shape == y.shape == broadcast_shapes(self, logits, positive)
        self.require(fits, "each logit needs one label and one weight", logits, y, positive)
        return logits.with_dtype(_common(logits, y))

    def reference(self, logits: Array, y: Array, positive: Array) -> Any:
        logits, y = logits.astype(float), y.astype(float)

        def term(weight: Array, against: Array) -> Array:
            free = (against <= LOWEST_LOG) | ((weight == 0) & (against == np.inf))
            return weight * np.where(free, 0, np.logaddexp(0, against))

        return term(positive * y, -logits) + term(1 - y, logits)

    def decompose(self, logits: Operand, y: Operand, positive: Operand) -> Operand:
        logits, y, positive = _widened(logits, y, positive)
        at_one, at_zero = _negative_logs(logits)
        return _weighted(positive * y, at_one) + _weighted(1 - y, at_zero)

    def gradient(self, grad: Operand, out: Operand, *inputs: Operand) -> Gradients:
        logits, y, positive = _widened(*inputs)

        def by_logit() -> Operand:
            odds, ones, zeros = _odds(logits), positive * y, 1 - y
            return grad * where(logits < 0, zeros * odds - ones, zeros - ones * odds) / (1 + odds)

        def by_label() -> Operand:
            at_one, at_zero = _negative_logs(logits)
            return grad * (positive * at_one - at_zero)

        return (
            lambda: by_logit().astype(inputs[0].dtype),
            lambda: by_label().astype(inputs[1].dtype),
            lambda: (grad * _weighted(y, _negative_logs(logits)[0])).astype(inputs[2].dtype),
        )
