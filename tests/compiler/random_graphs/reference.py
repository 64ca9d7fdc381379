"""The references as a back end, and the same with rounding errors of their own, which measure what a test can ask."""

import numpy as np

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.kernels.gemm.bfloat16 import bfloat16_microkernel
from corundum.backends.cpu.runtime.storage import unmeasured
from corundum.ir.dtypes import bfloat16, compute_dtype, float32, float64, is_floating
from corundum.ir.primitive import Kind
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Add, Clamp, Maximum, Minimum, Relu
from corundum.primitives.elementwise.transcendental import Sqrt
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, ConvolutionBase, TransposedConvolution
from corundum.primitives.nn.normalization import Normalize, Standardize
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.nn.softmax import CrossEntropy, LogSoftmax
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.random import Random
from corundum.primitives.reductions import Extreme, Product, Sum
from corundum.primitives.shape.indexing import Concat, Take
from corundum.primitives.shape.views import UpdateSlice

ROUNDINGS = 8
"""The error of a short inexact primitive, in epsilons of each operand and of its result: 1e-6 in float32."""
WINOGRAD_ERROR = 1e-5
"""Relative to the largest result."""
UNDERFLOW = 64
"""An inexact result's absolute error in the least subnormal numbers, to which its intermediates may be rounded."""

_EXACT = Sqrt | Concat | Take | UpdateSlice | Ranking | MaxPool | Random
_EITHER_ZERO = Maximum | Minimum | Relu | Clamp | Extreme | MaxPool | Ranking


def _is_inexact(primitive):
    """All the others must give the very numbers that NumPy does."""
    if isinstance(primitive, _EXACT):
        return False
    if primitive.kind is Kind.ELEMENTWISE:
        return primitive.costly
    return primitive.kind in (Kind.COMPOSITE, Kind.OPAQUE) or isinstance(primitive, Sum | Product)


def _terms(primitive, arrays, specs):
    """How many roundings add up in one result, as in a random walk."""
    if isinstance(primitive, Cumulative):
        return arrays[0].shape[-1]
    return primitive.flops([Spec(array.shape, array.dtype) for array in arrays], specs) / max(specs[0].size, 1)


def _cancelled(primitive, arrays, results):
    """The size of a rounded intermediate that the result may be far smaller than, whatever the operands' errors."""
    if isinstance(primitive, LogSoftmax | CrossEntropy):
        return 1  # The sum of the exponentials.
    if isinstance(primitive, Normalize):
        _, mean, variance = results
        return np.abs(mean * arrays[1]) / np.sqrt(variance + primitive.epsilon)
    return 0


def _meets_padding(primitive, image, factor):
    """The results of a convolution in which an element of `factor` that is not finite falls outside the image."""
    bad = (~np.isfinite(factor)).astype(float64)
    if not bad.any():
        return False
    inside = primitive.reference(np.ones(image.shape), bad)
    counts = bad.sum(tuple(range(2, bad.ndim)))
    if isinstance(primitive, TransposedConvolution):
        every = counts.reshape(primitive.groups, -1, counts.shape[1]).sum(1).reshape(1, -1)
    else:
        every = counts.sum(1)[None] if isinstance(primitive, Convolution) else counts.sum(0)[:, None]
    return inside < every.reshape(every.shape + (1,) * (bad.ndim - 2))


def _flushed(array):
    return np.where(abs(array.astype(float64)) < np.finfo(float32).smallest_normal, np.zeros_like(array), array)


class Reference(CpuBackend):
    """Runs no kernel, however large the arrays."""

    def evaluator(self, *_):
        return self.evaluate

    def evaluate(self, primitive, inputs, outputs):
        arrays = [storage.array for storage in inputs]
        results = self.compute(primitive, arrays, outputs)
        return [unmeasured(array, spec) for array, spec in zip(results, outputs, strict=True)]

    def compute(self, primitive, arrays, specs):
        return primitive.compute(arrays, specs)


