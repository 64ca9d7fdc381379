"""ONNX's operators as functions of tensors, a file per family. `aten/` does those that are PyTorch's too."""

from corundum.onnx.reader.operators import (  # noqa: F401 - each family enters its operators in the table.
    activations,
    attention,
    boxes,
    control_flow,
    convolution,
    creation,
    elementwise,
    fused,
    indexing,
    losses,
    nibbles,
    normalization,
    pooling,
    products,
    quantization,
    quantized_layers,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
)
from corundum.onnx.reader.operators.table import OPERATORS, OPSETS, find

__all__ = ["OPERATORS", "OPSETS", "find"]
