"""Writing modules as ONNX models."""

from corundum.onnx.exporting import FixedBatchWarning, export
from corundum.onnx.graph import ExportError

__all__ = ["ExportError", "FixedBatchWarning", "export"]
