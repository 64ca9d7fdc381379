"""Softmax, and the loss that is built on it."""

from functools import lru_cache
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, compute_dtype, int64, uint64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Precision, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import where
from corundum.primitives.elementwise.transcendental import Exp, Log
from corundum.primitives.reductions import positions_along, reduced


def _shifted(x: Operand, axis: int) -> Operand:
    """`x` in its compute dtype, with its maximum at zero so that exp cannot overflow."""
    x = x.astype(compute_dtype(x.dtype))
    return x - x.max(axis, keepdims=True)


def _below_maximum(x: Array, axis: int) -> Any:
    return x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = _below_maximum(x, axis)
    return shifted - np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))


class Softmax(Primitive):
    """Exponentials along `axis`, scaled to sum to one."""

    axis: int
    kind, saves, precision = Kind.COMPOSITE, Saves.OUTPUTS, Precision.WIDE
    samples = (Sample((3, 17), axis=1), Sample((5, 1), axis=1), Sample(Draw((4, 2, 9), -60, 60), axis=0))

    def infer(self, x: Spec) -> Spec:
        self.require_dtype(x)
        reduced(self, x, (self.axis,))
        return x

    def reference(self, x: Array) -> Any:
        weights = np.exp(_below_maximum(x, self.axis))
        return weights / np.add.reduce(weights, self.axis, keepdims=True)

    def decompose(self, x: Operand) -> Operand:
        weights = Exp()(_shifted(x, self.axis))
        return (weights * (1 / weights.sum(self.axis, keepdims=True))).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (out * (grad - (grad * out).sum(self.axis, keepdims=True)),)


class LogSoftmax(Softmax):
    def reference(self, x: Array) -> Any:
        return _log_softmax(x, self.axis)

    def decompose(self, x: Operand) -> Operand:
        shifted = _shifted(x, self.axis)
        return (shifted - Log()(Exp()(shifted).sum(self.axis, keepdims=True))).astype(x.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad - Exp()(out) * grad.sum(self.axis, keepdims=True),)


_OVER_CLASSES = Softmax(1)


@lru_cache(64)
def _classes(count: int, ndim: int) -> Array:
    return np.arange(count).reshape(count, *(1,) * (ndim - 2))


def _chosen(labels: Array, logits: Array) -> Any:
    return _classes(logits.shape[1], logits.ndim) == labels


class CrossEntropy(Primitive):
    """`-log_softmax(logits)[label]`, with the classes along axis 1, where the labels and the result have length one.

    Labels are compared with each class and never used as addresses. One that names no class costs nothing.
    """

    kind, saves, precision = Kind.COMPOSITE, Saves.INPUTS, Precision.WIDE
    slowness = 4
    samples = (
        Sample((6, 19), Draw((6, 1), -1, 19, int64)),
        Sample(Draw((2, 3, 4, 5), -30, 30), Draw((2, 1, 4, 5), 0, 3, int64)),
    )

    def infer(self, logits: Spec, labels: Spec) -> Spec:
        self.require_dtype(logits)
        out = reduced(self, logits, (1,))
        self.require(labels == out.with_dtype(int64), "each row of logits needs one label", logits, labels)
        return out

    def reference(self, logits: Array, labels: Array) -> Any:
        return np.subtract.reduce(_log_softmax(logits, 1), 1, keepdims=True, initial=0, where=_chosen(labels, logits))

    def decompose(self, logits: Operand, labels: Operand) -> Operand:
        shifted = _shifted(logits, 1)
        chosen = where(positions_along(logits, 1) == labels, shifted, 0).sum(1, keepdims=True)
        loss = Log()(Exp()(shifted).sum(1, keepdims=True)) - chosen
        return where(_names_a_class(labels, logits), loss, 0).astype(logits.dtype)

    def gradient(self, grad: Operand, out: Operand, logits: Operand, labels: Operand) -> Gradients:
        return CrossEntropyGradient()(grad, logits, labels), None

    def taped_gradient(self, grad: Operand, out: Operand, logits: Operand, labels: Operand) -> Gradients:
        return CrossEntropyGradient().decompose(grad, logits, labels), None


class CrossEntropyGradient(Primitive):
    """The gradient of `CrossEntropy` in its logits. As one node, it is fused in eager code too."""

    kind = Kind.COMPOSITE
    slowness = 4
    samples = (
        Sample((6, 1), (6, 19), Draw((6, 1), -1, 19, int64)),
        Sample((2, 1, 5), Draw((2, 3, 5), -30, 30), Draw((2, 1, 5), 0, 3, int64)),
    )

    def infer(self, grad: Spec, logits: Spec, labels: Spec) -> Spec:
        self.require_dtype(grad, logits)
        return logits

    def reference(self, grad: Array, logits: Array, labels: Array) -> Array:
        error = _OVER_CLASSES.reference(logits) - _chosen(labels, logits)
        return np.where(labels.view(uint64) < logits.shape[1], grad * error, 0)  # A negative label is huge here.

    def decompose(self, grad: Operand, logits: Operand, labels: Operand) -> Operand:
        error = Softmax(1)(logits) - (positions_along(logits, 1) == labels).astype(logits.dtype)
        return where(_names_a_class(labels, logits), grad * error, 0)


def _names_a_class(labels: Operand, logits: Operand) -> Operand:
    return (labels >= 0) & (labels < logits.shape[1])
