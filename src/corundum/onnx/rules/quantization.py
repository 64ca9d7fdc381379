"""Quantised values and their products."""

from corundum.ir.dtypes import extremes, float32
from corundum.onnx.lowering import ExportedValue, rule
from corundum.primitives.elementwise.arithmetic import Maximum, Minimum, Round
from corundum.primitives.quantization.conversions import Quantize


@rule(Quantize)
def quantize(_: Quantize, steps: ExportedValue, zero: ExportedValue) -> ExportedValue:
    lowest, highest = (steps._constant(bound, float32) for bound in extremes(zero.dtype))
    return Minimum()(Maximum()(Round()(steps.astype(float32)) + zero.astype(float32), lowest), highest).astype(
        zero.dtype
    )
