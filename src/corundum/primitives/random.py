"""Counter-based random numbers: SplitMix64, whose n-th number is a hash of `state + n * INCREMENT`."""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, DType, float32, float64, int32, int64, uint64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Kind, Primitive, Sample
from corundum.ir.spec import Shape, Spec
from corundum.primitives.elementwise.arithmetic import Elementwise, Iota

INCREMENT = 0x9E3779B97F4A7C15
"""After a draw of n numbers, the state moves on by n times this, modulo 2**64."""
MODULUS = 2**64
_INVERSE = pow(INCREMENT, -1, MODULUS)
"""A state times this is its place in the stream."""
_BLOCK, _FEW = 4096, 512


class Scramble(Elementwise):
    """A bijection of uint64 in which every input bit reaches every output bit."""

    dtypes = (uint64,)
    samples = (Sample(Draw((5, 19), 0, 2**62)),)

    def reference(self, x: Any) -> Any:
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
        x = (x ^ (x >> 27)) * 0x94D049BB133111EB
        return x ^ (x >> 31)

    def formula(self, x: Element) -> Any:
        return self.reference(x)


_SCRAMBLE = Scramble()


def unit_interval(bits: Any, dtype: DType) -> Any:
    """A random uint64 as a float32 or float64 in [0, 1)."""
    # As many bits as the float holds exactly, through a signed integer, which CPUs convert the fastest.
    digits, signed = (24, int32) if dtype == float32 else (53, int64)
    return (bits >> (64 - digits)).astype(signed).astype(dtype) * 2.0**-digits


def _numbers(state: Any, positions: Any, dtype: DType, scramble: Any) -> Any:
    bits = scramble(state + (positions.astype(uint64) + 1) * INCREMENT)
    return bits if dtype == uint64 else unit_interval(bits, dtype)


@lru_cache(4)
def _block(number: int, dtype: DType) -> Any:
    """A stretch of the stream, of which small draws are slices. It overlaps the next, so that no draw spans two."""
    state = np.asarray(number * _BLOCK * INCREMENT % MODULUS, uint64)
    return _numbers(state, np.arange(_BLOCK + _FEW), dtype, _SCRAMBLE.reference)


class Random(Primitive):
    """The numbers that follow a uint64 `state`, in row-major order: uniform in [0, 1), or raw bits for uint64."""

    shape: Shape
    dtype: DType
    sized = ("shape",)
    kind, dtypes = Kind.COMPOSITE, (uint64,)
    samples = tuple(Sample(Draw((), 0, 2**62), shape=(3, 19), dtype=dtype) for dtype in (float32, float64, uint64))

    def infer(self, state: Spec) -> Spec:
        self.require_dtype(state)
        self.require(all(length >= 0 for length in self.shape), f"{self.shape} is no shape", state)
        return Spec(self.shape, self.dtype, state.device)

    def reference(self, state: Array) -> Any:
        if (count := prod(self.shape)) > _FEW:
            return _numbers(state, np.arange(count), self.dtype, _SCRAMBLE.reference).reshape(self.shape)
        block, start = divmod(state.item() * _INVERSE % MODULUS, _BLOCK)
        return _block(block, self.dtype)[start : start + count].reshape(self.shape).copy()

    def decompose(self, state: Operand) -> Any:
        return _numbers(state, Iota(self.shape).like(state), self.dtype, _SCRAMBLE)
