"""Products with quantised operands. Sums of integers are exact in int32, and wrap beyond it."""

from collections.abc import Sequence
from typing import Any

from corundum.ir.dtypes import Array, compute_dtype, float32, float64, int8, int32, int64, uint8
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Kind, Primitive, Sample
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Round
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.window import Window
from corundum.primitives.quantization.conversions import dequantized, matrix_of, require_dtypes

MOST_TERMS = 1 << 16
"""So many products of a uint8 and an int8 cannot overflow."""


def _activations(*shape: int) -> Draw:
    return Draw(shape, 0, 256, uint8)


def _weights(*shape: int) -> Draw:
    return Draw(shape, -128, 128, int8)


class IntegerProduct(Primitive):
    """A product of uint8 activations, less their `zero` point, and int8 weights."""

    kind, dtypes, slowness = Kind.OPAQUE, (uint8,), 16

    @property
    def product(self) -> Primitive:
        """The same on floats."""
        raise NotImplementedError

    def infer(self, x: Spec, zero: Spec, weight: Spec) -> Spec:
        require_dtypes(self, (x, self.dtypes), (zero, self.dtypes), (weight, (int8,)))
        return self.product.infer(x.with_dtype(float64), weight.with_dtype(float64)).with_dtype(int32)  # type: ignore[no-any-return]

    def reference(self, x: Array, zero: Array, weight: Array) -> Any:
        return self.product.reference(x.astype(float64) - zero, weight.astype(float64)).astype(int64).astype(int32)

    def decompose(self, x: Operand, zero: Operand, weight: Operand) -> Operand:
        sums = self.product(x.astype(float64) - zero.astype(float64), weight.astype(float64))
        return Round()(sums).astype(int64).astype(int32)  # A library may convolve by a transform, which is not exact.

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return self.product.flops(inputs[::2], outputs)


class QuantizedMatMul(IntegerProduct):
    """`(x - zero) @ weight.T`, for one matrix of weights. There is one zero point, or a column of one for each row."""

    samples = (
        Sample(_activations(13, 24), _activations(13, 1), _weights(21, 24)),
        Sample(_activations(2, 7, 9), _activations(), _weights(19, 9)),
        Sample(_activations(1, 1), _activations(), _weights(1, 1)),
    )

    @property
    def product(self) -> Primitive:
        return MatMul(transposed=True)

    def infer(self, x: Spec, zero: Spec, weight: Spec) -> Spec:
        self.require(weight.ndim == 2, "the weights must be one matrix", x, weight)
        self.require(not zero.ndim or zero.shape == (*x.shape[:-1], 1), "each row needs one zero point", x, zero)
        return super().infer(x, zero, weight)


class QuantizedConvolution(IntegerProduct):
    """`Convolution` of `x - zero`, with one zero point."""

    window: Window
    groups: int
    samples = tuple(
        Sample(_activations(*x.shape), _activations(), _weights(*weight.shape), **sample.parameters)
        for sample in Convolution.samples
        for x, weight in [sample.operands]
    )

    @property
    def product(self) -> Primitive:
        return Convolution(self.window, self.groups)

    def infer(self, x: Spec, zero: Spec, weight: Spec) -> Spec:
        self.require(not zero.ndim, "it needs one zero point", x, zero)
        return super().infer(x, zero, weight)


class WeightOnlyMatMul(Primitive):
    """`x @ DequantizeWeight(values, scales).T`, in the dtype of `x`."""

    kind, slowness = Kind.OPAQUE, 16
    samples = (
        Sample((13, 9), _weights(21, 9), Draw((21, 1), dtype=float32)),
        Sample((2, 7, 64), _activations(19, 32), Draw((19, 2), dtype=float32)),
        Sample((1, 24), _activations(5, 12), Draw((5, 3), dtype=float32)),
    )

    def infer(self, x: Spec, values: Spec, scales: Spec) -> Spec:
        self.require_dtype(x)
        return MatMul(transposed=True).infer(x, matrix_of(self, values, scales).with_dtype(x.dtype))

    def reference(self, x: Array, values: Array, scales: Array) -> Any:
        return x @ dequantized(values, scales.astype(x.dtype)).T

    def decompose(self, x: Operand, values: Operand, scales: Operand) -> Operand:
        return MatMul(transposed=True)(x, dequantized(values, scales.astype(compute_dtype(x.dtype))))

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return MatMul().flops(inputs, outputs)
