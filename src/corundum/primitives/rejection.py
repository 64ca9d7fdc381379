"""Distributions that are sampled by rejection. Each element has a key, from which it draws as often as it must."""

import math
from typing import Any, ClassVar

import numpy as np

from corundum.ir.dtypes import Array, float64, uint64
from corundum.ir.operand import Element
from corundum.ir.primitive import Draw, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.formulas import as_elements, sine_of_half_turns
from corundum.primitives.elementwise.special import positive_log_gamma
from corundum.primitives.random import INCREMENT, Scramble, unit_interval

_KEYS = Draw((5, 19), 0, 2**62, uint64)


class Rejection(Primitive):
    """A sample for each uint64 key, and the float64 parameter beside it."""

    uniforms: ClassVar[int]
    """How many numbers one attempt takes."""
    kind, dtypes = Kind.OPAQUE, (float64,)

    def infer(self, keys: Spec, parameter: Spec) -> Spec:
        self.require_dtype(parameter)
        self.require(keys == parameter.with_dtype(uint64), "each parameter needs a uint64 key", keys, parameter)
        return parameter

    def attempt(self, key: Element, parameter: Element) -> tuple[Any, Any, Any]:
        """A candidate, whether it is rejected, and the key for the next attempt."""
        bits = [Scramble().formula(key + n * INCREMENT % 2**64) for n in range(self.uniforms)]
        candidate, rejected = self.formula(parameter, *(1 - unit_interval(each, float64) for each in bits))
        # Whatever the parameter, the attempts must end.
        valid = (parameter >= 0) & (parameter < math.inf)
        return valid.select(candidate, math.nan), valid & rejected, key + self.uniforms * INCREMENT % 2**64

    def reference(self, keys: Array, parameter: Array) -> Array:
        out, waiting = np.empty(keys.size), np.arange(keys.size)
        key, given = as_elements(keys.ravel()), as_elements(parameter.ravel())
        while waiting.size:
            out[waiting], rejected, key = self.attempt(key, given)
            waiting, key, given = waiting[rejected], key[rejected], given[rejected]
        return out.reshape(keys.shape)


class RaisedGamma(Rejection):
    """The gamma distribution whose shape is one more than the parameter, by Marsaglia and Tsang's method."""

    uniforms, samples = 3, (Sample(_KEYS, Draw((5, 19), 0, 9)),)

    def formula(self, shape: Element, radius: Element, angle: Element, level: Element) -> tuple[Element, Element]:
        normal, middle = (radius.call("log") * -2).call("sqrt") * sine_of_half_turns(angle - 0.5), shape + 2 / 3
        step = normal / (middle * 9).call("sqrt")
        excess = step * (step * (step + 3) + 3)  # Of `(1 + step)**3` over one, in which a large shape loses nothing.
        bound = normal * normal / 2 + middle * (step.call("log1p") * 3 - excess)
        return middle * (step + 1) * (step + 1) * (step + 1), (step <= -1) | (level.call("log") > bound)


class Poisson(Rejection):
    """By inversion for a small rate, and otherwise by Hörmann's transformed rejection."""

    uniforms, samples = 2, (Sample(_KEYS, Draw((5, 19), 0, 40)),)

    def formula(self, rate: Element, position: Element, level: Element) -> tuple[Element, Element]:
        width = rate.call("sqrt") * 2.53 + 0.931
        tail, offset = width * 0.02483 - 0.059, position - 0.5
        margin = 0.5 - abs(offset)
        count = ((tail * 2 / margin + width) * offset + rate + 0.43).call("floor")
        height = level * (1.1328 / (width - 3.4) + 1.1239) / (tail / (margin * margin) + width)
        surely = (margin >= 0.07) & (level <= 0.9277 - 3.6224 / (width - 2))
        accepted = surely | ((count >= 0) & (height.call("log") <= _log_poisson(count, rate)))
        return (rate < 10).select(_inverted_poisson(rate, 1 - position), count), (rate >= 10) & ~accepted


def _log_poisson(count: Element, rate: Element) -> Element:
    """The logarithm of the probability. Its plain terms cancel for a large rate, so there Stirling's formula serves."""
    plain = count * rate.call("log") - rate - positive_log_gamma(count + 1)
    excess = count - rate
    stirling = excess - count * (excess / rate).call("log1p") - (count * math.tau).call("log") / 2 - 1 / (count * 12)
    return (count < 1000).select(plain, stirling)


def _inverted_poisson(rate: Element, position: Element) -> Element:
    below = probability = (-rate).call("exp")
    count = (below <= position).astype(float64)
    for n in range(1, 48):  # With a rate below 10, less than 2**-53 lies beyond.
        probability = probability * (rate * (1 / n))
        below = below + probability
        count = count + (below <= position).astype(float64)
    return count
