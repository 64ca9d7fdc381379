"""The primitives that NVIDIA's libraries compute: GEMMs in cuBLASLt, and convolutions and some attention in cuDNN.

Each library is loaded when the first of its calls is prepared. Planning needs neither, except to ask about attention.
"""

from collections.abc import Sequence

from corundum.backends.cuda.libraries import convolutions, matmul
from corundum.backends.cuda.runtime.launch import InstructionSink
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec
from corundum.primitives.linalg.matmul import MatMul

__all__ = ["layouts", "lower"]


def layouts(primitive: Primitive, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
    """None if no library computes this."""
    if isinstance(primitive, MatMul):
        return matmul.layouts(primitive, *inputs)
    if isinstance(primitive, convolutions.ConvolutionPrimitive):
        return convolutions.layouts(*inputs)
    return None


def lower(
    instructions: InstructionSink, primitive: Primitive, inputs: Sequence[BufferView], outputs: Sequence[BufferView]
) -> None:
    if isinstance(primitive, MatMul):
        matmul.lower(instructions, primitive, *inputs, *outputs)
    else:
        assert isinstance(primitive, convolutions.ConvolutionPrimitive)
        convolutions.lower(instructions, primitive, *inputs, *outputs)
