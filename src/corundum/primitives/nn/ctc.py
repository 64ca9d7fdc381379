"""Connectionist temporal classification: the likelihood of a target, summed over all its alignments in time.

A target of `n` labels is a row of `2n + 1` states, with a blank around each label. At every step a path stays in its
state, moves to the next, or skips a blank between two different labels.

Log-probabilities are `[steps, batch, classes]`. Targets are padded, `[batch, longest]`, or concatenated in a vector.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, float32, float64, int64
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec

# Targets, input lengths and target lengths, for 9 steps, a batch of 3 and 5 classes.
_PADDED = Draw((3, 4), 1, 5, int64), Draw((3,), 7, 10, int64), Draw((3,), 0, 5, int64)
_CONCATENATED = Draw((6,), 0, 4, int64), Draw((3,), 3, 10, int64), Draw((3,), 2, 3, int64)
_LOG_PROBABILITIES = Draw((9, 3, 5), -4, 0)

_STATE_FLOPS = 64  # Three exponentials and a logarithm.


def _rows(targets: Array, lengths: Array) -> list[Array]:
    if targets.ndim == 1:
        return np.split(targets, np.cumsum(lengths))[:-1]
    return [row[:length] for row, length in zip(targets, lengths, strict=True)]


class CheckAlignment(Primitive):
    """The input lengths, the target lengths and the targets in one vector, or an error. `CtcLoss` trusts the result."""

    steps: int
    classes: int
    blank: int
    sized = ("steps",)
    kind, dtypes = Kind.CHECK, (int64,)
    samples = (Sample(*_PADDED, steps=9, classes=5, blank=0), Sample(*_CONCATENATED, steps=9, classes=5, blank=4))

    def infer(self, *inputs: Spec) -> Spec:
        self.require_dtype(*inputs)
        _require_batch(self, *inputs)
        return inputs[0].with_shape([sum(spec.size for spec in inputs)])

    def reference(self, targets: Array, input_lengths: Array, target_lengths: Array) -> Array:
        for name, lengths, most in (
            ("input", input_lengths, self.steps),
            ("target", target_lengths, targets.shape[-1]),
        ):
            for sample in np.flatnonzero((lengths < 0) | (lengths > most)):
                raise ValueError(f"ctc_loss: {name}_lengths[{sample}] is {lengths[sample]}, not between 0 and {most}.")
        if targets.ndim == 1 and (total := target_lengths.sum()) != targets.size:
            raise ValueError(f"ctc_loss: target_lengths add up to {total}, but the targets hold {targets.size} labels.")
        for number, row in enumerate(_rows(targets, target_lengths)):
            for label in row[(row < 0) | (row >= self.classes)]:
                raise IndexError(
                    f"ctc_loss: label {label} of target {number} is out of range for {self.classes} classes."
                )
            if self.blank in row:
                raise ValueError(f"ctc_loss: target {number} holds the blank, {self.blank}, which is not a label.")
        labels = np.where((targets < 0) | (targets >= self.classes), 0, targets)  # Even the padding names a class.
        return np.concatenate([input_lengths, target_lengths, labels.ravel()])


def _require_batch(primitive: Primitive, targets: Spec, input_lengths: Spec, target_lengths: Spec) -> None:
    batch = input_lengths.shape
    fits = len(batch) == 1 and target_lengths.shape == batch and targets.ndim > 0 and targets.shape[:-1] in ((), batch)
    primitive.require(fits, "each sample needs a target and two lengths", targets, input_lengths, target_lengths)


def _arrivals(scores: Array, states: Array) -> Array:
    """The log-probability of all paths into each state at each step, before that step's score. It has one step more."""
    arrivals = np.full((len(scores) + 1, len(states)), -np.inf)
    arrivals[0, :2] = 0
    skips = np.where(states[2:] != states[:-2], 0, -np.inf)
    for step, row in enumerate(scores):
        arrivals[step + 1] = here = arrivals[step] + row
        arrivals[step + 1, 1:] = np.logaddexp(here[1:], here[:-1])
        arrivals[step + 1, 2:] = np.logaddexp(arrivals[step + 1, 2:], here[:-2] + skips)
    return arrivals


class CtcBase(Primitive):
    blank: int
    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, (float32, float64)
    samples = tuple(
        Sample(_LOG_PROBABILITIES, *case, blank=blank) for case, blank in ((_PADDED, 0), (_CONCATENATED, 4))
    )

    def _losses(self, log_probs: Spec, *alignment: Spec) -> Spec:
        self.require_dtype(log_probs)
        _require_batch(self, *alignment)
        fits = log_probs.ndim == 3 and log_probs.shape[1] == alignment[1].size and 0 <= self.blank < log_probs.shape[2]
        self.require(fits, f"it needs [steps, batch, classes] with the class {self.blank}", log_probs, *alignment)
        return log_probs.with_shape(alignment[1].shape)

    def _trellises(self, log_probs: Array, targets: Array, steps: Array, lengths: Array) -> list[tuple[Array, Array]]:
        """For each sample, the score of each state at each step, and the class of each state."""
        rows = [np.insert(row, range(len(row) + 1), self.blank) for row in _rows(targets, lengths)]
        return [(log_probs[: steps[n], n, states].astype(float64), states) for n, states in enumerate(rows)]

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        steps, batch, _ = inputs[0].shape
        return _STATE_FLOPS * steps * (2 * inputs[1].size + batch)


class CtcLoss(CtcBase):
    """The negative log-likelihood of each checked target: infinite if no path spells it."""

    def infer(self, *inputs: Spec) -> Spec:
        return self._losses(*inputs)

    def reference(self, *inputs: Array) -> Any:
        # The paths that end well are those that could go on into the last blank.
        return np.array([0 - _arrivals(*trellis)[-1, -1] for trellis in self._trellises(*inputs)])

    def gradient(self, grad: Operand, out: Operand, *inputs: Operand) -> Gradients:
        return CtcGradient(self.blank)(*inputs, grad), None, None, None


class CtcGradient(CtcBase):
    """The gradient of `CtcLoss`, given its inputs and then a factor for each loss. An infinite loss has zeros.

    It is minus the share of the paths that emit each class at each step.
    """

    samples = tuple(Sample(*sample.operands, (3,), **sample.parameters) for sample in CtcBase.samples)

    def infer(self, *inputs: Spec) -> Spec:
        self.require(inputs[-1] == self._losses(*inputs[:-1]), "each loss needs one factor", *inputs)
        return inputs[0]

    def reference(self, *inputs: Array) -> Array:
        out = np.zeros(inputs[0].shape)
        for sample, (scores, states) in enumerate(self._trellises(*inputs[:-1])):
            before, after = _arrivals(scores, states), _arrivals(scores[::-1, ::-1], states[::-1])
            if (likelihood := before[-1, -1]) != -np.inf:
                posteriors = np.exp(before[:-1] + scores + after[:-1][::-1, ::-1] - likelihood)
                np.subtract.at(out[: len(scores), sample].T, states, posteriors.T * inputs[-1][sample])
        return out