class Perturbed(Reference):
    """Errs at random wherever a kernel may. Runs `2n` and `2n + 1` err in opposite ways, so one crosses a near tie."""

    def __init__(self, run, winograd):
        super().__init__()
        self.generator, self.sign, self.winograd = np.random.default_rng(run // 2), (-1) ** run, winograd
        self.picked, self.convolved = False, []
        self.narrows = run % 4 > 1 and bfloat16_microkernel(self.target, 1) is not None
        """Whether a product rounds its weights and flushes subnormals, as this CPU's kernels for bfloat16 may."""

    def _noise(self, shape):
        """A common part as well, since the errors of a long sum's terms need not cancel."""
        return self.sign * (self.generator.uniform(-1, 1, shape) + self.generator.uniform(-0.25, 0.25))

    def _shaken(self, array, error):
        return array.astype(float64) * (1 + error * self._noise(array.shape)) if is_floating(array.dtype) else array

    def _is_convolved(self, *arrays):
        return any(array is result for array in arrays for result in self.convolved)

    def _with_either_zero(self, array):
        if not is_floating(array.dtype):
            return array
        return np.where((array == 0) & (self._noise(array.shape) > 0), -array, array)

    @np.errstate(all="ignore")
    def compute(self, primitive, arrays, specs):
        if primitive.kind is Kind.VIEW:
            return primitive.compute(arrays, specs)
        self.picked |= isinstance(primitive, Take)
        inexact = _is_inexact(primitive) and is_floating(specs[0].dtype)
        results = self._inexactly(primitive, arrays, specs) if inexact else primitive.compute(arrays, specs)
        if inexact or isinstance(primitive, _EITHER_ZERO):
            results = map(self._with_either_zero, results)
        results = list(results)
        if isinstance(primitive, Convolution) or (isinstance(primitive, Add) and self._is_convolved(*arrays)):
            self.convolved += results
        return results

    def _inexactly(self, primitive, arrays, specs):
        dtype = (
            primitive.accumulator(specs[0].dtype) if primitive.kind is Kind.REDUCTION else compute_dtype(specs[0].dtype)
        )
        error = (ROUNDINGS + _terms(primitive, arrays, specs) ** 0.5) * np.finfo(dtype).eps
        wide = [spec.with_dtype(float64) if is_floating(spec.dtype) else spec for spec in specs]
        narrow = specs[0].dtype == bfloat16 and isinstance(primitive, MatMul | ConvolutionBase) and self.narrows
        arrays = [_flushed(array.astype(bfloat16)) for array in arrays] if narrow else arrays
        results = primitive.compute([self._shaken(array, error) for array in arrays], wide)
        results = list(map(_flushed, results)) if narrow else results
        results = [self._shaken(array, error) for array in results]
        if isinstance(primitive, Normalize) and dtype == float64:  # No wider type holds its statistics' long sums.
            terms = specs[0].size / max(specs[1].size, 1)
            results[1:] = [self._shaken(array, terms**0.5 * np.finfo(dtype).eps) for array in results[1:]]
        if self.winograd and isinstance(primitive, ConvolutionBase) and dtype != float64:
            largest = np.abs(results[0]).max(initial=0, where=np.isfinite(results[0]))
            results[0] += WINOGRAD_ERROR * largest * self._noise(specs[0].shape)
        results[0] = self._regrouped(primitive, arrays, results[0])
        results[0] += UNDERFLOW * np.finfo(dtype).smallest_subnormal * self._noise(specs[0].shape)
        results[0] += error * _cancelled(primitive, arrays, results) * self._noise(specs[0].shape)
        return [np.asarray(array).astype(spec.dtype) for array, spec in zip(results, specs, strict=True)]

    def _regrouped(self, primitive, arrays, result):
        """The three ways in which an operand that is not finite may give something else than in the reference."""
        if isinstance(primitive, ConvolutionBase):
            # Padding times infinity is NaN, or nothing if a kernel skips the padding.
            return np.where(_meets_padding(primitive, *arrays), np.nan if self.sign > 0 else 0.0, result)
        if isinstance(primitive, Standardize) and self._is_convolved(arrays[0]):
            # Folded into a convolution's weights, an infinite scale gives infinities of both signs to add up.
            return np.where(np.isinf(arrays[3]), np.nan, result)
        if isinstance(primitive, MatMul) and self.picked and any(np.isinf(array).any() for array in arrays):
            # The gradients of a row's picks are added before they meet its infinity, so none cancels another.
            return np.where(np.isnan(result), np.copysign(np.inf, self._noise(result.shape)), result)
        return result
