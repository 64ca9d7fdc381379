"""Matrix multiplication."""

from collections.abc import Sequence
from math import prod
from typing import Any

from corundum.ir.dtypes import NUMERIC, Array
from corundum.ir.operand import Operand
from corundum.ir.primitive import Gradients, Kind, Precision, Primitive, Sample, Saves
from corundum.ir.spec import Spec, broadcast
from corundum.primitives.shape.views import transpose_matrices


class MatMul(Primitive):
    """`a @ b` for stacks of matrices, which broadcast.

    With `transposed`, `b` is `[N, K]`, as a linear layer keeps it, and its gradient comes in that layout.
    """

    transposed: bool = False
    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, NUMERIC
    precision = Precision.MIXED
    samples = (
        Sample((13, 9), (9, 21)),
        Sample((2, 7, 9), (19, 9), transposed=True),
        Sample((2, 1, 3, 5), (3, 5, 4)),
        Sample((3, 5), (2, 4, 5), transposed=True),
        Sample((1, 1), (1, 1)),
        Sample((3, 0), (0, 2)),
    )

    def infer(self, a: Spec, b: Spec) -> Spec:
        self.require_factors(a, b)
        self.require(a.ndim >= 2 and b.ndim >= 2, "both need at least two axes", a, b)
        depth, columns = b.shape[:-3:-1] if self.transposed else b.shape[-2:]
        self.require(a.shape[-1] == depth, f"the inner lengths {a.shape[-1]} and {depth} differ", a, b)
        stack = broadcast(a.shape[:-2], b.shape[:-2])
        self.require(stack is not None, "the leading axes do not broadcast", a, b)
        return a.with_shape((*(stack or ()), a.shape[-2], columns))

    def reference(self, a: Array, b: Array) -> Any:
        b = b.mT if self.transposed else b
        # `dot` starts in half the time. With an inner length of one, it may skip a zero that should meet a NaN.
        return a.dot(b) if a.ndim == 2 == b.ndim and len(b) > 1 else a @ b

    def gradient(self, grad: Operand, out: Operand, a: Operand, b: Operand) -> Gradients:
        def of_b() -> Operand:
            left, right = (grad, a) if self.transposed else (a, grad)
            if b.ndim == 2 < a.ndim:  # One GEMM with a long K, instead of a batch of them and its sum.
                left, right = (x.reshape((prod(x.shape[:-1]), x.shape[-1])) for x in (left, right))
            product = MatMul(False)(transpose_matrices(left), right)
            return product if product.dtype == b.dtype else product.astype(b.dtype)

        return lambda: MatMul(not self.transposed)(grad, b), of_b

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 2 * outputs[0].size * inputs[0].shape[-1]
