"""The rules and patterns, a file for each family of primitives. Importing them registers them."""

from corundum.onnx.rules import (  # noqa: F401
    activations,
    boxes,
    control_flow,
    elementwise,
    images,
    indexing,
    matmul,
    norms,
    quantization,
    quantized_convolution,
    recurrent,
    reductions,
    resizing,
)
